//! Admission and conversion webhooks. Every replica answers them, whatever it leads.
//!
//! A request goes from `server` through `handler` to `call`, with the version that `served` picks. Beside that,
//! `announcer` tells the other replicas what this one answers, and `registrar` tells the API server.

mod announcer;
mod authority;
pub mod call;
mod certificate;
mod handler;
mod owner;
mod plugins;
mod registrar;
mod served;
mod server;
mod stats;
mod target;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
pub use plugins::{WebhookStatus, Webhooks};
pub use target::SETTLE;

use tokio_util::sync::CancellationToken;

use self::announcer::Announcer;
use self::certificate::ServingCertificate;
use self::handler::Handler;
use self::registrar::Registrar;
use crate::base::tasks::Task;
use crate::cache::Caches;
use crate::cluster::Cluster;
use crate::reconcile::Services;

pub struct Options {
    pub listener: std::net::TcpListener,
    /// A client that nothing else uses, so that lists which wait for a conversion can't hold up its registration.
    pub cluster: Cluster,
    pub watch_timeout: Duration,
    /// How long a replica may be silent before the others go on without it.
    pub replica_timeout: Duration,
    pub certificate_lifetime: Duration,
    /// How long a stopping replica must have had no request before it exits.
    pub drain: Duration,
}

/// The tasks that serve and register a host's webhooks.
pub struct Serving {
    webhooks: Arc<Webhooks>,
    stopping: CancellationToken,
    drained: CancellationToken,
    server: Task,
    announcer: Task,
    registrar: Task,
}

impl Serving {
    /// `is_ready` says what `/readyz` would.
    pub fn start(
        services: &Arc<Services>,
        webhooks: &Arc<Webhooks>,
        options: Options,
        is_ready: impl Fn() -> bool + Send + Sync + 'static,
    ) -> anyhow::Result<Self> {
        let Options { listener, cluster, watch_timeout, replica_timeout, certificate_lifetime, drain } = options;
        let endpoint = webhooks.endpoint().context("the host has no address for webhooks")?;
        let (tasks, caches) = (&services.tasks, Caches::new(cluster.clone(), services.tasks.clone(), watch_timeout));
        let (stopping, drained, certificate) =
            <(CancellationToken, CancellationToken, Arc<ServingCertificate>)>::default();

        // Threads of their own, so that no request waits behind a reconcile.
        let threads = std::thread::available_parallelism().map_or(1, usize::from).div_ceil(2);
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(threads)
            .thread_name("webhooks")
            .enable_all()
            .build()?;
        let server = {
            let _inside = runtime.enter();
            let handler = Handler { services: services.clone(), webhooks: webhooks.clone() };
            tasks.spawn(
                "webhook server",
                server::serve(listener, certificate.clone(), handler, stopping.clone(), drain)?,
            )
        };
        tasks.thread("webhooks", move || runtime.block_on(std::future::pending()))?;

        let announcer = Announcer::new(&cluster, &caches, &services.namespace, webhooks, replica_timeout);
        let registrar = Registrar::new(
            &cluster,
            &caches,
            &services.namespace,
            webhooks,
            endpoint,
            certificate,
            certificate_lifetime,
        );
        Ok(Self {
            webhooks: webhooks.clone(),
            announcer: tasks.spawn("announcer", announcer.run(is_ready, drained.clone())),
            registrar: tasks.spawn("registrar", registrar.run()),
            stopping,
            drained,
            server,
        })
    }

    /// Goes on answering until the API server has stopped sending requests here. The registrations stay, for the other
    /// replicas or the next start.
    pub async fn drain(self) {
        // A host that is being uninstalled must not make a configuration again.
        drop(self.registrar);
        self.webhooks.start_draining();
        self.stopping.cancel();
        _ = self.server.await;
        self.drained.cancel();
        _ = self.announcer.await;
    }
}

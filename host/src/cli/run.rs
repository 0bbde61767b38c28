//! `oarlock run`

use std::io::IsTerminal as _;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, ensure};
use futures::future::OptionFuture;
use humantime::parse_duration;
use oarlock_core::base::size::Size;
use oarlock_core::election::Timings;
use oarlock_core::network::address::HostPlace;
use oarlock_core::object::names::Namespace;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

use super::flags::{RecordingFlags, TrustFlags, WebhookFlags};
use crate::admin::Installation;
use crate::base::tasks::Tasks;
use crate::cache::Caches;
use crate::cluster::Settings;
use crate::leader::Elections;
use crate::reconcile::Services;
use crate::reconcile::recordings::Keep;
use crate::supervisor::Overview;
use crate::wasm::{CACHE_DIR_VARIABLE, CacheOptions, CompileLimits, Compiler, Engine, EngineOptions};
use crate::webhook::{Serving, Webhooks};
use crate::{admin, source, supervisor};

/// Run the cluster's Plugin resources, or the plugins in a folder, and swap them as they change.
///
/// Finds its cluster as kubectl does, or from inside a pod. RUST_LOG sets how much is logged.
#[derive(clap::Args)]
#[allow(clippy::doc_markdown)]
pub struct Run {
    /// A folder of manifests and modules [default: the cluster's Plugin resources]
    #[arg(long, value_name = "DIR")]
    plugins: Option<PathBuf>,
    /// The host's own namespace, for its Leases, modules and pull secrets [default: the pod's, else oarlock-system]
    #[arg(long, value_name = "NS")]
    namespace: Option<Namespace>,
    /// The kubeconfig's context to use [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// Where to serve /healthz, /readyz, /metrics, /status and /why
    #[arg(long, value_name = "HOST:PORT", default_value = super::ADMIN_ADDRESS)]
    admin_address: String,
    /// A private folder that keeps modules and their compiled code [default: oarlock/modules in the user's cache folder]
    #[arg(long, value_name = "DIR", env = CACHE_DIR_VARIABLE, hide_env_values = true)]
    cache_dir: Option<PathBuf>,
    /// Log one JSON object per line
    #[arg(long)]
    log_json: bool,

    /// How long other replicas wait after a Lease was last renewed
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = parse_duration, help_heading = "Timings")]
    lease_duration: Duration,
    /// How long a leader goes on writing without a renewal
    #[arg(long, value_name = "TIME", default_value = "10s", value_parser = parse_duration, help_heading = "Timings")]
    renew_deadline: Duration,
    /// The time between renewals
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = parse_duration, help_heading = "Timings")]
    retry_period: Duration,
    /// How long a watch may last, and so how long a dead one can go unnoticed
    #[arg(long, value_name = "TIME", default_value = "2m", value_parser = parse_duration, help_heading = "Timings")]
    watch_timeout: Duration,
    /// How long a new replica must have been ready before the others give it some of their Leases
    #[arg(long, value_name = "TIME", default_value = "15s", value_parser = parse_duration, help_heading = "Timings")]
    balance_delay: Duration,

    /// The most memory for all running reconciles together
    #[arg(long, value_name = "SIZE", default_value_t = EngineOptions::default().guest_memory, help_heading = "Limits")]
    guest_memory: Size,
    /// The most memory for all running webhooks together, beside --guest-memory
    #[arg(long, value_name = "SIZE", default_value_t = EngineOptions::default().webhook_memory, help_heading = "Limits")]
    webhook_memory: Size,
    /// The most memory for compiling one module
    #[arg(long, value_name = "SIZE", default_value_t = CompileLimits::default().memory, help_heading = "Limits")]
    compile_memory: Size,
    /// The most time for compiling one module
    #[arg(long, value_name = "TIME", default_value_t = CompileLimits::default().timeout.into(), help_heading = "Limits")]
    compile_timeout: humantime::Duration,
    /// For `oarlock dev`
    #[arg(long, value_enum, default_value_t, hide = true)]
    compiler: Compiler,
    /// For `oarlock dev`: other replicas hand it no Leases
    #[arg(long, hide = true)]
    no_handovers: bool,
    /// The most that --cache-dir keeps
    #[arg(long, value_name = "SIZE", default_value_t = CacheOptions::default().size, help_heading = "Limits")]
    cache_size: Size,

    #[command(flatten)]
    webhooks: WebhookFlags,
    #[command(flatten)]
    trust: Box<TrustFlags>,
    #[command(flatten)]
    recording: RecordingFlags,
}

impl Run {
    /// Refuses flags that are out of range.
    fn check(&self) -> anyhow::Result<Timings> {
        let timings =
            Timings { lease: self.lease_duration, renew_deadline: self.renew_deadline, retry: self.retry_period };
        timings.check().map_err(anyhow::Error::msg)?;
        let watch_timeouts = Duration::from_secs(2)..=Duration::from_hours(1);
        ensure!(watch_timeouts.contains(&self.watch_timeout), "--watch-timeout must be from 2s to 1h");
        let balance_delays = Duration::from_secs(1)..=Duration::from_hours(24 * 365);
        ensure!(balance_delays.contains(&self.balance_delay), "--balance-delay must be from 1s to 365d");
        ensure!(self.guest_memory >= Size::mebibytes(4), "--guest-memory must be at least 4Mi");
        ensure!(self.webhook_memory >= Size::mebibytes(4), "--webhook-memory must be at least 4Mi");
        Ok(timings)
    }

    pub async fn run(self) -> anyhow::Result<()> {
        let timings = self.check()?;
        let trust = self.trust.read()?;
        let recordings = self.recording.open(Keep::Failures)?;
        start_logging(self.log_json);
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);

        let tasks = Tasks::default();
        let compile = CompileLimits { timeout: self.compile_timeout.into(), memory: self.compile_memory };
        let cache = CacheOptions { folder: self.cache_dir, size: self.cache_size };
        let options = EngineOptions {
            guest_memory: self.guest_memory,
            webhook_memory: self.webhook_memory,
            compile,
            compiler: self.compiler,
            cache,
            keeps_files: recordings.is_some(),
        };
        let engine = Engine::new(options, &tasks)?;
        let folder = self.plugins.clone().map(|folder| source::follow(folder, &tasks)).transpose()?;
        let settings = Settings::find(self.context.as_deref()).await?;
        let namespace = super::host_namespace(self.namespace, &settings)?;
        let listener = tokio::net::TcpListener::bind(&self.admin_address)
            .await
            .with_context(|| format!("can't listen on {}; choose another --admin-address", self.admin_address))?;
        let webhook_port = self.webhooks.listen(&namespace)?;
        tracing::info!(
            cluster = %settings.server(), %namespace, plugins = %self.plugins.clone().unwrap_or("Plugin resources".into()).display(), admin = %listener.local_addr()?,
            webhook_address = webhook_port.as_ref().and_then(|(port, _)| Some(port.local_addr().ok()?.to_string())),
            webhook_url = webhook_port.as_ref().map(|(_, endpoint)| endpoint.to_string()),
            trusted_signers = trust.as_ref().map(|trust| trust.signers().join(", ")),
            "oarlock {} is starting", env!("CARGO_PKG_VERSION"),
        );

        let cluster = settings.connect()?;
        let election_cluster = {
            let runtime = election_runtime(&tasks)?;
            let _inside = runtime.enter();
            settings.connect()?
        };
        let elections =
            Elections::new(&election_cluster, tasks.clone(), namespace.clone(), timings, self.watch_timeout);
        let listeners = webhook_port
            .iter()
            .map(|(port, _)| port.local_addr())
            .chain([listener.local_addr()])
            .collect::<Result<_, _>>()?;
        let services = Arc::new(Services {
            caches: Caches::new(cluster.clone(), tasks.clone(), self.watch_timeout),
            engine,
            trust,
            demand: Arc::default(),
            history: parking_lot::Mutex::default(),
            identity: elections.identity.clone(),
            runs_folder: folder.is_some(),
            place: Arc::new(HostPlace { listeners, has_local_cluster: settings.is_on_loopback() }),
            recordings,
            namespace,
            cluster,
            tasks: tasks.clone(),
        });

        tracing::info!(identity = services.identity, "each unit stands by until this identity holds its Lease");
        let webhooks = webhook_port.as_ref().map(|(_, endpoint)| Webhooks::new(endpoint.clone(), &services.identity));
        let (overview, shutdown) = (Arc::new(Overview::new(webhooks.unwrap_or_default())), CancellationToken::new());
        let serve_webhooks = |(listener, _)| {
            let options = self.webhooks.options(listener, settings.connect()?, self.watch_timeout, timings.lease);
            let (asked, elections) = (overview.clone(), elections.clone());
            Serving::start(&services, &overview.webhooks, options, move || asked.readiness(&elections).is_ok())
        };
        let serving = webhook_port.map(serve_webhooks).transpose()?;
        let installation =
            Installation { overview: overview.clone(), services: services.clone(), elections: elections.clone() };
        let admin = admin::service(&installation, self.plugins.zip(folder.clone()));
        let _admin = tasks.spawn("admin", async { _ = axum::serve(listener, admin).await });
        let _answering = tasks.spawn("answers", installation.answer());
        let _readiness = (!self.no_handovers)
            .then(|| tasks.spawn("readiness", overview.clone().announce_readiness(elections.clone())));
        let membership = elections.join(self.balance_delay, shutdown.clone());
        let _trimming = tasks.spawn("allocator", crate::base::allocator::keep_trimmed());
        let supervisor = match folder {
            Some(plugins) => {
                tasks.spawn("supervisor", supervisor::run(services, elections, plugins, overview, shutdown.clone()))
            }
            None => {
                tasks.spawn("supervisor", supervisor::run_resources(services, elections, overview, shutdown.clone()))
            }
        };
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping");
        shutdown.cancel();
        tokio::select! {
            _ = futures::future::join3(supervisor, membership, OptionFuture::from(serving.map(Serving::drain))) => tracing::info!("stopped"),
            _ = interrupt.recv() => tracing::warn!("interrupted again; Leases that are still held are left to run out"),
        }
        Ok(())
    }
}

/// A runtime on a thread of its own, which runs for as long as the process does.
fn election_runtime(tasks: &Tasks) -> anyhow::Result<tokio::runtime::Handle> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    tasks.thread("elections", move || runtime.block_on(std::future::pending()))?;
    Ok(handle)
}

fn start_logging(json: bool) {
    let mut filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).from_env_lossy();
    // The host reports failed requests itself, and these libraries would trace what passes through them.
    for silenced in ["kube_client=off", "reqwest=off", "wasmtime_wasi=off", "oarlock::wasm::bindings=off"] {
        filter = silenced.parse().into_iter().fold(filter, EnvFilter::add_directive);
    }
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).with_target(false);
    if json {
        logs.json().with_current_span(false).init();
    } else {
        logs.with_ansi(std::io::stderr().is_terminal()).init();
    }
}

//! `oarlock dev`

mod deploy;
mod log;
mod namespace;

use std::time::Duration;

use oarlock_core::network::origin::Origin;
use oarlock_core::object::names::Namespace;
use tokio::signal::unix::{SignalKind, signal};

use self::deploy::Deployer;
use super::flags::webhook_url;
use super::show;
use crate::cluster::Settings;
use crate::dev::host::{DevHost, RetainedObject, UserCluster};
use crate::dev::project::Project;

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Run the plugin in this folder on a throwaway control plane, and rebuild and swap it on every save.
///
/// It applies the module's CRDs and the objects in samples/ (for Go, config/samples/), takes classes, config and network from NAME.yaml, grants
/// what the module declares, and prints a line per reconcile. Ctrl-C removes all that it applied or started, but for a
/// CRD or namespace that holds objects which it did not make.
#[derive(clap::Args)]
#[allow(clippy::doc_markdown)]
pub struct Dev {
    /// Use this context of your kubeconfig instead. The current context is never used unless you name it
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The namespace of that cluster's host, with which to hold elections [default: the one that has a host's Leases
    /// or Deployment, else oarlock-system]
    #[arg(long, value_name = "NS", requires = "context")]
    namespace: Option<Namespace>,
    /// For a module with webhooks on that cluster: where to serve them
    #[arg(long, value_name = "HOST:PORT", requires_all = ["context", "webhook_url"])]
    webhook_address: Option<String>,
    /// The https://HOST:PORT at which that cluster's API server reaches that address
    #[arg(long, value_name = "URL", value_parser = webhook_url, requires = "webhook_address")]
    webhook_url: Option<Origin>,
}

impl Dev {
    pub async fn run(self) -> anyhow::Result<()> {
        let project = Project::find().await?;
        project.check_tools()?;
        let (mut interrupt, mut terminate, mut hang_up) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?, signal(SignalKind::hangup())?);
        let mut dev_host = None;
        let ending = tokio::select! {
            // First, because Ctrl-C also ends a running cargo, which would look like a failed build.
            biased;
            _ = interrupt.recv() => Ok(()),
            _ = terminate.recv() => Ok(()),
            _ = hang_up.recv() => Ok(()),
            failure = self.develop(&project, &mut dev_host) => failure,
        };
        let Some(mut dev_host) = dev_host else { return ending };
        show("Stopping.");
        let stop = async {
            dev_host.uninstall(&project.name).await;
            log::show_new(&mut dev_host);
            dev_host.stop(Some(&project.name)).await
        };
        let ending = tokio::select! {
            stopped = stop => ending.and(stopped),
            _ = interrupt.recv() => ending,
        };
        let context = shlex::try_quote(self.context.as_deref().unwrap_or_default()).unwrap_or_default();
        for RetainedObject { name, reason } in dev_host.retained() {
            show(&format!("note: {name} stays, because {reason}"));
            show(&format!("      to delete it with all that it holds: kubectl --context {context} delete {name}"));
        }
        ending
    }

    async fn user_cluster(&self) -> anyhow::Result<Option<UserCluster<'_>>> {
        let Some(context) = &self.context else { return Ok(None) };
        let cluster = Settings::find(Some(context)).await?.connect()?;
        let namespace = namespace::find(&cluster, self.namespace.as_ref()).await?;
        let webhooks = self.webhook_address.clone().zip(self.webhook_url.as_ref().map(Origin::to_string));
        Ok(Some(UserCluster { context, cluster, namespace, webhooks }))
    }

    /// Runs until it fails. The dev host goes into `slot`, so that the caller can clean up after it.
    async fn develop(&self, project: &Project, slot: &mut Option<DevHost>) -> anyhow::Result<()> {
        let user_cluster = self.user_cluster().await?;
        show(&user_cluster.as_ref().map_or(
            "Starting a throwaway control plane.".into(),
            |UserCluster { context, namespace, .. }| {
                format!("Using the context {context}, and electing with any host in the namespace {namespace}.")
            },
        ));
        let (mut deployer, oarlock, mut files) =
            (Deployer::new(project.compiler())?, std::env::current_exe()?, project.files());
        let start = async {
            let dev_host = slot.insert(DevHost::start(&oarlock, user_cluster, project.compiler()).await?);
            dev_host.announce(&project.folder).await?;
            anyhow::Ok(dev_host)
        };
        let (dev_host, mut built) = tokio::try_join!(start, async { Ok(project.build().await) })?;
        if let Some(export) = dev_host.kubectl() {
            show(&format!("To use it from another terminal: {export}"));
        }
        loop {
            let deployed = match built {
                Ok(module) => deployer.deploy(project, &module, dev_host).await,
                Err(error) => Err(error),
            };
            if let Err(error) = deployed {
                let state =
                    if deployer.has_deployed() { "the last good module keeps running" } else { "waiting for a save" };
                show(&format!("error: {error:#}; {state}"));
            }
            let next_build = async {
                while std::mem::replace(&mut files, project.files()) == files {
                    tokio::time::sleep(POLL_INTERVAL).await;
                }
                project.build().await
            };
            built = tokio::select! {
                built = next_build => built,
                error = log::relay(dev_host) => return Err(error),
            };
        }
    }
}

//! `oarlock diff`

mod admission;
mod events;
mod summary;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, anyhow, bail};
use futures::{StreamExt as _, TryStreamExt as _};
use indicatif::{ProgressBar, ProgressStyle};
use oarlock_core::network::address::HostPlace;
use oarlock_core::object::names::{Namespace, ObjectName};
use oarlock_core::plugin::access::Access;
use oarlock_core::plugin::manifest::Manifest;
use serde_json::Value;

use self::summary::Summary;
use super::flags::RecordingFlags;
use super::{note, unit_name};
use crate::base::tasks::Tasks;
use crate::cache::Caches;
use crate::cluster::Settings;
use crate::loader;
use crate::loader::obtain;
use crate::reconcile::dry_run::DryRun;
use crate::reconcile::recordings::Keep;
use crate::reconcile::{Program, Services};
use crate::source::{Origin, config_map, only_plugin, read_listed_objects};
use crate::wasm::{Engine, EngineOptions, LoadedModule};
use crate::webhook::call::{Caller, WebhookContext};

const WATCH_TIMEOUT: Duration = Duration::from_mins(2);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

/// Show what a plugin would create, change and delete in the cluster now.
///
/// Runs each key once with your own rights, sends its writes as server-side dry runs, and lists the Events that it
/// would record. It also lists the stored objects that its webhooks would refuse. It needs no host,
/// takes no Lease, and sends no Event and nothing to pods or outside the cluster. Exits with 0 for no change, 1 for changes or refusals,
/// and 2 for an error.
#[derive(clap::Args)]
pub struct Diff {
    /// A file with one Plugin, under any name, or - for standard input
    manifest: PathBuf,
    /// Run this .wasm file in place of the manifest's module
    #[arg(long, value_name = "FILE")]
    module: Option<PathBuf>,
    /// The host's namespace, which holds modules and which "all namespaces" leaves out [default: the pod's, else oarlock-system]
    #[arg(long, value_name = "NS")]
    namespace: Option<Namespace>,
    /// The kubeconfig's context to use [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// Show values that may have come from a Secret, except in the data of Secrets themselves
    #[arg(long)]
    show_values: bool,
    #[command(flatten)]
    recording: RecordingFlags,
}

impl Diff {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let in_file = |problem: String| anyhow!("{}: {problem}", self.manifest.display());
        let objects = read_listed_objects(&self.manifest).map_err(in_file)?;
        let manifest = only_plugin(&objects).map_err(in_file)?;
        let services = self.connect().await?;
        let bar = ProgressBar::new_spinner().with_message("loading the module and the cluster's objects");
        let bar = bar.with_finish(indicatif::ProgressFinish::AndClear);
        bar.enable_steady_tick(Duration::from_millis(120));
        let module = self.module(&services, &manifest, &objects).await.map_err(in_file)?;
        let programs = load(&services, &manifest, &module).await.map_err(in_file)?;
        let has_controllers = |program: &&Arc<Program>| !program.unit_spec.controllers.is_empty();
        let units: Vec<_> = programs
            .iter()
            .filter(has_controllers)
            .map(|program| DryRun::new(&services, program.clone(), self.show_values))
            .collect();

        let (mut keys, mut idle) = (Vec::new(), Vec::new());
        for unit in &units {
            let own = unit.keys().await.map_err(in_file)?;
            idle.extend(own.is_empty().then(|| unit.id()));
            keys.extend(own.into_iter().map(|key| (unit.clone(), key)));
        }
        bar.set_length(keys.len() as u64);
        bar.set_style(ProgressStyle::with_template("{bar:40} {pos}/{len} keys, {eta} left")?);
        let dry_runs = futures::stream::iter(keys).map(|(unit, key)| tokio::spawn(unit.run(key)));
        let (mut results, mut summary) = (dry_runs.buffered(manifest.spec.limits.workers), Summary::default());
        while let Some(result) = results.try_next().await? {
            bar.inc(1);
            let Some(result) = result else { continue };
            if !result.changes.is_empty() {
                bar.suspend(|| summary::show_changes(&result))?;
            }
            summary.add(result);
        }
        for program in programs.into_iter().filter(|program| !program.unit_spec.webhooks.is_empty()) {
            let (context, newest) = (WebhookContext::new(&services), program.access.clone());
            summary.refused = Some(
                admission::refusals(
                    &Caller { services: services.clone(), context, program, newest, read_bounds: None },
                    &bar,
                )
                .await?,
            );
        }
        bar.finish_and_clear();
        for unit in idle {
            note(&format!("{} has no objects to handle", unit_name(unit.plugin.as_str(), unit.class_text())));
        }
        if let Some(namespace) = &self.namespace {
            note(&format!(
                "{namespace} was taken as the host's own namespace; to narrow a plugin, set spec.namespaces"
            ));
        }
        Ok(summary.show())
    }

    async fn connect(&self) -> anyhow::Result<Arc<Services>> {
        let (recordings, tasks) = (self.recording.open(Keep::EachKey)?, Tasks::default());
        let settings = Settings::find(self.context.as_deref()).await?;
        let cluster = settings.connect()?;
        match tokio::time::timeout(CONNECT_TIMEOUT, cluster.get("/api".into())).await {
            Ok(reply) => _ = reply.with_context(|| format!("can't use the cluster at {}", settings.server()))?,
            Err(_) => bail!("the cluster at {} does not answer", settings.server()),
        }
        Ok(Arc::new(Services {
            caches: Caches::new(cluster.clone(), tasks.clone(), WATCH_TIMEOUT),
            engine: Engine::new(
                EngineOptions { keeps_files: recordings.is_some(), ..EngineOptions::default() },
                &tasks,
            )?,
            namespace: super::host_namespace(self.namespace.clone(), &settings)?,
            identity: String::new(),
            runs_folder: false,
            trust: None,
            place: Arc::new(HostPlace { listeners: Vec::new(), has_local_cluster: settings.is_on_loopback() }),
            demand: Arc::default(),
            history: parking_lot::Mutex::default(),
            recordings,
            cluster,
            tasks,
        }))
    }

    /// The named file, else the ConfigMap that `add --print` puts beside a manifest, else what the host would fetch.
    async fn module(
        &self,
        services: &Services,
        manifest: &Manifest,
        objects: &[Value],
    ) -> Result<LoadedModule, String> {
        let source = &manifest.spec.module;
        let beside = source.config_map.as_ref().and_then(|named| {
            let part = |name: &ObjectName| {
                let is_named =
                    |object: &&Value| object["kind"] == "ConfigMap" && object["metadata"]["name"] == name.as_str();
                Some(config_map::stored(objects.iter().find(is_named)?, &named.key))
            };
            Some(named.names().map(part).collect::<Option<Result<Vec<_>, _>>>()?.map(|parts| parts.concat()))
        });
        let origin = Origin::File { path: self.manifest.clone(), module: None };
        let module = match (&self.module, beside) {
            (Some(file), _) => loader::open(&services.engine, file, None).await,
            (None, Some(stored)) => {
                loader::compile(&services.engine, config_map::unzip(stored?).await?, source.digest.as_ref()).await
            }
            (None, None) => obtain::module(services.loader(), source, &origin, None).await,
        };
        module.map_err(|refusal| refusal.message)
    }
}

/// The plugin's units, once their caches are full.
async fn load(
    services: &Arc<Services>,
    manifest: &Manifest,
    module: &LoadedModule,
) -> Result<Vec<Arc<Program>>, String> {
    loader::check_limits(&services.engine, manifest).map_err(|refusal| refusal.message)?;
    let units = loader::load(&services.engine, manifest, module).await.map_err(|refusal| refusal.message)?;
    let mut progress = services.caches.progress();
    let programs =
        Program::all(module, manifest, &units, Access::new(&manifest.spec, &services.namespace), &services.caches);
    while let Some(blocker) = programs.iter().filter_map(|program| program.blocker(&program.access)).max() {
        if let Some(reason) = blocker.reason_for("you") {
            return Err(format!("the plugin can't start: {reason}"));
        }
        _ = progress.changed().await;
    }
    Ok(programs)
}

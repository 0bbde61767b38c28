//! Runs each key of a plugin once, as a dry run with the user's own rights.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, bail};
use futures::{StreamExt as _, TryStreamExt as _};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use oarlock_core::network::address::HostPlace;
use oarlock_core::object::names::Namespace;
use oarlock_core::plugin::access::Access;
use oarlock_core::plugin::manifest::Manifest;

use super::admission;
use super::summary::Summary;
use crate::base::tasks::Tasks;
use crate::cache::Caches;
use crate::cli::{note, unit_name};
use crate::cluster::Settings;
use crate::loader;
use crate::reconcile::dry_run::{DryRun, DryRunResult};
use crate::reconcile::recordings::Recordings;
use crate::reconcile::{Program, Services};
use crate::wasm::{Engine, EngineOptions, LoadedModule};
use crate::webhook::call::{Caller, WebhookContext};

const WATCH_TIMEOUT: Duration = Duration::from_mins(2);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

/// `namespace` is the host's.
pub async fn connect(
    settings: &Settings,
    namespace: Namespace,
    recordings: Option<Arc<Recordings>>,
) -> anyhow::Result<Arc<Services>> {
    let (cluster, tasks) = (settings.connect()?, Tasks::default());
    match tokio::time::timeout(CONNECT_TIMEOUT, cluster.get("/api".into())).await {
        Ok(reply) => _ = reply.with_context(|| format!("can't use the cluster at {}", settings.server()))?,
        Err(_) => bail!("the cluster at {} does not answer", settings.server()),
    }
    Ok(Arc::new(Services {
        caches: Caches::new(cluster.clone(), tasks.clone(), WATCH_TIMEOUT),
        engine: Engine::new(EngineOptions { keeps_files: recordings.is_some(), ..EngineOptions::default() }, &tasks)?,
        namespace,
        identity: String::new(),
        runs_folder: false,
        place: Arc::new(HostPlace { listeners: Vec::new(), has_local_cluster: settings.is_on_loopback() }),
        demand: Arc::default(),
        history: parking_lot::Mutex::default(),
        trust: None,
        recordings,
        cluster,
        tasks,
    }))
}

pub fn spinner() -> ProgressBar {
    let bar = ProgressBar::new_spinner().with_message("loading the module and the cluster's objects");
    bar.enable_steady_tick(Duration::from_millis(120));
    bar.with_finish(ProgressFinish::AndClear)
}

#[derive(Debug, thiserror::Error)]
#[error("the plugin can't start: {reason}")]
pub struct CannotStart {
    reason: String,
    pub is_missing_kind: bool,
}

pub struct Preview<'a> {
    pub services: &'a Arc<Services>,
    pub manifest: &'a Manifest,
    /// Loaded by the engine of `services`.
    pub module: &'a LoadedModule,
    pub show_values: bool,
}

impl Preview<'_> {
    /// Calls `show` for each key that changes something.
    pub async fn run(
        &self,
        bar: ProgressBar,
        show: fn(&DryRunResult) -> anyhow::Result<()>,
    ) -> anyhow::Result<Summary> {
        let (services, programs) = (self.services, self.load().await?);
        let has_controllers = |program: &&Arc<Program>| !program.unit_spec.controllers.is_empty();
        let dry_run = |program: &Arc<Program>| DryRun::new(services, program.clone(), self.show_values);
        let units: Vec<_> = programs.iter().filter(has_controllers).map(dry_run).collect();

        let (mut keys, mut idle) = (Vec::new(), Vec::new());
        for unit in &units {
            let own = unit.keys().await.map_err(anyhow::Error::msg)?;
            idle.extend(own.is_empty().then(|| unit.id()));
            keys.extend(own.into_iter().map(|key| (unit.clone(), key)));
        }
        bar.set_length(keys.len() as u64);
        bar.set_style(ProgressStyle::with_template("{bar:40} {pos}/{len} keys, {eta} left")?);
        let dry_runs = futures::stream::iter(keys).map(|(unit, key)| tokio::spawn(unit.run(key)));
        let (mut results, mut summary) = (dry_runs.buffered(self.manifest.spec.limits.workers), Summary::default());
        while let Some(result) = results.try_next().await? {
            bar.inc(1);
            let Some(result) = result else { continue };
            if !result.changes.is_empty() {
                bar.suspend(|| show(&result))?;
            }
            summary.add(result);
        }
        for program in programs.into_iter().filter(|program| !program.unit_spec.webhooks.is_empty()) {
            let (context, newest) = (WebhookContext::new(services), program.access.clone());
            let caller = Caller { services: services.clone(), context, program, newest, read_bounds: None };
            summary.refused = Some(admission::refusals(&caller, &bar).await?);
        }
        bar.finish_and_clear();
        for unit in idle {
            note(&format!("{} has no objects to handle", unit_name(unit.plugin.as_str(), unit.class_text())));
        }
        Ok(summary)
    }

    /// The plugin's units, once their caches are full.
    async fn load(&self) -> anyhow::Result<Vec<Arc<Program>>> {
        let Self { services, manifest, module, .. } = *self;
        loader::check_limits(&services.engine, manifest)?;
        let units = loader::load(&services.engine, manifest, module).await?;
        let (mut progress, access) = (services.caches.progress(), Access::new(&manifest.spec, &services.namespace));
        let programs = Program::all(module, manifest, &units, access, &services.caches);
        while let Some(blocker) = programs.iter().filter_map(|program| program.blocker(&program.access)).max() {
            if let Some(reason) = blocker.reason_for("you") {
                bail!(CannotStart { reason, is_missing_kind: blocker.is_missing_kind() });
            }
            _ = progress.changed().await;
        }
        Ok(programs)
    }
}

//! One plugin's life: load a version, sync it beside the running one, swap it in, and at last stop.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use oarlock_core::access::Access;
use oarlock_core::call::Reason;
use oarlock_core::manifest::Manifest;
use oarlock_core::names::{Namespace, PluginName, UnitId};
use oarlock_core::text::printable;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::status::Entry;
use crate::leader::Leaving;
use crate::loader;
use crate::source::Found;
use crate::tasks::Task;
use crate::unit::{Hindrance, Program, Services, Unit};

const RETRY_HOST_TROUBLE: Duration = Duration::from_secs(10);

struct Plugin {
    services: Arc<Services>,
    entry: Arc<Entry>,
    units: BTreeMap<UnitId, Unit>,
    /// What the newest manifest allows, whether or not that version runs.
    newest: Option<watch::Sender<Arc<Access>>>,
    /// Units that are releasing their Leases.
    stopping: Vec<Task>,
}

pub async fn run(
    services: Arc<Services>,
    entry: Arc<Entry>,
    mut wanted: watch::Receiver<Option<Found>>,
    shutdown: CancellationToken,
) {
    let mut plugin = Plugin { services, entry, units: BTreeMap::new(), newest: None, stopping: Vec::new() };
    loop {
        let Some(found) = wanted.borrow_and_update().clone() else { break };
        if !found.has_manifest {
            plugin.remove();
        }
        let next_version = async {
            tokio::select! {
                () = plugin.try_version(&found) => wanted.changed().await,
                changed = wanted.changed() => changed,
            }
        };
        if !matches!(shutdown.run_until_cancelled(next_version).await, Some(Ok(()))) {
            let units = std::mem::take(&mut plugin.units).into_values();
            plugin.stopping.extend(units.map(|unit| unit.stop(Leaving::ForNow)));
            return plugin.stopped().await;
        }
    }
    plugin.remove();
    plugin.stopped().await;
}

impl Plugin {
    /// Returns once the version runs or is refused. It may be dropped at any point for a newer one.
    async fn try_version(&mut self, found: &Found) {
        let manifest = match &found.manifest {
            Ok(manifest) => manifest,
            Err(problem) => return self.refuse(found, problem),
        };
        let access = Arc::new(Access::new(&manifest.spec, &self.services.elections.namespace));
        let newest = self.newest.get_or_insert_with(|| watch::Sender::new(access.clone()));
        newest.send_if_modified(|current| std::mem::replace(current, access.clone()) != access);
        let newest = newest.subscribe();

        tracing::info!(module = %printable(&manifest.spec.module.path), "loading");
        let loaded = loop {
            match loader::load(&self.services.engine, manifest, &found.module_path(manifest)).await {
                Ok(loaded) => break loaded,
                Err(refusal) => {
                    self.refuse(found, &refusal.message);
                    if !refusal.may_pass {
                        return;
                    }
                    tokio::time::sleep(RETRY_HOST_TROUBLE).await;
                }
            }
        };
        let program =
            |blueprint| Arc::new(Program::new(loaded.module.clone(), blueprint, access.clone(), &self.services.caches));
        let programs: Vec<_> = loaded.units.into_iter().map(program).collect();
        self.until_ready(found, &programs, &access).await;
        self.stopped().await;

        let before = self.entry.digest();
        self.take_over(&manifest.metadata.name, programs, &newest);
        self.entry.running(
            &found.file,
            loaded.module.digest.clone(),
            self.units.values().map(|unit| unit.core.clone()).collect(),
        );
        let verb = if before.is_some_and(|before| before != loaded.module.digest) { "swapped in" } else { "loaded" };
        tracing::info!(digest = %loaded.module.digest, units = self.units.len(), "{verb}");
        self.warn_of_absent_namespaces(manifest).await;
    }

    /// A watch of a namespace that does not exist just stays empty, so a mistyped name would go unnoticed.
    async fn warn_of_absent_namespaces(&self, manifest: &Manifest) {
        let own = manifest.spec.namespaces.iter().flatten().map(Namespace::as_str);
        let granted = manifest.spec.grants.iter().flat_map(|rule| rule.namespaces.iter().flatten()).map(String::as_str);
        for name in own
            .chain(granted)
            .filter(|name| *name != "*" && *name != self.services.elections.namespace.as_str())
            .collect::<BTreeSet<_>>()
        {
            let reply = self.services.cluster.get(format!("/api/v1/namespaces/{name}")).await;
            if reply.is_err_and(|error| error.reason == Reason::NotFound) {
                tracing::warn!("the namespace {name} does not exist; the plugin will work there once it does");
            }
        }
    }

    /// Waits until the new programs could work, if switching now would stop a unit that can.
    async fn until_ready(&self, found: &Found, programs: &[Arc<Program>], access: &Access) {
        let board = &self.services.elections.board;
        let (mut progress, mut news) = (self.services.caches.progress(), board.news());
        loop {
            let is_working = |unit: &Unit| unit.core.report().hindrance.is_none();
            let loses_class = |program: &Program| {
                let id = &program.blueprint.id;
                self.units.get(id).filter(|unit| is_working(unit))?;
                board.verdict(id, &program.claims).refusal().map(Hindrance::Refused)
            };
            let hindrance =
                programs.iter().filter_map(|program| program.hindrance(access).or_else(|| loses_class(program))).max();
            match hindrance.filter(|_| self.units.values().any(is_working)) {
                None => return,
                Some(hindrance) => hindrance.reason().into_iter().for_each(|reason| self.refuse(found, reason)),
            }
            tokio::select! {
                _ = progress.changed() => {}
                () = news.next() => {}
                // A rival's Lease running out makes no news.
                () = tokio::time::sleep(self.services.elections.timings.retry) => {}
            }
        }
    }

    fn take_over(&mut self, name: &PluginName, programs: Vec<Arc<Program>>, newest: &watch::Receiver<Arc<Access>>) {
        let claims = programs.iter().map(|program| (program.blueprint.id.clone(), program.claims.clone())).collect();
        self.services.elections.board.loaded(name, claims);
        let mut old = std::mem::take(&mut self.units);
        for program in programs {
            let id = program.blueprint.id.clone();
            let unit = match old.remove(&id) {
                Some(unit) => {
                    warn_of_finalizers(&unit, Some(&program));
                    unit.swap(program);
                    unit
                }
                None => Unit::start(&self.services, program, newest.clone()),
            };
            self.units.insert(id, unit);
        }
        self.retire(old);
    }

    fn remove(&mut self) {
        let units = std::mem::take(&mut self.units);
        if !units.is_empty() {
            tracing::info!("removed; all that it made stays in place");
        }
        self.retire(units);
        self.entry.removed();
        if let Ok(name) = self.entry.name.parse() {
            self.services.elections.board.forget(&name);
        }
    }

    fn retire(&mut self, units: BTreeMap<UnitId, Unit>) {
        for unit in units.into_values() {
            warn_of_finalizers(&unit, None);
            self.stopping.push(unit.stop(Leaving::ForGood));
        }
    }

    /// A unit must have released its Lease before its successor, with the same identity, stands for it.
    async fn stopped(&mut self) {
        while let Some(task) = self.stopping.last_mut() {
            _ = task.await;
            self.stopping.pop();
        }
    }

    fn refuse(&self, found: &Found, problem: &str) {
        let message = printable(&format!("{}: {problem}", found.file.display()));
        if self.entry.refused(&message) {
            let is_stopped = |unit: &Unit| matches!(unit.core.report().hindrance, Some(Hindrance::Stopped(_)));
            let outcome = match self.units.values().next().map(is_stopped) {
                None => "",
                Some(true) => " the new version, and its narrower grants have stopped the old one",
                Some(false) => " the new version, and kept the last good one",
            };
            tracing::error!("refused{outcome}: {message}");
        }
    }
}

fn warn_of_finalizers(unit: &Unit, successor: Option<&Program>) {
    let UnitId { plugin, class } = &unit.core.id;
    let class =
        class.as_ref().map(|class| format!(" --class {}", shlex::try_quote(class.as_str()).unwrap_or_default()));
    for (controller, count) in unit.core.program().finalizers_left(successor) {
        tracing::warn!(
            "{count} {} a finalizer that nothing will remove, so a deletion would hang; to take it off, run: \
             oarlock release {plugin}{} --controller {controller}",
            if count == 1 { "object keeps" } else { "objects keep" },
            class.as_deref().unwrap_or_default(),
        );
    }
}

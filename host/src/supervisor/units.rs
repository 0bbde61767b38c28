//! The units of one plugin: starting, swapping and stopping them.

use std::collections::BTreeMap;
use std::sync::Arc;

use oarlock_core::object::names::{PluginName, UnitId};
use oarlock_core::plugin::access::Access;
use tokio::sync::{Notify, watch};

use crate::base::tasks::Task;
use crate::leader::{Elections, StopReason};
use crate::reconcile::{Blocker, Program, Services};
use crate::unit::{Unit, UnitState};
use crate::webhook::Webhooks;

pub struct Units {
    services: Arc<Services>,
    pub elections: Arc<Elections>,
    webhooks: Arc<Webhooks>,
    running: BTreeMap<UnitId, Unit>,
    /// The tasks of stopped units that are still releasing their Leases.
    stopping: Vec<Task>,
    /// What the newest manifest allows, whether or not that version runs.
    newest: Option<watch::Sender<Arc<Access>>>,
    /// Notified when the API server forbids a request of any of these units.
    pub may_lack_rights: Arc<Notify>,
}

impl Units {
    pub fn new(services: Arc<Services>, elections: Arc<Elections>, webhooks: Arc<Webhooks>) -> Self {
        Self {
            services,
            elections,
            webhooks,
            running: BTreeMap::new(),
            stopping: Vec::new(),
            newest: None,
            may_lack_rights: Arc::default(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    pub fn states(&self) -> Vec<Arc<UnitState>> {
        self.running.values().map(|unit| unit.state.clone()).collect()
    }

    /// Whether the unit `id` could work if it led. With no `id`, whether any unit could.
    pub fn is_working(&self, id: Option<&UnitId>) -> bool {
        self.running.iter().any(|(own, unit)| id.is_none_or(|id| id == own) && unit.state.report().blocker.is_none())
    }

    pub fn are_stopped_by_grants(&self) -> bool {
        self.running.values().any(|unit| matches!(unit.state.report().blocker, Some(Blocker::Stopped(_))))
    }

    /// Restricts the running units to `access` at once, in addition to their own version's grants.
    pub fn narrow_to(&mut self, access: Arc<Access>) {
        let newest = self.newest.get_or_insert_with(|| watch::Sender::new(access.clone()));
        newest.send_if_modified(|current| std::mem::replace(current, access) != *current);
    }

    /// Runs `programs` in place of what ran before. Nothing has changed if it is dropped before it returns.
    pub async fn take_over(&mut self, name: &PluginName, programs: Vec<Arc<Program>>) {
        self.stopped().await;
        let claims = programs.iter().map(|program| (program.unit_spec.id.clone(), program.claims.clone())).collect();
        self.elections.lease_view.loaded(name, claims);
        self.webhooks.swap(&self.services, name, &programs);
        let mut old = std::mem::take(&mut self.running);
        for program in programs {
            let id = program.unit_spec.id.clone();
            let unit = if let Some(unit) = old.remove(&id) {
                warn_of_finalizers(&unit, Some(&program));
                unit.swap(program);
                unit
            } else {
                let newest = self.newest.get_or_insert_with(|| watch::Sender::new(program.access.clone())).subscribe();
                Unit::start(&self.services, &self.elections, program, newest, self.may_lack_rights.clone())
            };
            self.running.insert(id, unit);
        }
        self.retire(old, StopReason::ForGood);
    }

    pub fn rerun(&self) {
        self.running.values().for_each(Unit::rerun);
    }

    pub fn stop(&mut self, reason: StopReason) {
        let units = std::mem::take(&mut self.running);
        self.retire(units, reason);
    }

    /// Waits until stopped units have released their Leases. A successor has the same identity, so it must not start
    /// before.
    pub async fn stopped(&mut self) {
        while let Some(task) = self.stopping.last_mut() {
            _ = task.await;
            self.stopping.pop();
        }
    }

    fn retire(&mut self, units: BTreeMap<UnitId, Unit>, reason: StopReason) {
        for unit in units.into_values() {
            if reason == StopReason::ForGood {
                warn_of_finalizers(&unit, None);
            }
            self.stopping.push(unit.stop(reason));
        }
    }
}

fn warn_of_finalizers(unit: &Unit, successor: Option<&Program>) {
    let UnitId { plugin, class } = unit.state.id();
    let class =
        class.as_ref().map(|class| format!(" --class {}", shlex::try_quote(class.as_str()).unwrap_or_default()));
    for (controller, count) in unit.state.program().finalizers_left(successor) {
        tracing::warn!(
            "{count} {} a finalizer that nothing will remove, so a deletion would hang; to take it off, run: \
             oarlock release {plugin}{} --controller {controller}",
            if count == 1 { "object keeps" } else { "objects keep" },
            class.as_deref().unwrap_or_default(),
        );
    }
}

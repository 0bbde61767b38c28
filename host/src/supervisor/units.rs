//! The units of one plugin: starting, swapping and stopping them.

use std::collections::BTreeMap;
use std::sync::Arc;

use oarlock_core::election::shards::{Shard, ShardId};
use oarlock_core::object::names::{PluginName, UnitId};
use oarlock_core::plugin::access::Access;
use tokio::sync::{Notify, watch};

use crate::base::tasks::Task;
use crate::leader::{Elections, StopReason};
use crate::reconcile::{Blocker, Program, Services};
use crate::unit::{Assignment, Newest, Rollout, Unit, UnitState};
use crate::webhook::Webhooks;

pub struct Units {
    services: Arc<Services>,
    pub elections: Arc<Elections>,
    webhooks: Arc<Webhooks>,
    running: BTreeMap<ShardId, Unit>,
    /// The tasks of stopped units that are still releasing their Leases.
    stopping: Vec<Task>,
    /// What the newest manifest allows, whether or not that version runs.
    bounds: Option<watch::Sender<Arc<Access>>>,
    rollout: Option<Arc<Rollout>>,
    newest: Newest,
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
            bounds: None,
            rollout: None,
            newest: Newest::Loading,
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
        self.running
            .iter()
            .any(|(own, unit)| id.is_none_or(|id| *id == own.unit) && unit.state.report().blocker.is_none())
    }

    pub fn are_stopped_by_grants(&self) -> bool {
        self.running.values().any(|unit| matches!(unit.state.report().blocker, Some(Blocker::Stopped(_))))
    }

    /// Restricts the running units to `access` at once, in addition to their own version's grants.
    pub fn narrow_to(&mut self, access: Arc<Access>) {
        let bounds = self.bounds.get_or_insert_with(|| watch::Sender::new(access.clone()));
        bounds.send_if_modified(|current| std::mem::replace(current, access) != *current);
    }

    /// Runs `programs` in place of what ran before. That ends a rollout of their version, and no other. Nothing has
    /// changed if it is dropped before it returns.
    pub async fn take_over(&mut self, name: &PluginName, programs: Vec<Arc<Program>>) {
        self.stopped().await;
        self.rollout.take_if(|rollout| programs.iter().any(|program| *program.rollout_id == rollout.target.id));
        self.webhooks.swap(&self.services, name, &programs);
        self.rollout.iter().for_each(|rollout| self.webhooks.offer(&self.services, name, &rollout.programs));
        let assignments = self.assignments(programs);
        let mut old = std::mem::take(&mut self.running);
        for assignment in assignments {
            let Assignment { program, shard, .. } = &assignment;
            let (id, access) = (ShardId { unit: program.unit_spec.id.clone(), index: shard.index }, &program.access);
            let unit = if let Some(unit) = old.remove(&id) {
                if id.index == 0 {
                    warn_of_finalizers(&unit.state.program(), Some(program));
                }
                unit.assign(assignment);
                unit
            } else {
                let bounds = self.bounds.get_or_insert_with(|| watch::Sender::new(access.clone())).subscribe();
                Unit::start(&self.services, &self.elections, assignment, bounds, self.may_lack_rights.clone())
            };
            self.running.insert(id, unit);
        }
        self.retire(old, StopReason::ForGood);
    }

    pub fn rollout(&self) -> Option<&Arc<Rollout>> {
        self.rollout.as_ref()
    }

    /// Has the units move their keys to a new version. With None, all keys go back to the version that runs.
    pub fn roll_out(&mut self, rollout: Option<Arc<Rollout>>) {
        if let Some(dropped) = std::mem::replace(&mut self.rollout, rollout).filter(|_| self.rollout.is_none()) {
            for kept in self.programs() {
                dropped.program(&kept.unit_spec.id).inspect(|program| warn_of_finalizers(program, Some(&kept)));
            }
        }
        self.reassign();
    }

    pub fn note_newest(&mut self, newest: Newest) {
        self.newest = newest;
        self.reassign();
    }

    fn reassign(&self) {
        let assignments = self.assignments(self.programs().collect());
        self.running.values().zip(assignments).for_each(|(unit, assignment)| unit.assign(assignment));
    }

    /// Those of the version that runs.
    pub fn programs(&self) -> impl Iterator<Item = Arc<Program>> {
        self.running.iter().filter(|(id, _)| id.index == 0).map(|(_, unit)| unit.state.program())
    }

    /// One for each shard. It also tells the elections of their claims.
    fn assignments(&self, programs: Vec<Arc<Program>>) -> Vec<Assignment> {
        let of_unit = |program: Arc<Program>| {
            let (rollout, newest) = (&self.rollout, self.newest);
            Shard::all(program.shards).map(move |shard| Assignment {
                program: program.clone(),
                shard,
                rollout: rollout.clone(),
                newest,
            })
        };
        let assignments: Vec<_> = programs.into_iter().flat_map(of_unit).collect();
        let claims = assignments.iter().map(|it| (it.program.unit_spec.id.clone(), it.claims())).collect();
        if let Some(first) = assignments.first() {
            self.elections.lease_view.loaded(&first.program.unit_spec.id.plugin, claims);
        }
        assignments
    }

    pub fn rerun(&self) {
        self.running.values().for_each(Unit::rerun);
    }

    pub fn stop(&mut self, reason: StopReason) {
        let units = std::mem::take(&mut self.running);
        self.rollout = None;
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

    fn retire(&mut self, units: BTreeMap<ShardId, Unit>, reason: StopReason) {
        for (id, unit) in units {
            if reason == StopReason::ForGood && id.index == 0 {
                warn_of_finalizers(&unit.state.program(), None);
            }
            self.stopping.push(unit.stop(reason));
        }
    }
}

fn warn_of_finalizers(program: &Program, successor: Option<&Program>) {
    let UnitId { plugin, class } = &program.unit_spec.id;
    let class =
        class.as_ref().map(|class| format!(" --class {}", shlex::try_quote(class.as_str()).unwrap_or_default()));
    for (controller, count) in program.finalizers_left(successor) {
        tracing::warn!(
            "{count} {} a finalizer that nothing will remove, so a deletion would hang; to take it off, run: \
             oarlock release {plugin}{} --controller {controller}",
            if count == 1 { "object keeps" } else { "objects keep" },
            class.as_deref().unwrap_or_default(),
        );
    }
}

//! A running unit, or one shard of it: it campaigns for its Lease, and while it leads it wakes keys and hands them to workers.

mod assignment;
mod driver;
#[cfg(test)]
mod driver_tests;
mod explain;
mod incoming;
mod leader;
mod router;
mod slot;
#[cfg(test)]
pub mod test_host;
mod waker;

use std::sync::Arc;
use std::time::Duration;

use oarlock_core::election::shards::{Shard, ShardId};
use oarlock_core::object::names::UnitId;
use oarlock_core::plugin::access::{Access, describe_lost};
use oarlock_core::schedule::scheduler::Failing;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};
use tracing::Instrument as _;

pub use self::assignment::{Assignment, Newest, Rollout, RolloutTarget};
use crate::base::tasks::Task;
use crate::leader::{ElectionState, Elections, StopReason};
use crate::reconcile::live::rollout::SharedRollout;
use crate::reconcile::live::scheduler::SharedScheduler;
use crate::reconcile::{Blocker, Program, Services, UnitContext};

pub struct Unit {
    pub state: Arc<UnitState>,
    stop: oneshot::Sender<StopReason>,
    driver: Task,
}

/// What others can see of a unit while it runs.
pub struct UnitState {
    pub shard_id: ShardId,
    pub context: Arc<UnitContext>,
    services: Arc<Services>,
    assignment: watch::Sender<Assignment>,
    election: watch::Receiver<ElectionState>,
    /// Set while this host leads and its caches have caught up.
    scheduler: Mutex<Option<Arc<SharedScheduler>>>,
    /// Set while this host leads a rollout.
    rollout: Mutex<Option<Arc<SharedRollout>>>,
}

/// A unit, as `/status` shows it.
pub struct Report {
    pub leader: bool,
    /// Whether it starts reconciles.
    pub is_working: bool,
    /// Why the unit can't work at all.
    pub blocker: Option<Blocker>,
    /// A problem that has not stopped the unit so far, such as a failing watch.
    pub problem: Option<String>,
    pub queued: usize,
    pub running: usize,
    pub unsettled: Vec<String>,
    pub failing: Option<Failing>,
}

impl Unit {
    pub fn start(
        services: &Arc<Services>,
        elections: &Arc<Elections>,
        assignment: Assignment,
        newest: watch::Receiver<Arc<Access>>,
        may_lack_rights: Arc<Notify>,
    ) -> Self {
        let id = assignment.program.unit_spec.id.clone();
        let shard_id = ShardId { unit: id.clone(), index: assignment.shard.index };
        let shard = Some(shard_id.index).filter(|index| *index > 0);
        let span = tracing::error_span!(parent: None, "unit", plugin = %id.plugin, class = %id.class_text(), shard);
        let candidate = span.in_scope(|| elections.candidate(&shard_id));
        let state = Arc::new(UnitState {
            shard_id,
            context: UnitContext::new(services, id, newest, may_lack_rights),
            services: services.clone(),
            assignment: watch::Sender::new(assignment),
            election: candidate.state.clone(),
            scheduler: Mutex::default(),
            rollout: Mutex::default(),
        });
        let (stop, stopped) = oneshot::channel();
        let driver = services
            .tasks
            .spawn("unit", driver::run(state.clone(), candidate, elections.clone(), stopped).instrument(span));
        Self { state, stop, driver }
    }

    /// The Lease, the queue and the timers stay.
    pub fn assign(&self, assignment: Assignment) {
        self.state.assignment.send_if_modified(|current| {
            let differs = !current.is_same(&assignment);
            if differs {
                self.state.context.stats.swaps.inc_by((!current.program.does_same_work(&assignment.program)).into());
                // Drop the metrics of removed controllers, or each version could add series for ever.
                let controllers = || assignment.programs().flat_map(|program| &program.unit_spec.controllers);
                let is_kept = |name: &_| controllers().any(|bound| bound.controller.name == *name);
                self.state.context.stats.reconciles.lock().retain(|(name, _), _| is_kept(name));
                *current = assignment;
            }
            differs
        });
    }

    /// Runs every key again, without waiting for its backoff.
    pub fn rerun(&self) {
        if let Some(scheduler) = self.state.scheduler.lock().as_ref() {
            scheduler.lock().rerun([], crate::base::clock::now());
            scheduler.key_ready.notify_one();
        }
    }

    /// Has the driver close the write gate, after a moment for reconciles to finish. The returned task ends when the Lease is released.
    pub fn stop(self, reason: StopReason) -> Task {
        _ = self.stop.send(reason);
        self.driver
    }
}

impl UnitState {
    pub fn id(&self) -> &UnitId {
        &self.context.id
    }

    pub fn shard(&self) -> Shard {
        self.assignment.borrow().shard
    }

    /// During a rollout, the old version.
    pub fn program(&self) -> Arc<Program> {
        self.assignment.borrow().program.clone()
    }

    /// The processor time of the unit's reconciles.
    pub fn cpu_used(&self) -> Duration {
        self.context.cpu_share.used()
    }

    /// When the next key's timer or backoff ends.
    pub fn next_timer(&self) -> Option<oarlock_core::Moment> {
        let (workers, scheduler) = (self.assignment.borrow().workers(), self.scheduler.lock().clone()?);
        scheduler.lock().next_due(workers)
    }

    pub fn report(&self) -> Report {
        let (program, election, newest) =
            (self.program(), self.election.borrow().clone(), self.context.newest.borrow().clone());
        let scheduler = self.scheduler.lock().clone();
        let (queued, running, unsettled) = scheduler.as_ref().map(|scheduler| scheduler.load()).unwrap_or_default();
        Report {
            is_working: scheduler.is_some(),
            leader: election.term.is_some_and(|term| term.is_open()),
            blocker: program.blocker(&newest).or(election.refusal.map(Blocker::Refused)),
            problem: election
                .problem
                .or_else(|| program.lag())
                .or_else(|| self.context.mapping_error.lock().clone())
                .or((!self.context.waiting_for_memory.is_empty())
                    .then(|| "reconciles wait for their share of --guest-memory".into()))
                .or_else(|| describe_lost(program.access.lost())),
            failing: scheduler.and_then(|scheduler| scheduler.lock().failing()).filter(|failing| failing.count > 0),
            queued,
            running,
            unsettled,
        }
    }
}

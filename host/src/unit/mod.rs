//! A running unit: it campaigns for its Lease, and while it leads it wakes keys and hands them to workers.

mod driver;
#[cfg(test)]
mod driver_tests;
mod explain;
mod router;
#[cfg(test)]
pub mod test_host;
mod waker;

use std::sync::Arc;
use std::time::Duration;

use oarlock_core::object::names::UnitId;
use oarlock_core::plugin::access::{Access, describe_lost};
use oarlock_core::schedule::scheduler::Failing;
use oarlock_core::schedule::workers::Workers;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};
use tracing::Instrument as _;

use crate::base::tasks::Task;
use crate::leader::{ElectionState, Elections, StopReason};
use crate::reconcile::live::scheduler::SharedScheduler;
use crate::reconcile::{Blocker, Program, Services, UnitContext};

pub struct Unit {
    pub state: Arc<UnitState>,
    stop: oneshot::Sender<StopReason>,
    driver: Task,
}

/// What others can see of a unit while it runs.
pub struct UnitState {
    pub context: Arc<UnitContext>,
    services: Arc<Services>,
    program: watch::Sender<Arc<Program>>,
    election: watch::Receiver<ElectionState>,
    /// Set while this host leads and its caches have caught up.
    scheduler: Mutex<Option<Arc<SharedScheduler>>>,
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
        program: Arc<Program>,
        newest: watch::Receiver<Arc<Access>>,
        may_lack_rights: Arc<Notify>,
    ) -> Self {
        let id = program.unit_spec.id.clone();
        let span = tracing::error_span!(parent: None, "unit", plugin = %id.plugin, class = %id.class_text());
        let candidate = span.in_scope(|| elections.candidate(&id));
        let state = Arc::new(UnitState {
            context: UnitContext::new(services, id, newest, may_lack_rights),
            services: services.clone(),
            program: watch::Sender::new(program),
            election: candidate.state.clone(),
            scheduler: Mutex::default(),
        });
        let (stop, stopped) = oneshot::channel();
        let driver = services
            .tasks
            .spawn("unit", driver::run(state.clone(), candidate, elections.clone(), stopped).instrument(span));
        Self { state, stop, driver }
    }

    /// Runs every key on `program` from now on. The Lease, the queue and the timers stay.
    pub fn swap(&self, program: Arc<Program>) {
        self.state.program.send_if_modified(|current| {
            let differs = current.version != program.version || !current.does_same_work(&program);
            if differs {
                self.state.context.stats.swaps.inc_by((!current.does_same_work(&program)).into());
                // Drop the metrics of removed controllers, or each version could add series for ever.
                let is_kept =
                    |name: &_| program.unit_spec.controllers.iter().any(|bound| bound.controller.name == *name);
                self.state.context.stats.reconciles.lock().retain(|(name, _), _| is_kept(name));
                *current = program;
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

    /// Has the driver close the write gate. The returned task ends when the Lease is released.
    pub fn stop(self, reason: StopReason) -> Task {
        _ = self.stop.send(reason);
        self.driver
    }
}

impl UnitState {
    pub fn id(&self) -> &UnitId {
        &self.context.id
    }

    pub fn program(&self) -> Arc<Program> {
        self.program.borrow().clone()
    }

    /// The processor time of the unit's reconciles.
    pub fn cpu_used(&self) -> Duration {
        self.context.cpu_share.used()
    }

    /// When the next key's timer or backoff ends.
    pub fn next_timer(&self) -> Option<oarlock_core::Moment> {
        let (spec, scheduler) = (&self.program().unit_spec, self.scheduler.lock().clone()?);
        let workers = Workers { limit: spec.limits.workers, controllers: spec.controllers.len() };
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
            failing: scheduler.and_then(|scheduler| scheduler.lock().failing()),
            queued,
            running,
            unsettled,
        }
    }
}

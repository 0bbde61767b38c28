//! The work of one term: which version each key runs on, and starting the reconciles.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use oarlock_core::Moment;
use oarlock_core::base::text::printable;
use oarlock_core::election::shards::Shard;
use oarlock_core::metrics::declaration::Metric;
use oarlock_core::plugin::access::Access;
use oarlock_core::rollout::{RolloutPhase, RolloutRecord, Side};
use oarlock_core::schedule::workers::Workers;
use tokio::task::JoinSet;
use tracing::Instrument as _;

use super::incoming::{Incoming, Wanted};
use super::slot::{Shared, Slot};
use super::{Assignment, Newest, UnitState};
use crate::base::clock;
use crate::leader::{Installed, LeaseView};
use crate::network::Connections;
use crate::reconcile::Program;
use crate::reconcile::job::Job;
use crate::reconcile::live::backend::LiveBackend;
use crate::reconcile::live::gate::Gate;
use crate::reconcile::live::replies::Replies;
use crate::reconcile::live::rollout::SharedRollout;
use crate::reconcile::live::scheduler::SharedScheduler;
use crate::reconcile::run::reconcile;

/// Dropping it cancels the reconciles and forgets the queue.
pub struct LeaderState {
    pub gate: Gate,
    pub scheduler: Arc<SharedScheduler>,
    lease_view: Arc<LeaseView>,
    reconciles: JoinSet<()>,
    current: Slot,
    incoming: Option<Incoming>,
    /// The version that the unit's record is to show as done, while no rollout is under way.
    settled_on: Option<Arc<str>>,
}

impl LeaderState {
    pub fn new(gate: Gate, lease_view: Arc<LeaseView>, assignment: &Assignment) -> Self {
        let scheduler = Arc::new(SharedScheduler::new(Shard { count: gate.term.sharding.count, ..assignment.shard }));
        let (reconciles, current) = (JoinSet::new(), Slot::default());
        Self { gate, scheduler, lease_view, reconciles, current, incoming: None, settled_on: None }
    }

    pub fn rollout(&self) -> Option<Arc<SharedRollout>> {
        self.incoming.as_ref().map(|incoming| incoming.progress.clone())
    }

    pub fn is_active(&self) -> bool {
        self.current.active().is_some()
    }

    pub fn deactivate(&mut self) {
        self.current.deactivate();
        self.incoming.iter_mut().for_each(|incoming| incoming.slot.deactivate());
    }

    /// Takes up `assignment`, and queues the keys for which that changes anything.
    pub fn activate(&mut self, state: &UnitState, assignment: &Assignment, newest: &Arc<Access>) {
        let (program, term) = (&assignment.program, &*self.gate.term);
        let Some(barrier) = term.barrier() else { return };
        let watches = assignment.programs().flat_map(|program| program.watches());
        term.set_caches(watches.filter(|watch| watch.catch_up_to(barrier)));
        let shared = Shared { state, term, barrier, scheduler: &self.scheduler, lease_view: &self.lease_view, newest };
        let wanted = Wanted::by(assignment, &shared);
        if let Some(ended) = self.incoming.take_if(|incoming| !wanted.as_ref().is_some_and(|it| incoming.is(it))) {
            ended.end(program, &mut self.current, &shared);
        }
        let stored_phase = wanted.as_ref().and_then(|wanted| wanted.stored_phase(term));
        // The last leader had begun a rollout, which this one does not go on with.
        if self.current.review().is_none() && stored_phase.is_none() && term.pruning().is_some_and(|it| it.superseded) {
            self.current.start_over();
        }
        let mut must_rerun = self.current.activate(&shared, program, None);
        if let Some(review) = self.current.review() {
            if wanted.as_ref().is_some_and(Wanted::needs_own_review) {
                review.lock().supersede();
            }
            // Once a rollout has all keys, the review on the Lease may be the new version's.
            if stored_phase != Some(RolloutPhase::Done) {
                review.store_first_record(term);
            }
        }
        if let Some(wanted) = wanted {
            let incoming = self.incoming.get_or_insert_with(|| Incoming::begin(&wanted, &self.current, term));
            must_rerun |= incoming.activate(&wanted, &shared);
        }
        let is_recorded = term.rollout().is_none_or(|record| record.version == *program.rollout_id);
        let is_settled = self.incoming.is_none() && (assignment.newest == Newest::Running || is_recorded);
        self.settled_on = is_settled.then(|| program.rollout_id.clone());
        self.declare(state);
        if must_rerun {
            let mut keys = program.keys(self.scheduler.shard);
            keys.extend(self.incoming.iter().flat_map(|incoming| incoming.moved_keys(self.scheduler.shard)));
            self.scheduler.lock().rerun(keys, clock::now());
        }
    }

    /// Tells the Lease, the metrics and the queue what the versions have between them.
    fn declare(&self, state: &UnitState) {
        let slots = [&self.current].into_iter().chain(self.incoming.as_ref().map(|incoming| &incoming.slot));
        let programs: Vec<_> = slots.filter_map(Slot::active).map(|(program, _)| program).collect();
        let (mut finalizers, mut metrics) = (Vec::new(), Vec::new());
        for program in &programs {
            let own = program.finalizing().map(|bound| bound.names.finalizer().to_owned());
            finalizers.extend(own.filter(|it| !finalizers.contains(it)).collect::<Vec<_>>());
            let is_new = |metric: &&Metric| metrics.iter().all(|it: &Metric| it.name != metric.name);
            metrics.extend(program.unit_spec.metrics.iter().filter(is_new).cloned().collect::<Vec<_>>());
        }
        self.gate.term.set_installed(Installed { finalizers, in_folder: state.services.runs_folder });
        state.context.series.lock().declare(&metrics);
        self.scheduler.lock().limit_controllers(programs.iter().flat_map(|it| it.unit_spec.worker_limits()).collect());
    }

    pub fn is_idle(&self) -> bool {
        self.reconciles.is_empty()
    }

    /// Waits for the reconciles that have started.
    pub async fn drain(&mut self) {
        while self.reconciles.join_next().await.is_some() {}
    }

    /// Keeps the workers busy. Returns only when the unit has been rolled back.
    pub async fn dispatch(&mut self, state: &Arc<UnitState>) {
        let Some((program, review)) = self.current.active().map(|(program, review)| (program.clone(), review.clone()))
        else {
            return std::future::pending().await;
        };
        let (mut lease_changes, scheduler) = (self.lease_view.changes(), self.scheduler.clone());
        let workers = state.assignment.borrow().workers();
        loop {
            let advance_at = self.advance(&program);
            if self.incoming.as_ref().is_some_and(|incoming| incoming.progress.lock().record().is_back()) {
                return;
            }
            let judge_at = review.judge(&state.context, &self.gate.term, &scheduler);
            // After a crash, the next leader would otherwise take the children made meanwhile for reviewed.
            let may_start = self.gate.term.is_review_stored();
            while may_start && self.start_one(state, workers) {}
            let next_due = {
                let scheduler = scheduler.lock();
                self.gate.term.set_failing(scheduler.failing());
                scheduler.next_due(workers).filter(|_| may_start)
            };
            tokio::select! {
                Some(_) = self.reconciles.join_next() => {}
                () = scheduler.key_ready.notified() => {}
                () = clock::sleep_until([next_due, judge_at, advance_at].into_iter().flatten().min()) => {}
                () = lease_changes.next() => {}
                () = self.gate.term.renewed.notified(), if !may_start => {}
            }
        }
    }

    /// Brings the unit's rollout record up to date. Returns the latest time to call it again.
    fn advance(&mut self, program: &Program) -> Option<Moment> {
        let (term, scheduler) = (&*self.gate.term, &*self.scheduler);
        if let Some(incoming) = &self.incoming {
            return incoming.advance(&self.current, term, scheduler);
        }
        let (version, stored) = (self.settled_on.as_ref().filter(|_| self.current.knows_its_keys())?, term.rollout());
        let mut record = match stored.as_deref() {
            Some(stored) if stored.version == **version => stored.clone(),
            stored => RolloutRecord::following(stored, version, None),
        };
        record.settle(program.has_worked.load(Ordering::Relaxed), scheduler.lock().count());
        term.set_rollout(&record);
        self.settled_on.take_if(|_| record.has_worked);
        None
    }

    /// Returns false if no key may start.
    fn start_one(&mut self, state: &Arc<UnitState>, workers: Workers) -> bool {
        let mut scheduler = self.scheduler.lock();
        let Some((key, key_state, cause)) = scheduler.start(workers, clock::now()) else { return false };
        // Each controller's first reconcile uses reserved memory, so that a slow controller can't starve the others.
        let is_reserved = workers.controllers > 1 && scheduler.running_of(&key.controller) == 1;
        drop(scheduler);
        let charged_to = if is_reserved { state.id().reserve() } else { state.id().clone() };
        let trial = self.incoming.as_ref().map(|it| (it.progress.clone(), it.progress.lock().start(&key)));
        let slot = match (&self.incoming, &trial) {
            (Some(incoming), Some((_, Side::New))) => &incoming.slot,
            _ => &self.current,
        };
        let (program, review) = slot.active().expect("both slots are active, or neither is");
        let span = tracing::error_span!("reconcile", key = %printable(&key.to_string()));
        let backend = LiveBackend {
            job: Job { services: state.services.clone(), unit: state.context.clone(), program: program.clone(), key },
            gate: self.gate.clone(),
            scheduler: self.scheduler.clone(),
            review: review.clone(),
            writes: 0.into(),
            has_unrecorded_write: false.into(),
            replies: Replies::default(),
            connections: Connections::default(),
        };
        self.reconciles.spawn(reconcile(backend, charged_to, key_state, cause, trial).instrument(span));
        true
    }
}

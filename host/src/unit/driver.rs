//! Decides when a unit may work, and then starts its reconciles.

use std::sync::Arc;
use std::time::Duration;

use oarlock_core::Moment;
use oarlock_core::base::text::printable;
use oarlock_core::call::stash::Stash;
use oarlock_core::plugin::access::Access;
use oarlock_core::schedule::workers::Workers;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tracing::Instrument as _;

use super::router::Router;
use super::waker::Waker;
use crate::base::clock;
use crate::base::tasks::Task;
use crate::leader::{Candidate, Elections, Installed, LeaseView, StopReason};
use crate::network::Connections;
use crate::reconcile::job::Job;
use crate::reconcile::live::backend::LiveBackend;
use crate::reconcile::live::gate::Gate;
use crate::reconcile::live::review::SharedReview;
use crate::reconcile::live::scheduler::SharedScheduler;
use crate::reconcile::mapper::Mapper;
use crate::reconcile::run::reconcile;
use crate::reconcile::{Blocker, Program};
use crate::unit::UnitState;

/// The work of one term. Dropping it cancels the reconciles and forgets the queue.
struct LeaderState {
    gate: Gate,
    scheduler: Arc<SharedScheduler>,
    reconciles: JoinSet<()>,
    /// None while the unit can't work.
    active: Option<ActiveProgram>,
    /// It collects events also while the unit can't work.
    router: Option<Arc<Router>>,
    /// The pruning review of the version that ran last.
    review: Option<Arc<SharedReview>>,
}

/// What the reconciles run with. When the program, the grants or the served kinds change, every key runs again.
struct ActiveProgram {
    program: Arc<Program>,
    newest: Arc<Access>,
    served: Vec<bool>,
    _waker: Arc<Waker>,
    _routing: Option<Task>,
}

/// Decides whether a unit campaigns. One that can't work leaves the Lease to a replica that can: a standby at once, and
/// a leader if it has not recovered within the grace period.
struct GracePeriod {
    length: Duration,
    /// None while the unit can work.
    ends_at: Option<Moment>,
}

impl GracePeriod {
    fn should_campaign(&mut self, is_stuck: bool, is_leader: bool, now: Moment) -> bool {
        self.ends_at = is_stuck.then(|| self.ends_at.unwrap_or(now + self.length));
        self.ends_at.is_none_or(|end| is_leader && now < end)
    }
}

pub async fn run(
    state: Arc<UnitState>,
    mut candidate: Candidate,
    elections: Arc<Elections>,
    mut stop: oneshot::Receiver<StopReason>,
) {
    let (mut programs, mut manifests) = (state.program.subscribe(), state.context.newest.clone());
    let mut progress = state.services.caches.progress();
    let mut leading: Option<LeaderState> = None;
    let mut last_blocker = None;
    let mut grace = GracePeriod { length: elections.timings.lease, ends_at: None };
    let mut stashed_under = manifests.borrow().clone();
    let stop_reason = loop {
        let (program, newest) = (programs.borrow_and_update().clone(), manifests.borrow_and_update().clone());
        let election = candidate.state.borrow_and_update().clone();
        if std::mem::replace(&mut stashed_under, newest.clone()) != newest {
            // The stash may hold data that the new grants no longer let the plugin read.
            *state.context.stash.lock() = Stash::default();
        }
        let blocker = program.blocker(&newest);
        if let Some(reason) = blocker.as_ref().filter(|_| blocker != last_blocker).and_then(Blocker::reason) {
            tracing::warn!("not running: {}", printable(&reason));
            state.context.may_lack_rights.notify_one();
        }
        let is_caught_up = election.term.as_ref().is_some_and(|term| program.catch_up_to(term.began));
        let is_stuck = blocker.is_some() || (!is_caught_up && program.needed_kind_lags());
        let campaigns = grace.should_campaign(is_stuck, election.term.is_some(), clock::now());
        candidate.campaign(campaigns.then_some(&program.claims), program.unit_spec.native_lease.as_ref());
        if leading.as_ref().map(|leading| &leading.gate.term) != election.term.as_ref() {
            state.context.stats.terms.inc_by(election.term.is_some().into());
            state.context.set_held_deletions(0);
            state.context.series.lock().forget_all_keys();
            state.context.reporter.events.lock().cancel_all();
            leading = election.term.map(|term| LeaderState::new(Gate::new(term, state.services.cluster.clone())));
        }
        if let Some(leading) = &mut leading {
            let is_elected = program.claims.is_subset(&election.uncontested)
                && program.unit_spec.native_lease == election.native_lease;
            if is_caught_up && blocker.is_none() && is_elected {
                leading.activate(&state, program, newest, &elections.lease_view);
            } else {
                leading.active = None;
            }
        }
        *state.scheduler.lock() =
            leading.as_ref().filter(|leading| leading.active.is_some()).map(|leading| leading.scheduler.clone());
        last_blocker = blocker;
        tokio::select! {
            biased;
            reason = &mut stop => break reason.unwrap_or(StopReason::ForNow),
            Ok(()) = candidate.state.changed() => {}
            Ok(()) = programs.changed() => {}
            Ok(()) = manifests.changed() => {}
            Ok(()) = progress.changed() => {}
            () = clock::sleep_until(grace.ends_at.filter(|_| campaigns)) => {}
            () = dispatch(&state, leading.as_mut()) => {}
        }
    };
    let left = candidate.leave(stop_reason);
    drop(leading);
    _ = left.await;
}

impl LeaderState {
    fn new(gate: Gate) -> Self {
        Self { gate, scheduler: Arc::default(), reconciles: JoinSet::new(), active: None, router: None, review: None }
    }

    /// Makes `program` the active one and queues every key, unless it is already active with the same inputs.
    fn activate(&mut self, state: &UnitState, program: Arc<Program>, newest: Arc<Access>, lease_view: &Arc<LeaseView>) {
        let served = program.served(self.gate.term.began);
        let is_current = |active: &ActiveProgram| {
            active.program.does_same_work(&program) && active.newest == newest && active.served == served
        };
        let has_version = |review: &Arc<SharedReview>| review.lock().version() == &*program.version;
        let carries_over =
            |review: &Arc<SharedReview>| has_version(review) || review.lock().carry_over(&program.version);
        let unseen = program.unseen();
        let has_missed = self.review.as_ref().is_some_and(|review| review.lock().has_missed(&unseen));
        if has_missed
            || !(self.active.as_ref().is_some_and(is_current) && self.review.as_ref().is_some_and(carries_over))
        {
            let finalizers = program.finalizing().map(|bound| bound.names.finalizer().to_owned()).collect();
            self.gate.term.set_installed(Installed { finalizers, in_folder: state.services.runs_folder });
            state.context.series.lock().declare(&program.unit_spec.metrics);
            // Subscribe before listing the keys, so that no change in between is missed.
            let waker = Waker::subscribe(&program, &self.scheduler);
            let keys = program.keys();

            let review = self.review.take().filter(|review| has_version(review) && !has_missed).unwrap_or_else(|| {
                Arc::new(SharedReview::begin(&program, &keys, &self.gate.term, lease_view.clone(), has_missed))
            });
            review.lock().note_unseen(unseen);
            self.review = Some(review);
            self.scheduler.lock().limit_controllers(program.unit_spec.worker_limits());
            self.scheduler.lock().rerun(keys, clock::now());
            let mapper =
                Mapper { services: state.services.clone(), unit: state.context.clone(), program: program.clone() };
            state.context.mapping_error.lock().take();
            let (router, routing) = Router::start(mapper, &self.scheduler, self.router.as_deref()).unzip();
            self.router = router;
            self.active = Some(ActiveProgram { program, newest, served, _waker: waker, _routing: routing });
        }
    }
}

/// Keeps the workers busy, and never returns.
async fn dispatch(state: &Arc<UnitState>, leading: Option<&mut LeaderState>) {
    let Some(LeaderState {
        gate,
        scheduler,
        reconciles,
        active: Some(ActiveProgram { program, .. }),
        review: Some(review),
        ..
    }) = leading
    else {
        return std::future::pending().await;
    };
    let mut lease_changes = review.lease_view.changes();
    let workers = Workers { limit: program.unit_spec.limits.workers, controllers: program.unit_spec.controllers.len() };
    loop {
        let judge_at = review.judge(&state.context, &gate.term, scheduler);
        let next_due = loop {
            let mut locked = scheduler.lock();
            let Some((key, key_state, cause)) = locked.start(workers, clock::now()) else {
                gate.term.set_failing(locked.failing());
                break locked.next_due(workers);
            };
            // Each controller's first reconcile uses reserved memory, so that a slow controller can't starve the
            // others.
            let is_reserved = workers.controllers > 1 && locked.running_of(&key.controller) == 1;
            let charged_to = if is_reserved { state.id().reserve() } else { state.id().clone() };
            let span = tracing::error_span!("reconcile", key = %printable(&key.to_string()));
            let job =
                Job { services: state.services.clone(), unit: state.context.clone(), program: program.clone(), key };
            let backend = LiveBackend {
                job,
                gate: gate.clone(),
                scheduler: scheduler.clone(),
                review: review.clone(),
                writes: 0.into(),
                connections: Connections::default(),
            };
            reconciles.spawn(reconcile(backend, charged_to, key_state, cause).instrument(span));
        };
        tokio::select! {
            Some(_) = reconciles.join_next() => {}
            () = scheduler.key_ready.notified() => {}
            () = clock::sleep_until(next_due.into_iter().chain(judge_at).min()) => {}
            () = lease_changes.next() => {}
        }
    }
}

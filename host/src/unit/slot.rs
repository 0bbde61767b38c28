//! One version's part in a term: what wakes its keys, and the review of its pruning.

use std::collections::BTreeSet;
use std::sync::Arc;

use oarlock_core::object::names::Key;
use oarlock_core::plugin::access::Access;
use oarlock_core::rollout::MappingError;

use super::UnitState;
use super::router::Router;
use super::waker::Waker;
use crate::base::clock;
use crate::base::tasks::Task;
use crate::cache::Barrier;
use crate::leader::{LeaseView, Term};
use crate::reconcile::Program;
use crate::reconcile::live::review::SharedReview;
use crate::reconcile::live::rollout::SharedRollout;
use crate::reconcile::live::scheduler::SharedScheduler;
use crate::reconcile::mapper::Mapper;

#[derive(Default)]
pub struct Slot {
    /// None while the unit can't work.
    active: Option<ActiveProgram>,
    /// It collects events also while the unit can't work.
    router: Option<Arc<Router>>,
    /// The pruning review of the version that ran last.
    review: Option<Arc<SharedReview>>,
    /// Set until the next activation, if the keys have come back from another version.
    starts_over: bool,
}

/// What the reconciles run with. When the program, its bounds or the served kinds change, its keys run again.
struct ActiveProgram {
    program: Arc<Program>,
    /// What the newest manifest allows, if that is less than the program's own.
    bounds: Option<Arc<Access>>,
    served: Vec<bool>,
    _waker: Arc<Waker>,
    _routing: Option<Task>,
}

/// What both versions have in common.
pub struct Shared<'a> {
    pub state: &'a UnitState,
    pub term: &'a Term,
    pub barrier: &'a Barrier,
    pub scheduler: &'a Arc<SharedScheduler>,
    pub lease_view: &'a Arc<LeaseView>,
    pub newest: &'a Arc<Access>,
}

impl Slot {
    /// For a version that prunes as the one in `other` does, so that they need only one review.
    pub fn sharing_review_with(other: &Self, program: &Program) -> Self {
        let review = other.review.clone().filter(|review| review.lock().version() == &*program.version);
        Self { review, ..Self::default() }
    }

    /// None while the unit can't work.
    pub fn active(&self) -> Option<(&Arc<Program>, &Arc<SharedReview>)> {
        Some((&self.active.as_ref()?.program, self.review.as_ref()?))
    }

    pub fn deactivate(&mut self) {
        self.active = None;
    }

    /// Has the next activation run all keys, and review what they no longer want.
    pub fn start_over(&mut self) {
        self.starts_over = true;
    }

    pub fn review(&self) -> Option<&SharedReview> {
        self.review.as_deref()
    }

    /// Runs `keys` again, or else all, because another version has had them. What they no longer want is reviewed.
    pub fn take_back(&mut self, shared: &Shared, keys: Option<BTreeSet<Key>>) {
        let has_passed = self.review.as_ref().is_some_and(|review| review.lock().has_passed());
        let Some((active, keys)) = self.active.as_ref().zip(keys).filter(|_| has_passed) else {
            return self.start_over();
        };
        let review = SharedReview::begin(
            &active.program,
            shared.scheduler.shard,
            &keys,
            shared.term,
            shared.lease_view.clone(),
            true,
        );
        self.review = Some(Arc::new(review));
        shared.scheduler.lock().rerun_only(keys, clock::now());
    }

    /// Whether the module has mapped the objects that there were at the start, if it maps events.
    pub fn knows_its_keys(&self) -> bool {
        self.router.as_ref().is_none_or(|router| router.has_started())
    }

    pub fn mapping_error(&self) -> Option<MappingError> {
        self.router.as_ref()?.error()
    }

    /// Call when its program has been rolled out in place of the one in `old`.
    pub fn take_over(&self, old: &Self) {
        let Some(router) = &self.router else { return };
        router.end_rollout();
        old.router.iter().for_each(|old| router.take_over(old));
    }

    /// Makes `program` the active one, unless it already is with the same inputs. Returns whether its keys are to run
    /// again. With a `rollout`, the program's own events wake only the keys that have moved.
    pub fn activate(&mut self, shared: &Shared, program: &Arc<Program>, rollout: Option<&Arc<SharedRollout>>) -> bool {
        let Shared { state, term, barrier, scheduler, lease_view, newest } = *shared;
        let (served, bounds) = (program.served(barrier), (!newest.covers(&program.access)).then(|| newest.clone()));
        let is_current = |active: &ActiveProgram| {
            active.program.does_same_work(program) && active.bounds == bounds && active.served == served
        };
        let has_version = |review: &Arc<SharedReview>| review.lock().version() == &*program.version;
        let carries_over =
            |review: &Arc<SharedReview>| has_version(review) || review.lock().carry_over(&program.version);
        let unseen = program.unseen();
        let starts_over = std::mem::take(&mut self.starts_over)
            || self.review.as_ref().is_some_and(|review| review.lock().has_missed(&unseen));
        if !starts_over
            && self.active.as_ref().is_some_and(is_current)
            && self.review.as_ref().is_some_and(carries_over)
        {
            return false;
        }
        // Subscribe before the keys are listed, so that no change in between is missed.
        let waker = Waker::subscribe(program, scheduler);
        let review = self.review.take().filter(|review| has_version(review) && !starts_over).unwrap_or_else(|| {
            let shard = scheduler.shard;
            Arc::new(SharedReview::begin(program, shard, &program.keys(shard), term, lease_view.clone(), starts_over))
        });
        review.lock().note_unseen(unseen);
        self.review = Some(review);
        let mapper = Mapper { services: state.services.clone(), unit: state.context.clone(), program: program.clone() };
        state.context.mapping_error.lock().take();
        let (router, routing) = Router::start(mapper, scheduler, self.router.as_deref(), rollout.cloned()).unzip();
        self.router = router;
        self.active =
            Some(ActiveProgram { program: program.clone(), bounds, served, _waker: waker, _routing: routing });
        true
    }
}

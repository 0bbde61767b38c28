//! The version to which a rollout moves a leading unit's keys.

use std::collections::BTreeSet;
use std::sync::Arc;

use oarlock_core::Moment;
use oarlock_core::election::shards::Shard;
use oarlock_core::object::names::Key;
use oarlock_core::rollout::{RolloutPhase, RolloutRequest};

use super::slot::{Shared, Slot};
use super::{Assignment, Newest, Rollout};
use crate::leader::Term;
use crate::reconcile::Program;
use crate::reconcile::live::rollout::{RolloutContext, SharedRollout};
use crate::reconcile::live::scheduler::SharedScheduler;

pub struct Incoming {
    pub slot: Slot,
    pub progress: Arc<SharedRollout>,
    rollout: Arc<Rollout>,
    is_superseded: bool,
}

/// An attempt at a rollout, in which the unit is to take part.
pub struct Wanted<'a> {
    assignment: &'a Assignment,
    rollout: &'a Arc<Rollout>,
    program: &'a Arc<Program>,
    request: RolloutRequest,
}

impl<'a> Wanted<'a> {
    /// None also if the unit has already rolled it back.
    pub fn by(assignment: &'a Assignment, shared: &Shared) -> Option<Self> {
        let (rollout, program) = assignment.rollout.as_ref().zip(assignment.incoming())?;
        let (_, request) = shared.lease_view.rollout(&rollout.target.units, &rollout.target.id);
        let is_back = shared.term.rollout().is_some_and(|record| record.answers(&request) && record.is_back());
        (!is_back).then_some(Self { assignment, rollout, program, request })
    }

    /// Whether the new version may want other children than the old one.
    pub fn needs_own_review(&self) -> bool {
        self.program.version != self.assignment.program.version
    }

    /// How far the Lease shows this attempt to be, if it shows it.
    pub fn stored_phase(&self, term: &Term) -> Option<RolloutPhase> {
        term.rollout().filter(|record| record.answers(&self.request)).map(|record| record.phase)
    }
}

impl Incoming {
    pub fn begin(wanted: &Wanted, current: &Slot, term: &Term) -> Self {
        let progress = SharedRollout::begin(&wanted.assignment.program, wanted.program, &wanted.request, term);
        let (slot, rollout) = (Slot::sharing_review_with(current, wanted.program), wanted.rollout.clone());
        Self { slot, progress: Arc::new(progress), rollout, is_superseded: false }
    }

    pub fn is(&self, wanted: &Wanted) -> bool {
        self.progress.lock().record().answers(&wanted.request)
    }

    /// Returns whether keys are to run again.
    pub fn activate(&mut self, wanted: &Wanted, shared: &Shared) -> bool {
        (self.rollout, self.is_superseded) = (wanted.rollout.clone(), wanted.assignment.newest != Newest::RollingOut);
        self.slot.activate(shared, wanted.program, Some(&self.progress)) && self.progress.lock().has_begun()
    }

    /// The new version's keys that have moved. The old version may not have them.
    pub fn moved_keys(&self, shard: Shard) -> BTreeSet<Key> {
        let mut keys = self.slot.active().map(|(program, _)| program.keys(shard)).unwrap_or_default();
        let progress = self.progress.lock();
        keys.retain(|key| progress.has_moved(key));
        keys
    }

    /// Returns the latest time to call it again.
    pub fn advance(&self, current: &Slot, term: &Term, scheduler: &SharedScheduler) -> Option<Moment> {
        let ((old, _), (new, review)) =
            current.active().zip(self.slot.active().filter(|_| self.slot.knows_its_keys()))?;
        let mapping_error = self.slot.mapping_error().filter(|_| current.mapping_error().is_none());
        self.progress.advance(&RolloutContext {
            old,
            new,
            review,
            plan: &self.rollout.target.plan,
            units: &self.rollout.target.units,
            term,
            scheduler,
            is_superseded: self.is_superseded,
            mapping_error: mapping_error.as_ref(),
        })
    }

    /// Leaves all keys to `program`, which is either version, in `current`.
    pub fn end(self, program: &Program, current: &mut Slot, shared: &Shared) {
        let record = self.progress.lock().record().clone();
        if record.version == *program.rollout_id {
            self.slot.take_over(current);
            *current = self.slot;
            if record.phase != RolloutPhase::Done {
                // So that the keys which had not moved run now.
                current.deactivate();
            }
        } else {
            current.take_back(shared, self.progress.reached(program, shared.scheduler));
        }
    }
}

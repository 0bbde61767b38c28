//! Feeds a unit's rollout from its caches, its queue and the plugin's Leases. The rollout itself is in `oarlock_core`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::SystemTime;

use oarlock_core::Moment;
use oarlock_core::election::shards::ShardId;
use oarlock_core::object::names::{Key, UnitId};
use oarlock_core::plugin::bound_controller::BoundController;
use oarlock_core::rollout::{Inputs, MappingError, NewVersion, Plan, RolloutRecord, RolloutRequest, Side, UnitRollout};
use oarlock_core::schedule::queue::Pending;
use oarlock_core::schedule::scheduler::Health;
use parking_lot::{Mutex, MutexGuard};

use super::review::SharedReview;
use super::scheduler::SharedScheduler;
use crate::base::clock;
use crate::leader::Term;
use crate::reconcile::Program;

pub struct SharedRollout {
    /// Lock it before the scheduler, never after.
    rollout: Mutex<UnitRollout>,
    /// The keys to which the new version has mapped events. Nothing else knows those that the old version lacks.
    mapped: Mutex<BTreeSet<Key>>,
}

/// What a rollout needs in order to advance.
pub struct RolloutContext<'a> {
    pub old: &'a Program,
    pub new: &'a Program,
    /// The new version's.
    pub review: &'a SharedReview,
    pub plan: &'a Plan,
    /// Those that take part.
    pub units: &'a [UnitId],
    pub term: &'a Term,
    pub scheduler: &'a SharedScheduler,
    pub is_superseded: bool,
    pub mapping_error: Option<&'a MappingError>,
}

impl SharedRollout {
    pub fn begin(old: &Program, new: &Program, request: &RolloutRequest, term: &Term) -> Self {
        let is_shared = |new: &&BoundController| old.unit_spec.controllers.iter().any(|old| old.is_same(new));
        let shared = new.unit_spec.controllers.iter().filter(is_shared);
        let shared_controllers = shared.map(|bound| bound.controller.name.clone()).collect();
        let version = NewVersion { request, from: &old.rollout_id, shared_controllers, shards: term.sharding.count };
        let failing = term.failing().map_or(0, |failing| failing.count);
        Self {
            rollout: Mutex::new(UnitRollout::new(version, term.rollout().as_deref(), failing)),
            mapped: Mutex::default(),
        }
    }

    pub fn lock(&self) -> MutexGuard<'_, UnitRollout> {
        self.rollout.lock()
    }

    /// Notes a key that the new version has mapped an event to. Returns whether it runs on that version.
    pub fn admits(&self, key: &Key) -> bool {
        // First, so that a step which begins meanwhile finds it.
        self.mapped.lock().insert(key.clone());
        self.lock().has_moved(key)
    }

    /// Call for a key whose object is gone.
    pub fn forget(&self, key: &Key) {
        self.mapped.lock().remove(key);
    }

    /// Queues the keys that move or are to run again, and stores the record on the Lease. Returns the latest time to
    /// call it again.
    pub fn advance(&self, context: &RolloutContext) -> Option<Moment> {
        let RolloutContext { new, review, plan, units, term, scheduler, is_superseded, mapping_error, .. } = *context;
        let (records, request) = review.lease_view.rollout(units, &new.rollout_id);
        let peers: &[Option<&RolloutRecord>] = &records.iter().map(Option::as_deref).collect::<Vec<_>>();
        let stored =
            review.lease_view.rollout_record(&ShardId { unit: new.unit_spec.id.clone(), index: scheduler.shard.index });
        let (mut rollout, now) = (self.lock(), clock::now());
        if !rollout.record().answers(&request) {
            return None;
        }
        let time_of_day = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let inputs = Inputs {
            plan,
            request: &request,
            stored: stored.as_deref(),
            peers,
            is_superseded,
            mapping_error,
            is_queued: &|key| scheduler.lock().pending(key) == Some(Pending::Ready),
            now,
            time_of_day,
        };
        let advance = rollout.advance(inputs, || self.keys(context));
        rollout.note(new.has_worked.load(Ordering::Relaxed), review.lock().unwanted());
        term.set_rollout(rollout.record());
        drop(rollout);

        let moved: BTreeSet<Key> = advance.moved.into_iter().collect();
        if !moved.is_empty() && new.version != context.old.version {
            review.admit(new, &moved);
        }
        let mut scheduler = scheduler.lock();
        scheduler.rerun_only(moved, now);
        advance.retries.iter().for_each(|key| scheduler.retry_early(key, now));
        advance.due
    }

    /// The keys that `old` gets back if the rollout ends now. None if that may be any.
    pub fn reached(&self, old: &Program, scheduler: &SharedScheduler) -> Option<BTreeSet<Key>> {
        let mut keys = self.known_keys([old], scheduler);
        let rollout = self.lock();
        keys.retain(|key| rollout.has_reached(key));
        (!rollout.has_reached_all()).then_some(keys)
    }

    fn known_keys<const N: usize>(&self, programs: [&Program; N], scheduler: &SharedScheduler) -> BTreeSet<Key> {
        let mut keys: BTreeSet<Key> = programs.iter().flat_map(|program| program.keys(scheduler.shard)).collect();
        keys.extend(self.mapped.lock().iter().cloned());
        keys.extend(scheduler.lock().keys().cloned());
        keys
    }

    /// The keys of both versions, each with its health.
    fn keys(&self, RolloutContext { old, new, scheduler, .. }: &RolloutContext) -> BTreeMap<Key, Health> {
        let keys = self.known_keys([old, new], scheduler);
        let (scheduler, now) = (scheduler.lock(), clock::now());
        keys.into_iter().map(|key| (key.clone(), scheduler.health(&key, now))).collect()
    }
}

/// The rollout in which a reconcile takes part, and the version that it runs on.
pub type Trial = (Arc<SharedRollout>, Side);

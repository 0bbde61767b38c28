//! Feeds a unit's pruning review from the caches and the plugin's Leases. The review itself is in `oarlock_core`.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use oarlock_core::Moment;
use oarlock_core::base::shared::shared;
use oarlock_core::election::shards::{Shard, ShardId};
use oarlock_core::lifecycle::child::stamp_of;
use oarlock_core::lifecycle::hold::{
    ChildId, KindCounts, Opening, Peer, PruneRecord, PruneReview, PruneVerdict, advice,
};
use oarlock_core::object::Object;
use oarlock_core::object::filter::Filter;
use oarlock_core::object::names::{Key, UnitId};
use oarlock_core::schedule::queue::Lane;
use parking_lot::{Mutex, MutexGuard};

use super::scheduler::SharedScheduler;
use crate::base::clock;
use crate::leader::{LeaseView, Term};
use crate::reconcile::{Program, UnitContext};

pub struct SharedReview {
    review: Mutex<PruneReview>,
    pub lease_view: Arc<LeaseView>,
    shard: Shard,
    /// The children of the unit's other shards.
    siblings: KindCounts,
    /// The plugin's other units that have children, with their counts.
    peers: Vec<(UnitId, KindCounts)>,
}

/// The children that the caches show.
#[derive(Default)]
struct Children {
    own: KindCounts,
    /// Those that each key could prune.
    candidates: Vec<(Key, ChildId)>,
    siblings: KindCounts,
    peers: Vec<(UnitId, KindCounts)>,
}

impl SharedReview {
    /// `keys` are all the keys that are about to be queued. Unless `starts_over`, this resumes the review stored on the
    /// Lease.
    pub fn begin(
        program: &Program,
        shard: Shard,
        keys: &BTreeSet<Key>,
        term: &Term,
        lease_view: Arc<LeaseView>,
        starts_over: bool,
    ) -> Self {
        let (mut siblings, mut peers) = Default::default();
        let controllers = &program.unit_spec.controllers;
        let primary_filters =
            controllers.iter().map(|bound| (bound.controller.name.clone(), bound.primary_filter.clone())).collect();
        let children = || {
            let children = count_children(program, shard, keys);
            (siblings, peers) = (children.siblings, children.peers);
            (children.own, children.candidates)
        };
        let (stored, id) = (term.pruning(), format!("{:016x}", fastrand::u64(..)));
        let (version, stored, unseen) = (&*program.version, stored.as_deref(), program.unseen());
        let opening = Opening { version, id, primary_filters, stored, unseen, starts_over };
        let mut review = PruneReview::new(opening, children, clock::now());
        review.note_primaries(|key| primary(program, key));
        Self { review: Mutex::new(review), lease_view, shard, siblings, peers }
    }

    pub fn lock(&self) -> MutexGuard<'_, PruneReview> {
        self.review.lock()
    }

    /// Notes the children that `keys` have as a rollout moves them to `program`.
    pub fn admit(&self, program: &Program, keys: &BTreeSet<Key>) {
        let Children { own, candidates, .. } = count_children(program, self.shard, keys);
        self.lock().admit(keys, (own, candidates), |key| primary(program, key), clock::now());
    }

    /// Makes it the review that the Lease has, so that no leader resumes an earlier one.
    pub fn store_first_record(&self, term: &Term) {
        if let Some(record) = self.lock().first_record(term.pruning().as_deref()) {
            term.set_pruning(record);
        }
    }

    /// Requeues the keys that may now prune, and stores the verdict on the Lease. Returns the latest time to call it
    /// again.
    pub fn judge(&self, unit: &UnitContext, term: &Term, scheduler: &SharedScheduler) -> Option<Moment> {
        let (mut review, stored) = (self.lock(), term.pruning());
        // A review that is carried over to another version keeps its id.
        let stored = stored.as_deref().filter(|stored| stored.id == review.id() && review.is_shared_by(stored));
        if review.has_passed()
            && stored.is_some_and(|it| it.verdict == PruneVerdict::Passed && it.unseen == *review.unseen())
        {
            return None;
        }
        let mut own_unit = self.lease_view.pruning(&unit.id);
        if own_unit.len() == usize::from(self.shard.count) {
            own_unit.remove(self.shard.index.into());
        } else {
            own_unit = vec![(None, false)];
        }
        let siblings = peers(own_unit, &self.siblings, |record| review.is_shared_by(record));
        let other =
            |(unit, children): &_| peers(self.lease_view.pruning(unit), children, |it| it.version == review.version());
        let others: Vec<_> = self.peers.iter().map(other).collect();
        let shard = ShardId { unit: unit.id.clone(), index: self.shard.index };
        let is_approved = self.lease_view.is_approved(&shard, review.id());
        let (released, due) = review.judge(&siblings, &others, is_approved, clock::now());
        if let Some(record) = review.record().filter(|record| Some(*record) != stored) {
            if record.held() > 0 && unit.held_deletions() == 0 {
                tracing::warn!("{}", advice(unit.id.plugin.as_str(), &record.unwanted, &record.children));
            }
            term.set_pruning(record.clone());
        }
        unit.set_held_deletions(review.record().map_or(0, PruneRecord::held));
        drop(review);
        for key in &released {
            scheduler.lock().push(key, Lane::Bulk, clock::now());
        }
        due
    }
}

fn primary(program: &Program, key: &Key) -> Option<Arc<Object>> {
    let bound = program.unit_spec.controllers.iter().find(|bound| bound.controller.name == key.controller)?;
    program.primary_kind(bound)?.view.get(&key.id)
}

/// `shards` has the record of each, and whether it has a leader. They have `children` between them.
fn peers(
    shards: Vec<(Option<Arc<PruneRecord>>, bool)>,
    children: &KindCounts,
    is_current: impl Fn(&PruneRecord) -> bool,
) -> Vec<Peer> {
    let (mut peers, mut unreviewed, mut has_leader) = (Vec::new(), children.clone(), None);
    for (record, is_led) in shards {
        match record.filter(|record| record.has_counts() && is_current(record)) {
            Some(record) => {
                unreviewed = unreviewed.minus(&record.children);
                peers.push(Peer::Reviewed(record));
            }
            None => has_leader = has_leader.max(Some(is_led)),
        }
    }
    let has_leader = has_leader.filter(|_| children.total() > 0);
    peers.extend(has_leader.map(|has_leader| Peer::Pending { children: unreviewed, has_leader }));
    peers
}

fn count_children(program: &Program, shard: Shard, keys: &BTreeSet<Key>) -> Children {
    let (own_unit, mut children) = (program.unit_spec.id.name(), Children::default());
    let mut peers: HashMap<_, _> =
        program.peers.iter().map(|unit| (unit.name(), (unit, KindCounts::default()))).collect();
    for declared in program.child_kinds() {
        let kind = shared(&declared.usage.kind().unversioned());
        for child in declared.view.list(&Filter::default()) {
            let Some(stamp) = child.stamp.as_ref().filter(|_| !declared.usage.protects(&child)) else { continue };
            if stamp.unit() == own_unit {
                if shard.has(&stamp.key_id()) { &mut children.own } else { &mut children.siblings }.add(&kind);
            } else if let Some((_, counts)) = peers.get_mut(stamp.unit()) {
                counts.add(&kind);
            }
            let parents = program.unit_spec.controllers.iter().filter(|bound| stamp_of(bound, &child).is_some());
            let parents = parents.map(|bound| bound.key(stamp.key_id())).filter(|key| keys.contains(key));
            children.candidates.extend(parents.map(|key| (key, (kind.clone(), child.id.clone()))));
        }
    }
    let peers = peers.into_values().filter(|(_, counts)| counts.total() > 0);
    Children { peers: peers.map(|(unit, counts)| (unit.clone(), counts)).collect(), ..children }
}

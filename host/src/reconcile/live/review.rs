//! Feeds a unit's pruning review from the caches and the plugin's Leases. The review itself is in `oarlock_core`.

use std::collections::BTreeSet;
use std::sync::Arc;

use oarlock_core::Moment;
use oarlock_core::base::shared::shared;
use oarlock_core::lifecycle::child::stamp_of;
use oarlock_core::lifecycle::hold::{ChildId, KindCounts, Peer, PruneRecord, PruneReview, PruneVerdict, advice};
use oarlock_core::object::Object;
use oarlock_core::object::filter::Filter;
use oarlock_core::object::names::Key;
use oarlock_core::schedule::queue::Lane;
use parking_lot::{Mutex, MutexGuard};

use super::scheduler::SharedScheduler;
use crate::base::clock;
use crate::leader::{LeaseView, Term};
use crate::reconcile::{Program, UnitContext};

pub struct SharedReview {
    review: Mutex<PruneReview>,
    pub lease_view: Arc<LeaseView>,
    /// The plugin's other units that have children, each with its name and their count.
    peers: Vec<(String, KindCounts)>,
}

impl SharedReview {
    /// `keys` are all the keys that are about to be queued. Unless `starts_over`, this resumes the review stored on the
    /// Lease.
    pub fn begin(
        program: &Program,
        keys: &BTreeSet<Key>,
        term: &Term,
        lease_view: Arc<LeaseView>,
        starts_over: bool,
    ) -> Self {
        let mut peers: Vec<_> = program.peers.iter().map(|unit| (unit.clone(), KindCounts::default())).collect();
        let controllers = &program.unit_spec.controllers;
        let primary_filters =
            controllers.iter().map(|bound| (bound.controller.name.clone(), bound.primary_filter.clone())).collect();
        let children = || count_children(program, keys, &mut peers);
        let (stored, unseen) = (term.pruning(), program.unseen());
        let mut review = PruneReview::new(
            &program.version,
            primary_filters,
            stored.as_deref(),
            &unseen,
            starts_over,
            children,
            clock::now(),
        );
        review.note_primaries(|key| primary(program, key));
        peers.retain(|(_, children)| children.total() > 0);
        Self { review: Mutex::new(review), lease_view, peers }
    }

    pub fn lock(&self) -> MutexGuard<'_, PruneReview> {
        self.review.lock()
    }

    /// Notes the children that `keys` have as a rollout moves them to `program`.
    pub fn admit(&self, program: &Program, keys: &BTreeSet<Key>) {
        let children = count_children(program, keys, &mut []);
        self.lock().admit(keys, children, |key| primary(program, key), clock::now());
    }

    /// Requeues the keys that may now prune, and stores the verdict on the Lease. Returns the latest time to call it
    /// again.
    pub fn judge(&self, unit: &UnitContext, term: &Term, scheduler: &SharedScheduler) -> Option<Moment> {
        let (mut review, stored) = (self.lock(), term.pruning());
        let stored = stored.as_deref().filter(|stored| stored.version == review.version());
        if review.has_passed()
            && stored.is_some_and(|it| it.verdict == PruneVerdict::Passed && it.unseen == *review.unseen())
        {
            return None;
        }
        let peer = |(unit, children): &(String, KindCounts)| match self.lease_view.pruning(unit) {
            (Some(record), _) if record.version == review.version() => Peer::Reviewed(record),
            (_, has_leader) => Peer::Pending { children: children.clone(), has_leader },
        };
        let peers: Vec<Peer> = self.peers.iter().map(peer).collect();
        let is_approved = self.lease_view.is_approved(&unit.id.plugin, review.version());
        let (released, due) = review.judge(&peers, is_approved, clock::now());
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

/// Returns the number of this unit's children, and the children that each key could prune. Counts the peers' into
/// `peers`.
fn count_children(
    program: &Program,
    keys: &BTreeSet<Key>,
    peers: &mut [(String, KindCounts)],
) -> (KindCounts, Vec<(Key, ChildId)>) {
    let own_unit = program.unit_spec.id.name();
    let (mut own, mut candidates) = (KindCounts::default(), Vec::new());
    for declared in program.child_kinds() {
        let kind = shared(&declared.usage.kind().unversioned());
        for child in declared.view.list(&Filter::default()) {
            let Some(stamp) = child.stamp.as_ref().filter(|_| !declared.usage.protects(&child)) else { continue };
            if stamp.unit() == own_unit {
                own.add(&kind);
            } else if let Some((_, counts)) = peers.iter_mut().find(|(unit, _)| stamp.unit() == unit) {
                counts.add(&kind);
            }
            let parents = program.unit_spec.controllers.iter().filter(|bound| stamp_of(bound, &child).is_some());
            let parents = parents.map(|bound| bound.key(stamp.key_id())).filter(|key| keys.contains(key));
            candidates.extend(parents.map(|key| (key, (kind.clone(), child.id.clone()))));
        }
    }
    (own, candidates)
}

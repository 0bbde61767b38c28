//! Runs a unit's review of the pruning that its version causes, against the caches and the plugin's Leases.

use std::collections::BTreeSet;
use std::sync::Arc;

use oarlock_core::Moment;
use oarlock_core::filter::Filter;
use oarlock_core::hold::{ChildId, Peer, Record, Review, Tally, Verdict, advice};
use oarlock_core::names::Key;
use oarlock_core::queue::Lane;
use oarlock_core::shared::shared;
use parking_lot::{Mutex, MutexGuard};

use super::ledger::SharedLedger;
use super::{Core, Program};
use crate::clock;
use crate::leader::{Board, Term};

pub struct SharedReview {
    review: Mutex<Review>,
    pub board: Arc<Board>,
    /// The plugin's other units that have children, each with its name and their count.
    peers: Vec<(String, Tally)>,
}

impl SharedReview {
    /// `keys` are about to be queued, so that each will run. Unless it `starts_over`, it resumes what the Lease has.
    pub fn begin(program: &Program, keys: &BTreeSet<Key>, term: &Term, board: Arc<Board>, starts_over: bool) -> Self {
        let mut peers: Vec<_> = program.peers.iter().map(|unit| (unit.clone(), Tally::default())).collect();
        let duties = &program.blueprint.duties;
        let intakes = duties.iter().map(|duty| (duty.controller.name.clone(), duty.intake.clone())).collect();
        let children = || count_children(program, keys, &mut peers);
        let mut stored = term.pruning();
        if let Some(stored) = stored.as_mut().filter(|stored| starts_over || stored.has_missed(&program.unseen())) {
            Arc::make_mut(stored).version.clear();
        }
        let mut review = Review::new(&program.version, intakes, stored.as_deref(), children, clock::now());
        review.note_primaries(|key| {
            let duty = duties.iter().find(|duty| duty.controller.name == key.controller)?;
            program.primary_kind(duty)?.view.get(&key.id)
        });
        peers.retain(|(_, children)| children.total() > 0);
        Self { review: Mutex::new(review), board, peers }
    }

    pub fn lock(&self) -> MutexGuard<'_, Review> {
        self.review.lock()
    }

    /// Lets through what may be pruned now, and puts the verdict on the Lease. Returns when to do so again at the latest.
    pub fn judge(&self, core: &Core, term: &Term, ledger: &SharedLedger) -> Option<Moment> {
        let (mut review, stored) = (self.lock(), term.pruning());
        let stored = stored.as_deref().filter(|stored| stored.version == review.version());
        if review.has_passed()
            && stored.is_some_and(|it| it.verdict == Verdict::Passed && it.unseen == *review.unseen())
        {
            return None;
        }
        let peer = |(unit, children): &(String, Tally)| match self.board.pruning(unit) {
            (Some(record), _) if record.version == review.version() => Peer::Reviewed(record),
            (_, has_leader) => Peer::Pending { children: children.clone(), has_leader },
        };
        let peers: Vec<Peer> = self.peers.iter().map(peer).collect();
        let is_approved = self.board.is_approved(&core.id.plugin, review.version());
        let (released, due) = review.judge(&peers, is_approved, clock::now());
        if let Some(record) = review.record().filter(|record| Some(*record) != stored) {
            if record.held() > 0 && core.held_deletions() == 0 {
                tracing::warn!("{}", advice(core.id.plugin.as_str(), &record.unwanted, &record.children));
            }
            term.set_pruning(record.clone());
        }
        core.set_held_deletions(review.record().map_or(0, Record::held));
        drop(review);
        for key in &released {
            ledger.lock().push(key, Lane::Bulk, clock::now());
        }
        due
    }
}

/// The unit's own count, and what each of its keys could prune. It also counts each peer's.
fn count_children(
    program: &Program,
    keys: &BTreeSet<Key>,
    peers: &mut [(String, Tally)],
) -> (Tally, Vec<(Key, ChildId)>) {
    let own_unit = program.blueprint.id.name();
    let (mut own, mut suspects) = (Tally::default(), Vec::new());
    for declared in program.child_kinds() {
        let kind = shared(&declared.usage.kind().unversioned());
        for child in declared.view.list(&Filter::default()) {
            let Some(stamp) = child.stamp.as_ref().filter(|_| !declared.usage.protects(&child)) else { continue };
            if stamp.unit() == own_unit {
                own.add(&kind);
            } else if let Some((_, tally)) = peers.iter_mut().find(|(unit, _)| stamp.unit() == unit) {
                tally.add(&kind);
            }
            let parents = program.blueprint.duties.iter().filter(|duty| duty.stamp_of(&child).is_some());
            let parents = parents.map(|duty| duty.key(stamp.key_id())).filter(|key| keys.contains(key));
            suspects.extend(parents.map(|key| (key, (kind.clone(), child.id.clone()))));
        }
    }
    (own, suspects)
}

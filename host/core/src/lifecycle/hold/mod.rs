//! Reviews all the pruning that a new module or manifest causes, and holds it for approval if it is too much.
//!
//! When a version starts, every existing child is a *candidate*. The first time that its key prunes under this version,
//! the child is either wanted, and no longer a candidate, or *unwanted*, and waits for the verdict. A child that
//! becomes unwanted later is due to a user's edit, and is pruned at once.
//!
//! Different replicas may lead a plugin's units and their shards, so each keeps a [`PruneRecord`] on its Lease, and
//! reads the others'. The shards of a unit are judged together, so their number does not change a verdict.

mod record;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

pub use self::record::{ChildId, KindCounts, PrimaryFilters, PruneRecord, PruneVerdict, advice};
use crate::Moment;
use crate::base::bloom::Bloom;
use crate::base::fingerprint::Fingerprint;
use crate::object::Object;
use crate::object::names::Key;

/// How long a small pruning waits for keys and units that make no progress. Their children might still make it a large
/// one.
const MAX_WAIT: Duration = Duration::from_mins(1);
/// The same limit, while another unit has a leader and is still running its keys.
const MAX_WAIT_FOR_LEADER: Duration = Duration::from_mins(10);

/// All that one reconcile is about to prune.
#[derive(Clone, Copy, Default)]
pub struct Pruning<'a> {
    pub unwanted: &'a [ChildId],
    /// As the reconcile found it.
    pub primary: Option<&'a Object>,
    /// The primary still exists, but has left the controller's class or selector.
    pub has_left: bool,
}

/// Another shard of the plugin, or several that have no record.
pub enum Peer {
    Reviewed(Arc<PruneRecord>),
    /// It has no record of this version yet, so any of these children may turn out unwanted.
    Pending {
        children: KindCounts,
        has_leader: bool,
    },
}

impl Peer {
    fn record(&self) -> Arc<PruneRecord> {
        match self {
            Self::Reviewed(record) => record.clone(),
            Self::Pending { children, .. } => {
                Arc::new(PruneRecord { undecided: children.clone(), children: children.clone(), ..Default::default() })
            }
        }
    }
}

/// How a review is to begin.
#[derive(Default)]
pub struct Opening<'a> {
    pub version: &'a str,
    /// Its [`PruneRecord::id`], unless it resumes the stored review.
    pub id: String,
    pub primary_filters: PrimaryFilters,
    /// The unit's last record, of any version.
    pub stored: Option<&'a PruneRecord>,
    /// The kinds and namespaces whose children the host can't read now.
    pub unseen: BTreeSet<String>,
    pub starts_over: bool,
}

#[derive(Debug, Default)]
struct Candidates {
    children: HashSet<ChildId>,
    /// False until the key has reached its pruning under this version.
    are_unwanted: bool,
    has_run: bool,
    /// The controller has had the primary under this version.
    was_taken: bool,
    /// The primary's fingerprint when the review began.
    spec_fingerprint: Option<Fingerprint>,
}

#[derive(Debug)]
pub struct PruneReview {
    record: PruneRecord,
    primary_filters: PrimaryFilters,
    keys: HashMap<Key, Candidates>,
    /// How many of those have yet to run.
    waiting: usize,
    progressed_at: Moment,
    /// How many candidates there were when the record's Bloom filter was built.
    filtered: Option<usize>,
}

impl PruneReview {
    /// Resumes the stored review if that is for this version, unless it is to start over or the host can now read
    /// children that it could not then. `children` returns the count of the unit's prunable children, and the
    /// candidates of each key.
    pub fn new(opening: Opening, children: impl FnOnce() -> (KindCounts, Vec<(Key, ChildId)>), now: Moment) -> Self {
        let Opening { version, id, primary_filters, stored, unseen, starts_over } = opening;
        let resumed = stored.filter(|stored| stored.version == version && !starts_over && !stored.has_missed(&unseen));
        let record = resumed.cloned().unwrap_or_else(|| PruneRecord {
            version: version.into(),
            id,
            verdict: PruneVerdict::Begun,
            primary_filters: stored.map(|stored| stored.primary_filters.clone()).unwrap_or_default(),
            ..PruneRecord::default()
        });
        let mut review =
            Self { record, primary_filters, keys: HashMap::new(), waiting: 0, progressed_at: now, filtered: None };
        if review.record.verdict == PruneVerdict::Passed {
            return review;
        }
        let ((counts, children), record) = (children(), &mut review.record);
        (record.unwanted, record.undecided) = Default::default();
        if record.verdict == PruneVerdict::Begun {
            (record.verdict, record.children) = (PruneVerdict::Open, counts);
        }
        for (key, child) in children {
            if record.candidates.as_ref().is_none_or(|candidates| candidates.may_have(&bloom_key(&child))) {
                record.undecided.add(&child.0);
                review.keys.entry(key).or_default().children.insert(child);
            }
        }
        review.waiting = review.keys.len();
        review
    }

    /// Notes each key's primary as it is now. If a user edits it, the children that the key then drops are not held.
    pub fn note_primaries(&mut self, primary: impl Fn(&Key) -> Option<Arc<Object>>) {
        for (key, candidates) in &mut self.keys {
            candidates.spec_fingerprint = primary(key).map(|primary| primary.spec_fingerprint());
        }
    }

    /// Begins again for `keys`, which a rollout has just moved to this version. The version before may have changed
    /// their children. The arguments are as for [`PruneReview::new`] and [`PruneReview::note_primaries`].
    pub fn admit(
        &mut self,
        keys: &BTreeSet<Key>,
        (counts, children): (KindCounts, Vec<(Key, ChildId)>),
        primary: impl Fn(&Key) -> Option<Arc<Object>>,
        now: Moment,
    ) {
        if self.has_passed() {
            return;
        }
        for key in keys {
            self.take(key, now);
        }
        self.record.children = counts;
        for (key, child) in children {
            self.record.undecided.add(&child.0);
            let candidates = self.keys.entry(key).or_insert_with_key(|key| {
                self.waiting += 1;
                let spec_fingerprint = primary(key).map(|primary| primary.spec_fingerprint());
                Candidates { spec_fingerprint, ..Candidates::default() }
            });
            candidates.children.insert(child);
        }
    }

    /// How many children wait for the verdict.
    pub fn unwanted(&self) -> usize {
        self.record.unwanted.total()
    }

    pub fn version(&self) -> &str {
        &self.record.version
    }

    pub fn id(&self) -> &str {
        &self.record.id
    }

    /// See [`PruneRecord::superseded`].
    pub fn supersede(&mut self) {
        self.record.superseded = true;
    }

    /// Whether a record is of this version, and has missed no children that this review can read.
    pub fn is_shared_by(&self, record: &PruneRecord) -> bool {
        self.record.version == record.version && !record.has_missed(&self.record.unseen)
    }

    pub fn note_unseen(&mut self, unseen: BTreeSet<String>) {
        if !self.has_passed() {
            self.record.unseen.extend(unseen);
        }
    }

    pub fn has_missed(&self, unseen: &BTreeSet<String>) -> bool {
        self.record.has_missed(unseen)
    }

    pub fn unseen(&self) -> &BTreeSet<String> {
        &self.record.unseen
    }

    pub fn has_passed(&self) -> bool {
        self.record.verdict == PruneVerdict::Passed
    }

    /// Lets a passed review count for a new version that changes nothing for this unit. Returns whether it had passed.
    pub fn carry_over(&mut self, version: &str) -> bool {
        if self.has_passed() {
            self.record.version = version.into();
            self.record.released = KindCounts::default();
        }
        self.has_passed()
    }

    /// Returns the children that may not be pruned yet. That includes those which this review could not read: they wait
    /// for the next review, which may not have begun yet.
    pub fn defer(&mut self, key: &Key, pruning: Pruning, now: Moment) -> HashSet<ChildId> {
        let mut deferred = self.defer_candidates(key, pruning, now);
        let unseen = &self.record.unseen;
        let was_unseen = |(kind, id): &&ChildId| unseen.contains(&**kind) || unseen.contains(&*id.namespace);
        deferred.extend(pruning.unwanted.iter().filter(was_unseen).cloned());
        deferred
    }

    fn defer_candidates(&mut self, key: &Key, pruning: Pruning, now: Moment) -> HashSet<ChildId> {
        let Some(mut candidates) = self.take(key, now) else { return HashSet::new() };
        let Pruning { unwanted, primary, has_left } = pruning;
        if !candidates.are_unwanted && candidates.spec_fingerprint != primary.map(Object::spec_fingerprint) {
            return HashSet::new();
        }
        let left = primary.filter(|_| has_left);
        let earlier = self.record.primary_filters.get(&key.controller);
        if left.is_some_and(|primary| {
            candidates.was_taken || earlier.is_some_and(|primary_filter| !primary_filter.takes(primary))
        }) {
            return HashSet::new();
        }
        candidates.children = unwanted.iter().filter(|child| candidates.children.contains(child)).cloned().collect();
        let deferred = candidates.children.clone();
        if !deferred.is_empty() {
            for (kind, _) in &deferred {
                self.record.unwanted.add(kind);
            }
            let was_taken = left.is_none();
            self.keys.insert(key.clone(), Candidates { are_unwanted: true, has_run: true, was_taken, ..candidates });
        }
        deferred
    }

    /// Call after each run of a key. One that `is_gone` has nothing left to prune.
    pub fn note_run(&mut self, key: &Key, was_taken: bool, is_gone: bool, now: Moment) {
        if is_gone {
            self.take(key, now);
        } else if let Some(candidates) = self.keys.get_mut(key) {
            candidates.was_taken |= was_taken;
            if !std::mem::replace(&mut candidates.has_run, true) {
                (self.waiting, self.progressed_at) = (self.waiting - 1, now);
            }
        }
    }

    fn take(&mut self, key: &Key, now: Moment) -> Option<Candidates> {
        let candidates = self.keys.remove(key)?;
        let counts = if candidates.are_unwanted { &mut self.record.unwanted } else { &mut self.record.undecided };
        candidates.children.iter().for_each(|(kind, _)| counts.remove(kind));
        self.waiting -= usize::from(!candidates.has_run);
        if !candidates.are_unwanted {
            self.progressed_at = now;
        }
        Some(candidates)
    }

    /// Reaches a verdict if it can. `siblings` are the other shards of this unit, and `others` those of each other unit.
    /// Returns the keys that may now prune, and when to try again if nothing happens.
    pub fn judge(
        &mut self,
        siblings: &[Peer],
        others: &[Vec<Peer>],
        is_approved: bool,
        now: Moment,
    ) -> (Vec<Key>, Option<Moment>) {
        let records = |peers: &[Peer]| peers.iter().map(Peer::record).collect::<Vec<_>>();
        let records: Vec<_> = [siblings].into_iter().chain(others.iter().map(Vec::as_slice)).map(records).collect();
        let mut units: Vec<Vec<&PruneRecord>> =
            records.iter().map(|unit| unit.iter().map(|it| &**it).collect()).collect();
        units[0].push(&self.record);
        let all = units.concat();
        let is_too_much = |part: fn(&PruneRecord) -> KindCounts| {
            units.iter().chain([&all]).any(|records| {
                let children = records.iter().fold(KindCounts::default(), |sum, record| sum.plus(&record.children));
                records.iter().fold(KindCounts::default(), |sum, it| sum.plus(&part(it))).is_too_much_of(&children)
            })
        };
        let is_held = self.record.verdict == PruneVerdict::Held
            || all.iter().any(|it| it.held() > 0)
            || is_too_much(PruneRecord::known);

        if is_approved || self.keys.is_empty() || (!is_held && !is_too_much(PruneRecord::worst)) {
            let keys = self.release();
            (self.record.verdict, self.record.undecided, self.waiting) =
                (PruneVerdict::Passed, KindCounts::default(), 0);
            self.keys = HashMap::new();
            return (keys, None);
        }
        if is_held {
            self.record.verdict = PruneVerdict::Held;
        }
        if is_held || self.waiting > 0 || self.record.unwanted.total() == 0 {
            return (Vec::new(), None);
        }
        let mut peers = siblings.iter().chain(others.iter().flatten());
        let has_leader = peers.any(|peer| matches!(peer, Peer::Pending { has_leader: true, .. }));
        let due = self.progressed_at + if has_leader { MAX_WAIT_FOR_LEADER } else { MAX_WAIT };
        if now < due { (Vec::new(), Some(due)) } else { (self.release(), None) }
    }

    fn release(&mut self) -> Vec<Key> {
        self.record.released = std::mem::take(&mut self.record.unwanted).plus(&self.record.released);
        self.keys.extract_if(|_, candidates| candidates.are_unwanted).map(|(key, _)| key).collect()
    }

    /// What must replace `stored` before any key runs, if anything. It ends an earlier review and its approval, or says
    /// that this one is superseded.
    pub fn first_record(&self, stored: Option<&PruneRecord>) -> Option<PruneRecord> {
        let PruneRecord { ref version, ref id, superseded, ref primary_filters, .. } = self.record;
        let record = match stored.filter(|stored| stored.id == *id) {
            Some(stored) if stored.superseded == superseded => return None,
            Some(stored) => stored.clone(),
            None => PruneRecord {
                version: version.clone(),
                id: id.clone(),
                verdict: PruneVerdict::Begun,
                primary_filters: primary_filters.clone(),
                ..PruneRecord::default()
            },
        };
        Some(PruneRecord { superseded, ..record })
    }

    /// What to store, once every key has run.
    pub fn record(&mut self) -> Option<&PruneRecord> {
        if self.waiting > 0 {
            return None;
        }
        let count = self.record.unwanted.total() + self.record.undecided.total();
        // A Bloom filter with a few extra names is safe, and rebuilding it after every key would cost too much.
        if self.filtered.is_none_or(|filtered| count * 20 <= filtered * 19) || self.has_passed() {
            let names = self.keys.values().flat_map(|candidates| &candidates.children).map(bloom_key);
            self.record.candidates = (!self.has_passed()).then(|| Bloom::of(names, count));
            self.filtered = Some(count);
            if self.keys.values().all(|candidates| candidates.was_taken) {
                self.record.primary_filters.clone_from(&self.primary_filters);
            }
        }
        Some(&self.record)
    }
}

/// Without the uid, which a restore changes.
fn bloom_key((kind, id): &ChildId) -> String {
    format!("{kind}/{id}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::object::Id;

    #[test]
    fn a_review_that_has_passed_lets_nothing_go_that_it_could_not_see() {
        let now = Moment::default();
        let mut review = PruneReview::new(Opening::default(), Default::default, now);
        review.note_unseen(["Widget".into(), "dark".into()].into());
        review.judge(&[], &[], false, now);
        assert!(review.has_passed());
        let child = |kind: &str, namespace| (kind.into(), Id::new(namespace, "child"));
        let unwanted = [child("Widget", "lit"), child("ConfigMap", "dark"), child("ConfigMap", "lit")];
        let key = Key { controller: "c".parse().unwrap(), id: Id::default() };
        let deferred = review.defer(&key, Pruning { unwanted: &unwanted, ..Pruning::default() }, now);
        assert_eq!(deferred, unwanted[..2].iter().cloned().collect());
    }
}

//! What a leading unit knows of its keys: the queue, the read sets, and which changes its own writes caused.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use crate::Moment;
use crate::base::fingerprint::Checksum;
use crate::base::shared::shared;
use crate::election::shards::Shard;
use crate::object::kind::Kind;
use crate::object::names::{ControllerName, Key};
use crate::object::owner_record::OwnerRecord;
use crate::object::store::Change;
use crate::object::{Id, Version};
use crate::schedule::queue::{Lane, Pending, Requeue};
use crate::schedule::reads::{Read, ReadSets};
use crate::schedule::receipts::Receipts;
use crate::schedule::settling::{CHURN_GAP, WritePattern};
use crate::schedule::workers::{Queues, Workers};

/// A reconcile sends one write at a time. So if more changes than this have no reply yet, some must be someone else's.
const MAX_UNEXPLAINED: usize = 8;
/// A failure or two, as in an outage of a second, is not worth reporting.
const REPORTED_FAILURES: u32 = 3;

/// What a key carries from one reconcile to the next.
#[derive(Clone, Debug, Default)]
#[allow(clippy::struct_excessive_bools)]
pub struct KeyState {
    /// The uid of the primary that it last applied.
    pub applied_uid: Option<Arc<str>>,
    /// The receipts of writes that can be skipped.
    pub receipts: Option<Box<Receipts>>,
    /// The writes of the last reconcile that sent any.
    pub sent: Box<[Checksum]>,
    /// How many reconciles in a row ended on a conflict, as the queue counted them.
    pub conflicts: u32,
    /// How many ended on another failure that is retried, as the queue counted them.
    pub failures: u32,
    pub is_stalled: bool,
    pub asks_to_run_at_once: bool,
    /// Whether the last reconcile handled a Secret, a token, the stash or HTTP.
    pub is_confidential: bool,
    /// When it let go of its primary, while children still wait for another class.
    pub let_go_at: Option<Moment>,
    /// Its last reconcile left children that it had not asked for, and that has been logged.
    pub has_skipped_pruning: bool,
    /// Its primary's record, if that is known to be stored.
    pub owner_record: Option<Box<OwnerRecord>>,
}

impl KeyState {
    fn keeps_failing(&self) -> bool {
        self.failures >= REPORTED_FAILURES
    }
}

/// How a key's last reconciles went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    /// Also a key that has not run yet.
    Fine,
    /// It succeeds, but runs all the time.
    Restless,
    Failing,
}

/// Why a key runs. Of several reasons, a change counts first.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The kind at any version and the id of an object that changed.
    Changed(Arc<str>, Id),
    Deleted(Arc<str>, Id),
    /// Every key is being run.
    Rerun,
    /// Its last reconcile ended this way.
    After(Requeue),
}

impl Cause {
    pub fn is_change(&self) -> bool {
        matches!(self, Self::Changed(..) | Self::Deleted(..))
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let short = |kind: &'_ str| kind.split('.').next().unwrap_or_default().to_owned();
        match self {
            Self::Changed(kind, id) => write!(f, "{} {id} changed", short(kind)),
            Self::Deleted(kind, id) => write!(f, "{} {id} was deleted", short(kind)),
            Self::Rerun => f.write_str("start or swap"),
            Self::After(Requeue::Again(_)) => f.write_str("its timer"),
            Self::After(Requeue::Retry) => f.write_str("retry"),
            Self::After(Requeue::Conflict) => f.write_str("conflict"),
            Self::After(_) => f.write_str("its last run"),
        }
    }
}

/// A state of an object: its kind at any version, its id and its version.
type ObjectVersion = (Arc<str>, Id, Version);

#[derive(Debug, Default)]
pub struct Scheduler {
    /// Keys of any other shard are never queued.
    shard: Shard,
    queues: Queues,
    /// The keys whose last reconciles failed.
    failing: BTreeSet<Key>,
    /// How many of those are being retried, as opposed to stalled.
    retrying: usize,
    reads: ReadSets<Key>,
    states: HashMap<Key, KeyState>,
    /// For each running key, the changes that will run it again, unless a reply shows that its own write made them. A
    /// watch event often arrives before that reply, so this is decided when the reconcile ends.
    running: HashMap<Key, HashSet<ObjectVersion>>,
    /// Why each queued key will run. A key with no entry is part of a rerun of all keys.
    causes: BTreeMap<Key, Cause>,
    /// The keys that have a cooldown because they keep writing, and until when they count as unsettled.
    unsettled: BTreeMap<Key, Moment>,
    /// The uids of primaries that were seen in an orphaning delete.
    orphaned: HashMap<Key, Arc<str>>,
}

impl Scheduler {
    pub fn new(shard: Shard) -> Self {
        Self { shard, ..Self::default() }
    }

    pub fn push(&mut self, key: &Key, lane: Lane, now: Moment) {
        if !self.shard.has(&key.id) {
            return;
        }
        self.causes.entry(key.clone()).or_insert(Cause::After(Requeue::Done));
        self.queues.of_mut(key).push(key, lane, now);
    }

    /// Cuts a key's backoff short. If it fails again, the backoff is no longer for that.
    pub fn retry_early(&mut self, key: &Key, now: Moment) {
        self.queues.of_mut(key).forgive_failure(key, REPORTED_FAILURES);
        self.push(key, Lane::Due, now);
    }

    /// Has a key that has just ended run again within `delay`. It still counts as done, stalled or failing.
    pub fn push_after(&mut self, key: &Key, delay: Duration, now: Moment) {
        if self.pending(key).is_none() {
            self.causes.insert(key.clone(), Cause::After(Requeue::Again(delay)));
        }
        self.queues.of_mut(key).push_at(key, now + delay, now);
    }

    /// Takes the limits that controllers have declared for themselves.
    pub fn limit_controllers(&mut self, limits: BTreeMap<ControllerName, usize>) {
        self.queues.limits = limits;
    }

    /// Queues `keys`, and all keys that are remembered, behind fresh changes.
    pub fn rerun(&mut self, keys: impl IntoIterator<Item = Key>, now: Moment) {
        let remembered: Vec<Key> = self.keys().cloned().collect();
        self.rerun_only(keys.into_iter().chain(remembered), now);
    }

    /// Like [`Scheduler::rerun`], for `keys` alone.
    pub fn rerun_only(&mut self, keys: impl IntoIterator<Item = Key>, now: Moment) {
        let shard = self.shard;
        for key in keys.into_iter().filter(|key| shard.has(&key.id)) {
            self.queues.of_mut(&key).push(&key, Lane::Bulk, now);
            if !self.causes.get(&key).is_some_and(Cause::is_change) {
                self.causes.remove(&key);
                // A running key needs an entry, or `finish` would give its result as the cause.
                self.causes.extend(self.running.contains_key(&key).then_some((key, Cause::Rerun)));
            }
        }
    }

    /// The keys that [`Scheduler::knows`], some of them twice.
    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.states.keys().chain(self.running.keys())
    }

    /// About how many keys there are. It is 0 only if there are none.
    pub fn count(&self) -> usize {
        self.states.len().max(self.running.len() + self.queued())
    }

    pub fn health(&self, key: &Key, now: Moment) -> Health {
        match self.states.get(key) {
            Some(state) if state.failures > 0 || state.is_stalled => Health::Failing,
            _ if self.unsettled.get(key).is_some_and(|until| *until > now) => Health::Restless,
            Some(state) if state.asks_to_run_at_once => Health::Restless,
            _ => Health::Fine,
        }
    }

    /// Whether the key is running, or has a primary or unfinished work.
    pub fn knows(&self, key: &Key) -> bool {
        self.states.contains_key(key) || self.running.contains_key(key)
    }

    /// Notes an orphaning delete, which the primary itself shows for only a moment. Call it before the key is woken.
    pub fn orphaning(&mut self, key: &Key, uid: Arc<str>) {
        self.orphaned.extend(self.shard.has(&key.id).then(|| (key.clone(), uid)));
    }

    pub fn orphaned(&self, key: &Key) -> Option<Arc<str>> {
        self.orphaned.get(key).cloned()
    }

    /// Starts the next key, with an empty read set.
    pub fn start(&mut self, workers: Workers, now: Moment) -> Option<(Key, KeyState, Cause)> {
        let key = self.queues.start(workers, now)?;
        self.reads.clear(&key);
        self.running.insert(key.clone(), HashSet::default());
        let state = self.states.get(&key).cloned().unwrap_or_default();
        let cause = self.causes.remove(&key).unwrap_or(Cause::Rerun);
        Some((key, state, cause))
    }

    /// Call before the read itself, so that no change can fall between the two.
    pub fn read(&mut self, key: &Key, kind: &Kind, read: Read) {
        self.reads.add(key, kind, read);
    }

    /// Wakes the readers of a changed object, and `others`, except the keys in `ignoring`. Returns whether it woke any.
    pub fn changed(&mut self, kind: &Kind, change: &Change, others: Vec<Key>, ignoring: &[Key], now: Moment) -> bool {
        let mut woken = self.reads.woken_by(kind, change);
        woken.extend(others.into_iter().filter(|key| self.shard.has(&key.id)));
        woken.retain(|key| !ignoring.contains(key));
        if woken.is_empty() {
            return false;
        }
        let unversioned = shared(&kind.unversioned());
        for key in &woken {
            match (self.running.get_mut(key), &change.new) {
                (Some(unexplained), Some(new)) if unexplained.len() < MAX_UNEXPLAINED => {
                    unexplained.insert((unversioned.clone(), new.id.clone(), new.version.clone()));
                }
                _ => self.queue_for_change(key, unversioned.clone(), change, now),
            }
        }
        true
    }

    /// Queues a key for a change, even if its own write made that.
    pub fn wake(&mut self, key: &Key, kind: &Kind, change: &Change, now: Moment) {
        if self.shard.has(&key.id) {
            self.queue_for_change(key, shared(&kind.unversioned()), change, now);
        }
    }

    fn queue_for_change(&mut self, key: &Key, unversioned: Arc<str>, change: &Change, now: Moment) {
        let cause = if change.new.is_some() { Cause::Changed } else { Cause::Deleted };
        self.causes.insert(key.clone(), cause(unversioned, change.id.clone()));
        self.queues.of_mut(key).push(key, Lane::Fresh, now);
    }

    /// Says that the key's own write made this version, directly from the one that it saw.
    /// Call it after the caches have been told of the write.
    pub fn echo(&mut self, key: &Key, kind: &Kind, id: &Id, version: &Version) {
        if let Some(unexplained) = self.running.get_mut(key) {
            unexplained.remove(&(kind.unversioned().into(), id.clone(), version.clone()));
        }
    }

    /// Ends a started key, whose reconcile sent the writes in `state.sent`. Returns its cooldown, if it gets one.
    pub fn finish(
        &mut self,
        key: &Key,
        requeue: Requeue,
        mut state: KeyState,
        jitter: u8,
        now: Moment,
    ) -> Option<Duration> {
        if let Some((kind, id, _)) = self.running.remove(key).into_iter().flatten().next() {
            self.causes.insert(key.clone(), Cause::Changed(kind, id));
            self.queues.of_mut(key).push(key, Lane::Fresh, now);
        }
        if matches!(requeue, Requeue::Again(_) | Requeue::Retry | Requeue::Conflict) {
            self.causes.entry(key.clone()).or_insert(Cause::After(requeue));
        }
        self.queues.ended(key);
        let mut last = self.states.remove(key).unwrap_or_default();
        let earlier = std::mem::take(&mut last.sent);
        let sent: HashSet<_> = state.sent.iter().collect();
        let wrote = match (sent.is_empty(), !earlier.iter().any(|write| sent.contains(write))) {
            (true, _) => WritePattern::Nothing,
            (false, true) => WritePattern::SomethingNew,
            (false, false) => WritePattern::TheSameAgain,
        };
        if wrote == WritePattern::Nothing {
            state.sent = earlier;
        }
        let queue = self.queues.of_mut(key);
        let cooldown = queue.finish(key, requeue, wrote, jitter, now);
        (state.failures, state.conflicts) = queue.failures_and_conflicts(key);
        state.is_stalled = requeue == Requeue::Stalled;
        state.asks_to_run_at_once = matches!(requeue, Requeue::Again(delay) if delay < CHURN_GAP);
        self.retrying = self.retrying + usize::from(state.keeps_failing()) - usize::from(last.keeps_failing());
        if state.keeps_failing() || state.is_stalled {
            self.failing.insert(key.clone());
        } else {
            self.failing.remove(key);
        }
        if requeue == Requeue::Gone {
            self.reads.clear(key);
        } else {
            self.states.insert(key.clone(), state);
        }
        if requeue == Requeue::Gone && self.pending(key).is_none() {
            self.orphaned.remove(key);
        }
        self.unsettled.retain(|_, until| *until > now);
        self.unsettled.extend(cooldown.map(|cooldown| (key.clone(), now + cooldown * 2)));
        cooldown
    }

    /// How long a key that has just started had to wait for a worker.
    pub fn waited(&self, key: &Key, now: Moment) -> Duration {
        self.queues.of(key).map(|queue| queue.waited(key, now)).unwrap_or_default()
    }

    pub fn pending(&self, key: &Key) -> Option<Pending> {
        self.queues.of(key)?.pending(key)
    }

    pub fn state(&self, key: &Key) -> Option<&KeyState> {
        self.states.get(key)
    }

    pub fn reads(&self) -> &ReadSets<Key> {
        &self.reads
    }

    pub fn next_due(&self, workers: Workers) -> Option<Moment> {
        self.queues.next_due(workers)
    }

    pub fn running_of(&self, controller: &ControllerName) -> usize {
        self.queues.running(controller)
    }

    /// None if no key is failing, unless the unit has other shards, with which this one's keys are to be counted.
    pub fn failing(&self) -> Option<Failing> {
        (!self.failing.is_empty() || self.shard.count > 1).then(|| Failing {
            count: self.failing.len(),
            of: self.states.len(),
            is_total: self.retrying == self.states.len() && self.running.keys().all(|key| self.failing.contains(key)),
            keys: self.failing.iter().take(Failing::MAX_KEYS).map(ToString::to_string).collect(),
        })
    }

    pub fn queued(&self) -> usize {
        self.queues.depth()
    }

    pub fn running(&self) -> usize {
        self.running.len()
    }

    pub fn unsettled(&self, now: Moment) -> impl Iterator<Item = &Key> {
        self.unsettled.iter().filter(move |(_, until)| **until > now).map(|(key, _)| key)
    }
}

/// The keys of a unit that keep failing, or are stalled. Leases store this, so fields may only be added.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Failing {
    pub count: usize,
    /// How many keys the unit has.
    pub of: usize,
    /// Every key fails, and none because its object is at fault.
    pub is_total: bool,
    /// The first few.
    pub keys: Vec<String>,
}

impl Failing {
    pub const MAX_KEYS: usize = 5;

    /// That of a unit, from an entry for each of its shards. None if no key is failing.
    pub fn sum<'a>(shards: impl Iterator<Item = Option<&'a Self>>) -> Option<Self> {
        let mut sum = Self { is_total: true, ..Self::default() };
        for shard in shards {
            sum.is_total &= shard.is_some_and(|shard| shard.is_total);
            let Some(shard) = shard else { continue };
            (sum.count, sum.of) = (sum.count + shard.count, sum.of + shard.of);
            sum.keys.extend(shard.keys.iter().cloned());
        }
        sum.keys.sort();
        sum.keys.truncate(Self::MAX_KEYS);
        (sum.count > 0).then_some(sum)
    }
}

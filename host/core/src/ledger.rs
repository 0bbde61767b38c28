//! What a leading unit knows of its keys: the queue, the read sets, and which changes are its own echoes.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::Moment;
use crate::kind::Kind;
use crate::names::{Fingerprint, Key};
use crate::object::{Id, Version};
use crate::queue::{Ending, Lane, Pending, Queue};
use crate::reads::{Read, ReadSets};
use crate::settling::Wrote;
use crate::shared::shared;
use crate::store::Change;

/// A reconcile has one write under way at a time, so past a few unexplained changes some must be foreign.
const MOST_UNEXPLAINED: usize = 8;

/// What a key carries from one reconcile to the next.
#[derive(Clone, Debug, Default)]
pub struct Memory {
    /// The uid of the primary that it last applied.
    pub held: Option<Arc<str>>,
    /// Of writes that only the server could show to change nothing.
    pub receipts: Box<[Fingerprint]>,
    /// The writes of its last reconcile that sent any.
    pub sent: Box<[Fingerprint]>,
    /// How many of its last reconciles ended on a conflict.
    pub conflicts: u32,
    pub is_stalled: bool,
    /// Whether its module last had a Secret or the like in its hands.
    pub is_confidential: bool,
    /// When it let go of its primary, while children still wait for another class.
    pub let_go_at: Option<Moment>,
    /// Its last reconcile left children that it had not asked for, and that has been logged.
    pub has_spared: bool,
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
    After(Ending),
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
            Self::After(Ending::Again(_)) => f.write_str("its timer"),
            Self::After(Ending::Retry) => f.write_str("retry"),
            Self::After(Ending::Conflict) => f.write_str("conflict"),
            Self::After(_) => f.write_str("its last run"),
        }
    }
}

/// A state of an object: its kind at any version, its id and its version.
type State = (Arc<str>, Id, Version);

#[derive(Debug, Default)]
pub struct Ledger {
    queue: Queue<Key>,
    reads: ReadSets<Key>,
    memories: HashMap<Key, Memory>,
    /// For each running key, the changes that will run it again unless a reply shows them to be its own.
    /// A watch event often arrives before that reply, so the judgement waits until the reconcile ends.
    running: HashMap<Key, HashSet<State>>,
    /// Of the keys that are due to run again. One that has none is part of a rerun.
    causes: BTreeMap<Key, Cause>,
    /// The keys that are held back because they keep writing, and until when.
    unsettled: BTreeMap<Key, Moment>,
    /// The uids of primaries that were seen in an orphaning delete.
    orphaned: HashMap<Key, Arc<str>>,
}

impl Ledger {
    pub fn push(&mut self, key: &Key, lane: Lane, now: Moment) {
        self.causes.entry(key.clone()).or_insert(Cause::After(Ending::Done));
        self.queue.push(key, lane, now);
    }

    /// Queues `keys`, and all keys that are remembered, behind fresh changes.
    pub fn rerun(&mut self, keys: impl IntoIterator<Item = Key>, now: Moment) {
        for key in keys.into_iter().chain(self.memories.keys().chain(self.running.keys()).cloned()) {
            self.queue.push(&key, Lane::Bulk, now);
            if !self.causes.get(&key).is_some_and(Cause::is_change) {
                self.causes.remove(&key);
                // Otherwise the way that it ends would count as the cause.
                self.causes.extend(self.running.contains_key(&key).then_some((key, Cause::Rerun)));
            }
        }
    }

    /// Whether the key is running, or has a primary or unfinished work.
    pub fn knows(&self, key: &Key) -> bool {
        self.memories.contains_key(key) || self.running.contains_key(key)
    }

    /// Call before the key is woken. The primary itself shows this for only a moment.
    pub fn orphaning(&mut self, key: &Key, uid: Arc<str>) {
        self.orphaned.insert(key.clone(), uid);
    }

    pub fn orphaned(&self, key: &Key) -> Option<Arc<str>> {
        self.orphaned.get(key).cloned()
    }

    /// Starts the next key, with an empty read set.
    pub fn start(&mut self, now: Moment) -> Option<(Key, Memory, Cause)> {
        let key = self.queue.pop(now)?;
        self.reads.clear(&key);
        self.running.insert(key.clone(), HashSet::new());
        let memory = self.memories.get(&key).cloned().unwrap_or_default();
        let cause = self.causes.remove(&key).unwrap_or(Cause::Rerun);
        Some((key, memory, cause))
    }

    /// Call before the read itself, so that no change can fall between the two.
    pub fn read(&mut self, key: &Key, kind: &Kind, read: Read) {
        self.reads.add(key, kind, read);
    }

    /// Wakes the readers of a changed object, and `others`. Returns whether there were any.
    pub fn changed(&mut self, kind: &Kind, change: &Change, others: Vec<Key>, now: Moment) -> bool {
        let mut woken = self.reads.woken_by(kind, change);
        woken.extend(others);
        if woken.is_empty() {
            return false;
        }
        let kind = shared(&kind.unversioned());
        for key in &woken {
            match (self.running.get_mut(key), &change.new) {
                (Some(unexplained), Some(new)) if unexplained.len() < MOST_UNEXPLAINED => {
                    unexplained.insert((kind.clone(), new.id.clone(), new.version.clone()));
                }
                (_, new) => {
                    let cause = if new.is_some() { Cause::Changed } else { Cause::Deleted };
                    self.causes.insert(key.clone(), cause(kind.clone(), change.id.clone()));
                    self.queue.push(key, Lane::Fresh, now);
                }
            }
        }
        true
    }

    /// Says that the key's own write made this version, directly from the one that it saw.
    /// Call it after the caches have been told of the write.
    pub fn echo(&mut self, key: &Key, kind: &Kind, id: &Id, version: &Version) {
        if let Some(unexplained) = self.running.get_mut(key) {
            unexplained.remove(&(kind.unversioned().into(), id.clone(), version.clone()));
        }
    }

    /// Ends a started key, whose reconcile sent the writes in `memory.sent`. Returns its hold if it won't settle.
    pub fn finish(
        &mut self,
        key: &Key,
        ending: Ending,
        mut memory: Memory,
        jitter: u8,
        now: Moment,
    ) -> Option<Duration> {
        if let Some((kind, id, _)) = self.running.remove(key).into_iter().flatten().next() {
            self.causes.insert(key.clone(), Cause::Changed(kind, id));
            self.queue.push(key, Lane::Fresh, now);
        }
        if matches!(ending, Ending::Again(_) | Ending::Retry | Ending::Conflict) {
            self.causes.entry(key.clone()).or_insert(Cause::After(ending));
        }
        let earlier = self.memories.remove(key).unwrap_or_default().sent;
        let sent: HashSet<_> = memory.sent.iter().collect();
        let wrote = match (sent.is_empty(), !earlier.iter().any(|write| sent.contains(write))) {
            (true, _) => Wrote::Nothing,
            (false, true) => Wrote::SomethingNew,
            (false, false) => Wrote::TheSameAgain,
        };
        if wrote == Wrote::Nothing {
            memory.sent = earlier;
        }
        if ending == Ending::Gone {
            self.reads.clear(key);
        } else {
            self.memories.insert(key.clone(), memory);
        }
        let hold = self.queue.finish(key, ending, wrote, jitter, now);
        if ending == Ending::Gone && self.queue.pending(key).is_none() {
            self.orphaned.remove(key);
        }
        self.unsettled.retain(|_, until| *until > now);
        self.unsettled.extend(hold.map(|hold| (key.clone(), now + hold * 2)));
        hold
    }

    /// See [`Queue::waited`].
    pub fn waited(&self, key: &Key, now: Moment) -> Duration {
        self.queue.waited(key, now)
    }

    pub fn pending(&self, key: &Key) -> Option<Pending> {
        self.queue.pending(key)
    }

    pub fn memory(&self, key: &Key) -> Option<&Memory> {
        self.memories.get(key)
    }

    pub fn reads(&self) -> &ReadSets<Key> {
        &self.reads
    }

    pub fn next_due(&self) -> Option<Moment> {
        self.queue.next_due()
    }

    pub fn queued(&self) -> usize {
        self.queue.depth()
    }

    pub fn running(&self) -> usize {
        self.running.len()
    }

    pub fn unsettled(&self, now: Moment) -> impl Iterator<Item = &Key> {
        self.unsettled.iter().filter(move |(_, until)| **until > now).map(|(key, _)| key)
    }
}

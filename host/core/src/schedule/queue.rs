//! A unit's queue: each key at most once, never running twice at a time, and never lost.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::time::Duration;

use foldhash::HashMap;

use crate::Moment;
use crate::base::backoff::Backoff;
use crate::schedule::settling::{Settling, WritePattern};

const RETRY: Backoff = Backoff { first: Duration::from_millis(250), max: Duration::from_mins(5) };
const CONFLICT: Backoff = Backoff { first: Duration::from_millis(10), max: Duration::from_secs(10) };
/// Keeps "again at once" from becoming a busy loop.
const MIN_TIMER: Duration = Duration::from_millis(10);
/// One start in this many goes to the longest-waiting key of any lane, so that no lane starves.
const FAIR_TURN: u32 = 10;

/// Why a key is queued; the most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// Something that it read has changed.
    Fresh,
    /// Its timer or backoff is over.
    Due,
    /// Every key is being run: after a start, a swap or a change of leader.
    Bulk,
}

/// What the queue does with a key after its reconcile, like controller-runtime's `reconcile.Result`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Requeue {
    /// Wait for a change.
    Done,
    /// Run it after this long, like `RequeueAfter`.
    Again(Duration),
    /// Run it with backoff.
    Retry,
    /// Run it with a much shorter backoff, and count no failure.
    Conflict,
    /// Wait for a change, and count the key as failing.
    Stalled,
    /// Forget the key. It has no primary and no work left.
    Gone,
}

/// Where a key stands, with the moment at which a wait ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pending {
    Running,
    Ready,
    Timer(Moment),
    Backoff(Moment),
    Cooldown(Moment),
}

#[derive(Clone, Copy, Debug, Default)]
enum Slot {
    #[default]
    Idle,
    Ready(Lane, u64),
    Waiting(Moment, u64, Lane),
    Running {
        since: Moment,
        lane: Lane,
        again: Option<Lane>,
    },
}

#[derive(Debug, Default)]
struct Entry {
    slot: Slot,
    /// When the key became ready to start. It is cleared when the run ends.
    ready_at: Option<Moment>,
    failures: u32,
    conflicts: u32,
    settling: Settling,
}

#[derive(Debug)]
pub struct Queue<K> {
    entries: HashMap<K, Entry>,
    lanes: [BTreeMap<u64, K>; 3],
    timers: BTreeMap<(Moment, u64), K>,
    tickets: u64,
    starts: u32,
}

impl<K> Default for Queue<K> {
    fn default() -> Self {
        Self { entries: HashMap::default(), lanes: Default::default(), timers: BTreeMap::new(), tickets: 0, starts: 0 }
    }
}

impl<K: Clone + Eq + Hash> Queue<K> {
    /// Asks for `key` to run. This cuts a timer or a backoff short, but not a cooldown.
    pub fn push(&mut self, key: &K, lane: Lane, now: Moment) {
        let entry = self.entries.entry(key.clone()).or_default();
        let lane = match &mut entry.slot {
            Slot::Running { again, .. } => {
                *again = Some(again.map_or(lane, |other| other.min(lane)));
                return;
            }
            Slot::Ready(current, _) if *current <= lane => return,
            Slot::Ready(current, ticket) => {
                self.lanes[*current as usize].remove(ticket);
                lane
            }
            Slot::Waiting(at, ticket, current) => {
                self.timers.remove(&(*at, *ticket));
                if *current == Lane::Fresh { Lane::Fresh } else { lane }
            }
            Slot::Idle => lane,
        };
        self.place(key, lane, now, now);
    }

    /// Has a key that has just ended run at `at`, unless it will run sooner.
    pub fn push_at(&mut self, key: &K, at: Moment, now: Moment) {
        match self.entries.get(key).map(|entry| entry.slot) {
            Some(Slot::Idle) => self.place(key, Lane::Due, at, now),
            Some(Slot::Waiting(due, ticket, lane)) if at < due => {
                self.timers.remove(&(due, ticket));
                self.place(key, lane, at, now);
            }
            _ => {}
        }
    }

    /// Starts the next key that may run.
    pub fn pop(&mut self, now: Moment) -> Option<K> {
        while let Some(timer) = self.timers.first_entry().filter(|timer| timer.key().0 <= now) {
            let key = timer.remove();
            if let Some(Entry { slot: Slot::Waiting(due, _, lane), ready_at, .. }) = self.entries.get_mut(&key) {
                let lane = *lane;
                *ready_at = Some(*due);
                self.place(&key, lane, now, now);
            }
        }
        let mut heads = [Lane::Fresh, Lane::Due, Lane::Bulk]
            .into_iter()
            .filter_map(|lane| Some((*self.lanes[lane as usize].first_key_value()?.0, lane)));
        let (ticket, lane) = if self.starts == FAIR_TURN - 1 { heads.min() } else { heads.next() }?;
        self.starts = (self.starts + 1) % FAIR_TURN;
        let key = self.lanes[lane as usize].remove(&ticket)?;
        self.entries.get_mut(&key)?.slot = Slot::Running { since: now, lane, again: None };
        Some(key)
    }

    /// Ends a started key. Returns its cooldown, if it keeps writing without settling.
    pub fn finish(
        &mut self,
        key: &K,
        requeue: Requeue,
        wrote: WritePattern,
        jitter: u8,
        now: Moment,
    ) -> Option<Duration> {
        let entry = self.entries.get_mut(key)?;
        let Slot::Running { since, lane, again } = std::mem::take(&mut entry.slot) else { return None };
        entry.ready_at = None;
        // A key that repeats a write on its own timer is not fighting with another controller.
        let wrote =
            if lane == Lane::Due && wrote == WritePattern::TheSameAgain { WritePattern::SomethingNew } else { wrote };
        let cooldown = entry.settling.record(wrote, since, now);
        entry.conflicts = if requeue == Requeue::Conflict { entry.conflicts.saturating_add(1) } else { 0 };
        entry.failures = match requeue {
            Requeue::Retry => entry.failures.saturating_add(1),
            Requeue::Conflict => entry.failures,
            _ => 0,
        };
        let (lane, delay) = match (again, requeue) {
            (Some(lane), Requeue::Conflict) => (lane.min(Lane::Due), Duration::ZERO),
            (Some(lane), _) => (lane, Duration::ZERO),
            (None, Requeue::Again(delay)) => (Lane::Due, delay.max(MIN_TIMER)),
            (None, Requeue::Retry) => (Lane::Due, RETRY.delay(entry.failures, jitter)),
            (None, Requeue::Conflict) => (Lane::Fresh, CONFLICT.delay(entry.conflicts, jitter)),
            (None, Requeue::Done | Requeue::Stalled) => return cooldown,
            (None, Requeue::Gone) => {
                self.entries.remove(key);
                return None;
            }
        };
        self.place(key, lane, now.saturating_add(delay), now);
        cooldown
    }

    /// Takes one failure off the key's count, if that is over `least`.
    pub fn forgive_failure(&mut self, key: &K, least: u32) {
        if let Some(entry) = self.entries.get_mut(key).filter(|entry| entry.failures > least) {
            entry.failures -= 1;
        }
    }

    /// How many of the key's last reconciles in a row failed, and how many ended on a conflict.
    pub fn failures_and_conflicts(&self, key: &K) -> (u32, u32) {
        self.entries.get(key).map_or((0, 0), |entry| (entry.failures, entry.conflicts))
    }

    /// How long a key that has just started had to wait for a worker.
    pub fn waited(&self, key: &K, now: Moment) -> Duration {
        now.saturating_sub(self.entries.get(key).and_then(|entry| entry.ready_at).unwrap_or(now))
    }

    /// What a key is doing or waiting for. `None` if it is idle.
    pub fn pending(&self, key: &K) -> Option<Pending> {
        let entry = self.entries.get(key)?;
        match entry.slot {
            Slot::Idle => None,
            Slot::Running { .. } => Some(Pending::Running),
            Slot::Ready(..) => Some(Pending::Ready),
            Slot::Waiting(at, ..) if at == entry.settling.free_at() => Some(Pending::Cooldown(at)),
            Slot::Waiting(at, ..) if entry.failures > 0 || entry.conflicts > 0 => Some(Pending::Backoff(at)),
            Slot::Waiting(at, ..) => Some(Pending::Timer(at)),
        }
    }

    /// When the next waiting key comes due.
    pub fn next_due(&self) -> Option<Moment> {
        self.timers.first_key_value().map(|((at, _), _)| *at)
    }

    /// How many keys could start now.
    pub fn depth(&self) -> usize {
        self.lanes.iter().map(BTreeMap::len).sum()
    }

    fn place(&mut self, key: &K, lane: Lane, at: Moment, now: Moment) {
        let Some(entry) = self.entries.get_mut(key) else { return };
        let at = at.max(entry.settling.free_at());
        self.tickets += 1;
        if at <= now {
            entry.ready_at.get_or_insert(now);
            entry.slot = Slot::Ready(lane, self.tickets);
            self.lanes[lane as usize].insert(self.tickets, key.clone());
        } else {
            entry.slot = Slot::Waiting(at, self.tickets, lane);
            self.timers.insert((at, self.tickets), key.clone());
        }
    }
}

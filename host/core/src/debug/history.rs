//! The last few reconciles of each key, within one bound for the whole host. It holds names, never contents.

use std::time::Duration;

use foldhash::HashMap;

use crate::Moment;
use crate::lifecycle::phase::Phase;
use crate::object::Id;
use crate::object::names::{Digest, Key, UnitId};
use crate::reconcile::trace::{Step, Steps};
use crate::schedule::scheduler::Cause;

pub const MAX_RUNS: usize = 5;
pub const MAX_BYTES: usize = 4 << 20;

/// One reconcile.
#[derive(Clone, Debug)]
pub struct Run {
    pub began: Moment,
    pub took: Duration,
    pub cause: Cause,
    pub digest: Digest,
    pub phase: Phase,
    /// The `result` label of the metrics.
    pub result: &'static str,
    /// The message of a failure, as it was logged, or why the run was deferred.
    pub message: Option<Box<str>>,
    pub steps: Steps,
}

impl Run {
    fn bytes(&self) -> usize {
        let message = self.message.as_ref().map_or(0, |message| message.len());
        size_of::<Self>() + message + self.steps.kept.iter().map(Step::bytes).sum::<usize>()
    }
}

type KeyHistory = HashMap<(UnitId, Key), Box<[Run]>>;

/// Two generations of keys. When `recent` reaches half of `MAX_BYTES`, it replaces `earlier`, whose keys are forgotten.
#[derive(Default)]
pub struct History {
    recent: KeyHistory,
    recent_bytes: usize,
    earlier: KeyHistory,
}

impl History {
    pub fn add(&mut self, unit: &UnitId, key: &Key, mut run: Run) {
        // A hash map allocates up to twice the memory that its entries need.
        let bytes =
            |runs: &[Run]| 2 * size_of::<(UnitId, Key, Box<[Run]>)>() + runs.iter().map(Run::bytes).sum::<usize>();
        let place = (unit.clone(), key.clone());
        let recent = self.recent.remove(&place).inspect(|runs| self.recent_bytes -= bytes(runs));
        let past = recent.or_else(|| self.earlier.remove(&place)).unwrap_or_default();
        run.steps.kept.shrink_to_fit();
        let runs: Box<[Run]> = [run].into_iter().chain(past).take(MAX_RUNS).collect();
        if self.recent_bytes + bytes(&runs) > MAX_BYTES / 2 {
            (self.earlier, self.recent_bytes) = (std::mem::take(&mut self.recent), 0);
        }
        self.recent_bytes += bytes(&runs);
        self.recent.insert(place, runs);
    }

    /// The newest first.
    pub fn of(&self, unit: &UnitId, key: &Key) -> &[Run] {
        let place = (unit.clone(), key.clone());
        self.recent.get(&place).or_else(|| self.earlier.get(&place)).map_or(&[], |runs| runs)
    }

    /// The keys that have written an object, or tried to, or found no need.
    pub fn writers(&self, kind: &str, id: &Id) -> impl Iterator<Item = &(UnitId, Key)> {
        let wrote = move |run: &Run| run.steps.kept.iter().any(|step| !step.action.is_read() && step.is_on(kind, id));
        self.recent.iter().chain(&self.earlier).filter(move |(_, runs)| runs.iter().any(wrote)).map(|(place, _)| place)
    }
}

//! Decides whether the new version is why a key fails.
//!
//! A key that keeps failing on the new version is run on the old one, as a control. If it is fine there, and then fails
//! on the new one again, that is a regression. An outage fails the control too, or is over by the last run.
//!
//! The control may do the very work on which the new version failed, so that the last run has none. That counts as a
//! regression too, unless other keys show signs of an outage.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use crate::Moment;
use crate::object::names::Key;
use crate::schedule::scheduler::Health;
use crate::schedule::settling::CHURN_GAP;

/// How many failures in a row lead to a control, while no key has recovered from any.
const MIN_TRIES: u32 = 3;
const MAX_TRIES: u32 = 60;
const RETRY: Duration = Duration::from_millis(250);
/// A failure that took this long counts as [`MIN_TRIES`].
const SLOW: Duration = Duration::from_secs(5);
/// A key that has changed objects may return errors until those are ready, and a control would undo the changes. So it
/// gets this long, and longer if a control has failed too.
const PATIENCE: [Duration; 2] = [Duration::from_mins(1), Duration::from_mins(5)];
/// The longest wait of a key in an outage. One that has stalled would not be retried otherwise.
const OUTAGE_RETRY: Duration = Duration::from_secs(30);
/// A restless key has settled if it is not run for this long, at least.
const QUIET: Duration = CHURN_GAP;
/// The same at most, and for a key that has failed to settle once. Whoever undoes its writes may be slow.
const LONG_QUIET: Duration = Duration::from_secs(5);
/// A key does not settle if this many runs in a row are restless.
const MAX_RESTLESS: u32 = 20;
const UNSETTLED: &str = "it keeps running and does not settle";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Old,
    New,
}

/// One reconcile during a rollout.
#[derive(Clone, Debug)]
pub struct Observation {
    pub result: RunResult,
    pub took: Duration,
    /// Whether it changed an object other than its primary.
    pub changed_objects: bool,
}

impl Observation {
    /// A key that succeeds and gets a cooldown does not settle.
    pub fn with_cooldown(self, has_cooldown: bool) -> Self {
        let is_unsettled = has_cooldown && matches!(self.result, RunResult::Succeeded { .. });
        if is_unsettled { Self { result: RunResult::Unsettled, ..self } } else { self }
    }
}

impl From<RunResult> for Observation {
    fn from(result: RunResult) -> Self {
        Self { result, took: Duration::ZERO, changed_objects: false }
    }
}

#[derive(Clone, Debug)]
pub enum RunResult {
    /// The object is gone, or the version does not take it.
    NoWork,
    Succeeded {
        wrote: bool,
        again_after: Option<Duration>,
    },
    /// It got a cooldown.
    Unsettled,
    Conflict,
    Failed(Failure, String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The module trapped or timed out.
    Fault,
    /// The module has given up, or the API server refused a request. Waiting won't help.
    Final,
    /// Any other error.
    Error,
    /// The API server could not serve a request. That says nothing of the version, even if the old one, which has
    /// nothing to write, is fine.
    Outage,
    Unsettled,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Trying,
    Control,
    Confirming,
    /// It stays on the old version until it succeeds there.
    FailsOnBoth,
    /// Nothing that it does counts.
    Excused,
}

/// A key that has yet to pass. One that has passed has none, until it fails.
#[derive(Debug, Default)]
#[allow(clippy::struct_excessive_bools)]
struct Check {
    stage: Stage,
    /// It has not succeeded since a step moved it, or since it failed more often than others that recovered.
    is_awaited: bool,
    /// How many runs in a row wrote, or asked to run again at once.
    restless: u32,
    tries: u32,
    failing_since: Option<Moment>,
    failure: Option<Failure>,
    has_changed_objects: bool,
    has_failed_on_both: bool,
    has_control_written: bool,
    /// It was failing when it moved. That may have been an outage, so a fault still leads to a control.
    was_failing: bool,
    /// When a restless key has settled, or when any other is to run.
    timer: Option<Moment>,
}

/// How a key bears on the end of a step.
#[derive(Clone, Copy)]
enum StepEffect {
    Blocks,
    /// It has written once. Whether it settles is seen during the next step.
    Settling,
    FailsOnBoth,
    None,
}

impl Check {
    fn side(&self) -> Side {
        if matches!(self.stage, Stage::Control | Stage::FailsOnBoth) { Side::Old } else { Side::New }
    }

    fn effect(&self) -> StepEffect {
        match self.stage {
            Stage::FailsOnBoth => StepEffect::FailsOnBoth,
            Stage::Trying if self.failure == Some(Failure::Outage) => StepEffect::FailsOnBoth,
            Stage::Control | Stage::Confirming => StepEffect::Blocks,
            _ if self.is_awaited || self.restless > 1 => StepEffect::Blocks,
            Stage::Trying if self.restless == 1 => StepEffect::Settling,
            Stage::Trying | Stage::Excused => StepEffect::None,
        }
    }

    /// How long the key must rest to have settled. Undoing its writes takes about as long as making them did, but a run on
    /// its own timer is no sign of that.
    fn quiet_after(&self, took: Duration, again_after: Option<Duration>) -> Duration {
        let longest = again_after.map_or(LONG_QUIET, |delay| (delay / 2).clamp(QUIET, LONG_QUIET));
        match self.stage {
            Stage::Confirming => LONG_QUIET,
            Stage::Control => longest,
            _ => longest.min(QUIET + took * 2),
        }
    }

    fn run_now(&mut self, stage: Stage, now: Moment) {
        (self.stage, self.restless, self.timer) = (stage, 0, Some(now));
    }
}

#[derive(Debug, Default)]
pub(super) struct Analysis {
    checks: HashMap<Key, Check>,
    /// How many checks have each [`StepEffect`].
    counts: [usize; 4],
    timers: BTreeSet<(Moment, Key)>,
    /// The keys that did not settle on the old version either.
    never_settle: HashSet<Key>,
    /// The newest error on the new version of each key that is suspect.
    errors: BTreeMap<Key, String>,
    /// The most failures in a row that were not the new version's fault.
    noise: u32,
    /// When a key last showed such failures.
    noise_at: Option<Moment>,
    /// How many keys of this step have succeeded.
    passed: usize,
    /// How many keys may fail on both versions without counting as an outage.
    tolerated: usize,
    regression: Option<Key>,
}

impl Analysis {
    pub fn tolerate(&mut self, count: usize) {
        self.tolerated += count;
    }

    /// Begins a step with these keys, each with its health on the old version.
    pub fn admit(&mut self, keys: &[(Key, Health)]) {
        if keys.iter().any(|(_, health)| *health != Health::Failing) {
            (self.passed, self.tolerated) = (0, self.tolerated.max(self.count(StepEffect::FailsOnBoth)));
        }
        for (key, health) in keys {
            self.take(key);
            self.never_settle.extend((*health == Health::Restless).then(|| key.clone()));
            self.put(key, Check { is_awaited: true, was_failing: *health == Health::Failing, ..Check::default() });
        }
    }

    /// Takes the keys that an earlier leader moved. They may have changed objects then, and any failure since may be
    /// the new version's.
    pub fn resume<'a>(&mut self, keys: impl Iterator<Item = &'a Key>) {
        for key in keys {
            self.take(key);
            self.put(key, Check { is_awaited: true, has_changed_objects: true, ..Check::default() });
        }
    }

    /// The version on which a key that has moved runs now.
    pub fn start(&mut self, key: &Key) -> Side {
        let Some(check) = self.take(key) else { return Side::New };
        let side = check.side();
        self.put(key, Check { timer: None, ..check });
        side
    }

    /// Takes a run of a key that has moved.
    pub fn finish(&mut self, key: &Key, side: Side, mut run: Observation, now: Moment) {
        if self.never_settle.contains(key) && matches!(run.result, RunResult::Succeeded { .. } | RunResult::Unsettled) {
            run.result = RunResult::Succeeded { wrote: false, again_after: None };
        }
        let is_suspect = matches!(run.result, RunResult::Unsettled | RunResult::Failed(..));
        // A key that was running when it moved has run on the wrong side.
        if side != self.checks.get(key).map_or(Side::New, Check::side) {
            return;
        }
        let Some(mut check) = self.take(key).or_else(|| is_suspect.then(Check::default)) else { return };
        check.has_changed_objects |= run.changed_objects && side == Side::New;
        let wrote = matches!(run.result, RunResult::Succeeded { wrote: true, .. });
        check.has_control_written |=
            wrote && check.stage == Stage::Control && check.failure != Some(Failure::Unsettled);
        let was_work_done_for_it = check.stage == Stage::Confirming && check.has_control_written;
        let is_open = match run.result {
            _ if check.stage == Stage::Excused => {
                check.is_awaited = false;
                true
            }
            RunResult::Conflict => true,
            RunResult::NoWork | RunResult::Succeeded { .. }
                if was_work_done_for_it && self.noise_at < check.failing_since =>
            {
                self.regression.get_or_insert_with(|| key.clone());
                true
            }
            RunResult::NoWork => self.idled(&mut check, now),
            RunResult::Succeeded { .. } if check.restless >= MAX_RESTLESS => {
                self.failed(key, &mut check, Failure::Unsettled, UNSETTLED.into(), run.took, now)
            }
            RunResult::Succeeded { wrote, again_after } => {
                let is_restless = wrote || again_after.is_some_and(|delay| delay < QUIET);
                let quiet = check.quiet_after(run.took, again_after);
                self.succeeded(key, &mut check, is_restless, quiet, now)
            }
            RunResult::Unsettled => self.failed(key, &mut check, Failure::Unsettled, UNSETTLED.into(), run.took, now),
            RunResult::Failed(failure, error) => self.failed(key, &mut check, failure, error, run.took, now),
        };
        self.keep_if(is_open, key, check);
    }

    /// This and the next three return whether the check goes on.
    fn idled(&mut self, check: &mut Check, now: Moment) -> bool {
        match check.side() {
            Side::New => return false,
            // The key is new with this version, so only a fault is worse than before.
            Side::Old if check.failure == Some(Failure::Fault) => check.run_now(Stage::Confirming, now),
            Side::Old => check.run_now(Stage::Excused, now),
        }
        self.passed += 1;
        true
    }

    fn succeeded(&mut self, key: &Key, check: &mut Check, is_restless: bool, quiet: Duration, now: Moment) -> bool {
        let was_unsettled = check.failure == Some(Failure::Unsettled);
        if check.side() == Side::New && !was_unsettled {
            self.passed += usize::from(std::mem::take(&mut check.is_awaited));
            self.note_noise(std::mem::take(&mut check.tries), now);
            (check.stage, check.failure, check.failing_since) = (Stage::Trying, None, None);
            check.has_control_written = false;
            self.errors.remove(key);
        }
        if !is_restless || (check.side() == Side::Old && !was_unsettled) {
            return Self::settled(check, now);
        }
        (check.restless, check.timer) = (check.restless + 1, Some(now + quiet));
        true
    }

    fn settled(check: &mut Check, now: Moment) -> bool {
        match check.stage {
            Stage::Control => check.run_now(Stage::Confirming, now),
            Stage::FailsOnBoth => {
                (check.is_awaited, check.tries, check.failing_since) = (true, 0, None);
                check.run_now(Stage::Trying, now);
            }
            _ => return false,
        }
        true
    }

    fn failed(
        &mut self,
        key: &Key,
        check: &mut Check,
        failure: Failure,
        error: String,
        took: Duration,
        now: Moment,
    ) -> bool {
        let was_unsettled = check.failure == Some(Failure::Unsettled);
        // A key that fails before it has settled has not passed.
        check.is_awaited |= std::mem::take(&mut check.restless) > 0;
        if check.side() == Side::Old {
            if check.stage == Stage::Control && (was_unsettled || check.has_failed_on_both || check.was_failing) {
                check.is_awaited = false;
                check.run_now(Stage::Excused, now);
            } else if check.stage == Stage::Control {
                (check.stage, check.has_failed_on_both) = (Stage::FailsOnBoth, true);
                self.note_noise(MIN_TRIES, now);
            }
            if check.stage == Stage::FailsOnBoth {
                check.timer = Some(now + OUTAGE_RETRY);
            }
            return true;
        }
        self.errors.insert(key.clone(), error);
        if check.was_failing && ![Failure::Fault, Failure::Outage].contains(&failure) {
            (check.stage, check.is_awaited) = (Stage::Excused, false);
            return true;
        }
        if failure == Failure::Outage {
            if check.was_failing && check.stage == Stage::Trying {
                (check.failure, check.is_awaited) = (Some(failure), false);
            }
            check.timer = Some(now + OUTAGE_RETRY);
            return true;
        }
        check.failure = Some(failure);
        check.tries += if took >= SLOW { MIN_TRIES } else { 1 };
        check.is_awaited |= check.tries > self.noise || check.was_failing;
        let is_patient = failure == Failure::Error && check.has_changed_objects;
        let patience = if is_patient { PATIENCE[usize::from(check.has_failed_on_both)] } else { Duration::ZERO };
        let due = *check.failing_since.get_or_insert(now) + patience;
        if failure != Failure::Unsettled && check.tries < (MIN_TRIES * (1 + self.noise)).min(MAX_TRIES) {
            check.timer = Some(now + RETRY);
        } else if now < due {
            check.timer = Some(due);
        } else if check.stage == Stage::Confirming {
            self.regression.get_or_insert_with(|| key.clone());
        } else {
            check.run_now(Stage::Control, now);
        }
        true
    }

    fn note_noise(&mut self, failures: u32, now: Moment) {
        if failures > 0 {
            (self.noise, self.noise_at) = (self.noise.max(failures), Some(now));
        }
    }

    /// The keys to run now, whatever their backoff. A key that only waits for a worker has not settled.
    pub fn due(&mut self, now: Moment, is_queued: &dyn Fn(&Key) -> bool) -> Vec<Key> {
        let mut keys = Vec::new();
        while let Some((_, key)) = self.timers.first().filter(|(at, _)| *at <= now).cloned() {
            let Some(mut check) = self.take(&key) else { break };
            check.timer = None;
            keys.extend((check.restless == 0).then(|| key.clone()));
            self.keep_if(check.restless == 0 || is_queued(&key) || Self::settled(&mut check, now), &key, check);
        }
        keys
    }

    /// Gives the new version the keys that are left on the old one, and returns them. Call when the last step has passed.
    pub fn end(&mut self) -> Vec<Key> {
        let on_old = self.checks.iter().filter(|(_, check)| check.side() == Side::Old);
        let keys: Vec<Key> = on_old.map(|(key, _)| key.clone()).collect();
        for key in &keys {
            self.take(key);
        }
        keys
    }

    pub fn next_due(&self) -> Option<Moment> {
        self.timers.first().map(|(at, _)| *at)
    }

    /// Whether a step may end. It may not while most of its keys fail on both versions, which would hide a regression.
    pub fn has_passed(&self, is_last_step: bool) -> bool {
        self.count(StepEffect::Blocks) == 0
            && (!is_last_step || self.count(StepEffect::Settling) == 0)
            && self.count(StepEffect::FailsOnBoth) <= self.tolerated + self.passed
    }

    pub fn has_regression(&self) -> bool {
        self.regression.is_some()
    }

    /// How many keys are suspect, and each with its error. One that is a regression comes first.
    pub fn errors(&self) -> (usize, impl Iterator<Item = (&Key, &String)>) {
        let first = self.regression.as_ref().and_then(|key| self.errors.get_key_value(key));
        let others = self.errors.iter().filter(|(key, _)| Some(*key) != self.regression.as_ref());
        (self.errors.len(), first.into_iter().chain(others))
    }

    fn count(&self, effect: StepEffect) -> usize {
        self.counts[effect as usize]
    }

    fn take(&mut self, key: &Key) -> Option<Check> {
        let check = self.checks.remove(key)?;
        self.counts[check.effect() as usize] -= 1;
        check.timer.map(|at| self.timers.remove(&(at, key.clone())));
        Some(check)
    }

    fn put(&mut self, key: &Key, check: Check) {
        self.counts[check.effect() as usize] += 1;
        self.timers.extend(check.timer.map(|at| (at, key.clone())));
        self.checks.insert(key.clone(), check);
    }

    fn keep_if(&mut self, is_open: bool, key: &Key, check: Check) {
        if !is_open || check.stage == Stage::Excused {
            self.errors.remove(key);
        }
        if is_open {
            self.put(key, check);
        }
    }
}

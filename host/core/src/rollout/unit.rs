//! One unit's way through the steps, during one term.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::analysis::Analysis;
use super::record::MAX_ERRORS;
use super::{KeyError, Observation, Plan, RolloutPhase, RolloutRecord, RolloutRequest, Share, Side};
use crate::Moment;
use crate::base::text::line;
use crate::object::names::{ControllerName, Key};
use crate::plugin::rollout::Pause;
use crate::schedule::scheduler::Health;

const MAX_ERROR: usize = 400;
/// How often the keys are counted again during a pause. It takes longer for each key that there is.
const RECOUNT: Duration = Duration::from_secs(2);
const RECOUNT_PER_KEY: Duration = Duration::from_micros(200);

/// The version that is rolled out.
pub struct NewVersion<'a> {
    pub request: &'a RolloutRequest,
    /// The version that it replaces.
    pub from: &'a str,
    /// The controllers that both versions have. The keys of any other move last.
    pub shared_controllers: BTreeSet<ControllerName>,
    /// Over how many shards the unit is split. Each looks at the keys of all to count its own.
    pub shards: u16,
}

#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub plan: &'a Plan,
    pub request: &'a RolloutRequest,
    /// The unit's own record, as other replicas see it.
    pub stored: Option<&'a RolloutRecord>,
    /// Those of the units and shards that take part.
    pub peers: &'a [Option<&'a RolloutRecord>],
    /// A newer manifest has come, so no further key may move.
    pub is_superseded: bool,
    pub mapping_error: Option<&'a MappingError>,
    /// Whether a key waits for a worker.
    pub is_queued: &'a dyn Fn(&Key) -> bool,
    pub now: Moment,
    /// The time since 1970.
    pub time_of_day: Duration,
}

/// The new version can't map some events to keys, and the old one can.
#[derive(Clone)]
pub struct MappingError {
    pub message: String,
    /// It has been tried several times.
    pub is_lasting: bool,
}

#[derive(Default)]
pub struct Advance {
    /// The keys that have just moved, and are to be queued.
    pub moved: Vec<Key>,
    /// The keys to run again now.
    pub retries: Vec<Key>,
    /// When to advance again if nothing happens.
    pub due: Option<Moment>,
}

#[derive(Debug)]
pub struct UnitRollout {
    record: RolloutRecord,
    shared_controllers: BTreeSet<ControllerName>,
    shards: u32,
    /// The share whose keys the analysis has been given.
    admitted: Share,
    /// The share with which this term began.
    resumed: Share,
    counted_at: Moment,
    /// The plan by which the record's share was last widened.
    plan: Option<Plan>,
    analysis: Analysis,
}

impl UnitRollout {
    /// Resumes `stored` if that is about `new`. `failing` is how many keys the unit's Lease shows as failing.
    pub fn new(new: NewVersion, stored: Option<&RolloutRecord>, failing: usize) -> Self {
        let NewVersion { request, from, shared_controllers, shards } = new;
        let resumed = stored.filter(|stored| stored.answers(request));
        let mut record = resumed.cloned().unwrap_or_else(|| RolloutRecord {
            attempt: request.attempt,
            phase: RolloutPhase::Progressing,
            failing_before: failing,
            ..RolloutRecord::following(stored, &request.version, Some(from))
        });
        // The record of a version that was swapped in at once has no share.
        record.share.all |= record.phase == RolloutPhase::Done;
        let (resumed, (admitted, counted_at, analysis)) = (record.share.clone(), Default::default());
        Self { record, shared_controllers, shards: shards.into(), admitted, resumed, counted_at, plan: None, analysis }
    }

    pub fn record(&self) -> &RolloutRecord {
        &self.record
    }

    /// Whether any key may have run on the new version.
    pub fn has_begun(&self) -> bool {
        self.record.share != Share::default()
    }

    /// Whether all keys may have, also those that only one version has.
    pub fn has_reached_all(&self) -> bool {
        self.record.share.all
    }

    /// Like [`UnitRollout::has_moved`], and also after a rollback.
    pub fn has_reached(&self, key: &Key) -> bool {
        self.is_in(&self.record.share, key)
    }

    pub fn has_moved(&self, key: &Key) -> bool {
        !self.record.is_back() && self.has_reached(key)
    }

    fn is_in(&self, share: &Share, key: &Key) -> bool {
        share.all || (self.is_staged(key) && share.has(&key.id))
    }

    fn is_staged(&self, key: &Key) -> bool {
        !key.id.name.is_empty() && self.shared_controllers.contains(&key.controller)
    }

    /// The version on which a key that starts now is to run.
    pub fn start(&mut self, key: &Key) -> Side {
        if self.has_moved(key) { self.analysis.start(key) } else { Side::Old }
    }

    pub fn finish(&mut self, key: &Key, side: Side, run: Observation, now: Moment) {
        if self.has_moved(key) && self.record.phase != RolloutPhase::Done {
            self.analysis.finish(key, side, run, now);
        }
    }

    /// Takes what the record shows only for others to read.
    pub fn note(&mut self, has_worked: bool, deletions: usize) {
        (self.record.has_worked, self.record.deletions) = (self.record.has_worked || has_worked, deletions);
    }

    /// Goes as far as it can. `keys` lists the keys of both versions, each with its health.
    pub fn advance(&mut self, inputs: Inputs, keys: impl Fn() -> BTreeMap<Key, Health>) -> Advance {
        let mut advance = Advance::default();
        if self.record.is_back() {
            return advance;
        }
        if inputs.peers.iter().flatten().any(|peer| peer.answers(inputs.request) && peer.is_back()) {
            (self.record.phase, self.record.failing, self.record.errors) = (RolloutPhase::RolledBack, 0, Vec::new());
            return advance;
        }
        if self.record.phase == RolloutPhase::Done {
            advance.retries = self.analysis.due(inputs.now, inputs.is_queued);
            return advance;
        }
        if self.plan.as_ref() != Some(inputs.plan) {
            self.adopt(inputs, &keys());
        }
        advance.retries = self.analysis.due(inputs.now, inputs.is_queued);
        let (count, errors) = self.analysis.errors();
        let error = |(key, error): (&Key, &String)| KeyError { key: key.to_string(), error: line(error, MAX_ERROR) };
        (self.record.failing, self.record.errors) = (count, errors.take(MAX_ERRORS).map(error).collect());
        if let Some(MappingError { message, .. }) = inputs.mapping_error {
            self.record.errors.insert(0, KeyError { key: "events".into(), error: line(message, MAX_ERROR) });
            self.record.failing += 1;
        }
        if inputs.request.abort
            || self.analysis.has_regression()
            || inputs.mapping_error.is_some_and(|it| it.is_lasting)
        {
            self.record.phase = if inputs.request.abort { RolloutPhase::Aborted } else { RolloutPhase::RolledBack };
            return advance;
        }
        self.admit(&keys, &mut advance);
        while self.has_step_passed(inputs) && self.may_leave_step(inputs, &mut advance) {
            self.take_step(inputs.plan, &keys());
            self.admit(&keys, &mut advance);
        }
        if self.record.phase == RolloutPhase::Done {
            advance.retries.extend(self.analysis.end());
        }
        let recount_at = (self.record.phase == RolloutPhase::Paused).then(|| self.recount(&keys, inputs.now));
        advance.due = [advance.due, self.analysis.next_due(), recount_at].into_iter().flatten().min();
        advance
    }

    /// Returns when to call it again.
    fn recount(&mut self, keys: impl Fn() -> BTreeMap<Key, Health>, now: Moment) -> Moment {
        let interval = RECOUNT + RECOUNT_PER_KEY * self.shards * self.record.keys.try_into().unwrap_or(u32::MAX);
        if now >= self.counted_at + interval {
            self.count(&keys());
            self.counted_at = now;
        }
        self.counted_at + interval
    }

    fn count(&mut self, keys: &BTreeMap<Key, Health>) {
        (self.record.keys, self.record.moved) = (keys.len(), keys.keys().filter(|key| self.has_moved(key)).count());
    }

    /// Takes the first plan of this term, or one that a user has edited.
    fn adopt(&mut self, inputs: Inputs, keys: &BTreeMap<Key, Health>) {
        if self.plan.replace(inputs.plan.clone()).is_none() {
            // A new term does not know which keys were failing, only how many.
            let failing =
                keys.iter().filter(|(key, health)| **health == Health::Failing && !self.has_moved(key)).count();
            self.analysis.tolerate(self.record.failing_before.saturating_sub(failing));
            self.record.failing_before = self.record.failing_before.max(failing);
            // The last leader may have gone on without storing that.
            if self.record.passed_at.is_some() && self.may_leave_step(inputs, &mut Advance::default()) {
                self.take_step(inputs.plan, keys);
            }
        }
        if inputs.request.skip_steps {
            self.record.step = inputs.plan.last();
        }
        self.widen(inputs.plan, keys);
    }

    fn take_step(&mut self, plan: &Plan, keys: &BTreeMap<Key, Health>) {
        (self.record.step, self.record.passed_at) = (self.record.step + 1, None);
        self.record.phase = RolloutPhase::Progressing;
        self.widen(plan, keys);
    }

    fn widen(&mut self, plan: &Plan, keys: &BTreeMap<Key, Health>) {
        let staged = keys
            .iter()
            .filter(|(key, _)| self.is_staged(key))
            .map(|(key, health)| (&key.id, *health != Health::Failing));
        let share = plan.widen(&self.record.share, self.record.step, staged);
        if share != self.record.share {
            (self.record.share, self.record.passed_at, self.record.phase) = (share, None, RolloutPhase::Progressing);
        }
        self.record.keys = keys.len();
    }

    /// Hands the analysis the keys that the share has gained.
    fn admit(&mut self, keys: &impl Fn() -> BTreeMap<Key, Health>, advance: &mut Advance) {
        if self.admitted != self.record.share {
            let (earlier, mut keys) = (std::mem::replace(&mut self.admitted, self.record.share.clone()), keys());
            self.count(&keys);
            keys.retain(|key, _| self.has_moved(key) && !self.is_in(&earlier, key));
            let (resumed, moved): (Vec<_>, Vec<_>) =
                keys.into_iter().partition(|(key, _)| self.is_in(&self.resumed, key));
            self.analysis.admit(&moved);
            self.analysis.resume(resumed.iter().map(|(key, _)| key));
            advance.moved.extend(resumed.into_iter().chain(moved).map(|(key, _)| key));
        }
    }

    /// Notes it in the record if it has. The last step ends the unit's part instead.
    fn has_step_passed(&mut self, inputs: Inputs) -> bool {
        let is_last = self.record.share.all;
        if inputs.is_superseded || inputs.mapping_error.is_some() || !self.analysis.has_passed(is_last) {
            return false;
        }
        if is_last {
            (self.record.phase, self.record.failing, self.record.errors) = (RolloutPhase::Done, 0, Vec::new());
        } else {
            self.record.passed_at.get_or_insert(inputs.time_of_day.as_millis().try_into().unwrap_or(u64::MAX));
        }
        !is_last
    }

    /// Whether every Lease shows the step as passed, this unit's too, and its pause is over.
    fn may_leave_step(&mut self, inputs: Inputs, advance: &mut Advance) -> bool {
        let (Inputs { plan, request, stored, peers, now, time_of_day, .. }, step) = (inputs, self.record.step);
        let mut passed_at = 0;
        for peer in peers.iter().chain([&stored]) {
            match peer.filter(|peer| peer.answers(request)) {
                Some(peer) if peer.step > step || peer.phase == RolloutPhase::Done => {}
                Some(RolloutRecord { step: own, passed_at: Some(at), .. }) if *own == step => {
                    passed_at = passed_at.max(*at);
                }
                _ => return false,
            }
        }
        match plan.pause(step).filter(|_| request.promoted_to <= step) {
            None => return true,
            Some(Pause::Manual) => {}
            Some(Pause::For(time)) => match (Duration::from_millis(passed_at) + time).saturating_sub(time_of_day) {
                Duration::ZERO => return true,
                left => advance.due = Some(now + left),
            },
        }
        self.record.phase = RolloutPhase::Paused;
        false
    }
}

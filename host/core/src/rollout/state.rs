//! Where a plugin's rollout stands, from the records of all its units.

use std::fmt::Write as _;
use std::time::{Duration, SystemTime};

use super::record::MAX_ERRORS;
use super::{KeyError, Plan, RolloutPhase, RolloutRecord, RolloutRequest};
use crate::plugin::rollout::Pause;
use crate::plugin::status::RolloutProgress;

#[derive(Clone, Debug, PartialEq)]
pub enum RolloutState {
    UnderWay(RolloutProgress),
    Done,
    /// With what to tell people.
    RolledBack(String),
}

impl RolloutState {
    /// `records` has an entry for each shard that takes part, whatever its Lease holds.
    pub fn of(plugin: &str, plan: &Plan, request: &RolloutRequest, records: &[Option<&RolloutRecord>]) -> Self {
        let own: Vec<&RolloutRecord> = records.iter().flatten().copied().filter(|it| it.answers(request)).collect();
        let are_all = |phase| own.len() == records.len() && own.iter().all(|record| record.phase == phase);
        if request.full || are_all(RolloutPhase::Done) {
            return Self::Done;
        }
        let sum = |count: fn(&RolloutRecord) -> usize| own.iter().copied().map(count).sum::<usize>();
        let (moved, keys, promote) =
            (sum(|it| it.moved), sum(|it| it.keys), format!("oarlock rollout promote {plugin}"));
        if own.iter().any(|record| record.is_back()) {
            let cause = if own.iter().any(|record| record.phase == RolloutPhase::Aborted) {
                "its rollout was aborted".into()
            } else {
                format!("keys that are fine on the old version failed on it: {}", errors(&own))
            };
            return Self::RolledBack(format!(
                "this version was rolled back after it had reached {moved} of {keys} keys, because {cause}. Ship another, or \
                 run `{promote}` to try it again"
            ));
        }
        let step = own.iter().map(|record| record.step).min().unwrap_or_default().min(plan.last());
        let mut message =
            format!("{moved} of {keys} keys run on this version, in step {} of {}", step + 1, plan.last() + 1);
        let is_paused = are_all(RolloutPhase::Paused);
        match plan.pause(step).filter(|_| is_paused) {
            Some(Pause::For(time)) => {
                let passed_at = own.iter().filter_map(|record| record.passed_at).max().unwrap_or_default();
                let end = SystemTime::UNIX_EPOCH + Duration::from_millis(passed_at) + time;
                _ = write!(message, "; it is paused until {}, or `{promote}`", humantime::format_rfc3339_seconds(end));
            }
            Some(Pause::Manual) => _ = write!(message, "; it is paused until `{promote}`"),
            None => {}
        }
        if is_paused && moved == 0 {
            message += "; no key has tried this version yet";
        }
        if let count @ 1.. = sum(|it| it.deletions) {
            _ = write!(message, "; {count} children that it no longer wants stay until it has all keys");
        }
        let is_failing = sum(|it| it.failing) > 0;
        if is_failing {
            _ = write!(
                message,
                "; some keys fail, and it is not yet known whether this version is the cause: {}. To go on regardless, \
                 run `{promote} --full`",
                errors(&own)
            );
        }
        Self::UnderWay(RolloutProgress { moved, keys, is_paused, is_failing, message })
    }
}

/// Keys that have the same error share a line.
fn errors(records: &[&RolloutRecord]) -> String {
    let mut groups: Vec<(Vec<&str>, &str)> = Vec::new();
    for KeyError { key, error } in records.iter().flat_map(|record| &record.errors).take(MAX_ERRORS) {
        match groups.iter_mut().find(|(_, own)| own == error) {
            Some((keys, _)) => keys.push(key),
            None => groups.push((vec![key], error)),
        }
    }
    let named: usize = groups.iter().map(|(keys, _)| keys.len()).sum();
    let more = records.iter().map(|record| record.failing).sum::<usize>().saturating_sub(named);
    let lines = groups.iter().map(|(keys, error)| format!("{}: {error}", keys.join(", ")));
    lines.chain((more > 0).then(|| format!("and {more} more"))).collect::<Vec<_>>().join("; ")
}

/// Whether a key has succeeded on `version`, or it has had none to run. `records` has an entry for each unit.
pub fn has_worked(version: &str, records: &[Option<&RolloutRecord>]) -> bool {
    let own = || records.iter().map(|record| record.filter(|record| record.version == version));
    own().flatten().any(|record| record.has_worked) || own().all(|record| record.is_some_and(|it| it.keys == 0))
}

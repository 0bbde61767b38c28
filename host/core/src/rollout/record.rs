//! What a unit's Lease says of a rollout: its leader's record, and what people have asked for.
//!
//! Leases store these, so fields may only be added.

use serde::{Deserialize, Serialize};

use super::Share;
use crate::base::defaults::is_default;

/// How many keys a record or a message names.
pub(super) const MAX_ERRORS: usize = 5;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum RolloutPhase {
    Progressing,
    Paused,
    /// All of the unit's keys have moved. Only another unit can still have it rolled back.
    #[default]
    Done,
    RolledBack,
    Aborted,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyError {
    pub key: String,
    pub error: String,
}

/// How far one unit has come with one version. A version that was swapped in at once has a record too.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RolloutRecord {
    /// See [`Spec::rollout_id`](crate::plugin::manifest::Spec::rollout_id).
    pub version: String,
    /// The version before it, and the one before that.
    #[serde(skip_serializing_if = "is_default")]
    pub history: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub attempt: u32,
    pub phase: RolloutPhase,
    /// Whether a reconcile has succeeded on this version.
    pub has_worked: bool,
    pub keys: usize,
    #[serde(skip_serializing_if = "is_default")]
    pub moved: usize,
    /// The first is 0.
    #[serde(skip_serializing_if = "is_default")]
    pub step: usize,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) share: Share,
    /// When the step's keys had passed, in milliseconds since 1970.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) passed_at: Option<u64>,
    /// How many keys were failing when the rollout began.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) failing_before: usize,
    /// How many keys fail on the new version, and the first few. After a rollback, those that caused it come first.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) failing: usize,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) errors: Vec<KeyError>,
    /// How many children the version no longer wants. They stay until it has all keys.
    #[serde(skip_serializing_if = "is_default")]
    pub deletions: usize,
}

impl RolloutRecord {
    /// A record of `version`, which replaces `from`, or else what `stored` shows as running.
    pub fn following(stored: Option<&Self>, version: &str, from: Option<&str>) -> Self {
        let mut history: Vec<String> = Vec::new();
        let earlier =
            stored.into_iter().flat_map(|it| it.running().into_iter().chain(it.history.iter().map(String::as_str)));
        for id in from.into_iter().chain(earlier).filter(|id| *id != version) {
            if history.len() < 2 && !history.iter().any(|own| own == id) {
                history.push(id.into());
            }
        }
        Self { version: version.into(), history, ..Self::default() }
    }

    /// Shows that the version has all of the unit's `keys`.
    pub fn settle(&mut self, has_worked: bool, keys: usize) {
        let has_worked = has_worked || self.has_worked;
        let Self { version, history, attempt, .. } = std::mem::take(self);
        *self = Self { version, history, attempt, has_worked, keys, ..Self::default() };
    }

    /// The version that has all keys, or that they would go back to.
    pub fn running(&self) -> Option<&str> {
        if self.phase == RolloutPhase::Done { Some(&self.version) } else { self.history.first().map(String::as_str) }
    }

    pub fn is_back(&self) -> bool {
        matches!(self.phase, RolloutPhase::RolledBack | RolloutPhase::Aborted)
    }

    /// Whether any key may be running on its version.
    pub fn is_in_use(&self) -> bool {
        self.phase == RolloutPhase::Done || (!self.is_back() && self.share != Share::default())
    }

    /// Whether it is about the version and the attempt of `request`. A version that has settled needs no other attempt.
    pub fn answers(&self, request: &RolloutRequest) -> bool {
        let has_settled = self.phase == RolloutPhase::Done && !self.share.all;
        self.version == request.version && (self.attempt == request.attempt || has_settled)
    }

    /// Whether someone waits for a change from `earlier`. That a step has begun follows from the records of the last.
    pub fn is_news(&self, earlier: &Self) -> bool {
        let gist = |it: &Self| {
            let result = (it.phase == RolloutPhase::Done).then_some((it.has_worked, it.keys == 0));
            (it.version.clone(), it.attempt, it.phase, it.failing == 0, result)
        };
        gist(self) != gist(earlier)
            || (self.passed_at.is_some() && (self.step, self.passed_at) != (earlier.step, earlier.passed_at))
    }
}

/// What `oarlock rollout` has asked for one version. A later request is greater.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RolloutRequest {
    pub version: String,
    /// It rises when a version that was rolled back is to be tried again.
    #[serde(skip_serializing_if = "is_default")]
    pub attempt: u32,
    /// Give it all keys now, whatever comes of them.
    #[serde(skip_serializing_if = "is_default")]
    pub full: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub abort: bool,
    /// Begin with the last step.
    #[serde(skip_serializing_if = "is_default")]
    pub skip_steps: bool,
    /// The pauses of the steps below this are over.
    #[serde(skip_serializing_if = "is_default")]
    pub promoted_to: usize,
}

impl RolloutRequest {
    /// The newest of the Leases' `requests` for `version`, or one that asks for nothing.
    pub fn newest<'a>(version: &str, requests: impl IntoIterator<Item = &'a Self>) -> Self {
        let newest = requests.into_iter().filter(|request| request.version == version).max();
        newest.cloned().unwrap_or_else(|| Self { version: version.into(), ..Self::default() })
    }
}

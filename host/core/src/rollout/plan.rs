//! Which keys each step moves.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::base::defaults::is_default;
use crate::base::fingerprint::Fingerprint;
use crate::object::Id;
use crate::plugin::rollout::{Pause, RolloutSpec, Step};

const DEFAULT_PERCENTS: [u8; 2] = [1, 30];
/// By default, the first step has at least this many of a plugin's keys.
const FEW: usize = 5;

/// The keys of a unit that run on the new version. Leases store this, and so the order of keys may not change.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Share {
    /// The keys whose position is at most this.
    #[serde(skip_serializing_if = "is_default")]
    up_to: Option<u32>,
    /// What that bound was chosen for. It is not chosen again when keys come or go.
    #[serde(skip_serializing_if = "is_default")]
    percent: u8,
    #[serde(skip_serializing_if = "is_default")]
    namespaces: BTreeSet<String>,
    /// Also the keys that no earlier step can have, such as singletons.
    #[serde(skip_serializing_if = "is_default")]
    pub all: bool,
}

/// It leaves the controller out, so that all controllers of one object move together.
fn position(id: &Id) -> u32 {
    let [a, b, c, d, ..] = Fingerprint::of([&*id.namespace, &*id.name]).bytes();
    u32::from_be_bytes([a, b, c, d])
}

impl Share {
    pub(super) fn has(&self, id: &Id) -> bool {
        self.namespaces.contains(&*id.namespace) || self.up_to.is_some_and(|up_to| position(id) <= up_to)
    }
}

/// The steps of one rollout.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    /// Without the last, which takes all keys.
    steps: Vec<Step>,
    /// A unit's part of [`FEW`].
    few: usize,
    is_default: bool,
}

impl Plan {
    pub fn new(spec: &RolloutSpec, units: usize) -> Self {
        let usual = || DEFAULT_PERCENTS.map(|percent| Step { percent: Some(percent), ..Step::default() }).into();
        let (steps, few) = (spec.steps.clone().unwrap_or_else(usual), FEW.div_ceil(units.max(1)));
        Self { steps, few, is_default: spec.steps.is_none() }
    }

    /// Keeps the pauses, and leaves all keys to the last step.
    pub fn without_early_keys(mut self) -> Self {
        self.steps.retain(|step| step.pause.is_some());
        for step in &mut self.steps {
            (step.percent, step.namespaces) = (None, None);
        }
        self
    }

    /// The number of the last step. The first is 0.
    pub(super) fn last(&self) -> usize {
        self.steps.len()
    }

    pub(super) fn pause(&self, step: usize) -> Option<Pause> {
        self.steps.get(step)?.pause
    }

    /// `share` with the keys of `step`. `keys` says of each key whether it is fine on the old version. A step has some
    /// of those if it can, because the others prove nothing.
    pub(super) fn widen<'a>(&self, share: &Share, step: usize, keys: impl Iterator<Item = (&'a Id, bool)>) -> Share {
        let mut share = share.clone();
        let Some(step) = self.steps.get(step) else { return Share { all: true, ..share } };
        share.namespaces.extend(step.namespaces.iter().flatten().map(ToString::to_string));
        let Some(percent) = step.percent.filter(|percent| *percent > share.percent) else { return share };
        let mut keys: Vec<_> = keys.map(|(id, is_fine)| (position(id), is_fine)).collect();
        keys.sort_unstable();
        let count = (keys.len() * usize::from(percent)).div_ceil(100).max(if self.is_default { self.few } else { 0 });
        let up_to = if keys.is_empty() {
            Some(u32::MAX / 100 * u32::from(percent))
        } else if count >= keys.len() {
            Some(u32::MAX)
        } else {
            let fine = keys.iter().filter(|(_, is_fine)| *is_fine).take(count.min(self.few));
            keys[..count].iter().chain(fine).map(|(position, _)| *position).max()
        };
        Share { up_to: share.up_to.max(up_to), percent, ..share }
    }
}

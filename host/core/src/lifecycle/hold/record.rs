//! What a unit stores on its Lease about the review of a version's pruning.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::bloom::Bloom;
use crate::base::defaults::is_default;
use crate::object::Id;
use crate::object::names::ControllerName;
use crate::object::primary_filter::PrimaryFilter;

/// Pruning is held if it would delete at least this many children of one kind, and at least this percentage of them.
const HELD_FROM: usize = 10;
const HELD_FROM_PERCENT: usize = 30;

/// A kind at any version, and an object of it.
pub type ChildId = (Arc<str>, Id);
pub type PrimaryFilters = BTreeMap<ControllerName, PrimaryFilter>;

/// A count of objects for each kind.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KindCounts(BTreeMap<Arc<str>, usize>);

impl KindCounts {
    pub fn add(&mut self, kind: &Arc<str>) {
        *self.0.entry(kind.clone()).or_default() += 1;
    }

    pub(super) fn remove(&mut self, kind: &Arc<str>) {
        match self.0.get_mut(kind) {
            Some(count) if *count > 1 => *count -= 1,
            _ => _ = self.0.remove(kind),
        }
    }

    pub fn plus(mut self, other: &Self) -> Self {
        for (kind, count) in &other.0 {
            *self.0.entry(kind.clone()).or_default() += count;
        }
        self
    }

    pub fn minus(mut self, other: &Self) -> Self {
        for (kind, count) in &mut self.0 {
            *count = count.saturating_sub(other.0.get(kind).copied().unwrap_or_default());
        }
        self
    }

    pub fn total(&self) -> usize {
        self.0.values().sum()
    }

    pub(super) fn is_too_much_of(&self, children: &Self) -> bool {
        let of = |kind| children.0.get(kind).copied().unwrap_or_default();
        self.0.iter().any(|(kind, count)| *count >= HELD_FROM && count * 100 >= of(kind) * HELD_FROM_PERCENT)
    }

    /// As `30 of 40 ConfigMap, 2 of 2 Deployment.apps`.
    pub fn describe(&self, children: &Self) -> String {
        let line = |(kind, count): (&Arc<str>, &usize)| {
            format!("{count} of {} {kind}", children.0.get(kind).unwrap_or(count).max(count))
        };
        self.0.iter().map(line).collect::<Vec<_>>().join(", ")
    }
}

/// What to tell people while the deletion of `held`, out of all `children`, waits for them.
pub fn advice(plugin: &str, held: &KindCounts, children: &KindCounts) -> String {
    format!(
        "this version no longer wants {}, and their deletion is held; to delete them, run `oarlock approve {plugin}`, \
         and to keep them, run `oarlock rollout undo {plugin}` or ship a version that wants them",
        held.describe(children)
    )
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PruneVerdict {
    /// Not every key has run, so the record has no counts yet.
    Begun,
    #[default]
    Open,
    Held,
    Passed,
}

/// One unit's review of one version. Leases store these, so fields may only be added.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PruneRecord {
    pub version: String,
    /// What an approval names. No other review has it, not even one of the same version.
    pub id: String,
    /// A rollout of another version has begun since. If its keys come back, this review says nothing of their children.
    #[serde(skip_serializing_if = "is_default")]
    pub superseded: bool,
    pub verdict: PruneVerdict,
    /// The unit's children when the version started.
    #[serde(skip_serializing_if = "is_default")]
    pub children: KindCounts,
    /// Those that wait for the verdict, or for an approval.
    #[serde(skip_serializing_if = "is_default")]
    pub unwanted: KindCounts,
    /// Those that were let through.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) released: KindCounts,
    /// Those whose keys have not come as far as pruning.
    #[serde(skip_serializing_if = "is_default")]
    pub(super) undecided: KindCounts,
    /// The unwanted and undecided children, so that no others become candidates after a restart.
    #[serde(rename = "suspects", skip_serializing_if = "is_default")]
    pub(super) candidates: Option<Bloom>,
    /// The controllers' primary filters before this version changed them.
    #[serde(rename = "intakes", skip_serializing_if = "is_default")]
    pub(super) primary_filters: PrimaryFilters,
    /// The kinds and namespaces whose children could not be read while the review was open.
    #[serde(skip_serializing_if = "is_default")]
    pub unseen: BTreeSet<String>,
}

impl PruneRecord {
    /// Whether the host can now read children that this review could not, so that the review must begin again.
    pub fn has_missed(&self, unseen: &BTreeSet<String>) -> bool {
        !self.unseen.is_subset(unseen)
    }

    /// Whether other shards can count on it.
    pub fn has_counts(&self) -> bool {
        self.verdict != PruneVerdict::Begun && !self.superseded
    }

    /// Whether it has yet to count, or has deletions that are neither held nor let through.
    pub fn awaits_verdict(&self) -> bool {
        self.verdict == PruneVerdict::Begun || (self.verdict == PruneVerdict::Open && self.unwanted.total() > 0)
    }

    pub fn controllers(&self) -> impl Iterator<Item = &ControllerName> {
        self.primary_filters.keys()
    }

    /// How many deletions wait for an approval.
    pub fn held(&self) -> usize {
        if self.verdict == PruneVerdict::Held { self.unwanted.total() } else { 0 }
    }

    pub(super) fn known(&self) -> KindCounts {
        self.unwanted.clone().plus(&self.released)
    }

    pub(super) fn worst(&self) -> KindCounts {
        self.known().plus(&self.undecided)
    }
}

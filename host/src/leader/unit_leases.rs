//! The Leases of one unit's shards, and which of them belong to its present split.

use std::collections::BTreeMap;

use oarlock_core::Moment;
use oarlock_core::election::shards::{MAX_SHARDS, Sharding};

use super::lease::Lease;

/// A Lease, and when this host saw it change.
pub(super) struct Seen {
    pub lease: Lease,
    pub changed_at: Moment,
    pub held_since: Moment,
    /// When it came under its split from another one.
    resharded_at: Moment,
}

impl Seen {
    pub fn is_held(&self, now: Moment) -> bool {
        now < self.free_at()
    }

    fn free_at(&self) -> Moment {
        let record = &self.lease.record;
        if record.holder.is_empty() { self.changed_at } else { self.changed_at + record.duration }
    }
}

/// By the shard's index.
#[derive(Default)]
pub(super) struct UnitLeases(BTreeMap<u16, Seen>);

impl UnitLeases {
    /// Returns its earlier state.
    pub fn insert(&mut self, lease: Lease, now: Moment) -> Option<Lease> {
        let old = self.0.remove(&lease.shard);
        let same_holder = old.as_ref().filter(|old| old.lease.record.holder == lease.record.holder);
        let resharded_at =
            old.as_ref().map(|old| if old.lease.sharding == lease.sharding { old.resharded_at } else { now });
        let (held_since, resharded_at) =
            (same_holder.map_or(now, |old| old.held_since), resharded_at.unwrap_or_default());
        self.0.insert(lease.shard, Seen { lease, changed_at: now, held_since, resharded_at });
        old.map(|old| old.lease)
    }

    /// Returns whether none is left.
    pub fn remove(&mut self, index: u16) -> bool {
        self.0.remove(&index);
        self.0.is_empty()
    }

    pub fn get(&self, index: u16) -> Option<&Seen> {
        self.0.get(&index)
    }

    /// Also those that an earlier split has left.
    pub fn all(&self) -> impl Iterator<Item = &Seen> + Clone {
        self.0.values()
    }

    pub fn sharding(&self) -> Sharding {
        self.get(0).map(|first| first.lease.sharding).unwrap_or_default()
    }

    /// An entry for each shard. It is None until someone has taken that Lease under the present split.
    pub fn current(&self) -> impl Iterator<Item = Option<&Seen>> {
        let sharding = self.sharding();
        let indexes = 0..sharding.count.clamp(1, MAX_SHARDS);
        indexes.map(move |index| self.get(index).filter(|seen| seen.lease.sharding == sharding))
    }

    /// Since when no leader of another split can have written, if `sharding` is the present one. It may be to come.
    pub fn exclusive_since(&self, sharding: Sharding) -> Option<Moment> {
        let since = |seen: &Seen| if seen.lease.sharding == sharding { seen.resharded_at } else { seen.free_at() };
        self.all().map(since).max().filter(|_| self.sharding() == sharding)
    }

    /// A Lease of a shard that no longer exists, which its last holder did not get to release.
    pub fn abandoned(&self, now: Moment) -> Option<&Lease> {
        let is_in_use = |lease: &&Lease| !lease.record.holder.is_empty() || lease.status.installed.is_some();
        let beyond = self.0.range(self.sharding().count.max(1)..).map(|(_, seen)| seen);
        beyond.filter(|seen| !seen.is_held(now)).map(|seen| &seen.lease).find(is_in_use)
    }
}

//! The Leases of one unit's shards, and which of them belong to its present split.

use std::collections::BTreeMap;

use oarlock_core::Moment;
use oarlock_core::election::shards::{MAX_SHARDS, Sharding};
use oarlock_core::lifecycle::hold::PruneRecord;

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
        self.lease.record.free_at(self.changed_at)
    }
}

#[derive(Default)]
pub(super) struct UnitLeases {
    by_shard: BTreeMap<u16, Seen>,
    /// When this host last saw one deleted. Its leader may have written until then.
    deleted_at: Moment,
}

impl UnitLeases {
    /// Returns its earlier state.
    pub fn insert(&mut self, lease: Lease, now: Moment) -> Option<Lease> {
        let old = self.by_shard.remove(&lease.shard);
        let same_holder = old.as_ref().filter(|old| old.lease.record.holder == lease.record.holder);
        let resharded_at =
            old.as_ref().map(|old| if old.lease.sharding == lease.sharding { old.resharded_at } else { now });
        let (held_since, resharded_at) =
            (same_holder.map_or(now, |old| old.held_since), resharded_at.unwrap_or_default());
        self.by_shard.insert(lease.shard, Seen { lease, changed_at: now, held_since, resharded_at });
        old.map(|old| old.lease)
    }

    /// Returns whether none is left.
    pub fn remove(&mut self, index: u16, now: Moment) -> bool {
        self.deleted_at = now;
        self.by_shard.remove(&index);
        self.by_shard.is_empty()
    }

    pub fn get(&self, index: u16) -> Option<&Seen> {
        self.by_shard.get(&index)
    }

    /// Also those that an earlier split has left.
    pub fn all(&self) -> impl Iterator<Item = &Seen> + Clone {
        self.by_shard.values()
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

    /// Whether the unit has been split, and one of its shards has yet to say whether it holds its deletions.
    pub fn is_recounting(&self) -> bool {
        let mut records = self.current().map(|seen| seen?.lease.status.pruning.as_deref());
        self.sharding() != Sharding::default() && records.any(|record| record.is_none_or(PruneRecord::awaits_verdict))
    }

    /// Since when no leader of another split can have written, if `sharding` is the present one. It may be to come.
    pub fn exclusive_since(&self, sharding: Sharding) -> Option<Moment> {
        let since = |seen: &Seen| if seen.lease.sharding == sharding { seen.resharded_at } else { seen.free_at() };
        self.all().map(since).chain([self.deleted_at]).max().filter(|_| self.sharding() == sharding)
    }

    /// A Lease of a shard that `sharding` does not have, once nobody holds it.
    pub fn obsolete(&self, sharding: Sharding, now: Moment) -> Option<&Lease> {
        let mut beyond = self.by_shard.range(sharding.count.max(self.sharding().count).max(1)..).map(|(_, seen)| seen);
        beyond.find(|seen| !seen.is_held(now)).map(|seen| &seen.lease)
    }
}

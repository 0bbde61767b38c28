//! How a unit's keys are split over several Leases.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::fingerprint::Fingerprint;
use crate::object::Id;
use crate::object::names::UnitId;

pub const MAX_SHARDS: u16 = 64;

/// One part of a unit's keys. A unit that is not split has the one shard that is the default.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    pub index: u16,
    pub count: u16,
}

impl Default for Shard {
    fn default() -> Self {
        Self { index: 0, count: 1 }
    }
}

impl Shard {
    pub fn all(count: u16) -> impl Iterator<Item = Self> {
        (0..count).map(move |index| Self { index, count })
    }

    /// The shard that has the keys of an object. A singleton is in the first. Replicas of two releases must agree on
    /// this, so the hash may not change.
    pub fn of(id: &Id, count: u16) -> Self {
        if count == 1 || id.name.is_empty() {
            return Self { index: 0, count };
        }
        // A rollout orders keys by the first bytes. With others, each of its steps has keys of every shard.
        let [.., a, b, c, d] = Fingerprint::of([&*id.namespace, &*id.name]).bytes();
        let index = u32::from_be_bytes([a, b, c, d]) % u32::from(count);
        Self { index: index.try_into().unwrap_or_default(), count }
    }

    pub fn has(self, id: &Id) -> bool {
        Self::of(id, self.count) == self
    }

    /// None if the unit is not split.
    pub fn number(self) -> Option<u16> {
        (self.count > 1).then_some(self.index)
    }
}

/// What one Lease stands for.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ShardId {
    pub unit: UnitId,
    pub index: u16,
}

impl ShardId {
    pub fn first(unit: UnitId) -> Self {
        Self { unit, index: 0 }
    }

    pub fn lease_name(&self) -> String {
        if self.index == 0 { self.unit.name() } else { format!("{}-{}", self.unit.name(), self.index) }
    }
}

impl fmt::Display for ShardId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.lease_name())
    }
}

/// The split under which a Lease is held, and to which its records belong. Leases store this.
///
/// The first shard's Lease has the one that counts. So replicas whose manifests differ can't work on the same keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sharding {
    pub count: u16,
    /// It rises with each change of the count, so that what an earlier split has left is never taken as current.
    pub epoch: u64,
}

impl Default for Sharding {
    fn default() -> Self {
        Self { count: 1, epoch: 0 }
    }
}

impl Sharding {
    /// The split under which `shard` may be led, if this is the current one. Only the first shard can change it.
    pub fn for_shard(self, shard: Shard) -> Option<Self> {
        let next = Self { count: shard.count, epoch: self.epoch.wrapping_add(1) };
        if self.count == shard.count { Some(self) } else { (shard.index == 0).then_some(next) }
    }
}

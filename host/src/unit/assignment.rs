//! What the supervisor asks a unit to run.

use std::sync::Arc;

use oarlock_core::election::claims::Claims;
use oarlock_core::election::shards::Shard;
use oarlock_core::object::names::UnitId;
use oarlock_core::plugin::manifest::NativeLease;
use oarlock_core::rollout::{Plan, RolloutRecord};
use oarlock_core::schedule::workers::Workers;

use crate::reconcile::Program;

#[derive(Clone)]
pub struct Assignment {
    /// It has all keys that a rollout has not moved.
    pub program: Arc<Program>,
    /// By the split of `program`. A new version's applies once it has all keys.
    pub shard: Shard,
    pub rollout: Option<Arc<Rollout>>,
    pub newest: Newest,
}

/// What has become of the plugin's newest manifest on this replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Newest {
    Loading,
    RollingOut,
    /// It is the assignment's program.
    Running,
    /// It was refused or rolled back.
    Refused,
    /// It was refused, and all that it does is take rights from the assignment's program.
    Revoking,
}

/// A version that is being rolled out.
pub struct Rollout {
    pub programs: Vec<Arc<Program>>,
    pub target: RolloutTarget,
}

/// All that is needed to follow a rollout on the Leases.
#[derive(Clone)]
pub struct RolloutTarget {
    /// The new version's.
    pub id: String,
    /// Those that take part. The others change when it ends.
    pub units: Vec<UnitId>,
    pub plan: Plan,
    /// The new version has another number of shards, which takes effect when it ends.
    pub changes_shards: bool,
}

impl Rollout {
    /// None for a unit that does not take part.
    pub fn program(&self, unit: &UnitId) -> Option<&Arc<Program>> {
        self.programs.iter().find(|program| program.unit_spec.id == *unit).filter(|_| self.target.units.contains(unit))
    }
}

impl Assignment {
    /// The program to which a rollout moves the unit's keys.
    pub fn incoming(&self) -> Option<&Arc<Program>> {
        self.rollout.as_ref()?.program(&self.program.unit_spec.id)
    }

    pub fn programs(&self) -> impl Iterator<Item = &Arc<Program>> {
        [&self.program].into_iter().chain(self.incoming())
    }

    pub fn claims(&self) -> Claims {
        self.programs().flat_map(|program| program.claims.iter().cloned()).collect()
    }

    /// As the newer of the programs has them.
    pub fn workers(&self) -> Workers {
        let spec = &self.incoming().unwrap_or(&self.program).unit_spec;
        Workers { limit: spec.limits.workers, controllers: spec.controllers.len() }
    }

    pub fn native_lease(&self) -> Option<&NativeLease> {
        self.programs().filter_map(|program| program.unit_spec.native_lease.as_ref()).last()
    }

    /// Whether keys may be running on a version that is neither of the programs.
    pub fn lacks_version_of(&self, record: &RolloutRecord) -> bool {
        record.is_in_use() && self.programs().all(|program| *program.rollout_id != record.version)
    }

    pub(super) fn is_same(&self, other: &Self) -> bool {
        let (own, theirs) = (&self.program, &other.program);
        own.rollout_id == theirs.rollout_id
            && own.does_same_work(theirs)
            && (self.shard, self.newest) == (other.shard, other.newest)
            && self.rollout.as_ref().map(Arc::as_ptr) == other.rollout.as_ref().map(Arc::as_ptr)
    }
}

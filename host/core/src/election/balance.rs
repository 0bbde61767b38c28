//! Which replica should hold which Lease. Every replica works this out from the same Leases, so none has to be told.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use super::shards::ShardId;
use crate::object::names::UnitId;

/// Who holds one Lease, and who could.
#[derive(Clone, Debug)]
pub struct Placement<'a> {
    pub holder: Option<&'a str>,
    /// The identities of the replicas that may be given it.
    pub candidates: Vec<&'a str>,
    /// Whether its holder may be asked to give it up.
    pub is_movable: bool,
}

pub type Placements<'a> = BTreeMap<&'a ShardId, Placement<'a>>;

/// How many Leases each replica holds.
#[derive(Default)]
struct Loads<'a> {
    of_unit: HashMap<(&'a str, &'a UnitId), usize>,
    total: HashMap<&'a str, usize>,
}

impl<'a> Loads<'a> {
    fn of(placements: &Placements<'a>) -> Self {
        let mut loads = Self::default();
        for (id, placement) in placements {
            placement.holder.inspect(|holder| loads.add(holder, &id.unit));
        }
        loads
    }

    fn add(&mut self, replica: &'a str, unit: &'a UnitId) {
        *self.of_unit.entry((replica, unit)).or_default() += 1;
        *self.total.entry(replica).or_default() += 1;
    }

    /// The unit's own shards count first, because they are equally busy, and other Leases may be idle.
    fn load(&self, replica: &'a str, unit: &'a UnitId) -> (usize, usize) {
        let count = |count: Option<&usize>| count.copied().unwrap_or_default();
        (count(self.of_unit.get(&(replica, unit))), count(self.total.get(replica)))
    }

    fn least_loaded(&self, candidates: impl Iterator<Item = &'a str>, unit: &'a UnitId) -> Option<&'a str> {
        candidates.min_by_key(|replica| (self.load(replica, unit), *replica))
    }
}

/// The replica that should take each free Lease that has a candidate.
pub fn successors<'a>(placements: &Placements<'a>) -> BTreeMap<&'a ShardId, &'a str> {
    let (mut loads, mut successors) = (Loads::of(placements), BTreeMap::new());
    for (id, placement) in placements.iter().filter(|(_, placement)| placement.holder.is_none()) {
        if let Some(replica) = loads.least_loaded(placement.candidates.iter().copied(), &id.unit) {
            loads.add(replica, &id.unit);
            successors.insert(*id, replica);
        }
    }
    successors
}

/// The Lease that its holder should give up next. None while any is about to be taken, and once all are spread evenly.
pub fn next_handover<'a>(placements: &Placements<'a>) -> Option<&'a ShardId> {
    if placements.values().any(|placement| placement.holder.is_none() && !placement.candidates.is_empty()) {
        return None;
    }
    let loads = Loads::of(placements);
    let gain = |(id, placement): (&&'a ShardId, &Placement<'a>)| {
        let holder = placement.holder.filter(|_| placement.is_movable)?;
        let others = placement.candidates.iter().copied().filter(|replica| *replica != holder);
        let (from, to) = (loads.load(holder, &id.unit), loads.load(loads.least_loaded(others, &id.unit)?, &id.unit));
        let is_better = (from.0.checked_sub(1)?, from.1.checked_sub(1)?) > to;
        is_better.then(|| ((from.0 - to.0, from.1.saturating_sub(to.1)), Reverse(*id)))
    };
    placements.iter().filter_map(gain).max().map(|(_, Reverse(id))| id)
}

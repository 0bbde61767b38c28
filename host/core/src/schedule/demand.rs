//! Tracks whether other units are busy, in which case a unit must leave them room.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::Moment;
use crate::object::names::UnitId;
use crate::schedule::scheduler::Cause;

/// How long a unit counts as busy after a change has woken it. More changes may follow, and someone waits for each.
const AFTER_CHANGE: Duration = Duration::from_mins(1);
const AFTER_OTHER_WORK: Duration = Duration::from_secs(2);

/// Until when each unit is busy.
#[derive(Debug, Default)]
pub struct Demand(BTreeMap<UnitId, Moment>);

impl Demand {
    /// Says that one of the unit's keys starts. A unit that `has_backlog` waits mostly for itself, so it would gain
    /// nothing if others left it room.
    pub fn note(&mut self, unit: &UnitId, cause: &Cause, has_backlog: bool, now: Moment) {
        let until = now + if cause.is_change() { AFTER_CHANGE } else { AFTER_OTHER_WORK };
        match self.0.get_mut(unit) {
            _ if has_backlog => _ = self.0.remove(unit),
            Some(known) => *known = until.max(*known),
            None => _ = self.0.insert(unit.clone(), until),
        }
    }

    pub fn has_busy_neighbour(&mut self, unit: &UnitId, now: Moment) -> bool {
        while let Some((other, until)) = self.0.iter().find(|(other, _)| *other != unit) {
            if now < *until {
                return true;
            }
            self.0.remove(&other.clone());
        }
        false
    }
}

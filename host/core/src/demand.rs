//! Whether a unit has neighbours that are answering changes, and so must leave them room.

use std::time::Duration;

use crate::Moment;
use crate::names::UnitId;

/// How long after a change a unit still counts as busy.
const MEMORY: Duration = Duration::from_mins(1);

#[derive(Debug, Default)]
pub struct Demand {
    latest: Option<(UnitId, Moment)>,
    /// The latest of any other unit.
    runner_up: Option<Moment>,
}

impl Demand {
    /// Says that a change has woken one of the unit's keys.
    pub fn note(&mut self, unit: &UnitId, now: Moment) {
        if let Some((_, at)) = self.latest.replace((unit.clone(), now)).filter(|(other, _)| other != unit) {
            self.runner_up = Some(at);
        }
    }

    pub fn has_busy_neighbour(&self, unit: &UnitId, now: Moment) -> bool {
        let latest = self.latest.as_ref().filter(|(other, _)| other != unit).map(|(_, at)| *at);
        latest.or(self.runner_up).is_some_and(|at| now < at + MEMORY)
    }
}

//! Moves a plugin's keys to a new version in steps, and back if they fail there.
//!
//! Each unit's leader runs a [`UnitRollout`], and keeps its [`RolloutRecord`] on the unit's Lease. The units take each
//! step together. Every replica reads the records, and lets the old version go once all are done.

mod analysis;
mod plan;
mod record;
mod rights;
mod state;
mod unit;

pub use analysis::{Failure, Observation, RunResult, Side};
pub use plan::{Plan, Share};
pub use record::{KeyError, RolloutPhase, RolloutRecord, RolloutRequest};
pub use rights::{replaces, with_kept_rights};
pub use state::{RolloutState, has_worked};
pub use unit::{Advance, Inputs, MappingError, NewVersion, UnitRollout};

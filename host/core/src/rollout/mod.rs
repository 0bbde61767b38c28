//! Moves a plugin's keys to a new version in steps, and back if they fail there.
//!
//! Each unit's leader runs a [`UnitRollout`], and keeps its [`RolloutRecord`] on the unit's Lease. The units take each
//! step together. Every replica reads the records, and lets the old version go once all are done.

mod analysis;
mod plan;
mod record;
mod rights;
mod standing;
mod unit;

pub use analysis::{Failure, Run, RunResult, Side};
pub use plan::{Plan, Share};
pub use record::{KeyError, RolloutPhase, RolloutRecord, RolloutRequest};
pub use rights::{is_reconfigured, with_kept_rights};
pub use standing::{Standing, has_worked};
pub use unit::{Advance, Candidate, Inputs, UnitRollout};

//! One reconcile on a real module, with two backends: `live` writes through the gate, and `dry_run` stores nothing.
//!
//! The steps themselves are in `oarlock_core::reconcile`. What decides when a key runs is in `unit`.

mod context;
pub mod dry_run;
pub mod job;
pub mod live;
pub mod mapper;
mod program;
pub mod recorder;
pub mod recordings;
pub mod reporter;
pub mod run;
mod services;
mod stats;
mod throttle;

pub use context::UnitContext;
pub use program::{Blocker, Declared, Program};
pub use services::Services;
pub use stats::Stats;

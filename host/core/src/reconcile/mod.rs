//! The steps of one reconcile: choosing its phase, answering the module's calls, and the host's own work before and after.
//!
//! They are written once, over a [`Backend`]. The host has one that writes through its gate and one that sends dry
//! runs, and the SDK's test harness has one in memory.
//!
//! Start at `run.rs` for the order of the steps, and at `calls.rs` for a module's calls. [`Pass`] wires them together.
//! A webhook gets only the step that reads, through [`ReadOnlyPass`].

mod backend;
mod calls;
mod children;
mod condition;
mod conflicts;
mod context;
mod delete;
mod guard;
mod http;
mod metrics;
mod orphans;
mod pass;
mod permit;
mod pods;
mod primary;
mod prune;
mod read;
mod read_only;
mod remake;
mod report;
mod result;
mod run;
mod secrets;
mod send;
mod stamped;
mod stash;
mod tcp;
pub mod trace;
mod traffic;
mod wanted;
mod write;
mod write_log;

pub use backend::{Backend, Event, OutsideBackend, PruneSkipReason, ReadBackend, Reply};
pub use pass::Pass;
pub use read_only::ReadOnlyPass;
pub use result::{Attempt, ReconcileError, ReconcileResult, Success};
pub use traffic::MAX_RESPONSE;

//! The calls that a module makes to the host, as plain data: `wit/reconcile.wit` without its bindings.

pub mod exchange;
mod options;
mod outcome;
mod outside_options;
pub mod payload;
pub mod stash;

pub use options::*;
pub use outcome::Outcome;
pub use outside_options::*;

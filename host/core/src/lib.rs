//! The decisions of the oarlock host, as plain functions of state, input and time.
//!
//! Nothing here does I/O, reads a clock, or knows the Kubernetes client or the Wasm runtime.

pub mod base;
pub mod call;
pub mod debug;
pub mod election;
pub mod lifecycle;
pub mod metrics;
pub mod network;
pub mod object;
pub mod plugin;
pub mod reconcile;
pub mod rollout;
pub mod schedule;
pub mod webhook;
pub mod write;

#[cfg(test)]
mod generated;

/// A reading of a monotonic clock: the time since some fixed start.
pub type Moment = std::time::Duration;

//! The oarlock host. `docs/architecture.md` says how its layers fit together.
//!
//! This library exists for the binary, the demo and the tests. It is not a stable interface.

pub mod base;
pub mod cli;
pub mod cluster;
pub mod dev;

pub mod admin;
mod cache;
mod leader;
mod loader;
mod network;
mod reconcile;
mod source;
mod supervisor;
mod unit;
mod wasm;
mod webhook;

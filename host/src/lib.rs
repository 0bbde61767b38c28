//! The oarlock host. `docs/architecture.md` says how its layers fit together.
//!
//! This library exists for the binary, the demo and the tests. It is not a stable interface.

pub mod cli;
pub mod cluster;
pub mod control_plane;
pub mod tls;
pub mod workbench;

mod admin;
mod cache;
mod clock;
mod leader;
mod loader;
mod outbound;
mod project;
mod recordings;
mod source;
mod supervisor;
mod tasks;
mod unit;
mod wasm;

//! Who leads a unit or a shard of it, and which plugin owns a class.

pub mod balance;
pub mod claims;
mod lease;
pub mod shards;

pub use lease::*;

//! Seeded property tests of the host's decisions. The no-op check is tested against a real server, in `host/tests`.

mod addresses;
mod balance;
mod claims;
mod debugging;
mod election;
mod events;
mod fixtures;
mod grants;
mod holds;
mod limits;
mod merging;
mod names;
mod ownership;
mod pinning;
mod queue;
mod registration;
mod rollouts;
mod shipping;
mod store;
mod syntax;
mod waking;

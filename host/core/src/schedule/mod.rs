//! Which key runs when: the work queue, read sets, and the limits that keep units and keys fair to each other.

pub mod budget;
pub mod delayed;
pub mod demand;
pub mod event_limit;
pub mod foreign;
pub mod queue;
pub mod reads;
pub mod receipts;
pub mod scheduler;
pub mod settling;
pub mod workers;

//! The backend of a host that leads: its writes pass the write gate, and its reads wake the key.

pub mod backend;
pub mod gate;
mod outside;
pub mod replies;
pub mod review;
pub mod rollout;
pub mod scheduler;

//! Process-wide helpers that any folder may use: clocks, background tasks, the allocator, TLS and HTTP bodies.

pub mod activity;
pub mod allocator;
pub mod clock;
pub mod http;
pub mod tasks;
pub mod tls;

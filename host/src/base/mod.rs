//! Process-wide helpers that any folder may use: clocks, background tasks, TLS and HTTP bodies.

pub mod activity;
pub mod allocator;
pub mod clock;
pub mod http;
pub mod tasks;
pub mod tls;

//! Plugins' HTTP and TCP. Which origins, pods and Services are granted is decided before a call gets here.

mod authorities;
mod connections;
mod dial;
mod http;

pub use authorities::{authorities, parse_authorities};
pub use connections::{Connections, MAX_UNIT_CONNECTIONS};
pub use dial::{Route, connect};
pub use http::Outbound;

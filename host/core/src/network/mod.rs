//! Origins, addresses, and the options of a TLS handshake.

pub mod address;
pub mod origin;

pub mod tls;

//! The one TLS provider of the process.

/// Call before making any TLS client.
// rustls prefers aws-lc for its post-quantum key exchange, but that is a far larger C library to build and to ship.
#[allow(deprecated)]
pub fn install_provider() {
    _ = rustls::crypto::ring::default_provider().install_default();
}

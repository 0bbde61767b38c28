//! What one HTTP request brings to its TLS handshake.

/// The default trusts what the manifest says, and shows no certificate. It has no `Debug`, because it holds a key.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Tls {
    /// As PEM.
    pub authorities: Option<Vec<u8>>,
    /// The certificate chain and its key, as PEM.
    pub identity: Option<[Vec<u8>; 2]>,
    pub server_name: Option<String>,
}

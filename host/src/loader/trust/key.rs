//! Public keys, as `cosign generate-key-pair` and `cosign public-key` write them.

use std::path::Path;

use oarlock_core::base::size::Size;
use rustls::pki_types::SubjectPublicKeyInfoDer;
use rustls::pki_types::pem::PemObject as _;
use sigstore_verify::PublicKeyVerificationPolicy;
use sigstore_verify::crypto::{KeyAlgorithm, VerificationKey, validate_raw_public_key};
use sigstore_verify::types::DerPublicKey;

use crate::source::read_text;

const MAX_FILE: Size = Size(64 * 1024);

pub struct Key {
    /// For the log.
    pub(super) name: String,
    pub(super) policy: PublicKeyVerificationPolicy,
}

impl Key {
    /// All keys in a PEM file, which must have at least one.
    pub fn read_all(path: &Path) -> Result<Vec<Self>, String> {
        let text = read_text(path, MAX_FILE)?;
        if text.contains("PRIVATE KEY-----") {
            return Err("it holds a private key; name the public one, which `cosign public-key` prints".into());
        }
        // Files that were joined can each bring a byte-order mark, and one that was pasted can be indented.
        let text = text.replace('\u{feff}', "").lines().map(str::trim).collect::<Vec<_>>().join("\n");
        let blocks: Result<Vec<_>, _> = SubjectPublicKeyInfoDer::pem_slice_iter(text.as_bytes()).collect();
        let blocks = blocks.map_err(|_| "its PEM is damaged; copy the key again, with its BEGIN and END lines")?;
        if blocks.is_empty() {
            return Err("it has no line -----BEGIN PUBLIC KEY-----; name a file such as cosign.pub".into());
        }
        let key = |(der, number): (&SubjectPublicKeyInfoDer<'_>, usize)| {
            let public = DerPublicKey::new(der.to_vec());
            check(&public).map_err(|problem| {
                format!(
                    "its key {number} can't be used ({problem}); use ECDSA P-256 or P-384, or RSA of 2048 bits or more"
                )
            })?;
            // Whoever has the key is trusted, whether or not a log has seen the signature.
            let policy = PublicKeyVerificationPolicy::new(public).skip_tlog_unsafe();
            Ok(Self { name: format!("key {number} of {}", path.display()), policy })
        };
        blocks.iter().zip(1..).map(key).collect()
    }
}

fn check(key: &DerPublicKey) -> Result<(), String> {
    let key = VerificationKey::from_spki(key).map_err(|error| error.to_string())?;
    match key.scheme().key_algorithm() {
        KeyAlgorithm::EcdsaP256 | KeyAlgorithm::EcdsaP384 | KeyAlgorithm::Rsa => {
            validate_raw_public_key(key.scheme(), key.as_bytes()).map_err(|error| error.to_string())
        }
        other => Err(format!("it is {other:?}")),
    }
}

//! Public keys, as `cosign generate-key-pair` and `cosign public-key` write them.

use std::path::Path;

use oarlock_core::base::size::Size;
use rustls::pki_types::SubjectPublicKeyInfoDer;
use rustls::pki_types::pem::PemObject as _;
use sigstore_verify::crypto::{KeyAlgorithm, VerificationKey, validate_raw_public_key};
use sigstore_verify::types::{Bundle, DerPublicKey, HashAlgorithm, SignatureContent};

use crate::source::read_text;

const MAX_FILE: Size = Size(64 * 1024);

pub struct Key {
    /// For the log.
    pub(super) name: String,
    /// The key, with each hash that a signer may have used.
    schemes: Vec<VerificationKey>,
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
            let schemes = schemes(&public).map_err(|problem| {
                format!(
                    "its key {number} can't be used ({problem}); use ECDSA P-256 or P-384, or RSA of 2048 bits or more"
                )
            })?;
            Ok(Self { name: format!("key {number} of {}", path.display()), schemes })
        };
        blocks.iter().zip(1..).map(key).collect()
    }

    /// Whether the bundle's signature is this key's: over its statement if it has one, and otherwise over `file`.
    ///
    /// The library's `Verifier` refuses a bundle with neither a log entry nor a timestamp, which is what cosign makes
    /// offline. Those show that a certificate had not expired, and a key never does.
    pub(super) fn has_signed(&self, bundle: &Bundle, file: &[u8]) -> bool {
        let verifies =
            |message: &[u8], signature| self.schemes.iter().any(|key| key.verify(message, signature).is_ok());
        match &bundle.content {
            SignatureContent::MessageSignature(content) => verifies(file, &content.signature),
            SignatureContent::DsseEnvelope(envelope) => verifies(&envelope.pae(), &envelope.signature.sig),
            _ => false,
        }
    }
}

fn schemes(public: &DerPublicKey) -> Result<Vec<VerificationKey>, String> {
    let key = VerificationKey::from_spki(public).map_err(|error| error.to_string())?;
    let algorithm = key.scheme().key_algorithm();
    if !matches!(algorithm, KeyAlgorithm::EcdsaP256 | KeyAlgorithm::EcdsaP384 | KeyAlgorithm::Rsa) {
        return Err(format!("it is {algorithm:?}"));
    }
    validate_raw_public_key(key.scheme(), key.as_bytes()).map_err(|error| error.to_string())?;
    let with = |hash| VerificationKey::from_spki_with_scheme(public, algorithm.resolve_signing_scheme(hash).ok()?).ok();
    Ok([HashAlgorithm::Sha2256, HashAlgorithm::Sha2384, HashAlgorithm::Sha2512].into_iter().filter_map(with).collect())
}

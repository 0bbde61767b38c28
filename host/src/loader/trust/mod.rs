//! The signers that a host trusts, and whether a signature is theirs. Nothing here uses the network.

mod bundle;
mod crypto;
mod identity;
mod key;

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

pub use bundle::check_subject;
pub use identity::Identity;
pub use key::Key;
use oarlock_core::base::size::Size;
use oarlock_core::base::text::line;
use oarlock_core::object::names::Digest;
use parking_lot::Mutex;
use sigstore_verify::trust_root::{SIGSTORE_PRODUCTION_TRUSTED_ROOT, TrustedRoot};
use sigstore_verify::types::Bundle;
use sigstore_verify::{SubjectAltName, VerificationPolicy, Verifier};

use crate::source::read_text;
use crate::source::registry::module_of;
use crate::source::signature::Signature;

const MAX_ROOT: Size = Size::mebibytes(1);
/// The most bytes that a message quotes from a bundle.
const MAX_QUOTE: usize = 240;

/// Why a signature does not count.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Rejection {
    #[error("the bundle is not a Sigstore bundle ({})", line(.0, MAX_QUOTE))]
    Malformed(String),
    #[error("the bundle has the format of cosign 2, not that of cosign 3")]
    OldFormat,
    #[error("the bundle is an attestation of the type {}, not a signature", line(.0, MAX_QUOTE))]
    Attestation(String),
    #[error("the signature is for other bytes than this module's")]
    OtherModule,
    #[error("the signature is not by any --trusted-key")]
    UnknownKey,
    #[error("the signature is by {}, which is not a --trusted-identity", line(.0, MAX_QUOTE))]
    UnknownIdentity(String),
    #[error("the keyless signature does not verify against the trusted root ({})", line(.0, MAX_QUOTE))]
    Unverified(String),
}

/// The authorities and logs that vouch for keyless identities.
pub struct Root(Verifier);

impl Root {
    /// That of Sigstore's public instance, as the library has it.
    pub fn public() -> Result<Self, String> {
        Self::parse(SIGSTORE_PRODUCTION_TRUSTED_ROOT)
    }

    pub fn read(path: &Path) -> Result<Self, String> {
        Self::parse(read_text(path, MAX_ROOT)?.trim_start_matches('\u{feff}'))
    }

    fn parse(text: &str) -> Result<Self, String> {
        crypto::install_provider();
        let invalid = |problem: &dyn std::fmt::Display| {
            let problem = line(&problem.to_string(), MAX_QUOTE);
            format!("it is not a trusted root ({problem}); make one with `cosign trusted-root create`")
        };
        let root = TrustedRoot::from_json(text).map_err(|error| invalid(&error))?;
        if root.certificate_authorities.is_empty() {
            return Err(invalid(&"it names no certificate authority"));
        }
        Verifier::new(&root).map(Self).map_err(|error| invalid(&error))
    }
}

/// It never changes while a host runs.
pub struct Trust {
    keys: Vec<Key>,
    identities: Vec<Identity>,
    verifier: Verifier,
    verified: Mutex<HashSet<Digest>>,
}

impl Trust {
    pub fn new(keys: Vec<Key>, identities: Vec<Identity>, Root(verifier): Root) -> Self {
        Self { keys, identities, verifier, verified: Mutex::default() }
    }

    pub fn signers(&self) -> Vec<String> {
        self.keys.iter().map(|key| key.name.clone()).chain(self.identities.iter().map(ToString::to_string)).collect()
    }

    /// Whether [`Trust::verify`] has accepted a signature of this module.
    pub(super) fn has_verified(&self, digest: &Digest) -> bool {
        self.verified.lock().contains(digest)
    }

    /// Returns the trusted signer of `module`, which has this `digest`. It hashes the module, so it blocks.
    pub(super) fn verify(
        &self,
        signature: &Signature,
        module: &Arc<Vec<u8>>,
        digest: &Digest,
    ) -> Result<String, Rejection> {
        let bundle = bundle::parse(&signature.bundle)?;
        // `cosign sign` makes a statement about a manifest, which in turn names the module by its digest.
        let signed = match (bundle::statement(&bundle)?, signature.manifests.first()) {
            (Some(_), Some(manifest)) if module_of(&signature.manifests).as_ref() == Ok(digest) => {
                Arc::new(manifest.clone().into_bytes())
            }
            _ => module.clone(),
        };
        bundle::check_names(&bundle, &signed)?;
        let signer = match self.keys.iter().find(|key| key.has_signed(&bundle, &signed)) {
            Some(key) => key.name.clone(),
            None if bundle.signing_certificate().is_some() => self.verify_keyless(&bundle, &signed)?,
            None => return Err(Rejection::UnknownKey),
        };
        self.verified.lock().insert(digest.clone());
        Ok(signer)
    }

    fn verify_keyless(&self, bundle: &Bundle, signed: &Arc<Vec<u8>>) -> Result<String, Rejection> {
        let verify = || self.verifier.verify(signed.as_slice(), bundle, &VerificationPolicy::any_identity());
        let verified =
            crypto::with_message(signed, verify).map_err(|error| Rejection::Unverified(error.to_string()))?;
        let issuer = verified.issuer().unwrap_or_default();
        let subject = verified.identity().map_or("", SubjectAltName::as_str);
        let is_trusted = self.identities.iter().any(|identity| identity.matches(issuer, subject));
        let signer = format!("{issuer}={subject}");
        if is_trusted { Ok(signer) } else { Err(Rejection::UnknownIdentity(signer)) }
    }
}

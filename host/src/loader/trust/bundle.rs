//! What a Sigstore bundle claims to sign, which takes no key to see.

use serde_json::Value;
use sigstore_verify::types::{Bundle, Sha256Hash, SignatureContent, Statement};

use super::{Rejection, crypto};
use crate::source::signature::COSIGN_PREDICATE;

const IN_TOTO: &str = "application/vnd.in-toto+json";

/// Reads a bundle that is a signature. An attestation is not one: a trusted key may also attest that a scan failed.
pub(super) fn parse(text: &str) -> Result<Bundle, Rejection> {
    crypto::install_provider();
    let text = text.trim_start_matches('\u{feff}');
    let bundle = Bundle::from_json(text).map_err(|error| match serde_json::from_str::<Value>(text) {
        Ok(json) if json.get("base64Signature").is_some() => Rejection::OldFormat,
        _ => Rejection::Malformed(error.to_string()),
    })?;
    match statement(&bundle)? {
        Some(statement) if statement.predicate_type != COSIGN_PREDICATE => {
            Err(Rejection::Attestation(statement.predicate_type))
        }
        _ => Ok(bundle),
    }
}

/// None for the plain signature of a file.
pub(super) fn statement(bundle: &Bundle) -> Result<Option<Statement>, Rejection> {
    let SignatureContent::DsseEnvelope(envelope) = &bundle.content else { return Ok(None) };
    if envelope.payload_type != IN_TOTO {
        return Err(Rejection::Attestation(envelope.payload_type.clone()));
    }
    let statement = serde_json::from_slice(envelope.payload.as_bytes());
    statement.map(Some).map_err(|error| Rejection::Malformed(error.to_string()))
}

/// Whether the bundle is a signature that names this module. It says nothing about who signed.
pub fn check_subject(text: &str, module: &[u8]) -> Result<(), Rejection> {
    check_names(&parse(text)?, module)
}

pub(super) fn check_names(bundle: &Bundle, signed: &[u8]) -> Result<(), Rejection> {
    let is_about = match (&bundle.content, statement(bundle)?) {
        (SignatureContent::MessageSignature(signature), _) => (signature.message_digest.as_ref())
            .is_none_or(|claim| crypto::has_hash(signed, claim.algorithm, claim.digest.as_bytes())),
        (_, statement) => {
            let hash: Sha256Hash = sigstore_verify::crypto::sha256(signed);
            statement.is_some_and(|statement| statement.matches_sha256(&hash))
        }
    };
    if is_about { Ok(()) } else { Err(Rejection::OtherModule) }
}

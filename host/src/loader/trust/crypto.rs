//! The Sigstore library's cryptography, on `ring`, which the host has for TLS.

use std::cell::RefCell;
use std::sync::Arc;

use ring::{digest, signature};
use sigstore_verify::crypto::{CryptoProvider, Error, HashContext, Result, SigningScheme, install_default_provider};
use sigstore_verify::types::HashAlgorithm;

thread_local! {
    static MESSAGE: RefCell<Option<Arc<Vec<u8>>>> = const { RefCell::new(None) };
}

/// Call this before any use of the library. A second call does nothing.
pub fn install_provider() {
    _ = install_default_provider(&Ring);
}

/// Runs `verify`, which may check signatures over `message`.
///
/// For a signed file the library passes on only its hash, and `ring` verifies only what it has hashed itself.
pub fn with_message<T>(message: &Arc<Vec<u8>>, verify: impl FnOnce() -> T) -> T {
    MESSAGE.set(Some(message.clone()));
    let result = verify();
    MESSAGE.set(None);
    result
}

#[derive(Debug)]
struct Ring;

struct Hash(digest::Context);

impl HashContext for Hash {
    fn update(&mut self, data: &[u8]) {
        self.0.update(data);
    }

    fn finalize(self: Box<Self>) -> Vec<u8> {
        self.0.finish().as_ref().into()
    }
}

impl CryptoProvider for Ring {
    fn hash(&self, algorithm: HashAlgorithm) -> Result<Box<dyn HashContext>> {
        Ok(Box::new(Hash(digest::Context::new(hash_algorithm(algorithm)?))))
    }

    fn verify_raw(&self, scheme: SigningScheme, key: &[u8], message: &[u8], signature: &[u8]) -> Result<()> {
        let key = signature::UnparsedPublicKey::new(signature_algorithm(scheme)?, key);
        key.verify(message, signature).map_err(|_| Error::SignatureInvalid { scheme })
    }

    fn verify_prehashed(&self, scheme: SigningScheme, key: &[u8], hash: &[u8], signature: &[u8]) -> Result<()> {
        let is_meant = |message: &Arc<Vec<u8>>| scheme.hash_algorithm().is_some_and(|it| has_hash(message, it, hash));
        let message = MESSAGE.with_borrow(Clone::clone).filter(is_meant).ok_or(Error::SignatureInvalid { scheme })?;
        self.verify_raw(scheme, key, &message, signature)
    }
}

pub fn has_hash(message: &[u8], algorithm: HashAlgorithm, hash: &[u8]) -> bool {
    hash_algorithm(algorithm).is_ok_and(|algorithm| digest::digest(algorithm, message).as_ref() == hash)
}

fn hash_algorithm(algorithm: HashAlgorithm) -> Result<&'static digest::Algorithm> {
    match algorithm {
        HashAlgorithm::Sha2256 => Ok(&digest::SHA256),
        HashAlgorithm::Sha2384 => Ok(&digest::SHA384),
        HashAlgorithm::Sha2512 => Ok(&digest::SHA512),
        _ => Err(Error::UnsupportedAlgorithm(algorithm.to_string())),
    }
}

fn signature_algorithm(scheme: SigningScheme) -> Result<&'static dyn signature::VerificationAlgorithm> {
    Ok(match scheme {
        SigningScheme::EcdsaP256Sha256 => &signature::ECDSA_P256_SHA256_ASN1,
        SigningScheme::EcdsaP256Sha384 => &signature::ECDSA_P256_SHA384_ASN1,
        SigningScheme::EcdsaP384Sha256 => &signature::ECDSA_P384_SHA256_ASN1,
        SigningScheme::EcdsaP384Sha384 => &signature::ECDSA_P384_SHA384_ASN1,
        SigningScheme::Ed25519 => &signature::ED25519,
        SigningScheme::RsaPkcs1Sha256 => &signature::RSA_PKCS1_2048_8192_SHA256,
        SigningScheme::RsaPkcs1Sha384 => &signature::RSA_PKCS1_2048_8192_SHA384,
        SigningScheme::RsaPkcs1Sha512 => &signature::RSA_PKCS1_2048_8192_SHA512,
        SigningScheme::RsaPssSha256 => &signature::RSA_PSS_2048_8192_SHA256,
        SigningScheme::RsaPssSha384 => &signature::RSA_PSS_2048_8192_SHA384,
        SigningScheme::RsaPssSha512 => &signature::RSA_PSS_2048_8192_SHA512,
        _ => return Err(Error::UnsupportedAlgorithm(scheme.name().into())),
    })
}

#[cfg(test)]
mod tests {
    use ring::rand::SystemRandom;
    use ring::signature::{ECDSA_P256_SHA256_ASN1_SIGNING as SIGNING, EcdsaKeyPair, KeyPair as _};

    use super::*;

    #[test]
    fn a_hash_verifies_only_as_that_of_the_message_which_was_signed() {
        let random = SystemRandom::new();
        let private = EcdsaKeyPair::generate_pkcs8(&SIGNING, &random).unwrap();
        let key = EcdsaKeyPair::from_pkcs8(&SIGNING, private.as_ref(), &random).unwrap();
        let [signed, other] = [b"signed".to_vec(), b"other".to_vec()].map(Arc::new);
        let signature = key.sign(&random, &signed).unwrap();
        let verifies = |hashed: &[u8]| {
            let (scheme, hash) = (SigningScheme::EcdsaP256Sha256, Ring.sha256(hashed));
            Ring.verify_prehashed(scheme, key.public_key().as_ref(), &hash, signature.as_ref()).is_ok()
        };
        assert!(with_message(&signed, || verifies(&signed)));
        assert!(!verifies(&signed));
        assert!(!with_message(&signed, || verifies(&other)));
        assert!(!with_message(&other, || verifies(&other)));
    }
}

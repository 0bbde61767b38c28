//! Finds a trusted signature of a module, in the cache or at its source, and keeps it for later loads.

use std::sync::Arc;

use futures::future::BoxFuture;
use oarlock_core::base::text::printable;
use oarlock_core::object::names::Digest;
use oarlock_core::plugin::status::NotReadyReason;

use super::Refusal;
use super::trust::{Rejection, Trust};
use crate::source::signature::Signature;
use crate::wasm::{Engine, SignatureKind};

/// How many rejected signatures a refusal describes.
const MAX_DESCRIBED: usize = 3;

/// The signatures that a module's source has. Nothing is read unless `read` is awaited.
pub(super) struct Offered<'a> {
    pub read: BoxFuture<'a, Result<Vec<Signature>, Refusal>>,
    /// How to add one there.
    pub advice: String,
    /// Whether the host is told when one is added. If not, a refusal is tried again.
    pub is_watched: bool,
}

/// The check of one module.
pub(super) struct Verification<'a> {
    pub engine: &'a Engine,
    pub trust: &'a Arc<Trust>,
    pub module: &'a Arc<Vec<u8>>,
    pub digest: &'a Digest,
    /// Whether the module was asked for by its digest, so that the source may have another by now.
    pub may_recall: bool,
}

impl Verification<'_> {
    pub async fn run(&self, offered: Offered<'_>) -> Result<(), Refusal> {
        let mut rejections = Vec::new();
        if self.may_recall {
            let is_trusted = self.first_trusted(self.cached().await, &mut rejections).await.is_some();
            if is_trusted || self.trust.has_verified(self.digest) {
                return Ok(());
            }
        }
        let signatures = match offered.read.await {
            Ok(signatures) => signatures,
            Err(refusal) if rejections.is_empty() => return Err(refusal),
            Err(refusal) => {
                let message = format!("in the cache, {}; at its source, {refusal}", describe(&rejections));
                return Err(Refusal { reason: NotReadyReason::UntrustedModule, message, ..refusal });
            }
        };
        if let Some(signature) = self.first_trusted(signatures, &mut rejections).await {
            self.keep(signature).await;
            return Ok(());
        }
        let message = format!("{}; {}", describe(&rejections), offered.advice);
        Err(Refusal { reason: NotReadyReason::UntrustedModule, message, is_transient: !offered.is_watched })
    }

    async fn first_trusted(&self, signatures: Vec<Signature>, rejections: &mut Vec<Rejection>) -> Option<Signature> {
        for signature in signatures {
            let (trust, module, digest) = (self.trust.clone(), self.module.clone(), self.digest.clone());
            let verify = move || trust.verify(&signature, &module, &digest).map(|signer| (signer, signature));
            let verified = tokio::task::spawn_blocking(verify).await;
            match verified.unwrap_or_else(|error| Err(Rejection::Malformed(error.to_string()))) {
                Ok((signer, signature)) => {
                    tracing::info!(digest = %self.digest, signer = %printable(&signer), "verified the signature");
                    return Some(signature);
                }
                Err(rejection) if rejections.contains(&rejection) => {}
                Err(rejection) => rejections.push(rejection),
            }
        }
        None
    }

    async fn cached(&self) -> Vec<Signature> {
        let of_file = super::cached_bundle(self.engine, self.digest).await.map(Signature::of_file);
        let of_artifact = self.engine.cache.signature(self.digest, SignatureKind::Artifact).await;
        of_file.into_iter().chain(of_artifact.and_then(|text| serde_json::from_str(&text).ok())).collect()
    }

    /// Only a verified signature is kept, so that no source can displace one with a worthless one.
    async fn keep(&self, signature: Signature) {
        let (kind, text) = if signature.manifests.is_empty() {
            (SignatureKind::File, signature.bundle)
        } else {
            (SignatureKind::Artifact, serde_json::json!(signature).to_string())
        };
        self.engine.cache.keep_signature(self.digest, kind, text).await;
    }
}

fn describe(rejections: &[Rejection]) -> String {
    if rejections.is_empty() {
        return "it is not signed, and this host runs only signed modules".into();
    }
    rejections.iter().take(MAX_DESCRIBED).map(ToString::to_string).collect::<Vec<_>>().join(", and ")
}

//! Gets a manifest's module from wherever it is, has it verified if the host requires signatures, and compiles it.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use oarlock_core::base::text::printable;
use oarlock_core::object::names::{Digest, Namespace};
use oarlock_core::plugin::module_source::{ConfigMapSource, ModuleSource, OciSource, Place};
use oarlock_core::plugin::status::NotReadyReason;

use super::Refusal;
use super::signatures::{Offered, Verification};
use super::trust::Trust;
use crate::cluster::Cluster;
use crate::source::registry::Artifact;
use crate::source::signature::{Signature, bundle_path, read_bundle};
use crate::source::{Origin, config_map};
use crate::wasm::{Engine, LoadedModule};

const MAX_REGISTRY_TIME: Duration = Duration::from_mins(5);

/// The clients with which modules are fetched. `namespace` is the host's, which holds their ConfigMaps and pull
/// secrets.
#[derive(Clone, Copy)]
pub struct Loader<'a> {
    pub engine: &'a Engine,
    pub cluster: &'a Cluster,
    pub namespace: &'a Namespace,
    /// None if any module may run.
    pub trust: Option<&'a Arc<Trust>>,
}

/// Fetches and compiles a module. If `digest` is given, by an earlier [`resolve`] or run, it overrides `source.digest`.
pub async fn module(
    loader: Loader<'_>,
    source: &ModuleSource,
    origin: &Origin,
    digest: Option<&Digest>,
) -> Result<LoadedModule, Refusal> {
    let (engine, pinned) = (loader.engine, digest.or(source.digest.as_ref()));
    let place = source.place().map_err(|problem| Refusal::permanent(NotReadyReason::InvalidSpec, problem))?;
    let module = match (place, origin) {
        (Place::Path(relative), Origin::File { path, .. }) => {
            // The cache keeps a copy, because the next version overwrites the file.
            let path = path.with_file_name("").join(relative);
            let opened = cached_or_fetched(loader, digest, pinned, super::read(&path), beside_file(&path)).await;
            return opened.map_err(|refusal| refusal.of(path.display()).of("spec.module"));
        }
        (Place::Path(_), Origin::Resource { .. }) => {
            let problem = "spec.module.path: that works only in a plugin folder; use oci or configMap";
            return Err(Refusal::permanent(NotReadyReason::InvalidSpec, problem.into()));
        }
        (Place::ConfigMap(source), _) => {
            let read = async {
                let stored = config_map::read(loader.cluster, loader.namespace, source).await;
                let unzipped = config_map::unzip(stored.map_err(unavailable)?).await;
                unzipped.map_err(|why| Refusal::permanent(NotReadyReason::InvalidModule, why))
            };
            cached_or_fetched(loader, digest, pinned, read, in_config_map(loader, source)).await
        }
        (Place::Oci(oci), _) => {
            let digest = match digest {
                Some(digest) => digest.clone(),
                None => resolve(loader, oci, pinned).await?,
            };
            let pull = ask(loader, oci, async |artifact| artifact.pull(&digest).await);
            let signatures = in_registry(loader, oci, &digest);
            let module = cached_or_fetched(loader, Some(&digest), Some(&digest), pull, signatures).await;
            if module.is_ok() {
                engine.cache.keep_resolved(&oci.reference, &digest).await;
            }
            module
        }
    };
    module.map_err(|refusal| refusal.of(place).of("spec.module"))
}

/// The module with the `known` digest if this host has it, and otherwise what `fetch` gives.
async fn cached_or_fetched(
    Loader { engine, trust, .. }: Loader<'_>,
    known: Option<&Digest>,
    pinned: Option<&Digest>,
    fetch: impl Future<Output = Result<Vec<u8>, Refusal>>,
    signatures: Offered<'_>,
) -> Result<LoadedModule, Refusal> {
    let mut cached = None;
    if let Some(digest) = known {
        cached = engine.cache.module(digest).await;
        let may_share = cached.is_none() && trust.is_none_or(|trust| trust.has_verified(digest));
        if let Some(module) = engine.loaded(digest).filter(|_| may_share) {
            return Ok(module);
        }
    }
    let is_fetched = cached.is_none();
    let bytes = Arc::new(if let Some(bytes) = cached { bytes } else { fetch.await? });
    let digest = super::digest_of(&bytes, pinned).await?;
    if let Some(trust) = trust {
        let verification = Verification { engine, trust, module: &bytes, digest: &digest, may_recall: known.is_some() };
        if let Err(refusal) = verification.run(signatures).await {
            // Each look for a new signature would otherwise download the module again.
            if is_fetched && refusal.is_transient {
                engine.keep(&digest, bytes).await;
            }
            return Err(refusal);
        }
    }
    let module = super::compile_as(engine, &digest, &bytes).await?;
    if is_fetched {
        engine.keep(&digest, bytes).await;
    }
    Ok(module)
}

fn beside_file(module: &Path) -> Offered<'_> {
    let advice = format!("sign it with `cosign sign-blob`, and put the bundle at {}", bundle_path(module).display());
    let module = module.to_owned();
    let read = async {
        let read = tokio::task::spawn_blocking(move || read_bundle(&module)).await;
        let bundle = read.unwrap_or_else(|error| Err(error.to_string()));
        let bundle = bundle.map_err(|problem| Refusal::permanent(NotReadyReason::UntrustedModule, problem))?;
        Ok(bundle.into_iter().map(Signature::of_file).collect())
    };
    Offered { read: Box::pin(read), advice, is_watched: true }
}

fn in_config_map<'a>(loader: Loader<'a>, source: &'a ConfigMapSource) -> Offered<'a> {
    let key = config_map::bundle_key(&source.key);
    let advice = format!("sign it with `cosign sign-blob`, and add it again or put the bundle under the key {key:?}");
    let read = async move {
        let bundle = config_map::read_bundle(loader.cluster, loader.namespace, source).await;
        Ok(bundle.map_err(unreadable_signature)?.into_iter().map(Signature::of_file).collect())
    };
    Offered { read: Box::pin(read), advice, is_watched: true }
}

fn in_registry<'a>(loader: Loader<'a>, oci: &'a OciSource, digest: &'a Digest) -> Offered<'a> {
    let advice = "sign the artifact with `cosign sign` of cosign 3, or push the module with its bundle".into();
    let read = async move {
        let signatures = ask(loader, oci, async |artifact| artifact.signatures(digest).await).await;
        signatures.map_err(|refusal| unreadable_signature(refusal.message))
    };
    Offered { read: Box::pin(read), advice, is_watched: false }
}

fn unreadable_signature(problem: impl Display) -> Refusal {
    Refusal::transient(NotReadyReason::UntrustedModule, format!("can't read its signature: {problem}"))
}

/// Like [`resolve`], but if the registry fails, returns the reference's last digest, provided that module is cached.
///
/// Use this only if the plugin is not running. A running plugin can wait for the registry, and so miss no new version.
pub async fn resolve_or_recall(
    loader: Loader<'_>,
    oci: &OciSource,
    pinned: Option<&Digest>,
) -> Result<Digest, Refusal> {
    let refusal = match resolve(loader, oci, pinned).await {
        Err(refusal) if refusal.reason == NotReadyReason::ModuleUnavailable => refusal,
        answer => return answer,
    };
    let cache = &loader.engine.cache;
    match cache.resolved(&oci.reference).await.map(|last| pinned.cloned().unwrap_or(last)) {
        Some(digest) if cache.module(&digest).await.is_some() => {
            tracing::warn!(%digest, "using the cached module: {}", printable(&refusal.message));
            Ok(digest)
        }
        _ => Err(refusal),
    }
}

/// The digest of the module that a reference leads to now, if that is the `pinned` one.
///
/// The cache answers instead if the reference has a digest, or last resolved to the pinned one.
pub async fn resolve(loader: Loader<'_>, oci: &OciSource, pinned: Option<&Digest>) -> Result<Digest, Refusal> {
    let is_final = |last: &Digest| pinned.map_or(oci.reference.contains('@'), |pinned| pinned == last);
    if let Some(digest) = loader.engine.cache.resolved(&oci.reference).await.filter(is_final) {
        return Ok(digest);
    }
    let resolve = async {
        let digest = ask(loader, oci, async |artifact| artifact.resolve().await).await?;
        // A mismatch is transient, because the tag may be about to move.
        super::check_digest(&digest, pinned).map_err(|Refusal { reason, message, .. }| {
            Refusal::transient(reason, format!("{message}, which is that of the .wasm file and not of the artifact"))
        })?;
        Ok(digest)
    };
    resolve.await.map_err(|refusal: Refusal| refusal.of(&oci.reference).of("spec.module"))
}

async fn ask<T>(
    loader: Loader<'_>,
    oci: &OciSource,
    request: impl AsyncFnOnce(Artifact) -> Result<T, String>,
) -> Result<T, Refusal> {
    let address = oci.reference.parse().map_err(|problem| Refusal::permanent(NotReadyReason::InvalidSpec, problem))?;
    let exchange = async { request(Artifact::of(address, oci, loader.cluster, loader.namespace).await?).await };
    let timely = tokio::time::timeout(MAX_REGISTRY_TIME, exchange).await;
    timely.unwrap_or_else(|_| Err(format!("the registry took over {MAX_REGISTRY_TIME:?}"))).map_err(unavailable)
}

fn unavailable(problem: String) -> Refusal {
    Refusal::transient(NotReadyReason::ModuleUnavailable, problem)
}

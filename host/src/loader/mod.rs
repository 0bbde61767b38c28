//! Loads a plugin's module: fetches, verifies and compiles it, calls its `describe`, and checks the result against the
//! manifest.

mod describe;
pub mod obtain;
#[cfg(test)]
mod obtain_tests;
mod refusal;
mod signatures;
pub mod trust;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

pub use describe::{DescribeError, UnitSpecError, inspect, prepare, unit_specs};
use oarlock_core::object::names::Digest;
use oarlock_core::plugin::descriptor::KindUse;
use oarlock_core::plugin::grants::{Need, check_covered};
use oarlock_core::plugin::manifest::Manifest;
use oarlock_core::plugin::status::NotReadyReason;
use oarlock_core::plugin::unit_spec::UnitSpec;
use oarlock_core::plugin::webhook::{Webhook, check_granted};
pub use refusal::Refusal;

use crate::source::read_module;
use crate::wasm::{CompileError, Engine, LoadedModule, SignatureKind};

pub fn check_limits(engine: &Engine, manifest: &Manifest) -> Result<(), Refusal> {
    let (memory, total) = (manifest.spec.limits.memory, engine.options.guest_memory);
    if memory.0 <= total.0 / 2 {
        return Ok(());
    }
    let message = format!(
        "spec.limits.memory: {memory} is more than half of the {total} for all guests; lower it, or raise --guest-memory"
    );
    Err(Refusal::permanent(NotReadyReason::InvalidSpec, message))
}

/// The plugin's units, if the manifest grants all that the module asks for.
pub async fn load(engine: &Engine, manifest: &Manifest, module: &LoadedModule) -> Result<Vec<UnitSpec>, Refusal> {
    let units = unit_specs(engine, module, manifest).await?;
    check_covered(&manifest.spec.grants, &needs(&units))
        .and_then(|()| check_granted(&manifest.spec.webhooks, webhooks(&units)))
        .map_err(|lack| Refusal::permanent(NotReadyReason::NotGranted, lack))?;
    Ok(units)
}

pub fn needs(units: &[UnitSpec]) -> BTreeSet<Need<'_>> {
    units.iter().flat_map(|unit| &unit.kinds).flat_map(KindUse::needs).collect()
}

pub fn webhooks(units: &[UnitSpec]) -> impl Iterator<Item = &Webhook> {
    units.iter().flat_map(|unit| &unit.webhooks)
}

/// Reads and compiles a module. A refusal starts with its path.
pub async fn open(engine: &Engine, path: &Path, pinned: Option<&Digest>) -> Result<LoadedModule, Refusal> {
    let open = async { compile(engine, read(path).await?, pinned).await };
    open.await.map_err(|refusal| refusal.of(path.display()))
}

async fn read(path: &Path) -> Result<Vec<u8>, Refusal> {
    let file = path.to_owned();
    let read = tokio::task::spawn_blocking(move || read_module(&file)).await;
    read.unwrap_or_else(|error| Err(error.into())).map_err(|error| {
        let problem = match error.kind() {
            std::io::ErrorKind::NotFound => "there is no such file; check the path".into(),
            _ => format!("can't read it: {error}"),
        };
        Refusal::permanent(NotReadyReason::ModuleUnavailable, problem)
    })
}

pub async fn compile(
    engine: &Engine,
    bytes: impl Into<Arc<Vec<u8>>>,
    pinned: Option<&Digest>,
) -> Result<LoadedModule, Refusal> {
    let bytes = bytes.into();
    compile_as(engine, &digest_of(&bytes, pinned).await?, &bytes).await
}

async fn digest_of(bytes: &Arc<Vec<u8>>, pinned: Option<&Digest>) -> Result<Digest, Refusal> {
    let bytes = bytes.clone();
    let hashed = tokio::task::spawn_blocking(move || Digest::of(&bytes)).await;
    let digest = hashed.map_err(|error| Refusal::transient(NotReadyReason::ModuleUnavailable, error.to_string()))?;
    check_digest(&digest, pinned).map(|()| digest)
}

async fn compile_as(engine: &Engine, digest: &Digest, bytes: &[u8]) -> Result<LoadedModule, Refusal> {
    engine.load(digest, bytes).await.map_err(|error| Refusal {
        is_transient: matches!(error, CompileError::Host(_) | CompileError::NoExec | CompileError::TooSlow(_)),
        ..Refusal::permanent(NotReadyReason::InvalidModule, error.to_string())
    })
}

/// The bundle that was beside this module when a host that requires signatures last verified it.
pub async fn cached_bundle(engine: &Engine, digest: &Digest) -> Option<String> {
    engine.cache.signature(digest, SignatureKind::File).await
}

pub fn check_digest(digest: &Digest, pinned: Option<&Digest>) -> Result<(), Refusal> {
    let Some(pinned) = pinned.filter(|pinned| *pinned != digest) else { return Ok(()) };
    let message = format!("its digest is {digest}, not the pinned {pinned}; restore the module, or update the digest");
    Err(Refusal::permanent(NotReadyReason::DigestMismatch, message))
}

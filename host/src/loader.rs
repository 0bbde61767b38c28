//! Compiles a module, has it describe itself, and checks it against its manifest.

use std::path::Path;

use oarlock_core::blueprint::{Blueprint, outline};
use oarlock_core::descriptor::{DescribeRequest, Descriptor, KindUse};
use oarlock_core::grants::check_covered;
use oarlock_core::manifest::Manifest;
use oarlock_core::names::{Digest, UnitId};
use oarlock_core::size::Size;
use oarlock_core::text::shorten;

use crate::source::read_module;
use crate::wasm::{CompileError, Engine, LoadedModule};

const MOST_MESSAGE: usize = 2000;

/// Why a plugin can't run. It names the place in the manifest and the cure, but not the manifest's file.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub message: String,
    /// The cause lies with the host, and may pass.
    pub may_pass: bool,
}

impl From<String> for Refusal {
    fn from(message: String) -> Self {
        Self { message, may_pass: false }
    }
}

/// A plugin that passed every check that needs no cluster.
pub struct Loaded {
    pub module: LoadedModule,
    pub units: Vec<Blueprint>,
}

pub async fn load(engine: &Engine, manifest: &Manifest, module_path: &Path) -> Result<Loaded, Refusal> {
    let (memory, total) = (manifest.spec.limits.memory, engine.options.guest_memory);
    if memory.0 > total.0 / 2 {
        let message = format!(
            "spec.limits.memory: {memory} is more than half of the {total} for all guests; lower it, or raise --guest-memory"
        );
        return Err(message.into());
    }
    let module = open(engine, module_path, manifest.spec.module.digest.as_ref())
        .await
        .map_err(|refusal| Refusal { message: format!("spec.module: {refusal}"), ..refusal })?;
    let units = blueprints(engine, &module, manifest).await?;
    let needs = units.iter().flat_map(|unit| &unit.kinds).flat_map(KindUse::needs).collect();
    check_covered(&manifest.spec.grants, &needs)?;
    Ok(Loaded { module, units })
}

/// Reads and compiles a module. A refusal starts with its path.
pub async fn open(engine: &Engine, path: &Path, pinned: Option<&Digest>) -> Result<LoadedModule, Refusal> {
    let refuse = |problem: String| Refusal::from(format!("{}: {problem}", path.display()));
    let file = path.to_owned();
    let read = tokio::task::spawn_blocking(move || read_module(&file).map(|bytes| (Digest::of(&bytes), bytes))).await;
    let (digest, bytes) = read.unwrap_or_else(|error| Err(error.into())).map_err(|error| match error.kind() {
        std::io::ErrorKind::NotFound => refuse("there is no such file; check the path".into()),
        _ => refuse(format!("can't read it: {error}")),
    })?;
    if let Some(pinned) = pinned.filter(|pinned| **pinned != digest) {
        return Err(refuse(format!(
            "its digest is {digest}, not the pinned {pinned}; restore the module, or update the digest"
        )));
    }
    let loaded = engine.load(&digest, bytes).await;
    loaded.map_err(|error| Refusal { may_pass: matches!(error, CompileError::Host(_)), ..refuse(error.to_string()) })
}

/// The units that a module makes of a manifest's classes and config. Grants are not looked at.
pub async fn blueprints(engine: &Engine, module: &LoadedModule, manifest: &Manifest) -> Result<Vec<Blueprint>, String> {
    // Not charged to a unit, whose hung reconciles would then keep their own cure from loading.
    let payer = UnitId::loading(&manifest.metadata.name);
    let describe = async |request: DescribeRequest<'_>| {
        describe(engine, module, &payer, manifest.spec.limits.memory, &request).await
    };
    let bare = describe(DescribeRequest::new(None, None)).await.map_err(|problem| format!("spec.module: {problem}"))?;
    let mut units = Vec::new();
    for unit in outline(manifest, &bare)? {
        let descriptor = describe(DescribeRequest::new(Some(&unit.config), unit.id.class.as_ref())).await;
        let descriptor = descriptor.map_err(|problem| format!("{}: {problem}", unit.place))?;
        units.push(unit.complete(descriptor)?);
    }
    Ok(units)
}

/// What a module says with no manifest at all.
pub async fn inspect(engine: &Engine, module: &LoadedModule) -> Result<Descriptor, String> {
    // Enough for any language's runtime to start.
    let (payer, memory) = (UnitId::loading(&"inspect".parse()?), Size::mebibytes(512));
    describe(engine, module, &payer, memory, &DescribeRequest::new(None, None)).await
}

async fn describe(
    engine: &Engine,
    module: &LoadedModule,
    payer: &UnitId,
    memory: Size,
    request: &DescribeRequest<'_>,
) -> Result<Descriptor, String> {
    let (has_config, request) = (request.config.is_some(), serde_json::json!(request).to_string());
    let (module, memory) = (module.clone(), engine.reserve(payer, memory).await);
    let problem = match engine.cpu_share().run(async move { module.describe(request, &memory).await }).await {
        Ok(Ok(json)) => match Descriptor::parse(&json) {
            Ok(descriptor) => return Ok(descriptor),
            Err(problem) => format!("the module describes itself wrongly, or needs a newer host: {problem}"),
        },
        Ok(Err(objection)) if has_config => format!("the module rejects this config: {objection}"),
        Ok(Err(objection)) => format!("the module must describe itself with no config, but says: {objection}"),
        Err(fault) => format!("while describing itself, {fault}"),
    };
    Err(shorten(&problem, MOST_MESSAGE).into_owned())
}

//! Calls a module's `describe`, and turns the answers into the specs of its units.

use std::fmt;

use oarlock_core::base::size::Size;
use oarlock_core::base::text::shorten;
use oarlock_core::object::names::UnitId;
use oarlock_core::plugin::descriptor::{Controller, DescribeRequest, Descriptor};
use oarlock_core::plugin::manifest::Manifest;
use oarlock_core::plugin::status::NotReadyReason;
use oarlock_core::plugin::unit_spec::{ClassError, UnitSpec, link_siblings, unit_configs};

use super::Refusal;
use crate::wasm::{Engine, Fault, LoadedModule};

const MAX_MESSAGE: usize = 2000;

/// Why one call of `describe` gave no descriptor.
#[derive(Debug, thiserror::Error)]
pub enum DescribeError {
    InvalidDescriptor(String),
    RejectsConfig(String),
    NeedsConfig(String),
    Fault(Fault),
}

impl fmt::Display for DescribeError {
    /// The text is shortened, because most of it comes from the module.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match self {
            Self::InvalidDescriptor(why) => {
                format!("the module describes itself wrongly, or needs a newer host: {why}")
            }
            Self::RejectsConfig(why) => format!("the module rejects this config: {why}"),
            Self::NeedsConfig(why) => format!("the module must describe itself with no config, but says: {why}"),
            Self::Fault(fault) => format!("while describing itself, {fault}"),
        };
        f.write_str(&shorten(&text, MAX_MESSAGE))
    }
}

/// Why a module and a manifest make no units. Each message starts with the manifest's field that is at fault.
#[derive(Debug, thiserror::Error)]
pub enum UnitSpecError {
    /// `describe` failed with no config, so no edit of the config would help.
    #[error("spec.module: {0}")]
    Module(DescribeError),
    #[error(transparent)]
    Classes(#[from] ClassError),
    /// `describe` failed with the config that the manifest has at `place`.
    #[error("{place}: {error}")]
    Config { place: String, error: DescribeError },
    #[error("{0}")]
    NoController(String),
}

impl From<UnitSpecError> for Refusal {
    fn from(error: UnitSpecError) -> Self {
        let reason = match error {
            UnitSpecError::Module(_) => NotReadyReason::InvalidModule,
            _ => NotReadyReason::InvalidSpec,
        };
        Self::permanent(reason, error.to_string())
    }
}

/// The units that a module runs for a manifest's classes and config. This does not check the grants.
pub async fn unit_specs(
    engine: &Engine,
    module: &LoadedModule,
    manifest: &Manifest,
) -> Result<Vec<UnitSpec>, UnitSpecError> {
    // The memory is not charged to a running unit, whose hung reconciles could then keep a fixed version from loading.
    let charged_to = UnitId::loading(&manifest.metadata.name);
    let describe = async |request: DescribeRequest<'_>| {
        describe(engine, module, &charged_to, manifest.spec.limits.memory, &request).await
    };
    let bare = describe(DescribeRequest::new(None, None)).await.map_err(UnitSpecError::Module)?;
    let mut units = Vec::new();
    for unit in unit_configs(manifest, &bare)? {
        let descriptor = describe(DescribeRequest::new(Some(&unit.config), unit.id.class.as_ref())).await;
        let descriptor = descriptor.map_err(|error| UnitSpecError::Config { place: unit.place.clone(), error })?;
        units.push(unit.complete(descriptor).map_err(UnitSpecError::NoController)?);
    }
    link_siblings(&mut units);
    Ok(units)
}

/// The module's descriptor when it is given no config and no class.
pub async fn inspect(engine: &Engine, module: &LoadedModule) -> Result<Descriptor, DescribeError> {
    let charged_to = UnitId::loading(&"inspect".parse().expect("a valid plugin name"));
    // Enough for any language's runtime to start.
    let memory = Size::mebibytes(512);
    describe(engine, module, &charged_to, memory, &DescribeRequest::new(None, None)).await
}

async fn describe(
    engine: &Engine,
    module: &LoadedModule,
    charged_to: &UnitId,
    memory: Size,
    request: &DescribeRequest<'_>,
) -> Result<Descriptor, DescribeError> {
    let has_config = request.config.is_some();
    let (exports_webhooks, exports_events) = (module.exports_webhooks(), module.exports_events());
    let (module, memory) = (module.configured(request), engine.reserve(charged_to, memory).await);
    match engine.cpu_share().run(true, async move { module.describe(&memory).await }).await {
        Ok(Ok(json)) => match Descriptor::parse(&json) {
            Ok(descriptor) if !descriptor.webhooks.is_empty() && !exports_webhooks => {
                Err(DescribeError::InvalidDescriptor(
                    "it lists webhooks, but is not built for the world module-with-webhooks".into(),
                ))
            }
            Ok(descriptor) if descriptor.controllers.iter().any(Controller::maps_events) && !exports_events => {
                Err(DescribeError::InvalidDescriptor(
                    "a controller lists watches, but it is not built for the world module-with-events".into(),
                ))
            }
            parsed => parsed.map_err(DescribeError::InvalidDescriptor),
        },
        Ok(Err(why)) if has_config => Err(DescribeError::RejectsConfig(why)),
        Ok(Err(why)) => Err(DescribeError::NeedsConfig(why)),
        Err(fault) => Err(DescribeError::Fault(fault)),
    }
}

/// For a host that is about to run these units.
pub async fn prepare(
    engine: &Engine,
    module: &LoadedModule,
    manifest: &Manifest,
    units: &[UnitSpec],
) -> Result<(), Refusal> {
    let memory = engine.reserve(&UnitId::loading(&manifest.metadata.name), manifest.spec.limits.memory).await;
    let (module, configs) =
        (module.clone(), units.iter().map(|unit| (unit.config.clone(), unit.id.class.clone())).collect::<Vec<_>>());
    let prepare = async move {
        let requests: Vec<_> =
            configs.iter().map(|(config, class)| DescribeRequest::new(Some(config), class.as_ref())).collect();
        module.prepare(&requests, &memory).await
    };
    let prepared = engine.cpu_share().run(true, prepare).await;
    prepared.map_err(|fault| {
        Refusal::transient(
            NotReadyReason::InvalidModule,
            format!("spec.module: {}", shorten(&fault.to_string(), MAX_MESSAGE)),
        )
    })
}

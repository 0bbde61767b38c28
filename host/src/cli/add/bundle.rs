//! Makes the objects that put one module into a cluster.

use std::io::Read as _;
use std::path::Path;

use anyhow::{Context as _, ensure};
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use flate2::Compression;
use flate2::read::GzEncoder;
use oarlock_core::base::size::Size;
use oarlock_core::object::kind::Resource;
use oarlock_core::object::names::{ObjectName, PLUGIN_LABEL};
use oarlock_core::plugin::manifest::Manifest;
use oarlock_core::plugin::module_source::{ConfigMapSource, ModuleSource};
use oarlock_core::plugin::webhook::Webhook;
use oarlock_core::webhook::endpoint::Endpoint;
use oarlock_core::webhook::storage::add_conversion;
use serde_json::{Value, json};

use super::{Add, Addition};
use crate::cli::install::{Bundle, cluster_scoped};
use crate::loader;
use crate::source::config_map::bundle_key;
use crate::source::read_module;
use crate::source::signature::MAX_BUNDLE;

const KEY: &str = "module.wasm.gz";
const MAX_CONFIG_MAP: Size = Size::mebibytes(1);
/// etcd keeps up to three versions of a plugin, and has 2 GiB by default.
const MAX_ZIPPED: Size = Size::mebibytes(32);

/// The module as config maps hold it. One that is too large is refused before it has all been zipped.
pub fn zip(file: &Path) -> anyhow::Result<Vec<u8>> {
    let bytes = read_module(file).with_context(|| format!("can't read {}", file.display()))?;
    let mut zipped = Vec::new();
    GzEncoder::new(&bytes[..], Compression::best()).take(MAX_ZIPPED.0 + 1).read_to_end(&mut zipped)?;
    ensure!(
        zipped.len() <= MAX_ZIPPED.as_usize(),
        "even zipped, {} is more than the {MAX_ZIPPED} that may go into ConfigMaps; publish it with `oarlock push`",
        file.display(),
    );
    Ok(zipped)
}

/// The first part always leaves room for a signature, so that signing a module later changes no part.
fn split(zipped: &[u8]) -> Vec<&[u8]> {
    let (first, rest) = zipped.split_at(zipped.len().min(MAX_CONFIG_MAP.as_usize() - MAX_BUNDLE.as_usize()));
    [first].into_iter().chain(rest.chunks(MAX_CONFIG_MAP.as_usize())).collect()
}

pub async fn of(
    command: &Add,
    addition: &Addition,
    zipped: &[u8],
    mut manifest: Manifest,
    served: &[Resource],
) -> anyhow::Result<Bundle> {
    let Addition { engine, module, signature, name, .. } = addition;
    let (parts, first) = (split(zipped), format!("{name}-{}", module.digest.short()));
    let holder = |name: String| name.parse::<ObjectName>().map_err(anyhow::Error::msg);
    let rest = (2..=parts.len()).map(|number| holder(format!("{first}-{number}"))).collect::<Result<_, _>>()?;
    let source = ConfigMapSource { name: holder(first)?, key: KEY.into(), rest };
    let config_map = |(holder, part): (&ObjectName, &[u8])| {
        json!({
            "apiVersion": "v1", "kind": "ConfigMap",
            "metadata": {
                "namespace": command.account.namespace, "name": holder, "labels": {PLUGIN_LABEL: name},
                // A client-side apply would repeat the module in an annotation, where it may not fit.
                "annotations": {"argocd.argoproj.io/sync-options": "ServerSideApply=true"},
            },
            "binaryData": {KEY: BASE64_STANDARD.encode(part)},
        })
    };
    let mut config_maps: Vec<Value> = source.names().zip(parts).map(config_map).collect();
    if let Some(signature) = signature {
        config_maps[0]["binaryData"][bundle_key(KEY)] = json!(BASE64_STANDARD.encode(signature));
    }
    manifest.spec.module =
        ModuleSource { config_map: Some(source), digest: Some(module.digest.clone()), ..ModuleSource::default() };

    let webhooks: Vec<Webhook> =
        loader::webhooks(&loader::unit_specs(engine, module, &manifest).await?).cloned().collect();
    let mut crds = loader::inspect(engine, module).await?.crds;
    for crd in &mut crds {
        add_conversion(crd, &webhooks, &Endpoint::Service(command.account.namespace.clone()), None);
        crd["metadata"]["labels"][PLUGIN_LABEL] = json!(name);
    }
    let cluster_scoped = cluster_scoped(&crds, served);
    if command.skip_crds {
        crds.clear();
    }
    let roles = command.account.roles(&manifest, cluster_scoped).map_err(anyhow::Error::msg)?;
    Ok(Bundle { webhooks, crds, ..Bundle::of(manifest, config_maps.into_iter().chain(roles).collect()) })
}

//! A registry's manifests and indexes, and the module that they lead to.

use oarlock_core::object::names::Digest;
use serde::Deserialize;
use serde_json::{Value, json};

use super::transport::RegistryError;
use crate::source::MAX_MODULE;

pub const LAYER: &str = "application/wasm";
pub const TITLE: &str = "org.opencontainers.image.title";

/// An artifact's manifest, or an index of them.
#[derive(Deserialize)]
pub struct Manifest {
    pub layers: Option<Vec<Descriptor>>,
    pub manifests: Option<Vec<Descriptor>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    #[serde(default)]
    pub media_type: String,
    pub artifact_type: Option<String>,
    pub digest: String,
    pub size: u64,
    #[serde(default)]
    pub annotations: Value,
    platform: Option<Value>,
}

impl Descriptor {
    /// `oras push` gives a file a media type only if it is told one.
    fn is_module(&self) -> bool {
        let title = self.annotations[TITLE].as_str();
        self.media_type == LAYER || title.is_some_and(|title| title.rsplit('.').next() == Some("wasm"))
    }

    fn is_for_wasm(&self) -> bool {
        self.platform.as_ref().is_none_or(|platform| platform["architecture"] == "wasm")
    }
}

impl Manifest {
    pub fn parse(text: &str) -> Result<Self, RegistryError> {
        serde_json::from_str(text).map_err(|_| RegistryError::Invalid("manifest"))
    }

    /// The digest of the module's manifest, if this is an index.
    pub fn entry(&self) -> Result<Option<Digest>, String> {
        let Some(entries) = &self.manifests else { return Ok(None) };
        let entry = entries.iter().find(|entry| entry.is_for_wasm()).ok_or("its index has no entry for wasm")?;
        entry.digest.parse().map(Some)
    }

    fn module(&self) -> Result<Digest, String> {
        match self.layers.iter().flatten().filter(|layer| layer.is_module()).collect::<Vec<_>>()[..] {
            [layer] if layer.size > MAX_MODULE.0 => {
                Err(format!("it has {} bytes, and the limit is {MAX_MODULE}", layer.size))
            }
            [layer] => layer.digest.parse(),
            ref layers => Err(format!(
                "it has {} layers of the type {LAYER}, not one; publish it with `oarlock push`",
                layers.len()
            )),
        }
    }
}

/// The module that a manifest names, or that an index and the manifest which it lists do.
pub fn module_of(manifests: &[String]) -> Result<Digest, String> {
    match manifests {
        [manifest] => Manifest::parse(manifest)?.module(),
        [index, manifest] if Manifest::parse(index)?.entry()? == Some(Digest::of(manifest.as_bytes())) => {
            Manifest::parse(manifest)?.module()
        }
        _ => Err("its index does not list its manifest".into()),
    }
}

pub fn descriptor(media_type: &str, bytes: &[u8]) -> Value {
    json!({"digest": Digest::of(bytes), "mediaType": media_type, "size": bytes.len()})
}

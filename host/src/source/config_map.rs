//! Modules in config maps of the host's namespace.

use std::io::Read as _;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use oarlock_core::object::kind::Resource;
use oarlock_core::object::names::Namespace;
use oarlock_core::object::{Extent, Id, Version};
use oarlock_core::plugin::module_source::ConfigMapSource;

use super::MAX_MODULE;
use super::signature::{BUNDLE_SUFFIX, MAX_BUNDLE};
use crate::cache::{Caches, Condition, Subscription};
use crate::cluster::{Cluster, Query};

const GZIP: &[u8] = &[0x1f, 0x8b];

pub fn resource() -> Resource {
    Resource::regular("v1", "ConfigMap", true)
}

pub async fn read(cluster: &Cluster, namespace: &Namespace, source: &ConfigMapSource) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    for name in source.names() {
        let found = cluster.find(resource().object_path(&Id::new(namespace.as_str(), name.as_str()), "")).await;
        let part = found.map_err(|error| format!("can't read it: {error}")).and_then(|object| {
            stored(&object.ok_or_else(|| format!("there is none in the host's namespace, {namespace}"))?, &source.key)
        });
        bytes.extend(part.map_err(|why| if *name == source.name { why } else { format!("its part {name}: {why}") })?);
        if bytes.len() > MAX_MODULE.as_usize() {
            return Err(format!("its parts have more than the limit of {MAX_MODULE}"));
        }
    }
    Ok(bytes)
}

/// The key of the bundle for the module under `key`. What is signed is the module, not its zipped form.
pub fn bundle_key(key: &str) -> String {
    format!("{}{BUNDLE_SUFFIX}", key.strip_suffix(".gz").unwrap_or(key))
}

/// The bundle in the first of a module's config maps, as text or as binary data.
pub async fn read_bundle(
    cluster: &Cluster,
    namespace: &Namespace,
    source: &ConfigMapSource,
) -> Result<Option<String>, String> {
    let found = cluster.find(resource().object_path(&Id::new(namespace.as_str(), source.name.as_str()), "")).await;
    let (object, key) = (found.map_err(|error| error.to_string())?.unwrap_or_default(), bundle_key(&source.key));
    let bytes = match object["data"][&key].as_str() {
        Some(text) => text.into(),
        None if object["binaryData"][&key].is_string() => stored(&object, &key)?,
        None => return Ok(None),
    };
    if bytes.len() > MAX_BUNDLE.as_usize() {
        return Err(format!("its key {key:?} has {} bytes, and the limit is {MAX_BUNDLE}", bytes.len()));
    }
    String::from_utf8(bytes).map(Some).map_err(|_| format!("its key {key:?} is not UTF-8 text; save it as UTF-8"))
}

/// The bytes under one key of a config map.
pub fn stored(object: &serde_json::Value, key: &str) -> Result<Vec<u8>, String> {
    if object["data"][key].is_string() {
        return Err(format!("its key {key:?} is text, under data; a module belongs under binaryData"));
    }
    let Some(text) = object["binaryData"][key].as_str() else {
        let keys: Vec<_> = object["binaryData"].as_object().into_iter().flat_map(|all| all.keys()).collect();
        return Err(format!("its binaryData has no key {key:?}, but has {keys:?}"));
    };
    BASE64_STANDARD.decode(text).map_err(|error| error.to_string())
}

/// Unzips gzip, and returns any other bytes unchanged.
pub async fn unzip(bytes: Vec<u8>) -> Result<Vec<u8>, String> {
    if !bytes.starts_with(GZIP) {
        return Ok(bytes);
    }
    let unzip = move || {
        let mut module = Vec::new();
        flate2::read::MultiGzDecoder::new(&bytes[..]).take(MAX_MODULE.0 + 1).read_to_end(&mut module).map(|_| module)
    };
    match tokio::task::spawn_blocking(unzip).await.unwrap_or_else(|error| Err(error.into())) {
        Ok(module) if module.len() > MAX_MODULE.as_usize() => {
            Err(format!("it unzips to more than the limit of {MAX_MODULE}"))
        }
        result => result.map_err(|error| format!("can't unzip it: {error}")),
    }
}

/// Watches a module's ConfigMaps for edits. Only metadata is cached, so no module stays in memory.
pub struct Edits {
    subscription: Subscription,
    ids: Vec<Id>,
    seen: Vec<Option<Version>>,
}

impl Edits {
    pub async fn from_now(caches: &Caches, namespace: &Namespace, source: &ConfigMapSource) -> Self {
        let query = Query { extent: Extent::Metadata, ..Query::all(&resource(), namespace.as_str()) };
        let mut subscription = Subscription::new(caches, &query);
        while subscription.watch.condition() == Condition::Starting {
            subscription.next().await;
        }
        let ids = source.names().map(|name| Id::new(namespace.as_str(), name.as_str())).collect();
        let mut edits = Self { subscription, ids, seen: Vec::new() };
        edits.seen = edits.versions();
        edits
    }

    /// Returns once one has been made, changed or deleted.
    pub async fn next(&mut self) {
        while self.versions() == self.seen {
            self.subscription.next().await;
        }
        self.seen = self.versions();
    }

    fn versions(&self) -> Vec<Option<Version>> {
        self.ids.iter().map(|id| self.subscription.watch.get(id).map(|object| object.version.clone())).collect()
    }
}

//! Where a manifest says that its module is.

use serde::{Deserialize, Serialize};

use crate::base::defaults::is_default;
use crate::object::names::{Digest, ObjectName};
use crate::plugin::network::CaSource;

/// Where the module is: exactly one of path, oci and configMap.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct ModuleSource {
    /// A file, relative to the manifest. Only in a plugin folder.
    #[serde(skip_serializing_if = "is_default")]
    pub path: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub oci: Option<OciSource>,
    #[serde(skip_serializing_if = "is_default")]
    pub config_map: Option<ConfigMapSource>,
    /// The SHA-256 of the .wasm file, as sha256:HEX. Any other module is refused.
    #[serde(skip_serializing_if = "is_default")]
    pub digest: Option<Digest>,
}

/// An artifact in an OCI registry.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct OciSource {
    /// REGISTRY/NAME:TAG or REGISTRY/NAME@sha256:HEX. A tag is resolved when the spec changes.
    #[serde(rename = "ref")]
    pub reference: String,
    /// A Secret of the type kubernetes.io/dockerconfigjson or kubernetes.io/dockercfg, in the host's namespace.
    #[serde(skip_serializing_if = "is_default")]
    pub pull_secret: Option<ObjectName>,
    /// Trusted for this registry, beside the system's authorities.
    #[serde(skip_serializing_if = "is_default")]
    pub ca_from: Option<CaSource>,
    /// Use HTTP without TLS, which is otherwise done only on loopback with no caFrom.
    #[serde(default, skip_serializing_if = "is_default")]
    pub plain_http: bool,
}

/// A key of the binary data of a config map in the host's namespace. It may be gzipped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct ConfigMapSource {
    pub name: ObjectName,
    pub key: String,
    /// The config maps in which the same key has the rest of the bytes, in order.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rest: Vec<ObjectName>,
}

impl ConfigMapSource {
    pub fn names(&self) -> impl Iterator<Item = &ObjectName> {
        [&self.name].into_iter().chain(&self.rest)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Place<'a> {
    Path(&'a str),
    Oci(&'a OciSource),
    ConfigMap(&'a ConfigMapSource),
}

impl ModuleSource {
    pub fn place(&self) -> Result<Place<'_>, String> {
        match (&self.path, &self.oci, &self.config_map) {
            (Some(path), None, None) => Ok(Place::Path(path)),
            (None, Some(OciSource { plain_http: true, ca_from: Some(_), .. }), None) => {
                Err("spec.module.oci: caFrom is for TLS, which plainHttp turns off; remove one".into())
            }
            (None, Some(oci), None) => Ok(Place::Oci(oci)),
            (None, None, Some(config_map)) => Ok(Place::ConfigMap(config_map)),
            _ => Err("spec.module: set exactly one of path, oci and configMap".into()),
        }
    }
}

impl std::fmt::Display for Place<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Path(path) => f.write_str(path),
            Self::Oci(oci) => f.write_str(&oci.reference),
            Self::ConfigMap(source) => write!(f, "ConfigMap {}", source.name),
        }
    }
}

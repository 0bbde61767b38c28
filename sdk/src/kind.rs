//! How Rust types name their Kubernetes kind.

use serde::de::DeserializeOwned;
use serde::ser::SerializeMap;
use serde::{Deserialize, Serialize, Serializer};

use crate::error::{Error, Result};
use crate::host::cluster;
use crate::place::explain;

/// A type whose default value serialises with `apiVersion` and `kind`.
///
/// The types of `k8s-openapi` at any version qualify, as do those derived with `kube::CustomResource` and
/// `Default`. For a struct of your own, see [`kind!`](crate::kind!). For plain JSON, see
/// [`Context::objects_of`](crate::Context::objects_of).
pub trait Resource: Serialize + DeserializeOwned + Default + 'static {}

impl<T: Serialize + DeserializeOwned + Default + 'static> Resource for T {}

/// A kind at one version.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Kind {
    pub api_version: String,
    pub kind: String,
}

impl Kind {
    pub fn new(api_version: &str, kind: &str) -> Self {
        Self { api_version: api_version.into(), kind: kind.into() }
    }

    /// The kind of `T`. Panics if `T` does not name one, which the host reports when it loads the module.
    pub fn of<T: Resource>() -> Self {
        let kind = serde_json::to_string(&T::default()).and_then(|json| serde_json::from_str(&json));
        kind.unwrap_or_else(|_| {
            panic!("{} does not name its apiVersion and kind; see oarlock_sdk::kind!", std::any::type_name::<T>())
        })
    }

    pub(crate) fn to_host(&self) -> cluster::Kind {
        cluster::Kind { api_version: self.api_version.clone(), kind: self.kind.clone() }
    }
}

/// Reads `json` as a `T`. The error names the field at fault.
pub(crate) fn decode<T: DeserializeOwned>(json: &str) -> Result<T, String> {
    serde_json::from_str(json).map_err(|error| explain(json, &error))
}

/// Reads an object. One that can't be read stays so until it is edited, and is in the read set, so no retry helps.
pub(crate) fn decode_object<T: DeserializeOwned>(json: &str) -> Result<T> {
    decode(json).map_err(|problem| {
        let Header { kind, metadata } = serde_json::from_str(json).unwrap_or_default();
        Error::stalled(format!("can't decode {kind} {}: {problem}", metadata.name.unwrap_or_default()))
    })
}

/// What names an object.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Header {
    pub kind: String,
    pub metadata: Names,
}

#[derive(Default, Deserialize)]
pub(crate) struct Names {
    pub namespace: Option<String>,
    pub name: Option<String>,
}

/// Declares a marker that gives a struct of your own its kind. The struct needs only the fields that you use.
///
/// ```
/// use serde::{Deserialize, Serialize};
///
/// oarlock_sdk::kind!(WidgetKind, "example.com/v1", "Widget");
///
/// #[derive(Default, Serialize, Deserialize)]
/// struct Widget {
///     #[serde(flatten)]
///     kind: WidgetKind,
///     size: u32,
/// }
///
/// assert_eq!(oarlock_sdk::Kind::of::<Widget>(), oarlock_sdk::Kind::new("example.com/v1", "Widget"));
/// ```
#[macro_export]
macro_rules! kind {
    ($visibility:vis $marker:ident, $api_version:expr, $kind:expr) => {
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        $visibility struct $marker;

        const _: () = {
            use ::core::result::Result;
            use $crate::__private::serde;

            impl serde::Serialize for $marker {
                fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                    $crate::__private::serialize_kind(serializer, $api_version, $kind)
                }
            }

            impl<'de> serde::Deserialize<'de> for $marker {
                fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                    deserializer.deserialize_map(serde::de::IgnoredAny).map(|_| Self)
                }
            }
        };
    };
}

pub fn serialize_kind<S: Serializer>(serializer: S, api_version: &str, kind: &str) -> Result<S::Ok, S::Error> {
    let mut map = serializer.serialize_map(Some(2))?;
    map.serialize_entry("apiVersion", api_version)?;
    map.serialize_entry("kind", kind)?;
    map.end()
}

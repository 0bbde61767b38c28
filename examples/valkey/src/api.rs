//! The Valkey resource, and the parts of other kinds that the controller reads.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

oarlock_sdk::kind!(ValkeyKind, "examples.oarlock.dev/v1", "Valkey");
oarlock_sdk::kind!(PodKind, "v1", "Pod");
oarlock_sdk::kind!(SecretKind, "v1", "Secret");
oarlock_sdk::kind!(pub Service, "v1", "Service");
oarlock_sdk::kind!(pub StatefulSet, "apps/v1", "StatefulSet");

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Valkey {
    #[serde(flatten)]
    kind: ValkeyKind,
    metadata: Metadata,
    pub spec: Spec,
    pub status: Status,
}

/// The CRD fills in the defaults.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Spec {
    pub replicas: usize,
    pub image: String,
    pub storage: String,
    pub paused: bool,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    /// A pod's name.
    pub primary: Option<String>,
    /// The pods that lack writes, and so can't take over.
    pub stale: Vec<String>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub deletion_timestamp: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Pod {
    #[serde(flatten)]
    kind: PodKind,
    pub metadata: Metadata,
    pub status: PodStatus,
}

#[derive(Default, Serialize, Deserialize)]
pub struct PodStatus {
    #[serde(rename = "podIP")]
    pub address: Option<IpAddr>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Secret {
    #[serde(flatten)]
    kind: SecretKind,
    /// As base64.
    pub data: BTreeMap<String, String>,
}

pub fn crd() -> Value {
    let spec = json!({
        "replicas": {"type": "integer", "minimum": 1, "maximum": 16, "default": 3, "description": "Pods, with the primary."},
        "image": {"type": "string", "default": "valkey/valkey:8"},
        "storage": {"type": "string", "default": "1Gi", "description": "The size of each new pod's claim."},
        "paused": {"type": "boolean", "default": false, "description": "Nothing is changed, repaired or promoted."},
    });
    let conditions =
        json!({"type": "array", "items": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let names = json!({"type": "array", "items": {"type": "string"}});
    let status = json!({"primary": {"type": "string", "nullable": true}, "stale": names, "conditions": conditions});
    let properties = json!({
        "spec": {"type": "object", "properties": spec, "default": {}},
        "status": {"type": "object", "properties": status},
        // A pod's revision label holds the name and 11 more characters.
        "metadata": {"type": "object", "properties": {"name": {"type": "string", "maxLength": 52}}},
    });
    let columns = [("Primary", ".status.primary"), ("Ready", ".status.conditions[?(@.type==\"Ready\")].status")];
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "valkeys.examples.oarlock.dev"},
        "spec": {
            "group": "examples.oarlock.dev", "scope": "Namespaced", "names": {"kind": "Valkey", "plural": "valkeys"},
            "versions": [{
                "name": "v1", "served": true, "storage": true, "subresources": {"status": {}},
                "schema": {"openAPIV3Schema": {"type": "object", "properties": properties}},
                "additionalPrinterColumns": columns.map(|(name, path)| json!({"name": name, "type": "string", "jsonPath": path})),
            }],
        },
    })
}

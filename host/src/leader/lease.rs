//! A unit's Lease, as it is stored.

use std::sync::Arc;
use std::time::Duration;

use oarlock_core::claims::{Claims, Seniority};
use oarlock_core::election::Record;
use oarlock_core::kind::Resource;
use oarlock_core::names::{Namespace, PLUGIN_LABEL as PLUGIN, UnitId};
use oarlock_core::object::{Id, Object};
use oarlock_core::write::Request;
use serde_json::{Value, json};

use crate::clock;
use crate::cluster::Query;

const CLASS: &str = "oarlock.dev/class";
const CLAIMS: &str = "oarlock.dev/claims";
const REQUESTED: &str = "oarlock.dev/requested";

pub fn resource() -> Resource {
    Resource::regular("coordination.k8s.io/v1", "Lease", true)
}

/// The Leases of all units.
pub fn leases_in(namespace: &Namespace) -> Query {
    Query { selector: PLUGIN.parse().unwrap_or_default(), ..Query::all(&resource(), namespace.as_str()) }
}

#[derive(Clone, Debug)]
pub struct Lease {
    /// None if its label or annotation was spoiled.
    pub unit: Option<UnitId>,
    pub record: Record,
    pub claims: Claims,
    pub seniority: Seniority,
    /// By the holder's clock, so no election goes by it.
    pub renewed: Option<jiff::Timestamp>,
    id: Id,
    uid: Arc<str>,
    transitions: u64,
}

impl Lease {
    pub fn read(object: &Object) -> Self {
        let value = object.value().unwrap_or_default();
        let (metadata, spec) = (&value["metadata"], &value["spec"]);
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let plugin = object.label(PLUGIN).and_then(|plugin| plugin.parse().ok());
        Self {
            unit: plugin.map(|plugin| UnitId { plugin, class: text(&metadata["annotations"][CLASS]).parse().ok() }),
            record: Record {
                holder: text(&spec["holderIdentity"]),
                duration: Duration::from_secs(spec["leaseDurationSeconds"].as_u64().unwrap_or_default()),
                version: object.version.clone(),
            },
            claims: serde_json::from_str(&text(&metadata["annotations"][CLAIMS])).unwrap_or_default(),
            seniority: Seniority {
                created: text(&metadata["creationTimestamp"]),
                requested: text(&metadata["annotations"][REQUESTED]),
                name: object.id.name.to_string(),
            },
            renewed: text(&spec["renewTime"]).parse().ok(),
            id: object.id.clone(),
            uid: object.uid.clone(),
            transitions: spec["leaseTransitions"].as_u64().unwrap_or_default(),
        }
    }

    /// Frees the Lease for the next host, and leaves `claims` on it.
    pub(super) fn release(&self, claims: &Claims) -> Request {
        let annotations = json!({CLAIMS: json!(claims).to_string()});
        self.patch(json!({"metadata": {"annotations": annotations}, "spec": {"holderIdentity": null}}))
    }

    /// Changes this version of the Lease and no other.
    fn patch(&self, mut patch: Value) -> Request {
        patch["metadata"]["uid"] = json!(self.uid);
        patch["metadata"]["resourceVersion"] = json!(self.record.version.as_str());
        Request::merge_patch(format!("{}?fieldManager=oarlock", resource().object_path(&self.id, "")), &patch)
    }
}

/// A host's bid for a unit's Lease.
pub(super) struct Bid<'a> {
    pub id: &'a Id,
    pub unit: &'a UnitId,
    pub identity: &'a str,
    pub duration: Duration,
    pub claims: &'a Claims,
}

impl Bid<'_> {
    /// Creates, takes or renews the Lease, given its state as last seen.
    pub fn request(&self, current: Option<&Lease>) -> Request {
        let now = clock::timestamp();
        let mut body = json!({
            "metadata": {
                "labels": {PLUGIN: self.unit.plugin},
                "annotations": {CLASS: self.unit.class_text(), CLAIMS: json!(self.claims).to_string()},
            },
            "spec": {"holderIdentity": self.identity, "leaseDurationSeconds": self.duration.as_secs(), "renewTime": now},
        });
        if current.is_none_or(|lease| lease.record.holder != self.identity) {
            body["spec"]["acquireTime"] = json!(now);
            body["spec"]["leaseTransitions"] = json!(current.map_or(0, |lease| lease.transitions + 1));
        }
        if let Some(lease) = current {
            return lease.patch(body);
        }
        body["metadata"]["name"] = json!(self.id.name);
        body["metadata"]["annotations"][REQUESTED] = json!(now);
        Request::json("POST", format!("{}?fieldManager=oarlock", resource().collection_path(&self.id.namespace)), &body)
    }
}

//! The Lease on which a replica tells the others that it is there, and what it has to say to them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use oarlock_core::base::fingerprint::Fingerprint;
use oarlock_core::election::LeaseRecord;
use oarlock_core::election::shards::ShardId;
use oarlock_core::object::names::Namespace;
use oarlock_core::object::{Id, Object};
use oarlock_core::write::Request;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::lease::{Lease, resource};
use crate::base::clock;
use crate::cluster::Query;

/// The label of these Leases, and the annotation that has the [`Announcement`].
const REPLICA: &str = "oarlock.dev/replica";

pub fn replica_leases_in(namespace: &Namespace) -> Query {
    Query { selector: REPLICA.parse().unwrap_or_default(), ..Query::all(&resource(), namespace.as_str()) }
}

/// Replicas use the same few names again, so that none has to be deleted.
pub(super) fn name(number: usize) -> String {
    format!("oarlock-replica-{number}")
}

/// Replicas of two releases read each other's, so a field may only be added.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Announcement {
    /// The [`short_name`] of each Lease that it could lead. None while it is not ready.
    pub candidacies: BTreeSet<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub question: Option<Question>,
    /// By the id of another replica's question.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub answers: BTreeMap<String, Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Question {
    pub id: String,
    pub body: Value,
}

pub(super) fn short_name(id: &ShardId) -> String {
    hex::encode(&Fingerprint::of([id.lease_name()]).bytes()[..5])
}

#[derive(Clone)]
pub(super) struct ReplicaLease {
    pub record: LeaseRecord,
    pub announcement: Announcement,
}

impl ReplicaLease {
    pub fn read(object: &Object) -> Self {
        let value = object.value().unwrap_or_default();
        let announcement = value["metadata"]["annotations"][REPLICA].as_str().unwrap_or_default();
        Self {
            record: Lease::read(object).record,
            announcement: serde_json::from_str(announcement).unwrap_or_default(),
        }
    }
}

/// Takes or renews a Lease that is as `current` shows, or creates it.
pub(super) fn hold(
    id: &Id,
    current: Option<&LeaseRecord>,
    (identity, duration): (&str, Duration),
    announcement: &Announcement,
) -> Request {
    let mut body = json!({
        "metadata": {"labels": {REPLICA: ""}, "annotations": {REPLICA: json!(announcement).to_string()}},
        "spec": {"holderIdentity": identity, "leaseDurationSeconds": duration.as_secs(), "renewTime": clock::timestamp()},
    });
    if let Some(current) = current {
        return patch(id, current, body);
    }
    body["metadata"]["name"] = json!(id.name);
    Request::json("POST", format!("{}?fieldManager=oarlock", resource().collection_path(&id.namespace)), &body)
}

pub(super) fn release(id: &Id, current: &LeaseRecord) -> Request {
    patch(id, current, json!({"metadata": {"annotations": {REPLICA: null}}, "spec": {"holderIdentity": null}}))
}

fn patch(id: &Id, current: &LeaseRecord, mut body: Value) -> Request {
    body["metadata"]["resourceVersion"] = json!(current.version);
    Request::merge_patch(format!("{}?fieldManager=oarlock", resource().object_path(id, "")), &body)
}

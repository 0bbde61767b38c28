//! A unit's Lease, as it is stored.

use std::sync::Arc;
use std::time::Duration;

use oarlock_core::election::LeaseRecord;
use oarlock_core::election::claims::{Claim, Claims, LeaseAge, Tenure, Tenures};
use oarlock_core::election::shards::{ShardId, Sharding};
use oarlock_core::lifecycle::hold::{self, KindCounts};
use oarlock_core::object::error::{CallError, Reason};
use oarlock_core::object::kind::Resource;
use oarlock_core::object::names::{Namespace, PLUGIN_LABEL as PLUGIN, PluginName, UnitId};
use oarlock_core::object::{Extent, Id, Object};
use oarlock_core::rollout::{RolloutRecord, RolloutRequest};
use oarlock_core::schedule::scheduler::Failing;
use oarlock_core::write::Request;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::base::clock;
use crate::cache::Watermarks;
use crate::cluster::{Cluster, Query};

const CLASS: &str = "oarlock.dev/class";
const CLAIMS: &str = "oarlock.dev/claims";
const TENURES: &str = "oarlock.dev/tenures";
const REQUESTED: &str = "oarlock.dev/requested";
const SHARD: &str = "oarlock.dev/shard";
const SHARDING: &str = "oarlock.dev/sharding";
const WATERMARKS: &str = "oarlock.dev/watermarks";

const PRUNING: &str = "oarlock.dev/pruning";
const APPROVED: &str = "oarlock.dev/approved";
const FAILING: &str = "oarlock.dev/failing";
const INSTALLED: &str = "oarlock.dev/installed";
const ROLLOUT: &str = "oarlock.dev/rollout";
const REVOKED: &str = "oarlock.dev/revoked";
const ROLLOUT_REQUEST: &str = "oarlock.dev/rollout-request";

pub fn resource() -> Resource {
    Resource::regular("coordination.k8s.io/v1", "Lease", true)
}

pub(super) async fn get(cluster: &Cluster, id: &Id) -> Result<Option<Lease>, CallError> {
    match cluster.get(resource().object_path(id, "")).await {
        Err(error) if error.reason == Reason::NotFound => Ok(None),
        reply => parse(&reply?).map(Some),
    }
}

pub(super) fn parse(reply: &str) -> Result<Lease, CallError> {
    let object = Object::parse(reply, &resource().kind, Extent::Whole).map_err(|error| CallError::malformed(&error))?;
    Ok(Lease::read(&object))
}

/// The Leases of all units.
pub fn leases_in(namespace: &Namespace) -> Query {
    Query { selector: PLUGIN.parse().unwrap_or_default(), ..Query::all(&resource(), namespace.as_str()) }
}

/// A plugin's Leases in `namespace`. If there are none and `search_all_namespaces` is set, those in any namespace.
pub async fn leases_of(
    cluster: &Cluster,
    plugin: &PluginName,
    namespace: &Namespace,
    search_all_namespaces: bool,
) -> Result<Vec<Lease>, CallError> {
    let list = async |query: Query| {
        let is_of_plugin = |lease: Arc<Object>| Ok((lease.label(PLUGIN) == Some(plugin.as_str())).then_some(lease));
        Ok(cluster.list(&query, is_of_plugin).await?.1.iter().map(|lease| Lease::read(lease)).collect::<Vec<_>>())
    };
    match list(leases_in(namespace)).await {
        Ok(none) if none.is_empty() && search_all_namespaces => {
            list(Query { namespace: String::new(), ..leases_in(namespace) }).await
        }
        found => found,
    }
}

/// What a leader stores in its Lease's annotations, for the next leader and for the CLI.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LeaderStatus {
    pub pruning: Option<Arc<hold::PruneRecord>>,
    /// None once the unit has been removed.
    pub installed: Option<Installed>,
    pub failing: Option<Failing>,
    /// None once the unit has been removed.
    pub rollout: Option<Arc<RolloutRecord>>,
    /// The version from which a user has taken rights. No later rollout gives them back to it.
    pub revoked: Option<String>,
}

impl LeaderStatus {
    /// That of a unit which has been removed.
    pub(super) fn uninstalled(self) -> Self {
        Self { installed: None, rollout: None, revoked: None, ..self }
    }

    /// What still holds for a shard once it has other keys. The first keeps the history of the unit's versions.
    fn resharded(self, index: u16) -> Self {
        let kept = Self { pruning: None, failing: None, ..self };
        if index == 0 { kept } else { Self { rollout: None, revoked: None, ..kept } }
    }
}

/// Leases store this, so fields may only be added.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Installed {
    /// The finalizers that the unit removes by itself.
    pub finalizers: Vec<String>,
    /// Whether the plugin comes from a folder. If not, it is installed for as long as its Plugin resource exists.
    pub in_folder: bool,
}

#[derive(Clone, Debug)]
pub struct Lease {
    /// None if the plugin label is missing or invalid.
    pub unit: Option<UnitId>,
    pub shard: u16,
    pub sharding: Sharding,
    /// What the leader that released it has left, if anything.
    pub watermarks: Option<Watermarks>,
    pub record: LeaseRecord,
    pub claims: Claims,
    pub tenures: Tenures,
    pub seniority: LeaseAge,
    /// This time is from the holder's clock, so it never decides when the Lease expires.
    pub renewed: Option<jiff::Timestamp>,
    pub status: LeaderStatus,
    /// The id of the review whose pruning someone has approved.
    pub approved: Option<String>,
    pub rollout_request: Option<RolloutRequest>,
    pub id: Id,
    uid: Arc<str>,
    transitions: u64,
}

impl Lease {
    pub fn read(object: &Object) -> Self {
        let value = object.value().unwrap_or_default();
        let (metadata, spec) = (&value["metadata"], &value["spec"]);
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let plugin = object.label(PLUGIN).and_then(|plugin| plugin.parse().ok());
        let claims: Claims = serde_json::from_str(&text(&metadata["annotations"][CLAIMS])).unwrap_or_default();
        let renewed = text(&spec["renewTime"]).parse().ok();
        let transitions = spec["leaseTransitions"].as_u64().unwrap_or_default();
        let watermarks: Option<(u64, _)> = serde_json::from_str(&text(&metadata["annotations"][WATERMARKS])).ok();
        Self {
            shard: text(&metadata["annotations"][SHARD]).parse().unwrap_or_default(),
            sharding: serde_json::from_str(&text(&metadata["annotations"][SHARDING])).unwrap_or_default(),
            // A host that does not know them leaves them in place when it takes the Lease.
            watermarks: watermarks.filter(|(term, _)| *term == transitions).map(|(_, watermarks)| watermarks),
            unit: plugin.map(|plugin| UnitId { plugin, class: text(&metadata["annotations"][CLASS]).parse().ok() }),
            record: LeaseRecord {
                holder: text(&spec["holderIdentity"]),
                duration: Duration::from_secs(spec["leaseDurationSeconds"].as_u64().unwrap_or_default()),
                version: object.version.clone(),
            },
            tenures: tenures(&claims, renewed, &text(&metadata["annotations"][TENURES])),
            claims,
            seniority: LeaseAge {
                created: text(&metadata["creationTimestamp"]),
                requested: text(&metadata["annotations"][REQUESTED]),
                name: object.id.name.to_string(),
            },
            renewed,
            status: LeaderStatus {
                pruning: serde_json::from_str(&text(&metadata["annotations"][PRUNING])).ok(),
                installed: serde_json::from_str(&text(&metadata["annotations"][INSTALLED])).ok(),
                failing: serde_json::from_str(&text(&metadata["annotations"][FAILING])).ok(),
                rollout: serde_json::from_str(&text(&metadata["annotations"][ROLLOUT])).ok(),
                revoked: metadata["annotations"][REVOKED].as_str().map(Into::into),
            },
            approved: metadata["annotations"][APPROVED].as_str().map(Into::into),
            rollout_request: serde_json::from_str(&text(&metadata["annotations"][ROLLOUT_REQUEST])).ok(),
            id: object.id.clone(),
            uid: object.uid.clone(),
            transitions,
        }
    }

    pub fn shard_id(&self) -> Option<ShardId> {
        Some(ShardId { unit: self.unit.clone()?, index: self.shard })
    }

    /// None once the unit has been removed.
    fn pruning(&self) -> Option<&hold::PruneRecord> {
        self.status.pruning.as_deref().filter(|_| self.status.installed.is_some())
    }

    /// The unit's pruning record, if it has deletions that wait for an approval.
    pub fn held(&self) -> Option<&hold::PruneRecord> {
        self.pruning().filter(|record| record.held() > 0 && !self.approves(&record.id))
    }

    pub(super) fn approves(&self, review: &str) -> bool {
        self.approved.as_deref() == Some(review)
    }

    /// The deletions that the Leases of one unit hold, if any, and all of that unit's children. Once one shard holds, the
    /// others are about to.
    pub fn held_in<'a>(leases: impl Iterator<Item = &'a Self>) -> Option<(KindCounts, KindCounts)> {
        let leases: Vec<_> = leases.collect();
        let version = &leases.iter().find_map(|lease| lease.held())?.version;
        let (mut held, mut children) = <(KindCounts, KindCounts)>::default();
        for lease in &leases {
            let Some(record) = lease.pruning().filter(|record| record.version == *version) else { continue };
            children = children.plus(&record.children);
            if !lease.approves(&record.id) {
                held = held.plus(&record.unwanted);
            }
        }
        Some((held, children))
    }

    /// Approves the review on this Lease, if that is of `version` and has not passed. It needs no precondition, because
    /// it counts for no other review.
    pub fn approval(&self, version: &str) -> Option<Request> {
        let record = self.pruning().filter(|it| it.version == version && it.verdict != hold::PruneVerdict::Passed)?;
        let path = format!("{}?fieldManager=oarlock-approve", resource().object_path(&self.id, ""));
        Some(Request::merge_patch(path, &json!({"metadata": {"annotations": {APPROVED: record.id}}})))
    }

    /// It counts only for the version that it names.
    pub fn ask(&self, request: &RolloutRequest) -> Request {
        let path = format!("{}?fieldManager=oarlock-rollout", resource().object_path(&self.id, ""));
        Request::merge_patch(path, &json!({"metadata": {"annotations": {ROLLOUT_REQUEST: json!(request).to_string()}}}))
    }

    /// Adds to a patch's `annotations` each part of `status` that differs from what this Lease has.
    fn annotate(&self, status: &LeaderStatus, annotations: &mut Value) {
        if status.installed != self.status.installed {
            annotations[INSTALLED] = status.installed.as_ref().map(|it| json!(it).to_string()).into();
        }
        if status.installed.is_none() && self.status.installed.is_some() {
            annotations[APPROVED] = Value::Null;
        }
        if status.failing != self.status.failing {
            annotations[FAILING] = status.failing.as_ref().map(|it| json!(it).to_string()).into();
        }
        if status.revoked != self.status.revoked {
            annotations[REVOKED] = status.revoked.clone().into();
        }
        if status.rollout != self.status.rollout {
            annotations[ROLLOUT] = status.rollout.as_ref().map(|it| json!(it).to_string()).into();
            // A request may come before its version does, so it is removed only when another version comes.
            let [old, new] = [&self.status, status].map(|it| it.rollout.as_ref().map(|record| &record.version));
            if old != new && self.rollout_request.as_ref().is_some_and(|request| Some(&request.version) != new) {
                annotations[ROLLOUT_REQUEST] = Value::Null;
            }
        }
        if status.pruning != self.status.pruning {
            annotations[PRUNING] = status.pruning.as_ref().map(|it| json!(it).to_string()).into();
            if self.approved.as_ref().is_some_and(|id| status.pruning.as_ref().is_none_or(|it| it.id != *id)) {
                annotations[APPROVED] = Value::Null;
            }
        }
    }

    /// Frees the Lease for the next host, and leaves the arguments on it.
    pub(super) fn release(&self, claims: &Claims, status: &LeaderStatus, watermarks: Option<&Watermarks>) -> Request {
        let watermarks = watermarks.map(|watermarks| json!((self.transitions, watermarks)).to_string());
        let mut annotations = json!({CLAIMS: json!(claims).to_string(), WATERMARKS: watermarks});
        self.annotate(status, &mut annotations);
        self.patch(json!({"metadata": {"annotations": annotations}, "spec": {"holderIdentity": null}}))
    }

    /// Frees the Lease of a unit that is gone.
    pub(super) fn retirement(&self) -> Request {
        self.release(&Claims::new(), &self.status.clone().uninstalled(), None)
    }

    /// It fails if the Lease has changed since it was read.
    pub(super) fn deletion(&self) -> Request {
        let preconditions = json!({"uid": self.uid, "resourceVersion": self.record.version.as_str()});
        Request::json("DELETE", resource().object_path(&self.id, ""), &json!({"preconditions": preconditions}))
    }

    /// A patch that fails if the Lease has changed since it was read.
    fn patch(&self, mut patch: Value) -> Request {
        patch["metadata"]["uid"] = json!(self.uid);
        patch["metadata"]["resourceVersion"] = json!(self.record.version.as_str());
        Request::merge_patch(format!("{}?fieldManager=oarlock", resource().object_path(&self.id, "")), &patch)
    }
}

/// The tenure of each claim. A stored number whose claim is no longer on the Lease is ignored.
fn tenures(claims: &Claims, renewed: Option<jiff::Timestamp>, numbers: &str) -> Tenures {
    let numbers: Vec<(Claim, u64)> = serde_json::from_str(numbers).unwrap_or_default();
    let tenure = |claim: &Claim| match numbers.iter().find(|(numbered, _)| numbered == claim) {
        Some((_, number)) => Tenure::Numbered(*number),
        None => Tenure::Renewed(renewed.unwrap_or_default().as_microsecond()),
    };
    claims.iter().map(|claim| (claim.clone(), tenure(claim))).collect()
}

/// The write by which a host takes or renews a unit's Lease.
pub(super) struct LeaseRequest<'a> {
    pub id: &'a Id,
    pub shard: &'a ShardId,
    pub sharding: Sharding,
    pub identity: &'a str,
    pub duration: Duration,
    pub claims: &'a Claims,
    /// None keeps the stored numbers.
    pub tenures: Option<&'a [(Claim, u64)]>,
    /// None while this host does not lead.
    pub status: Option<LeaderStatus>,
}

impl LeaseRequest<'_> {
    /// Creates, takes or renews the Lease, given its state as last seen.
    pub fn request(&self, current: Option<&Lease>) -> Request {
        let now = clock::timestamp();
        let mut body = json!({
            "metadata": {
                "labels": {PLUGIN: self.shard.unit.plugin},
                "annotations": {CLASS: self.shard.unit.class_text(), CLAIMS: json!(self.claims).to_string()},
            },
            "spec": {"holderIdentity": self.identity, "leaseDurationSeconds": self.duration.as_secs(), "renewTime": now},
        });
        if let Some(tenures) = self.tenures {
            body["metadata"]["annotations"][TENURES] = json!(tenures).to_string().into();
        }
        if self.sharding != Sharding::default() {
            body["metadata"]["annotations"][SHARD] = self.shard.index.to_string().into();
            body["metadata"]["annotations"][SHARDING] = json!(self.sharding).to_string().into();
        }
        if current.is_none_or(|lease| lease.record.holder != self.identity) {
            body["spec"]["acquireTime"] = json!(now);
            body["spec"]["leaseTransitions"] = json!(current.map_or(0, |lease| lease.transitions + 1));
        }
        if let Some(lease) = current {
            if lease.watermarks.is_some() {
                body["metadata"]["annotations"][WATERMARKS] = Value::Null;
            }
            let resharded = (lease.sharding != self.sharding).then(|| lease.status.clone().resharded(self.shard.index));
            if let Some(status) = resharded.as_ref().or(self.status.as_ref()) {
                lease.annotate(status, &mut body["metadata"]["annotations"]);
            }
            return lease.patch(body);
        }
        body["metadata"]["name"] = json!(self.id.name);
        body["metadata"]["annotations"][REQUESTED] = json!(now);
        Request::json("POST", format!("{}?fieldManager=oarlock", resource().collection_path(&self.id.namespace)), &body)
    }
}

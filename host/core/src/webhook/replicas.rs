//! What each replica can answer. A webhook is registered only when every replica that gets requests can.
//!
//! Each replica keeps an annotation of its own on one Lease, which nobody holds.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::Moment;
use crate::base::fingerprint::Fingerprint;
use crate::object::names::PluginName;

const ANNOTATION: &str = "replica.oarlock.dev/";

/// Replicas of two releases read each other's, so a field may only be added, with a default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Replica {
    pub identity: String,
    pub endpoint: String,
    pub state: ReplicaState,
    /// A hash of the authority that signed the certificate which it serves.
    pub authority: String,
    /// The plugins that have webhooks or may have. None for one that it has not loaded.
    pub plugins: BTreeMap<PluginName, Option<Offer>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ReplicaState {
    #[default]
    NotReady,
    Ready,
    /// It is stopping, but may still get requests.
    Draining,
}

/// What a replica answers for one plugin.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Offer {
    /// A hash of the admission webhooks, as it would register them.
    pub admission: String,
    /// The names of the CRDs.
    pub conversions: BTreeSet<String>,
}

pub fn short_hash(text: &str) -> String {
    hex::encode(&Fingerprint::of([text]).bytes()[..8])
}

impl Replica {
    pub fn offer(&self, plugin: &PluginName) -> Option<&Offer> {
        self.plugins.get(plugin)?.as_ref()
    }

    pub fn converts(&self, crd: &str) -> bool {
        self.plugins.values().flatten().any(|offer| offer.conversions.contains(crd))
    }

    /// Whether requests that are sent to `other`'s endpoint may reach this replica.
    pub fn gets_requests_of(&self, other: &Self) -> bool {
        self.state != ReplicaState::NotReady && self.endpoint == other.endpoint
    }

    pub fn annotation_name(&self) -> String {
        format!("{ANNOTATION}{}", short_hash(&self.identity))
    }

    /// `beat` makes each announcement differ from the last, which shows that the replica lives.
    pub fn annotation(&self, beat: u64) -> String {
        let mut value = json!(self);
        value["beat"] = beat.into();
        value.to_string()
    }
}

/// The other replicas. One counts as gone when this replica has not seen its annotation change for a while, so no
/// clock is compared with another's.
#[derive(Debug)]
pub struct Replicas {
    own_name: String,
    timeout: Duration,
    /// By annotation: its text, and when that was first seen.
    seen: BTreeMap<String, (String, Moment)>,
}

impl Replicas {
    pub fn new(own: &Replica, timeout: Duration) -> Self {
        Self { own_name: own.annotation_name(), timeout, seen: BTreeMap::new() }
    }

    pub fn observe(&mut self, annotations: &Map<String, Value>, now: Moment) {
        let mut before = std::mem::take(&mut self.seen);
        for (name, value) in
            annotations.iter().filter(|(name, _)| name.starts_with(ANNOTATION) && **name != self.own_name)
        {
            let text = value.as_str().unwrap_or_default();
            let unchanged = before.remove(name).filter(|(old, _)| old == text);
            self.seen.insert(name.clone(), unchanged.unwrap_or_else(|| (text.into(), now)));
        }
    }

    /// Call while the Lease can't be watched. Silence then says nothing about the others.
    pub fn lose_sight(&mut self, now: Moment) {
        self.seen.values_mut().for_each(|(_, since)| *since = now);
    }

    pub fn live(&self, now: Moment) -> Vec<Replica> {
        let live = self.seen.values().filter(|(_, since)| now < *since + self.timeout);
        live.filter_map(|(text, _)| serde_json::from_str(text).ok()).collect()
    }

    /// The annotations of the replicas that are gone.
    pub fn expired(&self, now: Moment) -> impl Iterator<Item = &str> {
        self.seen.iter().filter(move |(_, (_, since))| now >= *since + self.timeout).map(|(name, _)| name.as_str())
    }
}

//! Holds the Lease of the native operator that a plugin replaces, so that the two never work at once.
//!
//! All units and replicas of a plugin hold it under one identity. So none of them releases it, and it runs out after
//! the last has stopped.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use oarlock_core::Moment;
use oarlock_core::election::{Election, LeaseRecord, Timings};
use oarlock_core::object::Id;
use oarlock_core::object::error::{CallError, Reason};
use oarlock_core::object::names::PluginName;
use oarlock_core::plugin::manifest::NativeLease;
use oarlock_core::write::{CREATE_ONLY, Request};
use serde_json::json;
use tokio::sync::Mutex;

use super::Elections;
use super::lease::{self, Lease};
use crate::base::clock;
use crate::cluster::Cluster;

/// A plugin's units and shards on this replica share one, so that they don't race each other for the Lease.
#[derive(Default)]
pub struct NativeElections(parking_lot::Mutex<ByPluginAndLease>);

type ByPluginAndLease = HashMap<(PluginName, Id), Weak<Mutex<NativeElection>>>;

pub struct NativeElection {
    id: Id,
    cluster: Cluster,
    identity: String,
    timings: Timings,
    election: Election,
    /// When the last successful write was sent.
    renewed_at: Option<Moment>,
}

pub enum Hold {
    Held,
    /// By this identity.
    Taken(String),
}

pub fn id_of(lease: &NativeLease) -> Id {
    Id::new(lease.namespace.as_str(), lease.name.as_str())
}

impl NativeElections {
    pub fn join(&self, lease: &NativeLease, elections: &Elections, plugin: &PluginName) -> Arc<Mutex<NativeElection>> {
        let (mut all, id) = (self.0.lock(), id_of(lease));
        all.retain(|_, election| election.strong_count() > 0);
        let entry = all.entry((plugin.clone(), id.clone())).or_default();
        entry.upgrade().unwrap_or_else(|| {
            let (identity, timings) = (format!("oarlock/{}/{plugin}", elections.namespace), elections.timings);
            let (cluster, election) = (elections.cluster.clone(), Election::new(&identity, timings));
            let new =
                Arc::new(Mutex::new(NativeElection { id, cluster, identity, timings, election, renewed_at: None }));
            *entry = Arc::downgrade(&new);
            new
        })
    }
}

impl NativeElection {
    /// Takes or renews the Lease, unless the native operator may still be at work.
    pub async fn hold(&mut self) -> Result<Hold, CallError> {
        // A term ends at least one retry period before a Lease that was renewed with it would run out.
        if self.renewed_at.is_some_and(|at| clock::now() < at + self.timings.retry / 2) {
            return Ok(Hold::Held);
        }
        loop {
            let (current, sent_at) = (self.read().await?, clock::now());
            if clock::now() < self.election.next_write() {
                return Ok(Hold::Taken(current.map_or("a manager".into(), |lease| lease.record.holder)));
            }
            match self.cluster.send(self.request(current.as_ref().map(|lease| &lease.record))).await {
                // Another replica has renewed it, or the native operator has taken it.
                Err(error) if error.code == 409 => {}
                // No native operator can lead in a namespace that is going or gone.
                Err(error) if current.is_none() && lacks_namespace(&error) => return Ok(Hold::Held),
                sent => return sent.map(|_| self.renewed_at = Some(sent_at)).map(|()| Hold::Held),
            }
        }
    }

    async fn read(&mut self) -> Result<Option<Lease>, CallError> {
        let current = lease::get(&self.cluster, &self.id).await?;
        self.election.observe(current.as_ref().map(|lease| lease.record.clone()), clock::now());
        Ok(current)
    }

    /// An apply, because RBAC can't limit a create to one name.
    fn request(&self, current: Option<&LeaseRecord>) -> Request {
        let version = current.map_or(CREATE_ONLY, |record| record.version.as_str());
        let body = json!({
            "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
            "metadata": {"name": self.id.name, "resourceVersion": version},
            "spec": {
                "holderIdentity": self.identity, "leaseDurationSeconds": self.timings.lease.as_secs(),
                "renewTime": clock::timestamp(),
            },
        });
        let path = format!("{}?fieldManager=oarlock&force=true", lease::resource().object_path(&self.id, ""));
        Request { content_type: "application/apply-patch+yaml", ..Request::json("PATCH", path, &body) }
    }
}

fn lacks_namespace(error: &CallError) -> bool {
    error.reason == Reason::NotFound || error.detail("causes")[0]["reason"] == "NamespaceTerminating"
}

//! Holds the Lease of the native operator that a plugin replaces, so that the two never work at once.
//!
//! All units and replicas of a plugin hold it under one identity. So none of them releases it, and it runs out after
//! the last has stopped.

use std::time::Duration;

use oarlock_core::election::{Election, LeaseRecord};
use oarlock_core::object::Id;
use oarlock_core::object::error::{CallError, Reason};
use oarlock_core::object::names::PluginName;
use oarlock_core::plugin::manifest::NativeLease;
use oarlock_core::write::{CREATE_ONLY, Request};
use serde_json::json;

use super::Elections;
use super::lease::{self, Lease};
use crate::base::clock;
use crate::cluster::Cluster;

pub struct NativeElection {
    pub lease: NativeLease,
    cluster: Cluster,
    identity: String,
    duration: Duration,
    election: Election,
}

pub enum Hold {
    Held,
    /// By this identity.
    Taken(String),
}

impl NativeElection {
    pub fn new(lease: NativeLease, elections: &Elections, plugin: &PluginName) -> Self {
        let identity = format!("oarlock/{}/{plugin}", elections.namespace);
        let election = Election::new(&identity, elections.timings);
        Self { lease, cluster: elections.cluster.clone(), identity, duration: elections.timings.lease, election }
    }

    pub fn id(&self) -> Id {
        Id::new(self.lease.namespace.as_str(), self.lease.name.as_str())
    }

    /// Takes or renews the Lease, unless the native operator may still be at work.
    pub async fn hold(&mut self) -> Result<Hold, CallError> {
        loop {
            let current = self.read().await?;
            if clock::now() < self.election.next_write() {
                return Ok(Hold::Taken(current.map_or("a manager".into(), |lease| lease.record.holder)));
            }
            match self.cluster.send(self.request(current.as_ref().map(|lease| &lease.record))).await {
                // Another unit has renewed it, or the native operator has taken it.
                Err(error) if error.code == 409 => {}
                // No native operator can lead in a namespace that is going or gone.
                Err(error) if current.is_none() && lacks_namespace(&error) => return Ok(Hold::Held),
                sent => return sent.map(|_| Hold::Held),
            }
        }
    }

    async fn read(&mut self) -> Result<Option<Lease>, CallError> {
        let current = lease::get(&self.cluster, &self.id()).await?;
        self.election.observe(current.as_ref().map(|lease| lease.record.clone()), clock::now());
        Ok(current)
    }

    /// An apply, because RBAC can't limit a create to one name.
    fn request(&self, current: Option<&LeaseRecord>) -> Request {
        let version = current.map_or(CREATE_ONLY, |record| record.version.as_str());
        let body = json!({
            "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
            "metadata": {"name": self.lease.name, "resourceVersion": version},
            "spec": {
                "holderIdentity": self.identity, "leaseDurationSeconds": self.duration.as_secs(),
                "renewTime": clock::timestamp(),
            },
        });
        let path = format!("{}?fieldManager=oarlock&force=true", lease::resource().object_path(&self.id(), ""));
        Request { content_type: "application/apply-patch+yaml", ..Request::json("PATCH", path, &body) }
    }
}

fn lacks_namespace(error: &CallError) -> bool {
    error.reason == Reason::NotFound || error.detail("causes")[0]["reason"] == "NamespaceTerminating"
}

//! The object with which the garbage collector removes the webhook configurations, since an uninstalled host can't.

use oarlock_core::object::Id;
use oarlock_core::object::error::{CallError, Reason};
use oarlock_core::object::kind::Resource;
use oarlock_core::object::names::Namespace;
use oarlock_core::plugin::webhook::configuration_name;
use serde_json::{Value, json};

use crate::cluster::Cluster;

const ROLE: &str = "ClusterRole";

/// The chart's `ClusterRole` for webhooks. For a host that was installed without that, its namespace.
pub struct Owner {
    namespace: Namespace,
    reference: Option<Value>,
    pub was_looked_up: bool,
}

impl Owner {
    pub fn new(namespace: &Namespace) -> Self {
        Self { namespace: namespace.clone(), reference: None, was_looked_up: false }
    }

    pub fn is_missing_from(&self, object: &Value) -> bool {
        self.reference.as_ref().is_some_and(|owner| object["metadata"]["ownerReferences"][0]["uid"] != owner["uid"])
    }

    /// The `ownerReferences` for a configuration. It fails once the role has gone, so that none is made again.
    pub async fn look_up(&mut self, cluster: &Cluster) -> Result<Value, CallError> {
        let name = configuration_name(&self.namespace);
        let role = reference(cluster, Resource::regular("rbac.authorization.k8s.io/v1", ROLE, false), &name).await?;
        if role.is_none() && self.reference.as_ref().is_some_and(|known| known["kind"] == ROLE) {
            return Err(Reason::NotFound.error(format!("the {ROLE} {name} is gone, so the host counts as uninstalled")));
        }
        self.reference = match role {
            None => reference(cluster, Resource::regular("v1", "Namespace", false), self.namespace.as_str()).await?,
            role => role,
        };
        self.was_looked_up = true;
        Ok(json!(Vec::from_iter(&self.reference)))
    }
}

/// None if the object is missing, or the host may not read it.
async fn reference(cluster: &Cluster, resource: Resource, name: &str) -> Result<Option<Value>, CallError> {
    let found = match cluster.find(resource.object_path(&Id::new("", name), "")).await {
        Err(error) if error.code == 403 => None,
        found => found?,
    };
    let kind = resource.kind;
    Ok(found.map(
        |it| json!({"apiVersion": kind.api_version, "kind": kind.kind, "name": name, "uid": it["metadata"]["uid"]}),
    ))
}

//! Follows the cluster's Plugin resources.

use std::sync::Arc;

use oarlock_core::object::Object;
use oarlock_core::object::filter::Filter;
use oarlock_core::object::kind::Resource;
use oarlock_core::object::names::Digest;
use oarlock_core::plugin::manifest::{API_VERSION, Manifest};
use oarlock_core::plugin::status::{LastGood, Status};
use serde::Deserialize as _;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{Found, Origin, Plugins, Revision};
use crate::base::tasks::{Task, Tasks};
use crate::cache::{Caches, Condition, Subscription};
use crate::cluster::Query;

pub fn resource() -> Resource {
    Resource::regular(API_VERSION, "Plugin", false)
}

pub fn subscribe(caches: &Caches) -> Subscription {
    Subscription::new(caches, &Query::all(&resource(), ""))
}

/// A Plugin resource, parsed.
pub struct Stored {
    pub object: Arc<Object>,
    pub revision: Revision,
    /// The default if the status is missing or invalid.
    pub status: Status,
    spec: Value,
}

impl Stored {
    /// The module's OCI reference, or `""` if it has none.
    pub fn reference(&self) -> &str {
        self.spec["module"]["oci"]["ref"].as_str().unwrap_or_default()
    }

    /// A spec that names the digest of an earlier good version gets those bytes, even if the tag has moved since.
    pub fn pin(&self) -> Option<&Digest> {
        let module = &self.spec["module"];
        let is_named = |good: &&LastGood| {
            let had_reference = good.spec.get("module").is_some_and(|it| it["oci"]["ref"] == self.reference());
            had_reference && module["digest"] == good.digest.as_str()
        };
        let earlier = || self.status.last_good.iter().chain(&self.status.previous).find(is_named).map(|it| &it.digest);
        self.status.pin(self.revision.generation, self.reference()).or_else(earlier)
    }
}

/// The plugins in a subscription's cache. One that is being deleted counts as removed.
pub fn stored(plugins: &Subscription) -> impl Iterator<Item = Stored> + use<> {
    plugins.watch.list(&Filter::default()).into_iter().filter(|object| !object.terminating).map(|object| {
        let mut value = object.value().unwrap_or_default();
        let generation = value["metadata"]["generation"].as_i64().unwrap_or_default();
        Stored {
            revision: Revision { uid: object.uid.clone(), generation },
            status: Status::deserialize(&value["status"]).unwrap_or_default(),
            spec: value["spec"].take(),
            object,
        }
    })
}

/// The cluster's plugins, now and for as long as the task lives. It waits until they can be read.
pub async fn follow(caches: &Caches, tasks: &Tasks) -> (watch::Receiver<Plugins>, Task) {
    let mut subscription = subscribe(caches);
    let mut has_logged = false;
    while !subscription.watch.condition().is_readable() {
        if subscription.watch.condition() == Condition::Missing && !std::mem::replace(&mut has_logged, true) {
            tracing::error!(
                "waiting for the cluster to serve Plugin resources; apply deploy/crd.yaml, or name a folder with --plugins"
            );
        }
        subscription.next().await;
    }
    let (publish, plugins) = watch::channel(all(&subscription));
    let task = tasks.spawn("resources", async move {
        loop {
            subscription.next().await;
            let now = all(&subscription);
            publish.send_if_modified(|before| std::mem::replace(before, now) != *before);
        }
    });
    (plugins, task)
}

fn all(subscription: &Subscription) -> Plugins {
    let found = |stored: Stored| {
        let (pin, Stored { object, revision, status, spec }) = (stored.pin().cloned(), stored);
        let read = |spec: &Value| Manifest::from_parts(&object.id.name, spec).map(Arc::new);
        let mut bounds = json!({"module": {"path": ""}});
        for (field, value) in ["grants", "namespaces", "network", "webhooks"]
            .into_iter()
            .filter_map(|field| Some((field, spec.get(field)?)))
        {
            bounds[field] = value.clone();
        }
        let found = Found {
            origin: Origin::Resource { revision, pin },
            manifest: read(&spec),
            bounds: read(&bounds).ok(),
            has_manifest: true,
            last_good: status.last_good,
        };
        (object.id.name.to_string(), found)
    };
    stored(subscription).map(found).collect()
}

//! The objects that a dev host applies.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, ensure};
use oarlock_core::object::Id;
use oarlock_core::object::kind::{Kind, Resource};
use oarlock_core::plugin::crd_change::losses;
use oarlock_core::write::{Operation, Write};
use serde_json::Value;

use super::contents::{Container, some_of};
use crate::cluster::Cluster;

const POLL: Duration = Duration::from_millis(100);
const SERVED_WITHIN: Duration = Duration::from_secs(10);

/// An object that was not there before.
pub struct CreatedObject {
    pub resource: Resource,
    pub id: Id,
    pub uid: Arc<str>,
}

impl CreatedObject {
    pub fn path(&self) -> String {
        self.resource.object_path(&self.id, "")
    }
}

pub fn uids(created: &[CreatedObject]) -> HashSet<Arc<str>> {
    created.iter().map(|object| object.uid.clone()).collect()
}

/// Applies an object, in the namespace `default` unless it names one, and adds it to `created` if it is new.
/// With `protect_existing`, an existing object that is not in `created` is left alone, and a CRD is not changed if such
/// objects could lose data. Returns whether the object was applied.
pub async fn apply(
    cluster: &Cluster,
    object: &Value,
    created: &mut Vec<CreatedObject>,
    protect_existing: bool,
) -> anyhow::Result<bool> {
    let header = object["apiVersion"].as_str().zip(object["kind"].as_str()).zip(object["metadata"]["name"].as_str());
    let ((api_version, kind), name) = header.context("an object needs apiVersion, kind and metadata.name")?;
    let (kind, began) = (Kind::new(api_version, kind), Instant::now());
    ensure!(kind.is_valid(), "{kind} is not a valid apiVersion and kind");
    let resource = loop {
        match cluster.discover(&kind).await? {
            Some(resource) => break resource,
            None => ensure!(began.elapsed() < SERVED_WITHIN, "the cluster does not serve {kind}"),
        }
        tokio::time::sleep(POLL).await;
    };
    let namespace = object["metadata"]["namespace"].as_str().unwrap_or("default");
    let id = Id::new(if resource.namespaced { namespace } else { "" }, name);
    let existing = cluster.find(resource.object_path(&id, "")).await?;
    if let Some(existing) = existing.as_ref().filter(|_| protect_existing) {
        if !created.iter().any(|own| own.uid == uid(existing)) {
            return Ok(false);
        }
        if Container::of(&kind) == Some(Container::Crd) {
            check_narrowing(cluster, existing, object, created)
                .await
                .with_context(|| format!("{} {name} is left as it is", kind.kind))?;
        }
    }
    let (operation, manager) = (Operation::Apply { force: true }, "oarlock-dev".into());
    let write = Write {
        operation,
        resource: resource.into(),
        id,
        subresource: String::new(),
        manager,
        validation: None,
        body: object.clone(),
    };
    let stored = cluster
        .value(write.unconditional_request())
        .await
        .with_context(|| format!("can't apply {} {name}", kind.kind))?;
    if existing.is_none() {
        created.push(CreatedObject { resource: (*write.resource).clone(), id: write.id, uid: uid(&stored) });
    }
    Ok(true)
}

async fn check_narrowing(cluster: &Cluster, old: &Value, new: &Value, created: &[CreatedObject]) -> anyhow::Result<()> {
    let lost: Vec<String> = losses(old, new).iter().map(ToString::to_string).collect();
    if lost.is_empty() {
        return Ok(());
    }
    let foreign =
        Container::Crd.foreign_objects(cluster, old, uids(created)).await.context("can't tell what it holds")?;
    ensure!(
        foreign.is_empty(),
        "objects that dev did not make ({}) could lose data ({}); undo the change, or delete them and save again",
        some_of(&foreign),
        some_of(&lost),
    );
    Ok(())
}

fn uid(object: &Value) -> Arc<str> {
    object["metadata"]["uid"].as_str().unwrap_or_default().into()
}

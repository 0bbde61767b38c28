//! The objects that a workbench applies, and their removal from a cluster that was only lent.

use std::time::{Duration, Instant};

use anyhow::{Context as _, ensure};
use oarlock_core::call::Reason;
use oarlock_core::kind::Kind;
use oarlock_core::object::Id;
use oarlock_core::write::{Operation, Request, Write};
use serde_json::{Value, json};

use crate::cluster::Cluster;

const POLL: Duration = Duration::from_millis(100);
const SERVED_WITHIN: Duration = Duration::from_secs(10);
const GONE_WITHIN: Duration = Duration::from_secs(15);

/// An object that was not there before.
pub struct Made {
    pub path: String,
    pub uid: Value,
}

/// Applies an object, in the namespace `default` unless it names one, and adds it to `made` if it is new.
/// With `spare`, an object that is there and not in `made` is left alone. Returns whether it was applied.
pub async fn apply(cluster: &Cluster, object: &Value, made: &mut Vec<Made>, spare: bool) -> anyhow::Result<bool> {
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
    let path = resource.object_path(&id, "");
    let existing = match cluster.get(path.clone()).await {
        Err(error) if error.reason == Reason::NotFound => None,
        reply => Some(uid(&reply?)?),
    };
    if spare && existing.as_ref().is_some_and(|uid| !made.iter().any(|own| own.uid == *uid)) {
        return Ok(false);
    }
    let (operation, manager) = (Operation::Apply { force: true }, "oarlock-dev".into());
    let write = Write { operation, resource, id, subresource: String::new(), manager, body: object.clone() };
    let stored = cluster
        .send(write.unconditional_request())
        .await
        .with_context(|| format!("can't apply {} {name}", kind.kind))?;
    if existing.is_none() {
        made.push(Made { path, uid: uid(&stored)? });
    }
    Ok(true)
}

fn uid(object: &str) -> serde_json::Result<Value> {
    Ok(serde_json::from_str::<Value>(object)?["metadata"]["uid"].take())
}

/// Deletes the objects, newest first, each once the one before is gone. Returns the paths of those that stay.
pub async fn remove(cluster: &Cluster, made: Vec<Made>) -> Vec<String> {
    let mut remaining = Vec::new();
    for Made { path, uid } in made.into_iter().rev() {
        let options = json!({"propagationPolicy": "Background", "preconditions": {"uid": uid}});
        let (began, delete) = (Instant::now(), Request::json("DELETE", path.clone(), &options));
        _ = cluster.send(delete).await;
        loop {
            match cluster.get(path.clone()).await {
                Err(error) if error.reason == Reason::NotFound => break,
                Ok(now) if self::uid(&now).is_ok_and(|now| now != uid) => break,
                _ if began.elapsed() > GONE_WITHIN => break remaining.push(path),
                _ => tokio::time::sleep(POLL).await,
            }
        }
    }
    remaining
}

//! What the host deletes and when, and how it keeps children through restores, renames and class moves.

mod fields;
mod generated_names;
mod holds;
mod other_writers;
mod ownership;
mod pruning;
mod remaking;
mod restores;

use crate::harness::*;

const CLAIM: Kind = kind("v1", "PersistentVolumeClaim", "persistentvolumeclaims");

fn child(name: &str) -> Value {
    put("child", name, "x")
}

fn child_in(api: &Api, name: &str) -> Value {
    step("child", CONFIG_MAP, name, json!({"namespace": api.namespace, "body": data("x")}))
}

fn claim(name: &str) -> Value {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    step("child", CLAIM, name, json!({"body": {"spec": spec}}))
}

fn action(name: &str) -> Value {
    json!({"do": name, "ms": 60_000})
}

/// Replaces a Script's steps, and waits until the host has run them.
async fn rescript(world: &World, host: &Host, name: &str, steps: Value) {
    let version =
        world.patch(SCRIPT, name, json!({"spec": {"apply": steps}})).await["metadata"]["resourceVersion"].take();
    eventually!(host.runs(name).iter().any(|run| run["primary"]["version"] == version));
    idle(host).await;
}

async fn idle(host: &Host) {
    eventually!(host.units().await.iter().all(|unit| unit["queued"] == 0 && unit["running"] == 0));
}

fn deletions(world: &World) -> Vec<String> {
    world.writes().into_iter().filter(|write| write.starts_with("delete")).collect()
}

async fn uids(api: &Api, kind: Kind) -> Vec<Value> {
    api.list(kind).await.iter().map(|object| object["metadata"]["uid"].clone()).collect()
}

async fn owner(api: &Api, kind: Kind, name: &str) -> Value {
    api.get(kind, name).await["metadata"]["ownerReferences"][0]["uid"].clone()
}

fn has_collector(world: &World) -> bool {
    World::can(world.plane().programs.controller_manager.is_some(), "kube-controller-manager")
}

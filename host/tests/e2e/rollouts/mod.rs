//! A new version takes the keys in steps, and gives them back if they fail on it.

mod deletions;
mod resources;
mod shipping;
mod steps;
mod verdicts;

use std::collections::BTreeSet;

use futures::StreamExt as _;

use crate::harness::*;

/// A puppet whose records have this tag, and that takes these steps for each Script.
fn version(tag: &str, steps: &Value) -> Value {
    json!({"config": {"tag": tag, "uses": [uses(CONFIG_MAP, "children")], "apply": steps}})
}

fn good(tag: &str) -> Value {
    version(tag, &json!([]))
}

/// It logs its tag and the key's name, and then panics.
fn panicking(tag: &str) -> Value {
    version(
        tag,
        &json!([{"do": "log", "text": format!("{tag} has $name")}, {"do": "panic", "text": format!("the bug of {tag}")}]),
    )
}

fn with(mut spec: Value, field: &str, value: Value) -> Value {
    spec[field] = value;
    spec
}

fn pausing_at(spec: Value, percent: u8) -> Value {
    with(spec, "rollout", json!({"steps": [{"percent": percent, "pause": "manual"}]}))
}

/// Changes the module and the manifest in one step, so that the host can't see one without the other.
fn ship_with_module(world: &World, spec: Value, spin: u32) {
    world.write("respun.wasm", respun(module("puppet"), spin));
    world.configure("puppet", with(spec, "module", json!({"path": "respun.wasm"})));
}

/// Creates the Scripts `s0` and so on, with the classes in turn.
async fn create_scripts(api: &Api, count: usize, classes: &[&str]) {
    let create = async |number: usize| {
        let class = classes.get(number % classes.len().max(1));
        api.create(SCRIPT, &format!("s{number}"), json!({"spec": {"class": class}})).await;
    };
    futures::stream::iter(0..count).for_each_concurrent(16, create).await;
}

/// The names of the primaries whose runs with this tag have come to their end.
fn ran<'a>(hosts: impl IntoIterator<Item = &'a Host>, tag: &str) -> BTreeSet<String> {
    let lines = hosts.into_iter().flat_map(|host| host.said(&format!("\"tag\":\"{tag}\"")));
    let name =
        |line: String| Some(serde_json::from_str::<Value>(line.strip_prefix("ran ")?).ok()?["name"].as_str()?.into());
    lines.filter_map(name).collect()
}

fn last_tag(host: &Host, name: &str) -> Value {
    host.runs(name).pop().unwrap_or_default()["tag"].take()
}

async fn is_paused(host: &Host) -> bool {
    host.plugin("puppet").await["rollout"]["paused"] == true
}

async fn rolled_back(host: &Host) -> String {
    eventually!(host.error("puppet").await.contains("was rolled back"));
    host.error("puppet").await
}

/// Runs `oarlock rollout` for the puppet.
async fn rollout(world: &World, command: &str) -> String {
    let line = format!("rollout {command} puppet --namespace {}", world.system().namespace);
    world.oarlock_in(world.folder.path().into(), &line).await
}

/// A host that has run `count` Scripts on `spec`.
async fn running(world: &World, count: usize, spec: Value) -> Host {
    create_scripts(world, count, &[]).await;
    world.plugin("puppet", "puppet", spec);
    let host = world.launch().leading().await;
    world.idle().await;
    host
}

//! A plugin's HTTP and TCP to pods, Services and origins, and its commands and logs. Every server is the test's own.

mod origins;
mod peers;
pub mod pods;
mod valkey;

use std::net::Ipv4Addr;

use oarlock_core::write::Request;

use crate::harness::*;

/// One that no other test has.
pub fn loopback_address() -> Ipv4Addr {
    Ipv4Addr::new(127, fastrand::u8(100..200), fastrand::u8(..), fastrand::u8(2..255))
}

/// A running pod at `address`. `more` is merged into it.
pub async fn pod(api: &Api, name: &str, address: Ipv4Addr, more: Value) {
    let mut pod =
        json!({"metadata": {"labels": {"app": "db"}}, "spec": {"containers": [{"name": "main", "image": "none"}]}});
    json_patch::merge(&mut pod, &more);
    api.create(POD, name, pod).await;
    let mut status = json!({"status": {"phase": "Running", "podIP": address, "podIPs": [{"ip": address}]}});
    json_patch::merge(&mut status["status"], more.get("status").unwrap_or(&json!({})));
    api.send(Request::merge_patch(format!("{}/status", api.path(POD, name)), &status)).await.unwrap();
}

/// The results of a script's first run.
async fn run(world: &World, host: &Host, name: &str, steps: Value) -> Value {
    world.idle().await;
    world.script(name, items(&steps).iter().cloned().map(attempt).collect()).await;
    host.first(name).await
}

async fn command(world: &World, line: &str) -> String {
    world.oarlock_in(world.folder.path().into(), line).await
}

#[track_caller]
fn assert_fails(result: &Value, part: &str) {
    assert!(text(&result["message"]).contains(part), "{result} lacks {part:?}");
}

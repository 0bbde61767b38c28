//! The harness's clock, and a replay's.

use std::time::{Duration, UNIX_EPOCH};

use k8s_openapi::api::core::v1::Service;
use oarlock_sdk::Kind;
use oarlock_sdk::prelude::*;
use oarlock_sdk::testing::{Cluster, replay};
use serde_json::{Value, json};

/// Stashes the time for a minute, and returns the stashed time as its delay.
fn describe(_: Option<&NoConfig>) -> Module {
    let reconcile = |_: &Service, cx: &Context| {
        let now = || Ok((cx.now().duration_since(UNIX_EPOCH)?.as_secs().to_string(), Duration::from_mins(1)));
        Ok(Outcome::Again(Duration::from_secs(cx.stash().get_or_make("time", now)?.parse()?)))
    };
    Module::new().controller(Controller::new("clock", reconcile))
}

fn service() -> Value {
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}})
}

#[test]
fn the_module_the_stash_and_new_objects_follow_the_clock() {
    let cluster = Cluster::new(describe);
    cluster.set_time(UNIX_EPOCH + Duration::from_secs(100));
    cluster.put(&service());
    for (passed, stashed) in [(0, 100), (59, 100), (2, 161)] {
        cluster.advance(Duration::from_secs(passed));
        assert_eq!(cluster.reconcile::<Service>("web").outcome, Ok(Outcome::Again(Duration::from_secs(stashed))));
    }
    cluster.put(&service());
    let stored = cluster.get_json(&Kind::of::<Service>(), "web").unwrap();
    assert_eq!(stored["metadata"]["creationTimestamp"], "1970-01-01T00:01:40Z");
}

#[test]
fn a_replay_gets_the_recorded_time() {
    let recording = json!({
        "format": "oarlock.dev/recording/v1", "time": "2030-01-01T00:00:00Z", "plugin": "p", "key": "clock/default/web",
        "digest": format!("sha256:{:064}", 0), "limits": {}, "ending": {"result": "done"},
        "request": {"controller": "clock", "namespace": "default", "name": "web", "phase": "apply", "config": {}},
        "object": service(), "calls": [],
        "ambient": {"wallClockNanos": [7_000_000_000_u64], "monotonicClockNanos": [], "random": "", "insecureRandom": ""},
    });
    let file = concat!(env!("CARGO_TARGET_TMPDIR"), "/clock-recording.json");
    std::fs::write(file, recording.to_string()).unwrap();
    assert_eq!(replay(describe, file).outcome, Ok(Outcome::Again(Duration::from_secs(7))));
}

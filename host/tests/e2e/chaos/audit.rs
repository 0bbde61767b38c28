//! Judges, from the API server's audit log alone, whether only leaders wrote.
//!
//! A write that passed the gate in time may land late, so a few late ones prove nothing. *Pulses* close that gap:
//! they are writes whose field manager holds the time at which the guest asked for them, which is before the gate.

use std::collections::HashMap;

use jiff::Timestamp;
use oarlock_core::election::shards::Shard;
use oarlock_core::object::Id;

use super::model::CLASSES;
use super::replica::RENEW_DEADLINE;
use super::{MAX_SHARDS, UNITS};
use crate::harness::*;

pub async fn start_pulses(world: &World) {
    let pulse = step(
        "merge",
        CONFIG_MAP,
        "pulse-$class",
        json!({"try": true, "unpinned": true, "manager": "at$now", "body": data("$now")}),
    );
    let steps: Vec<Value> = std::iter::repeat_n([pulse, json!({"do": "sleep", "ms": 150})], 20)
        .flatten()
        .chain([json!({"do": "again"})])
        .collect();
    for class in CLASSES {
        let name = format!("pulse-{class}");
        world.set(&name, "").await;
        let body = json!({"spec": {"class": class, "apply": steps}});
        if world.try_create(SCRIPT, &name, body.clone()).await.is_err() {
            world.patch(SCRIPT, &name, body).await;
        }
    }
}

pub async fn stop_pulses(world: &World) {
    for class in CLASSES {
        world.patch(SCRIPT, &format!("pulse-{class}"), json!({"spec": {"apply": []}})).await;
    }
}

/// `PLUGIN-CLASS`, or `PLUGIN` without classes, from the start of a Lease's or a field manager's name.
fn unit(name: &str) -> String {
    let has_class = name.split('-').nth(1).is_some_and(|word| CLASSES.contains(&word));
    name.split('-').take(if has_class { 2 } else { 1 }).collect::<Vec<_>>().join("-")
}

/// Panics at a write from a replica that had lost its Lease. Returns a summary.
pub fn check(world: &World, workers: usize) -> String {
    let received = |entry: &Value| text(&entry["requestReceivedTimestamp"]).parse::<Timestamp>().unwrap();
    let mut entries = world.audit();
    entries.sort_by_cached_key(received);
    // When each replica's right to write under each Lease ends, by the shard that the Lease then stood for.
    let mut deadlines = HashMap::<(String, String, (u16, u16)), Timestamp>::new();
    let (mut holders, mut shards) = (HashMap::<String, String>::new(), HashMap::<String, (u16, u16)>::new());
    let mut late = HashMap::<_, usize>::new();
    let (mut writes, mut pulses, mut handovers) = (0, 0, 0);
    for entry in &entries {
        let (user, at) = (text(&entry["impersonatedUser"]["username"]).to_owned(), received(entry));
        let name = text(&entry["objectRef"]["name"]);
        match text(&entry["objectRef"]["resource"]) {
            "leases" if entry["responseStatus"]["code"].as_u64() < Some(300) && !name.starts_with("oarlock-") => {
                let (body, shard) = (&entry["requestObject"], shards.entry(name.into()).or_insert((0, 1)));
                let stated = |part| serde_json::from_str::<Value>(text(&body["metadata"]["annotations"][part])).ok();
                if let Some((index, sharding)) = stated("oarlock.dev/shard").zip(stated("oarlock.dev/sharding")) {
                    *shard = serde_json::from_value(json!([index, sharding["count"]])).unwrap();
                }
                let is_release = body["spec"].get("holderIdentity") == Some(&Value::Null);
                if !is_release {
                    handovers += usize::from(holders.insert(name.into(), user.clone()).is_some_and(|it| it != user));
                }
                deadlines.insert((user, name.into(), *shard), if is_release { at } else { at + RENEW_DEADLINE });
                continue;
            }
            "leases" | "namespaces" => continue,
            _ => writes += 1,
        }
        let manager = text(&entry["requestURI"]).split_once("fieldManager=oarlock.dev%2F").map(|(_, manager)| manager);
        // Deletes and Events name no manager, so any of the replica's Leases may have allowed them.
        let key = Id::new(&world.namespace, name.trim_end_matches("-routes"));
        let allows = |lease: &str, (index, count): (u16, u16), manager: &str| {
            let is_named_as_key = manager.starts_with("routes") || manager.starts_with("puppet");
            unit(lease) == unit(manager) && (!is_named_as_key || Shard { index, count }.has(&key))
        };
        let own: Vec<_> = deadlines
            .iter()
            .filter(|((by, lease, shard), _)| *by == user && manager.is_none_or(|it| allows(lease, *shard, it)))
            .collect();
        let newest = own
            .iter()
            .map(|(_, deadline)| **deadline)
            .max()
            .unwrap_or_else(|| panic!("a replica that never led wrote: {entry}"));
        if let Some((_, asked)) = manager.and_then(|manager| manager.split_once("%3Aat")) {
            let asked = Timestamp::from_nanosecond(asked.parse().unwrap()).unwrap();
            assert!(asked <= newest, "a write passed the gate {:#} after its deadline: {entry}", asked - newest);
            pulses += 1;
        }
        if !own.iter().any(|((_, lease, shard), deadline)| {
            holders.get(lease) == Some(&user) && shards[lease] == *shard && at <= **deadline
        }) {
            let count = late.entry((user, manager.map(unit), newest)).or_default();
            *count += 1;
            let most = usize::from(MAX_SHARDS) * if manager.is_some() { workers } else { UNITS * workers };
            assert!(*count <= most, "more late writes than had workers to pass the gate: {entry}");
        }
    }
    assert!(pulses > 100 && handovers > 0, "too tame a run: {pulses} pulses, {handovers} changes of leader");
    format!(
        "{writes} writes, {pulses} of them pulses and {} late; {handovers} changes of leader",
        late.values().sum::<usize>()
    )
}

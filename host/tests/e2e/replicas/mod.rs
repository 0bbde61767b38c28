//! Several replicas share the work: Leases spread over them, and a unit's keys can be split into shards.

mod balance;
mod catching_up;
mod questions;
mod shards;

use std::collections::BTreeMap;

use futures::StreamExt as _;

use crate::harness::*;

/// A replica to which the others give Leases once it has been ready for a second.
fn eager(world: &World) -> Launch<'_> {
    world.launch().with("--balance-delay 1s")
}

fn classes(count: usize) -> Value {
    (0..count).map(|number| json!({"name": format!("c{number}")})).collect()
}

/// Creates the Scripts `s0` and so on.
async fn create_scripts(api: &Api, count: usize) {
    let create = async |number: usize| _ = api.create(SCRIPT, &format!("s{number}"), json!({})).await;
    futures::stream::iter(0..count).for_each_concurrent(16, create).await;
}

/// For how many Leases each host works.
async fn loads(hosts: &[Host]) -> Vec<usize> {
    let mut loads = Vec::new();
    for host in hosts {
        loads.push(host.units().await.iter().filter(|unit| unit["state"] == "leading").count());
    }
    loads
}

/// How often the units' Leases have changed hands.
async fn transitions(world: &World) -> u64 {
    world.unit_leases().await.iter().filter_map(|lease| lease["spec"]["leaseTransitions"].as_u64()).sum()
}

/// The puppet's records, by the name of their primary.
fn runs<'a>(hosts: impl IntoIterator<Item = &'a Host>) -> BTreeMap<String, Vec<Value>> {
    let mut runs = BTreeMap::<String, Vec<Value>>::new();
    for line in hosts.into_iter().flat_map(|host| host.said("ran {")) {
        let run: Value = serde_json::from_str(&line["ran ".len()..]).unwrap();
        runs.entry(text(&run["name"]).into()).or_default().push(run);
    }
    runs
}

async fn ask(world: &World, host: &Host, line: &str) -> String {
    world.oarlock_in(world.plugins(), &format!("{line} --admin-address {}", host.admin)).await
}

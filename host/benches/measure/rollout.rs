//! How long a good version takes to get all keys in the default steps, beside a swap with `rollout.enabled: false`.

use std::time::{Duration, Instant};

use base64::Engine as _;
use futures::StreamExt as _;

use crate::harness::*;
use crate::median;

const KEYS: u64 = 1000;
const ROUNDS: usize = 5;
const CLASSES: [&str; 3] = ["a", "b", "c"];

pub async fn run() {
    let world = World::with_crds(&[in_checkout("deploy/crd.yaml")]).await;
    world.create(NAMESPACE, &world.system().namespace, json!({})).await;
    for number in 0..2 {
        let bytes = base64::prelude::BASE64_STANDARD.encode(respun(module("ingress-routes"), number));
        world.system().create(CONFIG_MAP, &format!("m{number}"), json!({"binaryData": {"module": bytes}})).await;
    }
    let create = async |number: u64| {
        world.ingress(&format!("i{number}"), Some(CLASSES[usize::try_from(number % 3).unwrap()])).await;
    };
    futures::stream::iter(0..KEYS).for_each_concurrent(16, create).await;
    let source = |number: u32| json!({"configMap": {"name": format!("m{}", number % 2), "key": "module"}});
    let spec = json!({
        "module": source(0), "config": {"address": "192.0.2.1"}, "classes": CLASSES.map(|name| json!({"name": name})),
        "grants": World::example_spec("ingress-routes")["grants"],
    });
    world.create(PLUGIN, "routes", json!({"spec": spec})).await;
    let hosts = one_leader_each(&world).await;

    println!(
        "\nFrom the edit of a Plugin until {KEYS} keys on three replicas have run on it and it is Ready: the median of {ROUNDS}.\n"
    );
    println!("| the new version | in steps | at once | ratio |\n| --- | --- | --- | --- |");
    let mut number = 0;
    // Each replica compiles the second module before anything is timed.
    for (name, rounds) in [
        ("", 1),
        ("has another module, and writes nothing", ROUNDS),
        ("has another config, and writes for each key", ROUNDS),
    ] {
        let mut times = [Vec::new(), Vec::new()];
        for is_enabled in [true, false].repeat(rounds) {
            number += 1;
            let mut spec = json!({"rollout": {"enabled": is_enabled}});
            if name.contains("config") {
                spec["config"] = json!({"address": format!("192.0.2.{number}")});
            } else {
                spec["module"] = source(number);
            }
            times[usize::from(!is_enabled)].push(ship(&world, &hosts, spec).await);
        }
        let [staged, at_once] = times.map(median);
        if !name.is_empty() {
            println!("| {name} | {staged:.2?} | {at_once:.2?} | {:.2} |", staged.as_secs_f64() / at_once.as_secs_f64());
        }
    }
}

/// Starts a replica for each class, and has it lead that one.
async fn one_leader_each(world: &World) -> Vec<Host> {
    let mut hosts = Vec::new();
    for _ in CLASSES {
        hosts.push(world.launch().on_resources().ready().await);
    }
    loop {
        let mut counts = Vec::new();
        for host in &hosts {
            counts.push(host.leads().await);
        }
        if counts.iter().all(|classes| classes.len() == 1) {
            world.idle().await;
            return hosts;
        }
        // A Lease that has no holder goes to whichever replica is quickest.
        for class in counts.iter().filter_map(|classes| classes.get(1)) {
            let leases = world.system().names(LEASE).await;
            let lease = leases.iter().find(|name| name.starts_with(&format!("routes-{class}-"))).unwrap();
            world.system().patch(LEASE, lease, json!({"spec": {"holderIdentity": null}})).await;
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

async fn ship(world: &World, hosts: &[Host], spec: Value) -> Duration {
    let reconciles = async || futures::future::join_all(hosts.iter().map(Host::reconciles)).await.iter().sum::<u64>();
    let (before, began) = (reconciles().await, Instant::now());
    let generation = world.patch(PLUGIN, "routes", json!({"spec": spec})).await["metadata"]["generation"].take();
    let is_ready = async || {
        let ready = &world.get(PLUGIN, "routes").await["status"]["conditions"][0];
        ready["status"] == "True" && ready["observedGeneration"] == generation
    };
    while !(reconciles().await >= before + KEYS && is_ready().await) {
        assert!(began.elapsed() < Duration::from_mins(2), "the version did not get all keys");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    let took = began.elapsed();
    world.idle().await;
    took
}

//! The host's processor time for `ingress-to-gateway`, at two sizes. Each Ingress has a host and a certificate of its own.

use std::time::Duration;

use futures::StreamExt as _;

use crate::harness::*;
use crate::millis;
use crate::usage::Usage;

const SIZES: [usize; 2] = [500, 5000];
const EDITS: u32 = 10;

pub async fn run() {
    let [small, large] = [measure(SIZES[0]).await, measure(SIZES[1]).await];
    println!("\n| the host's CPU for | {} Ingresses | {} | ratio |\n| --- | --- | --- | --- |", SIZES[0], SIZES[1]);
    for (place, work) in ["converging", "an edit of an annotation", "a new host with TLS"].iter().enumerate() {
        let (small, large) = (millis(small[place]), millis(large[place]));
        println!("| {work} | {small:.0} ms | {large:.0} ms | {:.1} |", large / small);
    }
}

async fn create(world: &World, number: usize) {
    let name = format!("site{number}");
    let mut object = ingress(&name, Some("nginx"), &json!({"number": 80}));
    object["spec"]["tls"] = json!([{"hosts": [object["spec"]["rules"][0]["host"]], "secretName": name}]);
    let service = &mut object["spec"]["rules"][0]["http"]["paths"][0]["backend"]["service"];
    service["name"] = json!("web");
    world.create(SECRET, &name, json!({})).await;
    world.create(INGRESS, &name, object).await;
}

async fn measure(size: usize) -> [Duration; 3] {
    let world = World::with_gateway_api().await.expect("set OARLOCK_TEST_DATA");
    // The plugin's manifest names it.
    world.create(NAMESPACE, "oarlock-system", json!({})).await;
    world.create(SERVICE, "web", json!({"spec": {"ports": [{"port": 80}]}})).await;
    futures::stream::iter(0..size).for_each_concurrent(8, |number| create(&world, number)).await;
    world.deployed("ingress-to-gateway", json!({}));
    let (host, gateways) = (world.host().await, world.within("gateways"));
    // This leaves out the compiler, which is a child and would flatter the ratio.
    let usage = Usage(host.process.id());
    let settle = async || {
        usage.until_idle().await;
        while host.metric("queue_depth", "").await + host.metric("reconciles_running", "").await > 0 {
            usage.until_idle().await;
        }
    };
    settle().await;
    for name in gateways.names(GATEWAY).await {
        gateways
            .patch(GATEWAY, &format!("{name}/status"), json!({"status": {"addresses": [{"value": "192.0.2.1"}]}}))
            .await;
    }
    settle().await;
    let converged = usage.cpu();
    assert!(world.list(INGRESS).await.iter().all(|it| it["status"]["loadBalancer"]["ingress"].is_array()));

    let start = usage.cpu();
    for number in 0..EDITS {
        let annotations = json!({"nginx.ingress.kubernetes.io/app-root": "/app"});
        world.patch(INGRESS, &format!("site{number}"), json!({"metadata": {"annotations": annotations}})).await;
    }
    settle().await;
    let edited = usage.cpu();
    for number in (size..).take(EDITS as usize) {
        create(&world, number).await;
        settle().await;
    }
    assert_eq!(host.complaints(), [Value::Null; 0]);
    [converged, edited.saturating_sub(start) / EDITS, usage.cpu().saturating_sub(edited) / EDITS]
}

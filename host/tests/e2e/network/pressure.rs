//! `Retry-After`, warnings, and the write gate's permits.

use std::time::Duration;

use oarlock_core::write::Request;

use crate::harness::*;

fn writer(world: &World) {
    world.puppet(json!({"uses": [uses(CONFIG_MAP, "read create")]}));
}

/// The time between the first two of these requests.
fn first_gap(proxy: &Proxy, requests: Requests) -> Duration {
    let seen = proxy.seen(requests);
    seen[1].at - seen[0].at
}

#[tokio::test]
async fn lists_watches_reads_and_writes_wait_as_long_as_the_server_asks() {
    let world = World::new().await;
    writer(&world);
    let proxy = world.proxy().await;
    let all = [
        Requests::Reads("configmaps?limit="),
        Requests::Watches("configmaps"),
        Requests::Reads("wanted"),
        Requests::Writes("configmaps"),
    ];
    let _rules = all.map(|requests| proxy.times(1, requests, Fault::RetryAfter(429, 2)));
    let host = world.launch().through(&proxy).leading().await;
    world.set("wanted", "x").await;
    let read = step("get", CONFIG_MAP, "wanted", json!({"live": true}));
    world.script("s", json!([read, put("create", "made", "x")])).await;
    becomes!(world.value("made").await, "x");
    for requests in all {
        assert!(first_gap(&proxy, requests) >= Duration::from_secs(2), "{:#?}", proxy.seen(requests));
    }
    becomes!(host.reconciles().await, 1);
}

#[tokio::test]
async fn a_write_that_may_have_landed_is_not_sent_again() {
    let world = World::new().await;
    writer(&world);
    let (host, proxy) = world.proxied_host().await;
    let timeouts = proxy.rule(Requests::Writes("configmaps"), Fault::RetryAfter(504, 1));
    world.script("s", json!([attempt(put("create", "made", "x"))])).await;
    assert!(text(&host.first("s").await[0]["message"]).contains("504"));
    assert_eq!(timeouts.hits(), 1);
}

#[tokio::test]
async fn a_write_that_waits_does_not_outlive_the_lease_and_an_election_does_not_wait() {
    let world = World::new().await;
    writer(&world);
    let proxy = world.proxy().await;
    let host = world.launch().through(&proxy).brisk().leading().await;
    let refusal = proxy.times(1, Requests::Writes("configmaps"), Fault::RetryAfter(429, 6));
    world.script("s", json!([put("create", "made", "x")])).await;
    refusal.hit().await;
    let overload = proxy.rule(Requests::Writes("leases"), Fault::RetryAfter(429, 600));
    becomes!(host.leads().await.len(), 0);
    tokio::time::sleep(Duration::from_secs(5)).await;
    assert_eq!(proxy.seen(Requests::Writes("configmaps")).len(), 1);
    drop(overload);
    becomes!(world.value("made").await, "x");
}

#[tokio::test]
async fn events_and_http_requests_that_hang_leave_room_for_writes() {
    let world = World::new().await;
    let service = Service::start("http", |_| answer(200, "")).await;
    let config = json!({"uses": [uses(CONFIG_MAP, "read create")]});
    let limits = json!({"workers": 64, "memory": "16Mi", "timeout": "5m"});
    world.plugin(
        "puppet",
        "puppet",
        json!({"config": config, "network": [{"origin": service.origin}], "limits": limits}),
    );
    let (_host, proxy) = world.proxied_host().await;
    let held = proxy.rule(Requests::Writes("/events"), Fault::Hold);
    let steps = json!([{"do": "event", "text": "note"}, {"do": "http", "url": format!("{}/hang", service.origin)}]);
    for n in 0..33 {
        world.script(&format!("slow{n}"), steps.clone()).await;
    }
    becomes!((held.hits(), service.requests().len()), (4, 32));
    world.script("s", json!([put("create", "made", "x")])).await;
    becomes!(world.value("made").await, "x");
}

#[tokio::test]
async fn a_reply_comes_with_the_servers_warnings_and_a_flood_of_them_is_cut() {
    let world = World::new().await;
    let create = async |name: &str, mut body: Value| {
        body["metadata"] = json!({"name": name});
        world.cluster.send_with_warnings(Request::json("POST", world.path(CONFIG_MAP, ""), &body)).await.unwrap().1
    };
    assert_eq!(create("right", data("x")).await, [""; 0]);
    assert_eq!(create("typo", json!({"dta": {}})).await, ["unknown field \"dta\""]);
    assert_eq!(create("flood", (0..120).map(|n| (format!("f{n}"), json!(n))).collect()).await.len(), 16);
}

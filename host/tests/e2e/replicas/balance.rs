//! Which replica holds which Lease.

use rustix::process::Signal;

use super::*;

/// The most Leases that had no holder at once, after each had had one.
fn most_free_at_once(world: &World) -> usize {
    let mut entries = world.audit();
    entries.retain(|it| text(&it["objectRef"]["name"]).starts_with("puppet-") && it["responseStatus"]["code"] == 200);
    entries.sort_by(|a, b| text(&a["requestReceivedTimestamp"]).cmp(text(&b["requestReceivedTimestamp"])));
    let (mut is_free, mut most) = (BTreeMap::new(), 0);
    for entry in &entries {
        is_free.insert(text(&entry["objectRef"]["name"]), entry["requestObject"]["spec"]["holderIdentity"].is_null());
        most = most.max(is_free.values().filter(|is_free| **is_free).count());
    }
    most
}

#[tokio::test]
async fn leases_spread_one_at_a_time_over_replicas_that_start_one_after_another_and_then_stay() {
    let world = World::new().await;
    world.plugin("puppet", "puppet-classes", json!({"classes": classes(12)}));
    let mut hosts = vec![eager(&world).leading().await];
    hosts.push(eager(&world).ready().await);
    becomes!(loads(&hosts).await, [6, 6]);
    hosts.push(eager(&world).ready().await);
    becomes!(loads(&hosts).await, [4, 4, 4]);
    let holds = world.holds().await;
    tokio::time::sleep(A_WHILE * 4).await;
    assert_eq!((world.holds().await, most_free_at_once(&world)), (holds, 1));
}

#[tokio::test]
async fn a_rolling_update_moves_each_lease_once_and_the_leases_of_a_dead_replica_are_shared() {
    let world = World::new().await;
    world.plugin("puppet", "puppet-classes", json!({"classes": classes(6)}));
    // A replica that is due to take a Lease has half of the retry period to do so, even on a busy machine.
    let launch = || world.launch().with("--retry-period 6s --renew-deadline 18s --lease-duration 24s");
    let mut hosts = vec![launch().leading().await];
    for _ in 0..3 {
        hosts.push(launch().ready().await);
    }
    world.until_candidates(4).await;
    hosts.remove(0).stop().await;
    becomes!(loads(&hosts).await, [2, 2, 2]);

    let before = transitions(&world).await;
    for _ in 0..3 {
        hosts.push(launch().ready().await);
        world.until_candidates(4).await;
        hosts.remove(0).stop().await;
        becomes!(loads(&hosts).await, [2, 2, 2]);
    }
    assert_eq!(transitions(&world).await - before, 6);
    assert_eq!(world.system().names(LEASE).await.iter().filter(|name| name.contains("replica")).count(), 4);

    hosts.remove(0).signal(Signal::KILL);
    becomes!(loads(&hosts).await, [3, 3]);
    // A new replica can't tell how long ago the dead one renewed its own Lease, so the others free that.
    world.until_candidates(2).await;
    let before = transitions(&world).await;
    hosts.push(launch().ready().await);
    world.until_candidates(3).await;
    hosts.remove(0).stop().await;
    becomes!(loads(&hosts).await, [3, 3]);
    assert_eq!(transitions(&world).await - before, 3);
}

#[tokio::test]
async fn a_replica_is_given_no_lease_while_it_is_not_ready() {
    let world = World::new().await;
    world.plugin("puppet", "puppet-classes", json!({"classes": classes(3)}));
    world.plugin("other", "puppet", json!({"config": {"primary": WIDGET}}));
    let (first, proxy) = (eager(&world).leading().await, world.proxy().await);
    let forbidden = proxy.rule(Requests::Reads("widgets"), Fault::Status(403));
    let hosts = [first, eager(&world).through(&proxy).started().await];
    eventually!(hosts[1].units().await.iter().filter(|unit| unit["state"] == "standby").count() == 3);
    tokio::time::sleep(A_WHILE * 3).await;
    assert_eq!(loads(&hosts).await, [4, 0]);
    drop(forbidden);
    becomes!(loads(&hosts).await, [2, 2]);
}

#[tokio::test]
async fn no_lease_is_handed_to_a_replica_that_runs_another_version() {
    let world = World::new().await;
    let spec = |tag: &str| json!({"classes": classes(2), "config": {"tag": tag}, "rollout": {"enabled": false}});
    world.plugin("puppet", "puppet-classes", spec("deployed"));
    let (first, laptop) = (eager(&world).leading().await, world.folder.path().join("laptop"));
    eventually!(world.unit_leases().await.iter().all(|lease| lease.to_string().contains("hasWorked")));
    std::fs::create_dir(&laptop).unwrap();
    std::fs::write(laptop.join("puppet.wasm"), module("puppet-classes")).unwrap();
    std::fs::write(laptop.join("puppet.yaml"), world.manifest("puppet", &spec("draft"))).unwrap();
    let hosts = [first, eager(&world).on(laptop).ready().await];
    tokio::time::sleep(A_WHILE * 3).await;
    assert_eq!(loads(&hosts).await, [2, 0]);
    world.configure("puppet", spec("draft"));
    becomes!(loads(&hosts).await, [1, 1]);
}

#[tokio::test]
async fn a_handover_lets_the_running_reconciles_finish() {
    let world = World::new().await;
    let steps = json!([put("merge", "$name", "begun $now"), {"do": "sleep", "ms": 500}, put("merge", "$name", "done"), {"do": "again"}]);
    let config = json!({"uses": [uses(CONFIG_MAP, "read patch")], "apply": steps});
    world.plugin("puppet", "puppet-classes", json!({"config": config, "classes": classes(2)}));
    for class in ["c0", "c1"] {
        world.set(class, "").await;
        world.create(SCRIPT, class, json!({"spec": {"class": class}})).await;
    }
    let launch = || eager(&world).with("--retry-period 6s --renew-deadline 18s --lease-duration 24s");
    let hosts = [launch().leading().await, launch().ready().await];
    becomes!(loads(&hosts).await, [1, 1]);
    let moved = hosts[1].leads().await.remove(0);
    let is_by_first =
        |it: &&Value| it["impersonatedUser"]["username"] == hosts[0].user && it["objectRef"]["name"] == moved;
    let (writes, runs) = (world.audit().iter().filter(is_by_first).count(), hosts[0].runs(&moved).len());
    assert_eq!((writes, runs > 0), (2 * runs, true));
}

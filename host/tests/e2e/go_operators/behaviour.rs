//! What a reconciler can tell of the host.

use super::*;

async fn seed(api: &Api) {
    api.create(CONFIG_MAP, "seed", json!({"data": {"colour": "red"}})).await;
    for (name, label) in [("plain", "other"), ("labelled", "hidden"), ("unseen", "other")] {
        api.create(
            CONFIG_MAP,
            name,
            json!({"metadata": {"labels": {"rare": "", label: ""}}, "data": {"colour": "blue"}}),
        )
        .await;
    }
    api.create(SECRET, "usual", json!({})).await;
    api.create(SECRET, "rare", json!({"type": "example.com/rare"})).await;
    task(api, "calls", "calls", json!({})).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn two_releases_of_controller_runtime_run_in_one_host_and_each_sees_what_it_would_natively() {
    let Some(world) = world().await else { return };
    let (older, natives) = (world.another("older").await, [world.another("one").await, world.another("two").await]);
    for api in [&world, &older, &natives[0], &natives[1]] {
        seed(api).await;
    }
    let _natives = [
        native(&world, "memcached", &natives[0], &["--health-probe-bind-address=0"]),
        native(&world, "older", &natives[1], &["--namespace", &natives[1].namespace]),
    ];
    add(&world, "memcached", &json!({}));
    add_older(&world, &older);
    let host = world.launch().serving().leading().await;
    assert_eq!([host.error("memcached").await, host.error("older").await], ["", ""]);
    for (own, natively, cached) in
        [(&*world, &natives[0], "[[labelled plain unseen]]"), (&older, &natives[1], "[[plain]]")]
    {
        let (own, natively) = (result(own, "calls").await, result(natively, "calls").await);
        assert_eq!(own.lines().collect::<Vec<_>>(), natively.lines().collect::<Vec<_>>());
        for line in ["stale update: 409 Conflict", "list by index: [[seed]]", cached] {
            assert!(own.contains(line), "{own}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_class_has_its_own_lease_and_environment() {
    let Some(world) = world().await else { return };
    add_older(&world, &world);
    let host = world.host().await;
    assert_eq!(host.leads().await.len(), 2);
    for (name, annotations) in
        [("default", json!({})), ("blue", json!({"class": "blue"})), ("green", json!({"class": "green"}))]
    {
        let metadata = json!({"labels": {"task": "env"}, "annotations": annotations});
        world.create(CONFIG_MAP, name, json!({"metadata": metadata, "data": {"name": "COLOUR"}})).await;
    }
    assert_eq!([result(&world, "default").await, result(&world, "blue").await], ["red", "blue"]);
    // Its entry point keeps the protobuf methods, and forgoes one of the two kinds of state.
    for name in ["protobuf", "remember"] {
        task(&world, name, name, json!({})).await;
        result(&world, name).await;
    }
    eventually!(!host.said("conformance.lastTask has changed").is_empty());
    assert!(host.said("tasks.seen").is_empty());
    assert!(world.get(CONFIG_MAP, "green").await["data"]["result"].is_null());
}

async fn scaffold_host(world: &World, more: Value, flags: &str) -> Host {
    add(world, "memcached", &more);
    world.launch().serving().with(flags).leading().await
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_run_as_the_watches_say_and_a_panic_replays() {
    let Some(world) = world().await else { return };
    let kept = world.folder.path().join("kept");
    let host = scaffold_host(&world, json!({}), &format!("--record {}", kept.display())).await;
    world.create(CONFIG_MAP, "filtered", json!({})).await;
    for name in ["stop", "panic", "count", "protobuf", "requeue"] {
        task(&world, name, name, json!({})).await;
    }
    assert_eq!(result(&world, "count").await, "counted");
    eventually!(host.metric("reconcile_total", r#"controller="conformance-tasks",result="stalled""#).await == 1);
    eventually!(host.metric("reconcile_total", r#"controller="conformance-tasks",result="again""#).await > 3);
    eventually!(host.said("assignment to entry in nil map").iter().any(|line| line.contains("conformance/tasks.go:")));
    eventually!(
        !host
            .said(
                "call oarlock.KeepProtobuf() in the entry point, at example.com/memcached/internal/conformance/tasks.go"
            )
            .is_empty()
    );
    assert!(world.get(CONFIG_MAP, "filtered").await["data"].is_null());
    world.create(CONFIG_MAP, "late", json!({})).await;
    let labels = json!({"wakes": "filtered", "later": "late"});
    world.create(SECRET, "alarm", json!({"metadata": {"labels": labels}, "stringData": {"v": "hunter2"}})).await;
    assert_eq!([result(&world, "filtered").await, result(&world, "late").await], ["woken"; 2]);
    assert!(host.said("waking later")[0].contains("[secret]"), "{:?}", host.said("waking later"));

    drop(host);
    let mut files = kept.read_dir().unwrap().map(|entry| entry.unwrap().path().display().to_string());
    let recording = files.find(|file| file.contains("-panic-") && file.contains(".json")).unwrap();
    let said = command(&world, &format!("replay {recording}")).await;
    assert!(said.contains("assignment to entry in nil map") && !said.contains("differ"), "{said}");
}

#[tokio::test(flavor = "multi_thread")]
async fn each_call_has_its_own_random_numbers_and_its_metrics_and_lost_state_are_told() {
    let Some(world) = world().await else { return };
    let host = scaffold_host(&world, json!({}), "--retry-period 1s").await;
    for (name, what) in [("a", "random"), ("b", "random"), ("one", "measure"), ("two", "measure"), ("kept", "remember")]
    {
        task(&world, name, what, json!({})).await;
    }
    let (a, b) = (result(&world, "a").await, result(&world, "b").await);
    assert_eq!(a.split(' ').zip(b.split(' ')).filter(|(a, b)| a != b).count(), 7, "{a}{b}");

    let series = [
        ("task_runs_total", r#"exported_class="any""#, 4.0),
        ("task_size{", r#"task="one""#, 7.0),
        ("task_size{", r#"task="two""#, 7.0),
        ("task_sizes_bucket", r#"le="2.0""#, 2.0),
        ("task_sizes_bucket", r#"le="10.0""#, 6.0),
        ("task_sizes_count", "", 8.0),
        ("task_sizes_sum", "", 116.0),
    ];
    for (name, label, expected) in series {
        let value = |all: String| {
            let line = all.lines().find(|line| line.starts_with(name) && line.contains(label))?;
            line.rsplit(' ').next()?.parse::<f64>().ok()
        };
        becomes!(value(host.ask("/metrics").await.1), Some(expected));
    }
    let losses = [
        "tasks.seen has changed",
        "internal/conformance.lastTask has changed",
        "the gauge tasks_in_flight was added to",
        "a goroutine of example.com/memcached/internal/conformance.(*tasks).Reconcile is cut off",
    ];
    for loss in losses {
        eventually!(!host.said(loss).is_empty());
    }
    assert_eq!(
        host.said("has changed").iter().filter(|line| !losses.iter().any(|loss| line.contains(loss))).count(),
        0
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn http_and_tcp_reach_only_what_the_manifest_grants() {
    let Some(world) = world().await else { return };
    let echo = |request: &http::Request<bytes::Bytes>| answer(201, request.body().clone());
    let (service, other) = (Service::start("http", echo).await, Service::start("http", echo).await);
    let address = crate::reaching::loopback_address();
    crate::reaching::pod(&world, "db", address, json!({})).await;
    let in_pod = tokio::net::TcpListener::bind((address, 0)).await.unwrap();
    let (in_pod_address, port) = (in_pod.local_addr().unwrap(), service.port());
    let _relay = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(async move {
        while let Ok((mut stream, _)) = in_pod.accept().await {
            let mut server = tokio::net::TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            _ = tokio::io::copy_bidirectional(&mut stream, &mut server).await;
        }
    }));
    let network = json!([{"origin": service.origin}, {"pods": "app=db", "ports": [in_pod_address.port()]}]);
    let host = scaffold_host(&world, json!({"network": network}), "--retry-period 1s").await;
    task(&world, "http", "fetch", json!({"url": service.origin})).await;
    task(&world, "tcp", "fetch-by-tcp", json!({"address": in_pod_address})).await;
    assert_eq!([result(&world, "http").await, result(&world, "tcp").await], ["201 Created 200000 50000"; 2]);

    task(&world, "no-http", "fetch", json!({"url": other.origin})).await;
    task(&world, "no-tcp", "fetch-by-tcp", json!({"address": format!("127.0.0.1:{}", other.port())})).await;
    eventually!(!host.said(&format!("the manifest does not allow HTTP to {}", other.origin)).is_empty());
    eventually!(!host.said(&format!("dial tcp: 127.0.0.1:{} is not a port of a pod", other.port())).is_empty());
    assert!(other.requests().is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn an_event_that_crashes_the_module_is_reported_and_holds_no_other_up() {
    let Some(world) = world().await else { return };
    for name in ["a", "crash", "z"] {
        world.create(CONFIG_MAP, name, json!({})).await;
        world.create(SECRET, name, json!({"metadata": {"labels": {"wakes": name}}})).await;
    }
    let host = scaffold_host(&world, json!({}), "--retry-period 1s").await;
    task(&world, "later", "other", json!({})).await;
    for name in ["a", "z", "later"] {
        assert_eq!(result(&world, name).await, "woken");
    }
    assert_eq!(host.said("the module can't map events to keys").len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_controller_runs_one_key_at_a_time_and_is_not_shown_the_hosts_namespace() {
    let Some(world) = world().await else { return };
    for (name, what) in [("a", "slow"), ("b", "slow"), ("all", "namespaces")] {
        task(&world, name, what, json!({})).await;
    }
    let _host = scaffold_host(&world, json!({"namespaces": null}), "--retry-period 1s").await;
    let mut spans = [result(&world, "a").await, result(&world, "b").await];
    spans.sort();
    assert!(spans.join(" ").split(' ').is_sorted(), "{spans:?}");
    let seen = result(&world, "all").await;
    assert!(seen.contains(" kube-system") && !seen.contains(&world.system().namespace), "{seen}");
}

#[tokio::test(flavor = "multi_thread")]
async fn client_go_runs_a_command_in_a_pod_and_reads_its_log() {
    let Some(world) = world().await else { return };
    let Some(_kubelet) = crate::reaching::pods::kubelet(&world).await else { return };
    std::fs::write(world.folder.path().join(format!("{}_db_main", world.namespace)), "first\nlast\n").unwrap();
    let _host = scaffold_host(&world, json!({}), "--retry-period 1s").await;
    task(&world, "exec", "exec", json!({})).await;
    assert_eq!(result(&world, "exec").await, "input side\ncommand terminated with exit code 3\nlast\n");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_that_a_handler_has_delayed_still_runs_after_a_swap() {
    let Some(world) = world().await else { return };
    let mut spec = add(&world, "memcached", &json!({}));
    let host = world.launch().serving().leading().await;
    world.create(CONFIG_MAP, "late", json!({})).await;
    world.create(SECRET, "alarm", json!({"metadata": {"labels": {"later": "late", "delay": "8s"}}})).await;
    eventually!(!host.said("waking later").is_empty());
    world.delete(SECRET, "alarm").await;
    spec["config"]["env"]["OTHER"] = "".into();
    world.configure("memcached", spec);
    assert_eq!(result(&world, "late").await, "woken");
}

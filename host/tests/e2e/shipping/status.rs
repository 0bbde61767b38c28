//! What a Plugin's status and Events say, and who writes them.

use rustix::process::Signal;

use super::*;

/// The reasons of the Events about Plugins, oldest first.
async fn status_events(world: &World) -> Vec<String> {
    let mut events = world.within("default").list(EVENT).await;
    events.retain(|event| event["regarding"]["kind"] == "Plugin");
    events.sort_by_key(|event| text(&event["eventTime"]).to_owned());
    events.iter().map(|event| text(&event["reason"]).to_owned()).collect()
}

fn status_writes(world: &World) -> usize {
    world.writes().iter().filter(|write| write.contains("plugins/")).count()
}

#[tokio::test]
async fn a_load_a_swap_and_a_refusal_each_show_in_status_and_leave_one_event() {
    let world = world_with_plugins().await;
    let hosts = [world.launch().on_resources().ready().await, world.launch().on_resources().ready().await];
    let (first, second) = (module("ingress-routes"), module("ingress-routes-count"));
    add_routes(&world, store(&world, "first", &first).await).await;
    reason_becomes(&world, "Running").await;
    assert_serves(&world, "192.0.2.10").await;
    let (shown, holds) = (status(&world).await, world.holds().await);
    let leaders: Vec<Value> =
        holds.iter().map(|[class, holder, _]| json!({"class": class, "leader": holder})).collect();
    assert_eq!((&shown["digest"], items(&shown["units"])), (&digest(&first), &leaders[..]));

    edit(&world, json!({"module": store(&world, "second", &second).await})).await;
    reason_becomes(&world, "Running").await;
    assert_eq!(status(&world).await["digest"], digest(&second));

    edit(&world, json!({"module": store(&world, "cut", &first[..5000]).await})).await;
    let refusal = reason_becomes(&world, "InvalidModule").await;
    assert!(refusal.starts_with("spec.module: ConfigMap cut: it is not a valid component"), "{refusal}");
    assert_serves(&world, "192.0.2.10").await;
    let shown = status(&world).await;
    assert_eq!([&shown["digest"], &shown["lastGood"]["digest"]], [&digest(&second); 2]);
    assert_eq!(shown["lastGood"]["spec"]["module"]["configMap"]["name"], "second");
    for host in &hosts {
        becomes!(host.plugin("routes").await["digest"].clone(), digest(&second));
    }
    assert_eq!(world.holds().await, holds);
    settles!(world, status_events(&world).await, ["Loaded", "Swapped", "Refused"]);

    world.delete(PLUGIN, "routes").await;
    for host in &hosts {
        becomes!(host.plugins().await.len(), 0);
    }
    assert!(world.holds().await.iter().all(|[_, holder, _]| holder.is_null()));
    assert_eq!(world.names(CONFIG_MAP).await.len(), 2);
}

#[tokio::test]
async fn a_restarted_host_runs_the_last_good_version_or_says_that_its_bytes_are_gone() {
    let world = world_with_plugins().await;
    let good = module("ingress-routes");
    add_routes(&world, store(&world, "good", &good).await).await;
    let mut host = world.launch().on_resources().leading().await;
    reason_becomes(&world, "Running").await;
    edit(&world, json!({"classes": [{"name": "public", "default": true, "config": {"address": "not an address"}}]}))
        .await;
    let refusal = reason_becomes(&world, "InvalidSpec").await;

    host.stop().await;
    let mut host = world.launch().on_resources().leading().await;
    assert_serves(&world, "192.0.2.10").await;
    assert_eq!((reason_becomes(&world, "InvalidSpec").await, host.leads().await.len()), (refusal, 2));
    assert_eq!(status(&world).await["digest"], digest(&good));

    host.stop().await;
    store(&world, "good", &module("ingress-routes-count")).await;
    let mut host = world.launch().on_resources().leading().await;
    assert_eq!(host.plugin("routes").await["digest"], digest(&good));
    host.stop().await;
    let _host = world.launch().on_resources().cold().ready().await;
    becomes!(status(&world).await["digest"].clone(), Value::Null);
    let message = reason_becomes(&world, "InvalidSpec").await;
    assert!(message.ends_with(&format!("its bytes ({}) are gone", text(&digest(&good)))), "{message}");

    store(&world, "good", &good).await;
    assert_serves(&world, "192.0.2.10").await;
}

#[tokio::test]
async fn a_restart_keeps_the_last_good_version_while_the_new_one_waits_and_within_the_new_grants() {
    const LATE: Kind = kind("late.oarlock.dev/v1", "Late", "lates");
    let world = world_with_plugins().await;
    let everything = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
    let spec = json!({"module": store(&world, "puppet", &module("puppet")).await, "grants": everything, "config": {"tag": "old"}});
    world.create(PLUGIN, "routes", json!({"spec": spec})).await;
    let mut host = world.launch().on_resources().leading().await;
    reason_becomes(&world, "Running").await;
    edit(&world, json!({"config": {"tag": "new", "uses": [uses(LATE, "read")]}, "namespaces": [world.namespace]}))
        .await;
    reason_becomes(&world, "KindUnavailable").await;

    host.stop().await;
    world.another("left-out").await.script("outside", json!([])).await;
    world.script("inside", json!([])).await;
    let host = world.launch().on_resources().leading().await;
    let tags = |name| host.runs(name).iter().map(|run| text(&run["tag"]).to_owned()).collect::<Vec<_>>();
    settles!(world, (tags("inside"), tags("outside").len()), (vec!["old".to_owned()], 0));
    world.define(LATE).await;
    reason_becomes(&world, "Running").await;
    becomes!(tags("inside"), ["old", "new"]);

    // A mistake elsewhere in the spec does not bring back what the grants no longer allow.
    edit(&world, json!({"grants": [], "limits": {"timeout": "soon"}})).await;
    reason_becomes(&world, "InvalidSpec").await;
    let restarted = world.launch().on_resources().ready().await;
    for host in [&host, &restarted] {
        becomes!(host.units().await[0]["state"].clone(), "stopped");
    }
}

#[tokio::test]
async fn replicas_that_disagree_do_not_fight_over_status() {
    let world = world_with_plugins().await;
    let small = async |memory: &str| {
        world.launch().on_resources().brisk().with(&format!("--guest-memory {memory}")).ready().await
    };
    let _refusing = [small("64Mi").await, small("100Mi").await];
    add_routes(&world, store(&world, "first", &module("ingress-routes")).await).await;
    reason_becomes(&world, "InvalidSpec").await;
    let assert_quiet = async || {
        tokio::time::sleep(A_WHILE).await;
        let writes = status_writes(&world);
        tokio::time::sleep(A_WHILE * 4).await;
        assert_eq!(status_writes(&world), writes);
    };
    assert_quiet().await;

    // The replica that runs the plugin has the say, for as long as it lives.
    let mut able = world.launch().on_resources().brisk().leading().await;
    reason_becomes(&world, "Running").await;
    assert_quiet().await;
    able.signal(Signal::KILL);
    reason_becomes(&world, "InvalidSpec").await;
    assert_eq!(status(&world).await["digest"], Value::Null);
}

#[tokio::test]
async fn a_handover_changes_only_the_leaders_and_leaves_no_event() {
    let world = world_with_plugins().await;
    add_routes(&world, store(&world, "first", &module("ingress-routes")).await).await;
    let mut old = world.launch().on_resources().leading().await;
    reason_becomes(&world, "Running").await;
    eventually!(status(&world).await["lastGood"].is_object());
    let mut before = status(&world).await;
    let new = world.launch().on_resources().ready().await;
    old.stop().await;
    becomes!(new.leads().await.len(), 2);
    before["units"] =
        world.holds().await.iter().map(|[class, holder, _]| json!({"class": class, "leader": holder})).collect();
    settles!(world, status(&world).await, before);
    assert_eq!(status_events(&world).await, ["Loaded"]);
}

#[tokio::test]
async fn a_host_waits_for_the_crd_and_the_server_refuses_a_plugin_that_cant_work() {
    let world = World::alone().await;
    let host = world.launch().on_resources().started().await;
    becomes!(host.said("apply deploy/crd.yaml").len(), 1);
    assert_eq!(host.ask("/readyz").await.0, 503);
    world
        .install(&serde_saphyr::from_str(&std::fs::read_to_string(in_checkout("deploy/crd.yaml")).unwrap()).unwrap())
        .await;
    becomes!(host.ask("/readyz").await.0, 200);
    assert!(world.has(NAMESPACE, &world.system().namespace).await);

    let oci = json!({"ref": "127.0.0.1:1/a:1"});
    for (name, spec, part) in [
        ("a", json!({"module": {"path": "/etc/passwd"}}), "path works only in a plugin folder"),
        ("a", json!({"module": {"oci": oci, "configMap": {"name": "a", "key": "a"}}}), "exactly one"),
        ("a", json!({"module": {"oci": oci}, "namespaces": []}), "at least 1"),
        (&"a".repeat(64), json!({"module": {"oci": oci}}), "63"),
    ] {
        let refusal = world.try_create(PLUGIN, name, json!({"spec": spec})).await.unwrap_err().message;
        assert!(refusal.contains(part), "{refusal}");
    }
    add_routes(&world, json!({"oci": {"ref": "routes:1"}})).await;
    assert!(reason_becomes(&world, "InvalidSpec").await.starts_with("spec.module: routes:1: write REGISTRY/NAME:TAG"));
    edit(&world, json!({"limits": {"timeout": "soon"}})).await;
    assert!(reason_becomes(&world, "InvalidSpec").await.starts_with("spec.limits.timeout: \"soon\" is not a duration"));
}

#[tokio::test]
async fn a_replica_that_missed_a_version_or_a_deletion_catches_up() {
    let world = world_with_plugins().await;
    let (first, second) = (module("ingress-routes"), module("ingress-routes-count"));
    let (cut, proxy) = (store(&world, "cut", &first[..5000]).await, world.proxy().await);
    add_routes(&world, store(&world, "first", &first).await).await;
    let mut leader = world.launch().on_resources().leading().await;
    let behind = world.launch().on_resources().through(&proxy).ready().await;
    let late_events = proxy.pause_events("plugins");
    edit(&world, json!({"module": store(&world, "second", &second).await})).await;
    reason_becomes(&world, "Running").await;
    edit(&world, json!({"module": cut})).await;
    reason_becomes(&world, "InvalidModule").await;
    proxy.expire("plugins");
    drop(late_events);
    leader.stop().await;
    becomes!((behind.plugin("routes").await["digest"].clone(), behind.leads().await.len()), (digest(&second), 2));
    assert_eq!(status(&world).await["lastGood"]["digest"], digest(&second));

    let late_events = proxy.pause_events("plugins");
    world.delete(PLUGIN, "routes").await;
    add_routes(&world, cut).await;
    proxy.expire("plugins");
    drop(late_events);
    reason_becomes(&world, "InvalidModule").await;
    let shown = status(&world).await;
    assert_eq!((&shown["digest"], &shown["lastGood"], behind.units().await.len()), (&Value::Null, &Value::Null, 0));
}

#[tokio::test]
async fn status_is_kept_while_a_host_that_runs_a_folder_leads() {
    let world = world_with_plugins().await;
    world.plugin("routes", "ingress-routes", World::example_spec("ingress-routes"));
    let _laptop = world.host().await;
    add_routes(&world, store(&world, "first", &module("ingress-routes")).await).await;
    let _deployed = world.launch().on_resources().ready().await;
    reason_becomes(&world, "Running").await;
    edit(&world, json!({"module": store(&world, "junk", b"junk").await})).await;
    reason_becomes(&world, "InvalidModule").await;
}

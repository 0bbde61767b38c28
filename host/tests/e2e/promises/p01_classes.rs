use crate::harness::*;

fn classes(names: &[&str], address: &str) -> Value {
    json!({"config": {"address": address}, "classes": names.iter().map(|name| json!({"name": name})).collect::<Vec<_>>()})
}

#[tokio::test]
async fn classes_are_isolated() {
    let world = World::new().await;
    let long = "x".repeat(253);
    let stuck = json!({"name": "stuck", "config": {"apply": [{"do": "spin"}]}});
    let failing = json!({"name": "failing", "config": {"apply": [{"do": "fail", "text": "always"}]}});
    let all = json!([stuck, failing, {"name": "a.b/C"}, {"name": "a-b-c"}, {"name": long}]);
    let config = json!({"uses": [uses(CONFIG_MAP, "children")], "apply": [put("child", "$name", "$class")]});
    world.plugin("puppet", "puppet-classes", json!({"config": config, "classes": all, "limits": {"workers": 2}}));
    let host = world.host().await;
    assert_eq!(host.leads().await.len(), 5);
    let leases = world.unit_leases().await;
    assert_eq!(leases.len(), 5);
    assert!(leases.iter().all(|lease| lease["metadata"]["labels"]["oarlock.dev/plugin"] == "puppet"));
    assert!(world.holds().await.iter().any(|[class, holder, _]| class == "a.b/C" && holder.is_string()));

    for (name, class) in [("s1", "stuck"), ("s2", "stuck"), ("s3", "stuck"), ("f", "failing")] {
        world.create(SCRIPT, name, json!({"spec": {"class": class}})).await;
    }
    becomes!(host.metric("reconciles_running", "stuck").await, 2);
    for (name, class) in [("one", "a.b/C"), ("two", "a-b-c"), ("three", &long)] {
        world.create(SCRIPT, name, json!({"spec": {"class": class}})).await;
        becomes!(world.value(name).await, class);
    }
    eventually!(
        host.metric("reconcile_total", r#"plugin="puppet",class="failing",controller="puppet",result="retry""#).await
            > 1
    );
}

#[tokio::test]
async fn different_replicas_lead_different_classes() {
    let world = World::new().await;
    world.ingress_routes();
    let proxy = world.proxy().await;
    let unreachable = proxy.rule(Requests::Writes("leases"), Fault::Status(503));
    let second = world.launch().through(&proxy).ready().await;
    let only_public = world.folder.path().join("only-public");
    std::fs::create_dir(&only_public).unwrap();
    let mut spec = classes(&["public"], "192.0.2.10");
    spec["module"] = json!({"path": world.plugins().join("ingress-routes.wasm")});
    std::fs::write(only_public.join("ingress-routes.yaml"), world.manifest("ingress-routes", &spec)).unwrap();
    let first = world.launch().on(only_public).leading().await;
    drop(unreachable);

    stays_a_while!(second.leads().await, ["internal"]);
    assert_eq!(first.leads().await, ["public"]);
    world.ingress("a", Some("public")).await;
    world.ingress("b", Some("internal")).await;
    becomes!([world.address("a").await, world.address("b").await], ["192.0.2.10", "192.0.2.20"]);
    becomes!([first.reconciles().await, second.reconciles().await], [1, 1]);
}

#[tokio::test]
async fn of_two_plugins_with_one_class_the_first_to_run_keeps_it() {
    let world = World::new().await;
    world.plugin("z-older", "ingress-routes", classes(&["public"], "192.0.2.1"));
    let mut host = world.host().await;
    world.ingress("a", Some("public")).await;
    world.ingress("b", Some("spare")).await;
    world.plugin("a-newer", "ingress-routes", classes(&["public", "spare"], "192.0.2.2"));
    eventually!(host.error("a-newer").await.contains(r#"plugin "z-older" already has class "public""#));
    becomes!([world.address("a").await, world.address("b").await], ["192.0.2.1", "192.0.2.2"]);

    let standby = world.launch().ready().await;
    eventually!(standby.error("a-newer").await.contains("z-older"));
    drop(standby);
    host.stop().await;
    // Even while its last owner can't be loaded, the class is not the other plugin's.
    world.write("z-older.wasm", "not yet");
    let host = world.host().await;
    eventually!(host.error("a-newer").await.contains("z-older"));
    world.write("z-older.wasm", module("ingress-routes"));
    becomes!(host.leads().await, ["spare", "public"]);
    settles!(world, world.writes().len(), 4);

    world.remove("z-older");
    becomes!(world.address("a").await, "192.0.2.2");
    assert_eq!(host.error("a-newer").await, "");
}

#[tokio::test]
async fn a_second_default_is_refused_and_the_running_version_stays() {
    let world = World::new().await;
    let spec = |class, default, address| json!({"classes": [{"name": class, "default": default, "config": {"address": address}}]});
    world.plugin("first", "ingress-routes", spec("one", true, "192.0.2.1"));
    let host = world.host().await;
    world.plugin("second", "ingress-routes", spec("two", false, "192.0.2.2"));
    becomes!(host.leads().await, ["one", "two"]);
    world.configure("second", spec("two", true, "192.0.2.2"));
    eventually!(host.error("second").await.contains(r#"plugin "first" already has the default class"#));

    world.ingress("plain", None).await;
    world.ingress("named", Some("two")).await;
    settles!(world, [world.address("plain").await, world.address("named").await], ["192.0.2.1", "192.0.2.2"]);
}

/// Leaves the older Lease of `gone` with a stale claim to the class that `heir` now serves, on the returned host.
async fn inherited_class(world: &World) -> Host {
    world.plugin("gone", "ingress-routes", classes(&["public"], "192.0.2.1"));
    world.host().await.stop().await;
    world.remove("gone");
    world.plugin("heir", "ingress-routes", classes(&["public"], "192.0.2.2"));
    let host = world.host().await;
    assert_heir_serves(world, "first").await;
    host
}

async fn assert_heir_serves(world: &World, ingress: &str) {
    world.ingress(ingress, Some("public")).await;
    settles!(world, world.address(ingress).await, "192.0.2.2");
}

#[tokio::test]
async fn a_returning_plugin_takes_no_class_from_its_owner_even_at_a_restart() {
    let world = World::new().await;
    let mut host = inherited_class(&world).await;
    let held = world.holds().await;
    world.configure("gone", classes(&["public"], "192.0.2.1"));
    eventually!(host.error("gone").await.contains("there is no such file"));
    assert_heir_serves(&world, "beside-a-broken-one").await;
    world.write("gone.wasm", module("ingress-routes"));
    eventually!(host.error("gone").await.contains(r#"plugin "heir" already has class "public""#));
    assert_eq!(world.holds().await, held);

    host.stop().await;
    let host = world.host().await;
    assert_heir_serves(&world, "after-a-restart").await;
    assert_eq!(host.metric("reconcile_total", r#"plugin="gone""#).await, 0);

    // The class changes hands once more, and stays there too.
    world.remove("heir");
    becomes!(world.address("first").await, "192.0.2.1");
    world.plugin("heir", "ingress-routes", classes(&["public"], "192.0.2.2"));
    eventually!(host.error("heir").await.contains(r#"plugin "gone" already has"#));
}

#[tokio::test]
async fn of_leases_from_the_first_release_the_last_renewed_has_the_class() {
    let world = World::new().await;
    inherited_class(&world).await.stop().await;
    for lease in world.system().names(LEASE).await {
        world.system().patch(LEASE, &lease, json!({"metadata": {"annotations": {"oarlock.dev/tenures": null}}})).await;
    }
    world.plugin("gone", "ingress-routes", classes(&["public"], "192.0.2.1"));
    let host = world.host().await;
    assert_heir_serves(&world, "after-the-upgrade").await;
    assert!(host.error("gone").await.contains(r#"plugin "heir" already has"#));
}

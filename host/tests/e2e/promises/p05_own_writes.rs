use crate::harness::*;

#[tokio::test]
async fn you_read_your_own_writes() {
    let world = World::new().await;
    let widget_v2 = Kind { api_version: "test.oarlock.dev/v2", ..WIDGET };
    world.set("changed", "old").await;
    world.set("deleted", "old").await;
    world.puppet(json!({"uses": [uses(CONFIG_MAP, "read create patch delete"), uses(WIDGET, "read create"), uses(widget_v2, "read")]}));
    // Another plugin, whose cache of the kind is another one: metadata only, and of all namespaces.
    let everywhere = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"], "namespaces": ["*"]}]);
    let listing = json!([step("list", CONFIG_MAP, "", json!({"cached": true}))]);
    let config = json!({"primary": SECRET, "uses": [uses(CONFIG_MAP, "read metadataOnly")], "apply": listing});
    world.plugin("other", "puppet", json!({"config": config, "grants": everywhere}));
    let (host, proxy) = world.proxied_host().await;
    let _late_events = (proxy.pause_events("configmaps"), proxy.pause_events("widgets"));

    let writes = json!([
        attempt(put("create", "made", "new")),
        put("merge", "changed", "new"),
        step("delete", CONFIG_MAP, "deleted", json!({})),
        attempt(step("create", WIDGET, "w", json!({"body": {"spec": {"v": "new"}}}))),
        step("list", CONFIG_MAP, "", json!({})),
        step("get", widget_v2, "w", json!({})),
    ]);
    world.script("writer", writes).await;
    let results = host.first("writer").await;
    let shown = |list: &Value| {
        items(list).iter().map(|item| format!("{}={}", text(&item["name"]), text(&item["v"]))).collect::<Vec<_>>()
    };
    assert_eq!(shown(&results[4]), ["changed=new", "made=new"]);
    assert_eq!((&results[5]["kind"], &results[5]["v"]), (&json!("test.oarlock.dev/v2/Widget"), &json!("new")));

    world.script("next", json!([get("made"), get("deleted")])).await;
    let next = host.first("next").await;
    assert_eq!((&next[0]["v"], &next[1]), (&json!("new"), &Value::Null));
    world.create(SECRET, "other", json!({})).await;
    let other = host.first("other").await;
    assert_eq!(shown(&other[0]), ["changed=", "made="]);
    assert_eq!(other[0][0]["version"], results[1]["version"]);
}

#[tokio::test]
async fn a_new_leader_catches_up_before_its_first_reconcile() {
    let world = World::new().await;
    world.set("a", "old").await;
    world.puppet(json!({"uses": [uses(CONFIG_MAP, "read")]}));
    world.script("s", json!([get("a")])).await;
    let mut leader = world.host().await;
    let proxy = world.proxy().await;
    let standby = world.launch().through(&proxy).ready().await;
    let _late_events = proxy.pause_events("configmaps");
    world.set("a", "new").await;
    becomes!(leader.last("s")[0]["v"].take(), "new");
    leader.stop().await;
    assert_eq!(standby.first("s").await[0]["v"], "new");
}

#[tokio::test]
async fn a_write_succeeds_even_if_another_plugins_version_of_the_kind_cant_be_read() {
    let world = World::new().await;
    let widget_v2 = Kind { api_version: "test.oarlock.dev/v2", ..WIDGET };
    world.puppet(json!({"uses": [uses(WIDGET, "read create")]}));
    let listing = json!([step("list", widget_v2, "", json!({}))]);
    world.plugin(
        "other",
        "puppet",
        json!({"config": {"primary": SECRET, "uses": [uses(widget_v2, "read")], "apply": listing}}),
    );
    let (host, proxy) = world.proxied_host().await;
    let _late_events = proxy.pause_events("/v2/");
    let unconvertible = proxy.rule(Requests::Reads("/v2/"), Fault::Status(500));
    world.script("s", json!([step("create", WIDGET, "", json!({"body": {"metadata": {"generateName": "w-"}}}))])).await;
    assert!(host.first("s").await[0]["name"].is_string());
    // The other plugin waits, because its cache would show the older state.
    world.create(SECRET, "other", json!({})).await;
    stays_a_while!((world.names(WIDGET).await.len(), host.runs("other").len()), (1, 0));
    drop(unconvertible);
    assert_eq!(items(&host.first("other").await[0]).len(), 1);
}

use crate::harness::*;

fn spec(tag: &str, secrets: bool) -> Value {
    let mut kinds = vec![uses(CONFIG_MAP, "children")];
    kinds.extend(secrets.then(|| uses(SECRET, "read")));
    json!({"config": {"tag": tag, "uses": kinds}, "limits": {"workers": 1}})
}

fn tags(host: &Host, name: &str) -> Vec<String> {
    host.runs(name).iter().map(|run| text(&run["tag"]).to_owned()).collect()
}

#[tokio::test]
async fn a_swap_drops_nothing() {
    let world = World::new().await;
    world.plugin("puppet", "puppet", spec("old", false));
    let (host, proxy) = world.proxied_host().await;
    let idle: Vec<String> = (0..20).map(|n| format!("idle{n}")).collect();
    for name in &idle {
        world.script(name, json!([])).await;
    }
    world.script("ticker", json!([{"do": "again", "ms": 300}])).await;
    eventually!(idle.iter().all(|name| host.runs(name).len() == 1));
    let barrier_rule = proxy.barrier();
    world.script("in-flight", json!([barrier(), put("child", "made", "x")])).await;
    barrier_rule.hit().await;
    world.script("queued", json!([])).await;
    let (holds, lists) = (world.holds().await, proxy.seen(Requests::Reads("limit=500")).len());

    let new_module = respun(module("puppet"), 1);
    world.write("next.bin", &new_module);
    let mut new_spec = spec("new", false);
    new_spec["module"] = json!({"path": "next.bin"});
    new_spec["rollout"] = json!({"enabled": false});
    world.configure("puppet", new_spec);
    becomes!(host.plugin("puppet").await["digest"].clone(), digest(&new_module));
    world.script("zz-fresh", json!([])).await;
    eventually!(host.metric("queue_depth", "").await >= 23);
    drop(barrier_rule);

    settles!(world, tags(&host, "in-flight"), ["old", "new"]);
    eventually!(tags(&host, "ticker").iter().filter(|tag| *tag == "new").count() > 2);
    assert!(idle.iter().all(|name| tags(&host, name) == ["old", "new"]));
    assert_eq!((tags(&host, "queued"), world.value("made").await), (vec!["new".to_owned()], json!("x")));
    let order = host.said(r#""tag":"new""#);
    assert!(order.iter().position(|run| run.contains("zz-fresh")).unwrap() < 4, "{order:#?}");
    assert_eq!((world.holds().await, proxy.seen(Requests::Reads("limit=500")).len()), (holds, lists));
}

#[tokio::test]
async fn the_old_version_runs_until_the_new_one_has_synced_and_for_ever_if_it_is_bad() {
    let world = World::new().await;
    world.plugin("puppet", "puppet", spec("old", false));
    let (host, proxy) = world.proxied_host().await;
    world.write("puppet.wasm", &module("puppet")[..5000]);
    eventually!(host.error("puppet").await.contains("not a valid component"));
    assert_eq!(host.plugin("puppet").await["digest"], digest(&module("puppet")));
    world.script("during-bad", json!([])).await;
    becomes!(tags(&host, "during-bad"), ["old"]);

    let stalled = proxy.rule(Requests::Reads("secrets"), Fault::Hold);
    world.plugin("puppet", "puppet", spec("new", true));
    stalled.hit().await;
    world.script("during-sync", json!([])).await;
    stays_a_while!(tags(&host, "during-sync"), ["old"]);
    drop(stalled);
    becomes!(tags(&host, "during-sync"), ["old", "new"]);
    assert_eq!(host.error("puppet").await, "");
}

#[tokio::test]
async fn narrower_grants_apply_at_once_even_to_a_call_in_flight() {
    let world = World::new().await;
    world.plugin("puppet", "puppet", spec("old", false));
    let (host, proxy) = world.proxied_host().await;
    let barrier_rule = proxy.barrier();
    world.script("s", json!([barrier(), put("child", "made", "x")])).await;
    barrier_rule.hit().await;

    let mut narrower = spec("old", false);
    narrower["grants"] = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}]);
    world.configure("puppet", narrower);
    eventually!(host.error("puppet").await.contains("asks to create configmaps"));
    drop(barrier_rule);
    assert_eq!(host.first("s").await[1]["error"], "Forbidden");
    world.script("later", json!([])).await;
    settles!(world, host.units().await[0]["state"].clone(), "stopped");
    assert_eq!((host.runs("later").len(), host.plugin("puppet").await["digest"].clone()), (0, Value::Null));

    world.configure("puppet", spec("old", false));
    becomes!((world.value("made").await, host.runs("later").len()), (json!("x"), 1));
}

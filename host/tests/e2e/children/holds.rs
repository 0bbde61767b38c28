//! The pruning that a new module or manifest causes.

use super::*;
use crate::shipping::{store, world_with_plugins};

/// Each Script has a child for each of these suffixes.
fn config(suffixes: &[&str]) -> Value {
    let steps: Vec<Value> = suffixes.iter().map(|suffix| child(&format!("$name-{suffix}"))).collect();
    json!({"uses": [uses(CONFIG_MAP, "children")], "apply": steps, "tag": suffixes.concat()})
}

async fn scripts(world: &World, count: usize, body: impl Fn(usize) -> Value) {
    for number in 0..count {
        world.create(SCRIPT, &format!("s{number}"), body(number)).await;
    }
}

async fn held(host: &Host) -> u64 {
    host.metric("deletions_held", "").await
}

async fn children(world: &World) -> usize {
    world.names(CONFIG_MAP).await.len()
}

async fn approve(world: &World, plugin: &str) -> String {
    let (kubeconfig, words) =
        (world.plane().kubeconfig(), ["approve", plugin, "--namespace", &world.system().namespace].map(String::from));
    let run = move || oarlock("/".as_ref(), Some(&kubeconfig), &words.each_ref().map(String::as_str));
    let (succeeded, output) = tokio::task::spawn_blocking(run).await.unwrap();
    assert!(succeeded, "{output}");
    output
}

#[tokio::test]
async fn a_large_pruning_is_held_through_restarts_and_approved_for_one_version_only() {
    let world = World::new().await;
    world.puppet(config(&["a", "b"]));
    scripts(&world, 14, |_| json!({})).await;
    let (mut host, standby) = (world.host().await, world.launch().ready().await);
    becomes!(children(&world).await, 28);

    world.configure("puppet", json!({"config": config(&["a"])}));
    world.until_held(14).await;
    assert!(host.said("oarlock approve puppet")[0].contains("14 of 28 ConfigMap"));
    host.stop().await;
    let mut host = standby;
    becomes!(held(&host).await, 14);

    // An edit prunes what it drops itself, and releases nothing else.
    world.touch(SCRIPT, "s0").await;
    rescript(&world, &host, "s1", json!([child("s1-c")])).await;
    settles!(world, deletions(&world), ["delete configmaps/s1-a 200"]);
    world.until_held(14).await;
    host.stop().await;
    world.patch(SCRIPT, "s2", json!({"spec": {"apply": [child("s2-c")]}})).await;
    let host = world.host().await;
    settles!(world, (deletions(&world).len(), held(&host).await), (2, 14));
    assert!(!world.has(CONFIG_MAP, "s2-a").await);

    assert_eq!(approve(&world, "puppet").await, "puppet: 14 of 28 ConfigMap\napproved 14 deletions\n");
    becomes!((children(&world).await, held(&host).await), (14, 0));
    assert_eq!(approve(&world, "puppet").await, "no deletions of \"puppet\" are held\n");

    world.configure("puppet", json!({"config": config(&["a", "b"])}));
    becomes!(children(&world).await, 26);
    world.configure("puppet", json!({"config": config(&["a"])}));
    world.until_held(12).await;
    settles!(world, children(&world).await, 26);
}

#[tokio::test]
async fn an_approval_ends_as_soon_as_another_version_has_keys() {
    let world = World::new().await;
    let proxy = world.proxy().await;
    let ship = |suffixes| world.configure("puppet", json!({"config": config(suffixes), "rollout": {"enabled": false}}));
    world.puppet(config(&["a", "b"]));
    scripts(&world, 24, |_| json!({})).await;
    let mut host = world.launch().through(&proxy).brisk().leading().await;
    becomes!(children(&world).await, 48);
    ship(&["a"]);
    world.until_held(24).await;

    for crashes in [false, true] {
        approve(&world, "puppet").await;
        becomes!(children(&world).await, 24);
        // Eleven keys never end, so the review of this version stays unfinished.
        let stuck = proxy.rule(Requests::Writes("/s1"), Fault::Hold);
        ship(&["a", "b"]);
        becomes!(children(&world).await, 37);
        if crashes {
            host.signal(rustix::process::Signal::KILL);
        }
        ship(&["a"]);
        if crashes {
            host = world.launch().brisk().leading().await;
        } else {
            eventually!(host.runs("s0").last().is_some_and(|run| run["tag"] == "a"));
        }
        drop(stuck);
        eventually!(world.unit_leases().await[0].to_string().contains("held"));
        settles!(world, world.names(CONFIG_MAP).await.iter().filter(|name| !name.starts_with("s1")).count(), 26);
    }
}

#[tokio::test]
async fn a_version_gets_no_keys_while_the_lease_still_has_the_review_of_the_last() {
    for in_steps in [false, true] {
        let world = World::new().await;
        let proxy = world.proxy().await;
        world.puppet(config(&["a"]));
        scripts(&world, 3, |_| json!({})).await;
        let host = world.launch().through(&proxy).with("--lease-duration 10m --renew-deadline 9m").leading().await;
        eventually!(world.unit_leases().await[0].to_string().contains("passed"));
        becomes!(children(&world).await, 3);

        let slow = proxy.rule(Requests::Writes("leases/puppet"), Fault::Hold);
        world.configure("puppet", json!({"config": config(&["a", "b"]), "rollout": {"enabled": in_steps}}));
        becomes!(host.said("loaded").len() + host.said("rolling out").len(), 2);
        stays_a_while!(children(&world).await, 3);
        drop(slow);
        becomes!(children(&world).await, 6);
    }
}

#[tokio::test]
async fn after_a_rollback_the_classes_are_judged_together_again() {
    let world = World::new().await;
    let classes = ["a", "b", "c", "d", "e"];
    let spec = |suffixes| json!({"config": config(suffixes), "classes": classes.map(|name| json!({"name": name}))});
    world.plugin("puppet", "puppet-classes", spec(&["a"]));
    scripts(&world, 20, |number| json!({"spec": {"class": classes[number % 5]}})).await;
    let host = world.host().await;
    settles!(world, children(&world).await, 20);

    let mut new = spec(&["a", "b"]);
    new["rollout"] = json!({"steps": [{"percent": 99, "pause": "manual"}]});
    world.configure("puppet", new);
    settles!(world, children(&world).await, 40);
    world.configure("puppet", spec(&["a"]));
    world.until_held(20).await;
    assert_eq!((held(&host).await, deletions(&world)), (20, vec![]));
}

#[tokio::test]
async fn a_small_pruning_and_any_number_of_users_edits_go_through() {
    let world = World::new().await;
    let own =
        |number| if number < 11 { json!({}) } else { json!({"spec": {"apply": [child("$name-a"), child("$name-b")]}}) };
    world.puppet(config(&["a", "b"]));
    scripts(&world, 20, own).await;
    let mut host = world.host().await;
    becomes!(children(&world).await, 40);
    world.configure("puppet", json!({"config": config(&["a"])}));
    becomes!(children(&world).await, 29);

    host.stop().await;
    for number in 0..20 {
        world.patch(SCRIPT, &format!("s{number}"), json!({"spec": {"apply": [action("wantNone")]}})).await;
    }
    let host = world.host().await;
    becomes!(children(&world).await, 0);
    assert_eq!(host.complaints(), [Value::Null; 0]);
}

#[tokio::test]
async fn a_version_that_waits_before_it_forgets_a_child_is_judged_whole_too() {
    let world = World::new().await;
    world.puppet(config(&["a", "b"]));
    scripts(&world, 12, |_| json!({})).await;
    let host = world.host().await;
    becomes!(children(&world).await, 24);
    let mut waiting = config(&["a"]);
    waiting["apply"] = json!([put("merge", "$name-ready", "yes"), child("$name-a")]);
    world.configure("puppet", json!({"config": waiting, "rollout": {"enabled": false}}));
    eventually!(host.metric("reconcile_total", "retry").await >= 12);
    for number in 0..12 {
        world.set(&format!("s{number}-ready"), "yes").await;
        eventually!(host.last(&format!("s{number}"))[1].is_object());
    }
    settles!(world, (held(&host).await, deletions(&world)), (12, vec![]));
}

#[tokio::test]
async fn a_narrower_selector_lets_nothing_go_until_a_version_wants_it_again_but_users_may() {
    let world = World::new().await;
    let far = world.another("far").await;
    let spec = |selector: &str| {
        let config = json!({"uses": [uses(CONFIG_MAP, "children")], "selector": selector, "finalizer": true, "apply": [child_in(&far, "$name")]});
        json!({"config": config, "namespaces": [world.namespace, far.namespace]})
    };
    world.plugin("puppet", "puppet", spec("mine"));
    scripts(&world, 12, |_| json!({"metadata": {"labels": {"mine": ""}}})).await;
    let host = world.host().await;
    becomes!(far.names(CONFIG_MAP).await.len(), 12);
    let (before, writes) = (uids(&far, CONFIG_MAP).await, world.writes().len());

    world.configure("puppet", spec("mine,typo"));
    settles!(world, held(&host).await, 12);
    assert_eq!((world.writes().len(), host.said(r#""phase":"letGo""#).len()), (writes, 0));
    let why = format!("why script/s0 -n {} --admin-address {}", world.namespace, host.admin);
    let why = world.oarlock_in(world.plugins(), &why).await;
    assert!(why.contains("`oarlock approve`"), "{why}");

    world.delete(SCRIPT, "s0").await;
    world.patch(SCRIPT, "s1", json!({"metadata": {"labels": null}})).await;
    becomes!((far.names(CONFIG_MAP).await.len(), held(&host).await), (10, 10));
    world.configure("puppet", spec("mine"));
    settles!(world, (uids(&far, CONFIG_MAP).await, held(&host).await), (before[2..].to_vec(), 0));
}

#[tokio::test]
async fn the_classes_of_a_plugin_are_judged_together() {
    let world = World::new().await;
    let spec = |suffixes| json!({"config": config(suffixes), "classes": [{"name": "a"}, {"name": "b"}, {"name": "c"}]});
    world.plugin("puppet", "puppet-classes", spec(&["a", "b"]));
    scripts(&world, 12, |number| json!({"spec": {"class": (["a", "b", "c"][number % 3])}})).await;
    let host = world.host().await;
    becomes!(children(&world).await, 24);
    world.configure("puppet", spec(&["a"]));
    world.until_held(12).await;
    assert_eq!((held(&host).await, deletions(&world)), (12, vec![]));
    assert!(approve(&world, "puppet").await.ends_with("approved 12 deletions\n"));
    becomes!(children(&world).await, 12);
}

#[tokio::test]
async fn dropping_the_default_class_shows_on_the_plugin_and_deletes_nothing() {
    let world = world_with_plugins().await;
    let _host = world.launch().on_resources().ready().await;
    let mut spec = World::example_spec("ingress-routes");
    spec["module"] = store(&world, "module", &module("ingress-routes")).await;
    world.create(PLUGIN, "routes", json!({"spec": spec})).await;
    for number in 0..30 {
        world.ingress(&format!("i{number}"), None).await;
    }
    becomes!(children(&world).await, 30);
    let condition = async || {
        let conditions = world.get(PLUGIN, "routes").await["status"]["conditions"].take();
        items(&conditions).iter().find(|it| it["type"] == "DeletionsHeld").cloned().unwrap_or_default()
    };
    assert_eq!(condition().await, Value::Null);

    let mut classes = spec["classes"].clone();
    classes[0]["default"] = false.into();
    world.patch(PLUGIN, "routes", json!({"spec": {"classes": classes}})).await;
    becomes!(condition().await["status"].take(), "True");
    assert!(text(&condition().await["message"]).contains("30 of 30 ConfigMap"));
    eventually!(world.within("default").list(EVENT).await.iter().any(|event| event["reason"] == "DeletionsHeld"));
    assert_eq!((world.address("i0").await, deletions(&world)), (json!("192.0.2.10"), vec![]));

    approve(&world, "routes").await;
    becomes!((children(&world).await, condition().await["status"].take()), (0, json!("False")));
    becomes!(world.address("i0").await, Value::Null);
}

#[tokio::test]
async fn a_refused_manifest_that_hides_the_primaries_does_not_end_a_hold() {
    let world = World::new().await;
    world.puppet(config(&["a", "b"]));
    scripts(&world, 10, |_| json!({})).await;
    let host = world.host().await;
    becomes!(children(&world).await, 20);
    world.configure("puppet", json!({"config": config(&["a"])}));
    becomes!(held(&host).await, 10);

    world.configure("puppet", json!({"config": {"unknown": 1}, "namespaces": ["mistyped"]}));
    eventually!(host.error("puppet").await.contains("rejects this config"));
    idle(&host).await;
    let runs = host.reconciles().await;
    world.configure("puppet", json!({"config": config(&["a"])}));
    eventually!(host.reconciles().await >= runs + 10);
    settles!(world, (held(&host).await, deletions(&world)), (10, vec![]));
}

#[tokio::test]
async fn an_edit_of_a_primary_that_was_paused_since_the_swap_is_not_held() {
    let world = World::new().await;
    world.puppet(config(&[]));
    let host = world.host().await;
    world.script("s", (0..12).map(|number| child(&format!("c{number}"))).collect()).await;
    becomes!(children(&world).await, 12);
    rescript(&world, &host, "s", json!([action("keepAll")])).await;
    world.configure("puppet", json!({"config": config(&["new"])}));
    eventually!(host.runs("s").iter().any(|run| run["tag"] == "new"));
    rescript(&world, &host, "s", json!([action("wantNone")])).await;
    becomes!(children(&world).await, 0);
}

#[tokio::test]
async fn children_that_could_not_be_read_when_a_version_began_are_held_too() {
    let world = World::new().await;
    let config = |suffixes: &[&str]| {
        let mut config = config(suffixes);
        config["uses"] = json!([uses(CONFIG_MAP, "children optional")]);
        config
    };
    world.puppet(config(&["a", "b"]));
    scripts(&world, 14, |_| json!({})).await;
    let mut host = world.host().await;
    becomes!(children(&world).await, 28);
    host.stop().await;

    world.configure("puppet", json!({"config": config(&["a"])}));
    let proxy = world.proxy().await;
    let down = proxy.rule(Requests::All("/configmaps"), Fault::Status(503));
    let host = world.launch().through(&proxy).leading().await;
    host.first("s0").await;
    assert!(text(&host.units().await[0]["problem"]).contains("ConfigMap"));
    drop(down);
    world.until_held(14).await;
    assert_eq!(deletions(&world), [""; 0]);
}

//! What a Plugin's status, its Events and kubectl show of a rollout.

use super::*;
use crate::shipping::{store, world_with_plugins};

async fn ship(world: &World, spec: Value) {
    let module = store(world, "puppet", &module("puppet")).await;
    let mut spec = with(with(spec, "module", module), "grants", json!([rule(SCRIPT, "*"), rule(CONFIG_MAP, "*")]));
    if world.try_create(PLUGIN, "puppet", json!({"spec": spec})).await.is_err() {
        spec["rollout"] = spec["rollout"].take();
        world.patch(PLUGIN, "puppet", json!({"spec": spec})).await;
    }
}

async fn status(world: &World) -> Value {
    world.get(PLUGIN, "puppet").await["status"].take()
}

async fn ready(world: &World) -> [Value; 2] {
    let plugin = world.get(PLUGIN, "puppet").await;
    let ready = &plugin["status"]["conditions"][0];
    let is_current = ready["observedGeneration"] == plugin["metadata"]["generation"];
    ["status", "reason"].map(|field| if is_current { ready[field].clone() } else { Value::Null })
}

async fn good_tags(world: &World) -> [Value; 2] {
    let status = status(world).await;
    ["lastGood", "previous"].map(|field| status[field]["spec"]["config"]["tag"].clone())
}

#[tokio::test]
async fn status_follows_a_rollout_and_last_good_is_a_version_that_has_worked() {
    let world = world_with_plugins().await;
    let Some(shell) = Shell::new(&world, &["kubectl"]) else { return };
    create_scripts(&world, 20, &[]).await;
    let mut host = world.launch().on_resources().ready().await;
    ship(&world, panicking("stillborn")).await;
    becomes!(ready(&world).await, ["False", "AllKeysFailing"]);
    assert_eq!(status(&world).await["lastGood"], Value::Null);
    ship(&world, good("first")).await;
    shell.run("kubectl wait --for=condition=Ready plugin/puppet --timeout=3m").await;
    assert_eq!((ran([&host], "first").len(), good_tags(&world).await), (20, [json!("first"), Value::Null]));

    ship(&world, panicking("broken")).await;
    becomes!(ready(&world).await, ["False", "RolledBack"]);
    let names_keys =
        |message: &str| message.contains(&format!("{}/s", world.namespace)) && message.contains("the bug of broken");
    assert!(names_keys(text(&status(&world).await["conditions"][0]["message"])));
    let rollbacks = async || {
        let events = world.within("default").list(EVENT).await.into_iter().filter(|it| it["reason"] == "RolledBack");
        events.map(|event| names_keys(text(&event["note"]))).collect::<Vec<_>>()
    };
    settles!(world, rollbacks().await, [true]);
    host.stop().await;
    let host = world.launch().on_resources().cold().leading().await;
    settles!(world, ran([&host], "first").len(), 20);
    assert_eq!((host.said("broken has").len(), ready(&world).await), (0, ["False", "RolledBack"].map(Value::from)));

    ship(&world, pausing_at(good("second"), 25)).await;
    becomes!(ready(&world).await, ["Unknown", "Paused"]);
    let waited = shell.fail("kubectl wait --for=condition=Ready plugin/puppet --timeout=1s").await;
    assert!(waited.contains("timed out") || waited.contains("deadline"), "{waited}");
    assert!(shell.run("kubectl get plugins").await.contains(" 5/20 "));
    assert_eq!(good_tags(&world).await[0], "first");
    shell.run("oarlock rollout promote puppet; kubectl wait --for=condition=Ready plugin/puppet --timeout=3m").await;
    assert_eq!((ran([&host], "second").len(), good_tags(&world).await), (20, ["second", "first"].map(Value::from)));
}

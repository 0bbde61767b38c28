//! Faults that a Plugin's author must not be left to find by chance.

use super::*;

#[tokio::test]
async fn status_shows_failing_keys_on_any_replica() {
    let world = world_with_plugins().await;

    let _hosts = [world.launch().on_resources().ready().await, world.launch().on_resources().ready().await];
    let source = store(&world, "puppet", &module("puppet")).await;
    world.create(PLUGIN, "routes", json!({"spec": {"module": source, "grants": [rule(SCRIPT, "*")]}})).await;
    reason_becomes(&world, "Running").await;
    let failing = async || {
        let status = status(&world).await;
        let condition = items(&status["conditions"]).iter().find(|it| it["type"] == "KeysFailing").cloned();
        condition.unwrap_or_default()
    };

    world.script("bad", json!([{"do": "trap"}])).await;
    reason_becomes(&world, "AllKeysFailing").await;
    world.script("good", json!([])).await;
    reason_becomes(&world, "Running").await;
    let shown = failing().await;
    let message = text(&shown["message"]);
    assert!(shown["status"] == "True" && message.starts_with("1 of 2 keys") && message.ends_with("/bad"), "{shown}");

    world.delete(SCRIPT, "bad").await;
    becomes!(failing().await["status"].take(), "False");
}

/// The tests' client does not ask the server to validate fields.
#[tokio::test]
async fn a_mistyped_field_is_refused_whatever_the_client() {
    let world = world_with_plugins().await;
    let create = async |name: &str, mut spec: Value| {
        spec["module"] = json!({"configMap": {"name": "module", "key": "module"}});
        world.try_create(PLUGIN, name, json!({"spec": spec})).await
    };
    let grant = |field: &str, value: Value| {
        let mut rule = rule(SECRET, "get");
        rule[field] = value;
        json!({"grants": [rule]})
    };
    let typos = [
        json!({"namespace": ["shop"]}),
        json!({"Namespaces": ["shop"]}),
        json!({"namespaces": null}),
        grant("resourceNames", Value::Null),
        json!({"limits": {"memry": "1Mi"}}),
        grant("resourceName", json!(["one"])),
        grant("namespace", json!("shop")),
    ];
    for spec in typos {
        let error = create("typo", spec.clone()).await.expect_err(&spec.to_string());
        assert!(error.message.contains("unknown field"), "{spec}: {error:?}");
    }
    let spec = json!({"module": {"configMap": {"name": "module", "key": "module"}}});
    let error = world.try_create(PLUGIN, "typo", json!({"spec": spec, "namespaces": ["shop"]})).await.unwrap_err();
    assert!(error.message.contains("unknown field"), "{error:?}");
    create("right", grant("resourceNames", json!(["one"]))).await.unwrap();
    create("nulls", json!({"classes": null, "limits": {"memory": null}, "config": {"any": {"thing": 1}}}))
        .await
        .unwrap();
}

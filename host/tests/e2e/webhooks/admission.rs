//! What an admission webhook is told, may do, and answers.

use super::*;

#[tokio::test]
async fn a_webhook_gets_the_operation_the_user_the_old_object_and_the_dry_run_flag() {
    let world = World::new().await;
    let operations = ["CREATE", "UPDATE", "DELETE"];
    let mut spec =
        intercepting(CONFIG_MAP, &json!([{"type": "validating", "operations": operations, "steps": [{"do": "echo"}]}]));
    spec["config"]["tag"] = "blue".into();
    world.plugin("puppet", "puppet", spec);
    let host = world.launch().serving().leading().await;
    let echo = async |request: Request| {
        serde_json::from_str::<Value>(&world.cluster.send_with_warnings(request).await.unwrap().1[0]).unwrap()
    };
    let (create, namespace) = (json!({"metadata": {"name": "a"}, "data": {"v": "1"}}), &world.namespace);
    let create = Request::json("POST", world.path(CONFIG_MAP, ""), &create);
    assert_eq!(
        echo(create.clone().dry_run()).await,
        json!(["CREATE", namespace, "a", "admin", true, "1", null, "blue"])
    );
    assert_eq!(echo(create).await, json!(["CREATE", namespace, "a", "admin", false, "1", null, "blue"]));
    let (patch, delete) = (
        Request::merge_patch(world.path(CONFIG_MAP, "a"), &data("2")),
        Request::json("DELETE", world.path(CONFIG_MAP, "a"), &json!({})),
    );
    assert_eq!(echo(patch).await, json!(["UPDATE", namespace, "a", "admin", false, "2", "1", "blue"]));
    assert_eq!(echo(delete).await, json!(["DELETE", namespace, "a", "admin", false, "2", "2", "blue"]));
    assert_eq!(
        host.metric("webhook_requests_total", r#"type="validating",resource="configmaps",result="allowed""#).await,
        4
    );
    assert_eq!(host.complaints(), [Value::Null; 0]);
}

#[tokio::test]
async fn a_refusal_names_each_field_as_the_api_server_does_and_its_text_stays_text() {
    let world = World::new().await;
    world.plugin("puppet", "puppet", validating(CONFIG_MAP));
    let _host = world.launch().serving().leading().await;
    let deny = |field: &str, text: &str| json!({"do": "deny", "field": field, "text": text});
    let error = try_out(&world, CONFIG_MAP, steps(&json!([deny("data.a", "is odd"), deny("data.b", "\u{1b}[2J\n")])))
        .await
        .unwrap_err();
    assert_eq!(
        (error.code, error.message.as_str()),
        (
            422,
            r#"admission webhook "configmaps.v1.puppet.oarlock.dev" denied the request: ConfigMap "trial" is invalid: data.a: is odd, data.b: \u{1b}[2J\n"#
        )
    );
    assert_eq!(
        items(&error.detail("causes")).iter().map(|cause| text(&cause["field"])).collect::<Vec<_>>(),
        ["data.a", "data.b"]
    );
    let error = try_out(&world, CONFIG_MAP, steps(&json!([deny("", "not you")]))).await.unwrap_err();
    assert!(error.code == 403 && error.message.ends_with("denied the request: not you"), "{error:?}");
}

#[tokio::test]
async fn a_mutation_keeps_the_fields_that_the_modules_types_lack_even_in_a_list_that_it_shifts() {
    let world = World::new().await;
    world.plugin("puppet", "puppet", intercepting(WIDGET, &json!([{"type": "narrow", "operations": ["CREATE"]}])));
    let _host = world.launch().serving().leading().await;
    let items = json!([{"name": "a", "colour": "red"}, {"name": "b", "size": 7, "deep": {"x": [1, null]}}]);
    let body =
        json!({"metadata": {"labels": {"a": "b"}}, "spec": {"items": items, "newer": 9_007_199_254_740_993_u64}});
    let stored = world.create(WIDGET, "w", body).await;
    let items = json!([{"name": "first"}, {"name": "a", "colour": "red", "size": 1}, items[1]]);
    assert_eq!(stored["spec"], json!({"items": items, "newer": 9_007_199_254_740_993_u64}));
    assert_eq!(stored["metadata"]["labels"], json!({"a": "b"}));

    // The API server converts a request at another version for the webhook.
    let v2 = kind("test.oarlock.dev/v2", "Widget", "widgets");
    assert_eq!(
        world.create(v2, "v2", json!({"spec": {"items": []}})).await["spec"]["items"],
        json!([{"name": "first"}])
    );
    let warnings = try_out(&world, WIDGET, json!({"spec": {"items": [{"name": 1}]}})).await.unwrap();
    assert!(warnings[0].starts_with("a webhook was skipped: spec.items[0].name: invalid type"), "{warnings:?}");
}

#[tokio::test]
async fn a_webhook_reads_the_caches_within_its_grants_and_can_do_nothing_else() {
    let world = World::new().await;
    let (other, service) = (world.another("other").await, Service::start("http", |_| answer(200, "")).await);
    world.set("known", "1").await;
    let mut spec = validating(CONFIG_MAP);
    spec["config"]["uses"] = json!([uses(CONFIG_MAP, "read create")]);
    spec["network"] = json!([{"origin": service.origin}]);
    world.plugin("puppet", "puppet", spec);
    let _host = world.launch().serving().leading().await;
    let on = |action, name| step(action, CONFIG_MAP, name, json!({"text": other.namespace}));
    let script = json!([
        on("get", "known"), on("list", ""), step("get", SECRET, "a", json!({})), on("getElsewhere", "known"),
        on("live", "known"), on("create", "made"), {"do": "http", "text": service.origin},
    ]);
    let found = try_out(&world, CONFIG_MAP, steps(&script)).await.unwrap();
    assert_eq!(found[..2], [r#"{"v":"1"}"#, "1"]);
    let refusals = [
        "did not declare the verb get",
        "does not grant get",
        "only from the caches",
        "so it can't create",
        "caches, so it can't GET",
    ];
    assert!(
        found.len() == 7 && found[2..].iter().zip(refusals).all(|(found, part)| found.contains(part)),
        "{found:#?}"
    );
    assert!(service.requests().is_empty() && !world.has(CONFIG_MAP, "made").await);
}

#[tokio::test]
async fn webhooks_see_only_the_plugins_namespaces_and_matching_objects_and_never_the_hosts_namespace() {
    let world = World::new().await;
    let (other, system) = (world.another("other").await, world.system());
    let mut spec =
        intercepting(CONFIG_MAP, &json!([{"type": "validating", "selector": "!exempt", "steps": warn("seen")}]));
    spec["namespaces"] = json!([world.namespace, system.namespace]);
    world.plugin("puppet", "puppet", spec.clone());
    let host = world.launch().serving().leading().await;
    assert_eq!(
        [warnings(&world).await, warnings(&other).await, warnings(&system).await].map(|all| all.len()),
        [1, 0, 0]
    );
    assert_eq!(try_out(&world, CONFIG_MAP, json!({"metadata": {"labels": {"exempt": ""}}})).await, Ok(Vec::new()));

    // The grant goes at once, although this version is refused for lacking it.
    spec["webhooks"] = Value::Null;
    world.configure("puppet", spec);
    eventually!(
        host.error("puppet").await.contains("add to spec.webhooks: {resource: configmaps, types: [validating]}")
    );
    assert_eq!(warnings(&world).await, [""; 0]);
    eventually!(!world.has(VALIDATING, &configuration_name(&world)).await);
}

#[tokio::test]
async fn a_subresource_has_its_own_webhook_and_grant() {
    let world = World::new().await;
    let mut spec =
        intercepting(WIDGET, &json!([{"type": "validating", "subresource": "status", "steps": warn("status")}]));
    spec["webhooks"][0]["resource"] = "widgets.test.oarlock.dev/status".into();
    world.plugin("puppet", "puppet", spec);
    let _host = world.launch().serving().leading().await;
    world.create(WIDGET, "w", json!({})).await;
    for (name, expected) in [("w", &[][..]), ("w/status", &["status"])] {
        let patch = Request::merge_patch(world.path(WIDGET, name), &json!({"status": {"a": 1}}));
        assert_eq!(world.cluster.send_with_warnings(patch).await.unwrap().1, expected);
    }
}

#[tokio::test]
async fn webhooks_that_the_host_cant_or_must_not_serve_are_refused_with_the_cure() {
    let world = World::new().await;
    world.plugin("plain", "puppet", validating(CONFIG_MAP));
    let error = world.host().await.error("plain").await;
    assert!(error.contains("start it with --webhook-address"), "{error}");

    let mut declares_leases = validating(LEASE);
    declares_leases["webhooks"] = Value::Null;
    let mut large = validating(CONFIG_MAP);
    large["limits"] = json!({"memory": "600Mi"});
    let cases = [
        (validating(PLUGIN), "spec.webhooks[0].resource: no plugin may intercept plugins.oarlock.dev"),
        (declares_leases, "no plugin may intercept leases.coordination.k8s.io"),
        (
            intercepting(CONFIG_MAP, &json!([{"type": "mutating"}, {"type": "narrow"}])),
            "two mutating webhooks for ConfigMap",
        ),
        (validating(kind("absent.oarlock.dev/v1", "Thing", "things")), "install its CRD"),
        (large, "raise --webhook-memory"),
    ];
    for (number, (spec, _)) in cases.iter().enumerate() {
        world.plugin(&format!("p{number}"), "puppet", spec.clone());
    }
    let host = world.launch().apart().serving().ready().await;
    for (number, (_, part)) in cases.iter().enumerate() {
        let error = host.error(&format!("p{number}")).await;
        assert!(error.contains(part), "{error}");
    }
}

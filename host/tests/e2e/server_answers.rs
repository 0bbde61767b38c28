//! What the API server says reaches the author, and is not believed for longer than it holds.

use base64::Engine as _;
use oarlock_core::write::Request;

use crate::harness::*;

#[tokio::test]
async fn a_live_read_is_a_get_and_the_cache_learns_from_it() {
    let world = World::new().await;
    world.set("doomed", "x").await;
    world.puppet(json!({"uses": [uses(CONFIG_MAP, "read")]}));
    let (host, proxy) = world.proxied_host().await;
    let _paused = proxy.pause_events("configmaps");
    world.delete(CONFIG_MAP, "doomed").await;
    world.set("fresh", "y").await;
    let live = |name| step("get", CONFIG_MAP, name, json!({"live": true}));
    world.script("s", json!([live("doomed"), live("fresh"), live("never"), get("doomed"), get("fresh")])).await;
    let values: Vec<Value> = items(&host.first("s").await).iter().map(|found| found["v"].clone()).collect();
    assert_eq!(json!(values), json!([null, "y", null, null, "y"]));
    assert!(proxy.seen(Requests::Reads("configmaps")).iter().all(|seen| !seen.url.contains("fieldSelector")));
}

#[tokio::test]
async fn a_mistyped_field_is_shown_to_the_author() {
    let world = World::new().await;
    world.set("old", "x").await;
    world.puppet(json!({"uses": [uses(CONFIG_MAP, "create patch")]}));
    let host = world.host().await;
    let typo =
        |action, name, field: &str| attempt(step(action, CONFIG_MAP, name, json!({"body": {field: {"v": "y"}}})));
    world
        .script("s", json!([typo("create", "new", "dta"), typo("merge", "old", "dat"), typo("apply", "old", "daat")]))
        .await;
    let applied = &host.first("s").await[2];
    assert!(applied["error"] == "Invalid" && text(&applied["message"]).contains("daat"), "{applied}");
    for field in ["dta", "dat"] {
        assert_eq!(host.said(&format!("unknown field \"{field}\"")).len(), 1, "{field}");
    }
}

#[tokio::test]
async fn a_long_error_keeps_its_cause() {
    let world = World::new().await;
    world.create(DEPLOYMENT, "d", deployment("d")).await;
    world.puppet(json!({"uses": [uses(DEPLOYMENT, "patch")]}));
    let _host = world.host().await;
    let labels: Value = (0..100).map(|n| (format!("some-long-label-{n}"), "value")).collect();
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}});
    world.script("s", json!([step("merge", DEPLOYMENT, "d", json!({"body": {"spec": spec}}))])).await;
    let has_both_ends = |note: &String| note.contains("spec.selector") && note.contains("field is immutable");
    eventually!(world.notes().await.iter().any(has_both_ends));
}

#[tokio::test]
async fn a_child_that_a_webhook_spoiled_is_mended_after_an_edit_or_a_swap() {
    const HOOKS: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations";
    let world = World::new().await;
    let encode = |text: &str| base64::prelude::BASE64_STANDARD.encode(text);
    let patch = encode(r#"[{"op": "add", "path": "/data/v", "value": "spoiled"}]"#);
    let hook = Service::start("https", move |request| {
        let mut review: Value = serde_json::from_slice(request.body()).unwrap();
        let uid = review["request"].take()["uid"].take();
        review["response"] = json!({"uid": uid, "allowed": true, "patchType": "JSONPatch", "patch": patch});
        let mut reply = answer(200, review.to_string());
        reply.headers_mut().insert("content-type", "application/json".parse().unwrap());
        reply
    })
    .await;
    let webhook = json!({
        "name": "spoil.test.oarlock.dev", "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "clientConfig": {"url": hook.origin, "caBundle": encode(&hook.certificate)},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": world.namespace}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["*"]}],
    });
    let configuration = json!({"metadata": {"name": world.namespace}, "webhooks": [webhook]});
    world.send(Request::json("POST", HOOKS.into(), &configuration)).await.unwrap();
    let probe = async || {
        world.set("probe", "right").await;
        world.value("probe").await
    };
    becomes!(probe().await, "spoiled");

    world.puppet(json!({"uses": [uses(CONFIG_MAP, "children")], "apply": [put("child", "$name", "right")]}));
    let host = world.host().await;
    for name in ["edited", "swapped"] {
        world.create(SCRIPT, name, json!({})).await;
        host.first(name).await;
        assert_eq!(world.value(name).await, "spoiled");
    }
    world.send(Request::json("DELETE", format!("{HOOKS}/{}", world.namespace), &json!({}))).await.unwrap();
    becomes!(probe().await, "right");

    world.touch(SCRIPT, "edited").await;
    becomes!(world.value("edited").await, "right");
    world.write("puppet.wasm", respun(module("puppet"), 1));
    becomes!(world.value("swapped").await, "right");
}

//! The API server checks a plugin's calls against the host's rights, which are wider than its own.

use crate::harness::*;

/// Runs steps in a puppet with these uses and grants, besides those for its Script. Returns each step's result.
async fn results(world: &World, kinds: Value, mut grants: Vec<Value>, steps: Vec<Value>) -> Vec<Value> {
    grants.push(rule(SCRIPT, "get list watch"));
    world.plugin("puppet", "puppet", json!({"config": {"uses": kinds}, "grants": grants}));
    let host = world.host().await;
    world.script("s", steps.into_iter().map(attempt).collect()).await;
    items(&host.first("s").await).to_vec()
}

fn errors(results: &[Value]) -> Value {
    results.iter().map(|result| result["error"].clone()).collect()
}

fn owner(name: &str, uid: &Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": uid})
}

#[tokio::test]
async fn a_call_that_the_server_would_refuse_is_not_skipped() {
    let world = World::new().await;
    world.create(SECRET, "secret", data("c2VjcmV0")).await;
    world.create(WIDGET, "w", json!({"spec": {"v": "1"}})).await;
    let grants = vec![rule(kind("v1", "Secret", "secrets/status"), "patch"), rule(WIDGET, "patch")];
    let steps = vec![
        step("merge", SECRET, "secret", json!({"subresource": "status", "body": {}})),
        // Custom resources take no strategic patches.
        step("strategic", WIDGET, "w", json!({"body": {}})),
        step("merge", WIDGET, "w", json!({"body": {}})),
    ];
    let results = results(&world, json!([uses(SECRET, "status:patch"), uses(WIDGET, "patch")]), grants, steps).await;
    assert!(results[..2].iter().all(|result| result["error"].is_string() && result["v"].is_null()), "{results:?}");
    assert_eq!(results[2]["v"], "1");
}

#[tokio::test]
async fn changing_owners_or_a_stamp_takes_the_grant_to_delete() {
    let world = World::new().await;
    let real = world.create(CONFIG_MAP, "real", json!({})).await;
    let (real, absent) = (owner("real", &real["metadata"]["uid"]), owner("absent", &json!("absent")));
    world.create(SECRET, "free", json!({})).await;
    world.create(SECRET, "owned", json!({"metadata": {"ownerReferences": [real]}})).await;
    world.create(WIDGET, "w", json!({})).await;
    let metadata = |metadata: Value| json!({"body": {"metadata": metadata}});
    let mut steps: Vec<Value> = ["merge", "strategic", "apply", "update"]
        .map(|action| step(action, SECRET, "free", metadata(json!({"ownerReferences": [absent]}))))
        .into();
    let edit = |name, operation: Value| step("jsonPatch", SECRET, name, json!({"body": [operation]}));
    steps.extend([
        edit("free", json!({"op": "add", "path": "/metadata/ownerReferences", "value": [absent]})),
        edit("owned", json!({"op": "replace", "path": "/metadata/ownerReferences/0/uid", "value": "absent"})),
        step("merge", SECRET, "owned", metadata(json!({"ownerReferences": null}))),
        step("merge", SECRET, "free", metadata(json!({"annotations": {"oarlock.dev/stamp": "{}"}}))),
    ]);
    let refused = steps.len();
    steps.extend([
        step("merge", SECRET, "owned", metadata(json!({"labels": {"a": "b"}, "ownerReferences": [real]}))),
        step("create", SECRET, "new", metadata(json!({"ownerReferences": [real]}))),
        step("merge", WIDGET, "w", metadata(json!({"ownerReferences": [real]}))),
    ]);
    let kinds = json!([uses(SECRET, "create update patch"), uses(WIDGET, "patch")]);
    let grants = vec![rule(SECRET, "create update patch"), rule(WIDGET, "patch delete")];
    let results = results(&world, kinds, grants, steps).await;
    assert_eq!(errors(&results[..refused]), json!(vec!["Forbidden"; refused]), "{results:?}");
    assert_eq!(errors(&results[refused..]), json!([null, null, null]), "{results:?}");
    assert!(world.get(SECRET, "free").await["metadata"]["ownerReferences"].is_null());
    assert_eq!(world.get(SECRET, "owned").await["metadata"]["ownerReferences"], json!([real]));
}

#[tokio::test]
async fn a_plugin_holds_up_the_deletion_only_of_what_it_has_read() {
    let world = World::new().await;
    let mut blocked = owner("real", &world.create(CONFIG_MAP, "real", json!({})).await["metadata"]["uid"]);
    blocked["blockOwnerDeletion"] = true.into();
    let create = step("create", SECRET, "new", json!({"body": {"metadata": {"ownerReferences": [blocked]}}}));
    // The host does not work out the result of a patch with a copy.
    world.create(SECRET, "old", data("eA==")).await;
    let copy = json!({"op": "copy", "from": "/data/v", "path": "/data/w"});
    let patch = json!([copy, {"op": "add", "path": "/metadata/ownerReferences", "value": [blocked]}]);
    let steps = vec![step("jsonPatch", SECRET, "old", json!({"body": patch})), create.clone(), get("real"), create];
    let kinds = json!([uses(SECRET, "create patch"), uses(CONFIG_MAP, "read")]);
    let grants = vec![rule(SECRET, "create patch delete"), rule(CONFIG_MAP, "get list watch")];
    assert_eq!(errors(&results(&world, kinds, grants, steps).await), json!(["Invalid", "Forbidden", null, null]));
    assert!(world.get(SECRET, "old").await["metadata"]["ownerReferences"].is_null());
}

#[tokio::test]
async fn a_plugin_hands_out_only_rights_that_it_has() {
    let world = World::new().await;
    let role = |name, rule: Value| step("create", ROLE, name, json!({"body": {"rules": [rule]}}));
    let bind = |kind: &str, name: &str| {
        let body = json!({"roleRef": {"kind": kind, "name": name}, "subjects": [{"kind": "Group", "name": "nobody"}]});
        step("create", ROLE_BINDING, name, json!({"body": body}))
    };
    let steps = vec![
        role("wide", rule(SECRET, "get")),
        bind("ClusterRole", "cluster-admin"),
        bind("Role", "later"),
        role("narrow", rule(CONFIG_MAP, "get")),
        bind("Role", "narrow"),
        step("merge", ROLE, "narrow", json!({"body": {"rules": [rule(CONFIG_MAP, "get delete")]}})),
        step(
            "merge",
            ROLE,
            "narrow",
            json!({"body": {"rules": [rule(SECRET, "get")], "roleRef": {"kind": "Role", "name": "narrow"}}}),
        ),
    ];
    let kinds = json!([uses(ROLE, "create patch"), uses(ROLE_BINDING, "create")]);
    let grants = vec![rule(ROLE, "create patch"), rule(ROLE_BINDING, "create"), rule(CONFIG_MAP, "get")];
    let results = results(&world, kinds, grants, steps).await;
    assert_eq!(
        errors(&results),
        json!(["Forbidden", "Forbidden", "Forbidden", null, null, "Forbidden", "Forbidden"]),
        "{results:?}"
    );
    assert_eq!([world.names(ROLE).await, world.names(ROLE_BINDING).await], [["narrow"]; 2]);
}

#[tokio::test]
async fn a_cluster_role_reaches_neither_into_the_hosts_namespace_nor_what_the_host_runs_by() {
    let world = World::new().await;
    let role = |name: &str, rule: Value| {
        step("create", CLUSTER_ROLE, &format!("{}-{name}", world.namespace), json!({"body": {"rules": [rule]}}))
    };
    let within = |namespaces: Value, mut rule: Value| {
        rule["namespaces"] = namespaces;
        rule
    };
    let grants = vec![
        rule(CLUSTER_ROLE, "create get"),
        within(json!(["*"]), rule(SECRET, "get")),
        within(json!(["*", world.system().namespace]), rule(CONFIG_MAP, "get patch")),
    ];
    let wanted = [rule(SECRET, "get"), rule(CONFIG_MAP, "patch"), rule(CONFIG_MAP, "get"), rule(CLUSTER_ROLE, "get")];
    let steps = ["a", "b", "c", "d"].into_iter().zip(wanted).map(|(name, rule)| role(name, rule)).collect();
    let results = results(&world, json!([uses(CLUSTER_ROLE, "create")]), grants, steps).await;
    assert_eq!(errors(&results), json!(["Forbidden", "Forbidden", null, null]), "{results:?}");
}

#[tokio::test]
async fn a_path_without_a_slash_is_refused_and_a_scale_has_no_owners_to_change() {
    let world = World::new().await;
    let real = owner("real", &world.create(CONFIG_MAP, "real", json!({})).await["metadata"]["uid"]);
    let mut owned = deployment("d");
    owned["metadata"]["ownerReferences"] = json!([real]);
    world.create(DEPLOYMENT, "d", owned).await;
    let patch = json!([{"op": "replace", "path": "x/metadata/ownerReferences/0/uid", "value": "absent"}]);
    let steps = vec![
        step("jsonPatch", DEPLOYMENT, "d", json!({"body": patch})),
        step("update", DEPLOYMENT, "d", json!({"subresource": "scale", "body": {"spec": {"replicas": 3}}})),
    ];
    let grants = vec![rule(DEPLOYMENT, "patch"), rule(kind("apps/v1", "Scale", "deployments/scale"), "update")];
    let results = results(&world, json!([uses(DEPLOYMENT, "patch scale:update")]), grants, steps).await;
    assert_eq!(errors(&results), json!(["Invalid", null]), "{results:?}");
    let stored = world.get(DEPLOYMENT, "d").await;
    assert_eq!([&stored["spec"]["replicas"], &stored["metadata"]["ownerReferences"]], [&json!(3), &json!([real])]);
}

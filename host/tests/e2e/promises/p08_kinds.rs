use crate::harness::*;

#[tokio::test]
async fn every_object_has_api_version_and_kind() {
    let world = World::new().await;
    world.set("listed", "x").await;
    world
        .create(
            SECRET,
            "s",
            json!({"metadata": {"annotations": {"kubectl.kubernetes.io/last-applied-configuration": "{}"}}}),
        )
        .await;
    world.create(CONFIG_MAP, "held", json!({"metadata": {"finalizers": ["example.com/hold"]}})).await;
    world.puppet(json!({"uses": [uses(CONFIG_MAP, "children update"), uses(SECRET, "read metadataOnly"), uses(SCRIPT, "patch status:patch")]}));
    let host = world.host().await;
    let steps = json!([
        get("listed"),
        step("get", CONFIG_MAP, "listed", json!({"live": true, "managedFields": true})),
        attempt(put("create", "made", "1")),
        put("update", "listed", "2"),
        put("apply", "applied", "3"),
        step("list", CONFIG_MAP, "", json!({})),
        step("list", CONFIG_MAP, "", json!({"live": true})),
        step("list", SECRET, "", json!({})),
        step("list", SECRET, "", json!({"cached": true})),
        step("merge", SCRIPT, "s", json!({"body": {"metadata": {"labels": {"patched": "yes"}}}})),
        step("merge", SCRIPT, "s", json!({"subresource": "status", "body": {"status": {"patched": "too"}}})),
        step("delete", CONFIG_MAP, "made", json!({})),
        step("delete", CONFIG_MAP, "held", json!({})),
    ]);
    world.script("s", steps).await;
    let results = host.first("s").await;
    // The deletes would otherwise run it again and again.
    world.delete(SCRIPT, "s").await;

    let (single, lists) = (&items(&results)[..5], [items(&results[5]), items(&results[6])]);
    assert_eq!(lists.map(<[Value]>::len), [4, 4]);
    assert!(
        single
            .iter()
            .chain(lists.concat().iter())
            .all(|object| object["kind"] == "v1/ConfigMap" && object["version"].is_string())
    );
    assert_eq!(
        single.iter().map(|object| object["managed"] == true).collect::<Vec<_>>(),
        [false, true, false, false, false]
    );
    assert_eq!([&results[7][0]["kind"], &results[8][0]["kind"]], ["v1/Secret", "v1/Secret"]);
    assert_eq!([&results[7][0]["lastApplied"], &results[8][0]["lastApplied"]], [true, false]);
    assert_eq!([&results[9]["kind"], &results[10]["kind"]], ["test.oarlock.dev/v1/Script"; 2]);
    assert_ne!(results[9]["version"], results[10]["version"]);
    assert_eq!([&results[11], &results[12]], ["gone", "terminating"]);
}

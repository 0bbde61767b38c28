//! What kubebuilder has generated.

use super::*;

const LIMIT_RANGE: Kind = kind("v1", "LimitRange", "limitranges");
const TIERS: [Kind; 2] = [kind("cache.example.com/v1", "Tier", "tiers"), kind("cache.example.com/v2", "Tier", "tiers")];

#[tokio::test(flavor = "multi_thread")]
async fn a_kubebuilder_project_runs_unchanged_with_its_webhooks() {
    let Some(world) = world().await else { return };
    let changes = Command::new("diff").arg("-rq").args([generated("memcached"), built("memcached")]).output().unwrap();
    let changes = String::from_utf8(changes.stdout).unwrap();
    let added: Vec<_> = changes.lines().map(|line| line.rsplit(": ").next().unwrap()).collect();
    assert_eq!(added, ["oarlock", "memcached.wasm", "memcached.yaml"], "{changes}");
    assert!(Command::new("go").args(["build", "./..."]).current_dir(built("memcached")).status().unwrap().success());

    add(&world, "memcached", &json!({"config": {"env": {"MEMCACHED_IMAGE": "memcached:from-env"}}}));
    let host = world.launch().serving().leading().await;
    assert_eq!(host.error("memcached").await, "");
    world.create(MEMCACHED, "sample", json!({"spec": {"size": 2}})).await;
    becomes!(world.get(MEMCACHED, "sample").await["status"]["conditions"][0]["status"].clone(), "True");
    let pod = world.get(DEPLOYMENT, "sample").await["spec"]["template"]["spec"].take();
    assert_eq!(pod["containers"][0]["image"], "memcached:from-env");
    world.patch(DEPLOYMENT, "sample", json!({"spec": {"replicas": 5}})).await;
    becomes!(world.get(DEPLOYMENT, "sample").await["spec"]["replicas"].take(), 2);

    let said = command(&world, "diff memcached.yaml").await;
    assert!(said.contains("1 key"), "{said}");
    let said =
        command(&world, &format!("why memcached/sample -n {} --admin-address {}", world.namespace, host.admin)).await;
    assert!(said.contains("Deployment"), "{said}");
    world.delete(MEMCACHED, "sample").await;
    eventually!(!world.has(MEMCACHED, "sample").await);
    eventually!(world.notes().await.iter().any(|note| note.contains("is being deleted")));

    let limits = world.create(LIMIT_RANGE, "good", json!({})).await;
    assert_eq!(limits["metadata"]["labels"], json!({"operation": "CREATE"}));
    let error = world.try_create(LIMIT_RANGE, "bad", json!({})).await.unwrap_err();
    assert_eq!((error.code, error.detail("causes")[0]["field"].take()), (422, json!("metadata.name")));
    // Patches in the kustomization give both webhooks a selector.
    let exempt = world.create(LIMIT_RANGE, "bad", json!({"metadata": {"labels": {"exempt": ""}}})).await;
    assert_eq!(exempt["metadata"]["labels"], json!({"exempt": ""}));
    assert!(!host.said("Defaulting for Memcached").is_empty());

    world.create(TIERS[0], "gold", json!({"spec": {"foo": "stored"}})).await;
    becomes!(world.get(TIERS[1], "gold").await["spec"]["foo"].take(), "converted");
}

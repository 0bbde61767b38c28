//! The plugins in `plugins/`, each with the grants of its own manifest.

mod ingress_to_gateway;
mod reloader;
mod replicator;
mod traffic;

use oarlock_core::object::names::DEFAULT_NAMESPACE;

use crate::harness::*;

fn annotated(prefix: &str, annotations: &[(&str, &str)], mut object: Value) -> Value {
    for (name, value) in annotations {
        object["metadata"]["annotations"][format!("{prefix}/{name}")] = json!(value);
    }
    object
}

/// ingress-to-gateway's manifest names the host's usual namespace, and a host warns of one that is missing.
async fn create_usual_namespace(world: &World) {
    world.create(NAMESPACE, DEFAULT_NAMESPACE, json!({})).await;
}

#[tokio::test]
async fn all_three_run_in_one_host_which_reads_few_secrets_and_restarts_without_a_write() {
    let Some(world) = World::with_gateway_api().await else { return };
    create_usual_namespace(&world).await;
    let other = world.another("other").await;
    for name in ["ingress-to-gateway", "replicator", "reloader"] {
        world.deployed(name, json!({}));
    }
    let secret = json!({"stringData": {"v": "a value"}});
    world.create(SECRET, "unrelated", secret.clone()).await;
    world.create(SECRET, "shared", annotated(replicator::PREFIX, &[("replicate-to", &other.namespace)], secret)).await;
    world
        .create(
            CONFIG_MAP,
            "open",
            annotated(
                replicator::PREFIX,
                &[("replication-allowed", "true"), ("replication-allowed-namespaces", ".*")],
                data("x"),
            ),
        )
        .await;
    other
        .create(
            CONFIG_MAP,
            "pulled",
            annotated(replicator::PREFIX, &[("replicate-from", &format!("{}/open", world.namespace))], json!({})),
        )
        .await;
    other
        .create(
            DEPLOYMENT,
            "web",
            annotated("secret.reloader.stakater.com", &[("reload", "shared")], deployment("web")),
        )
        .await;
    let mut secured = ingress("a", Some("nginx"), &json!({"number": 80}));
    secured["spec"]["tls"] = json!([{"hosts": ["a.example.com"], "secretName": "unrelated"}]);
    let settings = [("rewrite-target", "/x"), ("app-root", "/app"), ("proxy-read-timeout", "90")];
    world.create(INGRESS, "a", annotated(ingress_to_gateway::PREFIX, &settings, secured.clone())).await;
    let canary = [("canary", "true"), ("canary-weight", "10"), ("canary-by-header", "x-new")];
    world.create(INGRESS, "b", annotated(ingress_to_gateway::PREFIX, &canary, secured)).await;

    let locked = annotated(
        ingress_to_gateway::PREFIX,
        &[("auth-type", "basic")],
        ingress("c", Some("nginx"), &json!({"number": 80})),
    );
    world.create(INGRESS, "c", locked).await;

    let (mut host, proxy) = world.proxied_host().await;
    eventually!(world.within("gateways").has(GATEWAY, "nginx").await);
    world
        .within("gateways")
        .patch(GATEWAY, "nginx/status", json!({"status": {"addresses": [{"value": "192.0.2.7"}]}}))
        .await;
    becomes!((world.address("a").await, other.value("pulled").await), (json!("192.0.2.7"), json!("x")));
    eventually!(reloader::recorded(&other, DEPLOYMENT, "web").await.contains_key("Secret/shared"));
    world.patch(SECRET, "shared", json!({"stringData": {"v": "another"}})).await;
    eventually!(reloader::rollout(&other, DEPLOYMENT, "web").await.is_string());
    world.idle().await;
    let reads = [proxy.seen(Requests::Reads("/secrets")), proxy.seen(Requests::Watches("/secrets"))].concat();
    let is_needed =
        |url: &str| ["shared", "oarlock-reloader-key"].iter().any(|name| url.ends_with(&format!("/secrets/{name}")));
    assert!(reads.len() > 2 && reads.iter().all(|seen| seen.wants_only_metadata || is_needed(&seen.url)), "{reads:?}");
    assert_eq!(host.complaints(), [Value::Null; 0]);

    host.stop().await;
    let writes = world.writes();
    let host = world.host().await;
    eventually!(host.reconciles().await >= 7);
    // Events that still hold are given again, since a host does not know of earlier ones.
    settles!(
        world,
        world.writes()[writes.len()..].iter().map(|write| write[..14].to_owned()).collect::<Vec<_>>(),
        ["create events/"; 4]
    );
}

#[test]
fn each_manifest_grants_just_what_its_module_asks_for() {
    for name in ["ingress-to-gateway", "replicator", "reloader"] {
        let folder = tempfile::tempdir().unwrap();
        std::fs::copy(in_checkout(&format!("plugins/{name}/{name}.yaml")), folder.path().join(format!("{name}.yaml")))
            .unwrap();
        std::fs::write(folder.path().join(format!("{name}.wasm")), module(name)).unwrap();
        let said = oarlock(folder.path(), None, &["add", &format!("{name}.wasm")]).1;
        assert!(said.contains("already grants just what the module asks for"), "{said}");
    }
}

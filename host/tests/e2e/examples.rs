//! The example plugins.

use crate::harness::*;

#[tokio::test]
async fn ingress_routes_lists_each_path_and_waits_for_a_named_port() {
    let world = World::new().await;
    world.ingress_routes();
    let _host = world.host().await;
    let path = |path: Option<&str>, service: &str, port: Value| json!({"path": path, "pathType": "ImplementationSpecific", "backend": {"service": {"name": service, "port": port}}});
    let rules = json!([
        {"host": "shop.example.com", "http": {"paths": [path(Some("/a"), "web", json!({"number": 80})), path(Some("/b"), "api", json!({"name": "grpc"}))]}},
        {"http": {"paths": [path(None, "fallback", json!({"number": 8080}))]}},
    ]);
    let ingress =
        world.create(INGRESS, "shop", json!({"spec": {"ingressClassName": "internal", "rules": rules}})).await;
    becomes!(world.routes("shop").await, "shop.example.com /a web:80\n* / fallback:8080\n");
    becomes!(world.address("shop").await, "192.0.2.20");
    let owner = world.get(CONFIG_MAP, "shop-routes").await["metadata"]["ownerReferences"][0].take();
    assert_eq!((&owner["uid"], &owner["controller"]), (&ingress["metadata"]["uid"], &json!(true)));

    let ports = |grpc: u16| json!({"spec": {"ports": [{"name": "http", "port": 1}, {"name": "grpc", "port": grpc}]}});
    world.create(SERVICE, "api", ports(9000)).await;
    becomes!(
        world.routes("shop").await,
        "shop.example.com /a web:80\nshop.example.com /b api:9000\n* / fallback:8080\n"
    );
    world.patch(SERVICE, "api", ports(9001)).await;
    eventually!(text(&world.routes("shop").await).contains("api:9001"));
    world.delete(INGRESS, "shop").await;
    becomes!(world.routes("shop").await, Value::Null);
}

#[tokio::test]
async fn a_plugin_without_namespaces_works_in_all_of_them() {
    let world = World::new().await;
    let other = world.another("other").await;
    let classes = json!([{"name": "everywhere", "config": {"address": "lb.example.com"}}]);
    world.plugin("ingress-routes", "ingress-routes", json!({"classes": classes, "namespaces": null}));
    let _host = world.host().await;
    world.system().ingress("a", Some("everywhere")).await;
    for api in [&*world, &other] {
        api.ingress("a", Some("everywhere")).await;
        becomes!(
            api.get(INGRESS, "a").await["status"]["loadBalancer"]["ingress"].clone(),
            json!([{"hostname": "lb.example.com"}])
        );
    }
    settles!(world.system().routes("a").await, Value::Null);
}

async fn claim(world: &World) -> Value {
    world.get(DEPLOYMENT, "web").await["metadata"]["annotations"]["examples.oarlock.dev/policy"].clone()
}

fn policy(lazy: bool) -> Value {
    json!({"spec": {"lazy": lazy, "selector": {"matchLabels": {"app": "web"}}}})
}

async fn lazy_world() -> (World, Host) {
    let world = World::new().await;
    world.plugin("lazy-policy", "lazy-policy", World::example_spec("lazy-policy"));
    let host = world.host().await;
    world.create(DEPLOYMENT, "web", deployment("web")).await;
    world.create(DEPLOYMENT, "unselected", deployment("other")).await;
    world.create(POLICY, "lazy", policy(true)).await;
    settles!((claim(&world).await, world.names(BINDING).await), (json!("lazy"), vec![]));
    (world, host)
}

#[tokio::test]
async fn a_deleted_lazy_policy_leaves_no_stale_claim_in_the_way_of_an_ordinary_one() {
    let (world, _host) = lazy_world().await;
    let spec = world.get(DEPLOYMENT, "web").await["spec"].take();
    world.delete(POLICY, "lazy").await;
    becomes!(world.get(DEPLOYMENT, "web").await["metadata"]["annotations"].clone(), Value::Null);
    world.create(POLICY, "ordinary", policy(false)).await;
    becomes!(world.get(BINDING, "web").await["spec"].clone(), json!({"deployment": "web", "policy": "ordinary"}));
    assert_eq!((claim(&world).await, world.get(DEPLOYMENT, "web").await["spec"].take()), (json!("ordinary"), spec));
    assert!(!world.writes().iter().any(|write| write.contains("unselected")));
}

#[tokio::test]
async fn a_lazy_policy_binds_after_an_edit_of_the_spec_and_not_after_a_restart() {
    let (world, mut host) = lazy_world().await;
    host.stop().await;
    let host = world.host().await;
    becomes!(host.reconciles().await, 2);
    world.touch(DEPLOYMENT, "web").await;
    settles!((host.reconciles().await, world.names(BINDING).await), (3, vec![]));

    world.patch(DEPLOYMENT, "web", json!({"spec": {"replicas": 2}})).await;
    becomes!(world.names(BINDING).await, ["web"]);
    world.patch(DEPLOYMENT, "web", json!({"spec": {"replicas": 1}})).await;
    settles!(world.names(BINDING).await, ["web"]);
}

#[tokio::test]
async fn a_policy_deleted_while_no_host_runs_is_released() {
    let (world, mut host) = lazy_world().await;
    world.patch(POLICY, "lazy", policy(false)).await;
    becomes!(world.names(BINDING).await, ["web"]);
    host.stop().await;
    world.delete(POLICY, "lazy").await;
    let _host = world.host().await;
    becomes!((claim(&world).await, world.names(BINDING).await), (Value::Null, vec![]));
}

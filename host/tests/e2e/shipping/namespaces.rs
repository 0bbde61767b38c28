//! A plugin whose namespaces come and go.

use oarlock_core::write::Request;

use super::*;

#[tokio::test]
async fn a_plugin_goes_on_without_a_namespace_that_is_deleted() {
    let world = world_with_plugins().await;
    let Some(shell) = Shell::new(&world, &["helm", "kubectl"]) else { return };
    let (own, other) = (world.system().namespace, world.another("other").await);
    let mut spec = World::example_spec("ingress-routes");
    spec["namespaces"] = json!([world.namespace, other.namespace]);
    spec["module"] = store(&world, "routes", &module("ingress-routes")).await;
    shell.write("routes.json", world.manifest("routes", &spec));
    let grant = format!("oarlock rbac --namespace {own} routes.json | kubectl apply -f -");
    shell.run(&format!("helm template oarlock $CHECKOUT/deploy/chart -n {own} | kubectl apply -f -")).await;
    shell.run(&format!("{grant} && kubectl apply -f routes.json")).await;
    let launch = || world.launch().on_resources().as_account("oarlock").leading();
    let mut host = launch().await;
    reason_becomes(&world, "Running").await;

    // There is no namespace controller here to do this.
    world.delete(NAMESPACE, &other.namespace).await;
    other.delete(ROLE_BINDING, "oarlock-plugin-routes").await;
    other.delete(ROLE, "oarlock-plugin-routes").await;
    let mut namespace = world.get(NAMESPACE, &other.namespace).await;
    namespace["spec"]["finalizers"] = json!([]);
    let path = world.path(NAMESPACE, &format!("{}/finalize", other.namespace));
    world.send(Request::json("PUT", path, &namespace)).await.unwrap();
    eventually!(!world.has(NAMESPACE, &other.namespace).await);
    assert_serves(&world, "192.0.2.10").await;

    host.stop().await;
    let _host = launch().await;
    assert_serves(&world, "192.0.2.10").await;
    let missing = format!("the namespace {} does not exist", other.namespace);
    eventually!(reason_becomes(&world, "Running").await.ends_with(&missing));

    world.create(NAMESPACE, &other.namespace, json!({})).await;
    shell.run(&grant).await;
    other.ingress("a", None).await;
    becomes!(other.address("a").await, "192.0.2.10");
    eventually!(!reason_becomes(&world, "Running").await.contains("namespace"));
}

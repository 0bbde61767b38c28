//! A plugin whose namespaces come and go.

use oarlock_core::write::Request;

use super::*;

/// Installs the chart, and a Plugin for two namespaces with its Roles. Returns the command that makes those.
async fn install(world: &World, shell: &Shell, other: &Api, mut spec: Value) -> String {
    let own = world.system().namespace;
    spec["namespaces"] = json!([world.namespace, other.namespace]);
    shell.write("routes.json", world.manifest("routes", &spec));
    let grant = format!("oarlock rbac --namespace {own} routes.json | kubectl apply -f -");
    shell.run(&format!("helm template oarlock $CHECKOUT/deploy/chart -n {own} | kubectl apply -f -")).await;
    shell.run(&format!("{grant} && kubectl apply -f routes.json")).await;
    grant
}

/// There is no namespace controller here to do this.
async fn delete_namespace(doomed: &Api) {
    doomed.delete(NAMESPACE, &doomed.namespace).await;
    doomed.delete(ROLE_BINDING, "oarlock-plugin-routes").await;
    doomed.delete(ROLE, "oarlock-plugin-routes").await;
    let mut namespace = doomed.get(NAMESPACE, &doomed.namespace).await;
    namespace["spec"]["finalizers"] = json!([]);
    let path = doomed.path(NAMESPACE, &format!("{}/finalize", doomed.namespace));
    doomed.send(Request::json("PUT", path, &namespace)).await.unwrap();
    eventually!(!doomed.has(NAMESPACE, &doomed.namespace).await);
}

#[tokio::test]
async fn a_plugin_goes_on_without_a_namespace_that_is_deleted() {
    let world = world_with_plugins().await;
    let Some(shell) = Shell::new(&world, &["helm", "kubectl"]) else { return };
    let (other, mut spec) = (world.another("other").await, World::example_spec("ingress-routes"));
    spec["module"] = store(&world, "routes", &module("ingress-routes")).await;
    let grant = install(&world, &shell, &other, spec).await;
    let launch = || world.launch().on_resources().as_account("oarlock").leading();
    let mut host = launch().await;
    reason_becomes(&world, "Running").await;

    delete_namespace(&other).await;
    assert_serves(&world, "192.0.2.10").await;
    host.stop().await;
    let mut host = launch().await;
    assert_serves(&world, "192.0.2.10").await;
    let missing = format!("the namespace {} does not exist", other.namespace);
    eventually!(reason_becomes(&world, "Running").await.ends_with(&missing));

    // It comes back without its Role, and another plugin's rights give the host a part of what is needed there.
    world.create(NAMESPACE, &other.namespace, json!({})).await;
    let account = format!("--serviceaccount {}:oarlock", world.system().namespace);
    shell.run("kubectl create clusterrole part --verb get,list,watch --resource configmaps").await;
    shell.run(&format!("kubectl create clusterrolebinding part --clusterrole part {account}")).await;
    host.stop().await;
    let _host = launch().await;
    assert_serves(&world, "192.0.2.10").await;
    assert!(reason_becomes(&world, "MissingRights").await.contains(&other.namespace));

    shell.run(&grant).await;
    other.ingress("a", None).await;
    becomes!(other.address("a").await, "192.0.2.10");
    eventually!(!reason_becomes(&world, "Running").await.contains("namespace"));
}

#[tokio::test]
async fn the_last_good_version_goes_on_too_and_prunes_what_that_namespace_had_elsewhere() {
    let world = world_with_plugins().await;
    let Some(shell) = Shell::new(&world, &["helm", "kubectl"]) else { return };
    let other = world.another("other").await;
    let child = step("child", CONFIG_MAP, "$name", json!({"namespace": world.namespace, "body": data("x")}));
    let spec = json!({
        "module": store(&world, "puppet", &module("puppet")).await,
        "config": {"uses": [uses(CONFIG_MAP, "children")], "apply": [child]},
        "grants": [rule(SCRIPT, "*"), rule(CONFIG_MAP, "*")],
    });
    install(&world, &shell, &other, spec).await;
    let _host = world.launch().on_resources().as_account("oarlock").with("--watch-timeout 2s").leading().await;
    other.create(SCRIPT, "far", json!({})).await;
    becomes!(world.names(CONFIG_MAP).await, ["far"]);
    reason_becomes(&world, "Running").await;
    edit(&world, json!({"config": {"mistyped": true}})).await;
    reason_becomes(&world, "InvalidSpec").await;

    delete_namespace(&other).await;
    becomes!(world.names(CONFIG_MAP).await, [""; 0]);
    world.create(SCRIPT, "near", json!({})).await;
    becomes!(world.names(CONFIG_MAP).await, ["near"]);
}

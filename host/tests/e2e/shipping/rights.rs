//! The host's own rights: what `oarlock rbac` prints, and what happens without them.

use super::*;

#[test]
fn rbac_prints_what_caches_and_finalizers_need_and_never_everything() {
    let folder = tempfile::tempdir().unwrap();
    let head = "apiVersion: oarlock.dev/v1alpha1\nkind: Plugin\nmetadata: {name: mixed}\nspec:\n  module: {path: absent.wasm}\n";
    let rest = "  namespaces: [shop]
  network: [{origin: 'https://example.com', caFrom: {secret: {name: ca, key: ca.crt}}}]
  grants:
    - {apiGroups: [''], resources: [namespaces], verbs: [get]}
    - {apiGroups: [example.com], resources: [tenants], verbs: [get, list, watch]}
    - {apiGroups: [''], resources: [secrets], resourceNames: ['no'], verbs: [get, create], namespaces: [vault]}
    - {apiGroups: [apps], resources: [deployments/scale], verbs: [patch]}
";
    std::fs::write(folder.path().join("mixed.yaml"), format!("{head}{rest}")).unwrap();
    std::fs::write(
        folder.path().join("all.yaml"),
        format!("{head}  grants: [{{apiGroups: ['*'], resources: ['*'], verbs: [get]}}]"),
    )
    .unwrap();
    std::fs::write(folder.path().join("other.yaml"), "kind: ConfigMap").unwrap();
    std::fs::write(folder.path().join("shifted.yaml"), format!("{head}namespaces: [shop]")).unwrap();
    let run = |command: &str| {
        format!("$ oarlock {command}\n{}\n", oarlock(folder.path(), None, &command.split(' ').collect::<Vec<_>>()).1)
    };
    let commands = [
        "rbac mixed.yaml --service-account host --namespace ops --cluster-scoped tenants.example.com",
        "rbac all.yaml",
        "rbac other.yaml",
        "rbac shifted.yaml",
    ];
    insta::assert_snapshot!(commands.map(run).concat());
}

#[tokio::test]
async fn a_host_that_is_confined_works_with_roles_alone_and_names_a_rule_that_is_taken_away() {
    let world = World::new().await;
    let Some(shell) = Shell::new(&world, &["helm", "kubectl"]) else { return };
    let (own, other) = (world.system().namespace, world.another("other").await);
    world.create(NAMESPACE, &own, json!({})).await;
    let mut spec = World::example_spec("ingress-routes");
    spec["namespaces"] = json!([world.namespace, other.namespace]);
    world.plugin("routes", "ingress-routes", spec);
    let made = shell
        .run(&format!(
            "helm template oarlock $CHECKOUT/deploy/chart -n {own} --set folder=plugins | kubectl apply -f -"
        ))
        .await;
    let host = world.launch().as_account("oarlock").ready().await;
    let refusal = host.error("routes").await;
    let rule = "{apiGroups: [networking.k8s.io], resources: [ingresses/status], verbs: [patch]}";
    assert!(refusal.contains(&format!("{rule}; in the namespace {}: ", other.namespace)), "{refusal}");

    let grant = format!("oarlock rbac --namespace {own} - < plugins/routes.yaml | kubectl apply -f -");
    let made = made + &shell.run(&grant).await;
    assert!(
        made.lines()
            .all(|line| !line.starts_with("cluster") && !line.starts_with("custom") && !line.starts_with("flow")),
        "{made}"
    );
    assert_serves(&world, "192.0.2.10").await;
    other.ingress("a", Some("internal")).await;
    becomes!(other.address("a").await, "192.0.2.20");

    let mut role = other.get(ROLE, "oarlock-plugin-routes").await;
    role["rules"].as_array_mut().unwrap().retain(|rule| rule["resources"][0] != "ingresses/status");
    other.patch(ROLE, "oarlock-plugin-routes", role).await;
    let ask = format!(
        "kubectl auth can-i patch ingresses --subresource status -n {} --as system:serviceaccount:{own}:oarlock",
        other.namespace
    );
    eventually!(!shell.try_run(&ask).await.0);
    other.ingress("b", Some("internal")).await;
    eventually!(host.error("routes").await.ends_with(&format!("in the namespace {}: {rule}", other.namespace)));
    eventually!(!other.notes().await.is_empty());
    shell.run(&grant).await;
    becomes!((other.address("b").await, host.error("routes").await), (json!("192.0.2.20"), String::new()));
}

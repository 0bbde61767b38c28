//! What `oarlock add --cluster` does to a CRD that the cluster already has.

use super::*;

const PROPS: &str = "props.test.oarlock.dev";

/// With the puppet, whose CRD has one version and no fields, and the command that adds it.
async fn with_puppet() -> Option<(World, Shell, String)> {
    let world = world_with_plugins().await;
    let shell = Shell::new(&world, &["kubectl"])?;
    shell.write("puppet.wasm", module("puppet"));
    let add = format!("oarlock add puppet.wasm --cluster --namespace {}", world.system().namespace);
    Some((world, shell, add))
}

#[tokio::test]
async fn an_older_module_drops_no_stored_field_or_version_unless_the_user_insists() {
    let Some((world, shell, add)) = with_puppet().await else { return };
    shell.run(&add).await;
    assert!(!shell.run(&add).await.contains("changes:"));

    // As a newer module would have left it.
    let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"size": {"type": "integer"}}}});
    let versions =
        ["v1", "v2"].map(|name| json!({"name": name, "served": true, "storage": name == "v1", "schema": schema}));
    let newer = world.patch(CRD, PROPS, json!({"spec": {"versions": versions}})).await;
    shell.write("prop.yaml", "{apiVersion: test.oarlock.dev/v1, kind: Prop, metadata: {name: kept}, size: 7}");
    eventually!(shell.try_run("kubectl create -f prop.yaml").await.0);
    let size = async || shell.run("kubectl get props.v1.test.oarlock.dev kept -o jsonpath={.size}").await;
    let everything = async || {
        let kinds = "crds,plugins,configmaps,roles,rolebindings,clusterroles,clusterrolebindings";
        let plugin = world.get(PLUGIN, "puppet").await;
        (plugin, shell.run(&format!("kubectl get -A {kinds} -l oarlock.dev/plugin -o yaml")).await)
    };

    shell.write("puppet.wasm", respun(module("puppet"), 1));
    let before = everything().await;
    let refusal = shell.fail(&add).await;
    for part in ["v1: .size is removed", "version v2 is removed", "nothing was changed", "--skip-crds", "--force-crds"]
    {
        assert!(refusal.lines().last().unwrap().contains(part), "{refusal}");
    }
    assert!(refusal.lines().any(|line| line.starts_with('-') && line.ends_with(" size:")), "{refusal}");
    assert_eq!(everything().await, before);

    shell.run(&format!("{add} --skip-crds")).await;
    assert_eq!(world.get(PLUGIN, "puppet").await["spec"]["module"]["digest"], digest(&shell.read("puppet.wasm")));
    assert_eq!(world.get(CRD, PROPS).await["spec"], newer["spec"]);
    assert_eq!(size().await, "7");

    assert!(shell.run(&format!("{add} --force-crds")).await.contains("v1: .size is removed"));
    becomes!(size().await, "");
}

#[tokio::test]
async fn a_change_that_loses_nothing_is_shown_and_made() {
    let Some((world, shell, add)) = with_puppet().await else { return };
    shell.run(&add).await;
    let ours = world.get(CRD, PROPS).await["spec"].take();
    let mut versions = ours["versions"].clone();
    versions[0]["schema"]["openAPIV3Schema"]["maxProperties"] = json!(9);
    world.patch(CRD, PROPS, json!({"spec": {"versions": versions}})).await;
    let said = shell.run(&add).await;
    let changed: Vec<&str> = said.lines().filter(|line| line.starts_with(['-', '+'])).collect();
    assert!(matches!(changed[..], [line] if line.ends_with("maxProperties: 9")), "{said}");
    assert_eq!(world.get(CRD, PROPS).await["spec"], ours);
}

#[tokio::test]
async fn without_its_crds_a_module_still_gets_rights_of_the_right_scope() {
    let Some((world, shell, add)) = with_puppet().await else { return };
    let prop = kind("test.oarlock.dev/v1", "Prop", "props");
    shell.write("puppet.yaml", world.manifest("puppet", &json!({"config": {"uses": [uses(prop, "read")]}})));
    let printed = async |flags: &str| {
        let text = shell.run(&format!("KUBECONFIG=/dev/null {add} --print {flags} 2>/dev/null")).await;
        serde_saphyr::from_str_multiple::<Value, Vec<_>>(&text).unwrap()
    };
    let (all, rest) = (printed("").await, printed("--skip-crds").await);
    assert_eq!((text(&all[0]["kind"]), &all[1..]), (CRD.name, &rest[..]));

    let is_cluster_wide =
        async || world.get(CLUSTER_ROLE, "oarlock-plugin-puppet").await["rules"].to_string().contains("props");
    shell.run(&format!("{add} --skip-crds")).await;
    assert!(!world.has(CRD, PROPS).await);
    assert!(is_cluster_wide().await);

    // The cluster's own definition has namespaces, unlike the module's.
    world.define(prop).await;
    shell.run(&format!("{add} --skip-crds")).await;
    assert!(!is_cluster_wide().await);
    assert!(
        shell
            .run(&format!("kubectl get role -n {} oarlock-plugin-puppet -o yaml", world.namespace))
            .await
            .contains("props")
    );
}

//! `oarlock add --cluster`, on a host that has only the chart's rights.

use super::*;

pub async fn installed() -> Option<(World, Shell, Host)> {
    let world = World::alone().await;
    let shell = Shell::new(&world, &["helm", "kubectl"])?;
    shell.write("routes.wasm", module("ingress-routes"));
    let refusal = shell.fail("oarlock add routes.wasm --cluster").await;
    assert!(refusal.contains("install oarlock there first"), "{refusal}");
    shell
        .run(&format!("helm install oarlock $CHECKOUT/deploy/chart --create-namespace -n {}", world.system().namespace))
        .await;
    let host = world.launch().on_resources().as_account("oarlock").ready().await;
    Some((world, shell, host))
}

#[tokio::test]
async fn add_creates_a_plugin_updates_it_and_leaves_nothing_behind() {
    let Some((world, shell, _host)) = installed().await else { return };
    let add = format!("oarlock add routes.wasm --cluster --namespace {}", world.system().namespace);
    let belongings = async || {
        shell.run("kubectl get -A configmaps,roles,rolebindings,clusterroles,clusterrolebindings -l oarlock.dev/plugin -o name").await
    };
    assert!(shell.fail("oarlock add routes.wasm --cluster").await.contains("there is no namespace oarlock-system"));
    let first = format!("{add} --class no --config address=192.0.2.10");

    // Someone who may do all but create a Plugin gets nothing half made.
    shell
        .run(
            "kubectl create clusterrole most --verb '*' --resource configmaps,clusterroles,clusterrolebindings
         kubectl create clusterrole look --verb get --resource plugins
         kubectl create clusterrolebinding most --clusterrole most --user limited
         kubectl create clusterrolebinding look --clusterrole look --user limited
         sed 's/\"token\"/\"as\": \"limited\", &/' $KUBECONFIG > limited",
        )
        .await;
    let refusal = shell.fail(&format!("KUBECONFIG=limited {first}")).await;
    assert!(refusal.contains("nothing was changed: can't apply Plugin routes"), "{refusal}");
    assert_eq!(belongings().await, "");

    let said = shell.run(&first).await;
    assert!(
        said.find("resources: [ingresses/status], verbs: [patch]").unwrap() < said.find("applied").unwrap(),
        "{said}"
    );
    reason_becomes(&world, "Running").await;
    let short = text(&digest(&module("ingress-routes")))[7..19].to_owned();
    assert_eq!(world.get(PLUGIN, "routes").await["spec"]["module"]["configMap"]["name"], format!("routes-{short}"));

    let refusal = shell.fail(&format!("{add} --service-account other")).await;
    assert!(refusal.contains("nothing was changed: the plugin's rights go to the host"), "{refusal}");

    // What was edited in the cluster stays, and the RBAC follows it.
    edit(&world, json!({"namespaces": [world.namespace], "classes": [{"name": "no", "default": true}]})).await;
    for version in 1..=3 {
        reason_becomes(&world, "Running").await;
        shell.write("routes.wasm", respun(module("ingress-routes"), version));
        shell.run(&add).await;
    }
    reason_becomes(&world, "Running").await;
    assert_eq!(status(&world).await["digest"], digest(&shell.read("routes.wasm")));
    assert_serves(&world, "192.0.2.10").await;
    let kinds =
        belongings().await.lines().map(|line| line.split(['.', '/']).next().unwrap().to_owned()).collect::<Vec<_>>();
    assert_eq!(kinds, ["configmap", "configmap", "role", "rolebinding"]);

    if World::can(world.plane().programs.controller_manager.is_some(), "a garbage collector") {
        world.delete(PLUGIN, "routes").await;
        becomes!(belongings().await, "");
    }
}

#[tokio::test]
async fn what_add_prints_needs_no_cluster_and_works_when_applied_backwards() {
    let Some((world, shell, _host)) = installed().await else { return };
    shell.write("routes.wasm", module("lazy-policy"));
    let add = format!("KUBECONFIG=/dev/null oarlock add --cluster --print --namespace {}", world.system().namespace);
    let printed = shell.run(&format!("{add} routes.wasm")).await;
    let objects: Vec<&str> = printed.split("\n---\n").skip(1).collect();
    assert_eq!(objects.len(), 4, "{printed}");
    for (object, reason) in objects.iter().rev().zip(["ModuleUnavailable", "", "", "Running"]) {
        shell.write("object.yaml", object);
        shell.run("kubectl apply --server-side -f object.yaml").await;
        if !reason.is_empty() {
            reason_becomes(&world, reason).await;
        }
    }

    let mut noise = module("ingress-routes");
    noise.extend(
        [0, 0x82, 0x80, 0x80, 0x10, 1, b'n']
            .into_iter()
            .chain(std::iter::repeat_with(|| fastrand::u8(..)).take(32 << 20)),
    );
    shell.write("large.wasm", noise);
    let refusal = shell.fail(&format!("{add} large.wasm --class a --config address=192.0.2.1")).await;
    assert!(refusal.contains("publish it with `oarlock push`"), "{refusal}");
}

#[tokio::test]
async fn a_module_gets_to_define_only_its_own_crds() {
    let world = world_with_plugins().await;
    let Some(shell) = Shell::new(&world, &["kubectl"]) else { return };
    shell.write("puppet.wasm", module("puppet"));
    let add = async |name: &str| {
        shell
            .run(&format!("oarlock add puppet.wasm --cluster --name {name} --namespace {}", world.system().namespace))
            .await
    };
    assert!(add("first").await.contains("It defines props.test.oarlock.dev."));
    let crd = world.get(CRD, "props.test.oarlock.dev").await;
    assert_eq!(crd["metadata"]["ownerReferences"], Value::Null);
    assert!(add("first").await.contains("applied CustomResourceDefinition"));
    assert!(add("second").await.contains("so it is left as it is"));
    assert_eq!(world.get(CRD, "props.test.oarlock.dev").await["metadata"]["labels"], crd["metadata"]["labels"]);
}

//! The chart and the plain manifests, on the real API server.

use std::process::Command;

use super::{NAMESPACE, *};

const READY: &str = "kubectl wait --for=condition=Ready plugin/ingress-routes --timeout 3m";

async fn holds(shell: &Shell) -> String {
    shell.run("kubectl -n oarlock-system get leases -o jsonpath='{..holderIdentity} {..acquireTime}'").await
}

#[tokio::test]
async fn the_charts_host_runs_a_plugin_from_a_config_map_and_from_a_registry() {
    let world = World::alone().await;
    let Some(shell) = Shell::new(&world, &["helm", "kubectl", "docker-registry"]) else { return };
    let said = shell.run(&format!("kubectl apply -f $CHECKOUT/deploy/namespace.yaml; {INSTALL}")).await;
    assert!(!said.contains("PodSecurity"), "{said}");
    let (system, pods) = (world.within(NAMESPACE), kind("v1", "Pod", "pods"));
    let mut pod = system.get(DEPLOYMENT, "oarlock").await["spec"]["template"].take();
    system.create(pods, "restricted", pod.clone()).await;
    pod["spec"]["securityContext"].take();
    assert!(system.try_create(pods, "lax", pod).await.unwrap_err().message.contains("PodSecurity"));

    let mut old = start_pod(&world, &shell, "old").await;
    shell
        .run(
            "cp $CHECKOUT/examples/ingress-routes/ingress-routes.yaml $CHECKOUT/target/plugins/ingress-routes.wasm .
         oarlock add ingress-routes.wasm --cluster --print > all.yaml
         kubectl apply --server-side -f all.yaml -l oarlock.dev/plugin
         kubectl delete clusterrolebinding oarlock-plugin-ingress-routes
         kubectl apply --server-side -f all.yaml -l '!oarlock.dev/plugin'
         kubectl wait plugin/ingress-routes --for 'jsonpath={.status.conditions[0].reason}=MissingRights' --timeout 3m",
        )
        .await;
    let described = shell.run("kubectl describe plugin ingress-routes").await;
    assert!(described.contains("resources: [ingresses/status], verbs: [patch]"), "{described}");
    shell
        .run(&format!("kubectl get plugins -o yaml | oarlock rbac - | kubectl apply --server-side -f -; {READY}"))
        .await;
    world.ingress("a", None).await;
    becomes!(world.address("a").await, "192.0.2.10");
    let table = shell.run("kubectl get plugins").await;
    let short = text(&digest(&module("ingress-routes")))[7..19].to_owned();
    let words: Vec<&str> = table.split_whitespace().take(13).collect();
    assert_eq!(
        words,
        [
            "NAME",
            "READY",
            "REASON",
            "FAILING",
            "LED",
            "MODULE",
            "MOVED",
            "AGE",
            "ingress-routes",
            "True",
            "Running",
            "2/2",
            &short
        ]
    );

    let (registry, held) = (Registry::start(&world, false).await, holds(&shell).await);
    let patch = async |module: Value| {
        shell
            .run(&format!(
                "kubectl patch plugin ingress-routes --type merge -p '{}'",
                json!({"spec": {"module": module}})
            ))
            .await
    };
    for version in [module("ingress-routes-count"), respun(module("ingress-routes"), 1)] {
        shell.write("next.wasm", &version);
        let pushed = shell.run(&format!("oarlock push next.wasm {}/routes:latest", registry.address)).await;
        patch(json!({"configMap": null, "oci": {"ref": pushed.lines().last()}, "digest": digest(&version)})).await;
        shell.run(READY).await;
        assert_eq!(world.get(PLUGIN, "ingress-routes").await["status"]["digest"], digest(&version));
    }
    shell.run("echo broken > broken.wasm; kubectl -n oarlock-system create configmap broken --from-file module=<(gzip < broken.wasm)").await;
    patch(json!({"configMap": {"name": "broken", "key": "module"}, "oci": null, "digest": null})).await;
    eventually!(
        shell.run("kubectl describe plugin ingress-routes").await.lines().any(|line| {
            line.contains("Warning") && line.contains("ConfigMap broken: it is not a WebAssembly file")
        })
    );
    world.ingress("b", None).await;
    becomes!(world.address("b").await, "192.0.2.10");
    assert_eq!(holds(&shell).await, held);

    // A rolling update: the new pod is ready, with the last good version, before the old one is told to stop.
    let new = start_pod(&world, &shell, "new").await;
    assert_eq!(new.units().await.iter().map(|unit| text(&unit["state"])).collect::<Vec<_>>(), ["standby"; 2]);
    old.stop().await;
    assert_eq!(old.said("released the Lease").len(), 2);
    world.ingress("c", None).await;
    becomes!(world.address("c").await, "192.0.2.10");

    let metrics = shell.run("kubectl get --raw /metrics").await;
    assert!(metrics.contains(r#"dispatched_requests_total{flow_schema="oarlock",priority_level="leader-election"}"#));
    for beyond in ["get secrets -n default", "create plugins", "patch plugins", "patch leases -n default"] {
        let answer =
            shell.fail(&format!("kubectl auth can-i {beyond} --as system:serviceaccount:oarlock-system:oarlock")).await;
        assert!(answer.ends_with("no\n"), "{answer}");
    }
}

#[tokio::test]
async fn an_upgrade_updates_the_crd_and_an_uninstall_keeps_it_and_the_plugins() {
    let world = World::alone().await;
    let Some(shell) = Shell::new(&world, &["helm", "kubectl"]) else { return };
    let columns = async || {
        world.get(CRD, "plugins.oarlock.dev").await["spec"]["versions"][0]["additionalPrinterColumns"].to_string()
    };
    shell
        .run(
            "cp -R $CHECKOUT/deploy/chart older; sed -i.old 's/name: Led/name: Earlier/' older/files/crd.yaml
         helm install oarlock older -n oarlock-system --create-namespace
         kubectl wait crd/plugins.oarlock.dev --for condition=Established",
        )
        .await;
    assert!(columns().await.contains("Earlier"));
    world.create(PLUGIN, "kept", json!({"spec": {"module": {"configMap": {"name": "a", "key": "a"}}}})).await;
    world.define(kind("monitoring.coreos.com/v1", "ServiceMonitor", "servicemonitors")).await;
    shell.run(
        "helm upgrade oarlock $CHECKOUT/deploy/chart -n oarlock-system --set replicas=2,serviceMonitor.enabled=true \
            --set serviceMonitor.labels.release=main,nodeSelector.zone=a,priorityClassName=high,image.tag=2
         kubectl -n oarlock-system get poddisruptionbudget/oarlock service/oarlock",
    ).await;
    assert!(columns().await.contains("Led"));
    let deployment = world.within(NAMESPACE).get(DEPLOYMENT, "oarlock").await;
    let pod = &deployment["spec"]["template"]["spec"];
    assert_eq!(
        json!([deployment["spec"]["replicas"], pod["nodeSelector"], pod["containers"][0]["image"]]),
        json!([2, {"zone": "a"}, "oarlock:2"])
    );
    assert_eq!(
        shell.run("kubectl -n oarlock-system get servicemonitors -l release=main -o name").await.lines().count(),
        1
    );

    shell.run("helm uninstall oarlock -n oarlock-system").await;
    assert!(world.has(PLUGIN, "kept").await && !world.within(NAMESPACE).has(DEPLOYMENT, "oarlock").await);
    shell.run(INSTALL).await;
}

#[tokio::test]
async fn the_plain_manifests_are_the_chart_with_its_default_values() {
    let world = World::alone().await;
    let Some(shell) = Shell::new(&world, &["helm", "kubectl"]) else { return };
    let chart = "$CHECKOUT/deploy/chart -n oarlock-system";
    let rendered =
        shell.run(&format!("helm lint --strict --quiet {chart} >/dev/null; helm template oarlock {chart}")).await;
    let documents = rendered
        .split("---\n")
        .filter(|document| !document.trim().is_empty() && !document.contains("kind: CustomResourceDefinition"));
    let lines = documents.flat_map(|document| ["---"].into_iter().chain(document.lines()));
    let lines: Vec<&str> = lines.filter(|line| !line.is_empty() && !line.starts_with("# Source:")).collect();
    check_generated("deploy/host.yaml", &format!("# Generated from the chart.\n{}\n", lines.join("\n")));
    assert!(rendered.contains(&format!("oarlock:{}", env!("CARGO_PKG_VERSION"))));

    for mistake in ["replicaCount=3", "image.repository=example.com/oarlock:1"] {
        assert!(shell.fail(&format!("helm template {chart} --set {mistake}")).await.contains("schema"));
    }

    let applied = shell.run("kubectl apply -k $CHECKOUT/deploy").await;
    assert!(!applied.contains("Warning"), "{applied}");
    assert_eq!(applied.lines().count(), rendered.matches("\nkind: ").count() + 1, "{applied}");
}

#[test]
fn the_examples_that_decode_pods_compile_within_the_charts_memory() {
    let values = std::fs::read_to_string(in_checkout("deploy/chart/values.yaml")).unwrap();
    let memory = serde_saphyr::from_str::<Value>(&values).unwrap()["compileMemory"].take();
    for name in ["lazy-policy", "sample-controller"] {
        let mut compile = Command::new(env!("CARGO_BIN_EXE_oarlock"));
        compile.args(["compile-module", "--memory", text(&memory)]).env("RAYON_NUM_THREADS", "4");
        let module = std::fs::File::open(in_checkout(&format!("target/plugins/{name}.wasm"))).unwrap();
        assert!(compile.stdin(module).output().unwrap().status.success(), "{name}");
    }
}

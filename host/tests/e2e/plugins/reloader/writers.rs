//! The reloader beside others who write its workloads: kubectl, Helm and operators.

use std::process::Command;

use oarlock::dev::control_plane::Process;
use oarlock_core::write::Request;

use super::*;
use crate::plugins::replicator::tools::{CONSENT, is_filled, target, tls};

const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";

fn file(kind: Kind, name: &str, mut object: Value) -> String {
    (object["apiVersion"], object["kind"]) = (json!(kind.api_version), json!(kind.name));
    object["metadata"]["name"] = json!(name);
    format!("---\n{object}\n")
}

async fn template(api: &Api, name: &str) -> Value {
    api.get(DEPLOYMENT, name).await["spec"]["template"].take()
}

/// Does a kubelet's part, and returns the pods' names.
async fn start_pods(api: &Api) -> Vec<String> {
    let names = api.names(POD).await;
    let status = json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
    for name in &names {
        // The pod may have gone since the list.
        _ = api.send(Request::merge_patch(api.path(POD, &format!("{name}/status")), &status)).await;
    }
    names
}

#[tokio::test]
async fn a_replace_loses_no_change_and_an_undo_stays_undone() {
    let world = World::alone().await;
    let Some(shell) = Shell::new(&world, &["kubectl"]) else { return };
    let program = world.plane().programs.controller_manager.as_ref();
    World::can(program.is_some(), "kube-controller-manager");
    let Some(mut command) = program.map(Command::new) else { return };
    command.args(["--controllers=deployment,replicaset,serviceaccount", "--leader-elect=false", "--secure-port=0"]);
    command.args(["--kube-api-qps=1000", "--kubeconfig"]).arg(world.plane().kubeconfig());
    let _controllers = Process::start(&mut command, &world.folder.path().join("controllers.log")).unwrap();
    let kubectl = async |arguments: &str| shell.run(&format!("kubectl -n {} {arguments}", world.namespace)).await;
    let write = |value: &str| {
        shell.write("app.yaml", file(CONFIG_MAP, "c", data(value)) + &file(DEPLOYMENT, "web", reloading("web", "c")));
    };
    write("first");
    kubectl("create -f app.yaml").await;
    install(&world);
    let _host = world.host().await;
    becomes!((start_pods(&world).await.len(), recorded(&world, DEPLOYMENT, "web").await.len()), (1, 1));

    // The new pod does not start, as with bad config, so the old one is still there at the undo.
    let (first, old) = (template(&world, "web").await, start_pods(&world).await);
    world.set("c", "bad").await;
    becomes!(world.names(POD).await.len(), 2);
    kubectl("rollout undo deployment/web").await;
    becomes!(reasons(&world, "web").await, ["ReloadUndone", "Reloaded"]);
    settles!(world, (template(&world, "web").await, world.names(POD).await), (first.clone(), old.clone()));

    for round in 0..15 {
        let (old, mark) = (start_pods(&world).await, reloader::rollout(&world, DEPLOYMENT, "web").await);
        let is_marked_anew =
            async || ![&Value::Null, &mark].contains(&&reloader::rollout(&world, DEPLOYMENT, "web").await);
        write(&round.to_string());
        if round % 2 == 0 {
            // The worst order: the replace erases the mark of this very change.
            world.set("c", &round.to_string()).await;
            eventually!(is_marked_anew().await);
        }
        // kubectl does not retry a conflict with a write of the status or the mark.
        eventually!(shell.try_run(&format!("kubectl -n {} replace -f app.yaml", world.namespace)).await.0);
        eventually!(is_marked_anew().await);
        eventually!(matches!(&start_pods(&world).await[..], [pod] if !old.contains(pod)));
    }

    // A label wakes the plugin before its next look at the status. An annotation would raise the generation.
    eventually!({
        start_pods(&world).await;
        world.patch(DEPLOYMENT, "web", json!({"metadata": {"labels": {"n": fastrand::u32(..).to_string()}}})).await;
        record(&world, DEPLOYMENT, "web").await["reload"].is_null()
    });
    kubectl("rollout undo deployment/web").await;
    let undone = template(&world, "web").await;
    let writes = world.writes().iter().filter(|write| write.contains("deployments")).count();
    settles!(world, template(&world, "web").await, undone);
    assert_eq!(world.writes().iter().filter(|write| write.contains("deployments")).count(), writes);
}

#[tokio::test]
async fn applying_an_unchanged_file_again_rolls_nothing() {
    let world = World::new().await;
    let Some(shell) = Shell::new(&world, &["kubectl", "helm"]) else { return };
    let ways = [
        ("client", "kubectl apply -f NAME/templates"),
        ("server", "kubectl apply --server-side -f NAME/templates"),
        ("helm", "helm upgrade --install NAME ./NAME"),
        ("helm-client", "helm upgrade --install --server-side=false NAME ./NAME"),
    ];
    let apps =
        ways.iter().flat_map(|(way, command)| [(format!("{way}-plain"), command), (format!("{way}-null"), command)]);
    let apps: Vec<_> = apps.collect();
    let apply_all = async |value: &str| {
        let mut script = Vec::new();
        for (name, command) in &apps {
            let mut workload = annotated("secret.reloader.stakater.com", &[("reload", "*")], reloading(name, name));
            if name.ends_with("null") {
                workload["spec"]["template"]["metadata"]["annotations"] = Value::Null;
            }
            std::fs::create_dir_all(world.folder.path().join(name).join("templates")).unwrap();
            shell.write(
                &format!("{name}/Chart.yaml"),
                json!({"apiVersion": "v2", "name": name, "version": "1.0.0"}).to_string(),
            );
            shell.write(
                &format!("{name}/templates/app.yaml"),
                file(CONFIG_MAP, name, data(value)) + &file(DEPLOYMENT, name, workload),
            );
            script.push(format!("{} -n {}", command.replace("NAME", name), world.namespace));
        }
        shell.run(&script.join("\n")).await;
    };
    let templates = async || futures::future::join_all(apps.iter().map(|(name, _)| template(&world, name))).await;
    install(&world);
    let _host = world.host().await;
    apply_all("first").await;
    becomes!(world.names(CONFIG_MAP).await.len(), 2 * apps.len());
    apply_all("second").await;
    eventually!(templates().await.iter().all(|template| template["metadata"]["labels"][ROLLOUT].is_string()));

    let rolled = templates().await;
    apply_all("second").await;
    settles!(world, templates().await, rolled);
    for (name, _) in &apps {
        assert_eq!(reasons(&world, name).await, ["Reloaded"], "{name}");
    }
}

#[tokio::test]
async fn an_operator_that_resets_its_deployment_gets_a_rollout_and_no_write_fight() {
    let world = World::new().await;
    let owner = world.create(CONFIG_MAP, "c", data("first")).await;
    let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "c", "uid": owner["metadata"]["uid"], "controller": true});
    let operators: [(&str, &[&str]); 4] = [
        ("own", &["/metadata/annotations"]),
        ("both", &["/metadata/annotations", "/spec/template/metadata/annotations"]),
        ("restartable", &["/metadata/annotations", "/spec/template"]),
        ("strict", &["/metadata/annotations", "/metadata/labels", "/spec/template"]),
    ];
    let mut wanted = Vec::new();
    for (name, _) in operators {
        let mut workload = reloading(name, "c");
        workload["metadata"]["ownerReferences"] = json!([owner]);
        workload["spec"]["template"]["metadata"]["annotations"] = json!({"operator": "yes"});
        wanted.push(world.create(DEPLOYMENT, name, workload).await);
    }
    // One pass of each operator. Returns whether each pod template then differs from the first.
    let operate = async || {
        let mut rolled = Vec::new();
        for ((name, fields), wanted) in operators.iter().zip(&wanted) {
            let found = world.get(DEPLOYMENT, name).await;
            let mut reset = found.clone();
            for field in *fields {
                *reset.pointer_mut(field).unwrap() = wanted.pointer(field).unwrap().clone();
            }
            let restart = &found["spec"]["template"]["metadata"]["annotations"][RESTARTED_AT];
            if *name == "restartable" && restart.is_string() {
                reset["spec"]["template"]["metadata"]["annotations"][RESTARTED_AT] = restart.clone();
            }
            // After a conflict, the next pass does it.
            _ = world.send(Request::json("PUT", world.path(DEPLOYMENT, name), &reset)).await;
            rolled.push(reset["spec"]["template"] != wanted["spec"]["template"]);
        }
        rolled
    };
    let patches = || {
        operators
            .map(|(name, _)| world.writes().iter().filter(|it| it.contains(&format!("deployments/{name} "))).count())
    };
    install(&world);
    let _host = world.host().await;
    becomes!(world.names(CONFIG_MAP).await.len(), 5);
    assert_eq!(patches(), [0; 4]);

    world.set("c", "second").await;
    becomes!((operate().await, reasons(&world, "strict").await.len()), (vec![true, true, true, false], 3));
    settles!(world, (operate().await, patches()), (vec![true, true, true, false], [1, 1, 2, 2]));
    assert_eq!(reasons(&world, "strict").await, ["ReloadRetried", "ReloadReverted", "Reloaded"]);
}

#[tokio::test]
async fn the_placeholders_of_a_pull_target_roll_nothing_and_a_change_of_its_source_rolls_once() {
    let world = World::new().await;
    let Some(shell) = Shell::new(&world, &["kubectl"]) else { return };
    let source = world.create(SECRET, "source", annotated(replicator::PREFIX, &CONSENT, tls("Zmlyc3Q="))).await;
    let workload = annotated("secret.reloader.stakater.com", &[("reload", "tls")], deployment("web"));
    world.create(DEPLOYMENT, "web", workload).await;
    shell.write("tls.yaml", target("tls", &format!("{}/source", world.namespace), tls("")));
    let apply = format!("kubectl apply -n {} -f tls.yaml", world.namespace);
    let replicate = async || {
        world.deployed("replicator", json!({"namespaces": [world.namespace]}));
        eventually!(is_filled(&world, "tls", &source["data"]).await);
    };
    let host = world.host().await;
    shell.run(&apply).await;
    replicate().await;
    install(&world);
    becomes!(recorded(&world, DEPLOYMENT, "web").await.len(), 1);

    // Without the replicator, the reloader is sure to see the placeholders.
    world.remove("replicator");
    becomes!(host.plugins().await.len(), 1);
    let (first, runs) = (template(&world, "web").await, host.metric("reconcile_total", "plugin=\"reloader\"").await);
    shell.run(&apply).await;
    eventually!(host.metric("reconcile_total", "plugin=\"reloader\"").await > runs);
    assert_eq!(world.get(SECRET, "tls").await["data"], tls("")["data"]);
    let runs = host.metric("reconcile_total", "plugin=\"reloader\"").await;
    shell.run(&apply.replace("apply", "replace")).await;
    eventually!(host.metric("reconcile_total", "plugin=\"reloader\"").await > runs);
    replicate().await;
    settles!(world, template(&world, "web").await, first);

    world.patch(SECRET, "source", tls("c2Vjb25k")).await;
    settles!(world, reasons(&world, "web").await, ["Reloaded"]);
}

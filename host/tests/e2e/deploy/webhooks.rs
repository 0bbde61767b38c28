//! Webhooks as the chart installs them: behind a Service's cluster IP, and with only the chart's and `add`'s rights.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use oarlock_core::write::Request;

use super::{NAMESPACE, *};
use crate::webhooks::cronjob;

const CONFIGURATION: &str = "oarlock-system.oarlock.dev";

const REQUESTS: usize = 10_000;

/// Installs the chart, and takes the Service's cluster IP. Other tests' clusters have addresses from the same range.
async fn install(world: &World, shell: &Shell) -> KubeProxy {
    shell.run(&format!("kubectl apply -f $CHECKOUT/deploy/namespace.yaml; {INSTALL} --set replicas=2")).await;
    let service = world.within(NAMESPACE).get(SERVICE, "oarlock-webhooks").await["spec"].take();
    KubeProxy::start(&format!("{}:{}", text(&service["clusterIP"]), service["ports"][0]["port"]))
}

async fn join(world: &World, shell: &Shell, service: &KubeProxy, name: &str) -> Host {
    let (ready, pod) = (service.ready_pods(), start_pod(world, shell, name).await);
    service.add(&pod);
    becomes!(service.ready_pods(), ready + 1);
    pod
}

async fn configurations(world: &World) -> usize {
    world.list(MUTATING).await.len() + world.list(VALIDATING).await.len()
}

/// One request, which passes the mutation and the validation. One in ten is at v2, and so is converted too.
async fn request(world: &World, number: usize) {
    let (kind, schedule) =
        if number.is_multiple_of(10) { (CRONJOB_V2, json!({"month": "6"})) } else { (CRONJOB, json!("@yearly")) };
    let mut body = cronjob(schedule);
    (body["apiVersion"], body["kind"], body["metadata"]) =
        (json!(kind.api_version), json!(kind.name), json!({"name": format!("n{number}")}));
    let create = Request::json("POST", world.path(kind, ""), &body);
    let stored = world.send(if number.is_multiple_of(100) { create } else { create.dry_run() }).await;
    assert_eq!(stored.unwrap()["spec"]["concurrencyPolicy"], "Allow");
}

#[tokio::test(flavor = "multi_thread")]
async fn ten_thousand_requests_across_a_swap_a_rotation_and_a_rolling_update_see_no_error() {
    let world = World::alone().await;
    let Some(shell) = Shell::new(&world, &["helm", "kubectl"]) else { return };
    let service = install(&world, &shell).await;
    let mut pods = vec![join(&world, &shell, &service, "a").await, join(&world, &shell, &service, "b").await];
    let ship = async |number| {
        shell.write("cronjob.wasm", respun(module("cronjob"), number));
        shell
            .run("oarlock add cronjob.wasm --cluster; kubectl wait --for=condition=Ready plugin/cronjob --timeout 3m")
            .await;
    };
    ship(1).await;
    shell.run("kubectl apply -f $CHECKOUT/examples/cronjob/samples/v2.yaml").await;
    let read = shell.run("kubectl get cronjobs.v1.examples.oarlock.dev weekday-mornings -o jsonpath='{.spec.schedule} {.spec.suspend}'").await;
    assert_eq!(read, "30 6 * * MON-FRI false");
    let refused =
        shell.fail("sed 's/\"30\"/\"61\"/' $CHECKOUT/examples/cronjob/samples/v2.yaml | kubectl apply -f -").await;
    assert!(refused.contains("The CronJob \"weekday-mornings\" is invalid: spec.schedule: "), "{refused}");

    let (sent, is_done) = (AtomicUsize::new(0), AtomicBool::new(false));
    let client = async || {
        while !is_done.load(Ordering::Relaxed) || sent.load(Ordering::Relaxed) < REQUESTS {
            request(&world, sent.fetch_add(1, Ordering::Relaxed)).await;
        }
    };
    let changes = async {
        ship(2).await;
        for pod in &pods {
            becomes!(pod.plugin("cronjob").await["digest"].take(), digest(&respun(module("cronjob"), 2)));
        }
        let bundle = async || {
            world.get(CRD, &CRONJOB.crd_name()).await["spec"]["conversion"]["webhook"]["clientConfig"]["caBundle"]
                .take()
        };
        let first = bundle().await;
        world.within(NAMESPACE).delete(SECRET, "oarlock-webhooks").await;
        eventually!(pods.iter().all(|pod| !pod.said("a certificate of the new authority").is_empty()));
        eventually!(text(&bundle().await).len() < text(&first).len() * 3 / 2);
        assert_ne!(bundle().await, first);
        for name in ["c", "d"] {
            pods.push(join(&world, &shell, &service, name).await);
            pods.remove(0).stop().await;
        }
        is_done.store(true, Ordering::Relaxed);
    };
    tokio::join!(changes, futures::future::join_all([(); 4].map(|()| client())));
    assert_eq!(world.list(CRONJOB_V2).await.len(), sent.into_inner().div_ceil(100));

    shell.run("kubectl delete plugin cronjob").await;
    stays_a_while!(configurations(&world).await, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn with_every_replica_down_the_host_can_come_back_and_an_uninstall_leaves_no_configuration() {
    let world = World::alone().await;
    let Some(shell) = Shell::new(&world, &["helm", "kubectl"]) else { return };
    if !World::can(world.plane().programs.controller_manager.is_some(), "a garbage collector") {
        return;
    }
    let (service, system) = (install(&world, &shell).await, world.within(NAMESPACE));
    let can = async |what: &str| {
        shell.try_run(&format!("kubectl auth can-i {what} --as system:serviceaccount:oarlock-system:oarlock")).await.0
    };
    assert!(!can(&format!("patch {}/{CONFIGURATION}", VALIDATING.plural)).await);
    let mut pod = join(&world, &shell, &service, "a").await;
    let mut spec = crate::webhooks::validating(POD);
    (spec["namespaces"], spec["grants"], spec["webhooks"][0]["failurePolicy"]) =
        (Value::Null, Value::Null, "Fail".into());
    shell.write("guard.yaml", world.manifest("guard", &spec));
    shell.write("guard.wasm", module("puppet"));
    let said = shell
        .run("oarlock add guard.wasm --cluster; kubectl wait --for=condition=Ready plugin/guard --timeout 3m")
        .await;
    assert!(
        said.contains("a webhook that validates Pod (v1), on create and update; a failure blocks the request"),
        "{said}"
    );
    for beyond in [
        format!("patch {}/other", VALIDATING.plural),
        format!("list {}", VALIDATING.plural),
        format!("patch {}/{CONFIGURATION}", MUTATING.plural),
        "get crd/plugins.oarlock.dev".into(),
    ] {
        assert!(!can(&beyond).await, "{beyond}");
    }

    pod.signal(rustix::process::Signal::KILL);
    let template = system.get(DEPLOYMENT, "oarlock").await["spec"]["template"].take();
    eventually!(try_pod(&world, &template).await.is_err_and(|error| error.contains("failed calling webhook")));
    try_pod(&system, &template).await.unwrap();
    system.touch(LEASE, "oarlock-webhooks").await;
    world.touch(PLUGIN, "guard").await;
    becomes!(service.ready_pods(), 0);
    let _pod = join(&world, &shell, &service, "b").await;
    try_pod(&world, &template).await.unwrap();

    // The plugin's role stays, and so for a while does the pod's right to make the configuration again.
    shell.run("kubectl delete clusterrole oarlock-system.oarlock.dev").await;
    stays_a_while!(configurations(&world).await, 0);
    shell.run("helm upgrade oarlock $CHECKOUT/deploy/chart -n oarlock-system").await;
    becomes!(configurations(&world).await, 1);
    shell.run("helm uninstall oarlock -n oarlock-system").await;
    stays_a_while!(configurations(&world).await, 0);
    try_pod(&world, &template).await.unwrap();
    assert!(world.has(PLUGIN, "guard").await);
}

async fn try_pod(api: &Api, template: &Value) -> Result<Value, String> {
    api.try_create(POD, &format!("p{}", fastrand::u32(..)), template.clone()).await.map_err(|error| error.message)
}

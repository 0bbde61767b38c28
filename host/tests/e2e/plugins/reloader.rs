use super::*;

pub const SEEN: &str = "reloader.oarlock.dev/seen";
const WORKLOADS: [Kind; 3] =
    [DEPLOYMENT, kind("apps/v1", "StatefulSet", "statefulsets"), kind("apps/v1", "DaemonSet", "daemonsets")];

pub async fn rollout(api: &Api, kind: Kind, name: &str) -> Value {
    api.get(kind, name).await["spec"]["template"]["metadata"]["annotations"]["reloader.oarlock.dev/rollout"].take()
}

/// How many rollouts of each workload have been reported.
async fn rollouts(world: &World) -> [usize; 3] {
    let events = world.list(EVENT).await;
    WORKLOADS.map(|kind| {
        events.iter().filter(|event| event["reason"] == "Reloaded" && event["regarding"]["kind"] == kind.name).count()
    })
}

async fn marks(world: &World) -> Vec<Value> {
    futures::future::join_all(WORKLOADS.map(|kind| rollout(world, kind, "web"))).await
}

async fn have_seen(world: &World, count: usize) -> bool {
    let all = futures::future::join_all(WORKLOADS.map(|kind| world.get(kind, "web"))).await;
    all.iter().all(|workload| text(&workload["metadata"]["annotations"][SEEN]).matches('/').count() == count)
}

#[tokio::test]
async fn one_change_makes_one_rollout_and_nothing_else_makes_any() {
    let world = World::new().await;
    let mut workload = annotated("reloader.stakater.com", &[("auto", "true")], deployment("web"));
    workload["spec"]["template"]["spec"]["containers"][0]["envFrom"] =
        json!([{"secretRef": {"name": "s"}}, {"configMapRef": {"name": "c"}}]);
    world.create(SECRET, "s", json!({"stringData": {"v": "hunter2-first"}})).await;
    for kind in WORKLOADS {
        workload["spec"]["serviceName"] = json!((kind.name == "StatefulSet").then_some("web"));
        world.create(kind, "web", workload.clone()).await;
    }
    world.deployed("reloader", json!({"namespaces": [world.namespace]}));
    let mut host = world.host().await;
    eventually!(have_seen(&world, 1).await);
    world.set("c", "late").await;
    eventually!(have_seen(&world, 2).await);
    let writes = world.writes().len();
    world.touch(SECRET, "s").await;
    world.write("reloader.wasm", respun(module("reloader"), 1));
    becomes!(host.said("swapped in").len(), 1);
    settles!((world.writes().len(), marks(&world).await), (writes, vec![Value::Null; 3]));

    world.set("c", "changed").await;
    settles!(rollouts(&world).await, [1; 3]);
    let (first, log) = (marks(&world).await, host.process.log());
    host.stop().await;
    world.patch(SECRET, "s", json!({"stringData": {"v": "hunter2-second"}})).await;
    let host = world.launch().after("export RUST_LOG=debug").leading().await;
    settles!((rollouts(&world).await, world.writes().len()), ([2; 3], writes + 12));
    let second = marks(&world).await;
    assert!(first.iter().zip(&second).all(|(first, second)| first.is_string() && first != second));

    // The same Secret in another namespace has another digest, so none can be worked out from the value.
    let twin = world.another("twin").await;
    twin.create(SECRET, "s", json!({"stringData": {"v": "hunter2-second"}})).await;
    twin.create(DEPLOYMENT, "web", workload).await;
    world.deployed("reloader", json!({"namespaces": [world.namespace, twin.namespace]}));
    let digest_in = async |api: &Api| {
        let seen = api.get(DEPLOYMENT, "web").await["metadata"]["annotations"][SEEN].take();
        text(&serde_json::from_str::<Value>(text(&seen)).unwrap_or_default()["Secret/s"])
            .split(':')
            .nth(1)
            .map(str::to_owned)
    };
    eventually!(digest_in(&twin).await.is_some());
    assert_ne!(digest_in(&twin).await, digest_in(&world).await);
    let log = format!("{log}{}{}", host.process.log(), json!([world.list(EVENT).await, world.list(DEPLOYMENT).await]));
    assert!(!log.contains("hunter2") && !log.contains("aHVudGVyMi"));

    for kind in WORKLOADS {
        world.patch(kind, "web", json!({"metadata": {"annotations": {"reloader.stakater.com/auto": null}}})).await;
    }
    eventually!(have_seen(&world, 0).await);
    world.set("c", "unheeded").await;
    settles!(marks(&world).await, second);
}

//! A project that kubebuilder has generated, from `oarlock init` to its reconciled sample. It is one test, because its
//! module takes minutes to compile.

use std::process::Command;

use oarlock::dev::control_plane::Process;

use crate::harness::*;

const MEMCACHED: Kind = kind("cache.example.com/v1", "Memcached", "memcacheds");
const LIMIT_RANGE: Kind = kind("v1", "LimitRange", "limitranges");

/// Returns the spec that `init` wrote.
async fn build(world: &World) -> Value {
    let (source, project) = (in_checkout("target/go-project"), world.folder.path().join("project"));
    assert!(Command::new("cp").arg("-R").args([&source, &project]).status().unwrap().success());
    for command in ["init", "build"] {
        let folder = project.clone();
        let (is_ok, said) = tokio::task::spawn_blocking(move || oarlock(&folder, None, &[command])).await.unwrap();
        assert!(is_ok, "{said}");
    }
    let changes = Command::new("diff").args(["-rq", "-x", "bin"]).args([&source, &project]).output().unwrap().stdout;
    let changes = String::from_utf8(changes).unwrap();
    let added: Vec<_> = changes.lines().map(|line| line.rsplit(": ").next().unwrap()).collect();
    assert_eq!(added, ["oarlock", "memcached.wasm", "memcached.yaml"], "{changes}");

    let read = |path| serde_saphyr::from_str::<Value>(&std::fs::read_to_string(project.join(path)).unwrap()).unwrap();
    world.install(&read("config/crd/bases/cache.example.com_memcacheds.yaml")).await;
    world.write("memcached.wasm", std::fs::read(project.join("memcached.wasm")).unwrap());
    read("memcached.yaml")["spec"].take()
}

async fn task(api: &Api, name: &str) {
    api.create(CONFIG_MAP, name, json!({"metadata": {"labels": {"task": name}}})).await;
}

async fn result(api: &Api, name: &str) -> String {
    eventually!(api.get(CONFIG_MAP, name).await["data"]["result"].is_string());
    text(&api.get(CONFIG_MAP, name).await["data"]["result"]).into()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_kubebuilder_project_runs_unchanged_and_sees_what_it_would_natively() {
    let native = in_checkout("target/test-modules/native-conformance");
    if !World::can(native.exists(), "Go, with which `make test` generates a project") {
        return;
    }
    let world = World::alone().await;
    let mut spec = build(&world).await;
    let service = Service::start("http", |request| answer(201, request.body().clone())).await;
    spec["config"]["env"] = json!({"MEMCACHED_IMAGE": "memcached:from-env", "URL": service.origin});
    spec["network"] = json!([{"origin": service.origin}]);
    world.configure("memcached", spec.clone());
    let elsewhere = world.another("native").await;
    for api in [&*world, &elsewhere] {
        api.create(CONFIG_MAP, "seed", json!({"data": {"colour": "red"}})).await;
        task(api, "calls").await;
    }
    let mut command = Command::new(native);
    command.arg(&elsewhere.namespace).env("KUBECONFIG", world.plane().kubeconfig());
    let _native = Process::start(&mut command, &world.folder.path().join("native.log")).unwrap();
    let host = world.launch().serving().with("--compile-timeout 30m").started().await;
    while host.ask("/readyz").await.0 != 200 {
        tokio::time::sleep(A_WHILE).await;
    }
    assert_eq!(host.error("memcached").await, "");

    let (own, natively) = (result(&world, "calls").await, result(&elsewhere, "calls").await);
    assert_eq!(own.lines().collect::<Vec<_>>(), natively.lines().collect::<Vec<_>>());
    assert!(own.contains("stale update: 409 Conflict") && own.contains("list by index: [[seed]]"), "{own}");
    the_sample_is_reconciled_repaired_and_finalized(&world).await;
    keys_run_as_the_watches_say(&world, &host).await;

    let limits = world.create(LIMIT_RANGE, "good", json!({})).await;
    assert_eq!(limits["metadata"]["labels"], json!({"operation": "CREATE"}));
    let error = world.try_create(LIMIT_RANGE, "bad", json!({})).await.unwrap_err();
    assert_eq!((error.code, error.detail("causes")[0]["field"].take()), (422, json!("metadata.name")));
    assert!(!host.said("Defaulting for Memcached").is_empty());

    task(&world, "fetch").await;
    assert_eq!(result(&world, "fetch").await, "201 Created 4 ping <nil>");

    let refusals = [
        ("runnable", "RunnableFunc would run in the background"),
        ("channel", "has the source *source.channel"),
        ("ungranted", "no role in config/rbac names Node"),
        ("metric", "keep tasks_total out of the registry"),
    ];
    for (also, refusal) in refusals {
        spec["config"]["env"]["ALSO"] = also.into();
        world.configure("memcached", spec.clone());
        eventually!(host.error("memcached").await.contains(refusal));
    }
    spec["config"]["args"] = json!(["--no-such-flag"]);
    world.configure("memcached", spec);
    eventually!(host.error("memcached").await.contains("flag provided but not defined: -no-such-flag"));
}

async fn the_sample_is_reconciled_repaired_and_finalized(world: &World) {
    world.create(MEMCACHED, "sample", json!({"spec": {"size": 2}})).await;
    becomes!(world.get(MEMCACHED, "sample").await["status"]["conditions"][0]["status"].clone(), "True");
    let pod = world.get(DEPLOYMENT, "sample").await["spec"]["template"]["spec"].take();
    assert_eq!(pod["containers"][0]["image"], "memcached:from-env");
    world.patch(DEPLOYMENT, "sample", json!({"spec": {"replicas": 5}})).await;
    becomes!(world.get(DEPLOYMENT, "sample").await["spec"]["replicas"].take(), 2);
    let (_, said) = oarlock(&world.plugins(), Some(&world.plane().kubeconfig()), &["diff", "memcached.yaml"]);
    assert!(said.contains("2 keys"), "{said}");
    world.delete(MEMCACHED, "sample").await;
    eventually!(!world.has(MEMCACHED, "sample").await);
    eventually!(world.notes().await.iter().any(|note| note.contains("is being deleted")));
}

async fn keys_run_as_the_watches_say(world: &World, host: &Host) {
    world.create(CONFIG_MAP, "filtered", json!({})).await;
    for name in ["stop", "panic", "count"] {
        task(world, name).await;
    }
    assert_eq!(result(world, "count").await, "counted");
    eventually!(host.metric("reconcile_total", r#"controller="conformance-tasks",result="stalled""#).await == 1);
    eventually!(
        host.said("assignment to entry in nil map").iter().any(|line| line.contains("conformance/operator.go:"))
    );
    assert!(world.get(CONFIG_MAP, "filtered").await["data"].is_null());
    world.create(CONFIG_MAP, "late", json!({})).await;
    let labels = json!({"wakes": "filtered", "later": "late"});
    world.create(SECRET, "alarm", json!({"metadata": {"labels": labels}, "stringData": {"v": "hunter2"}})).await;
    assert_eq!([result(world, "filtered").await, result(world, "late").await], ["woken"; 2]);
    assert!(host.said("waking later")[0].contains("[secret]"), "{:?}", host.said("waking later"));
    world.delete(CONFIG_MAP, "panic").await;
}

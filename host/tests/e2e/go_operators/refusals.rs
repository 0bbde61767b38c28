//! What a module can't have.

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn what_cannot_work_is_refused_at_load_by_name_and_with_the_cure() {
    let Some(world) = world().await else { return };
    let mut spec = add(&world, "memcached", &json!({}));
    let host = world.launch().serving().leading().await;
    let refusals = [
        ("runnable", r#"oarlock.Forgo("example.com/memcached/internal/conformance.Setup.func"#),
        ("channel", r#"oarlock.Forgo("Conformance_Tasks/source.channel")"#),
        ("ungranted", "no role in config/rbac names Node"),
        ("metric", "the metric task_quantiles is no plain counter"),
        ("goroutine", "conformance.Setup starts a goroutine in the setup"),
        ("exit", "exit status 3 after: no settings: file does not exist"),
    ];
    for (also, refusal) in refusals {
        spec["config"]["env"]["ALSO"] = also.into();
        world.configure("memcached", spec.clone());
        let mut patience = Patience::new();
        while !host.error("memcached").await.contains(refusal) {
            patience.wait(refusal, &host.error("memcached").await).await;
        }
    }
    spec["config"]["args"] = json!(["--no-such-flag"]);
    world.configure("memcached", spec);
    eventually!(host.error("memcached").await.contains("flag provided but not defined: -no-such-flag"));

    // Its entry point forgoes that metric.
    let mut spec = add_older(&world, &world);
    spec["config"]["env"]["ALSO"] = "metric".into();
    world.remove("memcached");
    world.configure("older", spec);
    task(&world, "works", "other", json!({})).await;
    assert_eq!(result(&world, "works").await, "woken");
}

#[tokio::test(flavor = "multi_thread")]
async fn another_release_of_controller_runtime_is_named() {
    if !World::can(generated("generated").exists(), "Go") {
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let module = "module example.com/old\ngo 1.26\nrequire sigs.k8s.io/controller-runtime v0.19.0\nreplace sigs.k8s.io/controller-runtime => ./fork\n";
    std::fs::create_dir(folder.path().join("fork")).unwrap();
    std::fs::write(folder.path().join("fork/go.mod"), "module sigs.k8s.io/controller-runtime\n").unwrap();
    std::fs::write(folder.path().join("go.mod"), module).unwrap();
    let (is_ok, said) = oarlock(folder.path(), None, &["init"]);
    assert!(!is_ok && said.contains("controller-runtime v0.19.0, and oarlock supports v0.24 and v0.25"), "{said}");
}

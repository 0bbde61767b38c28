//! From the native manager to the module, and back.

use rustix::process::Signal;

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_module_and_its_native_manager_take_turns_and_nothing_is_rolled() {
    let Some(world) = world().await else { return };
    let home = world.within("memcached-system");
    world.create(NAMESPACE, &home.namespace, json!({})).await;
    let start_native = || native(&world, "memcached", &world, &["--leader-elect", "--health-probe-bind-address=0"]);
    let mut manager = start_native();
    world.create(MEMCACHED, "sample", json!({"spec": {"size": 2}})).await;
    becomes!(world.get(MEMCACHED, "sample").await["status"]["conditions"][0]["status"].clone(), "True");
    let children = async || {
        let deployment = world.get(DEPLOYMENT, "sample").await;
        let managers = items(&world.get(MEMCACHED, "sample").await["metadata"]["managedFields"]).len();
        (deployment["metadata"]["uid"].clone(), deployment["spec"]["template"].clone(), managers)
    };
    let before = children().await;
    let scales_to = async |size: u32| {
        world.patch(DEPLOYMENT, "sample", json!({"spec": {"replicas": size}})).await;
        becomes!(world.get(DEPLOYMENT, "sample").await["spec"]["replicas"].take(), 2);
    };

    let spec = add(&world, "memcached", &json!({"config": {"env": {"ENABLE_WEBHOOKS": "false"}}}));
    let holder = async || home.get(LEASE, text(&spec["nativeLease"]["name"])).await["spec"]["holderIdentity"].take();
    let host = world.launch().brisk().ready().await;
    eventually!(!host.said("waiting for the native operator to stop").is_empty());
    scales_to(3).await;
    assert_eq!(host.reconciles().await, 0);

    manager.signal(Signal::TERM);
    eventually!(host.reconciles().await > 0);
    assert!(manager.exit_status().is_some());
    scales_to(4).await;
    assert_eq!(children().await, before);

    let mut manager = start_native();
    eventually!(manager.log().to_lowercase().contains("attempting to acquire"));
    // Longer than the Lease lasts.
    for _ in 0..3 {
        tokio::time::sleep(std::time::Duration::from_secs(2)).await;
        scales_to(5).await;
    }
    assert!(text(&holder().await).starts_with("oarlock/") && !manager.log().contains("Starting workers"));
    world.remove("memcached");
    eventually!(manager.log().contains("Starting workers"));
    assert!(host.leads().await.is_empty());
    scales_to(6).await;
    assert_eq!(children().await, before);
    manager.check_running().unwrap();
}

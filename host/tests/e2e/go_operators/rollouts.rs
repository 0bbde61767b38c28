//! Rollouts of a module that maps its own events.

use super::*;

const TASKS: usize = 10;

/// Has every task run again. Returns how many then give `expected`.
async fn count(world: &World, expected: &str) -> usize {
    let mut count = 0;
    for name in (0..TASKS).map(|number| format!("t{number}")) {
        world.patch(CONFIG_MAP, &name, json!({"data": {"result": null, "name": "VERSION"}})).await;
        count += usize::from(result(world, &name).await == expected);
    }
    count
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_move_in_steps_and_go_back_when_the_new_version_fails_at_their_next_work() {
    let Some(world) = world().await else { return };
    let service = Service::start("http", |_| answer(200, "")).await;
    let first = json!({"config": {"env": {"VERSION": "old"}}, "network": [{"origin": service.origin}]});
    let mut spec = add(&world, "memcached", &first);
    let host = world.launch().serving().leading().await;
    for number in 0..TASKS {
        task(&world, &format!("t{number}"), "env", json!({"name": "VERSION"})).await;
    }
    assert_eq!(count(&world, "old").await, TASKS);
    let is_paused = async || host.plugin("memcached").await["rollout"]["paused"] == true;
    let promote = format!("rollout promote memcached --namespace {}", world.system().namespace);

    let steps = json!([{"percent": 50, "pause": "manual"}, {"percent": 100, "pause": "manual"}]);
    json_patch::merge(
        &mut spec,
        &json!({"config": {"env": {"VERSION": "new"}}, "network": null, "rollout": {"steps": steps}}),
    );
    world.configure("memcached", spec);
    eventually!(is_paused().await);
    assert_eq!(count(&world, "new").await, TASKS / 2);
    command(&world, &promote).await;
    becomes!(count(&world, "new").await, TASKS);

    // Only the old version may reach the service.
    task(&world, "fetch", "fetch", json!({"url": service.origin})).await;
    eventually!(host.error("memcached").await.contains("was rolled back"));
    assert!(result(&world, "fetch").await.starts_with("200"));
    assert_eq!(count(&world, "old").await, TASKS);

    command(&world, &promote).await;
    command(&world, &format!("{promote} --full")).await;
    becomes!(count(&world, "new").await, TASKS);
}

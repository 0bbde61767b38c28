//! `spec.rollout`, the commands, and restarts.

use rustix::process::Signal;

use super::*;

#[tokio::test]
async fn a_paused_rollout_keeps_its_keys_through_a_failover_and_a_restart() {
    let world = World::new().await;
    let far = world.another("far").await;
    far.script("canary", json!([])).await;
    let in_both = |spec| with(spec, "namespaces", json!([world.namespace, far.namespace]));
    let mut first = running(&world, 40, in_both(good("old"))).await;
    let mut second = world.launch().ready().await;
    assert!(rollout(&world, "promote").await.contains("no rollout of \"puppet\" is under way"));

    let steps = json!([{"namespaces": [far.namespace], "pause": "manual"}, {"percent": 25, "pause": "manual"}]);
    ship_with_module(&world, with(in_both(good("new")), "rollout", json!({"steps": steps})), 2);
    settles!(world, is_paused(&first).await && is_paused(&second).await, true);
    assert_eq!(ran([&first], "new"), ["canary".to_owned()].into());
    let status = oarlock(world.folder.path(), None, &["status", "--admin-address", &second.admin]).1;
    assert!(status.contains("1 of 41 keys run on this version, in step 1 of 3; it is paused until"), "{status}");
    assert_eq!(second.metric("rollout_keys_left", "").await, 40);

    assert!(rollout(&world, "promote").await.contains("goes on to its next step"));
    settles!(world, is_paused(&first).await && ran([&first], "new").len() > 1, true);
    let moved = ran([&first], "new");
    assert!([11, 12].contains(&moved.len()), "{moved:?}");
    let assert_resumes = async |host: &Host| {
        settles!(world, ran([host], "old").len() + ran([host], "new").len(), 41);
        assert!(ran([host], "new") == moved && is_paused(host).await);
    };
    first.signal(Signal::KILL);
    assert_resumes(&second).await;
    second.stop().await;
    let third = world.host().await;
    assert_resumes(&third).await;

    rollout(&world, "promote").await;
    settles!(world, ran([&third], "new").len(), 41);
    assert_eq!(third.plugin("puppet").await["digest"], digest(&respun(module("puppet"), 2)));
}

#[tokio::test]
async fn an_abort_or_a_newer_version_takes_the_keys_back() {
    let world = World::new().await;
    let host = running(&world, 10, good("old")).await;
    let tags = || (0..10).map(|number| text(&last_tag(&host, &format!("s{number}"))).to_owned()).collect::<Vec<_>>();
    let count = |tag: &str| tags().iter().filter(|own| *own == tag).count();
    world.configure("puppet", pausing_at(good("new"), 50));
    settles!(world, (is_paused(&host).await, count("new")), (true, 5));
    assert!(rollout(&world, "abort").await.contains("go back to the old version"));
    assert!(rolled_back(&host).await.contains("its rollout was aborted"));
    settles!(world, count("old"), 10);

    rollout(&world, "promote").await;
    settles!(world, (is_paused(&host).await, count("new")), (true, 5));
    world.configure("puppet", pausing_at(good("new"), 70));
    settles!(world, (is_paused(&host).await, count("new")), (true, 7));
    world.configure("puppet", pausing_at(good("newer"), 20));
    settles!(world, (count("newer"), count("old")), (2, 8));
    world.configure("puppet", good("old"));
    settles!(world, (count("old"), host.plugin("puppet").await["rollout"].take()), (10, Value::Null));

    let shipped_at = std::time::Instant::now();
    world.configure("puppet", with(good("timed"), "rollout", json!({"steps": [{"percent": 10, "pause": "1s"}]})));
    becomes!(count("timed"), 10);
    assert!(shipped_at.elapsed().as_secs() >= 1 && host.said("it is paused until 20").len() <= 1);
    world.configure("puppet", with(good("long"), "rollout", json!({"steps": [{"percent": 10, "pause": "1h"}]})));
    eventually!(host.plugin("puppet").await["rollout"].to_string().contains("it is paused until 20"));
}

#[tokio::test]
async fn singletons_new_controllers_and_webhooks_move_last() {
    let world = World::alone().await;
    create_scripts(&world, 4, &[]).await;
    world.create(WIDGET, "widget", json!({})).await;
    let hooked = |tag: &str| {
        let mut spec = good(tag);
        spec["config"]["webhooks"] =
            json!([{"type": "validating", "kind": SECRET, "steps": [{"do": "warn", "text": tag}]}]);
        with(spec, "webhooks", json!([{"resource": "secrets", "types": ["validating"]}]))
    };
    let alone = |tag: &str| json!({"config": {"tag": tag, "singleton": true}});
    world.plugin("puppet", "puppet", hooked("old"));
    world.plugin("alone", "puppet", alone("old-singleton"));
    let host = world.launch().serving().leading().await;
    let warnings = async || {
        let body = json!({"metadata": {"name": "trial"}});
        let request = oarlock_core::write::Request::json("POST", world.path(SECRET, ""), &body).dry_run();
        world.cluster.send_with_warnings(request).await.unwrap().1
    };
    becomes!(warnings().await, ["old"]);

    let mut new = pausing_at(hooked("new"), 100);
    new["config"]["second"] = json!(WIDGET);
    world.configure("puppet", new);
    world.configure("alone", pausing_at(alone("new-singleton"), 100));
    settles!(world, is_paused(&host).await && host.plugin("alone").await["rollout"]["paused"] == true, true);
    assert_eq!(
        (ran([&host], "new").len(), ran([&host], "new-singleton").len(), warnings().await),
        (4, 0, vec!["old".into()])
    );

    rollout(&world, "promote").await;
    world.oarlock_in(world.plugins(), &format!("rollout promote alone --namespace {}", world.system().namespace)).await;
    becomes!(warnings().await, ["new"]);
    becomes!((ran([&host], "new").contains("widget"), ran([&host], "new-singleton").len()), (true, 1));
}

#[tokio::test]
async fn the_old_version_keeps_what_only_it_needs_unless_that_is_taken_on_purpose() {
    let world = World::new().await;
    let reads = |tag: &str, kind: Kind| {
        let config = json!({"tag": tag, "uses": [uses(kind, "read")], "apply": [step("get", kind, "any", json!({}))]});
        json!({"config": config, "grants": [rule(SCRIPT, "*"), rule(kind, "*")]})
    };
    let mut host = running(&world, 4, reads("old", SECRET)).await;
    world.configure("puppet", pausing_at(reads("new", CONFIG_MAP), 0));
    settles!(world, is_paused(&host).await, true);
    host.stop().await;
    let host = world.host().await;
    settles!(world, ran([&host], "old").len(), 4);
    assert_eq!(host.last("s0"), json!([null]));

    let mut narrowed = pausing_at(reads("new", CONFIG_MAP), 0);
    narrowed["grants"][0]["resourceNames"] = json!(["s0"]);
    world.configure("puppet", narrowed);
    world.idle().await;
    let before = host.runs("s1").len();
    for name in ["s0", "s1"] {
        world.touch(SCRIPT, name).await;
    }
    world.idle().await;
    assert_eq!((last_tag(&host, "s0"), host.runs("s1").len()), (json!("old"), before));
}

#[tokio::test]
async fn a_right_that_was_taken_on_purpose_does_not_come_back_with_the_next_version() {
    let world = World::new().await;
    let reads_secrets = json!({"tag": "old", "uses": [uses(SECRET, "read")]});
    let mut host = running(&world, 2, json!({"config": reads_secrets})).await;
    let only_scripts = |config: Value| json!({"config": config, "grants": [rule(SCRIPT, "*")]});
    world.configure("puppet", only_scripts(reads_secrets));
    settles!(world, host.units().await[0]["state"].take(), "stopped");
    world.configure("puppet", only_scripts(json!({"unknown": true})));
    eventually!(host.error("puppet").await.contains("rejects this config"));
    settles!(world, host.units().await[0]["state"].take(), "stopped");
    host.stop().await;

    world.configure("puppet", pausing_at(only_scripts(json!({"tag": "new"})), 0));
    let host = world.launch().ready().await;
    settles!(world, (ran([&host], "new").len(), ran([&host], "old").len()), (2, 0));
}

#[tokio::test]
async fn a_new_leader_of_a_shard_that_has_finished_runs_the_keys_that_only_the_new_version_has() {
    let world = World::new().await;
    let widget = world.name_in_other_shard("s0", 2);
    create_scripts(&world, 1, &[]).await;
    world.create(WIDGET, &widget, json!({})).await;
    let writing = |tag: &str| with(version(tag, &json!([put("child", "$name", tag)])), "shards", json!(2));
    world.plugin("puppet", "puppet", writing("old"));
    let (mut first, proxy) = world.proxied_host().await;
    settles!(world, last_tag(&first, "s0"), "old");

    // This keeps the Script's shard from finishing.
    let _outage = proxy.rule(Requests::Writes("configmaps/s0"), Fault::Status(503));
    let mut new = with(writing("new"), "rollout", json!({"steps": []}));
    new["config"]["second"] = json!(WIDGET);
    world.configure("puppet", new);
    let is_done = |lease: &Value| {
        let record = serde_json::from_str::<Value>(text(&lease["metadata"]["annotations"]["oarlock.dev/rollout"]));
        record.is_ok_and(|record| record["phase"] == "done" && record["share"]["all"] == true)
    };
    eventually!(!first.runs(&widget).is_empty() && world.system().list(LEASE).await.iter().any(is_done));
    first.stop().await;

    let second = world.launch().through(&proxy).started().await;
    becomes!(last_tag(&second, &widget), "new");
    assert!(!second.plugin("puppet").await["rollout"].is_null());
}

#[tokio::test]
async fn a_manifest_that_is_refused_leaves_a_rollout_where_it_is() {
    let world = World::new().await;
    let host = running(&world, 10, good("old")).await;
    let timed = |pause: &str| with(good("new"), "rollout", json!({"steps": [{"percent": 30, "pause": pause}]}));
    world.configure("puppet", timed("manual"));
    settles!(world, (is_paused(&host).await, ran([&host], "new").len()), (true, 3));
    let moved = ran([&host], "new").pop_first().unwrap();
    let why = format!("why script/{moved} -n {} --admin-address {}", world.namespace, host.admin);
    assert!(world.oarlock_in(world.plugins(), &why).await.contains("has moved to the new version"));
    let runs = host.reconciles().await;
    world.configure("puppet", timed("1d"));
    eventually!(host.error("puppet").await.contains("is not a pause"));
    world.configure("puppet", timed("24h"));
    settles!(world, (is_paused(&host).await, host.reconciles().await), (true, runs));
}

#[tokio::test]
async fn a_watch_that_fails_at_a_restart_does_not_end_a_pause() {
    let world = World::new().await;
    let mut host = running(&world, 10, good("old")).await;
    world.configure("puppet", pausing_at(good("new"), 30));
    settles!(world, is_paused(&host).await, true);
    host.stop().await;
    let proxy = world.proxy().await;
    let outage = proxy.rule(Requests::Reads("scripts"), Fault::Status(403));
    let host = world.launch().through(&proxy).started().await;
    eventually!(host.error("puppet").await.contains("waiting for Script"));
    drop(outage);
    settles!(world, (is_paused(&host).await, ran([&host], "new").len(), ran([&host], "old").len()), (true, 3, 7));
}

#[tokio::test]
async fn a_replica_that_lacks_the_old_version_does_not_bring_back_one_that_was_rolled_back() {
    let world = World::new().await;
    let mut first = running(&world, 8, good("old")).await;
    let folder = world.folder.path().join("newer");
    std::fs::create_dir(&folder).unwrap();
    std::fs::write(folder.join("puppet.wasm"), module("puppet")).unwrap();
    std::fs::write(folder.join("puppet.yaml"), world.manifest("puppet", &panicking("broken"))).unwrap();
    let second = world.launch().brisk().on(folder).cold().ready().await;
    assert_eq!(second.said("no rollout, because the version before can't run").len(), 1);
    world.configure("puppet", panicking("broken"));
    rolled_back(&first).await;
    assert!(rolled_back(&second).await.contains("this host has no copy of it"));
    first.stop().await;
    stays_a_while!(second.said("broken has").len(), 0);
}

#[tokio::test]
async fn a_host_on_a_folder_starts_nothing_until_the_leases_say_what_ran_before() {
    let world = World::new().await;
    running(&world, 20, good("old")).await.stop().await;
    world.configure("puppet", panicking("broken"));
    let proxy = world.proxy().await;
    let outage = proxy.rule(Requests::Reads("leases"), Fault::Status(500));
    let host = world.launch().through(&proxy).started().await;
    eventually!(host.error("puppet").await.contains("the Leases that name it can't be read"));
    drop(outage);
    assert!(rolled_back(&host).await.contains("after it had reached 5 of 20 keys"));
}

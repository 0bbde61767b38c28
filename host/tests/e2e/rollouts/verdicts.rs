//! What is rolled back, and what is not.

use super::*;

const CLASSES: [(&str, &str); 3] =
    [("red", "leases/puppet-red"), ("green", "leases/puppet-green"), ("blue", "leases/puppet-blue")];

/// It writes its tag into each key's child. With a bug, it also leaves a lasting mark, and then panics on the names that
/// end in that. The log would not do, because it has a limit.
fn marking(tag: &str, bug: Option<&str>) -> Value {
    let mark = attempt(put("create", &format!("{tag}-$name"), "mark"));
    let bug = bug.map(|only| [mark, json!({"do": "panic", "text": format!("the bug of {tag}"), "only": only})]);
    let spec = version(tag, &[put("child", "$name", tag)].into_iter().chain(bug.into_iter().flatten()).collect());
    with(spec, "classes", json!(CLASSES.map(|(name, _)| json!({"name": name}))))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn of_a_thousand_keys_on_three_replicas_a_bad_version_reaches_few_and_a_good_one_all() {
    let world = World::new().await;
    let count = async |is_counted: &dyn Fn(&Value) -> bool| {
        world.list(CONFIG_MAP).await.iter().filter(|it| is_counted(it)).count()
    };
    let on = async |tag: &str| count(&|child| child["data"]["v"] == tag).await;
    create_scripts(&world, 1000, &CLASSES.map(|(name, _)| name)).await;
    world.plugin("puppet", "puppet-classes", marking("first", None));
    let (mut hosts, mut proxies) = (Vec::new(), Vec::new());
    // Each replica can take only one class's Lease.
    for (class, _) in CLASSES {
        let proxy = world.proxy().await;
        let others = CLASSES.iter().filter(|(other, _)| *other != class);
        let rules: Vec<_> = others.map(|(_, lease)| proxy.rule(Requests::Writes(lease), Fault::Status(503))).collect();
        hosts.push(world.launch().through(&proxy).ready().await);
        becomes!(hosts.last().unwrap().leads().await, [class]);
        proxies.push((proxy, rules));
    }
    settles!(world, on("first").await, 1000);

    for (tag, only, most) in [("broken", "", 50), ("flawed", "7", 499)] {
        world.configure("puppet", marking(tag, Some(only)));
        for host in &hosts {
            eventually!(host.error("puppet").await.contains(&format!("the bug of {tag}")));
            let message = rolled_back(host).await;
            assert!(message.contains(&format!("{only}: the module panicked")), "{message}");
        }
        settles!(world, on("first").await, 1000);
        let reached = count(&|mark| text(&mark["metadata"]["name"]).starts_with(tag)).await;
        eprintln!("{tag} reached {reached} keys");
        assert!((1..=most).contains(&reached));
    }

    let reconciles = async || futures::future::join_all(hosts.iter().map(Host::reconciles)).await.iter().sum::<u64>();
    let before = reconciles().await;
    world.configure("puppet", marking("second", None));
    settles!(world, on("second").await, 1000);
    assert_eq!(reconciles().await - before, 1000, "each key runs once, on the new version");
    for host in &hosts {
        assert_eq!(
            (host.error("puppet").await, host.plugin("puppet").await["rollout"].take()),
            (String::new(), Value::Null)
        );
    }
}

#[tokio::test]
async fn keys_that_were_failing_roll_nothing_back() {
    let world = World::new().await;
    let fail = json!([{"do": "fail", "text": "no", "only": "1"}, {"do": "stall", "text": "no", "only": "2"}]);
    let host = running(&world, 30, version("old", &fail)).await;
    world.configure("puppet", version("new", &fail));
    eventually!(ran([&host], "new").len() == 30 && host.plugin("puppet").await["rollout"].is_null());
    assert_eq!(host.error("puppet").await, "");
}

#[tokio::test]
async fn an_outage_holds_a_rollout_up_and_rolls_nothing_back() {
    let world = World::new().await;
    create_scripts(&world, 30, &[]).await;
    let needs =
        |tag: &str| version(tag, &json!([put("child", "dependency-$name", "$now"), put("child", "$name", tag)]));
    world.plugin("puppet", "puppet", needs("first"));
    let (host, proxy) = world.proxied_host().await;
    settles!(world, ran([&host], "first").len(), 30);
    let waits_for = async |error: &str| {
        eventually!(text(&host.plugin("puppet").await["rollout"]["message"]).contains(error));
        tokio::time::sleep(A_WHILE * 2).await;
        assert_eq!(
            (host.error("puppet").await, host.plugin("puppet").await["rollout"]["moved"].take()),
            (String::new(), json!(5))
        );
    };
    let is_in = async |tag: &str| world.list(CONFIG_MAP).await.iter().filter(|it| it["data"]["v"] == tag).count() == 30;

    // The old version has nothing to write, so only the new one notices this outage.
    let outage = proxy.rule(Requests::Writes("configmaps/s"), Fault::Status(503));
    world.configure("puppet", needs("second"));
    waits_for("not yet known whether this version is the cause").await;
    drop(outage);
    eventually!(is_in("second").await && host.plugin("puppet").await["rollout"].is_null());

    let outage = proxy.rule(Requests::Writes("configmaps/dependency"), Fault::Status(403));
    world.configure("puppet", needs("third"));
    waits_for("not yet known whether this version is the cause").await;
    drop(outage);
    eventually!(is_in("third").await);
    assert_eq!(host.said("rolled back"), [""; 0]);
}

#[tokio::test]
async fn a_key_that_fails_on_both_versions_runs_on_the_new_one_when_the_rollout_ends() {
    let world = World::new().await;
    create_scripts(&world, 8, &[]).await;
    let writing = |tag: &str| version(tag, &json!([put("child", "$name", "$now")]));
    world.plugin("puppet", "puppet", writing("old"));
    let (host, proxy) = world.proxied_host().await;
    settles!(world, ran([&host], "old").len(), 8);

    let _outage = proxy.rule(Requests::Writes("configmaps/s3"), Fault::Status(403));
    world.configure("puppet", writing("new"));
    eventually!(!host.said("rolled out").is_empty());
    world.idle().await;
    assert_eq!(last_tag(&host, "s3"), "new");
}

#[tokio::test]
async fn a_version_whose_keys_fight_is_rolled_back() {
    let world = World::new().await;
    let host = running(&world, 2, good("old")).await;
    // Without the pause, a machine that stalls between two writes would make the keys look settled.
    world
        .configure("puppet", pausing_at(version("new", &json!([get("shared"), put("apply", "shared", "$name")])), 100));
    assert!(rolled_back(&host).await.contains("does not settle"));
}

#[tokio::test]
async fn a_rolled_back_version_stays_out_through_a_restart_until_it_is_promoted() {
    let world = World::new().await;
    let mut host = running(&world, 8, good("old")).await;
    let needs_setting = version("new", &json!([step("merge", CONFIG_MAP, "setting", json!({"body": {}}))]));
    ship_with_module(&world, needs_setting, 1);
    assert!(rolled_back(&host).await.contains("after it had reached 5 of 8 keys"));
    host.stop().await;

    let host = world.host().await;
    rolled_back(&host).await;
    settles!(world, (ran([&host], "old").len(), ran([&host], "new").len()), (8, 0));
    assert_eq!(host.plugin("puppet").await["digest"], digest(&module("puppet")));
    assert!(rollout(&world, "promote").await.contains("is tried again"));
    eventually!(!ran([&host], "new").is_empty());
    rolled_back(&host).await;

    world.set("setting", "there").await;
    rollout(&world, "promote").await;
    becomes!(host.plugin("puppet").await["digest"].take(), digest(&respun(module("puppet"), 1)));
    assert_eq!(host.error("puppet").await, "");
}

#[tokio::test]
async fn a_version_that_fails_gets_all_keys_if_the_user_insists() {
    let world = World::new().await;
    let host = running(&world, 8, good("old")).await;
    let stalls = |tag: &str, only: &str| version(tag, &json!([{"do": "stall", "text": "stricter", "only": only}]));
    world.configure("puppet", stalls("strict", "3"));
    assert!(rolled_back(&host).await.contains("/s3: stricter"));
    assert!(rollout(&world, "promote --full").await.contains("takes all keys"));
    settles!(world, (0..8).all(|number| last_tag(&host, &format!("s{number}")) == "strict"), true);
    assert_eq!(host.error("puppet").await, "");

    world.configure("puppet", with(stalls("stricter", ""), "rollout", json!({"enabled": false})));
    settles!(world, ran([&host], "stricter").len(), 8);
    assert_eq!(
        (host.error("puppet").await, host.runs("s0").iter().filter(|run| run["tag"] == "stricter").count()),
        (String::new(), 1)
    );
}

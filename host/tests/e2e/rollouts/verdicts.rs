//! What is rolled back, and what is not.

use super::*;

const CLASSES: [(&str, &str); 3] =
    [("red", "leases/puppet-red"), ("green", "leases/puppet-green"), ("blue", "leases/puppet-blue")];

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn of_a_thousand_keys_on_three_replicas_a_bad_version_reaches_few_and_a_good_one_all() {
    let world = World::new().await;
    let classes = json!(CLASSES.map(|(name, _)| json!({"name": name})));
    let ship = |spec| world.configure("puppet", with(spec, "classes", classes.clone()));
    create_scripts(&world, 1000, &CLASSES.map(|(name, _)| name)).await;
    world.write("puppet.wasm", module("puppet-classes"));
    ship(good("first"));
    let (mut hosts, mut proxies) = (vec![world.launch().leading().await], Vec::new());
    eventually!(ran(&hosts, "first").len() == 1000);
    hosts.remove(0).stop().await;
    // Each replica can take only one class's Lease.
    for (class, _) in CLASSES {
        let proxy = world.proxy().await;
        let others = CLASSES.iter().filter(|(other, _)| *other != class);
        let rules: Vec<_> = others.map(|(_, lease)| proxy.rule(Requests::Writes(lease), Fault::Status(503))).collect();
        hosts.push(world.launch().through(&proxy).ready().await);
        becomes!(hosts.last().unwrap().leads().await, [class]);
        proxies.push((proxy, rules));
    }
    world.idle().await;
    let reached = |tag: &str| {
        hosts
            .iter()
            .flat_map(|host| host.said(&format!("{tag} has s")))
            .filter(|it| it.starts_with(tag))
            .collect::<BTreeSet<_>>()
    };

    for (tag, only, most) in [("broken", "", 50), ("flawed", "7", 499)] {
        ship(panicking(tag, only));
        eventually!(!reached(tag).is_empty());
        for host in &hosts {
            eventually!(host.error("puppet").await.contains(&format!("the bug of {tag}")));
            let message = rolled_back(host).await;
            assert!(message.contains(&format!("{only}: the module panicked")), "{message}");
        }
        world.idle().await;
        assert!(reached(tag).len() <= most, "{tag} reached {} keys", reached(tag).len());
        for name in reached(tag).iter().filter_map(|line| line.rsplit(' ').next()).take(20) {
            assert!(hosts.iter().any(|host| last_tag(host, name) == "first"), "{name} is not back");
        }
    }

    let runs = |tag: &str| hosts.iter().map(|host| host.said(&format!("\"tag\":\"{tag}\"")).len()).sum::<usize>();
    let before = runs("first");
    ship(good("second"));
    settles!(world, ran(&hosts, "second").len(), 1000);
    assert_eq!((runs("second"), runs("first")), (1000, before), "each key runs once, on the new version");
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
async fn a_version_whose_keys_fight_is_rolled_back() {
    let world = World::new().await;
    let host = running(&world, 2, good("old")).await;
    world.configure("puppet", version("new", &json!([get("shared"), put("apply", "shared", "$name")])));
    assert!(rolled_back(&host).await.contains("does not settle"));
}

#[tokio::test]
async fn a_rolled_back_version_stays_out_through_a_restart_until_it_is_promoted() {
    let world = World::new().await;
    let mut host = running(&world, 8, good("old")).await;
    let needs_setting = version("new", &json!([step("merge", CONFIG_MAP, "setting", json!({"body": {}}))]));
    world.write("puppet.wasm", respun(module("puppet"), 1));
    world.configure("puppet", needs_setting);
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

//! One unit's keys over several Leases.

use std::collections::BTreeSet;
use std::time::Duration;

use super::*;
use crate::shipping::{store, world_with_plugins};

/// Each Script has a child for each of these suffixes.
fn with_children(suffixes: &[&str], shards: u16) -> Value {
    let steps: Vec<Value> = suffixes.iter().map(|suffix| put("child", &format!("$name-{suffix}"), "x")).collect();
    json!({"config": {"uses": [uses(CONFIG_MAP, "children")], "apply": steps, "finalizer": true}, "shards": shards})
}

/// Waits until the Leases are held under the new number. Before that, as many old shards may happen to be working.
async fn until_split(world: &World, shards: u16) {
    let count = |lease: &Value| {
        let sharding = serde_json::from_str::<Value>(text(&lease["metadata"]["annotations"]["oarlock.dev/sharding"]));
        lease["spec"]["holderIdentity"].is_string().then(|| sharding.unwrap_or_default()["count"].as_u64().unwrap_or(1))
    };
    becomes!(
        world.unit_leases().await.iter().filter_map(count).collect::<Vec<_>>(),
        vec![u64::from(shards); shards.into()]
    );
}

async fn command(world: &World, line: &str) -> String {
    world.oarlock_in(world.plugins(), &format!("{line} --namespace {}", world.system().namespace)).await
}

#[tokio::test]
async fn one_replica_runs_every_key_of_any_number_of_shards_and_a_change_of_it_writes_nothing() {
    let world = World::new().await;
    world.plugin("puppet", "puppet", with_children(&["a"], 5));
    create_scripts(&world, 30).await;
    let host = [world.host().await];
    settles!(world, world.names(CONFIG_MAP).await.len(), 30);
    let writes = world.writes();
    for (round, shards) in [2, 1, 7].into_iter().enumerate() {
        world.configure("puppet", with_children(&["a"], shards));
        until_split(&world, shards).await;
        settles!(world, loads(&host).await, [usize::from(shards)]);
        assert_eq!(runs(&host).values().map(Vec::len).collect::<Vec<_>>(), [round + 2; 30]);
        let held = world.holds().await.into_iter().filter(|[_, holder, _]| !holder.is_null());
        assert_eq!(held.count(), usize::from(shards));
    }
    assert_eq!(world.writes(), writes);
    assert_eq!(host[0].complaints(), [Value::Null; 0]);
    world.delete(SCRIPT, "s3").await;
    eventually!(!world.has(SCRIPT, "s3").await);
}

#[tokio::test]
async fn a_class_has_its_own_number_and_a_singleton_runs_once() {
    let world = World::new().await;
    let classes = json!([{"name": "a"}, {"name": "b", "shards": 1}]);
    world.plugin("puppet", "puppet-classes", json!({"classes": classes, "shards": 3}));
    world.plugin("single", "puppet", json!({"config": {"singleton": true, "second": WIDGET}, "shards": 4}));
    world.plugin("wrong", "puppet", json!({"shards": 0}));
    world.plugin("quoted", "puppet", json!({"shards": "4"}));
    let host = world.host().await;
    settles!(world, host.leads().await, ["a", "a", "a", "b", "", "", "", ""]);
    assert_eq!(host.runs("").len(), 1);
    assert!(host.error("wrong").await.contains("spec.shards: 0 is out of range; choose 1 to 64"));
    assert!(host.error("quoted").await.contains("shards must be a whole number from 1 to 64, without quotes"));
    assert_eq!(host.metric("leader", "class=\"a\",shard=\"2\"").await, 1);
}

#[tokio::test]
async fn a_key_finds_an_object_of_another_shard_and_is_woken_by_it() {
    let world = World::new().await;
    let config = json!({"uses": [uses(SCRIPT, "read")], "apply": [step("get", SCRIPT, "s0", json!({}))]});
    world.plugin("puppet", "puppet", json!({"config": config, "shards": 6}));
    create_scripts(&world, 30).await;
    let hosts = [eager(&world).leading().await, eager(&world).ready().await, eager(&world).ready().await];
    settles!(world, loads(&hosts).await, [2, 2, 2]);
    world.patch(SCRIPT, "s0", json!({"spec": {"v": "new"}})).await;
    let woken = |host| runs([host]).values().filter(|runs| runs.last().unwrap()["results"][0]["v"] == "new").count();
    settles!(world, hosts.iter().map(woken).sum::<usize>(), 30);
    assert!(hosts.iter().all(|host| woken(host) > 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn no_key_runs_on_two_replicas_at_once_while_the_number_changes_and_the_replicas_disagree_on_it() {
    let world = World::new().await;
    let mark = |text: &str| json!({"do": "log", "text": format!("mark $name $now {text}")});
    let steps = json!([mark("1"), {"do": "sleep", "ms": 200}, mark("0"), {"do": "again"}]);
    let folders = ["one", "two"].map(|name| world.folder.path().join(name));
    let configure = |replica: usize, shards: u16| {
        let (folder, spec) = (&folders[replica], json!({"config": {"apply": steps}, "shards": shards}));
        std::fs::write(folder.join(".new"), world.manifest("puppet", &spec)).unwrap();
        std::fs::rename(folder.join(".new"), folder.join("puppet.yaml")).unwrap();
    };
    create_scripts(&world, 8).await;
    let mut hosts = Vec::new();
    for (replica, folder) in folders.iter().enumerate() {
        std::fs::create_dir(folder).unwrap();
        std::fs::write(folder.join("puppet.wasm"), module("puppet")).unwrap();
        configure(replica, 4);
        hosts.push(eager(&world).on(folder.clone()).ready().await);
    }
    let all_run_again = async || {
        let before = runs(&hosts);
        let has_run = |(name, runs): (&String, &Vec<Value>)| runs.len() > before.get(name).map_or(0, Vec::len) + 2;
        becomes!(runs(&hosts).iter().filter(|run| has_run(*run)).count(), 8);
    };
    becomes!(loads(&hosts).await, [2, 2]);
    for (first, shards) in [(0, 2), (1, 6), (0, 1), (1, 4)] {
        for replica in [first, 1 - first] {
            configure(replica, shards);
            becomes!(hosts[replica].units().await.len(), usize::from(shards));
            all_run_again().await;
        }
        becomes!(loads(&hosts).await.into_iter().max(), Some(usize::from(shards).div_ceil(2)));
        becomes!(world.unit_leases().await.len(), usize::from(shards));
    }

    // Neither is given the Leases of the other while they disagree.
    configure(0, 3);
    becomes!(hosts[0].units().await.len(), 3);
    all_run_again().await;
    eventually!([[3, 0], [0, 4]].contains(&loads(&hosts).await.try_into().unwrap()));
    let before = transitions(&world).await;
    tokio::time::sleep(A_WHILE * 3).await;
    assert_eq!(transitions(&world).await, before);
    let status = oarlock("/".as_ref(), None, &["status", "--admin-address", &hosts[1].admin]).1;
    assert!(status.contains("puppet: the replicas differ in shards (") && status.contains("3 on "), "{status}");

    let mut marks = BTreeSet::new();
    for (replica, host) in hosts.iter().enumerate() {
        for line in host.said("mark s") {
            let words: Vec<&str> = line.split(' ').collect();
            marks.insert((words[1].to_owned(), words[2].parse::<u128>().unwrap(), words[3] == "1", replica));
        }
    }
    let marks = Vec::from_iter(marks);
    // The end of a run always comes straight after its own start.
    assert_eq!(marks.windows(2).find(|pair| !pair[1].2 && (!pair[0].2 || pair[0].3 != pair[1].3)), None);
    assert!(marks.windows(2).any(|pair| pair[0].0 == pair[1].0 && pair[0].3 != pair[1].3), "no key has moved");
}

#[tokio::test]
async fn deletions_are_held_for_the_unit_as_a_whole_and_stay_held_when_the_number_changes() {
    let world = World::new().await;
    world.plugin("puppet", "puppet", with_children(&["a", "b"], 6));
    create_scripts(&world, 14).await;
    let hosts = [eager(&world).leading().await, eager(&world).ready().await];
    settles!(world, (world.names(CONFIG_MAP).await.len(), loads(&hosts).await), (28, vec![3, 3]));

    for shards in [6, 2, 1, 6] {
        world.configure("puppet", with_children(&["a"], shards));
        until_split(&world, shards).await;
        // Leases may still be handed over.
        becomes!(loads(&hosts).await.iter().sum::<usize>(), usize::from(shards));
        world.idle().await;
        eventually!(command(&world, "approve puppet --dry-run").await.starts_with("puppet: 14 of 28 ConfigMap\n"));
        assert_eq!(world.names(CONFIG_MAP).await.len(), 28);
        eventually!(ask(&world, &hosts[1], "status").await.contains("\npuppet: 14 deletions are held;"));
    }
    assert!(command(&world, "approve puppet").await.starts_with("puppet: "));
    becomes!(world.names(CONFIG_MAP).await.len(), 14);
}

#[tokio::test]
async fn a_plugins_status_shows_a_hold_throughout_a_change_of_the_number_and_undo_keeps_the_number() {
    let world = world_with_plugins().await;
    let module = store(&world, "puppet", &module("puppet")).await;
    let spec = |suffixes, shards| {
        let mut manifest: Value =
            serde_json::from_str(&world.manifest("puppet", &with_children(suffixes, shards))).unwrap();
        manifest["spec"]["module"] = module.clone();
        json!({"spec": manifest["spec"]})
    };
    let condition = async |name: &str| {
        let conditions = world.get(PLUGIN, "puppet").await["status"]["conditions"].take();
        conditions.as_array().into_iter().flatten().find(|it| it["type"] == name).cloned().unwrap_or_default()
    };
    create_scripts(&world, 14).await;
    world.create(PLUGIN, "puppet", spec(&["a", "b"], 4)).await;
    let proxy = world.proxy().await;
    let _host = world.launch().through(&proxy).on_resources().brisk().leading().await;
    settles!(world, world.names(CONFIG_MAP).await.len(), 28);
    eventually!(world.get(PLUGIN, "puppet").await["status"]["lastGood"].is_object());
    world.patch(PLUGIN, "puppet", spec(&["a"], 4)).await;
    eventually!(text(&condition("DeletionsHeld").await["message"]).contains("14 of 28 ConfigMap"));
    let held = condition("DeletionsHeld").await;

    // With one of the two shards missing, the other has too few deletions to hold.
    let id = oarlock_core::object::names::UnitId { plugin: "puppet".parse().unwrap(), class: None };
    world.patch(PLUGIN, "puppet", spec(&["a"], 1)).await;
    until_split(&world, 1).await;
    let refused = proxy.rule(Requests::Writes(format!("{}-1", id.name()).leak()), Fault::Status(422));
    world.patch(PLUGIN, "puppet", spec(&["a"], 2)).await;
    becomes!(condition("Ready").await["reason"].take(), "NoLeader");
    assert_eq!(condition("DeletionsHeld").await["status"], "True");
    drop(refused);
    until_split(&world, 2).await;
    settles!(world, condition("DeletionsHeld").await["message"].take(), held["message"]);

    // With slow writes, each shard stores its few deletions before it sees the others', so none holds at first.
    let slow = proxy.rule(Requests::Writes("leases"), Fault::Delay(Duration::from_millis(300)));
    world.patch(PLUGIN, "puppet", spec(&["a"], 8)).await;
    until_split(&world, 8).await;
    world.until_held(14).await;
    drop(slow);
    settles!(world, condition("DeletionsHeld").await["message"].take(), held["message"]);
    assert_eq!(condition("DeletionsHeld").await["lastTransitionTime"], held["lastTransitionTime"]);
    let notes = async || -> Vec<Value> {
        let events = world.within("default").list(EVENT).await.into_iter();
        events.filter(|event| event["reason"] == "DeletionsHeld").map(|mut event| event["note"].take()).collect()
    };
    becomes!(notes().await, [held["message"].clone()]);

    command(&world, "rollout undo puppet").await;
    becomes!(condition("DeletionsHeld").await["status"].take(), "False");
    assert_eq!(world.get(PLUGIN, "puppet").await["spec"]["shards"], 8);
    assert_eq!(world.names(CONFIG_MAP).await.len(), 28);
}

#[tokio::test]
async fn undo_in_a_folder_keeps_the_numbers_of_the_plugin_and_of_a_class() {
    let world = World::new().await;
    let version = |tag: &str, shards: u16, own: u16| json!({"config": {"tag": tag}, "shards": shards, "classes": [{"name": "a"}, {"name": "b", "shards": own}]});
    world.create(SCRIPT, "s0", json!({"spec": {"class": "b"}})).await;
    world.plugin("puppet", "puppet-classes", version("first", 1, 1));
    let host = world.host().await;
    let state = async || (host.runs("s0").pop().unwrap_or_default()["tag"].take(), host.leads().await.concat());
    settles!(world, state().await, (json!("first"), "ab".into()));
    world.configure("puppet", version("second", 2, 3));
    settles!(world, state().await, (json!("second"), "aabbb".into()));
    command(&world, "rollout undo puppet --plugins .").await;
    settles!(world, state().await, (json!("first"), "aabbb".into()));
}

#[tokio::test]
async fn what_the_old_version_would_prune_after_a_rollback_is_held_for_all_shards() {
    let world = World::new().await;
    world.plugin("puppet", "puppet", with_children(&["a"], 6));
    create_scripts(&world, 60).await;
    let mut host = world.host().await;
    settles!(world, world.names(CONFIG_MAP).await.len(), 60);
    // So that the records count the children that there are now.
    host.stop().await;
    let mut old = with_children(&["a"], 6);
    old["config"]["tag"] = "old".into();
    world.configure("puppet", old);
    let host = world.host().await;
    settles!(world, runs([&host]).values().filter(|runs| runs.last().unwrap()["tag"] == "old").count(), 60);

    let mut new = with_children(&["a", "b"], 6);
    new["rollout"] = json!({"steps": [{"percent": 99, "pause": "manual"}]});
    world.configure("puppet", new);
    settles!(world, world.names(CONFIG_MAP).await.len(), 120);
    eventually!(host.plugin("puppet").await["rollout"]["paused"] == true);
    command(&world, "rollout abort puppet").await;
    settles!(world, (host.metric("deletions_held", "").await, world.names(CONFIG_MAP).await.len()), (60, 120));
}

#[tokio::test]
async fn a_version_that_also_changes_the_number_is_rolled_out_over_the_old_shards_or_rolled_back_in_all() {
    let world = World::new().await;
    let version =
        |tag: &str, steps: Value, shards: u16| json!({"config": {"tag": tag, "apply": steps}, "shards": shards});
    world.plugin("puppet", "puppet", version("old", json!([]), 4));
    create_scripts(&world, 200).await;
    let hosts = [eager(&world).leading().await, eager(&world).ready().await];
    settles!(world, loads(&hosts).await, [2, 2]);
    let tagged = |tag: &str| runs(&hosts).values().filter(|runs| runs.iter().any(|run| run["tag"] == tag)).count();

    world.configure("puppet", version("bad", json!([{"do": "fail", "text": "a bug"}]), 2));
    for host in &hosts {
        eventually!(host.error("puppet").await.contains("was rolled back"));
        assert!(host.error("puppet").await.contains("the number of shards changes only when"));
    }
    settles!(world, (loads(&hosts).await, (1..20).contains(&tagged("bad"))), (vec![2, 2], true));

    let mut good = version("new", json!([]), 2);
    good["rollout"] = json!({"steps": [{"percent": 50, "pause": "manual"}]});
    world.configure("puppet", good);
    settles!(world, hosts[0].plugin("puppet").await["rollout"]["paused"] == true, true);
    assert_eq!((loads(&hosts).await, (100..105).contains(&tagged("new"))), (vec![2, 2], true));
    assert!(text(&hosts[0].plugin("puppet").await["rollout"]["message"]).contains("the number of shards changes"));
    command(&world, "rollout promote puppet").await;
    until_split(&world, 2).await;
    settles!(world, (loads(&hosts).await, tagged("new")), (vec![1, 1], 200));
    for host in &hosts {
        becomes!(host.plugin("puppet").await["rollout"].clone(), Value::Null);
    }
}

#[tokio::test]
async fn ready_is_false_while_a_shard_has_no_leader_but_not_because_all_keys_of_one_shard_fail() {
    let world = world_with_plugins().await;
    let mut spec: Value = serde_json::from_str(&world.manifest("puppet", &json!({"shards": 3}))).unwrap();
    spec["spec"]["module"] = store(&world, "puppet", &module("puppet")).await;
    world.create(PLUGIN, "puppet", json!({"spec": spec["spec"]})).await;
    let status = async || world.get(PLUGIN, "puppet").await["status"].take();
    let id = oarlock_core::object::names::UnitId { plugin: "puppet".parse().unwrap(), class: None };
    let proxy = world.proxy().await;
    let _host = world.launch().through(&proxy).on_resources().brisk().leading().await;
    becomes!(status().await["conditions"][0]["reason"].take(), "Running");

    let refused = proxy.rule(Requests::Writes(format!("{}-2", id.name()).leak()), Fault::Status(422));
    becomes!(status().await["conditions"][0]["reason"].take(), "NoLeader");
    let shown = status().await;
    assert_eq!((&shown["conditions"][0]["status"], &shown["columns"]["led"]), (&json!("False"), &json!("2/3")));
    assert_eq!(shown["units"][2], json!({"class": "", "shard": 2}));
    drop(refused);
    becomes!(status().await["conditions"][0]["reason"].take(), "Running");

    let other = world.name_in_other_shard("bad", 3);
    world.script(&other, json!([])).await;
    world.script("bad", json!([{"do": "fail", "text": "a bug"}])).await;
    eventually!(status().await.to_string().contains("1 of 2 keys are failing"));
    assert_eq!(status().await["conditions"][0]["reason"], "Running");
    world.delete(SCRIPT, &other).await;
    becomes!(status().await["conditions"][0]["reason"].take(), "AllKeysFailing");
}

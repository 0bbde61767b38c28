//! Children that have a `generateName` and no name.

use oarlock_sdk::testing::Cluster;

use super::*;

fn config() -> Value {
    json!({"uses": [uses(CONFIG_MAP, "children")]})
}

fn generated(action: &str, prefix: &str) -> Value {
    step(action, CONFIG_MAP, "", json!({"body": {"metadata": {"generateName": prefix}, "data": {"v": "x"}}}))
}

fn is_generated_from(name: &str, prefix: &str) -> bool {
    let is_suffix = |rest: &str| rest.len() == 5 && rest.chars().all(|c| "bcdfghjklmnpqrstvwxz2456789".contains(c));
    name.strip_prefix(prefix).is_some_and(is_suffix)
}

#[tokio::test]
async fn each_apply_makes_a_new_child_which_is_pruned_unless_it_is_kept() {
    let world = World::new().await;
    world.puppet(config());
    let host = world.host().await;
    let long = "z".repeat(70);
    let script =
        world.script("s", json!([generated("child", "a-"), generated("child", "a-"), generated("child", &long)])).await;
    let results = host.first("s").await;
    let mut names: Vec<&str> = items(&results).iter().map(|result| text(&result["name"])).collect();
    names.sort_unstable();
    settles!(world, world.names(CONFIG_MAP).await, names.clone());
    assert!(
        names.iter().zip(["a-", "a-", &long[..58]]).all(|(name, prefix)| is_generated_from(name, prefix)),
        "{names:?}"
    );
    assert_eq!(owner(&world, CONFIG_MAP, names[0]).await, script["metadata"]["uid"]);
    assert_eq!((host.runs("s").len(), world.writes().len()), (1, 3));

    rescript(&world, &host, "s", json!([step("keep", CONFIG_MAP, names[1], json!({}))])).await;
    settles!(world, world.names(CONFIG_MAP).await, [names[1]]);
}

#[tokio::test]
async fn an_object_that_gets_the_name_first_is_not_adopted() {
    let world = World::new().await;
    world.puppet(config());
    let (host, proxy) = world.proxied_host().await;
    let held = proxy.times(1, Requests::Writes("configmaps"), Fault::Hold);
    world.script("s", json!([generated("adopt", "a-")])).await;
    held.hit().await;
    let url = proxy.seen(Requests::Writes("configmaps")).remove(0).url;
    let name = url.split('?').next().unwrap().rsplit('/').next().unwrap();
    let theirs = world.create(CONFIG_MAP, name, data("theirs")).await;
    drop(held);

    becomes!(world.names(CONFIG_MAP).await.len(), 2);
    idle(&host).await;
    assert_eq!(world.get(CONFIG_MAP, name).await, theirs);
}

#[tokio::test(flavor = "multi_thread")]
async fn diff_shows_the_child_and_makes_none() {
    let world = World::new().await;
    world.puppet(config());
    world.script("s", json!([generated("child", "a-")])).await;
    let (_, output) =
        oarlock(world.folder.path(), Some(&world.launch().kubeconfig()), &["diff", "plugins/puppet.yaml"]);
    let created = format!("create ConfigMap {}/", world.namespace);
    let name = output.lines().find_map(|line| line.strip_prefix(&created));
    assert!(name.is_some_and(|name| is_generated_from(name, "a-")), "{output}");
    assert!(world.list(CONFIG_MAP).await.is_empty());
}

fn run_natively(step: &Value, existing: Option<&str>) -> oarlock_sdk::testing::Run {
    let cluster = Cluster::configured(puppet::describe, None, &config()).unwrap();
    if let Some(name) = existing {
        cluster.put(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}));
    }
    cluster.put(&json!({"apiVersion": SCRIPT.api_version, "kind": "Script", "metadata": {"name": "s"}, "spec": {"apply": [step]}}));
    cluster.run("puppet", "s")
}

#[test]
fn the_harness_passes_over_a_name_that_is_taken() {
    let adopt = generated("adopt", "a-");
    assert_eq!(run_natively(&adopt, None).writes, ["apply ConfigMap default/a-bbbbc"]);
    assert_eq!(run_natively(&adopt, Some("a-bbbbc")).writes, ["apply ConfigMap default/a-bbbbd"]);
}

#[test]
fn a_call_that_cant_have_a_generated_name_is_refused() {
    let mut once = generated("child", "a-");
    once["once"] = true.into();
    let cases = [
        (once, "needs a name"),
        (generated("child", ""), "no generateName"),
        (generated("apply", "a-"), "has no name"),
        (generated("child", &format!("/{}", "é".repeat(40))), "is not the name of an object"),
    ];
    for (step, why) in cases {
        let run = run_natively(&step, None);
        assert!(run.writes.is_empty() && format!("{:?}", run.outcome).contains(why), "{run:?}");
    }
}

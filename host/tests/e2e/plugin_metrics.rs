//! The metrics that a plugin declares itself.

use crate::harness::*;

fn sample(metric: &str, tag: &str, value: f64) -> Value {
    json!({"do": "sample", "name": metric, "text": tag, "value": value, "try": true})
}

/// Those of the plugin `puppet`, without its name.
async fn series(host: &Host, start: &str) -> Vec<String> {
    let all = host.ask("/metrics").await.1;
    all.lines()
        .filter(|line| line.starts_with(start))
        .map(|line| line.replace(r#"plugin="puppet",class="","#, ""))
        .collect()
}

#[tokio::test]
async fn samples_reach_a_valid_scrape_and_a_gauge_goes_with_its_key() {
    let world = World::new().await;
    let Some(shell) = Shell::new(&world, &["promtool"]) else { return };
    world.puppet(json!({"metrics": "usual", "uses": [uses(SECRET, "read")]}));
    world.plugin("rival", "puppet", json!({"config": {"metrics": "rival", "primary": WIDGET}}));
    world.create(SECRET, "s", json!({"stringData": {"v": "hunter2", "name": "the-key"}})).await;
    let host = world.host().await;
    let steps = json!([
        step("get", SECRET, "s", json!({})), sample("counter", "a\"} 1\n\\ hunter2", 2.0), sample("counter", "b", -1.0),
        sample("histogram", "h", 1.0), sample("histogram", "h", 50.0), sample("gauge", "old", 1.0),
        {"do": "sample", "name": "gauge", "try": true},
    ]);
    world.script("a", steps).await;
    world.script("b", json!([sample("gauge", "b", 2.0)])).await;
    let results = host.first("a").await;
    assert_eq!([&results[2]["error"], &results[6]["error"]], ["Invalid"; 2]);
    becomes!(series(&host, "puppet_level{").await, [r#"puppet_level{tag="b"} 2.0"#, r#"puppet_level{tag="old"} 1.0"#]);
    let counter = series(&host, "puppet_steps").await;
    assert!(counter.len() == 1 && counter[0].ends_with(r#" [secret]"} 2.0"#), "{counter:?}");
    let buckets: Vec<_> =
        series(&host, "puppet_size").await.iter().map(|it| it.rsplit(' ').next().unwrap().to_owned()).collect();
    assert!(series(&host, "puppet_size_bucket").await[2].contains(r#"le="+Inf""#));
    assert_eq!(buckets, ["51.0", "2", "1", "1", "2"]);
    assert_eq!(series(&host, "plugin_rival_puppet_level_count").await.len(), 1);
    shell.write("scrape", host.ask("/metrics").await.1.replace(" info\n", " gauge\n"));
    let said = shell.try_run("promtool check metrics < scrape").await.1;
    assert!(!said.contains("error"), "{said}");

    world.patch(SCRIPT, "a", json!({"spec": {"apply": [sample("gauge", "new", 3.0)]}})).await;
    world.delete(SCRIPT, "b").await;
    becomes!(series(&host, "puppet_level{").await, [r#"puppet_level{tag="new"} 3.0"#]);
    assert_eq!(series(&host, "puppet_steps").await, counter);
    world.script("the-key", json!([step("get", SECRET, "s", json!({})), sample("gauge", "$name", 4.0)])).await;
    becomes!(
        series(&host, r#"puppet_level{plugin="puppet",class="",tag="the"#).await,
        [r#"puppet_level{tag="the-key"} 4.0"#]
    );
}

#[tokio::test]
async fn series_are_bounded_and_a_host_that_no_longer_leads_shows_no_gauge() {
    let world = World::new().await;
    world.puppet(json!({"metrics": "usual"}));
    let proxy = world.proxy().await;
    let host = world.launch().through(&proxy).brisk().leading().await;
    world.script("gauge", json!([sample("gauge", "g", 1.0)])).await;
    becomes!(series(&host, "puppet_level").await.len(), 1);
    world
        .script("flood", json!([{"do": "sample", "name": "histogram", "text": "$n", "value": 1, "count": 16_670}]))
        .await;
    host.first("flood").await;
    assert_eq!(series(&host, "puppet_size_count").await.len(), 16_666);
    assert!(host.metric("dropped_total", "sample").await >= 4);

    let _blocked = proxy.rule(Requests::Writes("leases"), Fault::Hang);
    becomes!(series(&host, "puppet_level").await.len(), 0);
}

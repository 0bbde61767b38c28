//! Metrics, the alerts and dashboard that use them, and `oarlock status`.

use std::collections::BTreeSet;

use super::*;

fn metric_names(text: &str) -> BTreeSet<&str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| word.starts_with("oarlock_")).collect()
}

#[tokio::test]
async fn the_alerts_and_the_dashboard_are_valid_and_use_only_metrics_that_exist() {
    let world = World::new().await;
    let Some(shell) = Shell::new(&world, &["promtool"]) else { return };
    world.ingress_routes();
    world.ingress("a", None).await;
    world.plugin("puppet", "puppet", crate::webhooks::validating(CONFIG_MAP));
    let host = world.launch().serving().leading().await;
    becomes!(host.reconciles().await, 1);
    let metrics = host.ask("/metrics").await.1;
    let samples: BTreeSet<&str> = metrics.lines().filter_map(|line| Some(line.split_once(['{', ' '])?.0)).collect();
    let [alerts, dashboard] = ["alerts.yaml", "dashboard.json"]
        .map(|file| std::fs::read_to_string(in_checkout(&format!("deploy/monitoring/{file}"))).unwrap());
    for used in [metric_names(&alerts), metric_names(&dashboard)] {
        assert!(used.len() > 5 && used.is_subset(&samples), "{:?}", &used - &samples);
    }

    let dashboard: Value = serde_json::from_str(&dashboard.replace("$__rate_interval", "5m")).unwrap();
    let queries = items(&dashboard["panels"]).iter().flat_map(|panel| items(&panel["targets"])).enumerate();
    let rules: Vec<Value> =
        queries.map(|(n, query)| json!({"record": format!("panel{n}"), "expr": query["expr"]})).collect();
    shell.write("panels.yaml", json!({"groups": [{"name": "panels", "rules": rules}]}).to_string());
    let fires = |alert: &str| json!({"eval_time": "40m", "expr": format!("count(ALERTS{{alertname=\"{alert}\", alertstate=\"firing\"}})"), "exp_samples": [{"value": 1}]});
    let series = |series: &str, values: &str| json!({"series": format!("oarlock_{series}"), "values": values});
    let ill = json!({
        "interval": "1m",
        "input_series": [
            series("leader{plugin='a'}", "0+0x40"), series("plugin_error{plugin='a'}", "1+0x40"),
            series("reconcile_total{plugin='a', result='fault'}", "0+1x40"), series("unsettled_total{plugin='a'}", "0+1x40"),
            series("queue_wait_seconds_bucket{plugin='a', le='65.536'}", "0+0x40"),
            series("queue_wait_seconds_bucket{plugin='a', le='+Inf'}", "0+1x40"), series("terms_total{plugin='a'}", "0+1x40"),
            series("deletions_held{plugin='a'}", "10+0x40"), series("webhook_requests_total{plugin='a', result='failed'}", "0+1x40"),
            series("rollout_active{plugin='a'}", "1+0x40"), series("rollout_paused{plugin='a'}", "0+0x40"),
            series("webhook_duration_seconds_bucket{plugin='a', le='4.096'}", "0+0x40"),
            series("webhook_duration_seconds_bucket{plugin='a', le='+Inf'}", "0+1x40"),
            series("webhook_certificate_expiry_seconds", "86400+0x40"), series("webhook_unanswered_total", "0+1x40"),
        ],
        "promql_expr_test": alerts.lines().filter_map(|line| line.split_once("- alert: ")).map(|(_, alert)| fires(alert)).collect::<Vec<_>>(),
    });
    // The host's own samples, held still, are those of a healthy one.
    let steady = metrics.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.rsplit_once(' '));
    let well = json!({
        "interval": "1m",
        "input_series": steady.map(|(series, value)| json!({"series": series, "values": format!("{value}+0x40")})).collect::<Vec<_>>(),
        "promql_expr_test": [{"eval_time": "40m", "expr": "ALERTS", "exp_samples": []}],
    });
    shell.write(
        "test.yaml",
        json!({"rule_files": [in_checkout("deploy/monitoring/alerts.yaml")], "tests": [ill, well]}).to_string(),
    );
    shell
        .run("promtool check rules $CHECKOUT/deploy/monitoring/alerts.yaml panels.yaml; promtool test rules test.yaml")
        .await;
}

#[tokio::test]
async fn metrics_measure_each_unit_and_keep_no_series_of_what_is_gone() {
    let world = World::new().await;
    let spec = |tag: u32| json!({"classes": [{"name": "a\"b\\"}], "config": {"tag": tag}, "limits": {"workers": 1}});
    world.plugin("puppet", "puppet-classes", spec(1));
    let steps = json!([{"do": "hoard", "count": 20}, {"do": "sleep", "ms": 300}]);
    for name in ["first", "second"] {
        world.create(SCRIPT, name, json!({"spec": {"class": "a\"b\\", "apply": steps}})).await;
    }
    let host = world.host().await;
    becomes!(host.reconciles().await, 2);
    let metrics = host.ask("/metrics").await.1;
    let value = |name: &str| -> f64 {
        let prefix = format!(r#"oarlock_{name}{{plugin="puppet",class="a\"b\\"}} "#);
        metrics
            .lines()
            .find_map(|line| line.strip_prefix(&prefix))
            .unwrap_or_else(|| panic!("no {name} in {metrics}"))
            .parse()
            .unwrap()
    };
    assert!(value("queue_wait_seconds_sum") >= 0.3 && value("guest_cpu_seconds_total") > 0.0, "{metrics}");
    assert!((40.0..48.0).contains(&(value("guest_memory_bytes_sum") / f64::from(1 << 20))), "{metrics}");

    world.configure("puppet", spec(2));
    becomes!((host.metric("swaps_total", "").await, host.metric("terms_total", "").await), (1, 1));
    world.remove("puppet");
    eventually!(!host.ask("/metrics").await.1.contains("puppet"));
}

#[tokio::test]
async fn status_shows_each_unit_and_each_refusal_as_a_table_or_as_json() {
    let world = World::new().await;
    world.ingress_routes();
    world.configure("broken", json!({"module": {"path": "absent\u{1b}[2J.wasm"}}));
    let mut host = world.host().await;
    let admin = host.admin.clone();
    let status = |more: &[&str]| oarlock("/".as_ref(), None, &[&["status", "--admin-address", &admin], more].concat());
    let table = status(&[]).1.replace(&format!("{}/", world.plugins().display()), "");
    insta::assert_snapshot!(table.replace(&text(&digest(&module("ingress-routes")))[7..19], "DIGEST"));
    assert_eq!(serde_json::from_str::<Value>(&status(&["--json"]).1).unwrap()["plugins"], json!(host.plugins().await));
    host.stop().await;
    assert!(matches!(status(&[]), (false, said) if said.contains("no host answers")));
}

//! While a wide host's rules change, no order of reconciles gives them a narrower host's requests.

use fastrand::Rng;

use super::model::{self, TRAEFIK};
use super::*;

const LOCKED: &[(&str, &str)] = &[("auth-type", "basic")];

fn on(host: &str, mut ingress: Value) -> Value {
    ingress["spec"]["rules"][0]["host"] = json!(host);
    ingress
}

/// The Service that answers, or nothing for an error.
fn answer(cluster: &Cluster, host: &str, path: &str) -> String {
    let routes = model::flatten(&cluster.list_json(&kinds::http_route()));
    model::gateway(&routes, TRAEFIK, host, path).into_iter().flatten().map(|(service, _)| service).collect()
}

#[test]
fn a_wide_rule_that_comes_changes_or_goes_never_takes_a_narrower_hosts_path() {
    let names = ["open", "locked", "wildcard", "wide"];
    for seed in 0..12 {
        let (cluster, mut rng) = (cluster(), Rng::with_seed(seed));
        cluster.put(&ingress("open", &[], &[path("/", "Prefix", "web")]));
        cluster.put(&on("b.example.com", ingress("locked", LOCKED, &[path("/", "Prefix", "web")])));
        cluster.put(&on("*.example.com", ingress("wildcard", &[], &[path("/", "Prefix", "old")])));
        for name in names {
            cluster.run("routes", name);
        }
        for paths in [&["/api"][..], &["/api", "/admin"], &["/admin/x"], &[]] {
            let paths: Vec<Value> = paths.iter().map(|it| path(it, "Prefix", "new")).collect();
            cluster.put(&on("", ingress("wide", &[], &paths)));
            let step = |name: &&str| {
                let run = cluster.run("routes", name);
                for path in ["/api/x", "/admin/x", "/admin%2Fx"] {
                    let answers = [HOST, "b.example.com", "c.example.com"].map(|host| answer(&cluster, host, path));
                    assert_eq!(answers, ["web", "", "old"], "seed {seed}: {path} after {name}, with {paths:?}");
                }
                run.is_settled()
            };
            let round = || {
                let mut order = names;
                rng.shuffle(&mut order);
                order.iter().map(step).fold(true, std::ops::BitAnd::bitand)
            };
            assert!(std::iter::repeat_with(round).take(10).any(|is_settled| is_settled));
            assert_eq!(answer(&cluster, "c.test", "/admin/x") == "new", json!(paths).to_string().contains("/admin"));
        }
    }
}

#[test]
fn a_wide_rule_that_waits_says_so_and_a_new_restriction_does_not_wait() {
    let cluster = cluster();
    let wide = |annotations, paths: &[&str]| {
        on("", ingress("wide", annotations, &paths.iter().map(|it| path(it, "Prefix", "new")).collect::<Vec<_>>()))
    };
    publish(&cluster, &wide(&[], &["/api"]));
    publish(&cluster, &simple(&[]));
    assert!(publish(&cluster, &wide(&[], &["/api", "/more"])).events[0].starts_with("Normal Waiting"));
    assert_eq!(["/api", "/more"].map(|path| answer(&cluster, "c.test", path)), ["new", ""]);
    assert_says(&publish(&cluster, &wide(LOCKED, &["/api", "/more"])), "closed", "auth-type");
    assert_eq!(answer(&cluster, "c.test", "/api"), "");
    publish(&cluster, &wide(&[], &["/api", "/more"]));
    assert_eq!(answer(&cluster, "c.test", "/more"), "");
    for name in ["a", "wide"] {
        cluster.run("routes", name);
    }
    assert_eq!([HOST, "c.test"].map(|host| answer(&cluster, host, "/more")), ["web", "new"]);
}

#[test]
fn an_ingress_that_waits_for_its_own_routes_comes_back_by_itself() {
    let (cluster, mut both) = (cluster(), simple(&[]));
    publish(&cluster, &both);
    let narrow = both["spec"]["rules"][0].clone();
    for (rules, expected) in
        [(json!([narrow, {"http": {"paths": [path("/api", "Prefix", "new")]}}]), "new"), (json!([narrow]), "")]
    {
        both["spec"]["rules"] = rules;
        assert!(matches!(publish(&cluster, &both).outcome, Ok(oarlock_sdk::Outcome::Resync(_))));
        assert!(matches!(cluster.run("routes", "a").outcome, Ok(oarlock_sdk::Outcome::Done)));
        assert_eq!([HOST, "c.test"].map(|host| answer(&cluster, host, "/api")), ["web", expected]);
        assert!(cluster.run("routes", "a").is_settled());
    }
}

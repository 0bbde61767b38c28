//! Which backend a request reaches, against a model of nginx.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::model::{self, ENVOY, Entry, TRAEFIK};
use super::*;

const STARTS: [&str; 10] = ["", "/api", "/api", "/api/v1", "/api-docs", "/a", "/API", "/a.b@c", "/other", "/other/v1"];
/// What may follow a start, and the rewrites that go with it.
const ENDS: [(&str, &[&str]); 10] = [
    ("(/|$)(.*)", &["/$2", "/v2/$2"]),
    ("/(.*)", &["/$1", "/public/$1", "/api/$1"]),
    ("/?(.*)", &["/$1"]),
    ("/(.+)", &["/$1"]),
    ("(/.*)", &["$1"]),
    ("/[0-9]+", &["/"]),
    ("/([^/]+)/x$", &["/$1"]),
    ("/(v1|x)/.*", &[]),
    ("$", &["/one"]),
    ("/.*x", &[]),
];
const TAILS: [&str; 14] = [
    "",
    "/",
    "/x",
    "/7",
    "/7/x",
    "x",
    ".php",
    "/v1",
    "/v1/x",
    "%2Fx",
    "/%2Fv1/x",
    "%2Fv1",
    "/..%2Fapi",
    "/x%2F..%2F..%2Fa/x",
];

fn entry(number: usize, rng: &mut Rng, has_expressions: bool) -> Entry {
    let start = rng.choice(STARTS).unwrap();
    let mut entry = Entry {
        name: format!("i{number}"),
        host: rng.choice([HOST, HOST, HOST, HOST, "*.example.com", ""]).unwrap(),
        path: format!("{start}{}", if start.is_empty() || rng.u8(..4) == 0 { "/" } else { "" }),
        how: rng.choice(["Prefix", "Prefix", "ImplementationSpecific", "Exact"]).unwrap(),
        rewrite: None,
        uses_regex: false,
        is_restricted: rng.u8(..4) == 0,
    };
    if has_expressions && rng.bool() {
        let (end, targets) = rng
            .choice(ENDS.iter().filter(|(end, _)| end.starts_with('/') || !start.is_empty()).collect::<Vec<_>>())
            .unwrap();
        let rewrite = rng.choice(*targets).filter(|_| rng.u8(..4) > 0).map(|target| (*target).into());
        entry = Entry {
            path: format!("{start}{end}"),
            how: "ImplementationSpecific",
            uses_regex: rewrite.is_none(),
            rewrite,
            ..entry
        };
    }
    entry
}

/// Publishes the entries, oldest first, and returns the routes and each Ingress's Events.
fn publish_all(entries: &[Entry]) -> (Vec<model::Route>, BTreeMap<&str, Run>) {
    let cluster = cluster();
    for (age, entry) in entries.iter().enumerate() {
        let annotations = [
            entry.rewrite.as_deref().map(|target| ("rewrite-target", target)),
            entry.uses_regex.then_some(("use-regex", "true")),
            entry.is_restricted.then_some(("auth-type", "basic")),
        ];
        let mut object = ingress(
            &entry.name,
            &annotations.into_iter().flatten().collect::<Vec<_>>(),
            &[path(&entry.path, entry.how, &entry.name)],
        );
        object["spec"]["rules"][0]["host"] = json!(entry.host);
        object["metadata"]["creationTimestamp"] = json!(format!("2020-01-01T00:00:{age:02}Z"));
        cluster.put(&object);
        put(&cluster, &kinds::service(), &entry.name, json!({"spec": {"ports": [{"port": 80}]}}));
    }
    let round = || entries.iter().map(|entry| (entry.name.as_str(), cluster.run("routes", &entry.name))).collect();
    let is_done = |runs: &BTreeMap<_, Run>| runs.values().all(|run| !run.events.concat().contains("Waiting"));
    let runs = std::iter::repeat_with(round).take(3).find(is_done).unwrap();
    (model::flatten(&cluster.list_json(&kinds::http_route())), runs)
}

#[test]
fn a_request_gets_nginxs_answer_or_an_error_that_an_event_explains() {
    let seeds = std::env::var("OARLOCK_TEST_SEEDS").map_or(60, |seeds| seeds.parse().unwrap());
    let starts =
        ["", "/api", "/API", "/Api/v1", "/api/v1", "/api-docs", "/a", "/a.b%40c", "/aXb@c", "/%2Fapi", "/other"];
    let paths: Vec<String> = starts
        .iter()
        .flat_map(|start| TAILS.map(|tail| format!("{start}{tail}")))
        .filter(|path| path.starts_with('/'))
        .collect();
    let (mut by_nginx, mut by_both) = (0, 0);
    for seed in 0..seeds {
        let mut rng = Rng::with_seed(seed);
        let entries: Vec<Entry> = (0..rng.usize(1..11)).map(|number| entry(number, &mut rng, seed % 3 > 0)).collect();
        // On one host alone, an Ingress reads only an outline of those that it does not overlap.
        let entries: Vec<Entry> =
            entries.into_iter().map(|it| if seed % 2 == 0 { Entry { host: HOST, ..it } } else { it }).collect();
        let (routes, runs) = publish_all(&entries);
        for (host, path) in
            [HOST, "b.example.com", "c.test"].iter().flat_map(|host| paths.iter().map(move |path| (host, path)))
        {
            let chosen = model::nginx(&entries, host, path).filter(|(entry, _)| !entry.is_restricted);
            for answer in [TRAEFIK, ENVOY].into_iter().flat_map(|ranking| model::gateway(&routes, ranking, host, path))
            {
                let expected = chosen.as_ref().map(|(entry, path)| (entry.name.clone(), path.clone()));
                let is_named =
                    || path.contains("..") || verdict(&runs[chosen.as_ref().unwrap().0.name.as_str()]) != "served";
                assert!(
                    answer == expected || (answer.is_none() && is_named()),
                    "seed {seed}: {host}{path} gets {answer:?}, not {expected:?}: {entries:#?}"
                );
                by_nginx += usize::from(expected.is_some() && !path.contains(".."));
                by_both += usize::from(answer.is_some() && !path.contains(".."));
            }
        }
    }
    assert!(by_both * 100 > by_nginx * 80, "closing everything is safe, and of no use: {by_both} of {by_nginx}");
}

#[test]
fn an_expression_that_no_gateway_takes_closes_what_it_might_match() {
    let cluster = cluster();
    cluster.put(&ingress(
        "odd",
        &[("use-regex", "true")],
        &[path("/shop/(?!admin).*", "ImplementationSpecific", "old")],
    ));
    for (sibling, expected) in [("/shop/cart", "closed"), ("/blog", "served")] {
        assert_eq!(verdict(&publish(&cluster, &ingress("a", &[], &[path(sibling, "Prefix", "web")]))), expected);
    }
    assert_says(&cluster.run("routes", "odd"), "closed", "not an expression that RE2 takes");
}

#[test]
fn paths_past_the_limits_are_closed_and_every_rule_fits_a_route() {
    let long = format!("/{}", "a/".repeat(300));
    let nested: Vec<Value> =
        (0..900).map(|n| path(&format!("/[a-z]{{{n}}}"), "ImplementationSpecific", "web")).collect();
    for (annotations, paths, words) in
        [(&[][..], &[path(&long, "Prefix", "web")][..], "too long"), (&[("use-regex", "true")], &nested, "too many")]
    {
        let cluster = cluster();
        assert_says(&publish(&cluster, &ingress("a", annotations, paths)), "closed", words);
        let routes = model::flatten(&cluster.list_json(&kinds::http_route()));
        assert_eq!(model::gateway(&routes, TRAEFIK, HOST, &long), [None]);
    }
}

#[test]
fn text_in_a_path_stays_text() {
    let cluster = cluster();
    publish(
        &cluster,
        &ingress(
            "a",
            &[],
            &["/a`) || Host(`b", "/é b", "/100%", "/(.*)"].map(|it| path(it, "ImplementationSpecific", "web")),
        ),
    );
    let stored = cluster.list_json(&kinds::http_route());
    assert!(!json!(stored).to_string().contains('`'));
    let routes = model::flatten(&stored);
    for (path, is_served) in
        [("/é b/x", true), ("/%C3%A9%20b", true), ("/100%25", true), ("/(.*)", true), ("/x", false)]
    {
        assert_eq!(model::gateway(&routes, TRAEFIK, HOST, path)[0].is_some(), is_served, "{path}");
    }
}

#[test]
fn a_rule_with_no_host_that_is_past_the_limits_closes_no_other_host() {
    let many: Vec<Value> = (0..600).map(|n| path(&format!("/[a-z]{{{n}}}"), "ImplementationSpecific", "old")).collect();
    for (annotations, paths) in
        [(&[][..], &[path(&format!("/{}", "x".repeat(900)), "Prefix", "old")][..]), (&[("use-regex", "true")], &many)]
    {
        let (cluster, mut wide) = (cluster(), ingress("wide", annotations, paths));
        wide["spec"]["rules"][0].as_object_mut().unwrap().remove("host");
        assert_eq!(verdict(&publish(&cluster, &wide)), "closed");
        assert_eq!(verdict(&publish(&cluster, &simple(&[]))), "served");
        let routes = model::flatten(&cluster.list_json(&kinds::http_route()));
        assert!(model::gateway(&routes, TRAEFIK, HOST, &format!("/{}", "x".repeat(900)))[0].is_some());
    }
}

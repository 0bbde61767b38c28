use oarlock_sdk::testing::{Cluster, Failure, Run};
use serde_json::{Value, json};

use crate::{gateway_kind, grant_kind, route_kind};

fn cluster() -> Cluster {
    Cluster::configured(crate::describe, Some("web"), &json!({"gateway": {"className": "any", "namespace": "edge"}}))
        .unwrap()
}

fn path(path: &str, how: &str, service: &str) -> Value {
    json!({"path": path, "pathType": how, "backend": {"service": {"name": service, "port": {"number": 80}}}})
}

fn ingress(name: &str, annotations: &[(&str, &str)], paths: &[Value]) -> Value {
    let annotations: Value =
        annotations.iter().map(|(name, value)| (format!("nginx.ingress.kubernetes.io/{name}"), *value)).collect();
    let spec = json!({"ingressClassName": "web", "rules": [{"host": "a.example.com", "http": {"paths": paths}}]});
    json!({"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": {"name": name, "annotations": annotations}, "spec": spec})
}

fn publish(cluster: &Cluster, ingress: &Value) -> Run {
    cluster.put(ingress);
    assert!(cluster.run("gateways", "").outcome.is_ok());
    cluster.run("routes", ingress["metadata"]["name"].as_str().unwrap())
}

fn rules(cluster: &Cluster, ingress: &str) -> Vec<Value> {
    let own = cluster
        .list_json(&route_kind())
        .into_iter()
        .filter(|route| route["metadata"]["ownerReferences"][0]["name"] == ingress);
    own.flat_map(|route| route["spec"]["rules"].as_array().unwrap().clone()).collect()
}

fn rules_with(annotations: &[(&str, &str)]) -> (Vec<Value>, Vec<String>) {
    let cluster = cluster();
    let run = publish(&cluster, &ingress("a", annotations, &[path("/app", "Prefix", "web")]));
    assert!(cluster.run("routes", "a").is_settled(), "{run:?}");
    (rules(&cluster, "a"), run.events)
}

#[test]
fn annotations_become_matches_filters_and_timeouts() {
    let full = |path: &str| json!({"type": "ReplaceFullPath", "replaceFullPath": path});
    let redirect = "/0/filters/0/requestRedirect";
    for (annotation, place, expected) in [
        (("use-regex", "true"), "/0/matches/0/path", json!({"type": "RegularExpression", "value": "(?i)^(?:/app).*"})),
        (("rewrite-target", "/"), "/0/filters/0/urlRewrite", json!({"path": full("/")})),
        (("upstream-vhost", "Inner.example"), "/0/filters/0/urlRewrite", json!({"hostname": "inner.example"})),
        (("proxy-read-timeout", "90"), "/0/timeouts", json!({"request": "90s"})),
        (("app-root", "/app"), redirect, json!({"path": full("/app"), "statusCode": 302})),
        (("temporal-redirect", "/away"), redirect, json!({"path": full("/away"), "statusCode": 302})),
        (
            ("permanent-redirect", "https://b.example$request_uri"),
            redirect,
            json!({"scheme": "https", "hostname": "b.example", "statusCode": 301}),
        ),
        (
            ("permanent-redirect", "http://b.example:81"),
            redirect,
            json!({"scheme": "http", "hostname": "b.example", "port": 81, "path": full("/"), "statusCode": 301}),
        ),
    ] {
        let (rules, events) = rules_with(&[annotation]);
        assert_eq!((json!(rules).pointer(place), events.len()), (Some(&expected), 0), "{annotation:?}");
    }
}

#[test]
fn what_cant_be_carried_over_is_named_and_a_restriction_closes_the_paths() {
    for (annotation, is_served) in [
        (("proxy-body-size", "8m"), true),
        (("rewrite-target", "/$1"), true),
        (("limit-whitelist", "10.0.0.0/8"), true),
        (("auth-url", "https://auth.example"), false),
        (("auth-tls-secret", "a/b"), false),
        (("whitelist-source-range", "10.0.0.0/8"), false),
        (("denylist-source-range", "10.0.0.0/8"), false),
        (("configuration-snippet", "deny all;"), false),
    ] {
        let (rules, events) = rules_with(&[annotation]);
        assert!(
            events.len() == 1 && events[0].starts_with("Warning") && events[0].contains(annotation.0),
            "{events:?}"
        );
        assert_eq!((rules.len(), rules[0]["backendRefs"].is_array()), (1, is_served), "{annotation:?}");
    }
}

#[test]
fn a_malformed_annotation_changes_nothing_but_never_keeps_a_path_open() {
    let (cluster, paths) = (cluster(), [path("/", "Prefix", "web")]);
    publish(&cluster, &ingress("a", &[], &paths));
    for mistake in [
        ("ssl-redirect", "maybe"),
        ("permanent-redirect", "ftp://x"),
        ("proxy-read-timeout", "5m"),
        ("app-root", "app"),
        ("canary", "on"),
    ] {
        let run = publish(&cluster, &ingress("a", &[mistake], &paths));
        assert!(
            matches!(&run.outcome, Err(Failure::Stalled(why)) if why.contains(mistake.0)) && run.writes.is_empty(),
            "{run:?}"
        );
    }
    publish(&cluster, &ingress("a", &[("app-root", "app"), ("auth-type", "basic")], &paths));
    assert!(rules(&cluster, "a").iter().all(|rule| rule["backendRefs"].is_null()));
}

#[test]
fn a_route_that_could_beat_a_closed_one_to_the_same_service_is_closed_too() {
    let cluster = cluster();
    publish(&cluster, &ingress("locked", &[("auth-type", "basic")], &[path("/admin", "Prefix", "web")]));
    for (annotations, path, is_served) in [
        (&[][..], path("/", "Prefix", "web"), true),
        (&[], path("/admin/", "Prefix", "web"), false),
        (&[("use-regex", "true")], path("/.+", "ImplementationSpecific", "web"), false),
        (&[("use-regex", "true")], path("/.+", "ImplementationSpecific", "other"), true),
        (&[("use-regex", "true")], path("/shop/.+", "ImplementationSpecific", "web"), true),
    ] {
        publish(&cluster, &ingress("open", annotations, std::slice::from_ref(&path)));
        assert_eq!(rules(&cluster, "open")[0]["backendRefs"].is_array(), is_served, "{path}");
    }
}

#[test]
fn a_canary_gets_its_share_of_the_total_and_its_header_and_a_mistake_in_it_moves_no_traffic() {
    let cluster = cluster();
    let canary = |weight| {
        let annotations = [
            ("canary", "true"),
            ("canary-weight", weight),
            ("canary-weight-total", "1000"),
            ("canary-by-header", "x-new"),
        ];
        ingress("next", &annotations, &[path("/", "Prefix", "new")])
    };
    assert!(publish(&cluster, &canary("50")).events[0].contains("no other Ingress"));
    publish(&cluster, &ingress("main", &[], &[path("/", "Prefix", "old")]));
    let summary = |rule: &Value| {
        let shares: Vec<_> =
            rule["backendRefs"].as_array().unwrap().iter().map(|it| json!([it["name"], it["weight"]])).collect();
        json!([rule["matches"][0]["headers"][0]["value"], shares])
    };
    let expected = json!([["always", [["new", 1]]], ["never", [["old", 1]]], [null, [["old", 950], ["new", 50]]]]);
    assert_eq!(
        (rules(&cluster, "main").iter().map(summary).collect::<Value>(), rules(&cluster, "next").len()),
        (expected, 0)
    );

    assert!(publish(&cluster, &canary("1001")).outcome.is_err());
    assert!(cluster.run("routes", "main").writes.is_empty());
}

#[test]
fn long_lists_are_split_and_a_host_stays_on_its_gateway() {
    let cluster = cluster();
    let paths: Vec<Value> = (0..40).map(|n| path(&format!("/{n}"), "Exact", "web")).collect();
    let with_hosts = |numbers: std::ops::Range<usize>| {
        let mut ingress = ingress("a", &[], &paths);
        ingress["spec"]["tls"] = numbers
            .map(|n| json!({"hosts": [format!("h{n:03}.example.com")], "secretName": format!("s{n}")}))
            .collect();
        ingress
    };
    let listeners = || {
        cluster
            .list_json(&gateway_kind())
            .iter()
            .map(|it| it["spec"]["listeners"].as_array().unwrap().len())
            .collect::<Vec<_>>()
    };
    publish(&cluster, &with_hosts(0..70));
    assert_eq!((listeners(), rules(&cluster, "a").len()), (vec![64, 8], 40));
    assert_eq!([route_kind(), grant_kind()].map(|kind| cluster.list_json(&kind).len()), [3, 5]);
    publish(&cluster, &with_hosts(10..70));
    assert_eq!(listeners(), [54, 8]);
    publish(&cluster, &with_hosts(10..20));
    assert_eq!(listeners(), [11]);
}

#[test]
fn a_path_closes_even_if_a_write_fails_or_the_canary_flag_is_mistyped() {
    oarlock_sdk::kind!(RouteKind, "gateway.networking.k8s.io/v1", "HTTPRoute");
    let (cluster, paths) = (cluster(), [path("/admin", "Prefix", "web")]);
    publish(&cluster, &ingress("a", &[], &paths));
    cluster.fail_next::<RouteKind>(oarlock_sdk::Verb::Patch, oarlock_sdk::Reason::Forbidden);
    assert!(publish(&cluster, &ingress("a", &[("auth-type", "basic")], &paths)).outcome.is_err());
    assert_eq!(rules(&cluster, "a").len(), 0);

    publish(&cluster, &ingress("a", &[("auth-type", "basic"), ("canary", "no")], &paths));
    assert_eq!(rules(&cluster, "a"), [json!({"matches": [{"path": {"type": "PathPrefix", "value": "/admin"}}]})]);
}

#[test]
fn a_challenge_is_served_over_http_and_the_older_ingress_keeps_a_path() {
    assert!(
        matches!(rules_with(&[("whitelist-source-range", "0.0.0.0/0,::/0")]), (rules, events) if rules[0]["backendRefs"].is_array() && events.is_empty())
    );
    let cluster = cluster();
    let mut secured =
        ingress("a", &[], &[path("/", "Prefix", "web"), path("/.well-known/acme-challenge/x", "Exact", "solver")]);
    secured["spec"]["tls"] = json!([{"secretName": "a"}]);
    publish(&cluster, &secured);
    let plain = cluster
        .list_json(&route_kind())
        .into_iter()
        .find(|route| route["spec"]["parentRefs"][0]["sectionName"] == "http")
        .unwrap();
    let backends: Vec<_> =
        plain["spec"]["rules"].as_array().unwrap().iter().map(|rule| rule["backendRefs"][0]["name"].as_str()).collect();
    assert_eq!(backends, [None, Some("solver")]);

    let run = publish(&cluster, &ingress("b", &[], &[path("/", "Prefix", "other")]));
    assert!(run.events[0].contains("the older Ingress a") && rules(&cluster, "b").is_empty(), "{run:?}");
}

//! What each annotation becomes, and what the class's config can do about the rest.

use super::*;

fn middleware(name: &str) -> Value {
    json!({"apiVersion": "traefik.io/v1alpha1", "kind": "Middleware", "name": name})
}

fn put_middleware(cluster: &Cluster, name: &str) {
    put(cluster, &Kind::new("traefik.io/v1alpha1", "Middleware"), name, json!({}));
}

#[test]
fn annotations_become_filters_and_timeouts() {
    let full = |path: &str| json!({"type": "ReplaceFullPath", "replaceFullPath": path});
    let prefix = |path: &str| json!({"type": "ReplacePrefixMatch", "replacePrefixMatch": path});
    let (redirect, rewrite) = ("/0/filters/0/requestRedirect", "/0/filters/0/urlRewrite");
    for (annotation, place, expected) in [
        (("rewrite-target", "/x"), rewrite, json!({"path": full("/x")})),
        (("upstream-vhost", "$service_name.$namespace.Svc:81"), rewrite, json!({"hostname": "web.default.svc"})),
        (("proxy-read-timeout", "90"), "/0/timeouts", json!({"request": "90s"})),
        (("app-root", "/app"), redirect, json!({"path": full("/app"), "statusCode": 302})),
        (("temporal-redirect", "/away"), redirect, json!({"path": full("/away"), "statusCode": 302})),
        (
            ("permanent-redirect", "https://b.example$request_uri"),
            redirect,
            json!({"scheme": "https", "hostname": "b.example", "statusCode": 301}),
        ),
        (
            ("permanent-redirect", "$scheme://$host/v2$request_uri"),
            redirect,
            json!({"path": prefix("/v2/"), "statusCode": 301}),
        ),
        (
            ("permanent-redirect", "http://b.example:81"),
            redirect,
            json!({"scheme": "http", "hostname": "b.example", "port": 81, "path": full("/"), "statusCode": 301}),
        ),
        (
            ("rewrite-target", "https://b.example/x"),
            redirect,
            json!({"scheme": "https", "hostname": "b.example", "path": full("/x"), "statusCode": 302}),
        ),
    ] {
        let cluster = cluster();
        assert_ne!(verdict(&publish(&cluster, &simple(&[annotation]))), "closed");
        assert_eq!(json!(rules(&cluster, "a")).pointer(place), Some(&expected), "{annotation:?}");
        assert!(cluster.run("routes", "a").is_settled());
    }
}

#[test]
fn a_value_that_nginx_tolerates_or_that_restricts_nothing_leaves_the_path_served() {
    for (annotations, expected) in [
        (&[("proxy-read-timeout", "120s")][..], "changed"),
        (&[("ssl-redirect", "yes")], "changed"),
        (&[("app-root", "app")], "changed"),
        (&[("canary", "on")], "changed"),
        (&[("backend-protocol", "h2")], "changed"),
        (&[("proxy-body-size", "8m")], "changed"),
        (&[("limit-rps", "0")], "changed"),
        (&[("auth-tls-secret", "default/ca"), ("auth-tls-verify-client", "off")], "changed"),
        (&[("rewrite-target", "")], "served"),
        (&[("enable-modsecurity", "False"), ("ssl-passthrough", "False")], "served"),
        (&[("auth-tls-verify-client", "off")], "served"),
        (&[("enable-global-auth", "False"), ("auth-realm", "x"), ("affinity", "none")], "served"),
        (&[("alb.ingress.kubernetes.io/auth-type", "none")], "served"),
        (&[("whitelist-source-range", "0.0.0.0/0,::/0")], "served"),
        (&[("configuration-snippet", "# nothing\n")], "served"),
    ] {
        let cluster = cluster();
        let run = publish(&cluster, &simple(annotations));
        assert_eq!(
            (verdict(&run), &rules(&cluster, "a")[0]["backendRefs"][0]["name"]),
            (expected, &json!("web")),
            "{:?}",
            run.events
        );
    }
}

#[test]
fn what_no_route_can_express_closes_the_paths_and_is_named() {
    for annotation in [
        ("auth-url", "https://auth.example"),
        ("auth-type", "basic"),
        ("auth-tls-secret", "default/ca"),
        ("whitelist-source-range", "10.0.0.0/8"),
        ("whitelist-source-range", "0.0.0.0/0"),
        ("denylist-source-range", "10.0.0.0/8"),
        ("limit-rps", "5"),
        ("enable-modsecurity", "True"),
        ("configuration-snippet", "deny all;"),
        ("server-snippet", "deny all;"),
        ("haproxy.org/allow-list", "10.0.0.0/8"),
        ("ssl-passthrough", "true"),
        ("backend-protocol", "HTTPS"),
        ("backend-protocol", "GRPC"),
        ("backend-protocol", "FCGI"),
        ("enable-cors", "true"),
        ("affinity", "cookie"),
        ("rewrite-target", "/index.php?page=$1"),
        ("upstream-vhost", "$cookie_host"),
        ("server-alias", "*.example.com"),
    ] {
        let cluster = cluster();
        publish(&cluster, &simple(&[]));
        assert_says(&publish(&cluster, &simple(&[annotation])), "closed", annotation.0);
        assert!(is_closed(&rules(&cluster, "a")), "{annotation:?}");
    }
}

#[test]
fn a_path_closes_even_if_a_write_fails() {
    oarlock_sdk::kind!(RouteKind, "gateway.networking.k8s.io/v1", "HTTPRoute");
    let cluster = cluster();
    publish(&cluster, &simple(&[]));
    cluster.fail_next::<RouteKind>(oarlock_sdk::Verb::Patch, oarlock_sdk::Reason::Forbidden);
    cluster.put(&simple(&[("auth-type", "basic")]));
    assert!(cluster.run("routes", "a").outcome.is_err());
    assert_eq!(rules(&cluster, "a").len(), 0);
}

#[test]
fn a_stand_in_holds_for_its_values_and_places_and_only_while_its_filter_exists() {
    let stand_in = json!({"annotations": {"whitelist-source-range": "10.0.0.0/8"}, "only": ["default/a"], "filter": middleware("office")});
    let cluster = cluster_with(json!({"standIns": [stand_in]}), "");
    let office = [("allowlist-source-range", "10.0.0.0/8")];
    assert_says(&publish(&cluster, &simple(&office)), "closed", "this namespace has none");
    put_middleware(&cluster, "office");
    assert_says(&publish(&cluster, &simple(&office)), "served", "the Middleware office stands in");
    let filter = json!([{"type": "ExtensionRef", "extensionRef": {"group": "traefik.io", "kind": "Middleware", "name": "office"}}]);
    let parts: Vec<_> =
        rules(&cluster, "a").iter().map(|rule| (rule["filters"].clone(), rule["backendRefs"].is_array())).collect();
    assert_eq!(parts, [(filter, true), (Value::Null, false)]);

    assert_eq!(verdict(&publish(&cluster, &ingress("b", &office, &[path("/b", "Prefix", "web")]))), "closed");
    for changed in [&[("whitelist-source-range", "10.1.0.0/16")][..], &[office[0], ("auth-type", "basic")]] {
        assert_eq!(verdict(&publish(&cluster, &simple(changed))), "closed");
    }
}

#[test]
fn a_waiver_holds_for_the_snippet_that_was_read() {
    let waivers = json!([{"annotations": {"nginx.ingress.kubernetes.io/configuration-snippet": "a;\n  b;\n"}}, {"annotations": {"limit-rps": 5}}]);
    let cluster = cluster_with(json!({"waivers": waivers}), "");
    assert_says(
        &publish(&cluster, &simple(&[("configuration-snippet", "a;\r\nb;"), ("limit-rps", "5")])),
        "changed",
        "waives configuration-snippet, limit-rps",
    );
    assert_eq!(verdict(&publish(&cluster, &simple(&[("configuration-snippet", "a;\nb;\ndeny all;")]))), "closed");
}

#[test]
fn the_cut_over_needs_nginxs_config_map_and_an_answer_to_each_of_its_restrictions() {
    let refusal = |more: Value| Cluster::configured(crate::describe, Some("web"), &config(more)).err();
    let globals =
        json!({"global-auth-url": "http://sso", "block-cidrs": "192.0.2.0/24", "use-gzip": true, "hsts-max-age": 5});
    for (more, words) in [
        (json!({"cutOver": true}), "cutOver needs nginxConfigMap"),
        (json!({"nginxConfigMap": globals}), "block-cidrs, global-auth-url;"),
        (json!({"nginxConfigMap": {"data": {}}}), "under the ConfigMap's `data`"),
        (json!({"standIns": [{"annotations": {"a": "b"}}]}), "standIns[0]: a stand-in needs a filter"),
        (json!({"waivers": [{"annotations": {}}]}), "waivers[0]: annotations"),
    ] {
        assert!(refusal(more.clone()).is_some_and(|why| why.contains(words)), "{:?}", refusal(more));
    }

    let stand_ins = json!([{"configMapKeys": ["global-auth-url"], "filter": middleware("sso")}]);
    let waivers = json!([{"configMapKeys": ["block-cidrs"]}]);
    let cluster = cluster_with(
        json!({"cutOver": true, "nginxConfigMap": globals, "standIns": stand_ins, "waivers": waivers}),
        "",
    );
    assert_says(&publish(&cluster, &simple(&[])), "closed", "global-auth-url in nginx's ConfigMap");
    let exempt = secured(&cluster, simple(&[("enable-global-auth", "false")]));
    assert_eq!(verdict(&publish(&cluster, &exempt)), "served");
    assert_eq!(
        rules_on(&cluster, "a", "https")[0]["filters"][0]["responseHeaderModifier"]["set"][0]["value"],
        "max-age=5; includeSubDomains"
    );
}

#[test]
fn a_canary_gets_its_share_its_header_and_its_cookie() {
    let cluster = cluster();
    let annotations = [
        ("canary", "true"),
        ("canary-weight", "50"),
        ("canary-weight-total", "1000"),
        ("canary-by-header", "x-new"),
        ("canary-by-cookie", "new"),
    ];
    assert_says(
        &publish(&cluster, &ingress("next", &annotations, &[path("/", "Prefix", "new")])),
        "closed",
        "no other Ingress",
    );
    publish(&cluster, &ingress("main", &[], &[path("/", "Prefix", "old")]));
    let summary = |rule: &Value| {
        let shares: Vec<_> = items(&rule["backendRefs"]).iter().map(|it| json!([it["name"], it["weight"]])).collect();
        json!([rule["matches"][0]["headers"][0]["name"], shares])
    };
    let (new, old) = (json!([["new", 1]]), json!([["old", 1]]));
    let expected =
        json!([["x-new", new], ["x-new", old], ["Cookie", new], ["Cookie", old], [null, [["old", 950], ["new", 50]]]]);
    assert_eq!(
        (rules(&cluster, "main").iter().map(summary).collect::<Value>(), rules(&cluster, "next").len()),
        (expected, 0)
    );
    assert_eq!(verdict(&cluster.run("routes", "next")), "served");
}

#[test]
fn a_challenge_is_served_over_http_and_without_a_login() {
    let cluster = cluster();
    let paths = [path("/", "Prefix", "web"), path("/.well-known/acme-challenge/x", "Exact", "new")];
    publish(&cluster, &secured(&cluster, ingress("a", &[("auth-type", "basic")], &paths)));
    let mut backends: Vec<String> =
        rules(&cluster, "a").iter().map(|rule| text(&rule["backendRefs"][0]["name"]).into()).collect();
    backends.sort();
    assert_eq!(backends, [CLOSED_BACKEND, "new"]);
}

#[test]
fn a_port_may_be_named_by_its_target_as_nginx_allows() {
    let (cluster, mut by_target) = (cluster(), simple(&[]));
    by_target["spec"]["rules"][0]["http"]["paths"][0]["backend"]["service"]["port"]["number"] = json!(8080);
    publish(&cluster, &by_target);
    assert_eq!(rules(&cluster, "a")[0]["backendRefs"][0]["port"], 80);
}

#[test]
fn the_config_map_holds_where_an_annotation_is_unreadable_and_its_waiver_covers_no_annotation() {
    let globals = json!({"force-ssl-redirect": true, "server-snippet": "a;"});
    let cluster =
        cluster_with(json!({"nginxConfigMap": globals, "waivers": [{"configMapKeys": ["server-snippet"]}]}), "");
    let plain = ("force-ssl-redirect", "false");
    for (annotations, expected) in [
        (&[plain][..], "served"),
        (&[("force-ssl-redirect", "no")], "closed"),
        (&[plain, ("server-snippet", "a;")], "closed"),
        (&[plain, ("haproxy.org/auth-type", "basic")], "closed"),
    ] {
        assert_eq!(verdict(&publish(&cluster, &simple(annotations))), expected, "{annotations:?}");
    }
}

#[test]
fn a_host_with_no_paths_still_redirects() {
    let cluster = cluster();
    for annotation in [("permanent-redirect", "https://b.example"), ("app-root", "/app")] {
        publish(&cluster, &ingress("a", &[annotation], &[]));
        assert_eq!(rules(&cluster, "a")[0]["filters"][0]["type"], "RequestRedirect");
    }
    assert_says(
        &publish(&cluster, &ingress("a", &[("server-snippet", "return 301 /;")], &[])),
        "closed",
        "server-snippet",
    );
}

#[test]
fn nginxs_limit_on_a_body_is_named_in_one_warning_until_the_config_answers_it() {
    let waivers = json!([{"configMapKeys": ["proxy-body-size"]}]);
    for (config, lost) in [
        (json!({}), Some("1m")),
        (json!({"nginxConfigMap": {"proxy-body-size": "8m"}}), Some("8m")),
        (json!({"nginxConfigMap": {"proxy-body-size": 0}}), None),
        (json!({"waivers": waivers}), None),
    ] {
        let cluster = cluster_with(config, "");
        let (run, warnings) = (publish(&cluster, &simple(&[])), cluster.run("gateways", "").events);
        assert_eq!((verdict(&run), warnings.len()), ("served", usize::from(lost.is_some())));
        assert_eq!(run.events[0].split_once("nginx's limit of ").map(|(_, size)| size), lost);
        assert!(lost.is_none_or(|size| warnings[0].starts_with("Warning") && warnings[0].contains(size)));
    }
}

#[test]
fn a_stand_in_for_the_limit_on_a_body_spares_an_ingress_that_has_its_own() {
    let stand_ins = json!([{"configMapKeys": ["proxy-body-size"], "filter": middleware("small")}]);
    let cluster = cluster_with(json!({"standIns": stand_ins}), "");
    put_middleware(&cluster, "small");
    for (size, expected, is_limited) in
        [("", "served", true), ("much", "changed", true), ("1g", "changed", false), ("0", "served", false)]
    {
        let run = publish(&cluster, &simple(&[("proxy-body-size", size)]));
        let filter = &rules(&cluster, "a")[0]["filters"][0]["extensionRef"]["name"];
        assert_eq!((verdict(&run), filter == "small"), (expected, is_limited), "{size}");
    }
}

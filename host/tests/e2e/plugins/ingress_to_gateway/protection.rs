//! No request gets further than nginx would let it, although Traefik ranks routes in its own way.

use super::*;

const LOCKED: (&str, &str) = ("auth-type", "basic");
const CLOSED: &str = "500";

/// A target, a Service and annotations.
type Routing<'a> = (&'a str, &'a str, &'a [(&'a str, &'a str)]);

async fn create_all(api: &Api, ingresses: &[Routing<'_>]) {
    for (number, (target, service, annotations)) in ingresses.iter().enumerate() {
        api.create(INGRESS, &format!("i{number}"), routing(target, service, annotations)).await;
    }
}

#[tokio::test]
async fn no_spelling_of_a_path_gets_past_a_rewrite_or_a_closed_path() {
    let Some((edge, api)) = edge_with(&["web", "api"]).await else { return };
    let ingresses: &[(_, _, &[_])] = &[
        ("a.test/(.*)", "web", &[("rewrite-target", "/public/$1")]),
        ("b.test/(.*)", "web", &[("use-regex", "true")]),
        ("b.test/api", "api", &[]),
        ("b.test/admin", "web", &[LOCKED]),
        ("c.test/", "web", &[]),
        ("c.test/admin", "web", &[LOCKED, ("rewrite-target", "/")]),
        ("d.test/app(/|$)(.*)", "api", &[("rewrite-target", "/v2/$2")]),
        ("d.test/", "web", &[]),
        ("d.test/app/admin(/|$)(.*)", "api", &[LOCKED, ("rewrite-target", "/$2")]),
        ("e.test/hook", "web", &[]),
    ];
    create_all(&api, ingresses).await;
    edge.settle().await;
    let cases = [
        ("a.test/admin/keys", "web /public/admin/keys"),
        ("a.test/", "web /public/"),
        ("a.test/..%2Fadmin/keys", CLOSED),
        ("a.test/%2e%2e%2fadmin/keys", CLOSED),
        ("a.test/%2e%2e/admin/keys", "web /public/admin/keys"),
        ("b.test/api/x", "api /api/x"),
        ("b.test/admin/x", CLOSED),
        ("b.test/x", "web /x"),
        ("c.test/ADMIN/x", CLOSED),
        ("c.test/admin.php", CLOSED),
        ("c.test/admin%2Fx", CLOSED),
        ("c.test/%2fadmin", CLOSED),
        ("c.test/%61dmin", CLOSED),
        ("c.test//admin", CLOSED),
        ("c.test/x/..%2Fadmin", CLOSED),
        ("c.test/admin%0A", CLOSED),
        ("c.test/shop/a%2Fb", "web /shop/a%2Fb"),
        ("d.test/app", "api /v2/"),
        ("d.test/app/x/", "api /v2/x/"),
        ("d.test/APP/x", CLOSED),
        ("d.test/app/admin%0a", CLOSED),
        ("d.test/apple", "web /apple"),
        ("e.test/hooks", "web /hooks"),
        ("e.test/hook/..%2Fscript", CLOSED),
    ];
    expect_answers(&edge, &cases).await;
    expect_event(&api, "i6", "changed", "only in the case that it is written in").await;
}

#[tokio::test]
async fn a_host_keeps_its_requests_from_wider_hosts_and_its_restrictions_for_all_its_ingresses() {
    let Some((mut edge, api)) = edge_with(&["web", "wide"]).await else { return };
    let other = edge.world.another("other").await;
    edge.serve(&other, "second").await;
    create_older(&other, "older", routing("twice.test/", "second", &[])).await;
    let ingresses: &[(_, _, &[_])] = &[
        ("twice.test/", "web", &[]),
        ("*.example.com/api", "wide", &[]),
        ("a.example.com/", "web", &[LOCKED]),
        ("b.example.com/", "web", &[]),
        ("c.example.com/shop", "web", &[]),
        ("/status", "wide", &[]),
        ("certs.test/admin", "web", &[("auth-tls-secret", "ca")]),
        ("snippet.test/admin", "web", &[("server-snippet", "deny all;")]),
    ];
    create_all(&api, ingresses).await;
    for host in ["certs", "snippet"] {
        other.create(INGRESS, host, routing(&format!("{host}.test/"), "second", &[])).await;
    }
    edge.settle().await;
    let cases = [
        ("twice.test/", "second"),
        ("x.example.com/api", "wide"),
        ("x.example.com/status", CLOSED),
        ("a.example.com/api", CLOSED),
        ("b.example.com/api", "web"),
        ("b.example.com/status", "web"),
        ("c.example.com/api", CLOSED),
        ("nobody.test/status", "wide"),
        ("certs.test/", CLOSED),
        ("snippet.test/", CLOSED),
    ];
    expect_answers(&edge, &cases).await;
    assert_eq!([other.address("certs").await, other.address("snippet").await], [Value::Null, Value::Null]);
    expect_event(&other, "snippet", "closed", &format!("server-snippet of the Ingress {}/i7", api.namespace)).await;
    expect_event(&api, "i0", "changed", "/older has twice.test/, and keeps it").await;
    let rules = api.list(HTTP_ROUTE).await.into_iter().flat_map(|route| items(&route["spec"]["rules"]).to_vec());
    assert!({ rules }.all(|rule| rule["backendRefs"].is_array()), "Contour drops a rule that has no backend");

    other.delete(INGRESS, "older").await;
    api.delete(INGRESS, "i7").await;
    edge.settle().await;
    expect_answers(&edge, &[("twice.test/", "web"), ("snippet.test/", "second")]).await;
}

#[tokio::test]
async fn a_filter_that_is_missing_or_broken_closes_its_path() {
    let Some(mut edge) =
        Edge::with_config(json!({"standIns": [stand_in(json!({"auth-type": "basic"}), "password")]})).await
    else {
        return;
    };
    let api = edge.world.within(&edge.world.namespace);
    edge.serve(&api, "web").await;
    create_all(&api, &[("a.test/", "web", &[]), ("a.test/admin", "web", &[LOCKED])]).await;
    let expect = async |admin: &str| {
        edge.settle().await;
        expect_answers(&edge, &[("a.test/", "web"), ("a.test/admin/x", admin), ("a.test/admin.php", admin)]).await;
    };
    expect(CLOSED).await;
    expect_event(&api, "i1", "closed", "this namespace has none").await;
    // Traefik drops a rule whose Middleware lacks its Secret, and says nothing of it in the route's status.
    api.create(MIDDLEWARE, "password", json!({"spec": {"basicAuth": {"secret": "users"}}})).await;
    expect("503").await;
    api.create(SECRET, "users", json!({"stringData": {"auth": "a:b"}})).await;
    expect("401").await;
    api.delete(MIDDLEWARE, "password").await;
    expect(CLOSED).await;
    assert_eq!(api.address("i1").await, Value::Null);
}

#[tokio::test]
async fn no_sibling_serves_the_paths_of_an_ingress_outside_the_plugins_namespaces() {
    let Some((edge, api)) = edge_with(&["web"]).await else { return };
    edge.confine().await;
    let (outside, system) = (edge.world.another("outside").await, edge.world.system());
    let of_class = |class: &str, mut ingress: Value| {
        ingress["spec"]["ingressClassName"] = json!(class);
        ingress
    };
    create_older(&outside, "older", routing("c.test/", "web", &[])).await;
    create_all(&api, &[("a.test/", "web", &[]), ("b.test/", "web", &[]), ("c.test/", "web", &[])]).await;
    outside.create(INGRESS, "admin", of_class("nginx", routing("a.test/admin", "web", &[LOCKED]))).await;
    system.create(INGRESS, "status", routing("a.test/status", "web", &[])).await;
    outside.create(INGRESS, "theirs", of_class("another", routing("a.test/theirs", "web", &[LOCKED]))).await;
    outside.create(INGRESS, "snippet", routing("b.test/x", "web", &[("server-snippet", "deny all;")])).await;
    expect_event(&api, "i0", "changed", "a.test/status answers 500, because its Ingress").await;
    expect_event(&api, "i1", "closed", "server-snippet").await;
    expect_event(&api, "i2", "closed", "outside the plugin's namespaces").await;
    edge.settle().await;
    let closed = ["a.test/admin/x", "a.test/admin%2Fx", "a.test/status", "b.test/", "c.test/"];
    expect_answers(&edge, &closed.map(|url| (url, CLOSED))).await;
    expect_answers(&edge, &[("a.test/", "web"), ("a.test/theirs", "web")]).await;
    assert_eq!((outside.list(HTTP_ROUTE).await.len(), system.list(HTTP_ROUTE).await.len()), (0, 0));

    outside.delete(INGRESS, "admin").await;
    becomes!(ask(&edge, "a.test/admin/x").await, "web /admin/x");
}

#[tokio::test]
async fn a_rule_with_no_host_waits_until_every_other_host_outranks_it() {
    let Some((edge, api)) = edge_with(&["web", "wide"]).await else { return };
    let full = edge.world.another("full").await;
    full.create(INGRESS, "locked", routing("a.test/", "web", &[LOCKED])).await;
    becomes!(full.list(HTTP_ROUTE).await.len(), 1);
    // The route that would outrank the new rule can't be made while this quota is there.
    let (quota, name) = (kind("v1", "ResourceQuota", "resourcequotas"), "count/httproutes.gateway.networking.k8s.io");
    full.create(quota, "routes", json!({"spec": {"hard": {name: "1"}}})).await;
    full.patch(quota, "routes/status", json!({"status": {"hard": {name: "1"}, "used": {name: "1"}}})).await;
    api.create(INGRESS, "wide", routing("/api", "wide", &[])).await;
    expect_event(&api, "wide", "its new paths", "").await;
    edge.sync().await;
    expect_answers(&edge, &[("a.test/api", CLOSED), ("b.test/api", "404")]).await;
    assert_eq!(api.address("wide").await, Value::Null);

    full.delete(quota, "routes").await;
    becomes!(ask(&edge, "b.test/api").await, "wide /api");
    expect_answers(&edge, &[("a.test/api", CLOSED)]).await;
}

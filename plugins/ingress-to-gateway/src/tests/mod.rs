//! The module on the SDK's harness. The host's end-to-end tests send real requests through Traefik.

mod annotations;
mod features;
mod gateways;
mod model;
mod rollout;
mod routing;

use oarlock_sdk::Kind;
use oarlock_sdk::testing::{Cluster, Run};
use serde_json::{Value, json};

use crate::kinds::{self, items, text};
use crate::names::CLOSED_BACKEND;
use crate::nginx::annotations::PREFIX;

const HOST: &str = "a.example.com";

fn config(mut more: Value) -> Value {
    (more["gateway"]["className"], more["gateway"]["namespace"]) = ("any".into(), "edge".into());
    more
}

/// With the Services `web`, `old` and `new`, and a GatewayClass that lists these features.
fn cluster_with(more: Value, features: &str) -> Cluster {
    let cluster = Cluster::configured(crate::describe, Some("web"), &config(more))
        .unwrap()
        .cluster_scoped(&kinds::gateway_class());
    let features: Vec<Value> = features.split_whitespace().map(|name| json!({"name": name})).collect();
    put(&cluster, &kinds::gateway_class(), "any", json!({"status": {"supportedFeatures": features}}));
    for name in ["web", "old", "new"] {
        put(
            &cluster,
            &kinds::service(),
            name,
            json!({"spec": {"ports": [{"name": "main", "port": 80, "targetPort": 8080}]}}),
        );
    }
    cluster
}

fn cluster() -> Cluster {
    cluster_with(json!({}), "")
}

/// `name` may be `NAMESPACE/NAME`.
fn put(cluster: &Cluster, kind: &Kind, name: &str, mut object: Value) {
    (object["apiVersion"], object["kind"]) = (json!(kind.api_version), json!(kind.kind));
    object["metadata"]["name"] = json!(name.rsplit('/').next());
    if let Some((namespace, _)) = name.split_once('/') {
        object["metadata"]["namespace"] = json!(namespace);
    }
    cluster.put(&object);
}

fn path(path: &str, how: &str, service: &str) -> Value {
    json!({"path": path, "pathType": how, "backend": {"service": {"name": service, "port": {"number": 80}}}})
}

fn ingress(name: &str, annotations: &[(&str, &str)], paths: &[Value]) -> Value {
    let key = |name: &str| if name.contains('/') { name.into() } else { format!("{PREFIX}{name}") };
    let annotations: Value = annotations.iter().map(|(name, value)| (key(name), *value)).collect();
    let spec = json!({"ingressClassName": "web", "rules": [{"host": HOST, "http": {"paths": paths}}]});
    json!({"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": {"name": name, "annotations": annotations}, "spec": spec})
}

/// The Ingress `a`, with the path `/`.
fn simple(annotations: &[(&str, &str)]) -> Value {
    ingress("a", annotations, &[path("/", "Prefix", "web")])
}

fn secured(cluster: &Cluster, mut ingress: Value) -> Value {
    put(cluster, &kinds::secret(), "certificate", json!({}));
    ingress["spec"]["tls"] = json!([{"hosts": [HOST], "secretName": "certificate"}]);
    ingress
}

fn publish(cluster: &Cluster, ingress: &Value) -> Run {
    cluster.put(ingress);
    assert!(cluster.run("gateways", "").outcome.is_ok());
    let run = cluster.run("routes", text(&ingress["metadata"]["name"]));
    assert!(run.outcome.is_ok(), "{run:?}");
    run
}

fn routes(cluster: &Cluster, kind: &Kind, ingress: &str) -> Vec<Value> {
    cluster
        .list_json(kind)
        .into_iter()
        .filter(|route| route["metadata"]["ownerReferences"][0]["name"] == ingress)
        .collect()
}

/// The rules for exact paths and prefixes, on the listeners whose names begin so.
fn rules_on(cluster: &Cluster, ingress: &str, listener: &str) -> Vec<Value> {
    let is_on = |parent: &Value| text(&parent["sectionName"]).split('-').next() == Some(listener);
    let routes = routes(cluster, &kinds::http_route(), ingress)
        .into_iter()
        .filter(|route| items(&route["spec"]["parentRefs"]).iter().any(is_on));
    let rules = routes.flat_map(|route| items(&route["spec"]["rules"]).to_vec());
    rules.filter(|rule| rule["matches"][0]["path"]["type"] != "RegularExpression").collect()
}

fn rules(cluster: &Cluster, ingress: &str) -> Vec<Value> {
    rules_on(cluster, ingress, "http")
}

fn is_closed(rules: &[Value]) -> bool {
    !rules.is_empty() && rules.iter().all(|rule| rule["backendRefs"][0]["name"] == CLOSED_BACKEND)
}

/// `served`, `changed` or `closed`.
fn verdict(run: &Run) -> &str {
    run.events[0].split(": ").nth(1).unwrap()
}

#[track_caller]
fn assert_says(run: &Run, expected: &str, words: &str) {
    assert!(
        verdict(run) == expected && run.events.concat().contains(words),
        "expected {expected} and {words:?} in {:?}",
        run.events
    );
}

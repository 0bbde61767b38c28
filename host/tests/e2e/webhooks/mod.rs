//! Admission and conversion, as the real API server calls them. The chart's part is in `deploy/webhooks.rs`.

mod admission;
mod commands;
mod conversion;
mod failures;
mod registration;
mod requests;

use oarlock_core::object::error::CallError;
use oarlock_core::write::Request;

use crate::harness::*;

fn resource(kind: Kind) -> String {
    kind.crd_name().trim_end_matches('.').into()
}

/// The spec of a puppet that has just these webhooks, and is granted them.
fn intercepting(kind: Kind, webhooks: &Value) -> Value {
    let mut declared = webhooks.clone();
    declared.as_array_mut().unwrap().iter_mut().for_each(|webhook| webhook["kind"] = json!(kind));
    let grant = json!({"resource": resource(kind), "types": ["mutating", "validating"]});
    json!({"config": {"noController": true, "webhooks": declared}, "webhooks": [grant]})
}

pub fn validating(kind: Kind) -> Value {
    intercepting(kind, &json!([{"type": "validating"}]))
}

/// The same, with a failure that blocks the request.
fn strict(kind: Kind, steps: &Value) -> Value {
    let mut spec = intercepting(kind, &json!([{"type": "validating", "steps": steps}]));
    spec["webhooks"][0]["failurePolicy"] = "Fail".into();
    spec
}

fn warn(text: &str) -> Value {
    json!([{"do": "warn", "text": text}])
}

/// A ConfigMap on which the puppet's validating webhook takes these steps.
fn steps(steps: &Value) -> Value {
    json!({"data": {"validating": steps.to_string()}})
}

/// The warnings for a create that stores nothing.
async fn try_out(api: &Api, kind: Kind, mut body: Value) -> Result<Vec<String>, CallError> {
    (body["apiVersion"], body["kind"], body["metadata"]["name"]) =
        (json!(kind.api_version), json!(kind.name), json!("trial"));
    Ok(api.cluster.send_with_warnings(Request::json("POST", api.path(kind, ""), &body).dry_run()).await?.1)
}

async fn warnings(api: &Api) -> Vec<String> {
    try_out(api, CONFIG_MAP, json!({})).await.unwrap()
}

fn configuration_name(world: &World) -> String {
    format!("{}.oarlock.dev", world.system().namespace)
}

async fn is_registered(host: &Host, plugin: &str) -> bool {
    host.plugin(plugin).await["webhooks"]["registered"] == true
}

/// Puts examples/cronjob into the plugin folder, and its CRD into a world that has a control plane of its own.
pub async fn install_cronjob(world: &World) {
    world.plugin("cronjob", "cronjob", World::example_spec("cronjob"));
    let (is_ok, crds) = oarlock(&world.plugins(), None, &["inspect", "--crds", "cronjob.wasm"]);
    assert!(is_ok, "{crds}");
    world.install(&serde_saphyr::from_str(&crds).unwrap()).await;
}

#[allow(clippy::needless_pass_by_value)]
pub fn cronjob(schedule: Value) -> Value {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "busybox"}]});
    json!({"spec": {"schedule": schedule, "jobTemplate": {"spec": {"template": {"spec": pod}}}}})
}

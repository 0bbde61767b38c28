//! The Secret, the StatefulSet and the Service of one Valkey.

use base64::Engine as _;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use oarlock_sdk::Propagation;
use oarlock_sdk::prelude::*;
use serde_json::{Value, json};

use crate::api::{Secret, Service, Spec, StatefulSet};
use crate::server::PORT;

pub const LABEL: &str = "examples.oarlock.dev/valkey";

fn metadata(name: &str, cx: &Context) -> Value {
    json!({"name": name, "labels": {LABEL: cx.name()}})
}

fn secret_name(cx: &Context) -> String {
    format!("{}-auth", cx.name())
}

/// The password in the Secret, which is made if it is missing.
pub fn password(cx: &Context) -> Result<String> {
    let mut random = [0; 24];
    getrandom::fill(&mut random).map_err(Error::retry)?;
    let new = BASE64_STANDARD.encode(BASE64_URL_SAFE_NO_PAD.encode(random));
    let secret = json!({"metadata": metadata(&secret_name(cx), cx), "data": {"password": new}});
    let stored = cx.objects::<Secret>().once().apply_child(&secret)?;
    let password = stored.data.get("password").ok_or_else(|| Error::stalled("the Secret has no password"))?;
    Ok(String::from_utf8(BASE64_STANDARD.decode(password)?)?)
}

pub fn apply_stateful_set(spec: &Spec, replicas: usize, cx: &Context) -> Result<()> {
    // Each server starts as a replica of nobody, so that a primary that returns takes no writes.
    let arguments = "--requirepass $(PASSWORD) --masterauth $(PASSWORD) --appendonly yes --dir /data --replicaof 0.0.0.0 0 \
                     --repl-ping-replica-period 2 --repl-timeout 15";
    let container = json!({
        "name": "valkey", "image": spec.image, "args": arguments.split(' ').collect::<Vec<_>>(),
        "env": [{"name": "PASSWORD", "valueFrom": {"secretKeyRef": {"name": secret_name(cx), "key": "password"}}}],
        "ports": [{"name": "valkey", "containerPort": PORT}],
        "readinessProbe": {"tcpSocket": {"port": PORT}},
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    });
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": spec.storage}}});
    let labels = json!({LABEL: cx.name()});
    let set = json!({
        "metadata": metadata(cx.name(), cx),
        "spec": {
            "replicas": replicas, "serviceName": cx.name(), "podManagementPolicy": "Parallel",
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": [container]}},
            "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}],
        },
    });
    // The claim templates are immutable. The pods and their claims stay while the StatefulSet is made again.
    cx.objects::<StatefulSet>().remake(Propagation::Orphan).apply_child(&set).map(drop)
}

/// Clients use this. It leads to no pod until there is a primary.
pub fn apply_service(primary: Option<&str>, cx: &Context) -> Result<()> {
    let selector = json!({LABEL: cx.name(), "statefulset.kubernetes.io/pod-name": primary.unwrap_or_default()});
    let spec = json!({"selector": selector, "ports": [{"name": "valkey", "port": PORT}]});
    cx.objects::<Service>().apply_child(&json!({"metadata": metadata(cx.name(), cx), "spec": spec})).map(drop)
}

//! What Kubernetes' sample-controller does: a Foo keeps a Deployment, and reports its available replicas.
//!
//! The Foo CRD is that project's own, `crd-status-subresource.yaml` in kubernetes/sample-controller.
//! As with any child, the old Deployment is pruned when `deploymentName` changes.

use k8s_openapi::api::apps::v1::Deployment;
use oarlock_sdk::Reason;
use oarlock_sdk::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::json;

oarlock_sdk::kind!(FooKind, "samplecontroller.k8s.io/v1alpha1", "Foo");

#[derive(Default, Serialize, Deserialize)]
struct Foo {
    #[serde(flatten)]
    kind: FooKind,
    #[serde(default)]
    spec: FooSpec,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct FooSpec {
    deployment_name: String,
    replicas: Option<i32>,
}

oarlock_sdk::export!(describe);

fn describe(_: Option<&NoConfig>) -> Module {
    Module::new().controller(Controller::new("foo", reconcile).with_status()).children::<Deployment>()
}

fn reconcile(Foo { spec, .. }: &Foo, cx: &Context) -> Result<Outcome> {
    if spec.deployment_name.is_empty() {
        return Err(Error::stalled("spec.deploymentName is not set"));
    }
    let labels = json!({"app": "nginx", "controller": cx.name()});
    let mut wanted = json!({
        "metadata": {"name": spec.deployment_name},
        "spec": {
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "nginx", "image": "nginx:latest"}]}},
        },
    });
    if let Some(replicas) = spec.replicas {
        wanted["spec"]["replicas"] = replicas.into();
    }
    let deployment = match cx.objects::<Deployment>().apply_child(&wanted) {
        // No retry is needed: the Deployment is in the read set, so its removal runs this again.
        Err(error) if error.reason() == Some(Reason::NotOwned) => return Err(Error::stalled(error)),
        applied => applied?,
    };
    let available = deployment.status.and_then(|status| status.available_replicas).unwrap_or(0);
    cx.apply_status(&json!({"availableReplicas": available}))?;
    cx.event("Synced", "the Deployment is in place");
    Ok(Outcome::Done)
}

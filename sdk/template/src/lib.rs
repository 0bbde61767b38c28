//! For each Greeting, keeps a ConfigMap with its message.

mod api;
#[cfg(test)]
mod tests;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::CustomResourceExt;
use kube::core::ObjectMeta;
use oarlock_sdk::prelude::*;

use crate::api::{Greeting, GreetingStatus};

oarlock_sdk::export!(describe);

/// What the plugin watches and writes. The host refuses anything else.
fn describe(_: Option<&NoConfig>) -> Module {
    Module::new()
        .controller(Controller::new("greeting", reconcile).with_status())
        .children::<ConfigMap>()
        .crd(Greeting::crd)
}

/// Runs for each Greeting, and again whenever it or anything that this reads or writes changes.
fn reconcile(greeting: &Greeting, cx: &Context) -> Result<Outcome> {
    let message = format!("Hello, {}!", greeting.spec.name);
    cx.apply_child(&ConfigMap {
        metadata: ObjectMeta {
            name: Some(cx.name().into()),
            ..Default::default()
        },
        data: Some([("message".into(), message)].into()),
        ..Default::default()
    })?;

    let ready = cx.condition("Ready", true, "Published", "the ConfigMap is in place")?;
    cx.apply_status(&GreetingStatus {
        conditions: vec![ready],
        observed_generation: cx.generation(),
    })?;
    Ok(Outcome::Done)
}

//! A Policy claims the Deployments that it selects, and binds them: at once, or if it is lazy, after their spec
//! is next edited.
//!
//! Schedulers that reconcile the Policy must remember to release its claims, and miss a deletion that happens while
//! they are down. Here the Deployment is the primary and its claim is worked out afresh from the Policies that
//! exist, so a claim can't go stale.

mod api;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oarlock_sdk::log;
use oarlock_sdk::prelude::*;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::api::{Binding, BindingSpec, Policy};

/// The name of the Policy that holds the Deployment.
const CLAIM: &str = "examples.oarlock.dev/policy";
/// While a lazy Policy waits for an edit: a digest of the spec that it claimed.
const WAITING: &str = "examples.oarlock.dev/unedited-spec";

oarlock_sdk::export!(describe);

fn describe(_: Option<&NoConfig>) -> Module {
    Module::new()
        .controller(Controller::new("claim", reconcile).ignore_status_changes())
        .uses(Use::of::<Deployment>().verbs([Verb::Patch]))
        .reads::<Policy>()
        .children::<Binding>()
}

fn reconcile(deployment: &Deployment, cx: &Context) -> Result<Outcome> {
    // Only the last case below has a Binding.
    cx.want_no_children()?;
    let annotation = |name: &str| deployment.metadata.annotations.as_ref()?.get(name).map(String::as_str);
    let Some(policy) = choose(deployment, annotation(CLAIM), cx)? else {
        cx.apply_primary(&json!({}))?;
        return Ok(Outcome::Done);
    };

    let spec = spec_digest(cx)?;
    let is_new_claim = annotation(CLAIM) != Some(policy.name());
    if policy.spec.lazy && (is_new_claim || annotation(WAITING) == Some(&spec)) {
        cx.apply_primary(&json!({"metadata": {"annotations": {CLAIM: policy.name(), WAITING: spec}}}))?;
        return Ok(Outcome::Done);
    }

    cx.apply_primary(&json!({"metadata": {"annotations": {CLAIM: policy.name()}}}))?;
    cx.apply_child(&Binding {
        metadata: ObjectMeta { name: Some(cx.name().into()), ..Default::default() },
        spec: BindingSpec { deployment: cx.name().into(), policy: policy.name().into() },
        ..Default::default()
    })?;
    Ok(Outcome::Done)
}

/// Of the Policies that select the Deployment, the one that already holds it, else the first by name.
fn choose(deployment: &Deployment, holder: Option<&str>, cx: &Context) -> Result<Option<Policy>> {
    let labels = deployment.metadata.labels.clone().unwrap_or_default();
    let policies = cx.objects::<Policy>().list_each()?.into_iter();
    let readable = policies.filter_map(|policy| policy.inspect_err(|error| log::warn!("{error}")).ok());
    Ok(readable.filter(|policy| policy.selects(&labels)).min_by_key(|policy| Some(policy.name()) != holder))
}

/// `metadata.generation` won't do, because an annotation bumps a Deployment's. The digest is of the server's JSON,
/// so that it covers fields newer than this module's `k8s-openapi`.
fn spec_digest(cx: &Context) -> Result<String> {
    let deployment: Value = serde_json::from_str(cx.primary_json().unwrap_or_default())?;
    Ok(format!("{:x}", Sha256::digest(deployment["spec"].to_string())))
}

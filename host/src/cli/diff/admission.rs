//! Finds the stored objects that a version's webhooks would refuse, or fail to convert.

use std::sync::Arc;

use anyhow::Context as _;
use futures::StreamExt as _;
use indicatif::ProgressBar;
use oarlock_core::base::text::printable;
use oarlock_core::object::Object;
use oarlock_core::plugin::webhook::{AdmissionOperation, Webhook, WebhookType};
use oarlock_core::webhook::admission::AdmissionReview;
use oarlock_core::webhook::conversion::ConversionReview;
use oarlock_core::webhook::review::{Attributes, User};
use serde_json::Value;

use crate::base::clock;
use crate::cluster::Query;
use crate::webhook::call::{CALL_TIMEOUT, Caller};

const MAX_CONCURRENT: usize = 4;
/// The webhooks see this as the user.
const USER: &str = "oarlock-diff";

/// A line for each such object.
pub async fn refusals(caller: &Caller, bar: &ProgressBar) -> anyhow::Result<Vec<String>> {
    let (program, mut lines) = (&caller.program, Vec::new());
    for declared in program.kinds() {
        let is_for_kind = |webhook: &&Webhook| declared.usage.is(&webhook.kind()) && webhook.subresource.is_empty();
        let mut webhooks: Vec<&Webhook> = program.unit_spec.webhooks.iter().filter(is_for_kind).collect();
        webhooks.sort_by_key(|webhook| webhook.r#type);
        let Some(resource) = declared.view.resource().ok().filter(|_| !webhooks.is_empty()) else { continue };
        // A conversion serves every namespace.
        let is_bounded =
            resource.namespaced && webhooks.iter().all(|webhook| webhook.r#type != WebhookType::Conversion);
        let everywhere = [String::new()];
        for namespace in program.access.named_namespaces().filter(|_| is_bounded).unwrap_or(&everywhere) {
            let listed =
                caller.services.cluster.list(&Query::all(&resource, namespace), |object| Ok(Some(object))).await;
            let (_, objects) = listed.with_context(|| format!("can't list {} to try its webhooks", resource.kind))?;
            bar.inc_length(objects.len() as u64);
            let checks = objects.iter().map(async |object| (&object.id, problem(caller, &webhooks, object).await));
            let mut checks = futures::stream::iter(checks).buffered(MAX_CONCURRENT);
            while let Some((id, problem)) = checks.next().await {
                bar.inc(1);
                lines.extend(problem.map(|problem| printable(&format!("{} {id}: {problem}", resource.kind.kind))));
            }
        }
    }
    Ok(lines)
}

async fn problem(caller: &Caller, webhooks: &[&Webhook], object: &Arc<Object>) -> Option<String> {
    let stored = object.value()?;
    if let Some(why) = refusal(caller, webhooks, object, &stored, AdmissionOperation::Update).await {
        return Some(format!("on its next update: {why}"));
    }
    if let Some(why) = refusal(caller, webhooks, object, &stored, AdmissionOperation::Create).await {
        return Some(format!("if it were created again: {why}"));
    }
    let webhook = webhooks.iter().find(|webhook| webhook.r#type == WebhookType::Conversion)?;
    for version in &webhook.versions {
        let objects = vec![serde_json::value::to_raw_value(&stored).ok()?];
        let mut review =
            ConversionReview::new(String::new(), &format!("{}/{version}", webhook.group()), objects).ok()?;
        if let Err(why) = caller.convert(webhook, &mut review, clock::now() + CALL_TIMEOUT).await {
            return Some(format!("when it is read as {version}: {why}"));
        }
    }
    None
}

/// Sends the object as it is stored through the mutating and then the validating webhook.
async fn refusal(
    caller: &Caller,
    webhooks: &[&Webhook],
    object: &Object,
    stored: &Value,
    operation: AdmissionOperation,
) -> Option<String> {
    let (mut new, old) = (stored.clone(), Some(stored).filter(|_| operation == AdmissionOperation::Update));
    for webhook in webhooks.iter().filter(|webhook| webhook.selector.matches(object)) {
        let (namespace, name) = (object.id.namespace.to_string(), object.id.name.to_string());
        let user = User { username: USER.into(), ..User::default() };
        let attributes = Attributes { operation, namespace, name, user, dry_run: true };
        let review = AdmissionReview::simulated(webhook, attributes, [Some(&new), old]);
        if review.is_for(webhook.r#type, webhook) && caller.program.access.intercepts_in(review.namespace()) {
            let verdict = caller.admit(webhook, &review, clock::now()).await;
            if let Some(why) = verdict.message().or(verdict.skipped.as_deref()) {
                return Some(why.into());
            }
            new = verdict.mutation.map_or(new, |(object, _)| object);
        }
    }
    None
}

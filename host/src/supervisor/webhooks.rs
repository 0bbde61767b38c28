//! Checks that a new version's webhooks can take over from the running one's.

use std::collections::BTreeSet;
use std::time::Duration;

use oarlock_core::object::Id;
use oarlock_core::object::error::CallError;
use oarlock_core::object::kind::Resource;
use oarlock_core::plugin::manifest::{Manifest, Spec};
use oarlock_core::plugin::status::NotReadyReason;
use oarlock_core::plugin::unit_spec::UnitSpec;
use oarlock_core::plugin::webhook::converted;
use oarlock_core::plugin::webhook::{Webhook, WebhookType};
use oarlock_core::webhook::storage::{check_conversion, is_converted_by_webhook, needs_conversion};

use crate::loader::Refusal;
use crate::reconcile::Services;
use crate::webhook::Webhooks;

/// A host that has just started learns from the others what a plugin has converted so far.
const MAX_WAIT_FOR_OTHERS: Duration = Duration::from_secs(5);

fn declared(units: &[UnitSpec]) -> &[Webhook] {
    units.iter().map(|unit| &unit.webhooks[..]).find(|webhooks| !webhooks.is_empty()).unwrap_or_default()
}

/// Refuses webhooks that this host can't serve.
pub fn check_served(
    services: &Services,
    webhooks: &Webhooks,
    manifest: &Manifest,
    units: &[UnitSpec],
) -> Result<(), Refusal> {
    let (memory, total) = (manifest.spec.limits.memory, services.engine.options.webhook_memory);
    if declared(units).is_empty() {
        Ok(())
    } else if webhooks.endpoint().is_none() {
        let message = "the module has webhooks, and this host serves none; start it with --webhook-address, or set the \
                       chart's webhooks.enabled";
        Err(Refusal::permanent(NotReadyReason::WebhooksUnavailable, message.into()))
    } else if memory.0 > total.0 / 2 {
        let message = format!(
            "spec.limits.memory: {memory} is more than half of the {total} for all webhooks; lower it, or raise --webhook-memory"
        );
        Err(Refusal::permanent(NotReadyReason::InvalidSpec, message))
    } else {
        Ok(())
    }
}

/// Refuses a version that lacks a conversion which the cluster's objects need. `earlier` is the spec that ran before.
///
/// Returns whether the version converts a CRD that does not use a webhook yet. Objects that are read from such a CRD at
/// another version are wrong, so no unit may start before the conversion is registered.
pub async fn check_conversions(
    services: &Services,
    webhooks: &Webhooks,
    manifest: &Manifest,
    earlier: Option<&Spec>,
    units: &[UnitSpec],
) -> Result<bool, Refusal> {
    let (plugin, declared) = (&manifest.metadata.name, declared(units));
    let conversions = declared.iter().filter(|webhook| webhook.r#type == WebhookType::Conversion);
    let (own, running) = (conversions.map(Webhook::resource).collect::<BTreeSet<_>>(), webhooks.conversions(plugin));
    if earlier.is_none() {
        _ = tokio::time::timeout(MAX_WAIT_FOR_OTHERS, webhooks.until_others_are_seen()).await;
    }
    let elsewhere = webhooks.conversions_elsewhere(plugin);
    let granted_before = earlier.into_iter().flat_map(|spec| converted(&spec.webhooks));
    let mut must_wait = false;
    for name in
        own.iter().chain(&running).chain(&elsewhere).map(String::as_str).chain(granted_before).collect::<BTreeSet<_>>()
    {
        if let Some(other) = webhooks.other_converter(plugin, name) {
            if !own.contains(name) {
                continue;
            }
            let message = format!("the plugin {other} already converts {name}; remove one of the two");
            return Err(Refusal::transient(NotReadyReason::WebhooksUnavailable, message));
        }
        let unreadable = |error: CallError| {
            Refusal::transient(NotReadyReason::KindUnavailable, format!("can't read the CRD {name}: {error}"))
        };
        let crd = match services.cluster.find(Resource::crds().object_path(&Id::new("", name), "")).await {
            // The rights for a version that drops a conversion no longer include its CRD.
            Err(error) if error.code == 403 => match webhooks.last_seen_crd(name) {
                None if !own.contains(name) && has_several_versions(services, name).await.map_err(unreadable)? => {
                    return Err(Refusal::transient(
                        NotReadyReason::ConversionNeeded,
                        format!(
                            "spec.module: the module does not convert {name}, which is served at several versions; keep \
                             the conversion, or first run `oarlock migrate {name} --drop-conversion`"
                        ),
                    ));
                }
                seen => seen.and_then(|crd| crd.value()),
            },
            found => found.map_err(unreadable)?,
        };
        let Some(crd) = crd else { continue };
        check_conversion(&crd, declared, running.iter().any(|it| it == name)).map_err(|problem| {
            Refusal::transient(NotReadyReason::ConversionNeeded, format!("spec.module: {problem}"))
        })?;
        must_wait |= own.contains(name) && needs_conversion(&crd) && !is_converted_by_webhook(&crd);
    }
    Ok(must_wait)
}

/// Asks discovery, which needs no rights.
async fn has_several_versions(services: &Services, crd: &str) -> Result<bool, CallError> {
    let ((plural, group), mut served) = (crd.split_once('.').unwrap_or_default(), 0);
    for api_version in services.cluster.api_versions().await? {
        if api_version.split_once('/').is_some_and(|(it, _)| it == group) {
            let resources = services.cluster.resources(&api_version).await?;
            served += resources.iter().filter(|(resource, _)| resource.plural == plural).count();
        }
    }
    Ok(served > 1)
}

/// Waits until the API server uses the plugin's webhooks.
pub async fn until_registered(webhooks: &Webhooks, manifest: &Manifest) -> Result<(), Refusal> {
    let mut changes = webhooks.changes();
    while let Some(status) = webhooks.status(&manifest.metadata.name).filter(|status| !status.registered) {
        if let Some(problem) = status.problem.filter(|_| status.is_blocked) {
            return Err(Refusal::transient(NotReadyReason::WebhooksUnavailable, problem));
        }
        _ = changes.changed().await;
    }
    Ok(())
}

//! Checks that a new version's webhooks can take over from the running one's.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use oarlock_core::object::Id;
use oarlock_core::object::error::CallError;
use oarlock_core::object::kind::{Resource, qualified};
use oarlock_core::plugin::manifest::{Manifest, Spec};
use oarlock_core::plugin::status::NotReadyReason;
use oarlock_core::plugin::unit_spec::UnitSpec;
use oarlock_core::plugin::webhook::converted;
use oarlock_core::plugin::webhook::{Webhook, WebhookType};
use oarlock_core::webhook::storage::{check_conversion, is_converted_by_webhook, needs_conversion};

use crate::loader::Refusal;
use crate::reconcile::{Program, Services};
use crate::webhook::{SETTLE, Webhooks};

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
/// Returns the CRDs that the version converts and that do not use a webhook yet.
pub async fn check_conversions(
    services: &Services,
    webhooks: &Webhooks,
    manifest: &Manifest,
    earlier: Option<&Spec>,
    units: &[UnitSpec],
) -> Result<BTreeSet<String>, Refusal> {
    let (plugin, declared) = (&manifest.metadata.name, declared(units));
    let conversions = declared.iter().filter(|webhook| webhook.r#type == WebhookType::Conversion);
    let (own, running) = (conversions.map(Webhook::resource).collect::<BTreeSet<_>>(), webhooks.conversions(plugin));
    if earlier.is_none() {
        _ = tokio::time::timeout(MAX_WAIT_FOR_OTHERS, webhooks.until_others_are_seen()).await;
    }
    let elsewhere = webhooks.conversions_elsewhere(plugin);
    let granted_before = earlier.into_iter().flat_map(|spec| converted(&spec.webhooks));
    let (mut unconverted, mut may_be_recent) = (BTreeSet::new(), false);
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
        let is_running = running.iter().any(|it| it == name);
        check_conversion(&crd, declared, is_running).map_err(|problem| {
            Refusal::transient(NotReadyReason::ConversionNeeded, format!("spec.module: {problem}"))
        })?;
        if own.contains(name) && needs_conversion(&crd) && !is_converted_by_webhook(&crd) {
            unconverted.insert(name.to_owned());
        }
        may_be_recent |= own.contains(name) && is_converted_by_webhook(&crd) && !is_running;
    }
    if may_be_recent {
        // Another replica may have registered it a moment ago, and the API server would still list unconverted objects.
        tokio::time::sleep(SETTLE).await;
    }
    Ok(unconverted)
}

/// Waits until the API server converts `crds`. What the caches have read of them so far is wrong, so they list again
/// before any key runs. That is not awaited here, because the lists need a ready replica.
pub async fn start_converting(
    webhooks: &Webhooks,
    manifest: &Manifest,
    crds: &BTreeSet<String>,
    programs: &[Arc<Program>],
) -> Result<(), Refusal> {
    if crds.is_empty() {
        return Ok(());
    }
    until_registered(webhooks, manifest).await?;
    for watch in programs.iter().flat_map(|program| program.watches()) {
        let Resource { plural, kind, .. } = &watch.query().resource;
        if crds.contains(&qualified(plural, kind.group())) {
            watch.mark_stale();
        }
    }
    Ok(())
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
async fn until_registered(webhooks: &Webhooks, manifest: &Manifest) -> Result<(), Refusal> {
    let mut changes = webhooks.changes();
    while let Some(status) = webhooks.status(&manifest.metadata.name).filter(|status| !status.registered) {
        if let Some(problem) = status.problem.filter(|_| status.is_blocked) {
            return Err(Refusal::transient(NotReadyReason::WebhooksUnavailable, problem));
        }
        _ = changes.changed().await;
    }
    Ok(())
}

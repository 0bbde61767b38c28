//! Decides which of a module's CRDs go to a cluster, and refuses a change that would cost stored data.

use std::collections::BTreeSet;

use anyhow::{Context as _, anyhow, ensure};
use oarlock_core::object::Id;
use oarlock_core::object::kind::Resource;
use oarlock_core::object::names::PLUGIN_LABEL;
use oarlock_core::plugin::crd_change::losses;
use oarlock_core::plugin::webhook::{WebhookGrant, converted};
use oarlock_core::webhook::endpoint::Endpoint;
use oarlock_core::webhook::storage::{add_conversion, check_conversion, versions};
use serde_json::Value;

use super::Add;
use crate::cli::install::{Bundle, dry_run_apply, path_of, spec_difference, title};
use crate::cli::{note, show};
use crate::cluster::Cluster;

/// Shows how each CRD would change. A CRD that the cluster has without this plugin's label is removed from the bundle.
///
/// Returns the CRDs that lose a version, as they will be.
pub async fn review(command: &Add, cluster: &Cluster, bundle: &mut Bundle) -> anyhow::Result<Vec<Value>> {
    let (endpoint, mut narrowed) = (Endpoint::Service(command.account.namespace.clone()), Vec::new());
    let label = |crd: &Value| crd["metadata"]["labels"][PLUGIN_LABEL].clone();
    let mut data_losses = Vec::new();
    for mut crd in std::mem::take(&mut bundle.crds) {
        let stored = cluster.find(path_of(&crd)).await.with_context(|| {
            format!("nothing was changed: can't read {}; to ship the module without it, add --skip-crds", title(&crd))
        })?;
        match stored {
            Some(stored) if label(&stored) != label(&crd) => note(&format!(
                "the cluster already has {}, so it is left as it is; to have the module keep it, label it {PLUGIN_LABEL}={}",
                title(&crd),
                bundle.manifest.metadata.name,
            )),
            Some(stored) => {
                add_conversion(&mut crd, &bundle.webhooks, &endpoint, Some(&stored));
                // Pin the write to the version that is checked here.
                crd["metadata"]["resourceVersion"] = stored["metadata"]["resourceVersion"].clone();
                // Compare with a dry run, which has defaults and other managers' fields. If it fails, the installation
                // reports that.
                let next = dry_run_apply(cluster, &crd).await.unwrap_or_else(|_| crd.clone());
                if stored["spec"] != next["spec"] {
                    show(&format!("{} changes:\n{}", title(&crd), spec_difference(&stored, &next)));
                }
                let lost: Vec<String> = losses(&stored, &next).iter().map(ToString::to_string).collect();
                if !lost.is_empty() {
                    data_losses.push(format!("objects of {} can lose data ({})", title(&crd), lost.join("; ")));
                }
                if versions(&stored, "served").any(|old| versions(&next, "served").all(|new| new != old))
                    || version_count(&next) < version_count(&stored)
                {
                    narrowed.push(next);
                }
                bundle.crds.push(crd);
            }
            None => bundle.crds.push(crd),
        }
    }
    ensure!(
        data_losses.is_empty() || command.force_crds,
        "nothing was changed: with this module's CRDs, {}; ship it without them with --skip-crds, or accept the loss \
         with --force-crds",
        data_losses.join(", and "),
    );
    for loss in &data_losses {
        note(loss);
    }
    Ok(narrowed)
}

fn version_count(crd: &Value) -> usize {
    crd["spec"]["versions"].as_array().map_or(0, Vec::len)
}

/// Refuses a module that lacks a conversion which the cluster's objects need. `before` is the Plugin as it is now.
pub async fn check_conversions(cluster: &Cluster, bundle: &Bundle, before: Option<&Value>) -> anyhow::Result<()> {
    let earlier: Vec<WebhookGrant> =
        before.and_then(|it| serde_json::from_value(it["spec"]["webhooks"].clone()).ok()).unwrap_or_default();
    for name in converted(&earlier).chain(converted(&bundle.manifest.spec.webhooks)).collect::<BTreeSet<_>>() {
        let stored = cluster.find(Resource::crds().object_path(&Id::new("", name), "")).await;
        if let Some(stored) = stored.with_context(|| format!("nothing was changed: can't read the CRD {name}"))? {
            check_conversion(&stored, &bundle.webhooks, false)
                .map_err(|problem| anyhow!("nothing was changed: {problem}"))?;
        }
    }
    Ok(())
}

//! `oarlock migrate`

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, bail, ensure};
use futures::StreamExt as _;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use oarlock_core::base::text::printable;
use oarlock_core::object::error::{CallError, Reason};
use oarlock_core::object::kind::Resource;
use oarlock_core::object::names::ObjectName;
use oarlock_core::object::{Extent, Id, Object};
use oarlock_core::plugin::webhook::WebhookType;
use oarlock_core::webhook::storage::{
    managed_fields_at, preferred_resource, stored_versions, versions, webhook_at_other_version,
};
use oarlock_core::write::Request;
use serde_json::{Value, json};

use super::show;
use crate::cluster::{Cluster, Query, Retries, Settings};

const MAX_CONCURRENT: usize = 16;
const MAX_ATTEMPTS: usize = 10;
const MAX_SHOWN_FAILURES: usize = 20;
/// An API server goes on storing at the old version until its watch has shown it the change.
const PROPAGATION: Duration = Duration::from_secs(3);

/// Store all objects of a custom resource at its CRD's storage version, so that an older version can be dropped.
///
/// Run it after the storage version has changed. It rewrites each object, and then trims status.storedVersions. It uses
/// your own rights, and can be interrupted and run again.
#[derive(clap::Args)]
#[allow(clippy::doc_markdown)]
pub struct Migrate {
    /// The CRD's name, as cronjobs.examples.oarlock.dev
    crd: ObjectName,
    /// Afterwards serve only the storage version, and take the conversion webhook off the CRD
    #[arg(long)]
    drop_conversion: bool,
    /// The kubeconfig's context to use [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl Migrate {
    pub async fn run(self) -> anyhow::Result<()> {
        let (cluster, name) = (Settings::find(self.context.as_deref()).await?.connect()?, &self.crd);
        let path = |subresource| Resource::crds().object_path(&Id::new("", name.as_str()), subresource);
        let read = async || {
            cluster
                .find(path(""))
                .await?
                .with_context(|| format!("there is no CRD {name}; `kubectl get crds` lists their names"))
        };
        let before = read().await?;
        let storage = versions(&before, "storage").next().context("the CRD has no storage version")?;
        let is_served = versions(&before, "served").any(|version| version == storage);
        ensure!(
            is_served || !self.drop_conversion,
            "{storage} is the storage version, but is not served; serve it first"
        );
        for r#type in WebhookType::ADMISSION.into_iter().filter(|_| self.drop_conversion) {
            let listed = cluster.value(Request::get(r#type.configuration().collection_path(""))).await;
            if let Some(webhook) =
                webhook_at_other_version(&before, storage, &listed.context("can't list the webhooks")?)
            {
                bail!("the webhook {webhook} needs the conversion; first ship a module whose webhooks use {storage}");
            }
        }
        let has_others = stored_versions(&before).any(|version| version != storage);
        if has_others {
            tokio::time::sleep(PROPAGATION).await;
        }
        let mut wanted = before.clone();
        for version in wanted["spec"]["versions"].as_array_mut().into_iter().flatten().filter(|_| self.drop_conversion)
        {
            version["served"] = version["storage"].clone();
        }
        let count = rewrite(&cluster, &wanted, has_others).await.context("storedVersions is left as it is")?;

        let mut after = read().await?;
        ensure!(
            after["spec"]["versions"] == before["spec"]["versions"],
            "the CRD's versions changed meanwhile; run this again"
        );
        let pinned = |crd: &Value, field: &str, value: Value| json!({"metadata": {"resourceVersion": crd["metadata"]["resourceVersion"]}, field: value});
        let trim =
            Request::merge_patch(path("status"), &pinned(&after, "status", json!({"storedVersions": [storage]})));
        after = cluster
            .value(trim)
            .await
            .context("the objects are rewritten, but storedVersions can't be set; run this again")?;
        show(&format!("rewrote {count} objects; all of {name} is stored at {storage}"));
        if self.drop_conversion {
            let spec =
                json!({"versions": wanted["spec"]["versions"], "conversion": {"strategy": "None", "webhook": null}});
            cluster
                .send(Request::merge_patch(path(""), &pinned(&after, "spec", spec)))
                .await
                .context("can't drop the conversion")?;
            show(&format!("only {storage} is served now, and no webhook converts it"));
        }
        Ok(())
    }
}

/// Rewrites the objects whose `managedFields` name a version that `crd` does not serve, or with `all`, every object.
/// Returns how many there were.
pub async fn rewrite(cluster: &Cluster, crd: &Value, all: bool) -> anyhow::Result<usize> {
    let resource = &preferred_resource(crd).context("the CRD serves no version")?;
    let served: &Vec<String> = &versions(crd, "served").map(|it| format!("{}/{it}", resource.kind.group())).collect();
    let bar = ProgressBar::new_spinner().with_message("listing the objects").with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(120));
    let query = Query { extent: Extent::Metadata, ..Query::all(resource, "") };
    let is_wanted = |object: &Arc<Object>| all || moved_fields(resource, served, object).is_some();
    let (_, objects) =
        cluster.list(&query, |object| Ok(Some(object).filter(is_wanted))).await.context("can't list the objects")?;
    bar.set_length(objects.len() as u64);
    bar.set_style(ProgressStyle::with_template("{bar:40} {pos}/{len} objects, {eta} left")?);

    let writes =
        objects.iter().map(async |object| (&object.id, rewrite_one(cluster, resource, served, object.clone()).await));
    let (mut results, mut failures) = (futures::stream::iter(writes).buffer_unordered(MAX_CONCURRENT), 0);
    while let Some((id, result)) = results.next().await {
        bar.inc(1);
        if let Err(error) = result {
            failures += 1;
            if failures <= MAX_SHOWN_FAILURES {
                bar.suspend(|| {
                    eprintln!("{}", printable(&format!("can't rewrite {} {id}: {error}", resource.kind.kind)));
                });
            }
        }
    }
    if failures > 0 {
        bail!(
            "{failures} of {} objects could not be rewritten; mend or delete those, and run `oarlock migrate` again",
            objects.len()
        );
    }
    Ok(objects.len())
}

fn moved_fields(resource: &Resource, served: &[String], object: &Object) -> Option<Vec<Value>> {
    managed_fields_at(
        &serde_json::from_str(&object.json_with_managed_fields()).ok()?,
        &resource.kind.api_version,
        served,
    )
}

/// The server stores an object again if its encoding would differ, even for a patch that changes nothing.
async fn rewrite_one(
    cluster: &Cluster,
    resource: &Resource,
    served: &[String],
    mut object: Arc<Object>,
) -> Result<(), CallError> {
    let mut retries = Retries::default();
    for _ in 0..MAX_ATTEMPTS {
        let patch = match moved_fields(resource, served, &object) {
            Some(entries) => {
                json!({"metadata": {"resourceVersion": object.version.as_str(), "managedFields": entries}})
            }
            None => json!({}),
        };
        let path = format!("{}?fieldManager=oarlock-migrate", resource.object_path(&object.id, ""));
        match cluster.send(Request::merge_patch(path, &patch)).await {
            Err(error) if error.reason == Reason::NotFound && error.names_an_object() => return Ok(()),
            Err(error) if error.reason == Reason::Conflict || retries.wait_to_write(&error).await => {}
            reply => return reply.map(drop),
        }
        let Some(newer) = cluster.look_up(resource, &object.id).await? else { return Ok(()) };
        object = newer;
    }
    Err(Reason::Conflict.error("it keeps changing"))
}

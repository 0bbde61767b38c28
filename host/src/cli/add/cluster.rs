//! Adds a module to a cluster, or prints the objects that would.

use anyhow::{Context as _, anyhow, ensure};
use oarlock_core::object::Id;
use oarlock_core::object::kind::Resource;
use oarlock_core::plugin::descriptor::KindUse;
use oarlock_core::plugin::manifest::Manifest;
use serde_json::{Value, json};

use super::{Add, Addition, bundle, consent, crds};
use crate::cli::install::{self, Installation, spec_difference, title};
use crate::cli::{migrate, note, show, show_objects};
use crate::cluster::{Cluster, Settings};
use crate::loader;
use crate::source::{parse_manifest, read_manifest_text, resources};

pub async fn add(command: &Add, addition: &Addition, zipped: &[u8]) -> anyhow::Result<()> {
    if command.print {
        let manifest = revised(command, addition, None).await?;
        let bundle = bundle::of(command, addition, zipped, manifest, &[]).await?;
        if !bundle.crds.is_empty() {
            note(
                "the CRDs were not compared with any cluster's, and an older one drops stored fields; \
                 to leave them out, add --skip-crds",
            );
        }
        show("# For `kubectl apply --server-side`, in any order.");
        bundle.describe_grants().lines().for_each(|line| show(&format!("# {line}")));
        return show_objects(bundle.objects());
    }
    let settings = Settings::find(command.context.as_deref()).await?;
    let cluster = settings.connect()?;
    check_installation(&cluster, command).await?;
    let before = cluster.find(resources::resource().object_path(&Id::new("", addition.name.as_str()), "")).await?;
    let manifest = revised(command, addition, before.as_ref()).await?;
    let served = served_resources(&cluster, addition, &manifest).await?;
    let mut bundle = bundle::of(command, addition, zipped, manifest, &served).await?;
    crds::check_conversions(&cluster, &bundle, before.as_ref()).await?;
    let narrowed = crds::review(command, &cluster, &mut bundle).await?;
    show(&bundle.describe_grants());
    let replaced = before.as_ref().filter(|before| before["spec"] != bundle.plugin["spec"]);
    replaced.inspect(|before| show(&format!("Its spec changes:\n{}", spec_difference(before, &bundle.plugin))));

    let earlier = install::dependents(&cluster, &addition.name, Some(&command.account.namespace)).await;
    let installation = Installation {
        cluster: &cluster,
        namespace: &command.account.namespace,
        account: Some(&command.account),
        bundle: &bundle,
        before: before.as_ref(),
        earlier: &earlier,
    };
    installation.check().await?;
    if replaced.is_some() && !command.skip_diff {
        consent::obtain(command, &settings, &bundle.manifest).await.context("nothing was changed")?;
    }
    installation.run().await?;
    for crd in &narrowed {
        let moved = migrate::rewrite(&cluster, crd, false).await;
        moved.with_context(|| {
            format!("the plugin is in place, but objects of {} may name a version that is gone", title(crd))
        })?;
    }
    show(&format!("To wait for it: kubectl wait --for=condition=Ready plugin/{}", addition.name));
    Ok(())
}

/// Starts from the manifest in a folder that was named, else from the cluster's, else from one beside the module.
async fn revised(command: &Add, addition: &Addition, stored: Option<&Value>) -> anyhow::Result<Manifest> {
    let Addition { name, path, .. } = addition;
    ensure!(command.plugins.is_none() || path.exists(), "there is no {} to start from", path.display());
    let old = match stored.filter(|_| command.plugins.is_none()) {
        Some(plugin) => Manifest::from_parts(name.as_str(), &plugin["spec"])
            .map_err(|problem| anyhow!("the cluster's Plugin {name}: {problem}"))?,
        None if path.exists() => {
            note(&format!("starting from {}", path.display()));
            let manifest = read_manifest_text(path).and_then(|text| parse_manifest(&text, path));
            manifest.map_err(|problem| anyhow!("{}: {problem}", path.display()))?
        }
        None => Manifest::from_parts(name.as_str(), &json!({"module": {"path": ""}})).map_err(anyhow::Error::msg)?,
    };
    command.revise(addition, &old, stored.is_none()).await
}

async fn check_installation(cluster: &Cluster, command: &Add) -> anyhow::Result<()> {
    let (namespace, account) = (&command.account.namespace, &command.account.service_account);
    let is_served = cluster.discover(&resources::resource().kind).await?.is_some();
    ensure!(is_served, "the cluster does not serve Plugin resources; install oarlock there first");
    // Only a clear answer counts: the user need not have the right to ask.
    let is_missing = cluster.lacks_namespace(namespace.as_str()).await;
    ensure!(!is_missing, "there is no namespace {namespace}; name the host's with --namespace");
    let path =
        Resource::regular("v1", "ServiceAccount", true).object_path(&Id::new(namespace.as_str(), account.as_str()), "");
    if cluster.find(path).await == Ok(None) {
        note(&format!(
            "there is no service account {namespace}/{account}; if the host has another, name it with --service-account"
        ));
    }
    Ok(())
}

async fn served_resources(
    cluster: &Cluster,
    addition: &Addition,
    manifest: &Manifest,
) -> anyhow::Result<Vec<Resource>> {
    let units = loader::unit_specs(&addition.engine, &addition.module, manifest).await?;
    let kinds: std::collections::BTreeSet<_> = units.iter().flat_map(|unit| &unit.kinds).map(KindUse::kind).collect();
    let mut served = Vec::new();
    for kind in kinds {
        served.extend(cluster.discover(&kind).await?);
    }
    Ok(served)
}

//! Puts a Plugin's earlier spec back, with the RBAC that it needs.

use anyhow::{Context as _, anyhow, ensure};
use oarlock_core::object::Id;
use oarlock_core::object::kind::Resource;
use oarlock_core::object::names::{Digest, Namespace};
use oarlock_core::plugin::manifest::{Manifest, Spec};
use oarlock_core::plugin::status::Status;
use serde::Deserialize as _;

use super::request;
use crate::cli::flags::{Account, PluginLeases};
use crate::cli::install::{self, Bundle, Installation, cluster_scoped, spec_difference};
use crate::cli::{note, show};
use crate::cluster::Cluster;
use crate::source::{config_map, resources};

pub async fn run(target: &PluginLeases) -> anyhow::Result<()> {
    let (name, (cluster, leases)) = (&target.plugin, target.find().await?);
    let namespace: Namespace = leases[0].id.namespace.parse().map_err(anyhow::Error::msg)?;
    let plugin = cluster.find(resources::resource().object_path(&Id::new("", name.as_str()), "")).await?;
    let plugin =
        plugin.with_context(|| format!("there is no Plugin {name}; if it is in a folder, name that with --plugins"))?;
    let status = Status::deserialize(&plugin["status"]).unwrap_or_default();
    let good = status.before(plugin["metadata"]["generation"].as_i64().unwrap_or_default());
    let good = good.with_context(|| format!("the Plugin {name} has had no good version before this one"))?;

    let mut manifest = good.manifest(name.as_str()).map_err(|problem| anyhow!("the version before: {problem}"))?;
    if let Ok(current) = Manifest::from_parts(name.as_str(), &plugin["spec"]) {
        manifest.spec.keep_rollout_and_shards_of(&current.spec);
    }
    let source = &mut manifest.spec.module;
    if source.digest.is_none() && source.oci.as_ref().is_some_and(|oci| !oci.reference.contains('@')) {
        source.digest = Some(good.digest.clone());
        note("the tag may have moved, so spec.module.digest names the module; remove that with the next change of tag");
    }
    check_config_map(&cluster, &namespace, &manifest.spec, &good.digest).await.context("nothing was changed")?;

    // The RBAC is left alone if the plugin has none of its own, or if the versions need the same.
    let mut earlier = install::dependents(&cluster, name, None).await;
    let bound = earlier.iter().find_map(|(_, object)| Account::bound_by(&object.value()?));
    let roles = match &bound {
        Some(account) => account.roles(&manifest, cluster_scoped(&[], &served(&cluster, &manifest.spec).await?)),
        None => Ok(Vec::new()),
    };
    let mut roles = roles.map_err(anyhow::Error::msg)?;
    let is_stored = |role: &serde_json::Value| {
        let mut stored = earlier.iter().filter_map(|(_, object)| object.value());
        stored.any(|it| install::path_of(&it) == install::path_of(role) && it["rules"] == role["rules"])
    };
    if bound.is_none() || (roles.len() == earlier.len() && roles.iter().all(is_stored)) {
        (roles, earlier) = Default::default();
    }

    let (version, bundle) = (manifest.spec.rollout_id(&good.digest), Bundle::of(manifest, roles));
    let installation = Installation {
        cluster: &cluster,
        account: bound.as_ref(),
        namespace: &namespace,
        bundle: &bundle,
        before: Some(&plugin),
        earlier: &earlier,
    };
    installation.check().await?;
    show(&format!("Its spec changes:\n{}", spec_difference(&plugin, &bundle.plugin)));
    request::skip_steps(&cluster, &leases, version).await?;
    installation.run().await?;
    show(&format!("To wait for it: kubectl wait --for=condition=Ready plugin/{name}"));
    Ok(())
}

async fn check_config_map(
    cluster: &Cluster,
    namespace: &Namespace,
    spec: &Spec,
    digest: &Digest,
) -> anyhow::Result<()> {
    let Some(source) = &spec.module.config_map else { return Ok(()) };
    let read = async { config_map::unzip(config_map::read(cluster, namespace, source).await?).await };
    let advice = format!("ship the module {digest} again");
    let bytes =
        read.await.map_err(|why| anyhow!("the version before needs the ConfigMap {}: {why}; {advice}", source.name))?;
    ensure!(Digest::of(&bytes) == *digest, "the ConfigMap {} has another module by now; {advice}", source.name);
    Ok(())
}

/// The resources of the groups in which `spec` grants any.
async fn served(cluster: &Cluster, spec: &Spec) -> anyhow::Result<Vec<Resource>> {
    let mut served = Vec::new();
    for api_version in cluster.api_versions().await? {
        let group = api_version.split_once('/').map_or("", |(group, _)| group);
        if spec.grants.iter().any(|rule| rule.api_groups.iter().any(|own| own == group)) {
            served.extend(cluster.resources(&api_version).await?.into_iter().map(|(resource, _)| resource));
        }
    }
    Ok(served)
}

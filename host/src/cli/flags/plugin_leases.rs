//! The arguments of commands that reach a plugin through its Leases.

use anyhow::{Context as _, bail};
use oarlock_core::object::names::{Namespace, PluginName};

use crate::cluster::{Cluster, Settings};
use crate::leader::{Lease, leases_of};

#[derive(clap::Args)]
pub struct PluginLeases {
    /// The plugin's name
    pub plugin: PluginName,
    /// The host's namespace [default: the pod's, else oarlock-system, else the one that has the plugin's Leases]
    #[arg(long, value_name = "NS")]
    namespace: Option<Namespace>,
    /// The kubeconfig's context to use [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl PluginLeases {
    /// There is at least one, and all are in one namespace.
    pub async fn find(&self) -> anyhow::Result<(Cluster, Vec<Lease>)> {
        let settings = Settings::find(self.context.as_deref()).await?;
        let (cluster, plugin) = (settings.connect()?, &self.plugin);
        let namespace = super::host_namespace(self.namespace.clone(), &settings)?;
        let leases = leases_of(&cluster, plugin, &namespace, self.namespace.is_none()).await;
        let leases = leases.context("can't read the plugin's Leases")?;
        let Some(first) = leases.first() else {
            bail!("no Lease in {namespace} is of the plugin \"{plugin}\"; check its name, and --namespace");
        };
        if let Some(other) = leases.iter().find(|lease| lease.id.namespace != first.id.namespace) {
            let (one, other) = (&first.id.namespace, &other.id.namespace);
            bail!("hosts in {one} and in {other} have a plugin \"{plugin}\"; name one with --namespace");
        }
        Ok((cluster, leases))
    }
}

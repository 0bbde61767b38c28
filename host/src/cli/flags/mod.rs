//! Flags that several commands share, each with the code that acts on it.

mod account;
mod admin_port;
mod plugin_leases;
mod recording;
mod trust;
mod webhook;

pub use account::{Account, RBAC, add_rules};
pub use admin_port::AdminPort;
use oarlock_core::object::names::{DEFAULT_NAMESPACE, Namespace};
pub use plugin_leases::PluginLeases;
pub use recording::RecordingFlags;
pub use trust::TrustFlags;
pub use webhook::{WebhookFlags, webhook_url};

use crate::cluster::Settings;

/// The host's own namespace: that of `--namespace`, else the pod's, else the default.
pub fn host_namespace(named: Option<Namespace>, settings: &Settings) -> anyhow::Result<Namespace> {
    let default = settings.pod_namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE);
    named.map_or_else(|| default.parse().map_err(anyhow::Error::msg), Ok)
}

//! The objects of one version of a plugin.

use oarlock_core::object::kind::{Resource, qualified};
use oarlock_core::object::names::Namespace;
use oarlock_core::plugin::manifest::{API_VERSION, Manifest};
use oarlock_core::plugin::rights::ClusterScoped;
use oarlock_core::plugin::webhook::Webhook;
use serde_json::{Value, json};

use crate::cli::inspect::describe_webhook;

pub struct Bundle {
    pub manifest: Manifest,
    pub webhooks: Vec<Webhook>,
    pub crds: Vec<Value>,
    /// The config maps and the RBAC, which are of no use without the Plugin.
    pub dependents: Vec<Value>,
    pub plugin: Value,
}

/// Discovery overrides the module's CRDs, because the cluster's CRD may differ.
pub fn cluster_scoped(crds: &[Value], served: &[Resource]) -> ClusterScoped {
    let mut cluster_scoped = ClusterScoped::known(crds);
    for resource in served {
        let name = qualified(&resource.plural, resource.kind.group());
        if resource.namespaced {
            cluster_scoped.0.remove(&name);
        } else {
            cluster_scoped.0.insert(name);
        }
    }
    cluster_scoped
}

impl Bundle {
    /// For a plugin whose CRDs are in place.
    pub fn of(manifest: Manifest, dependents: Vec<Value>) -> Self {
        let metadata = json!({"name": manifest.metadata.name});
        let plugin = json!({"apiVersion": API_VERSION, "kind": "Plugin", "metadata": metadata, "spec": manifest.spec});
        Self { manifest, webhooks: Vec::new(), crds: Vec::new(), dependents, plugin }
    }

    pub fn objects(&self) -> impl Iterator<Item = &Value> {
        self.crds.iter().chain(&self.dependents).chain([&self.plugin])
    }

    /// All that the plugin will be allowed, for a person to read.
    pub fn describe_grants(&self) -> String {
        let spec = &self.manifest.spec;
        let names = |all: &std::collections::BTreeSet<Namespace>| {
            all.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
        };
        let place = spec.namespaces.as_ref().map_or("every namespace but the host's".into(), names);
        let origins = spec.network.iter().map(ToString::to_string);
        let grant = |webhook| spec.webhooks.iter().find(|grant| grant.covers(webhook));
        let webhooks =
            self.webhooks.iter().map(|webhook| format!("a webhook that {}", describe_webhook(webhook, grant(webhook))));
        let lease =
            spec.native_lease.iter().map(|it| format!("the native operator's Lease {}/{}", it.namespace, it.name));
        let lines: Vec<String> =
            spec.grants.iter().map(ToString::to_string).chain(origins).chain(webhooks).chain(lease).collect();
        let defines = self
            .crds
            .iter()
            .map(|crd| format!("\nIt defines {}.", crd["metadata"]["name"].as_str().unwrap_or_default()));
        format!(
            "{} is granted, in {place}:\n  - {}{}",
            self.manifest.metadata.name,
            lines.join("\n  - "),
            defines.collect::<String>()
        )
    }
}

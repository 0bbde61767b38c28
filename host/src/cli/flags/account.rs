//! The flags that name the host's service account, and the RBAC objects that give it a plugin's rights.

use oarlock_core::object::names::{Namespace, ObjectName, PLUGIN_LABEL};
use oarlock_core::plugin::manifest::Manifest;
use oarlock_core::plugin::rights::{ClusterScoped, for_plugin, rules_by_namespace};
use serde_json::{Value, json};

pub const RBAC: &str = "rbac.authorization.k8s.io";

/// Whom the host runs as.
#[derive(clap::Args)]
#[allow(clippy::struct_field_names)]
pub struct Account {
    /// The host's namespace
    #[arg(long, value_name = "NS", default_value = oarlock_core::object::names::DEFAULT_NAMESPACE)]
    pub namespace: Namespace,
    /// The host's service account, in that namespace
    #[arg(long, value_name = "NAME", default_value = "oarlock")]
    pub service_account: ObjectName,
    /// A custom resource that has no namespaces, which matters where the plugin names some; may be repeated
    #[arg(long, value_name = "RESOURCE.GROUP")]
    cluster_scoped: Vec<String>,
}

impl Account {
    /// The one that a binding names.
    pub fn bound_by(binding: &Value) -> Option<Self> {
        let field = |name: &str| binding["subjects"][0][name].as_str();
        let (namespace, service_account) = (field("namespace")?.parse().ok()?, field("name")?.parse().ok()?);
        Some(Self { namespace, service_account, cluster_scoped: Vec::new() })
    }

    /// A role and a binding for each place in which the plugin needs the host to have rights.
    pub fn roles(&self, manifest: &Manifest, mut cluster_scoped: ClusterScoped) -> Result<Vec<Value>, String> {
        cluster_scoped.0.extend(self.cluster_scoped.iter().cloned());
        let (plugin, rights) = (&manifest.metadata.name, for_plugin(&manifest.spec, &self.namespace, &cluster_scoped)?);
        let (name, api_version) = (format!("oarlock-plugin-{plugin}"), format!("{RBAC}/v1"));
        let pair = |(namespace, rules): (&str, _)| {
            let mut metadata = json!({"name": name, "labels": {PLUGIN_LABEL: plugin}});
            let kind = if namespace.is_empty() { "ClusterRole" } else { "Role" };
            if !namespace.is_empty() {
                metadata["namespace"] = json!(namespace);
            }
            let binding = json!({
                "apiVersion": api_version, "kind": format!("{kind}Binding"), "metadata": metadata,
                "roleRef": {"apiGroup": RBAC, "kind": kind, "name": name},
                "subjects": [{"kind": "ServiceAccount", "namespace": self.namespace, "name": self.service_account}],
            });
            [json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "rules": rules}), binding]
        };
        Ok(rules_by_namespace(&rights).into_iter().flat_map(pair).collect())
    }
}

/// Adds to `role` the rules that only `other` has, if that is another state of the same role. Returns whether it is
/// the same object.
pub fn add_rules(role: &mut Value, other: &Value) -> bool {
    let is_same =
        ["/kind", "/metadata/namespace", "/metadata/name"].iter().all(|it| role.pointer(it) == other.pointer(it));
    if let Some(rules) = role.get_mut("rules").and_then(Value::as_array_mut).filter(|_| is_same) {
        let more: Vec<_> =
            other["rules"].as_array().into_iter().flatten().filter(|it| !rules.contains(it)).cloned().collect();
        rules.extend(more);
    }
    is_same
}

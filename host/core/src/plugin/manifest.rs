//! The `Plugin` manifest.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::base::defaults::{is_default, or_default, stated};
use crate::base::fingerprint::Fingerprint;
use crate::base::size::Size;
use crate::election::shards::MAX_SHARDS;
use crate::object::names::{Class, Digest, Namespace, ObjectName, PluginName};
use crate::plugin::grants::Rule;
use crate::plugin::module_source::ModuleSource;
use crate::plugin::network::{Destination, check_destinations};
use crate::plugin::rollout::RolloutSpec;
use crate::plugin::webhook::{WebhookGrant, check_grants};

pub const API_VERSION: &str = "oarlock.dev/v1alpha1";

pub type Config = Map<String, Value>;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Manifest {
    api_version: ApiVersion,
    kind: PluginKind,
    pub metadata: Metadata,
    pub spec: Spec,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
enum ApiVersion {
    #[serde(rename = "oarlock.dev/v1alpha1")]
    V1Alpha1,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
enum PluginKind {
    Plugin,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Metadata {
    pub name: PluginName,
    #[serde(default)]
    labels: IgnoredAny,
    #[serde(default)]
    annotations: IgnoredAny,
}

/// Which module to run, for which classes, with what config and with what access.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Spec {
    pub module: ModuleSource,
    /// Given to the module, which checks it. It is not secret: keep credentials in Secrets.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub config: Config,
    /// For a module that runs per class. Each has its own Lease, queue and metrics.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub classes: Vec<ClassSpec>,
    /// Splits each unit's keys over 1 to 64 Leases, so that several replicas can share them. Left out: 1.
    #[serde(default, deserialize_with = "shard_count", skip_serializing_if = "is_default")]
    #[cfg_attr(test, schemars(range(min = 1, max = MAX_SHARDS)))]
    pub shards: Option<u16>,
    /// Where primaries live, and each grant's default. Left out: all but the host's own.
    #[serde(default, deserialize_with = "stated", skip_serializing_if = "is_default")]
    pub namespaces: Option<BTreeSet<Namespace>>,
    /// What the plugin may do, as RBAC rules. Left out: nothing.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub grants: Vec<Rule>,
    /// The origins, pods and Services that the plugin may reach. Left out: nowhere.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub network: Vec<Destination>,
    /// Which requests to the API server the plugin may see, refuse and change, within its namespaces. Left out: none.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub webhooks: Vec<WebhookGrant>,
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub limits: Limits,
    /// The Lease of a native operator that does the same work. The plugin reconciles only while it holds that too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub native_lease: Option<NativeLease>,
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub rollout: RolloutSpec,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct NativeLease {
    pub namespace: Namespace,
    pub name: ObjectName,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct ClassSpec {
    pub name: Class,
    /// Merged over the plugin's config: maps merge by key, and null removes a key.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub config: Config,
    /// Also takes the objects that name no class.
    #[serde(default, skip_serializing_if = "is_default")]
    pub default: bool,
    /// In place of the plugin's.
    #[serde(default, deserialize_with = "shard_count", skip_serializing_if = "is_default")]
    #[cfg_attr(test, schemars(range(min = 1, max = MAX_SHARDS)))]
    pub shards: Option<u16>,
}

/// What the plugin's reconciles may use.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, default, rename_all = "camelCase")]
pub struct Limits {
    /// Per reconcile, and per call of a webhook. Left out: 64Mi.
    #[cfg_attr(test, schemars(with = "Value", extend("x-kubernetes-int-or-string" = true)))]
    pub memory: Size,
    /// Per reconcile. Left out: 30s.
    #[serde(with = "crate::base::duration")]
    #[cfg_attr(test, schemars(with = "String"))]
    pub timeout: Duration,
    /// Reconciles at once, per unit or shard. Left out: 16.
    pub workers: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { memory: Size::mebibytes(64), timeout: Duration::from_secs(30), workers: 16 }
    }
}

impl Manifest {
    /// Reads and checks the name and spec of a Plugin object, whatever else a cluster has added to it.
    pub fn from_parts(name: &str, spec: &Value) -> Result<Self, String> {
        let name = name.parse().map_err(|problem| format!("metadata.name: {problem}"))?;
        let spec: Spec = serde_path_to_error::deserialize(spec).map_err(|error| match error.path().iter().len() {
            0 => format!("spec: {error}"),
            _ => format!("spec.{error}"),
        })?;
        spec.check()?;
        let metadata = Metadata { name, labels: IgnoredAny, annotations: IgnoredAny };
        Ok(Self { api_version: ApiVersion::V1Alpha1, kind: PluginKind::Plugin, metadata, spec })
    }
}

impl Spec {
    /// Checks what the types can't. An error starts with the field that it is about.
    pub fn check(&self) -> Result<(), String> {
        self.module.place()?;
        let mut names = HashSet::new();
        if let Some((place, class)) = self.classes.iter().enumerate().find(|(_, class)| !names.insert(&class.name)) {
            return Err(format!("spec.classes[{place}]: class \"{}\" is listed twice; remove one", class.name));
        }
        if let Some((place, _)) = self.classes.iter().enumerate().filter(|(_, class)| class.default).nth(1) {
            return Err(format!("spec.classes[{place}].default: only one class can be the default; remove one"));
        }
        check_shards(self.shards).map_err(|problem| format!("spec.{problem}"))?;
        for (place, class) in self.classes.iter().enumerate() {
            check_shards(class.shards).map_err(|problem| format!("spec.classes[{place}].{problem}"))?;
        }
        if self.namespaces.as_ref().is_some_and(BTreeSet::is_empty) {
            return Err("spec.namespaces: the list is empty; name a namespace, or leave the field out for all".into());
        }
        for (place, rule) in self.grants.iter().enumerate() {
            rule.check().map_err(|problem| format!("spec.grants[{place}].{problem}"))?;
        }
        check_destinations(&self.network)?;
        check_grants(&self.webhooks)?;
        self.rollout.check().map_err(|problem| format!("spec.rollout.{problem}"))?;
        self.limits.check().map_err(|problem| format!("spec.limits.{problem}"))
    }

    /// A hash of the module and of those parts of the spec that can change a reconcile's result. Leases store it.
    pub fn version(&self, module: &Digest) -> String {
        Self { limits: Limits::default(), ..self.clone() }.rollout_id(module)
    }

    /// Like [`Spec::version`], with the limits, which can make a reconcile fail. Leases store it.
    pub fn rollout_id(&self, module: &Digest) -> String {
        let (module_source, rollout) = Default::default();
        let mut spec = Self { module: module_source, rollout, shards: None, ..self.clone() };
        spec.classes.iter_mut().for_each(|class| class.shards = None);
        hex::encode(&Fingerprint::of([module.as_str(), &serde_json::json!(spec).to_string()]).bytes()[..8])
    }

    /// Takes from `current` what is no part of a version: how it is rolled out, and the numbers of shards.
    pub fn keep_rollout_and_shards_of(&mut self, current: &Self) {
        (self.rollout, self.shards) = (current.rollout.clone(), current.shards);
        for class in &mut self.classes {
            if let Some(listed) = current.classes.iter().find(|listed| listed.name == class.name) {
                class.shards = listed.shards;
            }
        }
    }

    pub fn shards_of(&self, class: Option<&Class>) -> u16 {
        let own = self.classes.iter().find(|listed| Some(&listed.name) == class).and_then(|class| class.shards);
        own.or(self.shards).unwrap_or(1)
    }

    /// The plugin's config with a class's own merged over it: maps merge by key, and `null` removes a key.
    pub fn config_of(&self, class: Option<&ClassSpec>) -> Value {
        let mut config = Value::Object(self.config.clone());
        if let Some(class) = class {
            json_patch::merge(&mut config, &Value::Object(class.config.clone()));
        }
        config
    }
}

fn shard_count<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<u16>, D::Error> {
    let message = format!("shards must be a whole number from 1 to {MAX_SHARDS}, without quotes");
    Option::deserialize(Value::deserialize(deserializer)?).map_err(|_| serde::de::Error::custom(message))
}

fn check_shards(shards: Option<u16>) -> Result<(), String> {
    match shards.filter(|count| !(1..=MAX_SHARDS).contains(count)) {
        Some(count) => Err(format!("shards: {count} is out of range; choose 1 to {MAX_SHARDS}")),
        None => Ok(()),
    }
}

impl Limits {
    fn check(&self) -> Result<(), String> {
        if !(Size::mebibytes(2)..=Size::mebibytes(4096)).contains(&self.memory) {
            Err(format!("memory: {} is out of range; choose 2Mi to 4Gi", self.memory))
        } else if !(Duration::from_millis(10)..=Duration::from_hours(1)).contains(&self.timeout) {
            Err(format!("timeout: {:?} is out of range; choose 10ms to 1h", self.timeout))
        } else if !(1..=256).contains(&self.workers) {
            Err(format!("workers: {} is out of range; choose 1 to 256", self.workers))
        } else {
            Ok(())
        }
    }
}

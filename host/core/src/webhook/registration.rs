//! What the host's two webhook configurations and the converted CRDs should say.
//!
//! Every replica works this out for itself, with no leader. A replica changes a plugin's entries only when all that get
//! requests agree with it, so no two undo each other's writes.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::endpoint::{Endpoint, Route};
use super::replicas::{Offer, Replica, short_hash};
use crate::object::kind::qualified;
use crate::object::names::PluginName;
use crate::plugin::access::Access;
use crate::plugin::webhook::{Webhook, WebhookType};

/// How long the API server waits for an admission webhook.
pub const ADMISSION_TIMEOUT: Duration = Duration::from_secs(10);
const NAMESPACE_LABEL: &str = "kubernetes.io/metadata.name";
/// AKS adds requirements on these to every webhook, and adds them again if they are removed.
const PLATFORM_LABELS: [&str; 2] = ["control-plane", "kubernetes.azure.com/managedby"];

/// One plugin's webhooks, as one replica would register them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Registration {
    /// The entries of the mutating and of the validating configuration, without their `caBundle`.
    entries: [Vec<Value>; 2],
    pub conversions: BTreeSet<String>,
}

impl Registration {
    /// `newest` is what the plugin's newest manifest allows, which binds a running version too.
    pub fn new(
        plugin: &PluginName,
        webhooks: &[Webhook],
        access: &Access,
        newest: &Access,
        endpoint: &Endpoint,
    ) -> Self {
        let entries = |r#type: WebhookType| {
            let client_config = endpoint.client_config(&Route::Admission(r#type, plugin.clone()));
            let entry = |webhook: &Webhook| {
                let policy = webhook.failure_policy(Some(newest.webhook_grant(webhook)?));
                let (group, version, plural) = (webhook.group(), webhook.version(), &webhook.plural);
                let resource = [plural.as_str(), &webhook.subresource].join("/");
                let parts = [&webhook.subresource, plural, version, group, plugin.as_str(), "oarlock.dev"];
                let mut entry = json!({
                    "name": entry_name(&parts),
                    "clientConfig": client_config,
                    "rules": [{
                        "apiGroups": [group], "apiVersions": [version], "resources": [resource.trim_end_matches('/')],
                        "operations": webhook.operations, "scope": "*",
                    }],
                    "namespaceSelector": namespace_selector([access, newest]),
                    "objectSelector": webhook.selector.label_selector(),
                    "failurePolicy": policy, "matchPolicy": "Equivalent", "sideEffects": "None",
                    "timeoutSeconds": ADMISSION_TIMEOUT.as_secs(), "admissionReviewVersions": ["v1"],
                });
                if r#type == WebhookType::Mutating {
                    entry["reinvocationPolicy"] = "Never".into();
                }
                Some(entry)
            };
            webhooks.iter().filter(|webhook| webhook.r#type == r#type).filter_map(entry).collect()
        };
        Self { entries: WebhookType::ADMISSION.map(entries), conversions: BTreeSet::new() }
    }

    pub fn has(&self, r#type: WebhookType) -> bool {
        !self.entries[r#type as usize].is_empty()
    }

    pub fn offer(&self) -> Offer {
        Offer { admission: short_hash(&json!(self.entries).to_string()), conversions: self.conversions.clone() }
    }
}

/// People read this name in every refusal, so it is spelled out where it fits.
fn entry_name(parts: &[&str]) -> String {
    let name = parts.iter().filter(|part| !part.is_empty()).copied().collect::<Vec<_>>().join(".");
    if name.len() <= 253 { name } else { qualified(&short_hash(&name), "oarlock.dev") }
}

/// The namespaces that every one of `accesses` has, and never the host's.
fn namespace_selector(accesses: [&Access; 2]) -> Value {
    let requirement =
        |operator: &str, values: Value| json!({"key": NAMESPACE_LABEL, "operator": operator, "values": values});
    let named: BTreeSet<&[String]> = accesses.iter().filter_map(|access| access.named_namespaces()).collect();
    let not_own = accesses[0].host_namespace().map(|host| requirement("NotIn", json!([host])));
    let requirements: Vec<Value> =
        not_own.into_iter().chain(named.iter().map(|names| requirement("In", json!(names)))).collect();
    json!({"matchExpressions": requirements})
}

/// How far a plugin's registration has come. The variants sort from best to worst.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Progress {
    Registered,
    Pending,
    /// This replica can't answer the same requests yet.
    WaitingFor(String),
    Failed(String),
}

/// What one replica knows when it decides.
pub struct Planner<'a> {
    pub endpoint: &'a Endpoint,
    pub own: &'a Replica,
    /// For each of `own`'s offers.
    pub registrations: &'a BTreeMap<PluginName, Registration>,
    /// None while they are unknown.
    pub others: Option<&'a [Replica]>,
    /// The certificates, as PEM, of the newest authority and of the one whose certificate this replica serves.
    pub authorities: [&'a str; 2],
}

/// An object's wanted state, and what that means for the plugins in it.
pub struct Plan {
    /// A configuration's `webhooks`, or a CRD's `spec.conversion`. None if the stored one is to stay.
    pub change: Option<Value>,
    pub progress: BTreeMap<PluginName, Progress>,
    /// The authorities that the API server trusts for this replica's endpoint, as hashes. None if it sends nothing there.
    pub trusted: Option<BTreeSet<String>>,
}

impl Planner<'_> {
    fn others(&self) -> impl Iterator<Item = &Replica> {
        self.others.into_iter().flatten()
    }

    /// Why this replica must leave a registration as it is. `has` says whether a replica offers the same, and `wants`
    /// whether it has any use for it.
    fn obstacle(
        &self,
        stored: Option<&Value>,
        has: impl Fn(&Replica) -> bool,
        wants: impl Fn(&Replica) -> bool,
    ) -> Option<Progress> {
        let elsewhere = stored.map(Endpoint::text_of).filter(|stored| *stored != self.own.endpoint);
        let serves_it = |other: &&Replica| Some(&other.endpoint) == elsewhere.as_ref() && wants(other);
        let lacks_it = |other: &&Replica| other.gets_requests_of(self.own) && !has(other);
        let other = self.others().find(serves_it).or_else(|| self.others().find(lacks_it))?;
        Some(Progress::WaitingFor(format!("{} at {}", other.identity, other.endpoint)))
    }

    /// `stored` is the configuration's `webhooks`.
    pub fn configuration(&self, r#type: WebhookType, stored: &[Value]) -> Plan {
        let mut by_plugin = BTreeMap::<PluginName, Vec<Value>>::new();
        for entry in stored {
            if let Some(Route::Admission(_, plugin)) = Route::of(&entry["clientConfig"]) {
                by_plugin.entry(plugin).or_default().push(entry.clone());
            }
        }
        let client_configs = || stored.iter().map(|entry| &entry["clientConfig"]);
        let bundle = self.bundle(client_configs());
        let with_bundle = |entry: &Value| {
            let mut entry = entry.clone();
            entry["clientConfig"]["caBundle"] = bundle.as_str().into();
            entry
        };
        let (mut wanted, mut progress) = (Vec::new(), BTreeMap::new());
        for plugin in by_plugin.keys().chain(self.registrations.keys()).collect::<BTreeSet<_>>() {
            let old = by_plugin.get(plugin).map_or(&[][..], Vec::as_slice);
            let wants = |replica: &Replica| replica.plugins.contains_key(plugin);
            let (entries, state) = match self.registrations.get(plugin).map(|own| &own.entries[r#type as usize]) {
                Some(own) if own.iter().map(comparable).eq(old.iter().map(comparable)) => (old, Progress::Registered),
                Some(own) => {
                    let hash = |replica: &Replica| replica.offer(plugin).map(|offer| offer.admission.clone());
                    let stored = old.first().map(|entry| &entry["clientConfig"]);
                    let obstacle = self.obstacle(stored, |other| hash(other) == hash(self.own), wants);
                    obstacle.map_or((&own[..], Progress::Pending), |obstacle| (old, obstacle))
                }
                None if wants(self.own) || self.others().any(wants) => (old, Progress::Pending),
                None => (&[][..], Progress::Pending),
            };
            wanted.extend(entries.iter().map(with_bundle));
            let is_trusted = |entry: &Value| hashes(&entry["clientConfig"]).contains(&self.own.authority);
            progress
                .insert(plugin.clone(), if old.iter().all(is_trusted) { state } else { state.max(Progress::Pending) });
        }
        Plan { change: (wanted != stored).then(|| wanted.into()), progress, trusted: self.trusted(client_configs()) }
    }

    /// `stored` is the `spec.conversion` of the CRD `name`, which this replica converts.
    pub fn conversion(&self, name: &str, stored: &Value) -> Plan {
        let client_config = Some(&stored["webhook"]["clientConfig"]).filter(|config| config.is_object());
        let mut wanted = self.endpoint.conversion();
        let is_ours = comparable(&wanted["webhook"]) == comparable(&stored["webhook"]);
        let converts = |other: &Replica| other.converts(name);
        let obstacle = self.obstacle(client_config, converts, converts).filter(|_| !is_ours);
        wanted["webhook"]["clientConfig"]["caBundle"] =
            self.bundle(client_config.filter(|_| is_ours).into_iter()).into();
        let change = (obstacle.is_none() && wanted != *stored).then_some(wanted);

        let is_trusted = is_ours && client_config.is_some_and(|config| hashes(config).contains(&self.own.authority));
        let state = obstacle.unwrap_or(if is_trusted { Progress::Registered } else { Progress::Pending });
        let converters = self.registrations.iter().filter(|(_, registration)| registration.conversions.contains(name));
        let progress = converters.map(|(plugin, _)| (plugin.clone(), state.clone())).collect();
        Plan { change, progress, trusted: self.trusted(client_config.into_iter()) }
    }

    /// The `caBundle`. An old authority stays in it for as long as any replica may serve its certificate.
    fn bundle<'a>(&self, client_configs: impl Iterator<Item = &'a Value>) -> String {
        let is_served = |certificate: &String| {
            self.others.is_none_or(|others| others.iter().any(|other| other.authority == short_hash(certificate)))
        };
        let kept = client_configs.flat_map(certificates).filter(is_served);
        let all: BTreeSet<String> = kept.chain(self.authorities.map(Into::into)).collect();
        BASE64_STANDARD.encode(all.into_iter().collect::<String>())
    }

    fn trusted<'a>(&self, client_configs: impl Iterator<Item = &'a Value>) -> Option<BTreeSet<String>> {
        let own = client_configs.filter(|config| Endpoint::text_of(config) == self.own.endpoint);
        own.map(hashes).reduce(|all, next| &all & &next)
    }
}

/// Without what the host does not decide: the `caBundle`, and the requirements that a platform adds.
fn comparable(webhook: &Value) -> Value {
    let mut webhook = webhook.clone();
    webhook.get_mut("clientConfig").and_then(Value::as_object_mut).map(|config| config.remove("caBundle"));
    if let Some(Value::Array(requirements)) = webhook.pointer_mut("/namespaceSelector/matchExpressions") {
        requirements.retain(|requirement| !PLATFORM_LABELS.iter().any(|label| requirement["key"] == *label));
    }
    webhook
}

fn certificates(client_config: &Value) -> Vec<String> {
    let bundle = BASE64_STANDARD.decode(client_config["caBundle"].as_str().unwrap_or_default()).unwrap_or_default();
    String::from_utf8_lossy(&bundle).split_inclusive("-----END CERTIFICATE-----\n").map(Into::into).collect()
}

fn hashes(client_config: &Value) -> BTreeSet<String> {
    certificates(client_config).iter().map(|certificate| short_hash(certificate)).collect()
}

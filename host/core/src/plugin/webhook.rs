//! The webhooks that a module declares, and the entries of `spec.webhooks` that grant them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::object::kind::{Kind, Resource, qualified};
use crate::object::names::{Namespace, is_dns_label, is_dns_name};
use crate::object::selector::Selector;

/// A host that is down must be able to come back, and a plugin to be removed, whatever a webhook does.
const NEVER_INTERCEPTED: [&str; 3] =
    ["leases.coordination.k8s.io", "plugins.oarlock.dev", "selfsubjectaccessreviews.authorization.k8s.io"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub enum WebhookType {
    Mutating,
    Validating,
    Conversion,
}

impl WebhookType {
    /// In the order in which the API server calls them.
    pub const ADMISSION: [Self; 2] = [Self::Mutating, Self::Validating];

    pub fn as_str(self) -> &'static str {
        ["mutating", "validating", "conversion"][self as usize]
    }

    /// The resource in which admission webhooks of this type are registered.
    pub fn configuration(self) -> Resource {
        let kind =
            if self == Self::Mutating { "MutatingWebhookConfiguration" } else { "ValidatingWebhookConfiguration" };
        Resource::regular("admissionregistration.k8s.io/v1", kind, false)
    }
}

impl fmt::Display for WebhookType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// The name of a host's two webhook configurations, and of the `ClusterRole` that owns them.
pub fn configuration_name(host_namespace: &Namespace) -> String {
    format!("{host_namespace}.oarlock.dev")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "UPPERCASE")]
pub enum AdmissionOperation {
    Create,
    Update,
    Delete,
    Connect,
}

impl AdmissionOperation {
    pub fn verb(self) -> &'static str {
        ["create", "update", "delete", "connect"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub enum FailurePolicy {
    Fail,
    Ignore,
}

/// One webhook. A module has at most one of each type for a kind's version and subresource, and one conversion for a kind.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Webhook {
    pub r#type: WebhookType,
    /// For admission, the API server converts objects of other versions to this one.
    api_version: String,
    kind: String,
    /// For admission: intercept this subresource, such as `status`, and not the object itself.
    #[serde(default)]
    pub subresource: String,
    /// For admission. Left out: `CREATE` and `UPDATE`.
    #[serde(default)]
    pub operations: BTreeSet<AdmissionOperation>,
    /// For admission: only the objects that match, before or after the change.
    #[serde(default)]
    pub selector: Selector,
    /// For conversion: the kind's other versions, such as `v2`. It must convert between any two.
    #[serde(default)]
    pub versions: BTreeSet<String>,
    #[serde(skip)]
    pub plural: String,
    /// Whether the module carries the kind's CRD, or converts it.
    #[serde(skip)]
    pub is_own_kind: bool,
}

impl Webhook {
    pub fn kind(&self) -> Kind {
        Kind::new(&self.api_version, &self.kind)
    }

    pub fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    pub fn version(&self) -> &str {
        self.api_version.rsplit('/').next().unwrap_or_default()
    }

    /// As a grant names it: `pods`, `deployments.apps` or `deployments.apps/scale`. For a conversion, it is the CRD's name.
    pub fn resource(&self) -> String {
        let name = qualified(&self.plural, self.group());
        if self.subresource.is_empty() { name } else { format!("{name}/{}", self.subresource) }
    }

    pub fn converts(&self, version: &str) -> bool {
        self.r#type == WebhookType::Conversion && (self.version() == version || self.versions.contains(version))
    }

    pub fn failure_policy(&self, grant: Option<&WebhookGrant>) -> FailurePolicy {
        let usual = if self.is_own_kind { FailurePolicy::Fail } else { FailurePolicy::Ignore };
        grant.and_then(|grant| grant.failure_policy).unwrap_or(usual)
    }

    /// Two webhooks with the same identity would get the same requests.
    pub(super) fn identity(&self) -> (WebhookType, String, &str) {
        (self.r#type, self.resource(), if self.r#type == WebhookType::Conversion { "" } else { self.version() })
    }

    /// Checks a declaration whose plural is known, and fills in its defaults.
    pub(super) fn complete(&mut self) -> Result<(), String> {
        check_resource(&self.resource())?;
        if self.r#type != WebhookType::Conversion {
            if self.operations.is_empty() {
                self.operations = [AdmissionOperation::Create, AdmissionOperation::Update].into();
            }
            return if self.versions.is_empty() { Ok(()) } else { Err("only a conversion has versions".into()) };
        }
        if !(self.subresource.is_empty() && self.operations.is_empty() && self.selector.is_empty()) {
            Err("a conversion has no subresource, operations or selector".into())
        } else if self.kind().is_built_in() || !self.versions.iter().all(|version| is_dns_label(version)) {
            Err("a conversion is between versions of a custom resource".into())
        } else {
            Ok(())
        }
    }
}

fn check_resource(resource: &str) -> Result<(), String> {
    let (name, subresource) = resource.split_once('/').unwrap_or((resource, "none"));
    if !is_dns_name(name) || !is_dns_label(subresource) {
        Err(format!("{resource:?} is not a resource; write it as pods, deployments.apps or deployments.apps/scale"))
    } else if NEVER_INTERCEPTED.contains(&name) || name.ends_with(".admissionregistration.k8s.io") {
        Err(format!("no plugin may intercept {name}, because the host itself depends on them"))
    } else {
        Ok(())
    }
}

/// An entry of `spec.webhooks`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct WebhookGrant {
    /// As pods, deployments.apps or deployments.apps/scale.
    pub resource: String,
    pub types: BTreeSet<WebhookType>,
    /// What becomes of a request when the webhook fails. Left out: Fail for the plugin's own kinds, and Ignore for others.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure_policy: Option<FailurePolicy>,
}

impl WebhookGrant {
    pub fn covers(&self, webhook: &Webhook) -> bool {
        self.types.contains(&webhook.r#type) && self.resource == webhook.resource()
    }
}

/// The entry as one line of YAML.
impl fmt::Display for WebhookGrant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let types: Vec<&str> = self.types.iter().map(|it| it.as_str()).collect();
        write!(f, "{{resource: {}, types: [{}]", self.resource, types.join(", "))?;
        self.failure_policy.map_or(Ok(()), |policy| write!(f, ", failurePolicy: {policy:?}"))?;
        f.write_str("}")
    }
}

/// An error starts with the field that it is about.
pub(super) fn check_grants(grants: &[WebhookGrant]) -> Result<(), String> {
    let mut granted = BTreeSet::new();
    for (place, WebhookGrant { resource, types, .. }) in grants.iter().enumerate() {
        check_resource(resource).map_err(|problem| format!("spec.webhooks[{place}].resource: {problem}"))?;
        if types.contains(&WebhookType::Conversion) && (resource.matches('.').count() < 2 || resource.contains('/')) {
            return Err(format!("spec.webhooks[{place}]: only a custom resource is converted, and {resource} is none"));
        }
        if types.is_empty() {
            return Err(format!(
                "spec.webhooks[{place}].types: the list is empty; use mutating, validating or conversion"
            ));
        }
        if let Some(repeated) = types.iter().find(|it| !granted.insert((resource, **it))) {
            return Err(format!("spec.webhooks[{place}]: {repeated} is granted twice for {resource}; remove one"));
        }
    }
    Ok(())
}

/// The names of the CRDs whose conversion is granted.
pub fn converted(grants: &[WebhookGrant]) -> impl Iterator<Item = &str> {
    grants.iter().filter(|grant| grant.types.contains(&WebhookType::Conversion)).map(|grant| grant.resource.as_str())
}

/// Entries that grant just `webhooks`, with the failure policies that `old` states for their resources.
pub fn regrant_webhooks<'a>(
    old: &[WebhookGrant],
    webhooks: impl IntoIterator<Item = &'a Webhook>,
) -> Vec<WebhookGrant> {
    let mut grants = BTreeMap::new();
    for webhook in webhooks {
        let resource = webhook.resource();
        let place = old.iter().position(|grant| grant.covers(webhook));
        let place = place.or_else(|| old.iter().position(|grant| grant.resource == resource));
        let failure_policy = place.and_then(|place| old[place].failure_policy);
        let empty = WebhookGrant { resource: resource.clone(), types: BTreeSet::new(), failure_policy };
        grants.entry((place.unwrap_or(old.len()), resource)).or_insert(empty).types.insert(webhook.r#type);
    }
    grants.into_values().collect()
}

/// Refuses a module with webhooks that `grants` lack, and says which entries would do.
pub fn check_granted<'a>(grants: &[WebhookGrant], webhooks: impl Iterator<Item = &'a Webhook>) -> Result<(), String> {
    let missing = regrant_webhooks(&[], webhooks.filter(|webhook| !grants.iter().any(|grant| grant.covers(webhook))));
    if missing.is_empty() {
        return Ok(());
    }
    Err(format!(
        "spec.webhooks: the module has webhooks that the manifest does not grant; run `oarlock add` on it, or add to \
         spec.webhooks: {}",
        missing.iter().map(WebhookGrant::to_string).collect::<Vec<_>>().join(", "),
    ))
}

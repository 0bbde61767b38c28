//! Kinds, the resources that serve them, and their URLs.

use std::fmt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};

use crate::object::Id;
use crate::object::names::{is_dns_label, is_dns_name};

/// The cluster-scoped kinds of Kubernetes itself and of Gateway API, by group.
const CLUSTER_SCOPED: [(&str, &str); 14] = [
    ("", "Namespace Node PersistentVolume"),
    (
        "admissionregistration.k8s.io",
        "MutatingAdmissionPolicy MutatingAdmissionPolicyBinding MutatingWebhookConfiguration \
         ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration",
    ),
    ("apiextensions.k8s.io", "CustomResourceDefinition"),
    ("apiregistration.k8s.io", "APIService"),
    ("authentication.k8s.io", "SelfSubjectReview TokenReview"),
    ("authorization.k8s.io", "SelfSubjectAccessReview SelfSubjectRulesReview SubjectAccessReview"),
    ("certificates.k8s.io", "CertificateSigningRequest ClusterTrustBundle"),
    ("flowcontrol.apiserver.k8s.io", "FlowSchema PriorityLevelConfiguration"),
    ("gateway.networking.k8s.io", "GatewayClass"),
    ("networking.k8s.io", "IngressClass IPAddress ServiceCIDR"),
    ("node.k8s.io", "RuntimeClass"),
    ("rbac.authorization.k8s.io", "ClusterRole ClusterRoleBinding"),
    ("scheduling.k8s.io", "PriorityClass"),
    ("storage.k8s.io", "CSIDriver CSINode StorageClass VolumeAttachment VolumeAttributesClass"),
];

/// The groups with a dot in their names that the API server itself serves, each before `.k8s.io`.
const BUILT_IN_GROUPS: &str = "admissionregistration apiextensions apiregistration authentication authorization \
    certificates coordination discovery events flowcontrol.apiserver internal.apiserver networking node \
    rbac.authorization resource scheduling storage storagemigration";

/// Deleting an object of one of these kinds deletes users' data.
const DATA_KINDS: [(&str, &str); 6] = [
    ("", "Namespace"),
    ("", "PersistentVolume"),
    ("", "PersistentVolumeClaim"),
    ("apiextensions.k8s.io", "CustomResourceDefinition"),
    ("apps", "StatefulSet"),
    ("snapshot.storage.k8s.io", "VolumeSnapshot"),
];

/// The group and name of each kind that is known to be cluster-scoped, for when no cluster can be asked.
pub fn cluster_scoped_kinds() -> impl Iterator<Item = (&'static str, &'static str)> {
    CLUSTER_SCOPED.into_iter().flat_map(|(group, kinds)| kinds.split(' ').map(move |kind| (group, kind)))
}

/// A kind at one version.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Kind {
    pub api_version: String,
    pub kind: String,
}

impl Kind {
    pub fn new(api_version: &str, kind: &str) -> Self {
        Self { api_version: api_version.into(), kind: kind.into() }
    }

    pub fn group(&self) -> &str {
        self.api_version.split_once('/').map_or("", |(group, _)| group)
    }

    /// The kind at any version, as `Deployment.apps` or `ConfigMap`.
    pub fn unversioned(&self) -> String {
        qualified(&self.kind, self.group())
    }

    pub fn is_secret(&self) -> bool {
        self.api_version == "v1" && self.kind == "Secret"
    }

    pub fn holds_data(&self) -> bool {
        DATA_KINDS.contains(&(self.group(), &self.kind))
    }

    /// Whether the API server itself defines this kind. The group of a custom resource always has a dot.
    pub fn is_built_in(&self) -> bool {
        let is_listed = |name: &str| BUILT_IN_GROUPS.split(' ').any(|known| known == name);
        !self.group().contains('.') || self.group().strip_suffix(".k8s.io").is_some_and(is_listed)
    }

    pub fn is_valid(&self) -> bool {
        let (group, version) = self.api_version.split_once('/').unwrap_or(("core", &self.api_version));
        is_dns_name(group) && is_dns_label(version) && is_dns_label(&self.kind.to_ascii_lowercase())
    }

    /// The resource name that English suggests, for when no cluster can be asked.
    pub fn likely_plural(&self) -> String {
        let word = self.kind.to_ascii_lowercase();
        match word.strip_suffix('y') {
            Some(stem) if !stem.ends_with(['a', 'e', 'i', 'o', 'u']) => format!("{stem}ies"),
            _ if word == "endpoints" => word,
            _ if ["s", "x", "z", "ch", "sh"].iter().any(|end| word.ends_with(end)) => format!("{word}es"),
            _ => format!("{word}s"),
        }
    }

    /// The path under which the API server lists this version's resources.
    pub fn discovery_path(&self) -> String {
        let root = if self.group().is_empty() { "api" } else { "apis" };
        format!("/{root}/{}", self.api_version)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.kind, self.api_version)
    }
}

/// `name.group`, or just `name` in the core group.
pub fn qualified(name: &str, group: &str) -> String {
    if group.is_empty() { name.to_owned() } else { [name, ".", group].concat() }
}

/// A kind as a cluster serves it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Resource {
    pub kind: Kind,
    pub plural: String,
    pub namespaced: bool,
}

impl Resource {
    /// A resource whose plural is the regular one.
    pub fn regular(api_version: &str, kind: &str, namespaced: bool) -> Self {
        let kind = Kind::new(api_version, kind);
        Self { plural: kind.likely_plural(), kind, namespaced }
    }

    pub fn crds() -> Self {
        Self::regular("apiextensions.k8s.io/v1", "CustomResourceDefinition", false)
    }

    /// Whether both hold the same objects, at whatever version.
    pub fn is_same(&self, other: &Self) -> bool {
        self.plural == other.plural && self.kind.group() == other.kind.group()
    }

    /// The path of the objects in `namespace`, or of all if it is empty.
    pub fn collection_path(&self, namespace: &str) -> String {
        let root = self.kind.discovery_path();
        if namespace.is_empty() {
            format!("{root}/{}", self.plural)
        } else {
            format!("{root}/namespaces/{}/{}", encode(namespace), self.plural)
        }
    }

    /// The path of one object, or of its subresource unless that is empty.
    pub fn object_path(&self, id: &Id, subresource: &str) -> String {
        let path = format!("{}/{}", self.collection_path(&id.namespace), encode(&id.name));
        if subresource.is_empty() { path } else { format!("{path}/{}", encode(subresource)) }
    }
}

/// `text` as one path segment or query value.
pub fn encode(text: &str) -> impl fmt::Display {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(text, RESERVED)
}

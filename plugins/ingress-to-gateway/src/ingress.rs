//! As much of an Ingress as this plugin reads.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub const HOST_INDEX: &str = "spec.rules.host";
/// What [`Ingress::class`] reads.
pub const CLASS_FIELDS: [&str; 2] = ["spec.ingressClassName", "metadata.annotations[kubernetes.io/ingress.class]"];

oarlock_sdk::kind!(IngressKind, "networking.k8s.io/v1", "Ingress");

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Ingress {
    #[serde(flatten)]
    kind: IngressKind,
    pub metadata: Metadata,
    pub spec: Spec,
    pub status: Value,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    name: String,
    namespace: String,
    creation_timestamp: String,
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    ingress_class_name: Option<String>,
    pub default_backend: Option<Backend>,
    pub rules: Vec<Rule>,
    pub tls: Vec<Tls>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Rule {
    host: String,
    http: Http,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Http {
    paths: Vec<Path>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[allow(clippy::struct_field_names)]
pub struct Path {
    path: String,
    pub path_type: PathType,
    pub backend: Backend,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum PathType {
    Exact,
    Prefix,
    #[default]
    ImplementationSpecific,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Backend {
    pub service: Option<Service>,
    pub resource: Option<Value>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Service {
    pub name: String,
    pub port: Port,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Port {
    pub name: Option<String>,
    pub number: Option<u16>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Tls {
    pub hosts: Vec<String>,
    pub secret_name: String,
}

impl Path {
    pub fn text(&self) -> &str {
        if self.path.is_empty() { "/" } else { &self.path }
    }
}

impl Ingress {
    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    pub fn namespace(&self) -> &str {
        &self.metadata.namespace
    }

    /// `NAMESPACE/NAME`.
    pub fn id(&self) -> String {
        format!("{}/{}", self.namespace(), self.name())
    }

    pub fn class(&self) -> Option<&str> {
        let names =
            self.spec.ingress_class_name.iter().chain(self.metadata.annotations.get("kubernetes.io/ingress.class"));
        names.map(String::as_str).find(|name| !name.is_empty())
    }

    /// Where two want the same thing, the first in this order has it: the older, or as in nginx the last by name.
    pub fn seniority(&self) -> (String, Reverse<String>) {
        (self.metadata.creation_timestamp.clone(), Reverse(self.id()))
    }

    /// The hosts of its rules. The empty host takes the requests for all that have no rule.
    pub fn hosts(&self) -> BTreeSet<&str> {
        let catch_all = self.spec.rules.is_empty().then_some("");
        self.spec.rules.iter().map(|rule| rule.host.as_str()).chain(catch_all).collect()
    }

    pub fn has_host(&self, host: &str) -> bool {
        self.spec.rules.iter().any(|rule| rule.host == host) || (host.is_empty() && self.spec.rules.is_empty())
    }

    pub fn paths<'a>(&'a self, host: &'a str) -> impl Iterator<Item = &'a Path> {
        self.spec.rules.iter().filter(move |rule| rule.host == host).flat_map(|rule| &rule.http.paths)
    }
}

pub fn is_wide(host: &str) -> bool {
    host.is_empty() || host.starts_with('*')
}

/// The hosts whose routes a Gateway also matches to this one's requests, narrowest first.
pub fn wider_hosts(host: &str) -> Vec<String> {
    let wildcards = host.match_indices('.').map(|(place, _)| format!("*{}", &host[place..]));
    wildcards.chain([String::new()]).filter(|wider| wider != host).collect()
}

/// The wildcard that nginx and certificates match to this host, which stands for just one label.
pub fn wildcard_of(host: &str) -> Option<String> {
    host.find('.').map(|dot| format!("*{}", &host[dot..]))
}

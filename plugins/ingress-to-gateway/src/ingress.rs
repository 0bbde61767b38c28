//! As much of an Ingress as this plugin reads.

use annotations::Annotations;
use serde::{Deserialize, Serialize};
use serde_json::Value;

oarlock_sdk::kind!(IngressKind, "networking.k8s.io/v1", "Ingress");

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Ingress {
    #[serde(flatten)]
    kind: IngressKind,
    metadata: Value,
    spec: Spec,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    default_backend: Option<Backend>,
    rules: Vec<Rule>,
    tls: Vec<Tls>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Rule {
    host: String,
    http: Http,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Http {
    paths: Vec<Path>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[allow(clippy::struct_field_names)]
struct Path {
    path: String,
    path_type: PathType,
    backend: Backend,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub enum PathType {
    Exact,
    Prefix,
    #[default]
    ImplementationSpecific,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Backend {
    /// None if it is a resource.
    pub service: Option<Service>,
}

#[derive(Serialize, Deserialize)]
pub struct Service {
    pub name: String,
    pub port: Port,
}

#[derive(Serialize, Deserialize)]
pub struct Port {
    pub name: Option<String>,
    pub number: Option<u16>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Tls {
    hosts: Vec<String>,
    secret_name: String,
}

/// One path of one host. An empty host is any host.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    pub host: &'a str,
    pub path: &'a str,
    pub path_type: PathType,
    pub backend: &'a Backend,
    /// It stands for the default backend.
    pub is_default: bool,
}

impl Entry<'_> {
    pub fn takes_every_path(&self) -> bool {
        self.path == "/" && self.path_type != PathType::Exact
    }

    pub fn is_same_place(&self, other: &Entry) -> bool {
        let place = |entry: &Entry| (entry.path_type == PathType::Exact, entry.path.trim_end_matches('/').to_owned());
        self.host == other.host && place(self) == place(other)
    }

    pub fn service_name(&self) -> Option<&str> {
        self.backend.service.as_ref().map(|service| service.name.as_str())
    }
}

impl Ingress {
    pub fn name(&self) -> &str {
        self.metadata["name"].as_str().unwrap_or_default()
    }

    pub fn namespace(&self) -> &str {
        self.metadata["namespace"].as_str().unwrap_or_default()
    }

    /// Where two want the same thing, the older has it.
    pub fn seniority(&self) -> (&str, &str, &str) {
        (self.metadata["creationTimestamp"].as_str().unwrap_or_default(), self.namespace(), self.name())
    }

    pub fn annotations(&self) -> Annotations<'_> {
        Annotations::of(&self.metadata)
    }

    /// Its rules' paths, then its default backend: for each of its hosts, and for any host.
    pub fn entries(&self) -> Vec<Entry<'_>> {
        let mut entries: Vec<Entry> = Vec::new();
        for Rule { host, http } in &self.spec.rules {
            for Path { path, path_type, backend } in &http.paths {
                let path = if path.is_empty() { "/" } else { path };
                entries.push(Entry { host, path, path_type: *path_type, backend, is_default: false });
            }
        }
        let Some(backend) = &self.spec.default_backend else { return entries };
        for host in self.spec.rules.iter().map(|rule| rule.host.as_str()).chain([""]) {
            if !entries.iter().any(|entry| entry.host == host && entry.takes_every_path()) {
                entries.push(Entry { host, path: "/", path_type: PathType::Prefix, backend, is_default: true });
            }
        }
        entries
    }

    pub fn has_rules(&self) -> bool {
        !self.spec.rules.is_empty()
    }

    /// Each host with the name of its certificate's Secret, which may be empty. An entry with no hosts is for those of
    /// the rules, or else for any host.
    pub fn certificates(&self) -> Vec<(&str, &str)> {
        let ruled = self.spec.rules.iter().map(|rule| rule.host.as_str()).chain((!self.has_rules()).then_some(""));
        let named =
            self.spec.tls.iter().flat_map(|tls| tls.hosts.iter().map(|host| (host.as_str(), tls.secret_name.as_str())));
        let unnamed = self.spec.tls.iter().filter(|tls| tls.hosts.is_empty());
        let mut all: Vec<_> =
            named.chain(unnamed.flat_map(|tls| ruled.clone().map(|host| (host, tls.secret_name.as_str())))).collect();
        all.sort_by_key(|(host, _)| *host);
        all.dedup_by_key(|(host, _)| *host);
        all
    }
}

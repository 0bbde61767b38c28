//! What a plugin may touch: its grants, within the limits that no grant lifts.

use std::collections::BTreeSet;

use crate::grants::{Need, Rule};
use crate::manifest::Spec;
use crate::names::Namespace;
use crate::network::{Destination, Origin};
use crate::object::Id;

/// The namespaces in which a kind is watched.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Scope {
    All,
    Namespaces(BTreeSet<String>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Access {
    rules: Vec<Rule>,
    namespaces: Vec<String>,
    network: Vec<Destination>,
    host_namespace: Option<Namespace>,
}

impl Access {
    pub fn new(spec: &Spec, host_namespace: &Namespace) -> Self {
        let namespaces = match &spec.namespaces {
            Some(namespaces) => namespaces.iter().map(Namespace::to_string).collect(),
            None => vec!["*".into()],
        };
        Self {
            rules: spec.grants.clone(),
            namespaces,
            network: spec.network.clone(),
            host_namespace: Some(host_namespace.clone()),
        }
    }

    /// Everything, in every namespace, as for a test that has no manifest and no host.
    pub fn unlimited() -> Self {
        let all = || vec!["*".to_owned()];
        let rules = vec![Rule { api_groups: all(), resources: all(), verbs: all(), ..Rule::default() }];
        Self { rules, namespaces: all(), network: Vec::new(), host_namespace: None }
    }

    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    /// The entry that allows HTTP to `origin`, if there is one.
    pub fn destination(&self, origin: &Origin) -> Option<&Destination> {
        self.network.iter().find(|destination| destination.origin == *origin)
    }

    /// Whether primaries in `namespace` are the plugin's. Cluster-scoped ones always are.
    pub fn has_primaries_in(&self, namespace: &str) -> bool {
        namespace.is_empty() || self.includes(&self.namespaces, namespace)
    }

    /// Whether `need` is granted on an object. One with no name yet is granted only by a rule for any name.
    pub fn allows(&self, need: Need, id: &Id) -> bool {
        let has_name =
            |rule: &Rule| rule.resource_names.is_empty() || rule.resource_names.iter().any(|n| *n == *id.name);
        !self.is_protected(need, id) && self.rules_in(need, &id.namespace).any(has_name)
    }

    /// Whether `need` is granted on any object in `namespace`.
    pub fn allows_in(&self, need: Need, namespace: &str) -> bool {
        self.rules_in(need, namespace).next().is_some()
    }

    /// Whether this would write something by which the host itself runs.
    pub fn is_protected(&self, need: Need, id: &Id) -> bool {
        let Some(host) = self.host_namespace.as_ref().map(Namespace::as_str) else { return false };
        need.verb.writes()
            && match (need.group, need.plural) {
                ("oarlock.dev", "plugins") => true,
                ("coordination.k8s.io", "leases") | ("", "configmaps") => &*id.namespace == host,
                ("", "namespaces") => &*id.name == host,
                ("apiextensions.k8s.io", "customresourcedefinitions") => &*id.name == "plugins.oarlock.dev",
                _ => false,
            }
    }

    /// Where any of `needs` is granted.
    pub fn scope<'a>(&self, needs: impl Iterator<Item = Need<'a>>) -> Scope {
        let rules = needs.flat_map(|need| self.rules.iter().filter(move |rule| rule.covers(need)));
        let names: BTreeSet<String> =
            rules.flat_map(|rule| rule.namespaces.as_ref().unwrap_or(&self.namespaces)).cloned().collect();
        if names.contains("*") { Scope::All } else { Scope::Namespaces(names) }
    }

    /// Like a RoleBinding, a rule that names its own namespaces gives nothing cluster-scoped.
    fn rules_in(&self, need: Need, namespace: &str) -> impl Iterator<Item = &Rule> {
        self.rules.iter().filter(move |rule| {
            rule.covers(need)
                && match &rule.namespaces {
                    None => self.has_primaries_in(namespace),
                    Some(own) => !namespace.is_empty() && self.includes(own, namespace),
                }
        })
    }

    fn includes(&self, names: &[String], namespace: &str) -> bool {
        let is_hosts = self.host_namespace.as_ref().is_some_and(|host| host.as_str() == namespace);
        names.iter().any(|name| name == namespace || (name == "*" && !is_hosts))
    }
}

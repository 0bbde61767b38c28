//! What a plugin may touch: its grants, within the limits that no grant lifts.

use std::collections::{BTreeMap, BTreeSet};

use crate::network::origin::Origin;
use crate::object::kind::{Kind, cluster_scoped_kinds};
use crate::object::names::Namespace;
use crate::object::{Id, Object};
use crate::plugin::grants::{Need, Rule};
use crate::plugin::manifest::Spec;
use crate::plugin::network::Destination;
use crate::plugin::peers::PeerKind;
use crate::plugin::webhook::{Webhook, WebhookGrant};

/// The resources that the host itself depends on, by group and plural. No grant lets a plugin write these objects.
const PROTECTED: [(&str, &str, Protected); 5] = [
    ("oarlock.dev", "plugins", Protected::All),
    ("coordination.k8s.io", "leases", Protected::InHostNamespace),
    ("", "configmaps", Protected::InHostNamespace),
    ("", "namespaces", Protected::HostNamespace),
    ("apiextensions.k8s.io", "customresourcedefinitions", Protected::Named("plugins.oarlock.dev")),
];

/// Which objects of a resource are protected.
#[derive(Clone, Copy)]
enum Protected {
    /// All objects of a cluster-scoped resource, and their status.
    All,
    /// One object of a cluster-scoped resource.
    Named(&'static str),
    InHostNamespace,
    /// The host's namespace itself, which a Role in that namespace can reach.
    HostNamespace,
}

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
    webhooks: Vec<WebhookGrant>,
    host_namespace: Option<Namespace>,
    lost: Lost,
}

/// The namespaces of a manifest in which the host has no rights, and which the plugin therefore runs without.
pub type Lost = BTreeMap<String, Loss>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// It was deleted, and its Role with it.
    Deleted,
    /// It is being deleted, and its Role has gone first.
    Terminating,
    /// It exists, or the host can't tell.
    Forbidden,
}

fn is_cluster_scoped(group: &str, resource: &str) -> bool {
    let plural = resource.split('/').next().unwrap_or_default();
    cluster_scoped_kinds().any(|(own, kind)| own == group && Kind::new("", kind).likely_plural() == plural)
}

/// What to tell people of these namespaces, if there are any.
pub fn describe_lost(lost: &Lost) -> Option<String> {
    let line = |(name, loss): (&String, &Loss)| match loss {
        Loss::Deleted => format!("the namespace {name} does not exist"),
        Loss::Terminating => format!(
            "the namespace {name} is being deleted and the host's Role there is gone, so take any of this plugin's \
             finalizers that hold it up off with kubectl"
        ),
        Loss::Forbidden => format!(
            "the host has no rights in the namespace {name}; take it out of the manifest if it was deleted, or else \
             apply what `oarlock rbac` prints"
        ),
    };
    (!lost.is_empty()).then(|| lost.iter().map(line).collect::<Vec<_>>().join("; "))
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
            webhooks: spec.webhooks.clone(),
            host_namespace: Some(host_namespace.clone()),
            lost: Lost::new(),
        }
    }

    /// Allows everything in every namespace, for tests that have no manifest and no host.
    pub fn unlimited() -> Self {
        let (rules, namespaces) = (vec![Rule::everything()], vec!["*".to_owned()]);
        Self { rules, namespaces, network: Vec::new(), webhooks: Vec::new(), host_namespace: None, lost: Lost::new() }
    }

    pub fn without(self, lost: Lost) -> Self {
        Self { lost, ..self }
    }

    pub fn lost(&self) -> &Lost {
        &self.lost
    }

    pub fn is_deleted(&self, namespace: &str) -> bool {
        self.lost.get(namespace) == Some(&Loss::Deleted)
    }

    /// Whether both come from the same grants, namespaces and network.
    pub fn is_of_same_manifest(&self, other: &Self) -> bool {
        (&self.rules, &self.namespaces, &self.network) == (&other.rules, &other.namespaces, &other.network)
    }

    /// Whether this takes nothing from `other`. It may say no where the two only word their limits differently.
    pub fn covers(&self, other: &Self) -> bool {
        let is_kept = |wanted: &Rule| {
            let is_alike =
                |rule: &&Rule| (&rule.resource_names, &rule.namespaces) == (&wanted.resource_names, &wanted.namespaces);
            let has =
                |group, resource, verb| self.rules.iter().filter(is_alike).any(|it| it.includes(group, resource, verb));
            self.rules.contains(wanted)
                || wanted.api_groups.iter().all(|group| {
                    wanted.resources.iter().all(|resource| wanted.verbs.iter().all(|verb| has(group, resource, verb)))
                })
        };
        self.is_of_same_manifest(other)
            || (other.namespaces.iter().all(|name| self.includes(&self.namespaces, name))
                && other.network.iter().all(|destination| self.network.contains(destination))
                && other.rules.iter().all(is_kept))
    }

    /// A namespace in which `need` is granted and that may still have objects, but that the host has no rights to read.
    pub fn unreadable_namespace(&self, need: Need) -> Option<&str> {
        let is_named = |name: &String| {
            self.rules
                .iter()
                .any(|rule| rule.covers(need) && rule.namespaces.as_ref().unwrap_or(&self.namespaces).contains(name))
        };
        self.lost.iter().find(|(name, loss)| **loss == Loss::Forbidden && is_named(name)).map(|(name, _)| name.as_str())
    }

    /// Whether all of `wanted` is granted in `namespace`, or in all if that is empty.
    pub(crate) fn holds(&self, wanted: &Rule, namespace: &str) -> bool {
        let host = self.host_namespace.as_ref().map(Namespace::as_str);
        let has_names = |rule: &&Rule| {
            let (own, wanted) = (&rule.resource_names, &wanted.resource_names);
            own.is_empty() || (!wanted.is_empty() && wanted.iter().all(|name| own.contains(name)))
        };
        let is_granted = |group: &str, resource: &str, verb: &str| {
            let rules = || self.rules.iter().filter(has_names).filter(|rule| rule.includes(group, resource, verb));
            let is_in =
                |place| rules().any(|rule| self.includes(rule.namespaces.as_ref().unwrap_or(&self.namespaces), place));
            if !namespace.is_empty() {
                is_in(namespace)
            } else if is_cluster_scoped(group, resource) {
                rules().any(|rule| rule.namespaces.is_none())
            } else {
                is_in("*") && host.is_none_or(is_in)
            }
        };
        // Without repeats, the work is bounded by the size of the grants.
        let [groups, resources, verbs] =
            [&wanted.api_groups, &wanted.resources, &wanted.verbs].map(BTreeSet::from_iter);
        !self.reaches_protected(wanted, namespace)
            && (is_granted("*", "*", "*")
                || groups.iter().all(|group| {
                    resources.iter().all(|resource| verbs.iter().all(|verb| is_granted(group, resource, verb)))
                }))
    }

    /// Whether `rule` allows a write to a protected object, if it is bound in `namespace`, or cluster-wide if that is
    /// empty.
    fn reaches_protected(&self, rule: &Rule, namespace: &str) -> bool {
        let Some(host) = self.host_namespace.as_ref().map(Namespace::as_str) else { return false };
        let writes = |group: &str, resource: &str, name: Option<&str>| {
            let names = &rule.resource_names;
            let has_name = names.is_empty() || name.is_none_or(|name| names.iter().any(|own| own == name));
            let verbs = ["create", "update", "patch", "delete", "deletecollection"];
            has_name && verbs.iter().any(|verb| rule.includes(group, resource, verb))
        };
        let (is_global, reaches_host) = (namespace.is_empty(), ["", host].contains(&namespace));
        PROTECTED.into_iter().any(|(group, plural, objects)| match objects {
            Protected::All => {
                is_global && (writes(group, plural, None) || writes(group, &format!("{plural}/status"), None))
            }
            Protected::Named(name) => is_global && writes(group, plural, Some(name)),
            Protected::InHostNamespace => reaches_host && writes(group, plural, None),
            Protected::HostNamespace => reaches_host && writes(group, plural, Some(host)),
        })
    }

    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    pub fn destinations(&self) -> &[Destination] {
        &self.network
    }

    /// The entry that allows HTTP to `origin`, if there is one: the one that names it, or else the first that matches.
    pub fn destination(&self, origin: &Origin) -> Option<&Destination> {
        let matches = |it: &&Destination| it.origin.as_ref().is_some_and(|pattern| pattern.matches(origin));
        self.network.iter().filter(matches).min_by_key(|destination| destination.has_wildcard())
    }

    /// The entry that lets a key in `namespace` reach a pod or Service, on `port` or else on any. None is in the host's
    /// own namespace.
    pub fn peer_grant(
        &self,
        kind: PeerKind,
        peer: &Object,
        namespace: &str,
        port: Option<u16>,
    ) -> Option<&Destination> {
        let place = &*peer.id.namespace;
        let grants = |it: &&Destination| {
            it.peers().is_some_and(|(own, selector)| own == kind && selector.matches(peer))
                && port.is_none_or(|port| it.ports.iter().any(|own| own.get() == port))
                && it
                    .namespaces
                    .as_ref()
                    .map_or(place == namespace && self.has_primaries_in(place), |named| self.includes(named, place))
        };
        self.network.iter().find(grants).filter(|_| !self.is_host_namespace(place))
    }

    /// Where the host watches the pods or Services of an entry.
    pub fn peer_scope(&self, destination: &Destination) -> Scope {
        self.scope_of(destination.namespaces.as_ref().unwrap_or(&self.namespaces).iter())
    }

    pub fn is_host_namespace(&self, namespace: &str) -> bool {
        self.host_namespace.as_ref().is_some_and(|host| host.as_str() == namespace)
    }

    pub fn webhook_grants(&self) -> &[WebhookGrant] {
        &self.webhooks
    }

    pub fn webhook_grant(&self, webhook: &Webhook) -> Option<&WebhookGrant> {
        self.webhooks.iter().find(|grant| grant.covers(webhook))
    }

    /// Whether admission webhooks may see requests in `namespace`. They never see the host's, even if it is named.
    pub fn intercepts_in(&self, namespace: &str) -> bool {
        let is_named = self.named_namespaces().is_none_or(|names| names.iter().any(|name| name == namespace));
        namespace.is_empty() || (is_named && !self.is_host_namespace(namespace))
    }

    /// The manifest's `namespaces`, unless it leaves them out.
    pub fn named_namespaces(&self) -> Option<&[String]> {
        (self.namespaces != ["*"]).then_some(&self.namespaces)
    }

    pub fn host_namespace(&self) -> Option<&Namespace> {
        self.host_namespace.as_ref()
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

    /// Whether this is the host's own Namespace, and the plugin does not work there. An operator that copies something
    /// into every namespace would fail on that one for good, so modules that map events are not shown it.
    pub fn is_closed_namespace(&self, kind: &Kind, id: &Id) -> bool {
        kind.api_version == "v1"
            && kind.kind == "Namespace"
            && self.is_host_namespace(&id.name)
            && !self.has_primaries_in(&id.name)
    }

    /// Whether this would write an object that the host itself depends on.
    pub fn is_protected(&self, need: Need, id: &Id) -> bool {
        let Some(host) = self.host_namespace.as_ref().map(Namespace::as_str) else { return false };
        need.verb.writes()
            && PROTECTED.into_iter().any(|(group, plural, objects)| {
                (group, plural) == (need.group, need.plural)
                    && match objects {
                        Protected::All => true,
                        Protected::Named(name) => &*id.name == name,
                        Protected::InHostNamespace => &*id.namespace == host,
                        Protected::HostNamespace => &*id.name == host,
                    }
            })
    }

    /// Where any of `needs` is granted.
    pub fn scope<'a>(&self, needs: impl Iterator<Item = Need<'a>>) -> Scope {
        let rules = needs.flat_map(|need| self.rules.iter().filter(move |rule| rule.covers(need)));
        self.scope_of(rules.flat_map(|rule| rule.namespaces.as_ref().unwrap_or(&self.namespaces)))
    }

    fn scope_of<'a>(&self, names: impl Iterator<Item = &'a String>) -> Scope {
        let mut names: BTreeSet<String> = names.cloned().collect();
        names.retain(|name| !self.lost.contains_key(name));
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
        let is_hosts = self.is_host_namespace(namespace);
        !self.lost.contains_key(namespace) && names.iter().any(|name| name == namespace || (name == "*" && !is_hosts))
    }
}

//! Rights: what Kubernetes RBAC must allow the host, so that it can do what a plugin is granted.

use std::collections::{BTreeMap, BTreeSet};

use crate::object::Id;
use crate::object::kind::{Kind, Resource, cluster_scoped_kinds, qualified};
use crate::object::names::Namespace;
use crate::plugin::access::{Access, Scope};
use crate::plugin::grants::{Need, RBAC, Rule, Verb, names_or_star};
use crate::plugin::manifest::{NativeLease, Spec};
use crate::plugin::webhook::{WebhookType, configuration_name};

/// One verb on one resource, in one place.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Right {
    /// Empty: cluster-wide.
    pub namespace: String,
    pub group: String,
    pub plural: String,
    pub subresource: String,
    /// Empty: any name.
    pub name: String,
    pub verb: Verb,
}

pub type Rights = BTreeSet<Right>;

/// The resources that have no namespace, each as `plural.group`.
#[derive(Clone, Debug, Default)]
pub struct ClusterScoped(pub BTreeSet<String>);

impl ClusterScoped {
    /// Those that are known without asking a cluster, and those that `crds` define.
    pub fn known<'a>(crds: impl IntoIterator<Item = &'a serde_json::Value>) -> Self {
        let built_in =
            cluster_scoped_kinds().map(|(group, kind)| qualified(&Kind::new("", kind).likely_plural(), group));
        let defined = crds.into_iter().filter(|crd| crd["spec"]["scope"] == "Cluster");
        Self(built_in.chain(defined.filter_map(|crd| crd["metadata"]["name"].as_str().map(Into::into))).collect())
    }
}

impl Right {
    /// Another verb on any object of the same resource.
    fn on_all(&self, verb: Verb, subresource: &str) -> Self {
        Self { verb, subresource: subresource.into(), name: String::new(), ..self.clone() }
    }
}

/// Each right that the plugin is granted, except those that the host never allows.
fn granted(spec: &Spec, host_namespace: &Namespace, cluster_scoped: &ClusterScoped) -> Rights {
    let usual =
        spec.namespaces.as_ref().map_or(vec!["*".to_owned()], |all| all.iter().map(Namespace::to_string).collect());
    let (any_name, mut rights) = ([String::new()], Rights::new());
    for rule in &spec.grants {
        let names = if rule.resource_names.is_empty() { &any_name[..] } else { &rule.resource_names };
        let verbs = Verb::ALL.into_iter().filter(|verb| names_or_star(&rule.verbs, verb.as_str()));
        let actions: Vec<_> = verbs.flat_map(|verb| names.iter().map(move |name| (verb, name))).collect();
        for (group, resource) in
            rule.api_groups.iter().flat_map(|group| rule.resources.iter().map(move |it| (group, it)))
        {
            let (plural, subresource) = resource.split_once('/').unwrap_or((resource, ""));
            let places = match (cluster_scoped.0.contains(&qualified(plural, group)), &rule.namespaces) {
                (true, None) => &any_name[..],
                (true, Some(_)) => &[],
                (false, own) => own.as_ref().unwrap_or(&usual),
            };
            for place in places {
                rights.extend(actions.iter().map(|&(verb, name)| Right {
                    namespace: place.replace('*', ""),
                    group: group.clone(),
                    plural: plural.into(),
                    subresource: subresource.into(),
                    name: name.clone(),
                    verb,
                }));
            }
        }
    }
    let access = Access::new(spec, host_namespace);
    rights.retain(|Right { namespace, group, plural, subresource, name, verb }| {
        !access.is_protected(Need { group, plural, subresource, verb: *verb }, &Id::new(namespace, name))
    });
    rights
}

/// The rights without which the host can't do what the plugin is granted.
pub fn essential(spec: &Spec, host_namespace: &Namespace, cluster_scoped: &ClusterScoped) -> Rights {
    let mut rights = Rights::new();
    for right in granted(spec, host_namespace, cluster_scoped) {
        // A cache holds a whole kind, whatever names are granted.
        if right.verb != Verb::Create {
            rights.extend([Verb::List, Verb::Watch].map(|verb| right.on_all(verb, "")));
        }
        // The host reads a Scale to see whether a write would change it.
        if right.subresource == "scale" {
            rights.insert(Right { verb: Verb::Get, ..right.clone() });
        }
        // An exec starts as a GET of a WebSocket, which the server authorises as both.
        if (right.subresource.as_str(), right.verb) == ("exec", Verb::Create) {
            rights.insert(Right { verb: Verb::Get, ..right.clone() });
        }
        // The server authorises a create before it has read the name.
        let is_nameless = right.verb == Verb::Create && right.subresource.is_empty();
        rights.insert(if is_nameless { right.on_all(Verb::Create, "") } else { right });
    }
    rights.extend(for_webhooks(spec, host_namespace));
    rights.extend(spec.native_lease.iter().flat_map(for_native_lease));
    rights.extend(for_peers(&Access::new(spec, host_namespace)));
    without_repeats(&rights)
}

/// They are cluster-wide, because the Lease's namespace may come and go with the native operator.
fn for_native_lease(lease: &NativeLease) -> [Right; 3] {
    [Verb::Get, Verb::Create, Verb::Patch].map(|verb| Right {
        namespace: String::new(),
        group: "coordination.k8s.io".into(),
        plural: "leases".into(),
        subresource: String::new(),
        name: lease.name.to_string(),
        verb,
    })
}

/// The rights to watch the pods and Services that the plugin may reach.
fn for_peers(access: &Access) -> Rights {
    let mut rights = Rights::new();
    for (destination, (kind, _)) in access.destinations().iter().filter_map(|it| Some((it, it.peers()?))) {
        let places = match access.peer_scope(destination) {
            Scope::All => [String::new()].into(),
            Scope::Namespaces(names) => names,
        };
        for (namespace, verb) in places.iter().flat_map(|place| [(place, Verb::List), (place, Verb::Watch)]) {
            let [group, subresource, name] = Default::default();
            rights.insert(Right {
                namespace: namespace.clone(),
                group,
                plural: kind.plural().into(),
                subresource,
                name,
                verb,
            });
        }
    }
    rights
}

/// The rights to register the plugin's webhooks, each on one object by its name. The host makes a configuration by an
/// apply, for which the server authorises the create by name too.
fn for_webhooks(spec: &Spec, host_namespace: &Namespace) -> Rights {
    let mut rights = Rights::new();
    for (grant, r#type) in spec.webhooks.iter().flat_map(|grant| grant.types.iter().map(move |it| (grant, *it))) {
        let (resource, name, more) = match r#type {
            WebhookType::Conversion => (Resource::crds(), grant.resource.clone(), &[][..]),
            _ => (r#type.configuration(), configuration_name(host_namespace), &[Verb::Create, Verb::Delete][..]),
        };
        rights.extend([Verb::Get, Verb::List, Verb::Watch, Verb::Patch].iter().chain(more).map(|verb| Right {
            namespace: String::new(),
            group: resource.kind.group().into(),
            plural: resource.plural.clone(),
            subresource: String::new(),
            name: name.clone(),
            verb: *verb,
        }));
    }
    rights
}

/// All the rights that a plugin adds to the host's own. They depend on the manifest alone, so they hold for any module.
pub fn for_plugin(spec: &Spec, host_namespace: &Namespace, cluster_scoped: &ClusterScoped) -> Result<Rights, String> {
    let is_boundless = |rule: &Rule| {
        rule.api_groups.iter().any(|group| group == "*") && rule.resources.iter().any(|name| name.starts_with('*'))
    };
    if let Some(place) = spec.grants.iter().position(is_boundless) {
        return Err(format!(
            "spec.grants[{place}]: this covers every resource of every group, which would make the host a cluster \
             admin; name the groups or resources, as `oarlock add` on the module does"
        ));
    }
    let mut rights = essential(spec, host_namespace, cluster_scoped);
    let granted = granted(spec, host_namespace, cluster_scoped);
    let right = |namespace: &str, group: &str, plural: &str, name: &str, verb| Right {
        namespace: namespace.into(),
        group: group.into(),
        plural: plural.into(),
        subresource: String::new(),
        name: name.into(),
        verb,
    };
    let makes_children = granted.iter().any(|right| right.verb == Verb::Create && right.subresource.is_empty());
    for watched in granted.iter().filter(|right| right.verb == Verb::Watch && right.subresource.is_empty()) {
        // With the `OwnerReferencesPermissionEnforcement` admission plugin, setting `blockOwnerDeletion` needs this
        // right.
        rights.extend((makes_children && watched.plural != "*").then(|| watched.on_all(Verb::Update, "finalizers")));
        let is_global = cluster_scoped.0.contains(&qualified(&watched.plural, &watched.group));
        let namespace = if is_global { "default" } else { &watched.namespace };
        rights.insert(right(namespace, "events.k8s.io", "events", "", Verb::Create));
    }
    // Without these, a live read has to be a list by name, which is slower.
    let is_cached = |right: &&Right| right.verb == Verb::List && right.subresource.is_empty() && right.name.is_empty();
    let gets: Vec<_> = rights.iter().filter(is_cached).map(|right| right.on_all(Verb::Get, "")).collect();
    rights.extend(gets);
    // The host reads a binding's role, to see that it gives no more than the plugin has.
    let writes_binding = |it: &&Right| {
        it.group == RBAC
            && it.plural.ends_with("bindings")
            && [Verb::Create, Verb::Update, Verb::Patch].contains(&it.verb)
    };
    for binding in granted.iter().filter(writes_binding) {
        rights.insert(right("", RBAC, "clusterroles", "", Verb::Get));
        rights.extend(
            (binding.plural == "rolebindings").then(|| right(&binding.namespace, RBAC, "roles", "", Verb::Get)),
        );
    }
    let of_registry = spec.module.oci.iter().map(|oci| &oci.ca_from);
    for source in spec.network.iter().map(|destination| &destination.ca_from).chain(of_registry).flatten() {
        let (plural, place) = source.place();
        let namespace = place.namespace.as_ref().unwrap_or(host_namespace);
        rights.insert(right(namespace.as_str(), "", plural, &place.name, Verb::Get));
    }
    Ok(without_repeats(&rights))
}

/// Leaves out each right that a wider one includes.
fn without_repeats(rights: &Rights) -> Rights {
    let is_included = |right: &Right| {
        let everywhere = Right { namespace: String::new(), ..right.clone() };
        let any_name = |right: &Right| Right { name: String::new(), ..right.clone() };
        [any_name(right), any_name(&everywhere), everywhere]
            .iter()
            .any(|wider| wider != right && rights.contains(wider))
    };
    rights.iter().filter(|right| !is_included(right)).cloned().collect()
}

/// RBAC rules for just these rights, by namespace. Those under `""` are cluster-wide.
pub fn rules_by_namespace(rights: &Rights) -> BTreeMap<&str, Vec<Rule>> {
    let mut rules: BTreeMap<&str, Vec<Rule>> = BTreeMap::new();
    for Right { namespace, group, plural, subresource, name, verb } in rights {
        let rule = Rule {
            api_groups: vec![group.clone()],
            resources: vec![if subresource.is_empty() { plural.clone() } else { format!("{plural}/{subresource}") }],
            verbs: vec![verb.to_string()],
            resource_names: Vec::from_iter((!name.is_empty()).then(|| name.clone())),
            namespaces: None,
        };
        let own = rules.entry(namespace).or_default();
        match own.last_mut().filter(|last| **last == Rule { verbs: last.verbs.clone(), ..rule.clone() }) {
            Some(last) => last.verbs.extend(rule.verbs),
            None => own.push(rule),
        }
    }
    rules
}

//! What a module says about itself.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::metrics::declaration::{Metric, complete_metrics};
use crate::object::Extent;
use crate::object::field_path::FieldPath;
use crate::object::kind::{Kind, qualified};
use crate::object::names::{Class, ControllerName, is_dns_label, is_dns_name};
use crate::object::primary_filter::ClassRule;
use crate::object::selector::Selector;
use crate::plugin::grants::{Need, Verb};
use crate::plugin::webhook::{Webhook, WebhookType};

/// The version of the world in `wit/reconcile.wit`.
pub const WORLD: &str = "0.1.0";

const MAX_CONTROLLERS: usize = 64;
const MAX_KINDS: usize = 128;
const MAX_WEBHOOKS: usize = 128;
const MAX_INDEXES: usize = 16;
/// These are streams or tunnels, not objects.
pub const STREAMS: [&str; 5] = ["attach", "exec", "log", "portforward", "proxy"];
/// Those of a pod that a module can use, each with its verb.
const POD_STREAMS: [(&str, Verb); 2] = [("exec", Verb::Create), ("log", Verb::Get)];

/// What `describe` is called with.
#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct DescribeRequest<'a> {
    /// The version of the world that the host has, and so of these schemas.
    world: &'static str,
    /// The unit's config. Null when the module is only being inspected.
    pub config: Option<&'a Value>,
    /// The unit's class, if it has one.
    pub class: Option<&'a Class>,
}

impl<'a> DescribeRequest<'a> {
    pub fn new(config: Option<&'a Value>, class: Option<&'a Class>) -> Self {
        Self { world: WORLD, config, class }
    }
}

/// A module's controllers and webhooks, and the kinds that they use.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Descriptor {
    pub controllers: Vec<Controller>,
    /// Each kind once. A primary kind need not be listed; get, list and watch are implied for it.
    #[serde(default)]
    pub kinds: Vec<KindUse>,
    /// The `CustomResourceDefinition`s of the module's own kinds, for tools. Only read when there is no config, and
    /// never installed by the host.
    #[serde(default)]
    pub crds: Vec<Value>,
    /// A module that has any must export the interface `webhooks`. They run with the plugin's config, and no class's.
    #[serde(default)]
    pub webhooks: Vec<Webhook>,
    /// The metrics that its reconciles may record.
    #[serde(default)]
    pub metrics: Vec<Metric>,
    /// With no config: why this descriptor may lack something. `oarlock inspect` shows it.
    pub incomplete: Option<String>,
}

/// One reconcile function.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Controller {
    /// Finalizers, field managers and stamps derive from it, so keep it from release to release.
    pub name: ControllerName,
    /// Left out for a singleton, which has one key and no object.
    pub primary: Option<Primary>,
    /// Set if the controller runs once per class.
    pub per_class: Option<ClassRule>,
    /// Only the primaries that match are this controller's.
    #[serde(default)]
    pub selector: Selector,
    /// Unless this is empty, only the primaries that have one of these annotations are this controller's.
    #[serde(default)]
    pub annotated: Vec<String>,
    /// The host puts a finalizer on each primary before its first apply phase. Implies the verb patch.
    #[serde(default)]
    pub finalizer: bool,
    /// A change of nothing but the primary's status does not run the key. For a singleton, it is a child's status.
    #[serde(default)]
    pub ignore_status: bool,
    /// Set this to false. An apply phase that applied or kept no child then prunes nothing, unless it allows that
    /// through `on-done`.
    #[serde(default = "yes")]
    pub allow_empty: bool,
    /// The type of a condition in the primary's status that the host sets to False, with the message, when a reconcile
    /// fails. Implies the verb patch on the status.
    pub failure_condition: Option<String>,
    /// If there are any, the module maps each change of these kinds to keys, and nothing else runs a key. Each is then
    /// called in the phase `apply`, whatever has become of its primary, and nothing is pruned. Only a primary of another
    /// class is passed over. The module must export the interface `events`.
    #[serde(default)]
    pub watches: Vec<Primary>,
    /// The most keys that it runs at once. Left out: as many as the manifest's `limits.workers` allows.
    pub max_workers: Option<std::num::NonZeroUsize>,
}

fn yes() -> bool {
    true
}

/// A kind that a controller is for, or watches.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Primary {
    api_version: String,
    kind: String,
}

/// What a module does with one kind.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[allow(clippy::struct_excessive_bools)]
pub struct KindUse {
    api_version: String,
    kind: String,
    /// The resource's name, where it is not the kind's regular English plural in lower case.
    #[serde(default)]
    pub plural: String,
    /// An apply is patch, and also create if it may create. Any verb but create makes the host watch the kind.
    #[serde(default)]
    pub verbs: BTreeSet<Verb>,
    /// The verbs for each subresource.
    #[serde(default)]
    pub subresources: BTreeMap<String, BTreeSet<Verb>>,
    /// Keys keep children of this kind. Implies get, list, watch, create, patch and delete.
    #[serde(default)]
    pub children: bool,
    /// Children of this kind are never pruned. Claims, volumes, snapshots, stateful sets, namespaces and CRDs never are.
    #[serde(default)]
    pub holds_data: bool,
    /// Only objects that match are watched, and reads see no others. Not for a primary kind.
    #[serde(default)]
    pub selector: Selector,
    /// The fields by which lists may look objects up.
    #[serde(default)]
    pub indexes: Vec<FieldPath>,
    /// The module's `map-events` gets each change of this kind, and returns the terms by which lists may look objects up.
    #[serde(default)]
    pub has_terms: bool,
    /// The unit runs even while the cluster does not serve this kind.
    #[serde(default)]
    pub optional: bool,
    /// Only metadata is cached; reads of whole objects go to the API server.
    #[serde(default)]
    pub metadata_only: bool,
}

impl Controller {
    pub fn primary_kind(&self) -> Option<Kind> {
        self.primary.as_ref().map(|primary| Kind::new(&primary.api_version, &primary.kind))
    }

    pub fn maps_events(&self) -> bool {
        !self.watches.is_empty()
    }

    pub fn watched_kinds(&self) -> impl Iterator<Item = Kind> {
        self.watches.iter().map(|watched| Kind::new(&watched.api_version, &watched.kind))
    }

    pub fn is_for(&self, kind: &Kind) -> bool {
        self.primary.as_ref().is_some_and(|own| own.kind == kind.kind && own.api_version == kind.api_version)
    }
}

impl KindUse {
    pub fn kind(&self) -> Kind {
        Kind::new(&self.api_version, &self.kind)
    }

    pub fn is(&self, kind: &Kind) -> bool {
        self.kind == kind.kind && self.api_version == kind.api_version
    }

    pub fn extent(&self) -> Extent {
        if self.metadata_only { Extent::Metadata } else { Extent::Whole }
    }

    pub fn need<'a>(&'a self, verb: Verb, subresource: &'a str) -> Need<'a> {
        let group = self.api_version.split_once('/').map_or("", |(group, _)| group);
        Need { group, plural: &self.plural, subresource, verb }
    }

    pub fn needs(&self) -> impl Iterator<Item = Need<'_>> {
        let subresources = self.subresources.iter().map(|(name, verbs)| (name.as_str(), verbs));
        let all = [("", &self.verbs)].into_iter().chain(subresources);
        all.flat_map(move |(subresource, verbs)| verbs.iter().map(move |verb| self.need(*verb, subresource)))
    }

    pub fn declares(&self, verb: Verb, subresource: &str) -> bool {
        self.needs().any(|need| need.verb == verb && need.subresource == subresource)
    }

    /// A kind that is only created needs no cache, and may not allow a watch at all.
    pub fn is_watched(&self) -> bool {
        self.needs().any(|need| need.verb != Verb::Create)
    }

    fn check(&self) -> Result<(), String> {
        if !self.kind().is_valid() || !is_dns_label(&self.plural) {
            return Err("is not a valid apiVersion, kind and plural".into());
        }
        for (name, verbs) in &self.subresources {
            match POD_STREAMS.iter().find(|(own, _)| own == name && self.is(&Kind::new("v1", "Pod"))) {
                Some((_, verb)) if verbs.iter().any(|it| it != verb) => {
                    return Err(format!("has the subresource {name:?}, whose only verb is {verb}"));
                }
                None if !is_dns_label(name) || STREAMS.contains(&name.as_str()) => {
                    return Err(format!("has the subresource {name:?}, which plugins can't use"));
                }
                _ => {}
            }
        }
        if self.indexes.len() > MAX_INDEXES {
            return Err(format!("has more than {MAX_INDEXES} indexes"));
        }
        match self.indexes.iter().find(|path| self.metadata_only && !path.is_in_metadata()) {
            Some(path) => Err(format!("caches only metadata, so it can't have the index {path}")),
            None => Ok(()),
        }
    }
}

impl Descriptor {
    /// Reads and checks what `describe` returned, and spells out all that it implies.
    pub fn parse(json: &str) -> Result<Self, String> {
        let mut descriptor: Self = serde_json::from_str(json).map_err(|error| error.to_string())?;
        if descriptor.controllers.len() > MAX_CONTROLLERS || descriptor.kinds.len() > MAX_KINDS {
            return Err(format!("it has more than {MAX_CONTROLLERS} controllers or {MAX_KINDS} kinds"));
        }
        descriptor.crds = descriptor.crds.iter().map(plain_crd).collect::<Result<_, _>>()?;
        let mut names = HashSet::new();
        for controller in &mut descriptor.controllers {
            let name = controller.name.clone();
            imply(controller, &mut descriptor.kinds).map_err(|problem| format!("controller \"{name}\" {problem}"))?;
            if !names.insert(name) {
                return Err(format!("two controllers are named \"{}\"", controller.name));
            }
        }
        if descriptor.webhooks.len() > MAX_WEBHOOKS {
            return Err(format!("it has more than {MAX_WEBHOOKS} webhooks"));
        }
        // Discovery then shows a missing kind or a wrong plural, for which the webhook would silently never be called.
        descriptor.webhooks.iter().for_each(|webhook| _ = use_of(&mut descriptor.kinds, webhook.kind()));
        let mut kinds = HashSet::new();
        for usage in &mut descriptor.kinds {
            let kind = usage.kind();
            if usage.plural.is_empty() {
                usage.plural = kind.likely_plural();
            }
            if usage.children {
                usage.verbs.extend(Verb::ALL.into_iter().filter(|verb| *verb != Verb::Update));
            }
            usage.check().map_err(|problem| format!("the kind {kind} {problem}"))?;
            if !kinds.insert(kind) {
                return Err(format!("the kind {} is listed twice", usage.kind()));
            }
        }
        descriptor.complete_webhooks()?;
        complete_metrics(&mut descriptor.metrics)?;
        Ok(descriptor)
    }

    fn complete_webhooks(&mut self) -> Result<(), String> {
        for webhook in &mut self.webhooks {
            let (kind, r#type) = (webhook.kind(), webhook.r#type);
            webhook.plural.clone_from(&use_of(&mut self.kinds, kind.clone()).plural);
            webhook.complete().map_err(|problem| format!("the {type} webhook for {kind}: {problem}"))?;
        }
        let mut identities = HashSet::new();
        if let Some(repeated) = self.webhooks.iter().find(|webhook| !identities.insert(webhook.identity())) {
            let (kind, r#type) = (repeated.kind(), repeated.r#type);
            return Err(format!("it has two {type} webhooks for {kind}; call both functions from one"));
        }
        self.mark_own_kinds(&self.defined());
        Ok(())
    }

    /// The names of the CRDs that the module carries or converts.
    pub fn defined(&self) -> BTreeSet<String> {
        let carried = self.crds.iter().filter_map(|crd| crd["metadata"]["name"].as_str().map(Into::into));
        let conversions = self.webhooks.iter().filter(|webhook| webhook.r#type == WebhookType::Conversion);
        carried.chain(conversions.map(Webhook::resource)).collect()
    }

    pub(super) fn mark_own_kinds(&mut self, crds: &BTreeSet<String>) {
        for webhook in &mut self.webhooks {
            let kind = webhook.kind();
            webhook.is_own_kind |= !kind.is_built_in() && crds.contains(&qualified(&webhook.plural, kind.group()));
        }
    }

    pub fn needs(&self) -> BTreeSet<Need<'_>> {
        self.kinds.iter().flat_map(KindUse::needs).collect()
    }
}

/// Tools apply a CRD with a person's rights, so this removes all that could affect other objects, such as an owner
/// reference.
fn plain_crd(crd: &Value) -> Result<Value, &'static str> {
    if crd["kind"] != "CustomResourceDefinition" || crd["apiVersion"] != "apiextensions.k8s.io/v1" {
        return Err("its crds hold something that is not a CustomResourceDefinition");
    }
    let name =
        crd["metadata"]["name"].as_str().filter(|name| is_dns_name(name)).ok_or("one of its crds has no valid name")?;
    if name.split_once('.').is_some_and(|(_, group)| group == "oarlock.dev") {
        return Err("one of its crds is in the host's own group, oarlock.dev");
    }
    let mut plain =
        json!({"apiVersion": crd["apiVersion"], "kind": crd["kind"], "metadata": {"name": name}, "spec": crd["spec"]});
    for field in ["labels", "annotations"].into_iter().filter(|field| crd["metadata"][field].is_object()) {
        plain["metadata"][field] = crd["metadata"][field].clone();
    }
    Ok(plain)
}

/// The entry for `kind`, which is added with no verbs if it is missing.
fn use_of(kinds: &mut Vec<KindUse>, kind: Kind) -> &mut KindUse {
    let place = kinds.iter().position(|usage| usage.is(&kind)).unwrap_or_else(|| {
        kinds.push(KindUse { api_version: kind.api_version, kind: kind.kind, ..KindUse::default() });
        kinds.len() - 1
    });
    &mut kinds[place]
}

/// Adds what `controller` needs of its primary kind to `kinds`.
fn imply(controller: &mut Controller, kinds: &mut Vec<KindUse>) -> Result<(), &'static str> {
    if controller.maps_events() {
        let filters = !controller.selector.is_empty() || !controller.annotated.is_empty() || controller.ignore_status;
        if filters || controller.finalizer || controller.failure_condition.is_some() {
            return Err("maps events itself, so it takes no other option than its primary and its class rule");
        }
        for kind in controller.watched_kinds() {
            use_of(kinds, kind).verbs.extend([Verb::Get, Verb::List, Verb::Watch]);
        }
    }
    let no_rule = ClassRule { field: None, annotation: None };
    let Some(kind) = controller.primary_kind() else {
        let has_rule = controller.per_class.as_ref().is_some_and(|rule| *rule != no_rule);
        return if controller.failure_condition.is_some() {
            Err("is a singleton, so it has no status for a failure condition")
        } else if controller.finalizer
            || has_rule
            || !controller.selector.is_empty()
            || !controller.annotated.is_empty()
        {
            Err("is a singleton, so it can't have a finalizer, a selector, annotations or a class rule")
        } else {
            Ok(())
        };
    };
    if let Some(rule) = controller.per_class.as_mut().filter(|rule| **rule == no_rule) {
        if kind.unversioned() != "Ingress.networking.k8s.io" {
            return Err("runs per class, but names no field or annotation that holds the class");
        }
        rule.field = FieldPath::try_from("spec.ingressClassName".to_owned()).ok();
        rule.annotation = Some("kubernetes.io/ingress.class".into());
    }
    let usage = use_of(kinds, kind);
    usage.verbs.extend([Verb::Get, Verb::List, Verb::Watch]);
    usage.verbs.extend(controller.finalizer.then_some(Verb::Patch));
    if controller.failure_condition.is_some() {
        usage.subresources.entry("status".into()).or_default().insert(Verb::Patch);
    }
    let class_field = controller.per_class.as_ref().and_then(|rule| rule.field.as_ref());
    if !usage.selector.is_empty() {
        Err("has a primary kind with a selector; put the selector on the controller, so that it sees objects leave")
    } else if usage.metadata_only && controller.ignore_status {
        Err("ignores changes of status, so its primary kind must be cached whole")
    } else if usage.metadata_only && class_field.is_some_and(|path| !path.is_in_metadata()) {
        Err("reads its class from a field, so its primary kind must be cached whole")
    } else {
        Ok(())
    }
}

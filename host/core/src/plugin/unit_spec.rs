//! Turns a manifest and a module's descriptors into the units that should run.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::Value;

use crate::base::text::shorten;
use crate::election::claims::{Claim, Claims};
use crate::metrics::declaration::Metric;
use crate::object::error::{CallError, Reason};
use crate::object::kind::Kind;
use crate::object::names::{ControllerName, UnitId};
use crate::object::primary_filter::PrimaryFilter;
use crate::plugin::bound_controller::{BoundController, Sibling};
use crate::plugin::descriptor::{Controller, Descriptor, KindUse};
use crate::plugin::grants::Verb;
use crate::plugin::manifest::{ClassSpec, Limits, Manifest, NativeLease};
use crate::plugin::webhook::Webhook;

/// A unit that a manifest asks for, before the module has described it.
#[derive(Clone, Debug, PartialEq)]
pub struct UnitConfig {
    pub id: UnitId,
    pub config: Value,
    /// Where in the manifest the config comes from.
    pub place: String,
    default: bool,
    limits: Limits,
    native_lease: Option<NativeLease>,
    /// The names of the module's CRDs, which it gives only when it has no config.
    crds: BTreeSet<String>,
    /// Whether the plugin has a unit without a class, which is the one that has the webhooks.
    has_classless_unit: bool,
}

/// All that a unit needs in order to run, apart from the module's code and the grants.
#[derive(Clone, Debug, PartialEq)]
pub struct UnitSpec {
    pub id: UnitId,
    pub config: Value,
    pub limits: Limits,
    pub native_lease: Option<NativeLease>,
    pub controllers: Vec<BoundController>,
    pub kinds: Vec<KindUse>,
    /// Only the unit without a class has any. They answer on every replica, whoever leads the unit.
    pub webhooks: Vec<Webhook>,
    pub metrics: Vec<Metric>,
}

/// A manifest's classes don't suit its module.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ClassError {
    #[error("spec.classes: the module has no controller that runs per class; remove spec.classes")]
    Unexpected,
    #[error(
        "spec.classes: the module runs per class, and none is listed; add one, as in `classes: [{{name: public}}]`"
    )]
    Missing,
}

/// The units of a plugin, given what its module says with no config.
pub fn unit_configs(manifest: &Manifest, bare: &Descriptor) -> Result<Vec<UnitConfig>, ClassError> {
    let spec = &manifest.spec;
    let per_class = bare.controllers.iter().filter(|controller| controller.per_class.is_some()).count();
    if per_class == 0 && !spec.classes.is_empty() {
        return Err(ClassError::Unexpected);
    }
    if per_class > 0 && spec.classes.is_empty() {
        return Err(ClassError::Missing);
    }
    let has_others = per_class == 0 || per_class < bare.controllers.len() || !bare.webhooks.is_empty();
    let unit = |class: Option<&ClassSpec>, place: String| UnitConfig {
        id: UnitId { plugin: manifest.metadata.name.clone(), class: class.map(|class| class.name.clone()) },
        config: spec.config_of(class),
        place,
        default: class.is_some_and(|class| class.default),
        limits: spec.limits,
        native_lease: spec.native_lease.clone(),
        crds: bare.defined(),
        has_classless_unit: has_others,
    };

    let classes = spec.classes.iter().enumerate();
    let classes = classes.map(|(n, class)| {
        let place = match (spec.config.is_empty(), class.config.is_empty()) {
            (false, true) => "spec.config".to_owned(),
            (false, false) => format!("spec.config with spec.classes[{n}].config"),
            (true, _) => format!("spec.classes[{n}].config"),
        };
        unit(Some(class), format!("{place} (class \"{}\")", class.name))
    });
    Ok(has_others.then(|| unit(None, "spec.config".into())).into_iter().chain(classes).collect())
}

impl UnitConfig {
    /// Completes the unit with what the module said for its config.
    pub fn complete(self, mut descriptor: Descriptor) -> Result<UnitSpec, String> {
        if !self.has_classless_unit && !descriptor.webhooks.is_empty() {
            return Err(format!(
                "{}: a module that runs per class must also declare its webhooks with no config",
                self.place
            ));
        }
        descriptor.mark_own_kinds(&self.crds);
        let webhooks = if self.id.class.is_none() { descriptor.webhooks } else { Vec::new() };
        let classes: Vec<String> = self.id.class.iter().map(ToString::to_string).collect();
        let mut controllers = descriptor.controllers;
        controllers.retain(|controller| controller.per_class.is_some() == self.id.class.is_some());
        let unit_controllers: Vec<_> = controllers.iter().map(|controller| controller.name.clone()).collect();
        let bound = |controller: Controller| BoundController {
            names: self.id.names(&controller.name),
            primary_filter: PrimaryFilter::new(
                controller.selector.clone(),
                controller.annotated.clone(),
                controller.per_class.clone(),
                classes.clone(),
            ),
            unit_controllers: unit_controllers.clone(),
            siblings: Vec::new(),
            controller,
        };
        let mut controllers: Vec<BoundController> = controllers.into_iter().map(bound).collect();
        if self.default {
            controllers.iter_mut().for_each(BoundController::take_classless);
        }
        if controllers.is_empty() && webhooks.is_empty() {
            return Err(format!("{}: the module has no controller to run with this config", self.place));
        }
        Ok(UnitSpec {
            id: self.id,
            config: self.config,
            limits: self.limits,
            native_lease: self.native_lease,
            controllers,
            kinds: descriptor.kinds,
            metrics: descriptor.metrics,
            webhooks,
        })
    }
}

impl UnitSpec {
    /// Of the controllers that have declared one.
    pub fn worker_limits(&self) -> BTreeMap<ControllerName, usize> {
        let limit =
            |bound: &BoundController| Some((bound.controller.name.clone(), bound.controller.max_workers?.get()));
        self.controllers.iter().filter_map(limit).collect()
    }

    /// Whether it can have more keys than its singletons, so that there is something to split over shards.
    pub fn has_many_keys(&self) -> bool {
        self.controllers.iter().any(|bound| bound.controller.primary.is_some() || bound.controller.maps_events())
    }

    pub fn maps_events_for(&self, controller: &ControllerName) -> bool {
        self.controllers.iter().any(|bound| bound.controller.name == *controller && bound.controller.maps_events())
    }

    /// The module's use of a kind, if that includes this verb.
    pub fn declared(&self, kind: &Kind, verb: Verb, subresource: &str) -> Result<&KindUse, CallError> {
        self.kinds.iter().find(|usage| usage.is(kind) && usage.declares(verb, subresource)).ok_or_else(|| {
            let part =
                if subresource.is_empty() { String::new() } else { format!("the subresource {subresource:?} of ") };
            let what = shorten(&format!("{part}{kind}"), 500).into_owned();
            Reason::Forbidden
                .error(format!("the module did not declare the verb {verb} on {what}; add it to the module's describe"))
        })
    }

    pub fn primary_use(&self, bound: &BoundController) -> Option<&KindUse> {
        let kind = bound.controller.primary_kind()?;
        self.kinds.iter().find(|usage| usage.is(&kind))
    }

    /// The controller whose primaries a list asks for, if it names a controller.
    pub fn controller_for(
        &self,
        kind: &Kind,
        name: Option<&ControllerName>,
    ) -> Result<Option<&BoundController>, CallError> {
        let find = |name: &ControllerName| {
            let bound =
                self.controllers.iter().find(|bound| bound.controller.name == *name && bound.controller.is_for(kind));
            bound.ok_or_else(|| Reason::Invalid.error(format!("this unit has no controller {name} for {kind}")))
        };
        name.map(find).transpose()
    }

    pub fn claims(&self) -> Claims {
        let claims = self.controllers.iter().filter_map(|bound| {
            let kind = bound.controller.primary_kind()?.unversioned();
            Some(
                bound
                    .primary_filter
                    .classes
                    .iter()
                    .map(move |class| Claim { kind: kind.clone(), class: class.clone() }),
            )
        });
        claims.flatten().collect()
    }
}

/// Tells each per-class controller which primaries and child kinds the same controller has in the plugin's other units.
pub fn link_siblings(units: &mut [UnitSpec]) {
    let mut all = Vec::new();
    for unit in &*units {
        let children = unit.kinds.iter().filter(|usage| usage.children);
        let child_kinds: Vec<String> = children.map(|usage| usage.kind().unversioned()).collect();
        for BoundController { names, primary_filter, .. } in &unit.controllers {
            let sibling = Sibling {
                unit: names.unit.clone(),
                primary_filter: primary_filter.clone(),
                child_kinds: child_kinds.clone(),
            };
            all.push((names.controller.clone(), Arc::new(sibling)));
        }
    }
    for bound in units.iter_mut().flat_map(|unit| &mut unit.controllers) {
        let namesakes = all.iter().filter(|(name, it)| *name == bound.names.controller && it.unit != bound.names.unit);
        bound.siblings = namesakes.map(|(_, sibling)| sibling.clone()).collect();
    }
}

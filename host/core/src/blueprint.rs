//! Turns a manifest and a module's descriptors into the units that should run.

use std::sync::Arc;

use serde_json::Value;

use crate::call::{CallError, ListOptions, Reason};
use crate::claims::{Claim, Claims};
use crate::descriptor::{Controller, Descriptor, KindUse};
use crate::grants::Verb;
use crate::intake::Intake;
use crate::kind::Kind;
use crate::manifest::{ClassSpec, Limits, Manifest};
use crate::names::{ControllerName, Key, Marks, UnitId};
use crate::object::{Id, Object};
use crate::text::shorten;

/// A unit that a manifest asks for, before the module has described it.
#[derive(Clone, Debug, PartialEq)]
pub struct Outline {
    pub id: UnitId,
    pub config: Value,
    /// Where in the manifest the config comes from.
    pub place: String,
    default: bool,
    limits: Limits,
}

/// All that a unit runs by, apart from the module's code and the grants.
#[derive(Clone, Debug, PartialEq)]
pub struct Blueprint {
    pub id: UnitId,
    pub config: Value,
    pub limits: Limits,
    pub duties: Vec<Duty>,
    pub kinds: Vec<KindUse>,
}

/// One controller, as one unit runs it.
#[derive(Clone, Debug, PartialEq)]
pub struct Duty {
    pub controller: Controller,
    pub marks: Marks,
    pub intake: Intake,
    /// The names of the unit's controllers.
    pub(crate) colleagues: Vec<ControllerName>,
    pub(crate) siblings: Vec<Arc<Sibling>>,
}

/// The same controller, as the unit of another class runs it.
#[derive(Debug, PartialEq)]
pub(crate) struct Sibling {
    pub unit: String,
    pub intake: Intake,
    /// At any version.
    pub child_kinds: Vec<String>,
}

/// The units of a plugin, given what its module says with no config.
pub fn outline(manifest: &Manifest, bare: &Descriptor) -> Result<Vec<Outline>, String> {
    let spec = &manifest.spec;
    let per_class = bare.controllers.iter().filter(|controller| controller.per_class.is_some()).count();
    if per_class == 0 && !spec.classes.is_empty() {
        return Err("spec.classes: the module has no controller that runs per class; remove spec.classes".into());
    }
    if per_class > 0 && spec.classes.is_empty() {
        return Err("spec.classes: the module runs per class, and none is listed; add one, as in \
                    `classes: [{name: public}]`"
            .into());
    }
    let unit = |class: Option<&ClassSpec>, place: String| Outline {
        id: UnitId { plugin: manifest.metadata.name.clone(), class: class.map(|class| class.name.clone()) },
        config: spec.config_of(class),
        place,
        default: class.is_some_and(|class| class.default),
        limits: spec.limits,
    };
    let has_others = per_class == 0 || per_class < bare.controllers.len();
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

impl Outline {
    /// Completes the unit with what the module said for its config.
    pub fn complete(self, descriptor: Descriptor) -> Result<Blueprint, String> {
        let classes: Vec<String> = self.id.class.iter().map(ToString::to_string).collect();
        let mut controllers = descriptor.controllers;
        controllers.retain(|controller| controller.per_class.is_some() == self.id.class.is_some());
        let colleagues: Vec<_> = controllers.iter().map(|controller| controller.name.clone()).collect();
        let duty = |controller: Controller| Duty {
            marks: self.id.marks(&controller.name),
            intake: Intake::new(&controller, classes.clone()),
            colleagues: colleagues.clone(),
            siblings: Vec::new(),
            controller,
        };
        let mut duties: Vec<Duty> = controllers.into_iter().map(duty).collect();
        if self.default {
            duties.iter_mut().for_each(Duty::take_classless);
        }
        if duties.is_empty() {
            return Err(format!("{}: the module has no controller to run with this config", self.place));
        }
        Ok(Blueprint { id: self.id, config: self.config, limits: self.limits, duties, kinds: descriptor.kinds })
    }
}

impl Blueprint {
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

    pub fn primary_use(&self, duty: &Duty) -> Option<&KindUse> {
        let kind = duty.controller.primary_kind()?;
        self.kinds.iter().find(|usage| usage.is(&kind))
    }

    /// The duty whose primaries a list asks for, if it names a controller.
    pub fn taker(&self, kind: &Kind, options: &ListOptions) -> Result<Option<&Duty>, CallError> {
        let find = |name: &ControllerName| {
            let duty = self.duties.iter().find(|duty| duty.controller.name == *name && duty.controller.is_for(kind));
            duty.ok_or_else(|| Reason::Invalid.error(format!("this unit has no controller {name} for {kind}")))
        };
        options.taken_by.as_ref().map(find).transpose()
    }

    pub fn claims(&self) -> Claims {
        let claims = self.duties.iter().filter_map(|duty| {
            let kind = duty.controller.primary_kind()?.unversioned();
            Some(duty.intake.classes.iter().map(move |class| Claim { kind: kind.clone(), class: class.clone() }))
        });
        claims.flatten().collect()
    }
}

impl Duty {
    pub fn key(&self, id: Id) -> Key {
        Key { controller: self.controller.name.clone(), id }
    }

    /// Also takes the objects that name no class.
    pub fn take_classless(&mut self) {
        self.intake.classes.push(String::new());
    }

    pub fn takes(&self, object: &Object) -> bool {
        self.intake.takes(object)
    }
}

/// Tells each controller that runs per class what its namesakes in the plugin's other units take and keep.
pub fn link_siblings(units: &mut [Blueprint]) {
    let mut all = Vec::new();
    for unit in &*units {
        let children = unit.kinds.iter().filter(|usage| usage.children);
        let child_kinds: Vec<String> = children.map(|usage| usage.kind().unversioned()).collect();
        for Duty { marks, intake, .. } in &unit.duties {
            let sibling =
                Sibling { unit: marks.unit.clone(), intake: intake.clone(), child_kinds: child_kinds.clone() };
            all.push((marks.controller.clone(), Arc::new(sibling)));
        }
    }
    for duty in units.iter_mut().flat_map(|unit| &mut unit.duties) {
        let namesakes = all.iter().filter(|(name, it)| *name == duty.marks.controller && it.unit != duty.marks.unit);
        duty.siblings = namesakes.map(|(_, sibling)| sibling.clone()).collect();
    }
}

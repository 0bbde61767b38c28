//! Turns a manifest and a module's descriptors into the units that should run.

use serde_json::Value;

use crate::call::{CallError, ListOptions, Reason};
use crate::claims::{Claim, Claims};
use crate::descriptor::{ClassRule, Controller, Descriptor, KindUse};
use crate::explanation::{Ground, PassedOver};
use crate::grants::Verb;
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
    /// The classes whose objects it takes, with `""` for objects that name none.
    classes: Vec<String>,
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
        let mut duties: Vec<Duty> = (descriptor.controllers.into_iter())
            .filter(|controller| controller.per_class.is_some() == self.id.class.is_some())
            .map(|controller| Duty { marks: self.id.marks(&controller.name), classes: classes.clone(), controller })
            .collect();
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
            Some(duty.classes.iter().map(move |class| Claim { kind: kind.clone(), class: class.clone() }))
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
        self.classes.push(String::new());
    }

    /// Whether an object of the primary kind is in this unit's class, and has the labels and annotations that the controller asks for.
    pub fn takes(&self, object: &Object) -> bool {
        let annotated = &self.controller.annotated;
        self.controller.selector.matches(object)
            && (annotated.is_empty() || object.has_any_annotation(annotated))
            && self.has_class_of(object)
    }

    /// Why [`Duty::takes`] says no, if it does.
    pub fn passes_over(&self, object: &Object) -> Option<PassedOver> {
        let controller = &self.controller;
        Some(if self.takes(object) {
            return None;
        } else if !self.has_class_of(object) {
            Ground::Class.because(match controller.per_class.as_ref().and_then(|rule| rule.class_of(object)) {
                Some(class) => format!("its class is {class:?}"),
                None => "it names no class, and this one is not the default".into(),
            })
        } else if controller.selector.matches(object) {
            Ground::Selector.because(format!("it has none of the annotations {}", controller.annotated.join(", ")))
        } else {
            Ground::Selector.because(format!("its labels don't match {}", controller.selector))
        })
    }

    fn has_class_of(&self, object: &Object) -> bool {
        let in_class = |rule: &ClassRule| self.classes.contains(&rule.class_of(object).unwrap_or_default());
        self.controller.per_class.as_ref().is_none_or(in_class)
    }
}

//! One version of what a unit runs: the module, its blueprint, its grants and the caches that it reads.

use std::collections::BTreeSet;
use std::sync::Arc;

use oarlock_core::Moment;
use oarlock_core::access::{Access, Loss};
use oarlock_core::blueprint::{Blueprint, Duty};
use oarlock_core::claims::Claims;
use oarlock_core::descriptor::KindUse;
use oarlock_core::filter::Filter;
use oarlock_core::grants::{Verb, check_covered};
use oarlock_core::kind::Kind;
use oarlock_core::manifest::Manifest;
use oarlock_core::names::{ControllerName, Key};
use oarlock_core::object::Id;
use oarlock_core::plugin_status::Obstacle;

use crate::cache::{Caches, Condition, View, ViewSpec};
use crate::loader::Refusal;
use crate::wasm::LoadedModule;

pub struct Program {
    pub module: LoadedModule,
    pub blueprint: Blueprint,
    pub claims: Claims,
    pub access: Arc<Access>,
    /// Stands for the module and the manifest together, on every replica.
    pub version: Arc<str>,
    /// The names of the plugin's other units.
    pub peers: Vec<String>,
    /// One for each of the blueprint's kinds.
    views: Vec<Arc<View>>,
}

/// A declared kind, and its cache.
#[derive(Clone, Copy)]
pub struct Declared<'a> {
    pub usage: &'a KindUse,
    pub view: &'a View,
}

/// Why a unit can't work.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hindrance {
    /// Its caches are still filling.
    Syncing,
    /// A kind that it needs is missing or can't be watched.
    Waiting(String),
    /// Another plugin has its class.
    Refused(String),
    /// The manifest no longer grants what its module asks for.
    Stopped(String),
}

impl Hindrance {
    pub fn reason(&self) -> Option<&str> {
        match self {
            Self::Syncing => None,
            Self::Waiting(reason) | Self::Refused(reason) | Self::Stopped(reason) => Some(reason),
        }
    }

    pub fn refusal(&self) -> Option<Refusal> {
        let obstacle = match self {
            Self::Syncing => return None,
            Self::Waiting(_) => Obstacle::KindUnavailable,
            Self::Refused(_) => Obstacle::ClassTaken,
            Self::Stopped(_) => Obstacle::NotGranted,
        };
        Some(Refusal::passing(obstacle, self.reason()?.into()))
    }
}

impl Program {
    /// A program for each of a plugin's units. They start the watches that they need, or join them.
    pub fn all(
        module: &LoadedModule,
        manifest: &Manifest,
        units: &[Blueprint],
        access: Access,
        caches: &Arc<Caches>,
    ) -> Vec<Arc<Self>> {
        let access = Arc::new(access);
        let version: Arc<str> = manifest.spec.version(&module.digest).into();
        let names: Vec<String> = units.iter().map(|unit| unit.id.name()).collect();
        let view = |usage: &KindUse| {
            caches.view(&ViewSpec {
                kind: usage.kind(),
                plural: usage.plural.clone(),
                scope: usage.is_watched().then(|| access.scope(usage.needs().filter(|need| need.verb != Verb::Create))),
                selector: usage.selector.clone(),
                extent: usage.extent(),
            })
        };
        let program = |(blueprint, name): (&Blueprint, &String)| Self {
            module: module.clone(),
            blueprint: blueprint.clone(),
            claims: blueprint.claims(),
            access: access.clone(),
            version: version.clone(),
            peers: names.iter().filter(|other| *other != name).cloned().collect(),
            views: blueprint.kinds.iter().map(view).collect(),
        };
        units.iter().zip(&names).map(program).map(Arc::new).collect()
    }

    /// So it is when only another class's config has changed.
    pub fn does_same_work(&self, other: &Self) -> bool {
        self.module.digest == other.module.digest && self.blueprint == other.blueprint && self.access == other.access
    }

    pub fn kinds(&self) -> impl Iterator<Item = Declared<'_>> {
        self.blueprint.kinds.iter().zip(&self.views).map(|(usage, view)| Declared { usage, view })
    }

    pub fn kind(&self, kind: &Kind) -> Option<Declared<'_>> {
        self.kinds().find(|declared| declared.usage.is(kind))
    }

    /// The cache of one of the blueprint's own kinds.
    pub fn view(&self, usage: &KindUse) -> Option<&View> {
        self.kinds().find(|declared| std::ptr::eq(declared.usage, usage)).map(|declared| declared.view)
    }

    /// The kinds of children that the cluster serves.
    pub fn child_kinds(&self) -> impl Iterator<Item = Declared<'_>> {
        self.kinds().filter(|declared| declared.usage.children && declared.view.condition() != Condition::Missing)
    }

    /// The kinds and namespaces that may have children which the caches don't show.
    pub fn unseen(&self) -> BTreeSet<String> {
        let kinds = self.child_kinds().filter(|declared| !declared.view.condition().is_readable());
        let namespaces = self.access.lost().iter().filter(|(_, loss)| **loss == Loss::Forbidden);
        kinds
            .map(|declared| declared.usage.kind().unversioned())
            .chain(namespaces.map(|(name, _)| name.clone()))
            .collect()
    }

    pub fn primary_kind(&self, duty: &Duty) -> Option<Declared<'_>> {
        self.kinds().find(|declared| duty.controller.is_for(&declared.usage.kind()))
    }

    /// `newest` is what the plugin's newest manifest allows.
    pub fn hindrance(&self, newest: &Access) -> Option<Hindrance> {
        if let Err(lack) =
            check_covered(newest.rules(), &self.blueprint.kinds.iter().flat_map(KindUse::needs).collect())
        {
            return Some(Hindrance::Stopped(lack));
        }
        let is_global = |declared: &Declared| declared.view.resource().is_ok_and(|resource| !resource.namespaced);
        let mut global_needs = self.kinds().filter(is_global).flat_map(|declared| declared.usage.needs());
        if let Some(need) = global_needs.find(|need| !newest.allows_in(*need, "")) {
            return Some(Hindrance::Stopped(format!(
                "spec.grants: the module asks to {need}, which is cluster-scoped; grant it by a rule without namespaces"
            )));
        }
        let hindrance = |Declared { usage, view }| match view.condition() {
            Condition::Synced | Condition::Lagging(_) => None,
            Condition::Missing | Condition::Failing(_) if usage.optional => None,
            Condition::Starting => Some(Hindrance::Syncing),
            Condition::Missing => Some(Hindrance::Waiting(format!(
                "waiting for {}, which the cluster does not serve; install its CRD",
                usage.kind()
            ))),
            Condition::Failing(why) => {
                Some(Hindrance::Waiting(format!("waiting for {}, which the host can't watch: {why}", usage.kind())))
            }
        };
        self.kinds().filter_map(hindrance).max()
    }

    /// Why a cache is falling behind, if one is.
    pub fn lag(&self) -> Option<String> {
        self.kinds().find_map(|Declared { usage, view }| match view.condition() {
            Condition::Lagging(why) | Condition::Failing(why) => {
                Some(format!("the watch of {} is failing: {why}", usage.kind()))
            }
            _ => None,
        })
    }

    pub fn needed_kind_lags(&self) -> bool {
        self.kinds().any(|it| !it.usage.optional && matches!(it.view.condition(), Condition::Lagging(_)))
    }

    /// For each optional kind, whether a term that began at `moment` can read it.
    pub fn served(&self, moment: Moment) -> Vec<bool> {
        let optional = self.kinds().filter(|declared| declared.usage.optional);
        optional.map(|Declared { view, .. }| view.condition().is_readable() && view.catch_up_to(moment)).collect()
    }

    /// Whether every cache holds all that was written before `moment`. Those that don't start to catch up. Nothing
    /// waits for an optional kind whose API is down.
    pub fn catch_up_to(&self, moment: Moment) -> bool {
        let is_down = |it: &Declared| {
            it.usage.optional && matches!(it.view.condition(), Condition::Lagging(_) | Condition::Failing(_))
        };
        self.kinds().filter(|declared| !declared.view.catch_up_to(moment) && !is_down(declared)).count() == 0
    }

    /// Every key that has a primary to apply or something to let go of.
    pub fn keys(&self) -> BTreeSet<Key> {
        let all = |declared: Declared| declared.view.list(&Filter::default());
        let children: Vec<_> = self.child_kinds().flat_map(all).filter(|object| object.stamp.is_some()).collect();
        let mut keys = BTreeSet::new();
        for duty in &self.blueprint.duties {
            let primaries = self.primary_kind(duty).into_iter().flat_map(all);
            let primaries = primaries.filter(|object| duty.concerns(object)).map(|object| object.id.clone());
            let parents = children.iter().filter_map(|child| duty.parent_of(child));
            let singleton = duty.controller.primary.is_none().then(Id::default);
            keys.extend(primaries.chain(parents).chain(singleton).map(|id| duty.key(id)));
        }
        keys
    }

    /// The controllers that would take their finalizer off a primary, even if they no longer put it on.
    pub fn finalizing(&self) -> impl Iterator<Item = &Duty> {
        let may_patch = |duty: &&Duty| self.primary_kind(duty).is_some_and(|it| it.usage.declares(Verb::Patch, ""));
        self.blueprint.duties.iter().filter(may_patch)
    }

    /// The controllers that leave finalizers which `successor` can't remove, each with how many.
    pub fn finalizers_left(&self, successor: Option<&Self>) -> Vec<(&ControllerName, usize)> {
        // A primary is the same object at any API version.
        let is_kept = |duty: &Duty| {
            let is_heir = |heir: &Duty| heir.marks == duty.marks && heir.unversioned_kind() == duty.unversioned_kind();
            successor.is_some_and(|next| next.finalizing().any(is_heir))
        };
        let count = |duty: &Duty| {
            let primaries =
                self.primary_kind(duty).into_iter().flat_map(|declared| declared.view.list(&Filter::default()));
            primaries.filter(|object| object.has_finalizer(duty.marks.finalizer())).count()
        };
        let left = self.blueprint.duties.iter().filter(|duty| !is_kept(duty));
        left.map(|duty| (&duty.controller.name, count(duty))).filter(|(_, count)| *count > 0).collect()
    }
}

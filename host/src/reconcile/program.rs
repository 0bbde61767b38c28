//! One version of what a unit runs: the module, its unit spec, its grants and the caches that it reads.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};

use oarlock_core::election::claims::Claims;
use oarlock_core::election::shards::Shard;
use oarlock_core::lifecycle::child::parent_of;
use oarlock_core::lifecycle::terms::TermIndex;
use oarlock_core::object::error::{CallError, Reason};
use oarlock_core::object::filter::Filter;
use oarlock_core::object::kind::{Kind, Resource};
use oarlock_core::object::names::{ControllerName, Key, UnitId};
use oarlock_core::object::{Extent, Id, Object};
use oarlock_core::plugin::access::{Access, Loss};
use oarlock_core::plugin::bound_controller::BoundController;
use oarlock_core::plugin::descriptor::{DescribeRequest, KindUse};
use oarlock_core::plugin::grants::{Verb, check_covered};
use oarlock_core::plugin::manifest::Manifest;
use oarlock_core::plugin::network::Destination;
use oarlock_core::plugin::peers::PeerKind;
use oarlock_core::plugin::status::NotReadyReason;
use oarlock_core::plugin::unit_spec::UnitSpec;
use parking_lot::Mutex;

use crate::cache::{Barrier, Caches, Condition, View, ViewSpec, Watch};
use crate::loader::Refusal;
use crate::wasm::LoadedModule;

pub struct Program {
    pub module: LoadedModule,
    pub unit_spec: UnitSpec,
    pub claims: Claims,
    pub access: Arc<Access>,
    /// A hash of the module and the manifest, which is the same on every replica.
    pub version: Arc<str>,
    /// Like `version`, with the limits.
    pub rollout_id: Arc<str>,
    /// Whether a reconcile has succeeded on it.
    pub has_worked: AtomicBool,
    /// Over how many shards its manifest splits the unit.
    pub shards: u16,
    /// The plugin's other units.
    pub peers: Vec<UnitId>,
    /// The router of each shard that works here has one, and any will do.
    term_indexes: Mutex<Vec<Weak<TermIndex>>>,
    /// One for each of the unit spec's kinds.
    views: Vec<Arc<View>>,
    /// One for each entry of `spec.network` that grants pods or Services.
    peer_views: Vec<(PeerKind, Arc<View>)>,
}

/// A declared kind, and its cache.
#[derive(Clone, Copy)]
pub struct Declared<'a> {
    pub usage: &'a KindUse,
    pub view: &'a View,
}

/// Why a unit can't work.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Blocker {
    /// Its caches are still filling.
    Syncing,
    /// A kind that it needs is missing or can't be watched.
    Waiting(UnavailableKind),
    /// Another plugin has its class.
    Refused(String),
    /// The manifest no longer grants what its module asks for.
    Stopped(String),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct UnavailableKind {
    /// First, so that these sort as their messages do.
    name: String,
    kind: Kind,
    /// None if the cluster does not serve the kind.
    watch_error: Option<String>,
}

impl Blocker {
    /// The message for a running host. None while the caches fill, which is no error.
    pub fn reason(&self) -> Option<String> {
        self.reason_for("the host")
    }

    /// Like [`Blocker::reason`]. `watcher` names whose credentials the caches use: "the host", or "you" in a command.
    pub fn reason_for(&self, watcher: &str) -> Option<String> {
        match self {
            Self::Syncing => None,
            Self::Waiting(UnavailableKind { kind, watch_error: None, .. }) => {
                Some(format!("waiting for {kind}, which the cluster does not serve; install its CRD"))
            }
            Self::Waiting(UnavailableKind { kind, watch_error: Some(why), .. }) => {
                Some(format!("waiting for {kind}, which {watcher} can't watch: {why}"))
            }
            Self::Refused(reason) | Self::Stopped(reason) => Some(reason.clone()),
        }
    }

    pub fn is_missing_kind(&self) -> bool {
        matches!(self, Self::Waiting(UnavailableKind { watch_error: None, .. }))
    }

    pub fn refusal(&self) -> Option<Refusal> {
        let reason = match self {
            Self::Syncing => return None,
            Self::Waiting(_) => NotReadyReason::KindUnavailable,
            Self::Refused(_) => NotReadyReason::ClassTaken,
            Self::Stopped(_) => NotReadyReason::NotGranted,
        };
        Some(Refusal::transient(reason, self.reason()?))
    }
}

impl Program {
    /// A program for each of a plugin's units. They start the watches that they need, or join them.
    pub fn all(
        module: &LoadedModule,
        manifest: &Manifest,
        units: &[UnitSpec],
        access: Access,
        caches: &Arc<Caches>,
    ) -> Vec<Arc<Self>> {
        let access = Arc::new(access);
        let version: Arc<str> = manifest.spec.version(&module.digest).into();
        let rollout_id: Arc<str> = manifest.spec.rollout_id(&module.digest).into();
        let view = |usage: &KindUse| {
            caches.view(&ViewSpec {
                kind: usage.kind(),
                plural: usage.plural.clone(),
                scope: usage.is_watched().then(|| access.scope(usage.needs().filter(|need| need.verb != Verb::Create))),
                selector: usage.selector.clone(),
                extent: usage.extent(),
            })
        };
        let peer_view = |destination: &Destination| {
            let ((kind, selector), scope) = (destination.peers()?, Some(access.peer_scope(destination)));
            let (plural, selector) = (kind.plural().into(), selector.clone());
            Some((kind, caches.view(&ViewSpec { kind: kind.kind(), plural, scope, selector, extent: Extent::Whole })))
        };
        let program = |unit_spec: &UnitSpec| Self {
            module: module.configured(&DescribeRequest::new(Some(&unit_spec.config), unit_spec.id.class.as_ref())),
            unit_spec: unit_spec.clone(),
            claims: unit_spec.claims(),
            access: access.clone(),
            version: version.clone(),
            rollout_id: rollout_id.clone(),
            has_worked: false.into(),
            shards: if unit_spec.has_many_keys() { manifest.spec.shards_of(unit_spec.id.class.as_ref()) } else { 1 },
            peers: units.iter().map(|unit| unit.id.clone()).filter(|other| *other != unit_spec.id).collect(),
            term_indexes: Mutex::default(),
            views: unit_spec.kinds.iter().map(view).collect(),
            peer_views: access.destinations().iter().filter_map(peer_view).collect(),
        };
        units.iter().map(program).map(Arc::new).collect()
    }

    /// Whether this unit is unchanged in `other`, as when only another class's config was edited.
    pub fn does_same_work(&self, other: &Self) -> bool {
        self.module.digest == other.module.digest && self.unit_spec == other.unit_spec && self.access == other.access
    }

    pub fn term_index(&self) -> Option<Arc<TermIndex>> {
        self.term_indexes.lock().iter().rev().find_map(Weak::upgrade)
    }

    pub fn add_term_index(&self, index: &Arc<TermIndex>) {
        let mut indexes = self.term_indexes.lock();
        indexes.retain(|index| index.strong_count() > 0);
        indexes.push(Arc::downgrade(index));
    }

    pub fn kinds(&self) -> impl Iterator<Item = Declared<'_>> {
        self.unit_spec.kinds.iter().zip(&self.views).map(|(usage, view)| Declared { usage, view })
    }

    pub fn kind(&self, kind: &Kind) -> Option<Declared<'_>> {
        self.kinds().find(|declared| declared.usage.is(kind))
    }

    /// The cache of one of the unit spec's own kinds.
    pub fn view(&self, usage: &KindUse) -> Option<&View> {
        self.kinds().find(|declared| std::ptr::eq(declared.usage, usage)).map(|declared| declared.view)
    }

    pub fn resource(&self, usage: &KindUse) -> Result<Arc<Resource>, CallError> {
        self.view(usage).ok_or(Condition::Starting).and_then(View::resource).map_err(|condition| match condition {
            Condition::Missing => Reason::NotServed.error(format!("the cluster does not serve {}", usage.kind())),
            Condition::Failing(why) => {
                Reason::Unavailable.error(format!("the host can't watch {}: {why}", usage.kind()))
            }
            _ => Reason::Unavailable.error(format!("the cache of {} is not ready", usage.kind())),
        })
    }

    pub fn serves(&self, usage: &KindUse, verb: Verb, subresource: &str) -> bool {
        self.view(usage).is_some_and(|view| view.serves(verb, subresource))
    }

    pub fn cached(&self, usage: &KindUse, id: &Id) -> Option<Arc<Object>> {
        self.view(usage)?.get(id)
    }

    pub fn cached_list(&self, usage: &KindUse, filter: &Filter) -> Vec<Arc<Object>> {
        self.view(usage).map(|view| view.list(filter)).unwrap_or_default()
    }

    /// The pods or Services that may be granted. A cache that is falling behind may show an address that has since gone
    /// to another pod, so it shows none.
    pub fn cached_peers(&self, kind: PeerKind, filter: &Filter) -> Vec<Arc<Object>> {
        let granted = self.peer_views.iter().filter(|(own, _)| *own == kind).map(|(_, view)| &**view);
        // The module may have read an address from its own cache a moment before the others show it.
        let declared = self.kind(&kind.kind()).filter(|it| !it.usage.metadata_only).map(|it| it.view);
        let views = granted.chain(declared).filter(|view| view.condition() == Condition::Synced);
        let mut found: Vec<_> = views.flat_map(|view| view.list(filter)).collect();
        found.sort_by(|a, b| a.id.cmp(&b.id).then_with(|| b.version.cmp(&a.version)));
        found.dedup_by(|a, b| a.id == b.id);
        found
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

    pub fn primary_kind(&self, bound: &BoundController) -> Option<Declared<'_>> {
        self.kinds().find(|declared| bound.controller.is_for(&declared.usage.kind()))
    }

    /// `newest` is what the plugin's newest manifest allows.
    pub fn blocker(&self, newest: &Access) -> Option<Blocker> {
        if let Err(lack) =
            check_covered(newest.rules(), &self.unit_spec.kinds.iter().flat_map(KindUse::needs).collect())
        {
            return Some(Blocker::Stopped(lack));
        }
        let is_global = |declared: &Declared| declared.view.resource().is_ok_and(|resource| !resource.namespaced);
        let mut global_needs = self.kinds().filter(is_global).flat_map(|declared| declared.usage.needs());
        if let Some(need) = global_needs.find(|need| !newest.allows_in(*need, "")) {
            return Some(Blocker::Stopped(format!(
                "spec.grants: the module asks to {need}, which is cluster-scoped; grant it by a rule without namespaces"
            )));
        }
        let blocker = |(kind, is_optional, view): (Kind, bool, &View)| {
            let watch_error = match view.condition() {
                Condition::Synced | Condition::Lagging(_) => return None,
                Condition::Missing | Condition::Failing(_) if is_optional => return None,
                Condition::Starting => return Some(Blocker::Syncing),
                Condition::Missing => None,
                Condition::Failing(why) => Some(why),
            };
            Some(Blocker::Waiting(UnavailableKind { name: kind.kind.clone(), kind, watch_error }))
        };
        self.all_views().filter_map(blocker).max()
    }

    /// Each cache with its kind, and whether that is optional.
    fn all_views(&self) -> impl Iterator<Item = (Kind, bool, &View)> {
        let declared = self.kinds().map(|Declared { usage, view }| (usage.kind(), usage.optional, view));
        declared.chain(self.peer_views.iter().map(|(kind, view)| (kind.kind(), false, &**view)))
    }

    /// Why a cache is falling behind, if one is.
    pub fn lag(&self) -> Option<String> {
        self.all_views().find_map(|(kind, _, view)| match view.condition() {
            Condition::Lagging(why) | Condition::Failing(why) => Some(format!("the watch of {kind} is failing: {why}")),
            _ => None,
        })
    }

    pub fn needed_kind_lags(&self) -> bool {
        self.all_views().any(|(_, is_optional, view)| !is_optional && matches!(view.condition(), Condition::Lagging(_)))
    }

    /// For each optional kind, whether a term with this barrier can read it.
    pub fn served(&self, barrier: &Barrier) -> Vec<bool> {
        let optional = self.kinds().filter(|declared| declared.usage.optional);
        optional.map(|Declared { view, .. }| view.condition().is_readable() && view.catch_up_to(barrier)).collect()
    }

    /// Whether every cache has passed `barrier`. Those that don't start to catch up. Nothing
    /// waits for an optional kind whose API is down.
    pub fn catch_up_to(&self, barrier: &Barrier) -> bool {
        let is_down = |view: &View| matches!(view.condition(), Condition::Lagging(_) | Condition::Failing(_));
        self.all_views()
            .filter(|(_, is_optional, view)| !(view.catch_up_to(barrier) || (*is_optional && is_down(view))))
            .count()
            == 0
    }

    pub fn watches(&self) -> impl Iterator<Item = Arc<Watch>> {
        self.all_views().flat_map(|(.., view)| view.watches(None))
    }

    /// Every key of the shard that has a primary to apply or something to let go of.
    pub fn keys(&self, shard: Shard) -> BTreeSet<Key> {
        let all = |declared: Declared| declared.view.list(&Filter::default());
        let children: Vec<_> = self.child_kinds().flat_map(all).filter(|object| object.stamp.is_some()).collect();
        let mut keys = BTreeSet::new();
        for bound in self.unit_spec.controllers.iter().filter(|bound| !bound.controller.maps_events()) {
            let primaries = self.primary_kind(bound).into_iter().flat_map(all);
            let primaries = primaries.filter(|object| bound.concerns(object)).map(|object| object.id.clone());
            let parents = children.iter().filter_map(|child| parent_of(bound, child));
            let singleton = bound.controller.primary.is_none().then(Id::default);
            keys.extend(primaries.chain(parents).chain(singleton).filter(|id| shard.has(id)).map(|id| bound.key(id)));
        }
        keys
    }

    /// The controllers that would take their finalizer off a primary, even if they no longer put it on.
    pub fn finalizing(&self) -> impl Iterator<Item = &BoundController> {
        let may_patch =
            |bound: &&BoundController| self.primary_kind(bound).is_some_and(|it| it.usage.declares(Verb::Patch, ""));
        self.unit_spec.controllers.iter().filter(may_patch)
    }

    /// The controllers whose finalizers `successor` could not remove, each with the number of objects that have one.
    pub fn finalizers_left(&self, successor: Option<&Self>) -> Vec<(&ControllerName, usize)> {
        let is_kept =
            |bound: &BoundController| successor.is_some_and(|next| next.finalizing().any(|it| it.is_same(bound)));
        let count = |bound: &BoundController| {
            let primaries =
                self.primary_kind(bound).into_iter().flat_map(|declared| declared.view.list(&Filter::default()));
            primaries.filter(|object| object.has_finalizer(bound.names.finalizer())).count()
        };
        let left = self.unit_spec.controllers.iter().filter(|bound| !is_kept(bound));
        left.map(|bound| (&bound.controller.name, count(bound))).filter(|(_, count)| *count > 0).collect()
    }
}

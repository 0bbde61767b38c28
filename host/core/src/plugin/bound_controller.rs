//! A controller as one unit runs it: which objects it takes, and the names that it leaves on them.

use std::sync::Arc;

use serde_json::Value;

use crate::object::names::{ControllerName, Key, Role, StoredNames};
use crate::object::primary_filter::PrimaryFilter;
use crate::object::{Id, Manager, Object};
use crate::plugin::descriptor::Controller;

/// One controller, as one unit runs it.
#[derive(Clone, Debug, PartialEq)]
pub struct BoundController {
    pub controller: Controller,
    pub names: StoredNames,
    pub primary_filter: PrimaryFilter,
    /// The names of the unit's controllers.
    pub(crate) unit_controllers: Vec<ControllerName>,
    pub(crate) siblings: Vec<Arc<Sibling>>,
}

/// The same controller, as the unit of another class runs it.
#[derive(Debug, PartialEq)]
pub(crate) struct Sibling {
    pub unit: String,
    pub primary_filter: PrimaryFilter,
    /// Each as `Deployment.apps`, without a version.
    pub child_kinds: Vec<String>,
}

impl BoundController {
    pub fn key(&self, id: Id) -> Key {
        Key { controller: self.controller.name.clone(), id }
    }

    /// Whether `other` is this controller in another version. A primary is the same object at any API version.
    pub fn is_same(&self, other: &Self) -> bool {
        self.names == other.names && self.unversioned_kind() == other.unversioned_kind()
    }

    /// Also takes the objects that name no class.
    pub fn take_classless(&mut self) {
        self.primary_filter.classes.push(String::new());
    }

    pub fn takes(&self, object: &Object) -> bool {
        self.primary_filter.takes(object)
    }

    /// The merge patch that adds or removes this controller's finalizer, unless it is already so.
    pub fn finalizer_patch(&self, primary: &Object, wanted: bool) -> Option<Value> {
        let own = self.names.finalizer();
        let others = primary.finalizers.iter().map(|name| &**name).filter(|name| *name != own);
        let finalizers: Vec<&str> = others.chain(wanted.then_some(own)).collect();
        (primary.has_finalizer(own) != wanted).then(|| serde_json::json!({"metadata": {"finalizers": finalizers}}))
    }

    /// Whether `primary` has this controller's finalizer, or fields that it applied. Patched fields do not count: the
    /// host can't withdraw them, so the key would let go again and again.
    pub(crate) fn has_marked(&self, primary: &Object) -> bool {
        primary.has_finalizer(self.names.finalizer()) || self.applied(Role::Primary, primary).next().is_some()
    }

    /// Whether an object of the primary kind is one to apply or to let go of.
    pub fn concerns(&self, object: &Object) -> bool {
        self.has_marked(object) || self.takes(object)
    }

    /// The entries of `managedFields` that this controller's applies in one role have left on `object`.
    pub fn applied<'a>(&self, role: Role, object: &'a Object) -> impl Iterator<Item = &'a Manager> {
        object.managers.iter().filter(move |entry| entry.applied() && self.names.is_manager(role, &entry.manager))
    }

    /// The kind of its primaries, without a version. Empty for a singleton.
    pub fn unversioned_kind(&self) -> String {
        self.controller.primary_kind().map(|kind| kind.unversioned()).unwrap_or_default()
    }
}

//! Calls on the objects of one kind.

use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::error::{Error, Result};
use crate::host::{Deletion, cluster, report};
use crate::kind::{Header, Kind, decode_object};

/// A change to part of an object.
#[derive(Clone, Debug)]
pub enum Patch {
    /// RFC 7386: maps merge, `null` removes, and lists are replaced.
    Merge(Value),
    /// Like `Merge`, but the lists of built-in kinds merge by key.
    Strategic(Value),
    /// RFC 6902: a list of operations.
    Json(Value),
}

/// What becomes of the objects that a deleted one owns.
#[derive(Clone, Copy, Debug, Serialize)]
pub enum Propagation {
    Background,
    Foreground,
    Orphan,
}

/// The objects of one kind. Set options, then make a call:
///
/// ```no_run
/// # use k8s_openapi::api::core::v1::Pod;
/// # use oarlock_sdk::prelude::*;
/// # fn reconcile(cx: &Context) -> Result<Outcome> {
/// let pods = cx.objects::<Pod>().in_namespace("shop").matching("app=web").list()?;
/// # Ok(Outcome::Done) }
/// ```
///
/// A write returns the stored object. It is not sent if it would change nothing, and fails with
/// [`Reason::Conflict`](crate::Reason) if the object has changed since this reconcile saw it; pass that on with `?`.
/// An option that a call does not take fails it with `Reason::Invalid`.
#[must_use]
pub struct Objects<T> {
    kind: Kind,
    namespace: Option<String>,
    options: Map<String, Value>,
    decodes: PhantomData<T>,
}

type WriteCall = fn(&cluster::Target, &str, &str) -> Result<String, cluster::Error>;

/// Where the object in `json` lives. Its own namespace comes before `namespace`.
fn target_of(kind: &Kind, namespace: Option<&String>, json: &str) -> Result<cluster::Target> {
    let names = serde_json::from_str::<Header>(json)?.metadata;
    let namespace = names.namespace.filter(|own| !own.is_empty()).or(namespace.cloned());
    Ok(cluster::Target { kind: kind.to_host(), namespace, name: names.name.unwrap_or_default() })
}

impl<T: DeserializeOwned> Objects<T> {
    pub(crate) fn new(kind: Kind) -> Self {
        Self { kind, namespace: None, options: Map::new(), decodes: PhantomData }
    }

    fn with(mut self, option: &str, value: impl Into<Value>) -> Self {
        self.options.insert(option.into(), value.into());
        self
    }

    /// Work in this namespace instead of the primary's.
    pub fn in_namespace(mut self, namespace: &str) -> Self {
        self.namespace = Some(namespace.into());
        self
    }

    /// List in every namespace that is granted.
    pub fn in_all_namespaces(self) -> Self {
        self.in_namespace("*")
    }

    /// List only what matches a label selector, written as for `kubectl -l`.
    pub fn matching(self, selector: &str) -> Self {
        self.with("selector", selector)
    }

    /// List only what has `value` in a field declared with [`Use::index`](crate::Use::index).
    pub fn by_index(self, field: &str, value: &str) -> Self {
        self.with("by", json!({"index": {"field": field, "value": value}}))
    }

    /// List only the objects in which a field declared with [`Use::index`](crate::Use::index) is missing or empty
    /// somewhere along its path. For `spec.rules.host`, that is an Ingress with no rules, or with any rule that has no
    /// host. A list takes one of this, [`by_index`](Self::by_index) and [`owned_by`](Self::owned_by); the last counts.
    pub fn lacking(self, field: &str) -> Self {
        self.with("by", json!({"lacking": field}))
    }

    /// Get or list only these fields, and run again only when one of them changes, or an object enters or leaves the
    /// result.
    ///
    /// ```no_run
    /// # use k8s_openapi::api::networking::v1::Ingress;
    /// # use oarlock_sdk::prelude::*;
    /// # fn reconcile(cx: &Context) -> Result<Outcome> {
    /// let ingresses = cx.objects::<Ingress>().fields(["spec.rules.host"]).list()?;
    /// # Ok(Outcome::Done) }
    /// ```
    ///
    /// Each object also has its `apiVersion`, `kind`, name, namespace and uid, so with no paths the read only says what
    /// exists. Paths are written as for [`Use::index`](crate::Use::index), and there may be 64. They go through lists,
    /// whose items keep their places: an item that lacks the field is `{}`.
    ///
    /// The read comes from the cache. It fails with `Reason::Invalid` if it is also [`live`](Self::live), of a
    /// subresource or of `managedFields`, or if it names a field outside the metadata of a metadata-only kind.
    /// Never pass the result to [`update`](Self::update), which would erase the other fields.
    pub fn fields<'a>(self, paths: impl IntoIterator<Item = &'a str>) -> Self {
        self.with("fields", paths.into_iter().collect::<Value>())
    }

    /// List only what has an owner with this uid.
    pub fn owned_by(self, uid: &str) -> Self {
        self.with("by", json!({"owner": uid}))
    }

    /// List only the primaries of one of this unit's controllers, such as the Ingresses of its class.
    pub fn taken_by(self, controller: &str) -> Self {
        self.with("takenBy", controller)
    }

    /// Read from the API server instead of the cache. The read is watched all the same.
    pub fn live(self) -> Self {
        self.with("from", "live")
    }

    /// Read from the cache even if it holds [only metadata](crate::Use::metadata_only).
    pub fn cached(self) -> Self {
        self.with("from", "cache")
    }

    /// Keep `metadata.managedFields` in what is read.
    pub fn with_managed_fields(self) -> Self {
        self.with("managedFields", true)
    }

    /// Get or write a subresource, such as `status` or `scale`.
    pub fn subresource(self, name: &str) -> Self {
        self.with("subresource", name)
    }

    /// Give an apply its own set of fields. Without this, a second apply to an object erases the first's.
    pub fn manager(self, suffix: &str) -> Self {
        self.with("manager", suffix)
    }

    /// Let a write or delete land on a newer version than this reconcile saw.
    pub fn unpinned(self) -> Self {
        self.with("unpinned", true)
    }

    /// Fail an apply with `Reason::FieldConflict` rather than take a field from another manager.
    pub fn unforced(self) -> Self {
        self.with("unforced", true)
    }

    /// Apply a child only if it is missing, and otherwise return it as it is. This is for what can't be made again, such
    /// as a generated password, so the child is never pruned either. It goes with its owner, if it has one.
    pub fn once(self) -> Self {
        self.with("once", true)
    }

    /// If the API server refuses to change a child, as for an immutable field, delete the child and make it again.
    ///
    /// That happens only if the server would take the new one. A child that holds data is never remade, except for a
    /// StatefulSet with [`Propagation::Orphan`], which keeps its pods and claims.
    pub fn remake(self, propagation: Propagation) -> Self {
        self.with("remake", json!(propagation))
    }

    /// Delete only the object with this uid.
    pub fn only_uid(self, uid: &str) -> Self {
        self.with("uid", uid)
    }

    /// For a delete; the default is [`Propagation::Background`].
    pub fn propagation(self, propagation: Propagation) -> Self {
        self.with("propagation", json!(propagation))
    }

    /// For a delete.
    pub fn grace_period_seconds(self, seconds: u32) -> Self {
        self.with("gracePeriodSeconds", seconds)
    }

    /// The object of that name, if it exists.
    pub fn get(self, name: &str) -> Result<Option<T>> {
        let found = cluster::get(&self.target(name), &self.options()).map_err(Error::from_host)?;
        found.as_deref().map(decode_object).transpose()
    }

    /// The objects, by namespace and then name. Fails, naming the object, if one can't be decoded.
    pub fn list(self) -> Result<Vec<T>> {
        self.list_each()?.into_iter().collect()
    }

    /// Like [`list`](Self::list), but an object that can't be decoded fails only its own item.
    pub fn list_each(self) -> Result<Vec<Result<T>>> {
        let namespace = self.namespace.clone();
        let all = self.with("namespace", namespace);
        let found = cluster::list(&all.kind.to_host(), &all.options()).map_err(Error::from_host)?;
        Ok(found.iter().map(|json| decode_object(json)).collect())
    }

    /// Creates an object, which may use `generateName`, or posts to a subresource of the object that it names.
    pub fn create(self, object: &impl Serialize) -> Result<T> {
        self.write(cluster::create, object)
    }

    /// Replaces an object. Fields that the given type lacks are lost, so prefer an apply.
    pub fn update(self, object: &impl Serialize) -> Result<T> {
        self.write(cluster::update, object)
    }

    /// States all the fields that this controller wants on an object, which does not become a child.
    pub fn apply(self, object: &impl Serialize) -> Result<T> {
        self.write(cluster::apply, object)
    }

    /// Creates or updates a child of this key. It is repaired when someone edits or deletes it, and pruned after a
    /// finished reconcile that does not write or keep it. Fails with `Reason::NotOwned` on anyone else's object.
    ///
    /// With a `generateName` and no name, each call makes a new child.
    pub fn apply_child(self, child: &impl Serialize) -> Result<T> {
        self.with("child", "own").apply(child)
    }

    /// Like [`apply_child`](Self::apply_child), but also takes an existing object that has no controller.
    pub fn adopt_child(self, child: &impl Serialize) -> Result<T> {
        self.with("child", "adopt").apply(child)
    }

    /// Spares a child from pruning after this reconcile, without writing it.
    pub fn keep_child(self, name: &str) -> Result<()> {
        cluster::keep_child(&self.target(name), &self.options()).map_err(Error::from_host)
    }

    /// Sets a child free: it stays as it is, is never pruned, and outlives the primary. Any other object is left alone.
    pub fn free_child(self, name: &str) -> Result<()> {
        cluster::free_child(&self.target(name), &self.options()).map_err(Error::from_host)
    }

    pub fn patch(self, name: &str, patch: &Patch) -> Result<T> {
        let (patch_type, body) = match patch {
            Patch::Merge(body) => (cluster::PatchType::Merge, body),
            Patch::Strategic(body) => (cluster::PatchType::Strategic, body),
            Patch::Json(body) => (cluster::PatchType::Json, body),
        };
        let stored = cluster::patch(&self.target(name), patch_type, &body.to_string(), &self.options());
        decode_object(&stored.map_err(Error::from_host)?)
    }

    /// Deletes an object. One that does not exist is [`Deletion::Gone`].
    pub fn delete(self, name: &str) -> Result<Deletion> {
        cluster::delete(&self.target(name), &self.options()).map_err(Error::from_host)
    }

    /// Records a Warning Event on an object that this reconcile has read or written.
    pub fn warning(self, name: &str, reason: &str, note: &str) {
        report::event(report::Severity::Warning, reason, note, Some(&self.target(name)), "{}");
    }

    fn write(self, call: WriteCall, object: &impl Serialize) -> Result<T> {
        let body = serde_json::to_string(object)?;
        let target = target_of(&self.kind, self.namespace.as_ref(), &body)?;
        decode_object(&call(&target, &body, &self.options()).map_err(Error::from_host)?)
    }

    fn target(&self, name: &str) -> cluster::Target {
        cluster::Target { kind: self.kind.to_host(), namespace: self.namespace.clone(), name: name.into() }
    }

    fn options(&self) -> String {
        serde_json::to_string(&self.options).unwrap_or_default()
    }
}

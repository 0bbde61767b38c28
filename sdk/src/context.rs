//! What a reconcile works with.

use std::time::{Duration, SystemTime};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::error::{Error, Result};
use crate::host::{cluster, report};
use crate::kind::{Kind, Resource};
use crate::module::NoConfig;
use crate::objects::Objects;

/// How a successful reconcile ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Finished. The host prunes the children that this run has not written or kept, and runs the key again when
    /// something that it read or wrote changes.
    Done,
    /// Not finished, so nothing is pruned. Run again after this long, or on a change.
    Again(Duration),
    /// Like `Done`, and also run again after this long. It is for periodic work, and plain `Done` in the other phases.
    Resync(Duration),
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Phase {
    Apply,
    Finalize,
    LetGo,
}

/// One reconcile's key, config and access to the cluster.
///
/// Reads come from the host's caches and are watched: when what you read changes, appears or goes, the key runs
/// again. A name is looked up in the primary's namespace. [`Context::objects`] has every other call and option.
pub struct Context<C = NoConfig> {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) uid: Option<String>,
    pub(crate) class: Option<String>,
    pub(crate) config: C,
    pub(crate) primary_kind: Option<Kind>,
    pub(crate) primary: Option<String>,
}

impl<C> Context<C> {
    /// The primary's name; empty for a singleton.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The primary's namespace; empty if it has none.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// The primary's uid, also while letting go of one that is gone. None for a singleton.
    pub fn uid(&self) -> Option<&str> {
        self.uid.as_deref()
    }

    /// The class that this reconcile runs for, if the controller runs per class.
    pub fn class(&self) -> Option<&str> {
        self.class.as_deref()
    }

    /// The plugin's config, with the class's merged over it.
    pub fn config(&self) -> &C {
        &self.config
    }

    /// The time of day. Unlike [`SystemTime::now`], it follows the clock that a test sets.
    pub fn now(&self) -> SystemTime {
        crate::host::now()
    }

    /// The primary as the server has it, with the fields that your type leaves out.
    pub fn primary_json(&self) -> Option<&str> {
        self.primary.as_deref()
    }

    /// Every call and option for `T`'s kind.
    pub fn objects<T: Resource>(&self) -> Objects<T> {
        self.objects_of(Kind::of::<T>())
    }

    /// Like [`Context::objects`], for a type that does not name its kind, such as `serde_json::Value`.
    pub fn objects_of<T: DeserializeOwned>(&self, kind: Kind) -> Objects<T> {
        Objects::new(kind)
    }

    /// The object of that name, if it exists.
    pub fn get<T: Resource>(&self, name: &str) -> Result<Option<T>> {
        self.objects().get(name)
    }

    /// The objects in the primary's namespace, or in all if it has none.
    pub fn list<T: Resource>(&self) -> Result<Vec<T>> {
        self.objects().list()
    }

    /// Creates or updates a child of the primary. See [`Objects::apply_child`].
    pub fn apply_child<T: Resource>(&self, child: &T) -> Result<T> {
        self.objects().apply_child(child)
    }

    /// Creates a child if it is missing, and otherwise returns the one that is there. See [`Objects::once`].
    pub fn apply_child_once<T: Resource>(&self, child: &T) -> Result<T> {
        self.objects().once().apply_child(child)
    }

    /// Says that this run has named every child that it wants, even if that is none.
    ///
    /// Without this, a run that has applied or kept no child prunes nothing, so that an early return loses nothing.
    pub fn want_no_children(&self) -> Result<()> {
        cluster::on_done(r#"{"allowEmpty":true}"#).map_err(Error::from_host)
    }

    /// Spares every child from pruning after this run, as when the primary is paused.
    pub fn keep_all_children(&self) -> Result<()> {
        cluster::on_done(r#"{"prune":false}"#).map_err(Error::from_host)
    }

    /// Says that this run has applied or kept every child that it wants, so the host prunes the others even if the run
    /// then returns an error. Call it last, when some children could not be written and the key must count as failing.
    pub fn prune_on_failure(&self) -> Result<()> {
        cluster::on_done(r#"{"pruneOnFailure":true}"#).map_err(Error::from_host)
    }

    /// States all of the primary's status that this controller wants. Needs [`Controller::with_status`](crate::Controller::with_status).
    pub fn apply_status(&self, status: &impl Serialize) -> Result<()> {
        let status = serde_json::to_value(status)?;
        // An empty status states no field. Named in the body, it would be one that the host can't tell is there.
        let body = if status == json!({}) { status } else { json!({"status": status}) };
        self.apply_to_primary(&body, r#"{"subresource":"status"}"#)
    }

    /// States all the other fields that this controller wants on the primary, such as an annotation. Those of an
    /// earlier apply that are left out go, as do all when the primary is let go. Needs [`Verb::Patch`](crate::Verb).
    pub fn apply_primary(&self, fields: &impl Serialize) -> Result<()> {
        self.apply_to_primary(&serde_json::to_value(fields)?, "{}")
    }

    fn apply_to_primary(&self, body: &Value, options: &str) -> Result<()> {
        let kind = self.primary_kind.as_ref().ok_or_else(|| Error::stalled("a singleton has no primary"))?;
        let target = cluster::Target { kind: kind.to_host(), namespace: None, name: self.name.clone() };
        cluster::apply(&target, &body.to_string(), options).map(drop).map_err(Error::from_host)
    }

    /// An owner reference to the primary, for an object that you [`create`](Objects::create). The garbage collector
    /// deletes such an object with the primary, but the host neither repairs nor prunes it.
    pub fn owner_reference<T: DeserializeOwned>(&self) -> Result<T> {
        let kind = self.primary_kind.as_ref().ok_or_else(|| Error::stalled("a singleton has no primary"))?;
        Ok(serde_json::from_value(json!({
            "apiVersion": kind.api_version, "kind": kind.kind, "name": self.name, "uid": self.uid, "controller": true,
        }))?)
    }

    /// Records a Normal Event on the primary. `reason` is one word, such as `Scaled`. Past the unit's limit, it is
    /// dropped.
    pub fn event(&self, reason: &str, note: &str) {
        report::event(report::Severity::Normal, reason, note, None, "{}");
    }

    /// Records a Warning Event on the primary. For another object, see [`Objects::warning`]. Past the unit's limit,
    /// it is dropped, and the key runs again when there is room for it.
    pub fn warning(&self, reason: &str, note: &str) {
        report::event(report::Severity::Warning, reason, note, None, "{}");
    }
}

//! Stamps, and the rules for which objects are a key's children.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::blueprint::Duty;
use crate::call::{CallError, ChildMode, Reason};
use crate::descriptor::KindUse;
use crate::kind::Kind;
use crate::names::Role;
use crate::object::{Id, Manager, Object};
use crate::phase::Phase;
use crate::shared::shared;
use crate::write::{Write, map_at};

/// What a child's annotation says of it, in little memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stamp {
    unit: Arc<str>,
    controller: Arc<str>,
    kind: Arc<str>,
    key: Id,
    uid: Arc<str>,
    owned: bool,
}

/// The annotation by which a child names its unit and key. It is stored in clusters: fields may only be added.
#[derive(Serialize, Deserialize)]
struct Annotation<'a> {
    #[serde(borrow)]
    controller: Cow<'a, str>,
    /// The primary's kind, name, namespace and uid are all empty for a singleton.
    #[serde(borrow)]
    kind: Cow<'a, str>,
    #[serde(borrow)]
    name: Cow<'a, str>,
    #[serde(borrow)]
    namespace: Cow<'a, str>,
    /// The child itself, so that a copy of the stamp on another object means nothing.
    #[serde(borrow)]
    object: Cow<'a, str>,
    /// Whether the child was given an owner reference.
    owned: bool,
    #[serde(borrow)]
    uid: Cow<'a, str>,
    #[serde(borrow)]
    unit: Cow<'a, str>,
}

impl Stamp {
    pub const ANNOTATION: &str = "oarlock.dev/stamp";
    pub const LABEL: &str = "oarlock.dev/unit";

    pub(crate) fn read(annotation: &str, kind: &Kind, id: &Id) -> Option<Self> {
        if annotation.is_empty() {
            return None;
        }
        let read = serde_json::from_str::<Annotation>(annotation).ok()?;
        (read.object == object_name(kind, id)).then(|| Self {
            unit: shared(&read.unit),
            controller: shared(&read.controller),
            kind: shared(&read.kind),
            key: Id::new(&read.namespace, &read.name),
            uid: shared(&read.uid),
            owned: read.owned,
        })
    }

    pub fn key_id(&self) -> Id {
        self.key.clone()
    }

    pub fn primary_uid(&self) -> Arc<str> {
        self.uid.clone()
    }

    /// An orphaning delete of the primary takes the owner reference off, and leaves the stamp.
    fn is_freed(&self, child: &Object) -> bool {
        self.owned && !child.owners.iter().any(|owner| owner.uid == self.uid)
    }

    fn has_other_controller(&self, child: &Object) -> bool {
        child.owners.iter().any(|owner| owner.controller && owner.uid != self.uid)
    }
}

fn object_name(kind: &Kind, id: &Id) -> String {
    format!("{}/{id}", kind.unversioned())
}

/// Whether the garbage collector accepts `owner` as an owner of `child`.
pub fn may_own(owner: &Id, child: &Id) -> bool {
    owner.namespace.is_empty() || owner.namespace == child.namespace
}

/// What an existing object is to a key that applies it as a child.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kinship {
    Own,
    /// This primary's, but stamped by another unit or stripped of its owner reference. Taking it on a stale view of
    /// the primary would undo a class move or an orphaning delete, so the primary must be confirmed first.
    Reclaimable,
    /// Nobody's; only adoption takes it.
    Unowned,
    /// Someone else's.
    Foreign,
}

/// What a key must do about a stamped object that it no longer wants.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leftover {
    Delete,
    /// Another unit has taken the child over: only this unit's fields go.
    Withdraw,
}

/// On what condition an existing object may be applied as a child.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proviso {
    None,
    IfPrimaryIsCurrent,
}

impl KindUse {
    /// Whether a reconcile in this phase may apply or keep a child of this kind.
    pub fn check_children(&self, phase: Phase) -> Result<(), CallError> {
        if !self.children {
            Err(Reason::Forbidden.error(format!("the module did not declare children of the kind {}", self.kind())))
        } else if phase == Phase::LetGo {
            Err(Reason::Invalid.error("a key that lets go has no children"))
        } else {
            Ok(())
        }
    }
}

impl Duty {
    /// Turns an apply into that of a child.
    pub fn make_child(&self, primary: Option<&Object>, usage: &KindUse, write: &mut Write) -> Result<(), CallError> {
        if primary.is_none() && self.controller.primary.is_some() {
            return Err(Reason::Conflict.error("the primary is gone"));
        }
        self.stamp(primary, &write.resource.kind, &write.id, &mut write.body)?;
        if !usage.selector.matches_labels(|name| write.body["metadata"]["labels"][name].as_str()) {
            return Err(
                Reason::Invalid.error(format!("the child's labels must match its kind's selector, {}", usage.selector))
            );
        }
        Ok(())
    }

    pub fn may_apply_child(
        &self,
        primary: Option<&Object>,
        kind: &Kind,
        existing: &Object,
        mode: ChildMode,
    ) -> Result<Proviso, CallError> {
        match (self.kinship(primary, existing), mode) {
            (Kinship::Own, _) => Ok(Proviso::None),
            (Kinship::Reclaimable, _) | (Kinship::Unowned, ChildMode::Adopt) => Ok(Proviso::IfPrimaryIsCurrent),
            _ => Err(Reason::NotOwned.error(format!(
                "{} {} already exists and is not this key's child, so it is left alone; delete or rename it",
                kind.kind, existing.id,
            ))),
        }
    }

    /// Adds the stamp to a child's `body`, and an owner reference where one is legal.
    pub fn stamp(&self, primary: Option<&Object>, kind: &Kind, id: &Id, body: &mut Value) -> Result<(), CallError> {
        let owner = primary.zip(self.controller.primary_kind()).filter(|(primary, _)| may_own(&primary.id, id));
        let stamp = Annotation {
            controller: self.marks.controller.as_str().into(),
            kind: self.unversioned_kind().into(),
            name: primary.map_or("", |primary| &primary.id.name).into(),
            namespace: primary.map_or("", |primary| &primary.id.namespace).into(),
            object: object_name(kind, id).into(),
            owned: owner.is_some(),
            uid: primary.map_or("", |primary| &primary.uid).into(),
            unit: self.marks.unit.as_str().into(),
        };
        let annotation = serde_json::to_string(&stamp).unwrap_or_default();
        map_at(body, &["metadata", "labels"])?.insert(Stamp::LABEL.into(), stamp.unit.into());
        map_at(body, &["metadata", "annotations"])?.insert(Stamp::ANNOTATION.into(), annotation.into());
        if let Some((primary, kind)) = owner {
            let metadata = map_at(body, &["metadata"])?;
            let mut owners = metadata.get("ownerReferences").and_then(Value::as_array).cloned().unwrap_or_default();
            owners.retain(|owner| owner["uid"] != *primary.uid);
            owners.push(json!({
                "apiVersion": kind.api_version, "kind": kind.kind, "name": primary.id.name, "uid": primary.uid,
                "controller": true, "blockOwnerDeletion": true,
            }));
            metadata.insert("ownerReferences".into(), owners.into());
        }
        Ok(())
    }

    /// `primary` is none for a singleton.
    pub fn kinship(&self, primary: Option<&Object>, object: &Object) -> Kinship {
        let (id, uid) = primary.map_or((Id::default(), ""), |primary| (primary.id.clone(), &*primary.uid));
        let controller = object.owners.iter().find(|owner| owner.controller);
        let stamp = object.stamp.as_deref();
        match stamp.filter(|stamp| stamp.key_id() == id && self.is_for_same_primaries(stamp)) {
            Some(stamp) if !stamp.has_other_controller(object) => match (*stamp.uid == *uid, stamp.is_freed(object)) {
                (true, false) if self.made(stamp) => Kinship::Own,
                (false, true) => Kinship::Unowned,
                _ => Kinship::Reclaimable,
            },
            _ if controller.is_some_and(|owner| &*owner.uid == uid) => Kinship::Reclaimable,
            _ if controller.is_some() || stamp.is_some_and(|stamp| !stamp.is_freed(object)) => Kinship::Foreign,
            _ => Kinship::Unowned,
        }
    }

    /// What this controller still has to clean up in `object`, for the key that its stamp names.
    pub fn leftover(&self, object: &Object) -> Option<Leftover> {
        let stamp = object.stamp.as_deref().filter(|stamp| self.is_for_same_primaries(stamp))?;
        if object.terminating || stamp.is_freed(object) || stamp.has_other_controller(object) {
            None
        } else if self.made(stamp) {
            Some(Leftover::Delete)
        } else {
            self.applied(Role::Child, object).next().map(|_| Leftover::Withdraw)
        }
    }

    /// The key of this controller that `object` is a leftover of, unless that key wants it.
    pub fn parent_of(&self, object: &Object) -> Option<Id> {
        self.leftover(object).and(object.stamp.as_ref()).map(|stamp| stamp.key_id())
    }

    /// This controller's applies to `object` in one role.
    pub fn applied<'a>(&self, role: Role, object: &'a Object) -> impl Iterator<Item = &'a Manager> {
        object.managers.iter().filter(move |entry| entry.applied() && self.marks.is_manager(role, &entry.manager))
    }

    fn made(&self, stamp: &Stamp) -> bool {
        *stamp.unit == self.marks.unit && *stamp.controller == *self.marks.controller.as_str()
    }

    /// Singletons have no primary to share, so each is its own.
    fn is_for_same_primaries(&self, stamp: &Stamp) -> bool {
        *stamp.kind == self.unversioned_kind() && (!stamp.kind.is_empty() || self.made(stamp))
    }

    fn unversioned_kind(&self) -> String {
        self.controller.primary_kind().map(|kind| kind.unversioned()).unwrap_or_default()
    }
}

//! Stamps a key's children, and takes them over or sets them free.

use std::sync::Arc;

use serde_json::{Value, json};

use super::Backend;
use super::context::{Context, Subject};
use super::permit::Authorizer;
use super::primary::confirm_primary;
use super::send::Sender;
use super::stamped::Stamped;
use super::wanted::WantedChildren;
use crate::call::{ChildMode, Target};
use crate::lifecycle::child::{Ownership, StampOwner, add_stamp, stamp_of};
use crate::lifecycle::phase::Phase;
use crate::lifecycle::{field_record, inherit};
use crate::object::Object;
use crate::object::error::{CallError, Reason};
use crate::object::names::Role;
use crate::object::stamp::{Extras, Link, Stamp, may_own};
use crate::plugin::grants::Verb;
use crate::write::deletion::Propagation;
use crate::write::{Operation, Write};

/// What the API server keeps of a `generateName`, so that the name fits in a label.
const MAX_PREFIX_BYTES: usize = 58;
const SUFFIX_LENGTH: u32 = 5;
/// The API server's. With no vowels, it spells no words.
const SUFFIX_ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
const MAX_NAME_ATTEMPTS: usize = 100;

/// How a module applies a child.
#[derive(Clone, Copy)]
pub(super) struct ChildOptions {
    pub mode: ChildMode,
    pub once: bool,
    pub remake: Option<Propagation>,
    /// The host chose its name, so an object that has the name is another one.
    pub is_generated: bool,
}

/// Stamps, adopts, keeps and frees a key's children.
pub(super) struct Children<'a, B> {
    pub cx: &'a Context<B>,
    pub auth: Authorizer<'a, B>,
    pub sender: Sender<'a, B>,
    pub wanted: &'a WantedChildren,
}

impl<B: Backend> Children<'_, B> {
    /// Names a child that has only a `generateName`. The API server can't, because the stamp has the child's name.
    pub(super) fn generate_name(&self, target: &Target, body: &Value, once: bool) -> Result<Target, CallError> {
        let Some(prefix) = body["metadata"]["generateName"].as_str().filter(|prefix| !prefix.is_empty()) else {
            return Err(Reason::Invalid.error(format!("the {} has no name and no generateName", target.kind.kind)));
        };
        if once {
            return Err(Reason::Invalid
                .error("a child that is applied once needs a name; generateName makes a new one each time"));
        }
        for _ in 0..MAX_NAME_ATTEMPTS {
            let named = Target { name: generated_name(prefix, self.cx.backend.random()), ..target.clone() };
            let subject = self.auth.subject(&named, Verb::Patch, "")?;
            if self.cx.backend.cached(subject.usage, &subject.id).is_none() {
                return Ok(named);
            }
        }
        Err(Reason::AlreadyExists
            .error(format!("found no free name for a {} with that generateName", target.kind.kind)))
    }

    /// Checks that the key may apply this child at all.
    pub(super) fn admit_child(&self, subject: &Subject, apply: &Write) -> Result<(), CallError> {
        self.wanted.add(subject)?;
        if self.cx.primary().is_none() && self.cx.bound().controller.primary.is_some() {
            return Err(Reason::Conflict.error("the primary is gone"));
        }
        let (selector, labels) = (&subject.usage.selector, &apply.body["metadata"]["labels"]);
        let label =
            |name: &str| if name == Stamp::LABEL { Some(&*self.cx.bound().names.unit) } else { labels[name].as_str() };
        if !selector.matches_labels(label) {
            return Err(Reason::Invalid.error(format!("the child's labels must match its kind's selector, {selector}")));
        }
        Ok(())
    }

    /// Checks that `apply` may take `existing`, if there is such an object. Returns what its stamp is to say.
    pub(super) async fn claim_child(
        &self,
        subject: &Subject<'_>,
        as_child: ChildOptions,
        apply: &Write,
        existing: Option<&Object>,
    ) -> Result<Extras, CallError> {
        let (primary, holds_data) = (self.cx.primary(), holds_data(subject, as_child.once));
        let Some(existing) = existing else { return Ok(Extras { holds_data, ..Extras::default() }) };
        let ownership =
            Ownership::for_apply(self.cx.bound(), primary.as_deref(), subject.kind(), existing, as_child.mode)?;
        if ownership != Ownership::Own {
            // A child can be pruned, or collected with its owner.
            self.auth.permit(subject, Verb::Delete, "")?;
            if primary.is_some_and(|primary| primary.is_orphaning()) {
                return Err(Reason::Conflict.error("the primary's children are being set free"));
            }
            confirm_primary(self.cx).await?;
        }
        Ok(Extras::carried_from(existing, ownership, &apply.body, holds_data))
    }

    pub(super) fn stamp_apply(&self, apply: &mut Write, extras: Extras) -> Result<(), CallError> {
        add_stamp(
            self.cx.bound(),
            self.cx.primary().as_deref(),
            &apply.resource.kind,
            &apply.id,
            extras,
            &mut apply.body,
        )
    }

    /// Stamps an apply that is about to be sent, and records its fields in the stamp. An apply with a manager suffix
    /// does not change that record, or the managers would keep taking the stamp from each other.
    pub(super) fn stamp_with_fields(&self, apply: &mut Write, mut extras: Extras) -> Result<(), CallError> {
        if apply.manager == self.cx.bound().names.manager(Role::Child, None) {
            extras.fields = field_record::record(&apply.body).into();
        }
        self.stamp_apply(apply, extras)
    }

    /// Makes this key the only manager of the fields that `apply` leaves out, so that they are removed. Returns the
    /// updated child.
    pub(super) async fn inherit_fields(
        &self,
        subject: &Subject<'_>,
        apply: &Write,
        mut child: Arc<Object>,
        extras: &Extras,
    ) -> Result<Arc<Object>, CallError> {
        if inherit::needs_tracking(&child) {
            child = self.patch_child(subject, &child, Operation::Apply { force: true }, json!({})).await?;
        }
        let Some(entries) = inherit::managed_fields_for(apply, &child, &self.cx.bound().names, extras) else {
            return Ok(child);
        };
        let patch = json!([{"op": "replace", "path": "/metadata/managedFields", "value": entries}]);
        self.patch_child(subject, &child, Operation::JsonPatch, patch).await
    }

    /// Spares a child from pruning. One that was restored, or that this controller left under another name or class,
    /// becomes the key's own.
    pub(super) async fn keep_child(&self, subject: &Subject<'_>) -> Result<(), CallError> {
        let phase = self.wanted.phase();
        self.wanted.add(subject)?;
        self.cx.watch_object(subject);
        let Some(child) = self.stamped_child(subject).filter(|_| phase == Phase::Apply) else { return Ok(()) };
        let ownership = Ownership::of(self.cx.bound(), self.cx.primary().as_deref(), &child);
        if ownership == Ownership::Reclaimable {
            confirm_primary(self.cx).await?;
        } else if ownership != Ownership::Own {
            return Ok(());
        }
        let content = if ownership == Ownership::Own { Value::Null } else { child.value().unwrap_or_default() };
        let extras = Extras::carried_from(&child, ownership, &content, holds_data(subject, false));
        self.restamp(subject, &child, extras).await.map(drop)
    }

    /// Leaves a child in place for good. Any other object is left as it is.
    pub(super) async fn free_child(&self, subject: &Subject<'_>) -> Result<(), CallError> {
        // Unlike applying one, this is also allowed while letting go.
        subject.usage.check_children(Phase::Apply)?;
        self.wanted.note_written(subject);
        self.cx.watch_object(subject);
        // A cache may not show a child yet that another leader made.
        if self.cx.cached(subject).is_none() {
            self.cx.refresh(subject).await?;
        }
        let Some(child) = self.stamped_child(subject) else { return Ok(()) };
        self.unstamp(subject, &child).await
    }

    fn stamped_child(&self, subject: &Subject) -> Option<Arc<Object>> {
        self.cx
            .cached(subject)
            .filter(|it| stamp_of(self.cx.bound(), it).is_some_and(|(stamp, _)| stamp.key == self.cx.key.id))
    }

    /// Gives restored children their owner reference back, so that the module finds them as it left them.
    pub(super) async fn relink_restored(&self) -> Result<(), CallError> {
        let mut restored = Stamped::matching(&self.auth, |stamp, child| stamp.link(child) == Link::Restored);
        let is_ownable =
            |child: &Object| self.cx.bound().controller.primary.is_some() && may_own(&self.cx.key.id, &child.id);
        restored.retain(|it| it.owner != StampOwner::Former && is_ownable(&it.child));
        if !restored.is_empty() {
            confirm_primary(self.cx).await?;
        }
        for stamped in restored {
            let (subject, child) = (self.cx.own_subject(stamped.usage, &stamped.child.id)?, &stamped.child);
            let is_with_primary =
                self.cx.primary().zip(child.stamp.as_ref()).is_some_and(|(it, stamp)| it.uid != stamp.uid);
            let extras = Extras::carried_from(child, Ownership::Reclaimable, &child.value().unwrap_or_default(), false);
            if stamped.is_local {
                self.cx.watch_object(&subject);
            }
            self.restamp(&subject, child, Extras { restored: is_with_primary, ..extras }).await?;
        }
        Ok(())
    }

    /// A slow admission webhook can make a new child look restored, and then it would not be deleted with its primary.
    /// The child's own uid in the stamp shows that it is the original.
    pub(super) async fn stamp_own_uid(
        &self,
        subject: &Subject<'_>,
        child: Arc<Object>,
    ) -> Result<Arc<Object>, CallError> {
        let Some(stamp) = child.stamp.as_ref().filter(|it| !it.owned && it.link(&child) == Link::Restored) else {
            return Ok(child);
        };
        self.restamp(subject, &child, Extras { object_uid: child.uid.to_string(), ..stamp.extras() }).await
    }

    /// Makes `child` the key's own, and changes nothing else.
    pub(super) async fn restamp(
        &self,
        subject: &Subject<'_>,
        child: &Arc<Object>,
        extras: Extras,
    ) -> Result<Arc<Object>, CallError> {
        let primary = self.cx.primary();
        let is_own = Ownership::of(self.cx.bound(), primary.as_deref(), child) == Ownership::Own;
        if is_own && child.stamp.as_ref().is_some_and(|stamp| stamp.extras() == extras) {
            return Ok(child.clone());
        }
        let mut patch = other_owners(child);
        add_stamp(self.cx.bound(), primary.as_deref(), subject.kind(), &subject.id, extras, &mut patch)?;
        self.patch_child(subject, child, Operation::MergePatch, patch).await
    }

    pub(super) async fn unstamp(&self, subject: &Subject<'_>, child: &Arc<Object>) -> Result<(), CallError> {
        let mut patch = other_owners(child);
        patch["metadata"]["labels"][Stamp::LABEL] = Value::Null;
        patch["metadata"]["annotations"][Stamp::ANNOTATION] = Value::Null;
        self.patch_child(subject, child, Operation::MergePatch, patch).await.map(drop)
    }

    /// Patches `child`, pinned to this state of it.
    async fn patch_child(
        &self,
        subject: &Subject<'_>,
        child: &Arc<Object>,
        operation: Operation,
        patch: Value,
    ) -> Result<Arc<Object>, CallError> {
        self.cx.saw(subject.kind(), &subject.id, Some(child.clone()));
        let manager = self.cx.bound().names.manager(Role::Child, None);
        Box::pin(self.sender.own_write(subject, subject.write(operation, "", manager, patch))).await
    }
}

fn generated_name(prefix: &str, random: u64) -> String {
    let base = SUFFIX_ALPHABET.len() as u64;
    let letter = |place| char::from(SUFFIX_ALPHABET[usize::try_from(random / base.pow(place) % base).unwrap_or(0)]);
    let prefix = &prefix[..prefix.floor_char_boundary(MAX_PREFIX_BYTES)];
    prefix.chars().chain((0..SUFFIX_LENGTH).rev().map(letter)).collect()
}

/// The merge patch that takes off the owner reference to the primary that the stamp names.
fn other_owners(child: &Object) -> Value {
    let mut owners =
        child.value().and_then(|it| it["metadata"]["ownerReferences"].as_array().cloned()).unwrap_or_default();
    owners.retain(|owner| child.stamp.as_ref().is_none_or(|stamp| owner["uid"] != *stamp.uid));
    json!({"metadata": {"ownerReferences": Some(owners).filter(|owners| !owners.is_empty())}})
}

/// Whether the stamp must say that the child holds data. A later version of the module may no longer declare that.
fn holds_data(subject: &Subject, once: bool) -> bool {
    (once || subject.usage.holds_data) && !subject.kind().holds_data()
}

/// If the server finds a child's apply invalid, adds to the error the fields that an earlier writer left at that place.
pub(super) fn explain_inherited(apply: &Write, child: &Object, earlier: &[String], refusal: CallError) -> CallError {
    let causes = refusal.detail("causes");
    let paths = causes.as_array().into_iter().flatten().filter_map(|cause| cause["field"].as_str());
    let left: Vec<String> =
        paths.flat_map(|path| inherit::unstated_fields(child, &apply.body, earlier, path)).collect();
    if refusal.reason != Reason::Invalid || left.is_empty() {
        return refusal;
    }
    let message = format!(
        "{refusal}. An earlier writer left {} there, which the module has never applied; if that is in the way, \
         remove it with kubectl",
        left.join(", ")
    );
    CallError { message, ..refusal }
}

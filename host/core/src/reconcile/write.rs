//! The module's creates, updates, applies and patches: their checks, and when they are skipped or tried again.

use std::sync::Arc;

use super::Backend;
use super::children::{ChildOptions, Children, explain_inherited};
use super::conflicts::Conflicts;
use super::context::{Context, Subject};
use super::guard::Guard;
use super::permit::Authorizer;
use super::remake::{Remaker, invalid_fields};
use super::send::{MAX_ATTEMPTS, Sender, Sent};
use super::wanted::WantedChildren;
use crate::call::{Target, WriteOptions};
use crate::lifecycle::inherit::has_former_manager;
use crate::object::error::CallError;
use crate::object::{Extent, Object};
use crate::plugin::grants::Verb;
use crate::reconcile::trace::{Action, StepResult};
use crate::write::escalation::{concerns_ownership, is_rbac};
use crate::write::pin::{Preconditions, Staleness};
use crate::write::{Operation, Write, parse_body};

/// Carries out the module's writes.
pub(super) struct Writer<'a, B> {
    pub cx: &'a Context<B>,
    pub auth: Authorizer<'a, B>,
    pub guard: Guard<'a, B>,
    pub remaker: Remaker<'a, B>,
    pub sender: Sender<'a, B>,
    pub children: Children<'a, B>,
    pub wanted: &'a WantedChildren,
    pub conflicts: &'a Conflicts,
}

impl<B: Backend> Writer<'_, B> {
    pub(super) async fn write_object(
        &self,
        operation: Operation,
        target: &Target,
        body: &str,
        options: &WriteOptions,
    ) -> Result<String, CallError> {
        let is_generated = operation.is_apply() && options.child.is_some() && target.name.is_empty();
        let named =
            is_generated.then(|| self.children.generate_name(target, &parse_body(body)?, options.once)).transpose()?;
        let subject = self.auth.subject(named.as_ref().unwrap_or(target), operation.verb(), &options.subresource)?;
        let body = parse_body(body)?;
        if target.kind.is_secret() {
            self.cx.secrets.learn(&body);
        }
        let (operation, role) = options.resolve(operation, self.cx.is_primary(&subject))?;
        let own_manager = || self.cx.bound().names.manager(role, options.manager.as_ref());
        let manager = options.field_manager.as_ref().map_or_else(own_manager, ToString::to_string);
        let mut write = subject.write(operation, &options.subresource, manager, body);
        write.validation = options.field_validation;
        let preconditions = Preconditions { unpinned: options.unpinned, ..write.normalize()? };
        write.check_owners(&self.cx.observations())?;
        if options.dry_run {
            return Box::pin(self.try_out(&subject, &write, &preconditions, options.managed_fields)).await;
        }
        let as_child =
            options.child.map(|mode| ChildOptions { mode, once: options.once, remake: options.remake, is_generated });
        self.wanted.note_written(&subject);
        if as_child.is_some() {
            self.children.admit_child(&subject, &write)?;
        }
        self.cx.backend.admit(subject.kind(), operation.verb())?;
        if operation == Operation::Create {
            return Box::pin(self.create(subject, &write, options.managed_fields)).await;
        }
        // A change of the primary wakes its key anyway. Watching it here would override the controller's
        // `ignoreStatus`.
        if !self.cx.is_primary(&subject) {
            self.cx.watch_object(&subject);
        }
        let stored = self.change(&subject, &mut write, &preconditions, as_child).await;
        Ok(stored
            .inspect_err(|error| self.conflicts.note_refusal(self.cx, &subject, error))?
            .text(options.managed_fields))
    }

    /// A dry run passes the same checks as the write would.
    async fn try_out(
        &self,
        subject: &Subject<'_>,
        write: &Write,
        preconditions: &Preconditions,
        managed_fields: bool,
    ) -> Result<String, CallError> {
        self.cx.backend.admit(subject.kind(), write.operation.verb())?;
        let is_create = write.operation == Operation::Create;
        let current = if is_create { None } else { self.sender.current(subject, Extent::Whole).await? };
        if !is_create && current.is_none() {
            self.check_create(subject, write)?;
        }
        self.cx.secrets.note_objects(subject.kind(), current.iter());
        self.guard.check(subject, write, current.as_deref()).await?;
        let reply = self.cx.backend.try_out(write.request_as_stated(preconditions)).await?;
        if is_create && !write.subresource.is_empty() {
            return self.cx.subresource_text(subject, &reply);
        }
        Ok(self.sender.parse(&reply, write)?.text(managed_fields))
    }

    async fn create(&self, mut subject: Subject<'_>, write: &Write, managed_fields: bool) -> Result<String, CallError> {
        let is_generated = subject.id.name.is_empty();
        if !is_generated && subject.usage.is_watched() {
            self.cx.watch_object(&subject);
        }
        self.guard.check(&subject, write, None).await?;
        let reply = self.sender.request(write, None, false).await?;
        if !write.subresource.is_empty() {
            self.cx.note(subject.step(Action::Create, &write.subresource, StepResult::Sent));
            // An eviction or a binding changes the object.
            if subject.usage.is_watched() {
                self.cx.backend.get_after_write(&subject.resource, &subject.id).await?;
            }
            return self.cx.subresource_text(&subject, &reply);
        }
        let stored = self.sender.parse(&reply, write)?;
        subject.id = stored.id.clone();
        self.cx.note(subject.step(Action::Create, "", StepResult::Sent));
        // A `TokenReview` or the like is answered, and not stored.
        if stored.uid.is_empty() {
            return Ok(stored.json().to_owned());
        }
        self.sender.note_stored(&subject, write, &stored, true).await?;
        if is_generated && subject.usage.is_watched() {
            self.cx.watch_object(&subject);
            let has_changed = self.cx.cached(&subject).is_none_or(|now| now.version != stored.version);
            if has_changed && subject.usage.selector.matches(&stored) {
                self.cx.backend.requeue();
            }
        }
        Ok(stored.text(managed_fields))
    }

    /// Updates, applies or patches. Returns the stored object, or the `Scale` of it.
    async fn change(
        &self,
        subject: &Subject<'_>,
        write: &mut Write,
        preconditions: &Preconditions,
        as_child: Option<ChildOptions>,
    ) -> Result<Arc<Object>, CallError> {
        let must_create = as_child.is_some_and(|as_child| as_child.is_generated);
        let mut current = if must_create { None } else { self.sender.current(subject, Extent::Whole).await? };
        // A native client would get the API server's own answer, whose code for a deleted object differs by release.
        if current.is_none() && !write.operation.is_apply() && self.cx.bound().controller.maps_events() {
            current = self.cx.refresh(subject).await?;
            if current.is_none() && (preconditions.uid.is_some() || preconditions.version.is_some()) {
                Box::pin(self.cx.backend.try_out(write.request_as_stated(preconditions))).await?;
            }
        }
        for _ in 0..MAX_ATTEMPTS {
            let sent = match (self.cx.staleness(subject, preconditions, current.as_deref()), &current) {
                (Staleness::Wrong, _) => return Err(self.conflicts.wrong_object(self.cx, subject, current.as_deref())),
                (Staleness::Stale, None) => break,
                (Staleness::Current, None) => {
                    self.check_create(subject, write)?;
                    self.guard.check(subject, write, None).await?;
                    if let Some(as_child) = as_child {
                        let extras = self.children.claim_child(subject, as_child, write, None).await?;
                        self.children.stamp_with_fields(write, extras)?;
                    }
                    self.sender.send(subject, write, preconditions, None, None).await?
                }
                (staleness, Some(current)) => {
                    let changed =
                        self.change_existing(subject, write, preconditions, as_child, current, staleness).await;
                    match (changed, as_child.and_then(|as_child| as_child.remake)) {
                        (Err(refusal), Some(propagation)) if !invalid_fields(&refusal).is_empty() => {
                            Box::pin(self.remaker.make_room(subject, write, current, propagation, refusal)).await?;
                            Sent::Changed(None)
                        }
                        (changed, _) => changed?,
                    }
                }
            };
            match sent {
                Sent::Stored(stored) if as_child.is_some() && current.is_none() => {
                    return self.children.stamp_own_uid(subject, stored).await;
                }
                Sent::Stored(stored) => return Ok(stored),
                // No other name is tried: the object may come from this very write, if its request was repeated.
                Sent::Changed(_) if must_create => break,
                Sent::Changed(now) => current = now,
            }
        }
        Err(CallError::conflict(subject.kind(), &subject.id))
    }

    async fn change_existing(
        &self,
        subject: &Subject<'_>,
        write: &mut Write,
        preconditions: &Preconditions,
        as_child: Option<ChildOptions>,
        current: &Arc<Object>,
        staleness: Staleness,
    ) -> Result<Sent, CallError> {
        // The module may get to see `current`: a skipped write returns it, and an error may quote it.
        self.cx.secrets.note_objects(subject.kind(), [current].into_iter());
        self.guard.check(subject, write, Some(current)).await?;
        // The guard has checked only this state of the object, so a write that it concerns is always pinned.
        let pinned = Preconditions { unpinned: false, ..preconditions.clone() };
        let is_guarded = (!self.auth.may_delete(subject) && concerns_ownership(write)) || is_rbac(subject.kind());
        let preconditions = if is_guarded { &pinned } else { preconditions };
        let extras = match as_child {
            Some(as_child) => Some(self.children.claim_child(subject, as_child, write, Some(current)).await?),
            None => None,
        };
        if let Some(extras) = extras.clone() {
            if as_child.is_some_and(|as_child| as_child.once) {
                return self.children.restamp(subject, current, extras).await.map(Sent::Stored);
            }
            self.children.stamp_apply(write, extras)?;
        }
        let before = self.sender.as_written(subject, write, current).await?;
        if self.sender.can_skip(subject, write, &before)
            && !(as_child.is_some() && has_former_manager(current, &self.cx.bound().names))
        {
            self.cx.backend.skipped_write();
            self.cx.note(subject.step(write.operation.into(), &write.subresource, StepResult::Skipped));
            self.cx.observations().add(subject.kind(), &subject.id, Some(current.clone()));
            return Ok(Sent::Stored(before));
        }
        if staleness == Staleness::Stale {
            return Err(CallError::conflict(subject.kind(), &subject.id));
        }
        let Some(extras) = extras else {
            return self.sender.send_emptying(subject, write, preconditions, current, current).await;
        };
        let inherited = self.children.inherit_fields(subject, write, current.clone(), &extras).await?;
        self.children.stamp_with_fields(write, extras.clone())?;
        let sent = self.sender.send_emptying(subject, write, preconditions, &inherited, current).await;
        sent.map_err(|refusal| explain_inherited(write, current, &extras.earlier_writers, refusal))
    }

    /// Only an apply makes a missing object, never the primary, and only if it may create.
    fn check_create(&self, subject: &Subject, write: &Write) -> Result<(), CallError> {
        let is_primary = self.cx.is_primary(subject) && !self.cx.bound().controller.maps_events();
        if is_primary && self.cx.primary().is_some() {
            return Err(CallError::conflict(subject.kind(), &subject.id));
        }
        if !write.may_create() || is_primary {
            return Err(CallError::not_found(subject.kind(), &subject.id));
        }
        (self.cx.backend.unit_spec().declared(subject.kind(), Verb::Create, ""))
            .and_then(|_| self.auth.permit(subject, Verb::Create, ""))
            .map_err(|error| error.reason.error(format!("this apply would create {}, but {error}", subject.id)))
    }
}

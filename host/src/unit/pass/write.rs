//! Creates, updates, applies and patches.

use std::sync::Arc;

use oarlock_core::call::{CallError, ChildMode, Target, WriteOptions};
use oarlock_core::child::Proviso;
use oarlock_core::grants::Verb;
use oarlock_core::history::{Action, Fate, Step};
use oarlock_core::names::Role;
use oarlock_core::object::{Extent, Object};
use oarlock_core::pin::{Footing, Terms};
use oarlock_core::queue::Lane;
use oarlock_core::store::Fact;
use oarlock_core::takeover::Takeover;
use oarlock_core::write::{Operation, Write, parse_body};
use serde_json::Value;

use super::{Pass, Subject};
use crate::clock;

/// How often a write that depends on nothing that the pass saw is tried on the newest version.
pub(super) const ATTEMPTS: usize = 3;

impl Pass {
    pub(super) async fn write_object(
        &self,
        operation: Operation,
        target: &Target,
        body: &str,
        options: &WriteOptions,
    ) -> Result<String, CallError> {
        let subject = self.subject(target, operation.verb(), &options.subresource)?;
        let body = parse_body(body)?;
        if target.kind.is_secret() {
            self.notes.lock().redactor.learn(&body);
        }
        let (operation, role) = options.resolve(operation, self.is_primary(&subject))?;
        let manager = self.duty().marks.manager(role, options.manager.as_ref());
        let mut write = subject.write(operation, &options.subresource, manager, body);
        let terms = Terms { unpinned: options.unpinned, ..write.normalize()? };
        write.check_owners(&self.notes.lock().seen)?;
        if role == Role::Child {
            self.keep(&subject)?;
            self.duty().make_child(self.primary().as_deref(), subject.declared.usage, &mut write)?;
        }
        if operation == Operation::Create {
            return self.create(subject, &write).await;
        }
        Ok(self.change(&subject, &write, &terms, options.child).await?.json().to_owned())
    }

    async fn create(&self, mut subject: Subject<'_>, write: &Write) -> Result<String, CallError> {
        let is_generated = subject.id.name.is_empty();
        if !is_generated && subject.declared.usage.is_watched() {
            self.watch_object(&subject);
        }
        let reply = self.send_write(write, None, false).await?;
        if !write.subresource.is_empty() {
            self.note(subject.step(Action::Create, &write.subresource, Fate::Sent));
            // An eviction or a binding changes the object.
            if subject.declared.usage.is_watched() {
                self.look_after_write(&subject).await?;
            }
            return self.subresource_text(&subject, &reply);
        }
        let stored = self.parse(&reply, write)?;
        subject.id = stored.id.clone();
        self.note(subject.step(Action::Create, "", Fate::Sent));
        // Reviews and the like are answered, not stored.
        if stored.uid.is_empty() {
            return Ok(stored.json().to_owned());
        }
        self.landed(&subject, write, &stored, true).await?;
        if is_generated && subject.declared.usage.is_watched() {
            self.watch_object(&subject);
            let has_changed = self.cached(&subject).is_none_or(|now| now.version != stored.version);
            if has_changed && subject.declared.usage.selector.matches(&stored) {
                self.job.ledger.lock().push(&self.job.key, Lane::Fresh, clock::now());
            }
        }
        Ok(stored.json().to_owned())
    }

    /// Updates, applies or patches. Returns the stored object, or the `Scale` of it.
    pub(super) async fn change(
        &self,
        subject: &Subject<'_>,
        write: &Write,
        terms: &Terms,
        child: Option<ChildMode>,
    ) -> Result<Arc<Object>, CallError> {
        let mut current = self.current(subject, Extent::Whole).await?;
        for _ in 0..ATTEMPTS {
            let footing = self.footing(subject, terms, current.as_deref());
            if let Some(current) = current.as_ref().filter(|_| footing != Footing::Wrong) {
                // A skipped write returns it, and a refusal may quote it.
                self.notes.lock().handled(subject.kind(), [current].into_iter());
                let primary = self.primary();
                if let Some(mode) = child
                    && self.duty().may_apply_child(primary.as_deref(), subject.kind(), current, mode)?
                        == Proviso::IfPrimaryIsCurrent
                {
                    self.confirm_primary().await?;
                }
                let before = self.as_written(subject, write, current).await?;
                if self.can_skip(write, &before) {
                    self.job.core.stats.writes_skipped.inc();
                    self.note(subject.step(write.operation.into(), &write.subresource, Fate::Skipped));
                    self.notes.lock().seen.add(subject.kind(), &subject.id, Some(current.clone()));
                    return Ok(before);
                }
            }
            match (footing, &current) {
                (Footing::Firm, Some(_)) => {}
                (Footing::Firm, None) => self.check_create(subject, write)?,
                (Footing::Stale, _) => break,
                (Footing::Wrong, _) => return Err(CallError::other_object(subject.kind(), &subject.id)),
            }
            match self.send_write(write, current.as_ref(), terms.is_pinned()).await {
                Ok(reply) => {
                    let stored = self.parse(&reply, write)?;
                    let takeover = (current.as_ref().filter(|_| write.subresource != "scale"))
                        .and_then(|before| Takeover::between(before, &stored, &write.manager).map(Box::new));
                    self.note(Step {
                        takeover,
                        ..subject.step(write.operation.into(), &write.subresource, Fate::Sent)
                    });
                    let receipt = write.earned_receipt(current.as_deref(), &stored);
                    self.notes.lock().receipts.extend(receipt);
                    self.landed(subject, write, &stored, terms.is_echo(current.as_deref(), &stored)).await?;
                    return Ok(stored);
                }
                Err(error) => {
                    current = self
                        .moved_on(subject, current.as_deref(), error)
                        .await
                        .map_err(|error| write.explain(error))?;
                }
            }
        }
        Err(CallError::conflict(subject.kind(), &subject.id))
    }

    /// The newest known state of an object that is about to be written, which joins the read set.
    pub(super) async fn current(
        &self,
        subject: &Subject<'_>,
        extent: Extent,
    ) -> Result<Option<Arc<Object>>, CallError> {
        // The primary wakes its key anyway, by the controller's own rule about status.
        if !self.is_primary(subject) {
            self.watch_object(subject);
        }
        match self.cached(subject) {
            Some(cached) if cached.extent == Extent::Whole || extent == Extent::Metadata => Ok(Some(cached)),
            Some(cached) => match self.seen(subject.kind(), &subject.id).object() {
                Some(seen) if seen.extent == Extent::Whole && seen.version == cached.version => Ok(Some(seen)),
                _ => self.refresh(subject).await,
            },
            None if subject.declared.usage.selector.is_empty() => Ok(None),
            None => self.refresh(subject).await,
        }
    }

    /// After a refused write: the object's new state if the refusal was because it changed, else the refusal.
    /// Kinds differ in how they refuse a stale pin, so the object itself is asked.
    pub(super) async fn moved_on(
        &self,
        subject: &Subject<'_>,
        before: Option<&Object>,
        refusal: CallError,
    ) -> Result<Option<Arc<Object>>, CallError> {
        if ![404, 409, 422].contains(&refusal.code) {
            return Err(refusal);
        }
        let now = self.refresh(subject).await?;
        if now.as_ref().map(|now| &now.version) == before.map(|before| &before.version) {
            Err(refusal)
        } else {
            Ok(now)
        }
    }

    /// Only an apply makes a missing object, never the primary, and only if it may create.
    fn check_create(&self, subject: &Subject, write: &Write) -> Result<(), CallError> {
        if self.is_primary(subject) && self.primary().is_some() {
            return Err(CallError::conflict(subject.kind(), &subject.id));
        }
        if !write.may_create() || self.is_primary(subject) {
            return Err(CallError::not_found(subject.kind(), &subject.id));
        }
        self.declared(subject.kind(), Verb::Create, "")
            .and_then(|_| self.permit(subject, Verb::Create, ""))
            .map_err(|error| error.reason.error(format!("this apply would create {}, but {error}", subject.id)))
    }

    /// What the write's body is compared with: the object, or its `Scale`.
    async fn as_written(
        &self,
        subject: &Subject<'_>,
        write: &Write,
        current: &Arc<Object>,
    ) -> Result<Arc<Object>, CallError> {
        if write.subresource != "scale" {
            return Ok(current.clone());
        }
        self.parse(&self.get_subresource(subject, "scale").await?, write)
    }

    fn parse(&self, reply: &str, write: &Write) -> Result<Arc<Object>, CallError> {
        let kind = write.body_kind().unwrap_or_else(|| write.resource.kind.clone());
        self.job.core.services.cluster.twins.parse(reply, &kind, Extent::Whole)
    }

    fn can_skip(&self, write: &Write, before: &Object) -> bool {
        if write.changes_nothing(before) {
            return true;
        }
        let mut notes = self.notes.lock();
        if self.earlier_receipts.is_empty() && notes.receipts.is_empty() {
            return false;
        }
        let known = write
            .receipt(before)
            .filter(|receipt| self.earlier_receipts.contains(receipt) || notes.receipts.contains(receipt));
        notes.receipts.extend(known);
        known.is_some()
    }

    /// Tells the caches, the ledger and the pass of a write's reply.
    async fn landed(
        &self,
        subject: &Subject<'_>,
        write: &Write,
        stored: &Arc<Object>,
        is_echo: bool,
    ) -> Result<(), CallError> {
        // Removing the last finalizer returns an object that may be gone, and a Scale is not the object at all.
        let now = if (stored.terminating && stored.finalizers.is_empty()) || write.subresource == "scale" {
            self.look_after_write(subject).await?
        } else {
            self.publish(subject, &Fact::present(stored.clone())).await;
            Some(stored.clone())
        };
        if is_echo {
            self.job.ledger.lock().echo(&self.job.key, subject.kind(), &subject.id, &stored.version);
        }
        if now.as_ref().is_none_or(|now| now.version == stored.version) {
            self.saw(subject.kind(), &subject.id, now);
        }
        // Versions that the pass itself makes would otherwise pile up.
        if subject.kind().is_secret() {
            self.notes.lock().learn_secrets();
        }
        Ok(())
    }
}

impl Subject<'_> {
    pub(super) fn write(&self, operation: Operation, subresource: &str, manager: String, body: Value) -> Write {
        Write {
            operation,
            resource: (*self.resource).clone(),
            id: self.id.clone(),
            subresource: subresource.into(),
            manager,
            body,
        }
    }
}

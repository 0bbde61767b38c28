//! Sends a write to the API server, and tells the caches and the reconcile what it stored.

use std::sync::Arc;

use super::context::{Context, Subject};
use super::permit::Authorizer;
use super::report::Reporter;
use super::write_log::WriteLog;
use super::{Backend, Reply};
use crate::object::error::CallError;
use crate::object::takeover::Takeover;
use crate::object::{Extent, Object};
use crate::reconcile::trace::{Step, StepResult};
use crate::write::emptying::{body_before_emptying, emptying_patch};
use crate::write::pin::Preconditions;
use crate::write::{Operation, Write};

/// How often a write is tried on the newest version, if it is not pinned to one that the reconcile saw.
pub(super) const MAX_ATTEMPTS: usize = 3;

/// How one try at a write went.
pub(super) enum Sent {
    Stored(Arc<Object>),
    /// The object had changed, and is now this.
    Changed(Option<Arc<Object>>),
}

/// Sends the module's writes and the host's own.
pub(super) struct Sender<'a, B> {
    pub cx: &'a Context<B>,
    pub auth: Authorizer<'a, B>,
    pub log: &'a WriteLog,
}

impl<B: Backend> Sender<'_, B> {
    /// A write of the host's own. It needs grants like any other, and is pinned to what the reconcile saw.
    pub(super) async fn own_write(&self, subject: &Subject<'_>, mut write: Write) -> Result<Arc<Object>, CallError> {
        self.auth.permit(subject, write.operation.verb(), &write.subresource)?;
        self.cx.backend.admit(subject.kind(), write.operation.verb())?;
        write.normalize()?;
        let current = self.current(subject, Extent::Whole).await?;
        match current.filter(|current| !self.cx.is_stale(subject, Some(current))) {
            Some(current) => match self.send(subject, &write, &Preconditions::default(), Some(&current), None).await? {
                Sent::Stored(stored) => Ok(stored),
                Sent::Changed(_) => Err(CallError::conflict(subject.kind(), &subject.id)),
            },
            None => Err(CallError::conflict(subject.kind(), &subject.id)),
        }
    }

    /// Sends a write, and then a patch for the maps and lists that an apply can't empty. `found` is the object as the
    /// call first found it.
    pub(super) async fn send_emptying(
        &self,
        subject: &Subject<'_>,
        write: &Write,
        preconditions: &Preconditions,
        current: &Arc<Object>,
        found: &Object,
    ) -> Result<Sent, CallError> {
        let Some(body) = body_before_emptying(write, current) else {
            return self.send(subject, write, preconditions, Some(current), Some(found)).await;
        };
        let first = Write { body, ..write.clone() };
        let applied = if first.changes_nothing(current) {
            current.clone()
        } else {
            match self.send(subject, &first, preconditions, Some(current), Some(found)).await? {
                Sent::Stored(stored) => stored,
                changed_state @ Sent::Changed(_) => return Ok(changed_state),
            }
        };
        let Some(patch) = emptying_patch(write, &applied) else { return Ok(Sent::Stored(applied)) };
        let patch = subject.write(Operation::JsonPatch, &write.subresource, write.manager.clone(), patch);
        let sent = self.send(subject, &patch, &Preconditions::default(), Some(&applied), None).await?;
        if let Sent::Stored(emptied) = &sent {
            self.log.add_receipt(write.receipt(emptied));
        }
        Ok(sent)
    }

    /// Sends one request. The reply is compared with `found` to tell which fields the write took from other managers.
    pub(super) async fn send(
        &self,
        subject: &Subject<'_>,
        write: &Write,
        preconditions: &Preconditions,
        current: Option<&Arc<Object>>,
        found: Option<&Object>,
    ) -> Result<Sent, CallError> {
        let before = current.map(|current| &**current);
        let reply = match self.request(write, current, preconditions.is_pinned()).await {
            Ok(reply) => reply,
            Err(refusal) => {
                let now = Box::pin(self.changed_state(subject, before, refusal)).await;
                return now.map(Sent::Changed).map_err(|refusal| write.explain(refusal));
            }
        };
        let stored = self.parse(&reply, write)?;
        let takeover = (found.filter(|_| write.subresource != "scale"))
            .and_then(|found| Takeover::between(found, &stored, &write.manager).map(Box::new));
        self.cx.note(Step { takeover, ..subject.step(write.operation.into(), &write.subresource, StepResult::Sent) });
        let receipt = write.earned_receipt(before, &stored);
        self.log.add_receipt(receipt);
        // Nobody has undone a write that changes nothing, however often it is sent.
        if before.is_some_and(|before| before.version == stored.version) {
            self.log.forget_sent(write.checksum());
        }
        self.note_stored(subject, write, &stored, preconditions.is_echo(before, &stored)).await?;
        Ok(Sent::Stored(stored))
    }

    pub(super) async fn request(
        &self,
        write: &Write,
        current: Option<&Arc<Object>>,
        pinned: bool,
    ) -> Result<String, CallError> {
        let Reply { body, warnings } = self.cx.backend.write(write, current, pinned).await?;
        self.log.note_sent(write.checksum());
        for warning in warnings {
            let (operation, kind) = (write.operation.name(), &write.resource.kind.kind);
            self.cx.backend.server_warning(
                &Reporter(self.cx).line(&format!("the API server warns of this {operation} of {kind}: {warning}")),
            );
        }
        Ok(body)
    }

    /// The newest known state of an object that is about to be written.
    pub(super) async fn current(
        &self,
        subject: &Subject<'_>,
        extent: Extent,
    ) -> Result<Option<Arc<Object>>, CallError> {
        match self.cx.cached(subject) {
            Some(cached) if cached.extent == Extent::Whole || extent == Extent::Metadata => Ok(Some(cached)),
            Some(cached) => match self.cx.seen(subject.kind(), &subject.id).object() {
                Some(seen) if seen.extent == Extent::Whole && seen.version == cached.version => Ok(Some(seen)),
                _ => self.cx.refresh(subject).await,
            },
            None if subject.usage.selector.is_empty() => Ok(None),
            None => self.cx.refresh(subject).await,
        }
    }

    /// After a refused write, returns the object's new state if it has changed, and otherwise the refusal. Kinds refuse
    /// a stale pin with different codes, so the host reads the object to find out.
    pub(super) async fn changed_state(
        &self,
        subject: &Subject<'_>,
        before: Option<&Object>,
        refusal: CallError,
    ) -> Result<Option<Arc<Object>>, CallError> {
        if ![404, 409, 422].contains(&refusal.code) {
            return Err(refusal);
        }
        let now = self.cx.refresh(subject).await?;
        if now.as_ref().map(|now| &now.version) == before.map(|before| &before.version) {
            Err(refusal)
        } else {
            Ok(now)
        }
    }

    /// What the write's body is compared with: the object, or its `Scale`.
    pub(super) async fn as_written(
        &self,
        subject: &Subject<'_>,
        write: &Write,
        current: &Arc<Object>,
    ) -> Result<Arc<Object>, CallError> {
        if write.subresource != "scale" {
            return Ok(current.clone());
        }
        self.parse(&self.cx.backend.get_subresource(&subject.resource, &subject.id, "scale").await?, write)
    }

    pub(super) fn parse(&self, reply: &str, write: &Write) -> Result<Arc<Object>, CallError> {
        self.cx.backend.parse(reply, &write.body_kind().unwrap_or_else(|| write.resource.kind.clone()))
    }

    pub(super) fn can_skip(&self, subject: &Subject, write: &Write, before: &Object) -> bool {
        // A skipped write succeeds and returns the object, so it must be one that the server would take.
        let is_supported = write.operation != Operation::StrategicPatch || subject.kind().is_built_in();
        if !is_supported || !self.cx.backend.serves(subject.usage, write.operation.verb(), &write.subresource) {
            return false;
        }
        if write.changes_nothing(before) {
            return true;
        }
        self.log.renew_receipt(|| write.receipt(before))
    }

    /// Tells the caches, the queue and the reconcile of a write's reply.
    pub(super) async fn note_stored(
        &self,
        subject: &Subject<'_>,
        write: &Write,
        stored: &Arc<Object>,
        is_echo: bool,
    ) -> Result<(), CallError> {
        // Removing the last finalizer returns an object that may be gone, and a Scale is not the object at all.
        let now = if (stored.terminating && stored.finalizers.is_empty()) || write.subresource == "scale" {
            Box::pin(self.cx.backend.get_after_write(&subject.resource, &subject.id)).await?
        } else {
            self.cx.backend.publish(&subject.resource, stored).await;
            Some(stored.clone())
        };
        if is_echo {
            self.cx.backend.echo(subject.kind(), &subject.id, &stored.version);
        }
        if now.as_ref().is_none_or(|now| now.version == stored.version) {
            self.cx.saw(subject.kind(), &subject.id, now);
        }
        // Otherwise every version of a Secret that the reconcile writes would stay in memory.
        if subject.kind().is_secret() {
            self.cx.secrets.learn_pending();
        }
        Ok(())
    }
}

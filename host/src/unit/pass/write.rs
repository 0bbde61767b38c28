//! Creates, updates, applies and patches.

use std::sync::Arc;

use oarlock_core::call::{CallError, ChildMode, Reason, Target, WriteOptions};
use oarlock_core::child::{Standing, may_own};
use oarlock_core::grants::Verb;
use oarlock_core::names::{Fingerprint, Role};
use oarlock_core::object::{Extent, Object};
use oarlock_core::phase::Phase;
use oarlock_core::queue::Lane;
use oarlock_core::store::Fact;
use oarlock_core::write::{Operation, Precondition, Request, Write};
use serde_json::Value;

use super::{Pass, Subject};
use crate::clock;
use crate::cluster::malformed;

/// A reconcile sends this many writes at full speed. Its further ones share the unit's steady pace.
const UNPACED_WRITES: u32 = 50;
/// How often a write that depends on nothing that the pass saw is tried on the newest version.
pub(super) const ATTEMPTS: usize = 3;

/// The conditions under which a write may land.
#[derive(Default)]
pub(super) struct Terms {
    unpinned: bool,
    child: Option<ChildMode>,
    stated: Precondition,
}

impl Pass {
    pub(super) async fn write_object(
        &self,
        operation: Operation,
        target: &Target,
        body: Value,
        options: &WriteOptions,
    ) -> Result<String, CallError> {
        if target.kind.is_secret() {
            self.notes.lock().redactor.learn(&body);
        }
        let subject = self.subject(target, operation.verb(), &options.subresource)?;
        let operation = match (operation.is_apply(), options.unforced, options.child) {
            (true, unforced, _) => Operation::Apply { force: !unforced },
            (false, false, None) => operation,
            _ => return Err(Reason::Invalid.error("only an apply takes the options unforced and child")),
        };
        let role = match (self.is_primary(&subject), options.child) {
            (true, Some(_)) => return Err(Reason::Invalid.error("the primary can't be its own child")),
            (true, None) => Role::Primary,
            (false, Some(_)) => Role::Child,
            (false, None) => Role::Other,
        };
        let manager = self.duty().marks.manager(role, options.manager.as_ref());
        let mut write = subject.write(operation, &options.subresource, manager, body);
        let terms = Terms { unpinned: options.unpinned, child: options.child, stated: write.normalize()? };
        self.check_owners(&write)?;
        if role == Role::Child {
            self.make_child(&subject, &mut write, options)?;
        }
        if operation == Operation::Create {
            return self.create(subject, &write).await;
        }
        Ok(self.change(&subject, &write, &terms).await?.json().to_owned())
    }

    /// The server accepts an owner in another namespace, and the garbage collector then deletes the object.
    fn check_owners(&self, write: &Write) -> Result<(), CallError> {
        let uids = write.owner_uids();
        if uids.is_empty() {
            return Ok(());
        }
        let notes = self.notes.lock();
        let mut owners = notes.seen.values().flatten().filter(|object| uids.contains(&&*object.uid));
        match owners.find(|owner| !may_own(&owner.id, &write.id)) {
            Some(owner) => Err(Reason::Invalid.error(format!(
                "{} can't own {}, which is outside its namespace; apply it as a child, without the owner reference",
                owner.id, write.id,
            ))),
            None => Ok(()),
        }
    }

    pub(super) fn keep(&self, subject: &Subject) -> Result<(), CallError> {
        let mut notes = self.notes.lock();
        if !subject.declared.usage.children {
            Err(Reason::Forbidden.error(format!("the module did not declare children of the kind {}", subject.kind())))
        } else if notes.phase == Some(Phase::LetGo) {
            Err(Reason::Invalid.error("a key that lets go has no children"))
        } else {
            notes.kept.insert((subject.kind().unversioned(), subject.id.clone()));
            Ok(())
        }
    }

    fn make_child(&self, subject: &Subject, write: &mut Write, options: &WriteOptions) -> Result<(), CallError> {
        self.keep(subject)?;
        if options.unpinned || !options.subresource.is_empty() {
            return Err(
                Reason::Invalid.error("a child is applied pinned and whole; leave out unpinned and subresource")
            );
        }
        let primary = self.primary();
        if primary.is_none() && self.duty().controller.primary.is_some() {
            return Err(Reason::Conflict.error("the primary is gone"));
        }
        self.duty().stamp(primary.as_deref(), subject.kind(), &subject.id, &mut write.body)?;
        let selector = &subject.declared.usage.selector;
        if !selector.matches_labels(|name| write.body["metadata"]["labels"][name].as_str()) {
            return Err(Reason::Invalid.error(format!("the child's labels must match its kind's selector, {selector}")));
        }
        Ok(())
    }

    async fn create(&self, mut subject: Subject<'_>, write: &Write) -> Result<String, CallError> {
        let is_generated = subject.id.name.is_empty();
        if !is_generated && subject.declared.usage.is_watched() {
            self.watch_object(&subject);
        }
        let reply = self.send(write.request(None, false), write.fingerprint()).await?;
        if !write.subresource.is_empty() {
            return self.subresource_text(&subject, &reply);
        }
        let stored = parse(&reply, write)?;
        // Reviews and the like are answered, not stored.
        if stored.uid.is_empty() {
            return Ok(stored.json().to_owned());
        }
        subject.id = stored.id.clone();
        self.landed(&subject, write, &stored, true).await?;
        if is_generated && subject.declared.usage.is_watched() {
            self.watch_object(&subject);
            let has_changed = subject.declared.view.get(&subject.id).is_none_or(|now| now.version != stored.version);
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
    ) -> Result<Arc<Object>, CallError> {
        let mut current = self.current(subject, Extent::Whole).await?;
        for _ in 0..ATTEMPTS {
            let is_pinned = !terms.unpinned || terms.stated.version.is_some();
            let is_stale =
                !terms.unpinned && terms.stated.version.is_none() && self.is_stale(subject, current.as_deref());
            match &current {
                Some(current) if terms.stated.holds_for(current) => {
                    self.check_standing(subject, current, terms.child).await?;
                    let before = self.as_written(write, current).await?;
                    if self.can_skip(write, &before) {
                        self.job.core.stats.writes_skipped.inc();
                        if !is_stale {
                            self.saw(subject.kind(), &subject.id, Some(current.clone()));
                        }
                        self.notes.lock().handled(subject.kind(), [current].into_iter());
                        return Ok(before);
                    }
                }
                None if !is_stale && terms.stated.uid.is_none() && terms.stated.version.is_none() => {
                    self.check_create(subject, write)?;
                }
                _ => break,
            }
            if is_stale {
                break;
            }
            let error = match self.send(write.request(current.as_deref(), is_pinned), write.fingerprint()).await {
                Ok(reply) => {
                    let stored = parse(&reply, write)?;
                    let receipt = write.earned_receipt(current.as_deref(), &stored);
                    self.notes.lock().receipts.extend(receipt);
                    self.landed(subject, write, &stored, is_pinned || current.is_none()).await?;
                    return Ok(stored);
                }
                Err(error) => error,
            };
            current = self.moved_on(subject, current.as_deref(), error).await?;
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
        match subject.declared.view.get(&subject.id) {
            Some(cached) if cached.extent == Extent::Whole || extent == Extent::Metadata => Ok(Some(cached)),
            Some(cached) => match self.seen(&subject.place()).flatten() {
                Some(seen) if seen.extent == Extent::Whole && seen.version == cached.version => Ok(Some(seen)),
                _ => self.refresh(subject).await,
            },
            None if subject.declared.usage.selector.is_empty() => Ok(None),
            None => self.refresh(subject).await,
        }
    }

    /// Whether the pass saw the object in another state than `current`.
    pub(super) fn is_stale(&self, subject: &Subject, current: Option<&Object>) -> bool {
        self.seen(&subject.place()).is_some_and(|seen| match (seen, current) {
            (Some(seen), current) => current.is_none_or(|current| current.version != seen.version),
            // A read sees an object outside the selector as absent.
            (None, current) => current.is_some_and(|current| subject.declared.usage.selector.matches(current)),
        })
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
        if !write.operation.is_apply() || !write.subresource.is_empty() || self.is_primary(subject) {
            return Err(CallError::not_found(subject.kind(), &subject.id));
        }
        self.declared(subject.kind(), Verb::Create, "")
            .and_then(|_| self.permit(subject, Verb::Create, ""))
            .map_err(|error| error.reason.error(format!("this apply would create {}, but {error}", subject.id)))
    }

    async fn check_standing(
        &self,
        subject: &Subject<'_>,
        current: &Object,
        mode: Option<ChildMode>,
    ) -> Result<(), CallError> {
        let Some(mode) = mode else { return Ok(()) };
        match (self.duty().standing(self.primary().as_deref(), current), mode) {
            (Standing::Own, _) => Ok(()),
            (Standing::Reclaimable, _) | (Standing::Unowned, ChildMode::Adopt) => self.confirm_primary().await,
            _ => Err(Reason::NotOwned.error(format!(
                "{} {} already exists and is not this key's child, so it is left alone; delete or rename it",
                subject.kind().kind,
                subject.id,
            ))),
        }
    }

    /// Fails with a conflict unless the API server has the primary just as the pass saw it.
    async fn confirm_primary(&self) -> Result<(), CallError> {
        let Some(primary) = self.primary_subject()? else { return Ok(()) };
        let now = self.refresh(&primary).await?;
        let is_orphaning = now.as_ref().is_some_and(|now| now.has_finalizer("orphan"));
        if is_orphaning || self.is_stale(&primary, now.as_deref()) {
            return Err(CallError::conflict(primary.kind(), &primary.id));
        }
        Ok(())
    }

    /// What the write's body is compared with: the object, or its `Scale`.
    async fn as_written(&self, write: &Write, current: &Arc<Object>) -> Result<Arc<Object>, CallError> {
        if write.subresource != "scale" {
            return Ok(current.clone());
        }
        parse(&self.job.core.services.cluster.get(write.resource.object_path(&write.id, "scale")).await?, write)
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

    pub(super) async fn send(&self, request: Request, fingerprint: Fingerprint) -> Result<String, CallError> {
        let writes = {
            let mut notes = self.notes.lock();
            notes.writes += 1;
            notes.writes
        };
        if writes > UNPACED_WRITES {
            let wait = self.job.core.reporter.bulk_writes.lock().reserve(clock::now());
            tokio::time::sleep(wait).await;
        }
        self.job.core.stats.writes_sent.inc();
        let reply = self.job.gate.send(request).await?;
        self.notes.lock().sent.insert(fingerprint);
        Ok(reply)
    }

    /// Tells the caches, the ledger and the pass of a write's reply.
    async fn landed(
        &self,
        subject: &Subject<'_>,
        write: &Write,
        stored: &Arc<Object>,
        is_echo: bool,
    ) -> Result<(), CallError> {
        let services = &self.job.core.services;
        // Removing the last finalizer returns an object that may be gone, and a Scale is not the object at all.
        let is_whole_truth = !(stored.terminating && stored.finalizers.is_empty()) && write.subresource != "scale";
        let fact = if is_whole_truth {
            Fact::present(stored.clone())
        } else {
            services.cluster.look_up(&subject.resource, &subject.id).await?
        };
        services.caches.record_write(&subject.resource, &fact).await?;
        if is_echo {
            self.job.ledger.lock().echo(&self.job.key, subject.kind(), &subject.id, &stored.version);
        }
        if fact.object.as_ref().is_none_or(|object| object.version == stored.version) {
            self.saw(subject.kind(), &subject.id, fact.object);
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

fn parse(reply: &str, write: &Write) -> Result<Arc<Object>, CallError> {
    let kind = write.body_kind().unwrap_or_else(|| write.resource.kind.clone());
    Object::parse(reply, &kind, Extent::Whole).map(Arc::new).map_err(|error| malformed(&error))
}

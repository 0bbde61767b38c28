//! What sets a child apart from any other object that a key applies.

use oarlock_core::call::{CallError, ChildMode, Reason, WriteOptions};
use oarlock_core::child::{Kinship, may_own};
use oarlock_core::object::Object;
use oarlock_core::phase::Phase;
use oarlock_core::write::Write;

use super::{Pass, Subject};

impl Pass {
    /// The server accepts an owner in another namespace, and the garbage collector then deletes the object.
    pub(super) fn check_owners(&self, write: &Write) -> Result<(), CallError> {
        let uids = write.owner_uids();
        if uids.is_empty() {
            return Ok(());
        }
        let notes = self.notes.lock();
        let mut owners = notes.seen.objects().filter(|object| uids.contains(&&*object.uid));
        match owners.find(|owner| !may_own(&owner.id, &write.id)) {
            Some(owner) => Err(Reason::Invalid.error(format!(
                "{} can't own {}, which is outside its namespace; apply it as a child, without the owner reference",
                owner.id, write.id,
            ))),
            None => Ok(()),
        }
    }

    /// Spares a child from pruning.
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

    pub(super) fn make_child(
        &self,
        subject: &Subject,
        write: &mut Write,
        options: &WriteOptions,
    ) -> Result<(), CallError> {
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

    /// Whether the existing object `current` may be applied as this key's child.
    pub(super) async fn check_kinship(
        &self,
        subject: &Subject<'_>,
        current: &Object,
        mode: ChildMode,
    ) -> Result<(), CallError> {
        match (self.duty().kinship(self.primary().as_deref(), current), mode) {
            (Kinship::Own, _) => Ok(()),
            (Kinship::Reclaimable, _) | (Kinship::Unowned, ChildMode::Adopt) => self.confirm_primary().await,
            _ => Err(Reason::NotOwned.error(format!(
                "{} {} already exists and is not this key's child, so it is left alone; delete or rename it",
                subject.kind().kind,
                subject.id,
            ))),
        }
    }

    /// Fails with a conflict unless the API server has the primary just as the pass saw it.
    pub(super) async fn confirm_primary(&self) -> Result<(), CallError> {
        let Some(primary) = self.primary_subject()? else { return Ok(()) };
        let now = self.refresh(&primary).await?;
        let is_orphaning = now.as_ref().is_some_and(|now| now.has_finalizer("orphan"));
        if is_orphaning || self.is_stale(&primary, now.as_deref()) {
            return Err(CallError::conflict(primary.kind(), &primary.id));
        }
        Ok(())
    }
}

//! The host's own part of a reconcile: the finalizer, pruning, and withdrawing fields.
//!
//! These writes need grants like any other, and take the same path as the module's.

use std::sync::Arc;

use oarlock_core::call::{CallError, DeleteOptions};
use oarlock_core::child::Leftover;
use oarlock_core::filter::{Filter, Index};
use oarlock_core::grants::Verb;
use oarlock_core::names::Role;
use oarlock_core::object::{Extent, Manager, Object};
use oarlock_core::phase::Phase;
use oarlock_core::pin::Terms;
use oarlock_core::write::Operation;
use serde_json::{Value, json};

use super::permit::served;
use super::{Pass, Subject};
use crate::unit::program::Declared;

impl Pass {
    pub(super) fn primary_subject(&self) -> Result<Option<Subject<'_>>, CallError> {
        let subject = |declared| Ok(Subject { resource: served(declared)?, declared, id: self.job.key.id.clone() });
        self.job.program.primary_kind(self.duty()).map(subject).transpose()
    }

    /// The uid of the primary for which the key's children were made, if it has any.
    pub fn stamped_uid(&self) -> Option<Arc<str>> {
        self.leftovers().iter().find_map(|(_, child, _)| Some(child.stamp.as_ref()?.primary_uid()))
    }

    /// Before the module runs: reads the whole primary if only its metadata is cached, and adds the finalizer.
    pub async fn prepare(&self, phase: Phase) -> Result<(), CallError> {
        let (Some(subject), Some(cached)) = (self.primary_subject()?, self.primary()) else { return Ok(()) };
        if cached.extent == Extent::Metadata {
            let whole = self.refresh(&subject).await?;
            if self.is_stale(&subject, whole.as_deref()) {
                return Err(CallError::conflict(subject.kind(), &subject.id));
            }
            self.saw(subject.kind(), &subject.id, whole);
        }
        if phase == Phase::Apply && self.duty().controller.finalizer {
            self.set_finalizer(&subject, true).await?;
        }
        Ok(())
    }

    /// After the module has succeeded. The finalizer goes last, so that a crash before then loses nothing.
    pub async fn tidy(&self, phase: Phase) -> Result<(), CallError> {
        self.prune(phase).await?;
        let Some(subject) = self.primary_subject()?.filter(|_| phase != Phase::Apply) else { return Ok(()) };
        if let Some(primary) = self.primary().filter(|_| phase == Phase::LetGo) {
            self.withdraw(&subject, &primary, Role::Primary).await?;
        }
        self.set_finalizer(&subject, false).await
    }

    /// The stamped objects that this key has to answer for. Those outside its grants are left in place.
    fn leftovers(&self) -> Vec<(Declared<'_>, Arc<Object>, Leftover)> {
        let filter = Filter { index: Some((Index::Stamp, self.job.key.id.to_string())), ..Filter::default() };
        let mut found = Vec::new();
        for declared in self.job.program.child_kinds() {
            for child in self.overlaid_list(declared, &filter, declared.view.list(&filter)) {
                let leftover = self.duty().leftover(&child);
                let need = declared.usage.need(Verb::Delete, "");
                found.extend(
                    leftover
                        .filter(|_| self.granted(|access| access.allows(need, &child.id)))
                        .map(|it| (declared, child, it)),
                );
            }
        }
        found
    }

    async fn prune(&self, phase: Phase) -> Result<(), CallError> {
        // A cache that lags behind the child's can show a new primary as gone.
        let mut is_unconfirmed = phase == Phase::LetGo && self.primary().is_none();
        // The collector is about to set these free, and may not have come to them yet.
        let orphaning = self.primary().filter(|primary| primary.terminating && primary.has_finalizer("orphan"));
        let is_being_freed =
            |child: &Object| orphaning.iter().any(|primary| child.owners.iter().any(|owner| owner.uid == primary.uid));
        for (declared, child, leftover) in self.leftovers() {
            let subject = Subject { resource: served(declared)?, declared, id: child.id.clone() };
            if self.notes.lock().kept.contains(&(subject.kind().unversioned(), child.id.clone()))
                || is_being_freed(&child)
            {
                continue;
            }
            if std::mem::take(&mut is_unconfirmed) {
                self.confirm_primary().await?;
            }
            // Pins the write to the very state that was judged.
            self.saw(subject.kind(), &subject.id, Some(child.clone()));
            match leftover {
                Leftover::Delete => _ = self.delete_object(&subject, &DeleteOptions::default()).await?,
                Leftover::Withdraw => self.withdraw(&subject, &child, Role::Child).await?,
            }
        }
        Ok(())
    }

    /// An empty apply removes a manager's fields, and leaves those that another manager also owns. Fields that are no
    /// longer granted stay.
    async fn withdraw(&self, subject: &Subject<'_>, object: &Object, role: Role) -> Result<(), CallError> {
        let is_granted = |entry: &&Manager| self.permit(subject, Verb::Patch, &entry.subresource).is_ok();
        let entries: Vec<_> = self.duty().applied(role, object).filter(is_granted).collect();
        for entry in entries {
            self.own_write(
                subject,
                Operation::Apply { force: true },
                &entry.subresource,
                entry.manager.to_string(),
                json!({}),
            )
            .await?;
        }
        Ok(())
    }

    async fn set_finalizer(&self, subject: &Subject<'_>, wanted: bool) -> Result<(), CallError> {
        let Some(patch) = self.primary().and_then(|primary| self.duty().finalizer_patch(&primary, wanted)) else {
            return Ok(());
        };
        self.own_write(subject, Operation::MergePatch, "", self.duty().marks.manager(Role::Finalizer, None), patch)
            .await
    }

    async fn own_write(
        &self,
        subject: &Subject<'_>,
        operation: Operation,
        subresource: &str,
        manager: String,
        body: Value,
    ) -> Result<(), CallError> {
        self.permit(subject, operation.verb(), subresource)?;
        let mut write = subject.write(operation, subresource, manager, body);
        write.normalize()?;
        self.change(subject, &write, &Terms::default(), None).await.map(drop)
    }
}

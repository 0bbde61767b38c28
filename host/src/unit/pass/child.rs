//! What sets a child apart from any other object that a key applies.

use oarlock_core::call::CallError;
use oarlock_core::phase::Phase;

use super::{Pass, Subject};

impl Pass {
    /// Spares a child from pruning.
    pub(super) fn keep(&self, subject: &Subject) -> Result<(), CallError> {
        let mut notes = self.notes.lock();
        subject.declared.usage.check_children(notes.phase.unwrap_or(Phase::Apply))?;
        notes.kept.insert((subject.kind().unversioned(), subject.id.clone()));
        Ok(())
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

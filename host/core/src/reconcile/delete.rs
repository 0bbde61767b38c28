//! Deletes an object, unless it has changed since the reconcile saw it.

use super::Backend;
use super::conflicts::Conflicts;
use super::context::{Context, Subject};
use super::send::{MAX_ATTEMPTS, Sender};
use super::write_log::WriteLog;
use crate::base::fingerprint::Checksum;
use crate::object::Extent;
use crate::object::error::CallError;
use crate::plugin::grants::Verb;
use crate::reconcile::trace::{Action, StepResult};
use crate::write::Request;
use crate::write::deletion::{DeleteOptions, Deletion};
use crate::write::pin::Staleness;

pub(super) struct Deleted {
    pub state: Deletion,
    /// False if the object was gone or terminating already.
    pub was_sent: bool,
}

/// Deletes an object, for the module or for pruning.
pub(super) struct Deleter<'a, B> {
    pub cx: &'a Context<B>,
    pub sender: Sender<'a, B>,
    pub log: &'a WriteLog,
    pub conflicts: &'a Conflicts,
}

impl<B: Backend> Deleter<'_, B> {
    pub(super) async fn delete_object(
        &self,
        subject: &Subject<'_>,
        options: &DeleteOptions,
    ) -> Result<Deleted, CallError> {
        self.cx.backend.admit(subject.kind(), Verb::Delete)?;
        let preconditions = options.preconditions();
        let mut current = self.sender.current(subject, Extent::Metadata).await?;
        for _ in 0..MAX_ATTEMPTS {
            let staleness = self.cx.staleness(subject, &preconditions, current.as_deref());
            let object = match current {
                Some(other) if staleness == Staleness::Wrong => {
                    return Err(self.conflicts.wrong_object(self.cx, subject, Some(&other)));
                }
                // A shorter grace period is the one thing that a second delete can still change.
                Some(object) if !object.terminating || options.grace_period_seconds.is_some() => object,
                rest => {
                    self.cx.backend.skipped_write();
                    self.cx.note(subject.step(Action::Delete, "", StepResult::Skipped));
                    return Ok(Deleted {
                        state: rest.map_or(Deletion::Gone, |_| Deletion::Terminating),
                        was_sent: false,
                    });
                }
            };
            if staleness == Staleness::Stale {
                break;
            }
            let request = Request::delete(&subject.resource, &object, preconditions.is_pinned(), options);
            if options.dry_run {
                self.cx.backend.try_out(request).await?;
                return Ok(Deleted { state: Deletion::Terminating, was_sent: false });
            }
            let checksum = Checksum::of([request.method, &request.path]);
            if let Err(error) = self.cx.backend.delete(&subject.resource, &object, request).await {
                current = self.sender.changed_state(subject, Some(&object), error).await?;
                continue;
            }
            self.log.note_sent(checksum);
            self.cx.note(subject.step(Action::Delete, "", StepResult::Sent));
            // The reply may be a Status with no version, or an object that is already gone.
            let remains = self.cx.backend.get_after_write(&subject.resource, &subject.id).await?;
            let remains = remains.filter(|now| now.uid == object.uid);
            self.cx.saw(subject.kind(), &subject.id, remains.clone());
            return Ok(Deleted { state: remains.map_or(Deletion::Gone, |_| Deletion::Terminating), was_sent: true });
        }
        Err(CallError::conflict(subject.kind(), &subject.id))
    }
}

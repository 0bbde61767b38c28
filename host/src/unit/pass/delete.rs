//! Deletes.

use oarlock_core::call::{CallError, DeleteOptions, Deletion};
use oarlock_core::history::{Action, Fate};
use oarlock_core::object::Extent;
use oarlock_core::pin::Footing;
use oarlock_core::write::Request;

use super::write::ATTEMPTS;
use super::{Pass, Subject};

impl Pass {
    pub(super) async fn delete_object(
        &self,
        subject: &Subject<'_>,
        options: &DeleteOptions,
    ) -> Result<Deletion, CallError> {
        let terms = options.terms();
        let mut current = self.current(subject, Extent::Metadata).await?;
        for _ in 0..ATTEMPTS {
            let footing = self.footing(subject, &terms, current.as_deref());
            let object = match current {
                Some(_) if footing == Footing::Wrong => {
                    return Err(CallError::other_object(subject.kind(), &subject.id));
                }
                // A shorter grace period is the one thing that a second delete can still change.
                Some(object) if !object.terminating || options.grace_period_seconds.is_some() => object,
                rest => {
                    self.job.core.stats.writes_skipped.inc();
                    self.note(subject.step(Action::Delete, "", Fate::Skipped));
                    return Ok(rest.map_or(Deletion::Gone, |_| Deletion::Terminating));
                }
            };
            if footing == Footing::Stale {
                break;
            }
            let request = Request::delete(&subject.resource, &object, terms.is_pinned(), options);
            if let Err(error) = self.send_delete(subject, &object, request).await {
                current = self.moved_on(subject, Some(&object), error).await?;
                continue;
            }
            self.note(subject.step(Action::Delete, "", Fate::Sent));
            // The reply may be a Status with no version, or an object that is already gone.
            let remains = self.look_after_write(subject).await?.filter(|now| now.uid == object.uid);
            self.saw(subject.kind(), &subject.id, remains.clone());
            return Ok(remains.map_or(Deletion::Gone, |_| Deletion::Terminating));
        }
        Err(CallError::conflict(subject.kind(), &subject.id))
    }
}

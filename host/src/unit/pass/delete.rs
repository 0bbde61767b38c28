//! Deletes.

use oarlock_core::call::{CallError, DeleteOptions, Deletion};
use oarlock_core::names::Fingerprint;
use oarlock_core::object::Extent;
use oarlock_core::write::{Precondition, Request};

use super::write::ATTEMPTS;
use super::{Pass, Subject};

impl Pass {
    pub(super) async fn delete_object(
        &self,
        subject: &Subject<'_>,
        options: &DeleteOptions,
    ) -> Result<Deletion, CallError> {
        let services = &self.job.core.services;
        let stated = Precondition { uid: options.uid.clone(), version: options.resource_version.clone() };
        let mut current = self.current(subject, Extent::Metadata).await?;
        for _ in 0..ATTEMPTS {
            let object = match current {
                Some(object) if !stated.holds_for(&object) => break,
                // A shorter grace period is the one thing that a second delete can still change.
                Some(object) if !object.terminating || options.grace_period_seconds.is_some() => object,
                rest => {
                    self.job.core.stats.writes_skipped.inc();
                    return Ok(rest.map_or(Deletion::Gone, |_| Deletion::Terminating));
                }
            };
            if !options.unpinned && stated.version.is_none() && self.is_stale(subject, Some(&object)) {
                break;
            }
            let request = Request::delete(&subject.resource, &object, options);
            let fingerprint = Fingerprint::of([request.method, &request.path]);
            if let Err(error) = self.send(request, fingerprint).await {
                current = self.moved_on(subject, Some(&object), error).await?;
                continue;
            }
            // The reply may be a Status with no version, or an object that is already gone.
            let fact = services.cluster.look_up(&subject.resource, &subject.id).await?;
            services.caches.record_write(&subject.resource, &fact).await?;
            let remains = fact.object.filter(|now| now.uid == object.uid);
            self.saw(subject.kind(), &subject.id, remains.clone());
            return Ok(remains.map_or(Deletion::Gone, |_| Deletion::Terminating));
        }
        Err(CallError::conflict(subject.kind(), &subject.id))
    }
}

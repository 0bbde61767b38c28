//! What the API server's replies to one reconcile say of why it failed.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

use oarlock_core::object::error::{CallError, Reason};
use oarlock_core::reconcile::ReconcileError;
use oarlock_core::rollout::Failure;

#[derive(Default)]
pub struct Replies {
    /// The requests that the server could not serve, or has not answered.
    unserved: AtomicU32,
    was_refused: AtomicBool,
    changed_objects: AtomicBool,
}

impl Replies {
    pub async fn note<T>(&self, request: impl Future<Output = Result<T, CallError>>) -> Result<T, CallError> {
        self.unserved.fetch_add(1, Relaxed);
        let reply = request.await;
        let error = reply.as_ref().err();
        // That is how the server refuses an apply which does not fit the schema.
        let is_misfit = error.is_some_and(|error| error.code == 500 && error.details.is_none());
        let reason = error.map(|error| if is_misfit { Reason::Invalid } else { error.reason });
        self.unserved.fetch_sub((reason != Some(Reason::Unavailable)).into(), Relaxed);
        self.was_refused.fetch_or(matches!(reason, Some(Reason::Invalid | Reason::Forbidden)), Relaxed);
        reply
    }

    pub fn note_change(&self) {
        self.changed_objects.store(true, Relaxed);
    }

    pub fn changed_objects(&self) -> bool {
        self.changed_objects.load(Relaxed)
    }

    pub fn classify(&self, error: &ReconcileError) -> Failure {
        match error {
            _ if self.unserved.load(Relaxed) > 0 => Failure::Outage,
            ReconcileError::Fault { .. } => Failure::Fault,
            ReconcileError::Retry(_) if !self.was_refused.load(Relaxed) => Failure::Error,
            _ => Failure::Final,
        }
    }
}

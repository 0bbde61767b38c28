//! What the API server's replies to one reconcile say of why it failed.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use oarlock_core::Moment;
use oarlock_core::object::error::{CallError, Reason};
use oarlock_core::reconcile::ReconcileError;
use oarlock_core::rollout::Failure;

use crate::base::clock;

/// A request that a timeout cuts off sooner than this was not what took the time.
const OVERDUE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Replies {
    /// The server could not serve a request, or did not answer.
    met_outage: AtomicBool,
    was_refused: AtomicBool,
    changed_objects: AtomicBool,
}

/// A request that has no reply yet.
struct Unanswered<'a>(&'a Replies, Moment);

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        self.0.met_outage.fetch_or(clock::now() > self.1 + OVERDUE, Relaxed);
    }
}

impl Replies {
    pub async fn note<T>(&self, request: impl Future<Output = Result<T, CallError>>) -> Result<T, CallError> {
        let unanswered = Unanswered(self, clock::now());
        let reply = request.await;
        std::mem::forget(unanswered);
        let reason = reply.as_ref().err().map(|error| error.reason);
        self.met_outage.fetch_or(reason == Some(Reason::Unavailable), Relaxed);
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
            _ if self.met_outage.load(Relaxed) => Failure::Outage,
            ReconcileError::Fault { .. } => Failure::Fault,
            ReconcileError::Retry(_) if !self.was_refused.load(Relaxed) => Failure::Error,
            _ => Failure::Final,
        }
    }
}

//! The write gate. Every write of a unit, Events and all that a module sends outside included, goes through [`Gate::admit`].

use std::sync::Arc;
use std::time::Duration;

use oarlock_core::object::error::{CallError, Reason};
use oarlock_core::write::Request;
use tokio::sync::{Semaphore, oneshot};

use crate::cluster::{Cluster, Retries};
use crate::leader::Term;

/// The most writes that one unit has in flight. This includes those of reconciles that have timed out.
const MAX_WRITES: usize = 32;
/// Events and what goes outside are counted apart, so that neither a burst nor a slow endpoint holds up writes.
const MAX_EVENTS: usize = 4;
const MAX_EXCHANGES: usize = 32;
/// How long a write that got no answer delays the release of the Lease, because the server may still store it.
const LOST_WRITE_GRACE: Duration = Duration::from_secs(1);
const CLOSED: &str = "this host no longer leads the unit";

#[derive(Clone)]
pub struct Gate {
    pub term: Arc<Term>,
    cluster: Cluster,
    writes: Arc<Semaphore>,
    events: Arc<Semaphore>,
    exchanges: Arc<Semaphore>,
}

impl Gate {
    pub fn new(term: Arc<Term>, cluster: Cluster) -> Self {
        let [writes, events, exchanges] =
            [MAX_WRITES, MAX_EVENTS, MAX_EXCHANGES].map(|permits| Arc::new(Semaphore::new(permits)));
        Self { term, cluster, writes, events, exchanges }
    }

    /// Sends a write to the API server, and returns the reply's body and warnings.
    pub async fn send(&self, request: Request) -> Result<(String, Vec<String>), CallError> {
        self.write(&self.writes, request).await
    }

    pub async fn send_event(&self, request: Request) -> Result<(), CallError> {
        self.write(&self.events, request).await.map(drop)
    }

    /// Starts a module's request, connection, send or command if this host still leads.
    pub async fn pass<T: Send + 'static>(
        &self,
        exchange: impl Future<Output = T> + Send + 'static,
        may_still_land: fn(&T) -> bool,
    ) -> Result<T, CallError> {
        self.admit(&self.exchanges, exchange, may_still_land).await
    }

    /// Each try is admitted anew, and the wait between two holds neither a permit nor the Lease.
    async fn write(&self, permits: &Arc<Semaphore>, request: Request) -> Result<(String, Vec<String>), CallError> {
        let may_still_land =
            |reply: &Result<_, CallError>| reply.as_ref().is_err_and(|error| [0, 504].contains(&error.code));
        let mut retries = Retries::default();
        loop {
            self.cluster.log_in().await;
            let (cluster, request) = (self.cluster.clone(), request.clone());
            match self.admit(permits, async move { cluster.send_with_warnings(request).await }, may_still_land).await? {
                Err(error) if retries.wait_to_write(&error).await => {}
                reply => return reply,
            }
        }
    }

    /// Starts `write` if this host still leads.
    ///
    /// It then runs to its end even if nobody waits for it, and the Lease is not released before.
    async fn admit<T: Send + 'static>(
        &self,
        permits: &Arc<Semaphore>,
        write: impl Future<Output = T> + Send + 'static,
        may_still_land: fn(&T) -> bool,
    ) -> Result<T, CallError> {
        let (permit, term) = (permits.clone().acquire_owned().await, self.term.clone());
        let (answer, answered) = oneshot::channel();
        self.cluster.runtime().spawn(async move {
            let Some(_under_way) = term.admit() else { return };
            let reply = write.await;
            let is_unresolved = may_still_land(&reply);
            drop(permit);
            _ = answer.send(reply);
            if is_unresolved {
                tokio::time::sleep(LOST_WRITE_GRACE).await;
            }
        });
        answered.await.map_err(|_| Reason::Unavailable.error(CLOSED))
    }
}

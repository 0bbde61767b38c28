//! The write gate. Every write of a unit, Events and HTTP included, goes through [`Gate::pass`].

use std::sync::Arc;
use std::time::Duration;

use oarlock_core::call::{CallError, Reason};
use oarlock_core::write::Request;
use tokio::sync::{Semaphore, oneshot};

use crate::cluster::Cluster;
use crate::leader::Term;

/// The most writes of one unit that are under way, those of reconciles that have timed out included.
const AT_ONCE: usize = 32;
/// How long a write whose connection broke still counts as under way.
const DOUBT: Duration = Duration::from_secs(1);
const CLOSED: &str = "this host no longer leads the unit";

#[derive(Clone)]
pub struct Gate {
    pub term: Arc<Term>,
    cluster: Cluster,
    turns: Arc<Semaphore>,
}

impl Gate {
    pub fn new(term: Arc<Term>, cluster: Cluster) -> Self {
        Self { term, cluster, turns: Arc::new(Semaphore::new(AT_ONCE)) }
    }

    /// Sends a write to the API server once.
    pub async fn send(&self, request: Request) -> Result<String, CallError> {
        let cluster = self.cluster.clone();
        let is_in_doubt =
            |reply: &Result<_, CallError>| reply.as_ref().is_err_and(|error| [0, 504].contains(&error.code));
        self.pass(async move { cluster.send(request).await }, is_in_doubt).await?
    }

    /// Starts `write` if this host still leads.
    ///
    /// It then runs to its end even if nobody waits for it, and the Lease is not released before.
    pub async fn pass<T: Send + 'static>(
        &self,
        write: impl Future<Output = T> + Send + 'static,
        is_in_doubt: fn(&T) -> bool,
    ) -> Result<T, CallError> {
        let (turn, term) = (self.turns.clone().acquire_owned().await, self.term.clone());
        let (answer, answered) = oneshot::channel();
        self.cluster.home().spawn(async move {
            let Some(_under_way) = term.admit() else { return };
            let reply = write.await;
            let lingers = is_in_doubt(&reply);
            drop(turn);
            _ = answer.send(reply);
            if lingers {
                tokio::time::sleep(DOUBT).await;
            }
        });
        answered.await.map_err(|_| Reason::Unavailable.error(CLOSED))
    }
}

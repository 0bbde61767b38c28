//! The write gate. Every write of a unit, Events included, goes through [`Gate::send`].

use std::sync::Arc;
use std::time::Duration;

use oarlock_core::call::{CallError, Reason};
use oarlock_core::rate::Rate;
use oarlock_core::write::Request;
use parking_lot::Mutex;

use crate::clock;
use crate::cluster::Cluster;
use crate::leader::Term;

const PACE: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub struct Gate {
    pub term: Arc<Term>,
    cluster: Cluster,
    pace: Arc<Mutex<Rate>>,
}

impl Gate {
    pub fn new(term: Arc<Term>, cluster: Cluster) -> Self {
        Self { term, cluster, pace: Arc::new(Mutex::new(Rate::new(1, PACE))) }
    }

    /// Waits for a turn among the unit's reconciles that write in bulk.
    pub async fn pace(&self) {
        let wait = self.pace.lock().reserve(clock::now());
        tokio::time::sleep(wait).await;
    }

    /// Sends a write once, if this host still leads.
    ///
    /// The write runs to its end even if nobody waits for it, so the term knows when none can land any more.
    pub fn send(&self, request: Request) -> impl Future<Output = Result<String, CallError>> + use<> {
        let closed = || Reason::Unavailable.error("this host no longer leads the unit");
        let Self { term, cluster, .. } = self.clone();
        let write = self.cluster.home().spawn(async move {
            let _under_way = term.admit().ok_or_else(closed)?;
            cluster.send(request).await
        });
        async move { write.await.map_err(|_| closed())? }
    }
}

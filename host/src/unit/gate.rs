//! The write gate. Every write of a unit, Events included, goes through [`Gate::send`].

use std::sync::Arc;

use oarlock_core::call::{CallError, Reason};
use oarlock_core::write::Request;

use crate::cluster::Cluster;
use crate::leader::Term;

#[derive(Clone)]
pub struct Gate {
    pub term: Arc<Term>,
    cluster: Cluster,
}

impl Gate {
    pub fn new(term: Arc<Term>, cluster: Cluster) -> Self {
        Self { term, cluster }
    }

    /// Sends a write once, if this host still leads.
    ///
    /// The write runs to its end even if nobody waits for it, so the term knows when none can land any more.
    pub fn send(&self, request: Request) -> impl Future<Output = Result<String, CallError>> + use<> {
        let closed = || Reason::Unavailable.error("this host no longer leads the unit");
        let Self { term, cluster } = self.clone();
        let write = self.cluster.home().spawn(async move {
            let _under_way = term.admit().ok_or_else(closed)?;
            cluster.send(request).await
        });
        async move { write.await.map_err(|_| closed())? }
    }
}

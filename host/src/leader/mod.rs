//! Elections: one Lease for each unit or shard, and one for each replica.
//!
//! They run on their own thread and connections, so that no load from plugins can delay a renewal.

mod announcer;
mod balancer;
mod elector;
#[cfg(test)]
mod elector_tests;
mod lease;
mod lease_view;
mod native_lease;
mod questions;
mod replica_lease;
mod replicas;
mod term;
mod unit_leases;

use std::sync::Arc;
use std::time::Duration;

pub use lease::{Installed, Lease, leases_in, leases_of};
pub use lease_view::LeaseView;
use native_lease::NativeElections;
use oarlock_core::election::Timings;
use oarlock_core::election::claims::Claims;
use oarlock_core::election::shards::{ShardId, Sharding};
use oarlock_core::object::names::Namespace;
use oarlock_core::plugin::manifest::NativeLease;
pub use replica_lease::replica_leases_in;
pub use replicas::Replicas;
pub use term::Term;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tracing::Instrument as _;

use crate::base::tasks::{Task, Tasks};
use crate::cache::Caches;
use crate::cluster::Cluster;

pub struct Elections {
    cluster: Cluster,
    tasks: Tasks,
    pub identity: String,
    pub namespace: Namespace,
    pub timings: Timings,
    pub lease_view: Arc<LeaseView>,
    pub replicas: Arc<Replicas>,
    /// The Lease that this replica is to give to another.
    pub handover: watch::Sender<Option<ShardId>>,
    successors: balancer::Successors,
    native: NativeElections,
}

/// The terms on which a unit tries to lead.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Campaign {
    pub claims: Claims,
    pub native_lease: Option<NativeLease>,
    pub sharding: Sharding,
    /// The unit runs another version or split than this replica has, so it takes the Lease only if that is free.
    pub has_other_version: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Candidacy {
    Abstain,
    Campaign(Campaign),
    Leave(StopReason),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopReason {
    /// The host is stopping. The Lease keeps its claims, for the next start.
    ForNow,
    /// The unit was removed, so its Lease no longer claims any class.
    ForGood,
}

/// The state of a unit's election on this host.
#[derive(Clone, Default, PartialEq)]
pub struct ElectionState {
    pub term: Option<Arc<Term>>,
    /// The claims that no other plugin contests in this term.
    pub uncontested: Claims,
    /// Whether the term has its barrier. Its change is what tells the unit.
    pub is_exclusive: bool,
    /// Why another plugin keeps this unit from running.
    pub refusal: Option<String>,
    /// Why the Lease can't be read or written.
    pub problem: Option<String>,
    /// The native operator's Lease under which the term began.
    pub native_lease: Option<NativeLease>,
}

/// One unit's part in its election.
pub struct Candidate {
    candidacy: watch::Sender<Candidacy>,
    pub state: watch::Receiver<ElectionState>,
    elector: Task,
}

impl Elections {
    /// The elections run on the runtime of `cluster`, which should be a client that nothing else uses.
    pub fn new(
        cluster: &Cluster,
        tasks: Tasks,
        namespace: Namespace,
        timings: Timings,
        watch_timeout: Duration,
    ) -> Arc<Self> {
        let _runtime = cluster.runtime().enter();
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let identity = format!("{host}_{:016x}", fastrand::u64(..));
        let caches = Caches::new(cluster.clone(), tasks.clone(), watch_timeout);
        let (lease_view, replicas) =
            (LeaseView::start(&caches, &namespace), Replicas::start(&caches, &namespace, &identity));
        let (cluster, handover) = (cluster.clone(), watch::Sender::new(None));
        let (successors, native) = (balancer::Successors::new(&lease_view, &replicas), NativeElections::default());
        Arc::new(Self {
            cluster,
            tasks,
            identity,
            namespace,
            timings,
            lease_view,
            replicas,
            handover,
            successors,
            native,
        })
    }

    /// Joins the other replicas, and shares the Leases with those that have been ready for `balance_delay`. The task ends
    /// once it has told them of the `shutdown`.
    pub fn join(self: &Arc<Self>, balance_delay: Duration, shutdown: CancellationToken) -> Task {
        let (_runtime, elections) = (self.cluster.runtime().enter(), self.clone());
        self.tasks.spawn("replicas", async move {
            tokio::select! {
                () = announcer::run(elections.clone(), shutdown) => {}
                () = balancer::run(elections, balance_delay) => {}
            }
        })
    }

    /// The candidate does nothing until [`Candidate::campaign`] is called.
    pub fn candidate(self: &Arc<Self>, shard: &ShardId) -> Candidate {
        let (candidacy, candidacies) = watch::channel(Candidacy::Abstain);
        let (publisher, state) = watch::channel(ElectionState::default());
        let _runtime = self.cluster.runtime().enter();
        let elector = elector::run(self.clone(), shard.clone(), candidacies, publisher).in_current_span();
        Candidate { candidacy, state, elector: self.tasks.spawn("election", elector) }
    }
}

impl Candidate {
    /// Tries to take and keep the Lease. With `None`, it stops trying and releases the Lease.
    pub fn campaign(&self, campaign: Option<Campaign>) {
        let candidacy = campaign.map_or(Candidacy::Abstain, Candidacy::Campaign);
        self.candidacy.send_if_modified(|current| std::mem::replace(current, candidacy.clone()) != candidacy);
    }

    /// Ends the term at once. The returned task waits for its writes and releases the Lease.
    pub fn leave(self, reason: StopReason) -> Task {
        if let Some(term) = &self.state.borrow().term {
            term.end();
        }
        self.candidacy.send_replace(Candidacy::Leave(reason));
        self.elector
    }
}

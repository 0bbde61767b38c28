//! Elections: one Lease per unit.
//!
//! They run on their own thread and connections, so that no load from plugins can delay a renewal.

mod board;
mod elector;
mod lease;
mod term;

use std::sync::Arc;
use std::time::Duration;

use oarlock_core::claims::Claims;
use oarlock_core::election::Timings;
use oarlock_core::names::{Namespace, UnitId};
use tokio::sync::watch;
use tracing::Instrument as _;

pub use board::Board;
pub use lease::{Installed, Lease, leases_in, leases_of};
pub use term::Term;

use crate::cache::Caches;
use crate::cluster::Cluster;
use crate::tasks::{Task, Tasks};

pub struct Elections {
    cluster: Cluster,
    tasks: Tasks,
    pub identity: String,
    pub namespace: Namespace,
    pub timings: Timings,
    pub board: Arc<Board>,
}

/// What a unit wants of its election.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Wish {
    Abstain,
    Stand(Claims),
    Leave(Leaving),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leaving {
    /// The host is stopping. The Lease keeps its claims, for the next start.
    ForNow,
    /// The unit was removed, so its Lease no longer claims any class.
    ForGood,
}

/// How a unit's election stands.
#[derive(Clone, Default, PartialEq)]
pub struct Standing {
    pub term: Option<Arc<Term>>,
    /// The claims that no other plugin contests in this term.
    pub cleared: Claims,
    /// Why another plugin keeps this unit from running.
    pub refusal: Option<String>,
    /// Why the Lease can't be read or written.
    pub problem: Option<String>,
}

/// One unit's part in its election.
pub struct Candidate {
    wish: watch::Sender<Wish>,
    pub standing: watch::Receiver<Standing>,
    elector: Task,
}

impl Elections {
    /// `cluster` is used for nothing else, and its runtime runs the elections.
    pub fn new(
        cluster: &Cluster,
        tasks: Tasks,
        namespace: Namespace,
        timings: Timings,
        watch_timeout: Duration,
    ) -> Arc<Self> {
        let _runtime = cluster.home().enter();
        let board = Board::start(&Caches::new(cluster.clone(), tasks.clone(), watch_timeout), &namespace);
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let identity = format!("{host}_{:016x}", fastrand::u64(..));
        Arc::new(Self { cluster: cluster.clone(), tasks, identity, namespace, timings, board })
    }

    /// The candidate waits until it is told to stand.
    pub fn candidate(self: &Arc<Self>, unit: &UnitId) -> Candidate {
        let (wish, wishes) = watch::channel(Wish::Abstain);
        let (publish, standing) = watch::channel(Standing::default());
        let _runtime = self.cluster.home().enter();
        let elector = elector::run(self.clone(), unit.clone(), wishes, publish).in_current_span();
        Candidate { wish, standing, elector: self.tasks.spawn("election", elector) }
    }
}

impl Candidate {
    /// With none, it stands down.
    pub fn stand(&self, claims: Option<&Claims>) {
        let wish = claims.cloned().map_or(Wish::Abstain, Wish::Stand);
        self.wish.send_if_modified(|current| std::mem::replace(current, wish.clone()) != wish);
    }

    /// Ends the term at once. The returned task waits for its writes and releases the Lease.
    pub fn leave(self, leaving: Leaving) -> Task {
        if let Some(term) = &self.standing.borrow().term {
            term.end();
        }
        self.wish.send_replace(Wish::Leave(leaving));
        self.elector
    }
}

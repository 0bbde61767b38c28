//! Keeps this replica's own Lease: takes a free one, renews it with what there is to announce, and releases it.

use std::sync::Arc;
use std::time::Duration;

use oarlock_core::Moment;
use oarlock_core::base::text::printable;
use oarlock_core::election::LeaseRecord;
use oarlock_core::object::Id;
use oarlock_core::object::error::{CallError, Reason};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::replica_lease::{self, Announcement};
use super::{Elections, lease};
use crate::base::clock;
use crate::cache::Condition;

/// After a race for a Lease, and until its namespace exists.
const RETRY_SOON: Duration = Duration::from_millis(250);
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);

struct Announcer<'a> {
    elections: &'a Elections,
    /// The Lease that this replica holds, as it last saw it.
    held: Option<(Id, LeaseRecord)>,
    /// What it last tried to announce, and when that is due again.
    last: Option<(Announcement, Moment)>,
    /// The watch may be slow to show that another replica has been quicker to take this Lease.
    taken: Option<Id>,
    problem: Option<String>,
}

/// Runs until `shutdown`.
pub(super) async fn run(elections: Arc<Elections>, shutdown: CancellationToken) {
    let mut announcer = Announcer { elections: &elections, held: None, last: None, taken: None, problem: None };
    let mut changes = elections.replicas.changes();
    while !shutdown.is_cancelled() {
        let due = announcer.step().await;
        tokio::select! {
            () = shutdown.cancelled() => {}
            () = changes.next() => {}
            () = clock::sleep_until(Some(due)) => {}
        }
    }
    if let Some((id, record)) = &announcer.held {
        _ = timeout(RELEASE_TIMEOUT, elections.cluster.send(replica_lease::release(id, record))).await;
    }
}

impl Announcer<'_> {
    /// Returns when to call it again.
    async fn step(&mut self) -> Moment {
        let Elections { replicas, timings, .. } = self.elections;
        let (announcement, now) = (replicas.announcement(), clock::now());
        if self.held.is_none() && !replicas.condition().is_readable() {
            if let Condition::Failing(why) = replicas.condition() {
                tracing::debug!("can't watch the replicas: {}", printable(&why));
            }
            return now + timings.retry;
        }
        match &self.last {
            Some((last, due)) if now < *due && (*last == announcement || self.problem.is_some()) => return *due,
            _ => {}
        }
        let written = timeout(timings.retry, self.write(&announcement)).await;
        let (problem, pause) = match written.unwrap_or(Err(Reason::Unavailable.error("no answer in time"))) {
            Ok(true) => (None, timings.lease / 3),
            Ok(false) => (None, RETRY_SOON),
            Err(error) => (Some(error.message), timings.retry),
        };
        if let Some(problem) = problem.as_ref().filter(|_| self.problem.is_none()) {
            tracing::warn!("can't tell other replicas of this one, so it is given no Leases: {}", printable(problem));
        }
        (self.problem, self.last) = (problem, Some((announcement, now + pause)));
        if self.problem.is_none() {
            self.release_abandoned().await;
        }
        now + pause
    }

    /// Frees the Lease of a replica that has crashed. Otherwise each new replica would take that one for alive until it
    /// had watched the Lease expire, and would leave Leases to it.
    async fn release_abandoned(&self) {
        let Elections { replicas, cluster, namespace, timings, .. } = self.elections;
        let release = replicas
            .state()
            .leases
            .iter()
            .find(|(_, seen)| seen.is_abandoned())
            .map(|(name, seen)| replica_lease::release(&Id::new(namespace.as_str(), name), &seen.lease.record));
        if let Some(release) = release {
            _ = timeout(timings.retry / 2, cluster.send(release)).await;
        }
    }

    /// Returns false if it is worth another try soon.
    async fn write(&mut self, announcement: &Announcement) -> Result<bool, CallError> {
        let Elections { cluster, identity, timings, .. } = self.elections;
        let (id, current) = self.held.clone().map_or_else(|| self.free_lease(), |(id, record)| (id, Some(record)));
        match cluster.send(replica_lease::hold(&id, current.as_ref(), (identity, timings.lease), announcement)).await {
            Ok(reply) => {
                (self.held, self.taken) = (Some((id, lease::parse(&reply)?.record)), None);
                Ok(true)
            }
            // The first election makes the namespace.
            Err(error) if error.reason == Reason::NotFound && current.is_none() => Ok(false),
            Err(error) if [404, 409].contains(&error.code) => {
                let own = lease::get(cluster, &id).await?.filter(|lease| lease.record.holder == *identity);
                self.taken = own.is_none().then(|| id.clone());
                self.held = own.map(|lease| (id, lease.record));
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    /// With its state, if it exists.
    fn free_lease(&self) -> (Id, Option<LeaseRecord>) {
        let Elections { replicas, identity, namespace, .. } = self.elections;
        let (state, mut number) = (replicas.state(), 0);
        loop {
            let id = Id::new(namespace.as_str(), &replica_lease::name(number));
            let seen = state.leases.get(&id.name);
            let is_free = seen.is_none_or(|seen| !seen.is_held() || seen.lease.record.holder == *identity);
            if is_free && self.taken.as_ref() != Some(&id) {
                return (id, seen.map(|seen| seen.lease.record.clone()));
            }
            number += 1;
        }
    }
}

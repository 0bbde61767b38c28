//! Spreads the Leases over the replicas. The decisions are in `oarlock_core`; this gathers their input and paces them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use oarlock_core::Moment;
use oarlock_core::election::balance::{Placement, Placements, next_handover, successors};
use oarlock_core::election::shards::ShardId;
use parking_lot::Mutex;

use super::lease_view::{Holding, LeaseChanges};
use super::replica_lease::short_name;
use super::replicas::Replica;
use super::{Elections, LeaseView, Replicas};
use crate::base::clock;

/// The Leases and the replicas at one moment.
struct Survey<'a> {
    identity: &'a str,
    /// With their short names.
    own: BTreeMap<ShardId, String>,
    taken: BTreeSet<ShardId>,
    others: BTreeMap<String, Replica>,
    holdings: BTreeMap<ShardId, Holding>,
}

impl<'a> Survey<'a> {
    /// None while there is no other replica.
    fn of(elections: &'a Elections) -> Option<Self> {
        let mut others = Some(elections.replicas.others()).filter(|others| !others.is_empty())?;
        let (holdings, expired) = elections.lease_view.holdings();
        // A replica's own Lease can outlast those of its units by a moment.
        others.retain(|identity, _| !expired.contains(identity));
        let state = elections.replicas.state();
        let (own, taken) = (state.candidacies.clone(), state.taken.clone());
        Some(Self { identity: &elections.identity, own, taken, others, holdings })
    }

    /// With `expects_all`, every replica counts as a candidate for every free Lease.
    fn placements(&self, expects_all: bool) -> Placements<'_> {
        let placement = |id| {
            let (name, holding) = (self.own.get(id).cloned().unwrap_or_else(|| short_name(id)), self.holdings.get(id));
            let is_candidate = |seen: &Replica| expects_all || seen.lease.announcement.candidacies.contains(&name);
            let others = self.others.iter().filter(|(_, seen)| is_candidate(seen)).map(|(identity, _)| &**identity);
            let candidates = others.chain(self.own.contains_key(id).then_some(self.identity)).collect();
            // Otherwise it would take more than its part while its first writes are under way.
            let holder = holding.map(|it| &*it.holder).or(self.taken.contains(id).then_some(self.identity));
            let is_movable = holding.is_some_and(|it| it.is_movable);
            (id, Placement { holder, candidates, is_movable })
        };
        self.own.keys().chain(self.holdings.keys()).map(placement).collect()
    }
}

/// Works out who is to take the free Leases, once for all elections that ask until something changes.
pub(super) struct Successors(Mutex<KnownSuccessors>);

struct KnownSuccessors {
    changes: [LeaseChanges; 2],
    /// No event tells when a Lease expires.
    valid_until: Moment,
    /// The Leases that this replica is to take, for each value of `expects_all`. None while it is alone.
    own: BTreeMap<bool, Option<BTreeSet<ShardId>>>,
}

impl Successors {
    const LIFETIME: Duration = Duration::from_millis(20);

    pub fn new(lease_view: &LeaseView, replicas: &Replicas) -> Self {
        let changes = [lease_view.changes(), replicas.changes()];
        Self(Mutex::new(KnownSuccessors { changes, valid_until: Moment::ZERO, own: BTreeMap::new() }))
    }

    /// Whether a free Lease is for another replica. With `expects_all`, also for one that may still be loading it.
    pub fn is_another(&self, elections: &Elections, id: &ShardId, expects_all: bool) -> bool {
        let (mut known, now) = (self.0.lock(), clock::now());
        if known.changes.each_mut().map(LeaseChanges::take).contains(&true) || now >= known.valid_until {
            (known.valid_until, known.own) = (now + Self::LIFETIME, BTreeMap::new());
        }
        let own = known.own.entry(expects_all).or_insert_with(|| {
            let survey = Survey::of(elections)?;
            let successors = successors(&survey.placements(expects_all)).into_iter();
            Some(successors.filter(|(_, replica)| *replica == survey.identity).map(|(id, _)| id.clone()).collect())
        });
        own.as_ref().is_some_and(|own| !own.contains(id))
    }
}

/// Names in `elections.handover` each Lease that this replica is to give up.
///
/// Nothing moves until every replica has been ready for `delay`. So in a rolling update, a new replica takes only the
/// Leases of the one that it replaces.
pub(super) async fn run(elections: Arc<Elections>, delay: Duration) {
    let pause = elections.timings.retry / 2;
    let (mut leases, mut replicas) = (elections.lease_view.changes(), elections.replicas.changes());
    let mut given_up: Option<(ShardId, Moment)> = None;
    loop {
        let (survey, now) = (Survey::of(&elections), clock::now());
        let next = survey.as_ref().and_then(|survey| {
            let ready_since = survey.others.values().filter_map(|seen| seen.ready_since).max()?;
            let moved_at = survey.holdings.values().map(|holding| holding.since).max()?;
            let id = next_handover(&survey.placements(false))?.clone();
            // If the other replica did not take it the last time, each new try would interrupt the unit for nothing.
            let retry_at = given_up.as_ref().filter(|(last, _)| *last == id).map(|(_, at)| *at + delay);
            let due = (ready_since + delay).max(moved_at + pause).max(retry_at.unwrap_or_default());
            (survey.holdings.get(&id)?.holder == elections.identity).then_some((id, due))
        });
        let handover = next.as_ref().filter(|(_, due)| *due <= now).map(|(id, _)| id.clone());
        elections.handover.send_if_modified(|current| {
            let ended = std::mem::replace(current, handover.clone());
            let has_changed = ended != handover;
            given_up = ended.filter(|_| has_changed).map(|id| (id, now)).or(given_up.take());
            has_changed
        });
        // No event tells when a Lease expires.
        let poll_at = survey.is_some().then_some(now + elections.timings.lease / 3);
        let wake_at = next.map(|(_, due)| due).filter(|due| *due > now).into_iter().chain(poll_at).min();
        tokio::select! {
            () = leases.next() => {}
            () = replicas.next() => {}
            () = clock::sleep_until(wake_at) => {}
        }
    }
}

//! Runs one shard's election: takes, keeps and releases its Lease.

use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use oarlock_core::Moment;
use oarlock_core::base::text::printable;
use oarlock_core::election::Election;
use oarlock_core::election::claims::{Claim, ClaimVerdict, Claims};
use oarlock_core::election::shards::{ShardId, Sharding};
use oarlock_core::object::error::{CallError, Reason};
use oarlock_core::object::{Id, Version};
use tokio::sync::{Mutex, watch};
use tokio::time::timeout;

use super::lease::{self, LeaderStatus, Lease, LeaseRequest, parse};
use super::native_lease::{self, Hold, NativeElection};
use super::unit_leases::UnitLeases;
use super::{Campaign, Candidacy, ElectionState, Elections, StopReason, Term};
use crate::base::clock;
use crate::cache::{Barrier, Condition, Watermarks};

/// How long a leader that resigns waits for its writes, and again for the release. After that, the Lease is left to
/// expire.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);

struct Elector {
    elections: Arc<Elections>,
    shard: ShardId,
    sharding: Sharding,
    has_other_version: bool,
    id: Id,
    /// Since when it has campaigned without a break.
    campaigns_since: Option<Moment>,
    /// What the caches must have of the last leader's work, if this host takes the Lease as it last saw it.
    inherited: Barrier,
    election: Election,
    native: Option<Arc<Mutex<NativeElection>>>,
    /// Whether another plugin has had one of its classes since its last term began.
    was_contested: bool,
    /// The Lease as last seen in a reply or in the watch.
    lease: Option<Lease>,
    /// The last version that the lease view showed.
    watched: Version,
    /// The numbers that the next write gives to the claims.
    tenures: Option<Vec<(Claim, u64)>>,
    /// A write may have changed the Lease without this host knowing, so a release must read it first.
    may_be_stale: bool,
    /// Terms that have ended but may still have writes under way.
    ended: Vec<Arc<Term>>,
    state: ElectionState,
    publisher: watch::Sender<ElectionState>,
}

pub(super) async fn run(
    elections: Arc<Elections>,
    shard: ShardId,
    mut candidacies: watch::Receiver<Candidacy>,
    publisher: watch::Sender<ElectionState>,
) {
    let (mut lease_changes, mut replica_changes) = (elections.lease_view.changes(), elections.replicas.changes());
    let mut elector = Elector {
        id: Id::new(elections.namespace.as_str(), &shard.lease_name()),
        election: Election::new(&elections.identity, elections.timings),
        elections,
        shard,
        sharding: Sharding::default(),
        has_other_version: false,
        campaigns_since: None,
        inherited: Barrier::default(),
        native: None,
        was_contested: false,
        lease: None,
        watched: Version::default(),
        tenures: None,
        may_be_stale: false,
        ended: Vec::new(),
        state: ElectionState::default(),
        publisher,
    };
    let mut claims = Claims::new();
    let reason = loop {
        let candidacy = candidacies.borrow_and_update().clone();
        let wake_at = match candidacy {
            Candidacy::Abstain => {
                elector.withdraw();
                elector.resign(&claims, StopReason::ForNow).await;
                None
            }
            Candidacy::Leave(reason) => break reason,
            Candidacy::Campaign(campaign) => {
                elector.follow(&campaign, &claims).await;
                elector.has_other_version = campaign.has_other_version;
                if std::mem::replace(&mut claims, campaign.claims) != claims {
                    elector.election.hurry();
                }
                let mut later = candidacies.clone();
                tokio::select! {
                    wake_at = elector.step(&claims) => Some(wake_at),
                    _ = later.wait_for(|candidacy| matches!(candidacy, Candidacy::Leave(_))) => Some(Moment::ZERO),
                }
            }
        };
        let term = elector.state.term.clone();
        tokio::select! {
            Some(()) = OptionFuture::from(term.as_ref().map(|term| term.renew_now.notified())) => elector.election.hurry(),
            () = clock::sleep_until(wake_at) => {}
            () = lease_changes.next() => {}
            () = replica_changes.next(), if term.is_none() && elector.election.free_at() <= clock::now() => {}
            changed = candidacies.changed() => if changed.is_err() { break StopReason::ForNow },
        }
    };
    elector.withdraw();
    if reason == StopReason::ForGood {
        claims.clear();
    }
    elector.resign(&claims, reason).await;
    if reason == StopReason::ForGood {
        elector.uninstall().await;
    }
}

impl Elector {
    /// A term may go on only under the split and the native Lease with which it began.
    async fn follow(&mut self, Campaign { native_lease, sharding, .. }: &Campaign, claims: &Claims) {
        let has_other_lease = self.state.native_lease != *native_lease;
        if self.sharding != *sharding || (has_other_lease && native_lease.is_some()) {
            self.resign(claims, StopReason::ForNow).await;
            self.sharding = *sharding;
            self.election.hurry();
        }
        if has_other_lease {
            self.state.native_lease.clone_from(native_lease);
            let start = |lease| self.elections.native.join(lease, &self.elections, &self.shard.unit.plugin);
            self.native = native_lease.as_ref().map(start);
            self.election.hurry();
        }
    }

    fn withdraw(&mut self) {
        self.campaigns_since = None;
        self.elections.replicas.note_taking(&self.shard, false);
        self.elections.replicas.note_candidacy(&self.shard, false);
    }

    /// Does what is due, and returns when to look again.
    async fn step(&mut self, claims: &Claims) -> Moment {
        let verdict = self.update_state(claims);
        let (now, is_refused) = (clock::now(), matches!(verdict, ClaimVerdict::Refused { .. }));
        let next_check = now + self.elections.timings.retry;
        self.campaigns_since.get_or_insert(now);
        let is_candidate = !is_refused && !self.has_other_version && self.state.problem.is_none();
        self.elections.replicas.note_candidacy(&self.shard, is_candidate);
        if is_refused {
            self.resign(claims, StopReason::ForNow).await;
        } else if self.elections.lease_view.condition() == Condition::Starting || self.has_missed_a_split() {
            // Wait for the watch, which shows whether the Lease exists and who else claims the class.
        } else if let Some(due) =
            Some(self.election.next_write()).filter(|due| now < *due).or_else(|| self.left_to_another(now))
        {
            return due.min(self.election.leads_until(now).unwrap_or(next_check)).min(next_check);
        } else {
            self.elections.replicas.note_taking(&self.shard, true);
            self.acquire_or_renew(claims).await;
            self.update_state(claims);
            self.delete_obsolete_lease().await;
            return Moment::ZERO;
        }
        next_check
    }

    /// Whether the split that it is to write does not follow from the one that the Lease has.
    fn has_missed_a_split(&self) -> bool {
        let stored = self.lease.as_ref().map(|lease| lease.sharding).filter(|stored| *stored != self.sharding);
        self.shard.index == 0 && stored.is_some_and(|stored| stored.epoch >= self.sharding.epoch)
    }

    /// Until when a free Lease is left to a replica that has fewer.
    fn left_to_another(&self, now: Moment) -> Option<Moment> {
        let (campaigns_since, free_since) = (self.campaigns_since?, self.election.free_at().max(self.inherited.since));
        let end = campaigns_since.max(free_since) + self.elections.timings.retry / 2;
        // If the Lease was free before this replica could run the unit, the others may be just about to.
        let is_for_another =
            || self.elections.successors.is_another(&self.elections, &self.shard, free_since < campaigns_since);
        let is_unknown = self.elections.replicas.condition() == Condition::Starting;
        (now < end && !self.election.is_named() && (is_unknown || is_for_another())).then_some(end)
    }

    /// The leader of the first shard does this, one Lease at each renewal.
    async fn delete_obsolete_lease(&self) {
        let deletion = |leases: &UnitLeases| Some(leases.obsolete(self.sharding, clock::now())?.deletion());
        if self.shard.index == 0
            && self.state.term.is_some()
            && let Some(request) = self.elections.lease_view.of_unit(&self.shard.unit, deletion)
        {
            _ = timeout(self.elections.timings.retry / 2, self.elections.cluster.send(request)).await;
        }
    }

    /// Starts, extends or ends the term according to the newest known Lease, and publishes the result.
    fn update_state(&mut self, claims: &Claims) -> ClaimVerdict {
        let lease_view = self.elections.lease_view.clone();
        let listed = lease_view.lease(&self.shard);
        if let Some((lease, seen_at)) = listed.as_ref().filter(|(lease, _)| lease.record.version != self.watched) {
            self.watched = lease.record.version.clone();
            if self.lease.as_ref().is_none_or(|known| known.record.version < self.watched) {
                self.observe(Some(lease.clone()), *seen_at);
            }
        }
        let (verdict, tenures) = lease_view.verdict_and_tenures(&self.shard.unit, claims, self.lease.as_ref());
        self.tenures = tenures.filter(|_| self.shard.index == 0);
        self.state.refusal = verdict.refusal();
        self.was_contested |= verdict != ClaimVerdict::Clear && lease_view.is_readable();
        let has_sharding = self.lease.as_ref().is_some_and(|lease| lease.sharding == self.sharding);
        let deadline = self.election.leads_until(clock::now()).filter(|_| self.state.refusal.is_none() && has_sharding);
        self.elections.replicas.note_taking(&self.shard, deadline.is_some());
        // `Candidate::leave` ends the term before this task hears of it. Such a term stays in place, so no new one
        // starts.
        let is_lost = |term: &Arc<Term>| !deadline.is_some_and(|deadline| term.extend(deadline)) && !term.was_ended();
        if self.state.term.as_ref().is_some_and(is_lost) {
            tracing::warn!(lease = %self.id, "stopped leading");
            self.end_term();
        }
        // The process may have been frozen since the deadline was worked out.
        if let (None, Some(deadline)) = (&self.state.term, deadline.filter(|deadline| clock::now() < *deadline)) {
            tracing::info!(lease = %self.id, "leading");
            let status = self.lease.as_ref().map(|lease| lease.status.clone()).unwrap_or_default();
            self.state.term = Some(Arc::new(Term::new(deadline, self.sharding, status)));
        }
        // Once the watch shows our write, it has shown all earlier ones, and any later rival will see ours.
        let own = listed.map(|(lease, _)| lease).filter(|lease| lease.record.holder == self.elections.identity);
        if deadline.is_some() && verdict == ClaimVerdict::Clear && own.as_ref().is_some_and(|it| it.claims == *claims) {
            self.state.uncontested.clone_from(claims);
        }
        if let Some(term) =
            self.state.term.clone().filter(|it| it.barrier().is_none() && verdict == ClaimVerdict::Clear)
            && let Some(barrier) = self.barrier(own.is_some_and(|lease| lease.sharding == self.sharding))
        {
            self.state.is_exclusive = term.barrier.set(barrier).is_ok();
        }
        self.publish();
        verdict
    }

    /// None while a leader of another split may still write. `is_shown` says whether the watch shows this term.
    fn barrier(&mut self, is_shown: bool) -> Option<Barrier> {
        let (lease_view, now) = (&self.elections.lease_view, clock::now());
        let exclusive_since = if self.sharding == Sharding::default() {
            Moment::ZERO
        } else {
            let since = lease_view.of_unit(&self.shard.unit, |leases| leases.exclusive_since(self.sharding));
            since.filter(|since| is_shown && *since <= now)?
        };
        // What happened before the Leases were listed is unknown.
        let since = exclusive_since.max(lease_view.watch().listed_at().unwrap_or(now));
        let inherited = std::mem::replace(&mut self.inherited, Barrier { since: now, ..Barrier::default() });
        if std::mem::take(&mut self.was_contested) {
            return Some(self.inherited.clone());
        }
        Some(Barrier { since: since.max(inherited.since), ..inherited })
    }

    /// Creates, takes or renews the Lease, and records why if that fails.
    async fn acquire_or_renew(&mut self, claims: &Claims) {
        let (sent_at, timings) = (clock::now(), self.elections.timings);
        // Half of the time that is left, so that one hung renewal leaves room for another.
        let left = self.election.leads_until(sent_at).map_or(timings.renew_deadline, |end| end.saturating_sub(sent_at));
        self.election.attempt(sent_at);
        let patience = (left / 2).max(timings.retry);
        let problem = match self.hold_native_lease(claims, patience).await {
            Err(problem) => Some(problem),
            Ok(()) => match timeout(patience, self.write_lease(claims, sent_at)).await {
                Ok(Ok(())) => match self.elections.lease_view.condition() {
                    Condition::Failing(why) => Some(format!("can't watch the Leases: {why}")),
                    _ => None,
                },
                Ok(Err(error)) => Some(format!("can't write the Lease {}: {error}", self.id)),
                Err(_) => Some(format!("can't write the Lease {}: no answer in time", self.id)),
            },
        };
        if let Some(problem) = problem.as_ref().filter(|_| problem != self.state.problem) {
            tracing::warn!("{}", printable(problem));
        }
        self.state.problem = problem;
    }

    /// It is renewed before each renewal of the unit's own, so it outlasts every term.
    async fn hold_native_lease(&mut self, claims: &Claims, patience: Duration) -> Result<(), String> {
        let id = self.state.native_lease.as_ref().map(native_lease::id_of);
        let Some((native, id)) = self.native.clone().zip(id) else { return Ok(()) };
        match timeout(patience, async { native.lock().await.hold().await }).await {
            Ok(Ok(Hold::Held)) => Ok(()),
            Ok(Ok(Hold::Taken(holder))) => {
                self.resign(claims, StopReason::ForNow).await;
                self.election.attempt(clock::now());
                Err(format!("waiting for the native operator to stop: {holder} holds its Lease {id}"))
            }
            Ok(Err(error)) => Err(format!("can't write the native operator's Lease {id}: {error}")),
            Err(_) => Err(format!("can't write the native operator's Lease {id}: no answer in time")),
        }
    }

    async fn write_lease(&mut self, claims: &Claims, sent_at: Moment) -> Result<(), CallError> {
        let Elections { cluster, identity, timings, .. } = &*self.elections;
        let status = self.state.term.as_ref().map(|term| term.status());
        let (tenures, shard, sharding) = (self.tenures.as_deref(), &self.shard, self.sharding);
        let write =
            LeaseRequest { id: &self.id, shard, sharding, identity, duration: timings.lease, claims, tenures, status };
        self.may_be_stale = true;
        match cluster.send(write.request(self.lease.as_ref())).await {
            Ok(reply) => {
                let is_orderly = |old: &Lease| old.record.holder.is_empty() && old.sharding == sharding;
                if self.state.term.is_none() && (self.native.is_some() || !self.lease.as_ref().is_none_or(is_orderly)) {
                    self.inherited = Barrier { since: sent_at, ..Barrier::default() };
                }
                let lease = parse(&reply)?;
                self.election.won(lease.record.clone(), sent_at);
                if let Some(term) = &self.state.term {
                    term.note_renewal(&lease.status);
                }
                (self.lease, self.may_be_stale) = (Some(lease), false);
                Ok(())
            }
            Err(error) if error.reason == Reason::NotFound && self.lease.is_none() => self.create_namespace().await,
            Err(error) if [404, 409, 422].contains(&error.code) => {
                let version = |lease: &Option<Lease>| lease.as_ref().map(|lease| lease.record.version.clone());
                let before = version(&self.lease);
                self.reread().await?;
                // If the Lease has changed, this was an ordinary conflict. If not, an admission policy refused the
                // write.
                if version(&self.lease) == before { Err(error) } else { Ok(()) }
            }
            Err(error) => Err(error),
        }
    }

    async fn create_namespace(&mut self) -> Result<(), CallError> {
        self.elections.cluster.create_namespace(&self.elections.namespace).await?;
        self.election.hurry();
        Ok(())
    }

    async fn reread(&mut self) -> Result<(), CallError> {
        let lease = lease::get(&self.elections.cluster, &self.id).await?;
        self.observe(lease, clock::now());
        self.may_be_stale = false;
        Ok(())
    }

    fn observe(&mut self, lease: Option<Lease>, seen_at: Moment) {
        self.election.observe(lease.as_ref().map(|lease| lease.record.clone()), seen_at);
        if lease.as_ref().map(|lease| &lease.record) != self.lease.as_ref().map(|lease| &lease.record) {
            self.state.problem = None;
            let released = lease.as_ref().filter(|lease| lease.record.holder.is_empty());
            let watermarks = released.and_then(|lease| lease.watermarks.clone()).unwrap_or_default();
            self.inherited = Barrier { since: seen_at, watermarks };
        }
        self.lease = lease;
    }

    /// Stops leading, and frees the Lease once no write of this host can still land.
    async fn resign(&mut self, claims: &Claims, reason: StopReason) {
        let last = self.state.term.clone();
        let status = last.as_ref().map(|term| term.status());
        self.end_term();
        self.publish();
        if !self.election.is_named() && !self.may_be_stale {
            return;
        }
        if timeout(RELEASE_TIMEOUT, futures::future::join_all(self.ended.iter().map(|term| term.drained())))
            .await
            .is_err()
        {
            return tracing::warn!(lease = %self.id, "a write has had no reply, so the Lease is left to run out");
        }
        let watermarks = last.and_then(|term| term.watermarks());
        if let Err(error) = timeout(RELEASE_TIMEOUT, self.release(claims, status, watermarks, reason))
            .await
            .unwrap_or(Err(Reason::Unavailable.error("no answer in time")))
        {
            tracing::warn!(lease = %self.id, "can't release the Lease: {}", printable(&error.message));
        }
    }

    async fn release(
        &mut self,
        claims: &Claims,
        status: Option<LeaderStatus>,
        watermarks: Option<Watermarks>,
        reason: StopReason,
    ) -> Result<(), CallError> {
        loop {
            if self.may_be_stale {
                self.reread().await?;
            }
            let Some(lease) = self.lease.as_ref().filter(|_| self.election.is_named()) else { return Ok(()) };
            let status = status.clone().unwrap_or_else(|| lease.status.clone());
            let status = if reason == StopReason::ForGood { status.uninstalled() } else { status };
            match self.elections.cluster.send(lease.release(claims, &status, watermarks.as_ref())).await {
                Ok(reply) => {
                    tracing::info!(lease = %self.id, "released the Lease");
                    self.observe(Some(parse(&reply)?), clock::now());
                }
                Err(error) if [404, 409].contains(&error.code) => self.may_be_stale = true,
                Err(error) => return Err(error),
            }
        }
    }

    /// Marks the Lease as that of a removed unit, unless a replica holds it. A holder does so when it releases it.
    async fn uninstall(&self) {
        let listed = self.elections.lease_view.lease(&self.shard).map(|(lease, _)| lease);
        let newest = listed.iter().chain(&self.lease).max_by_key(|lease| &lease.record.version);
        if let Some(lease) = newest.filter(|lease| lease.record.holder.is_empty() && lease.status.installed.is_some()) {
            _ = timeout(RELEASE_TIMEOUT, self.elections.cluster.send(lease.retirement())).await;
        }
    }

    fn end_term(&mut self) {
        self.ended.retain(|term| term.has_writes());
        self.ended.extend(self.state.term.take().inspect(|term| term.end()));
        self.state.uncontested.clear();
        self.state.is_exclusive = false;
    }

    fn publish(&self) {
        self.publisher.send_if_modified(|shown| {
            if let Some(refusal) = self.state.refusal.as_ref().filter(|_| shown.refusal != self.state.refusal) {
                tracing::error!("refused: {}", printable(refusal));
            }
            std::mem::replace(shown, self.state.clone()) != self.state
        });
    }
}

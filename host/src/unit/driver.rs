//! Decides when a unit campaigns, and when it may work.

use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use oarlock_core::Moment;
use oarlock_core::base::text::printable;
use oarlock_core::election::shards::ShardId;
use oarlock_core::plugin::access::Access;
use tokio::sync::oneshot;

use super::leader::LeaderState;
use super::{Assignment, Newest};
use crate::base::clock;
use crate::leader::{Campaign, Candidate, Elections, LeaseView, StopReason, Term};
use crate::reconcile::Blocker;
use crate::reconcile::live::gate::Gate;
use crate::unit::UnitState;

/// How long reconciles may go on when a unit stops. Most take far less, and the next leader waits meanwhile.
const DRAIN_AT_STOP: Duration = Duration::from_millis(250);

/// Decides whether a unit campaigns. One that can't work leaves the Lease to a replica that can: a standby at once, and
/// a leader if it has not recovered within the grace period.
struct GracePeriod {
    length: Duration,
    /// None while the unit can work.
    ends_at: Option<Moment>,
}

impl GracePeriod {
    fn should_campaign(&mut self, is_stuck: bool, is_leader: bool, now: Moment) -> bool {
        self.ends_at = is_stuck.then(|| self.ends_at.unwrap_or(now + self.length));
        self.ends_at.is_none_or(|end| is_leader && now < end)
    }
}

/// Keeps a replica that is behind from campaigning while it loads, and otherwise until no other has taken a free Lease.
#[derive(Default)]
struct HeadStart {
    free_since: Option<Moment>,
}

impl HeadStart {
    fn holds_back(&mut self, is_behind: bool, id: &ShardId, assignment: &Assignment, elections: &Elections) -> bool {
        let now = clock::now();
        let is_taken = || elections.lease_view.leader(id).is_some_and(|leader| leader != elections.identity);
        self.free_since = (is_behind && !is_taken()).then(|| self.free_since.unwrap_or(now));
        let is_over = self.free_since.is_some_and(|since| now >= since + elections.timings.retry * 2);
        is_behind && (assignment.newest == Newest::Loading || !is_over)
    }
}

/// Lets a leader's reconciles finish before it gives up its Lease, to another replica or for another split.
#[derive(Default)]
struct Handover {
    ends_at: Option<Moment>,
}

impl Handover {
    /// Returns whether the Lease is to be released now.
    fn is_due(&mut self, is_wanted: bool, leading: Option<&LeaderState>, patience: Duration) -> bool {
        let now = clock::now();
        self.ends_at = is_wanted.then(|| self.ends_at.unwrap_or(now + patience));
        self.ends_at.is_some_and(|end| now >= end || leading.is_none_or(LeaderState::is_idle))
    }
}

pub async fn run(
    state: Arc<UnitState>,
    mut candidate: Candidate,
    elections: Arc<Elections>,
    mut stop: oneshot::Receiver<StopReason>,
) {
    let (mut assignments, mut manifests) = (state.assignment.subscribe(), state.context.newest.clone());
    let (mut progress, mut lease_changes) = (state.services.caches.progress(), elections.lease_view.changes());
    let mut leading: Option<LeaderState> = None;
    let mut last_blocker = None;
    let mut grace = GracePeriod { length: elections.timings.lease, ends_at: None };
    let (mut head_start, mut handover) = (HeadStart::default(), Handover::default());
    let (id, mut handovers) = (&state.shard_id, elections.handover.subscribe());
    let stop_reason = loop {
        let newest = manifests.borrow_and_update().clone();
        let assignment = without_blocked_rollout(assignments.borrow_and_update().clone(), &newest);
        let election = candidate.state.borrow_and_update().clone();
        let is_in_use = |access: &Access| assignment.programs().any(|it| it.access.is_of_same_manifest(access));
        state.context.keep_stashes(|access| is_in_use(access) && newest.covers(access));
        let blocker = assignment.programs().filter_map(|program| program.blocker(&newest)).max();
        if let Some(reason) = blocker.as_ref().filter(|_| blocker != last_blocker).and_then(Blocker::reason) {
            tracing::warn!("not running: {}", printable(&reason));
            state.context.may_lack_rights.notify_one();
        }
        let lagging = |barrier| assignment.programs().filter(|program| !program.catch_up_to(barrier)).count();
        let is_caught_up = election.term.as_ref().and_then(|term| term.barrier()).is_some_and(|it| lagging(it) == 0);
        let is_behind = election.term.is_none() && is_behind(id, &assignment, &elections.lease_view);
        let holds_back = head_start.holds_back(is_behind, id, &assignment, &elections);
        let is_stuck = blocker.is_some()
            || (!is_caught_up && assignment.programs().any(|program| program.needed_kind_lags()))
            || holds_back;
        let (campaigns, claims) =
            (grace.should_campaign(is_stuck, election.term.is_some(), clock::now()), assignment.claims());
        let present = elections.lease_view.sharding(&id.unit);
        let wanted = present.for_shard(assignment.shard);
        let is_for_another = handovers.borrow_and_update().as_ref() == Some(id);
        let leaving =
            election.term.as_ref().map(|term| term.sharding).filter(|it| Some(*it) != wanted || is_for_another);
        let has_left = handover.is_due(leaving.is_some(), leading.as_ref(), elections.timings.retry * 2);
        let native_lease = assignment.native_lease().cloned();
        let sharding = leaving.or(wanted).filter(|_| campaigns && !has_left);
        let has_other_version = present.count != assignment.shard.count
            || elections.lease_view.rollout_record(id).is_some_and(|it| assignment.lacks_version_of(&it));
        let campaign = |sharding| Campaign { claims: claims.clone(), native_lease, sharding, has_other_version };
        candidate.campaign(sharding.map(campaign));
        if leading.as_ref().map(|leading| &leading.gate.term) != election.term.as_ref() {
            state.context.stats.terms.inc_by(election.term.is_some().into());
            state.context.set_held_deletions(0);
            state.context.series.lock().forget_all_keys();
            state.context.reporter.events.lock().cancel_all();
            let gate = election.term.map(|term| Gate::new(term, state.services.cluster.clone()));
            leading = gate.map(|gate| LeaderState::new(gate, elections.lease_view.clone(), &assignment));
        }
        if let Some(leading) = &mut leading {
            note_revocation(&leading.gate.term, &assignment);
            let is_elected =
                claims.is_subset(&election.uncontested) && assignment.native_lease() == election.native_lease.as_ref();
            if !is_caught_up || blocker.is_some() || !is_elected {
                leading.deactivate();
            } else if leaving.is_none() {
                leading.activate(&state, &assignment, &newest);
            }
        }
        *state.scheduler.lock() =
            leading.as_ref().filter(|leading| leading.is_active()).map(|leading| leading.scheduler.clone());
        *state.rollout.lock() = leading.as_ref().and_then(LeaderState::rollout);
        last_blocker = blocker;
        let follows_leases = assignment.rollout.is_some() || leading.is_none() || assignment.shard.count > 1;
        let work = leading.as_mut().filter(|_| !has_left).map(async |leading| {
            if leaving.is_some() { leading.drain().await } else { leading.dispatch(&state).await }
        });
        tokio::select! {
            biased;
            reason = &mut stop => break reason.unwrap_or(StopReason::ForNow),
            Ok(()) = candidate.state.changed() => {}
            Ok(()) = assignments.changed() => {}
            Ok(()) = manifests.changed() => {}
            Ok(()) = progress.changed() => {}
            Ok(()) = handovers.changed() => {}
            () = lease_changes.next(), if follows_leases => {}
            // No event tells when a Lease expires.
            () = tokio::time::sleep(elections.timings.retry), if holds_back => {}
            () = clock::sleep_until(grace.ends_at.filter(|_| campaigns)) => {}
            () = clock::sleep_until(handover.ends_at.filter(|_| !has_left)) => {}
            Some(()) = OptionFuture::from(work) => {}
        }
    };
    _ = tokio::time::timeout(DRAIN_AT_STOP, OptionFuture::from(leading.as_mut().map(LeaderState::drain))).await;
    let left = candidate.leave(stop_reason);
    drop(leading);
    _ = left.await;
}

/// A new version that can't work leaves all keys to the old one.
fn without_blocked_rollout(mut assignment: Assignment, newest: &Access) -> Assignment {
    if assignment.incoming().and_then(|program| program.blocker(newest)).is_some_and(|it| it != Blocker::Syncing) {
        assignment.rollout = None;
    }
    assignment
}

/// Whether the unit's keys have moved to a version that this replica does not have.
fn is_behind(id: &ShardId, assignment: &Assignment, lease_view: &LeaseView) -> bool {
    let program = &assignment.program;
    lease_view.rollout_record(id).is_some_and(|record| {
        let is_newer = record.history.iter().any(|earlier| *earlier == *program.rollout_id);
        assignment.lacks_version_of(&record) && (assignment.newest != Newest::Running || is_newer)
    })
}

fn note_revocation(term: &Term, assignment: &Assignment) {
    match assignment.newest {
        Newest::Revoking => term.set_revoked(Some(&assignment.program.rollout_id)),
        Newest::Running => term.set_revoked(None),
        _ => {}
    }
}

//! Decides when a unit campaigns, and when it may work.

use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use oarlock_core::Moment;
use oarlock_core::base::text::printable;
use oarlock_core::plugin::access::Access;
use tokio::sync::oneshot;

use super::leader::LeaderState;
use super::{Assignment, Newest};
use crate::base::clock;
use crate::leader::{Candidate, Elections, LeaseView, StopReason, Term};
use crate::reconcile::Blocker;
use crate::reconcile::live::gate::Gate;
use crate::unit::UnitState;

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
    fn holds_back(&mut self, is_behind: bool, assignment: &Assignment, elections: &Elections) -> bool {
        let (id, now) = (&assignment.program.unit_spec.id, clock::now());
        let is_taken = || {
            let leaders = elections.lease_view.leaders(id.plugin.as_str()).unwrap_or_default();
            leaders.get(id).is_some_and(|leader| *leader != elections.identity)
        };
        self.free_since = (is_behind && !is_taken()).then(|| self.free_since.unwrap_or(now));
        let is_over = self.free_since.is_some_and(|since| now >= since + elections.timings.retry * 2);
        is_behind && (assignment.newest == Newest::Loading || !is_over)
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
    let mut head_start = HeadStart::default();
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
        let lagging = |began| assignment.programs().filter(|program| !program.catch_up_to(began)).count();
        let is_caught_up = election.term.as_ref().is_some_and(|term| lagging(term.began) == 0);
        let is_behind = election.term.is_none() && is_behind(&assignment, &elections.lease_view);
        let holds_back = head_start.holds_back(is_behind, &assignment, &elections);
        let is_stuck = blocker.is_some()
            || (!is_caught_up && assignment.programs().any(|program| program.needed_kind_lags()))
            || holds_back;
        let (campaigns, claims) =
            (grace.should_campaign(is_stuck, election.term.is_some(), clock::now()), assignment.claims());
        candidate.campaign(campaigns.then_some(&claims), assignment.native_lease());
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
            if is_caught_up && blocker.is_none() && is_elected {
                leading.activate(&state, &assignment, &newest);
            } else {
                leading.deactivate();
            }
        }
        *state.scheduler.lock() =
            leading.as_ref().filter(|leading| leading.is_active()).map(|leading| leading.scheduler.clone());
        *state.rollout.lock() = leading.as_ref().and_then(LeaderState::rollout);
        last_blocker = blocker;
        let follows_leases = assignment.rollout.is_some() || leading.is_none();
        tokio::select! {
            biased;
            reason = &mut stop => break reason.unwrap_or(StopReason::ForNow),
            Ok(()) = candidate.state.changed() => {}
            Ok(()) = assignments.changed() => {}
            Ok(()) = manifests.changed() => {}
            Ok(()) = progress.changed() => {}
            () = lease_changes.next(), if follows_leases => {}
            // No event tells when a Lease expires.
            () = tokio::time::sleep(elections.timings.retry), if holds_back => {}
            () = clock::sleep_until(grace.ends_at.filter(|_| campaigns)) => {}
            Some(()) = OptionFuture::from(leading.as_mut().map(|leading| leading.dispatch(&state))) => {}
        }
    };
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
fn is_behind(assignment: &Assignment, lease_view: &LeaseView) -> bool {
    let program = &assignment.program;
    lease_view.rollout_record(&program.unit_spec.id).is_some_and(|record| {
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

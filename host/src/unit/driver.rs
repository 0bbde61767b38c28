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
use crate::leader::{Candidate, Elections, LeaseView, StopReason};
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
    let stop_reason = loop {
        let newest = manifests.borrow_and_update().clone();
        let assignment = without_blocked_candidate(assignments.borrow_and_update().clone(), &newest);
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
        let is_stuck = blocker.is_some()
            || (!is_caught_up && assignment.programs().any(|program| program.needed_kind_lags()))
            || (election.term.is_none() && is_behind(&assignment, &elections.lease_view));
        let (campaigns, claims) =
            (grace.should_campaign(is_stuck, election.term.is_some(), clock::now()), assignment.claims());
        candidate.campaign(campaigns.then_some(&claims), assignment.native_lease());
        if leading.as_ref().map(|leading| &leading.gate.term) != election.term.as_ref() {
            state.context.stats.terms.inc_by(election.term.is_some().into());
            state.context.set_held_deletions(0);
            state.context.series.lock().forget_all_keys();
            state.context.reporter.events.lock().cancel_all();
            let gate = election.term.map(|term| Gate::new(term, state.services.cluster.clone()));
            leading = gate.map(|gate| LeaderState::new(gate, elections.lease_view.clone()));
        }
        if let Some(leading) = &mut leading {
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
        last_blocker = blocker;
        let follows_leases = assignment.rollout.is_some() || assignment.newest == Newest::Loading;
        tokio::select! {
            biased;
            reason = &mut stop => break reason.unwrap_or(StopReason::ForNow),
            Ok(()) = candidate.state.changed() => {}
            Ok(()) = assignments.changed() => {}
            Ok(()) = manifests.changed() => {}
            Ok(()) = progress.changed() => {}
            () = lease_changes.next(), if follows_leases => {}
            () = clock::sleep_until(grace.ends_at.filter(|_| campaigns)) => {}
            Some(()) = OptionFuture::from(leading.as_mut().map(|leading| leading.dispatch(&state))) => {}
        }
    };
    let left = candidate.leave(stop_reason);
    drop(leading);
    _ = left.await;
}

/// A new version that can't work leaves all keys to the old one.
fn without_blocked_candidate(mut assignment: Assignment, newest: &Access) -> Assignment {
    if assignment.candidate().and_then(|program| program.blocker(newest)).is_some_and(|it| it != Blocker::Syncing) {
        assignment.rollout = None;
    }
    assignment
}

fn is_behind(assignment: &Assignment, lease_view: &LeaseView) -> bool {
    assignment.newest == Newest::Loading
        && lease_view
            .rollout_record(&assignment.program.unit_spec.id)
            .is_some_and(|it| assignment.lacks_version_of(&it))
}

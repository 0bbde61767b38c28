//! Hands a loaded version to the units, and follows their records until it has all keys or is rolled back.

use std::sync::Arc;
use std::time::Duration;

use oarlock_core::Moment;
use oarlock_core::base::text::printable;
use oarlock_core::plugin::manifest::Spec;
use oarlock_core::plugin::status::{NotReadyReason, RolloutProgress};
use oarlock_core::rollout::{Plan, RolloutState};

use super::namespaces;
use super::plugin::Plugin;
use super::version::Version;
use crate::base::activity::Work;
use crate::base::clock;
use crate::loader::Refusal;
use crate::reconcile::{Blocker, Program};
use crate::source::Found;
use crate::unit::{Newest, Rollout, RolloutTarget};

/// How long the old version's watches may fail, while the new one's work, before the new one takes all keys.
const MAX_WAIT_FOR_WATCH: Duration = Duration::from_mins(1);

impl Plugin {
    /// Returns once `version` has all keys. If this future is dropped, the keys stay where they are.
    pub async fn roll_out(&mut self, version: Version, programs: Vec<Arc<Program>>) -> Result<(), Refusal> {
        let Some(target) = self.target(&version, &programs) else {
            self.start(version, programs).await;
            self.units.roll_out(None);
            self.incoming = None;
            return Ok(());
        };
        namespaces::warn_of_empty_steps(&self.services, &version.manifest.spec).await;
        let (digest, mut shown, mut blocked_at) = (version.module.digest.clone(), None, None);
        let (mut leases, mut caches) = (self.units.elections.lease_view.changes(), self.services.caches.progress());
        let mut unstarted = Some((version, Arc::new(Rollout { programs: programs.clone(), target: target.clone() })));
        loop {
            let progress = match self.rollout_state(&target) {
                RolloutState::RolledBack(message) => {
                    self.rolled_back = Some(target);
                    return Err(Refusal::transient(NotReadyReason::RolledBack, message));
                }
                RolloutState::UnderWay(progress) => progress,
                RolloutState::Done => break,
            };
            let blocker = programs.iter().filter_map(|program| program.blocker(&program.access)).max();
            blocker.as_ref().and_then(Blocker::refusal).map_or(Ok(()), Err)?;
            if self.is_old_version_stuck(&target, &mut blocked_at) && blocker.is_none() {
                break;
            }
            if let Some((version, rollout)) = unstarted.take() {
                tracing::info!(%digest, "rolling out");
                self.units.roll_out(Some(rollout));
                self.units.note_newest(Newest::RollingOut);
                self.incoming = Some(version);
            }
            if shown.replace(progress.is_paused) != Some(true) && progress.is_paused {
                tracing::info!("{}", printable(&progress.message));
            }
            let _work = (!progress.is_paused && !progress.is_failing).then(Work::begin);
            self.entry
                .rolling_out(self.incoming.as_ref().map(|version| (version.origin.clone(), digest.clone(), progress)));
            self.idle(Duration::ZERO).await;
            tokio::select! {
                _ = caches.changed() => {}
                () = leases.next() => {}
                // No event tells when a Lease expires.
                () = tokio::time::sleep(self.units.elections.timings.retry) => {}
            }
        }
        self.units.stopped().await;
        tracing::info!(%digest, "rolled out");
        if let Some(version) = unstarted.map(|(version, _)| version).or(self.incoming.take()) {
            self.start(version, programs).await;
        }
        self.units.roll_out(None);
        Ok(())
    }

    /// None if the version is to be swapped in at once.
    fn target(&self, new: &Version, programs: &[Arc<Program>]) -> Option<RolloutTarget> {
        let (old, spec) = (self.running.as_ref()?, &new.manifest.spec);
        let (running, lease_view) = (self.units.programs().collect::<Vec<_>>(), &self.units.elections.lease_view);
        let takes_part = |new: &&Arc<Program>| {
            let (id, has_keys) = (&new.unit_spec.id, !new.unit_spec.controllers.is_empty());
            let old = running.iter().find(|old| old.unit_spec.id == *id).filter(|_| has_keys);
            old.is_some_and(|old| is_risky(old, new) && lease_view.verdict(id, &old.claims).refusal().is_none())
        };
        let units: Vec<_> = programs.iter().filter(takes_part).map(|program| program.unit_spec.id.clone()).collect();
        if !spec.rollout.is_enabled() || units.is_empty() || new.rollout_id() == old.rollout_id() {
            return None;
        }
        let shards = running.iter().filter(|old| units.contains(&old.unit_spec.id)).map(|old| usize::from(old.shards));
        let plan = Plan::new(&spec.rollout, shards.sum());
        // Two classes must not both take an object, so they can't pass the default between them in steps.
        let plan = if moves_default_class(&old.manifest.spec, spec) { plan.without_early_keys() } else { plan };
        let changes_shards = programs
            .iter()
            .any(|new| running.iter().any(|old| old.unit_spec.id == new.unit_spec.id && old.shards != new.shards));
        Some(RolloutTarget { id: new.rollout_id(), units, plan, changes_shards })
    }

    fn rollout_state(&self, RolloutTarget { id, units, plan, changes_shards }: &RolloutTarget) -> RolloutState {
        let (records, request) = self.units.elections.lease_view.rollout(units, id);
        let records: Vec<_> = records.iter().map(Option::as_deref).collect();
        let mut state = RolloutState::of(&self.entry.name, plan, &request, &records);
        if let RolloutState::RolledBack(message) | RolloutState::UnderWay(RolloutProgress { message, .. }) = &mut state
            && *changes_shards
        {
            message.push_str("; the number of shards changes only when the manifest's version has all keys");
        }
        state
    }

    /// Whether keys that have not moved would have no version to run on. `blocked_at` is since when its watches fail,
    /// which they may do on this replica alone.
    fn is_old_version_stuck(&self, target: &RolloutTarget, blocked_at: &mut Option<Moment>) -> bool {
        let states = self.units.states().into_iter().filter(|state| target.units.contains(state.id()));
        let blockers: Vec<Blocker> = states.filter_map(|state| state.report().blocker).collect();
        let is_waiting = blockers.iter().any(|blocker| matches!(blocker, Blocker::Waiting(_)));
        *blocked_at = is_waiting.then(|| blocked_at.unwrap_or(clock::now()));
        let elections = &self.units.elections;
        let leaders = elections.lease_view.leaders(&self.entry.name).unwrap_or_default();
        blockers.iter().any(|blocker| matches!(blocker, Blocker::Stopped(_)) || blocker.is_missing_kind())
            || (blocked_at.is_some_and(|since| clock::now() > since + MAX_WAIT_FOR_WATCH)
                && leaders.values().all(|leader| *leader == elections.identity))
    }

    /// Lets one of the two versions go, if the rollout has ended while [`Plugin::roll_out`] was not following it.
    pub async fn end_rollout(&mut self) {
        let Some(rollout) = self.units.rollout().cloned() else { return };
        self.units.stopped().await;
        match self.rollout_state(&rollout.target) {
            RolloutState::UnderWay(_) => {}
            RolloutState::Done => {
                if let Some(version) = self.incoming.take() {
                    self.start(version, rollout.programs.clone()).await;
                }
            }
            RolloutState::RolledBack(_) => {
                self.units.roll_out(None);
                self.incoming = None;
            }
        }
    }

    /// Waits until a version that was rolled back is to be tried again, and keeps its message current meanwhile.
    pub async fn until_promoted(&mut self, found: &Found, target: &RolloutTarget) {
        let mut leases = self.units.elections.lease_view.changes();
        while let RolloutState::RolledBack(message) = self.rollout_state(target) {
            self.refuse(found, &Refusal::transient(NotReadyReason::RolledBack, message));
            self.idle(Duration::ZERO).await;
            _ = tokio::time::timeout(self.units.elections.timings.retry, leases.next()).await;
        }
    }
}

fn moves_default_class(old: &Spec, new: &Spec) -> bool {
    let [from, to] = [old, new].map(|spec| spec.classes.iter().find(|class| class.default).map(|class| &class.name));
    from.zip(to).is_some_and(|(from, to)| from != to)
}

/// Whether keys could fail on `new` for a reason that going back would remove. Narrower grants apply to both versions.
fn is_risky(old: &Program, new: &Program) -> bool {
    let (before, after) = (&old.unit_spec, &new.unit_spec);
    old.module.digest != new.module.digest
        || (&before.config, &before.controllers) != (&after.config, &after.controllers)
        || after.limits.memory < before.limits.memory
        || after.limits.timeout < before.limits.timeout
}

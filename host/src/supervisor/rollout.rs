//! Hands a loaded version to the units, and follows their records until it has all keys or is rolled back.

use std::sync::Arc;
use std::time::Duration;

use oarlock_core::base::text::printable;
use oarlock_core::plugin::manifest::{ClassSpec, Spec};
use oarlock_core::plugin::rollout::RolloutSpec;
use oarlock_core::plugin::status::NotReadyReason;
use oarlock_core::rollout::{Plan, Standing};

use super::plugin::Plugin;
use super::version::Version;
use crate::base::activity::Work;
use crate::loader::Refusal;
use crate::reconcile::{Blocker, Program};
use crate::source::Found;
use crate::unit::{Newest, Rollout, Stages};

impl Plugin {
    /// Returns once `version` has all keys. If this future is dropped, the units go on with the rollout.
    pub async fn roll_out(&mut self, version: Version, programs: Vec<Arc<Program>>) -> Result<(), Refusal> {
        let Some(stages) = self.stages(&version, &programs) else {
            self.start(version, programs).await;
            self.units.roll_out(None);
            self.incoming = None;
            return Ok(());
        };
        let (digest, mut shown) = (version.module.digest.clone(), None);
        let (mut leases, mut caches) = (self.units.elections.lease_view.changes(), self.services.caches.progress());
        let mut unstarted = Some((version, Arc::new(Rollout { programs: programs.clone(), stages: stages.clone() })));
        loop {
            let progress = match self.standing(&stages) {
                Standing::RolledBack(message) => {
                    self.rolled_back = Some(stages);
                    return Err(Refusal::transient(NotReadyReason::RolledBack, message));
                }
                Standing::UnderWay(progress) if !self.is_old_version_stuck(&stages) => progress,
                Standing::UnderWay(_) | Standing::Done => break,
            };
            let blocker = programs.iter().filter_map(|program| program.blocker(&program.access)).max();
            blocker.and_then(|blocker| blocker.refusal()).map_or(Ok(()), Err)?;
            if let Some((version, rollout)) = unstarted.take() {
                tracing::info!(%digest, "rolling out");
                self.units.roll_out(Some(rollout));
                self.units.note_newest(Newest::Other);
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
    fn stages(&self, new: &Version, programs: &[Arc<Program>]) -> Option<Stages> {
        let (old, spec) = (self.running.as_ref()?, &new.manifest.spec);
        let (running, lease_view) = (self.units.programs().collect::<Vec<_>>(), &self.units.elections.lease_view);
        let takes_part = |new: &&Arc<Program>| {
            let (id, has_keys) = (&new.unit_spec.id, !new.unit_spec.controllers.is_empty());
            let old = running.iter().find(|old| old.unit_spec.id == *id).filter(|_| has_keys);
            old.is_some_and(|old| is_risky(old, new) && lease_view.verdict(id, &old.claims).refusal().is_none())
        };
        let units: Vec<String> =
            programs.iter().filter(takes_part).map(|program| program.unit_spec.id.name()).collect();
        if !spec.rollout.is_enabled() || units.is_empty() || new.rollout_id() == old.rollout_id() {
            return None;
        }
        // Two classes must not both take an object, so they can't pass the default between them in steps.
        let at_once = RolloutSpec { steps: Some(Vec::new()), ..RolloutSpec::default() };
        let plan = Plan::new(
            if moves_default_class(&old.manifest.spec, spec) { &at_once } else { &spec.rollout },
            units.len(),
        );
        Some(Stages { id: new.rollout_id(), units, plan })
    }

    fn standing(&self, Stages { id, units, plan }: &Stages) -> Standing {
        let (records, request) = self.units.elections.lease_view.rollout(units, id);
        Standing::of(&self.entry.name, plan, &request, &records.iter().map(Option::as_deref).collect::<Vec<_>>())
    }

    /// Whether keys that have not moved would have no version to run on. A watch may fail on this replica alone.
    fn is_old_version_stuck(&self, stages: &Stages) -> bool {
        let elections = &self.units.elections;
        let leaders = elections.lease_view.leaders(&self.entry.name).unwrap_or_default();
        let is_led_elsewhere = leaders.values().any(|leader| *leader != elections.identity);
        let states = self.units.states().into_iter().filter(|state| stages.units.contains(&state.id().name()));
        states.filter_map(|state| state.report().blocker).any(|blocker| match blocker {
            Blocker::Stopped(_) => true,
            Blocker::Waiting(_) => !is_led_elsewhere,
            Blocker::Syncing | Blocker::Refused(_) => false,
        })
    }

    /// Lets the old version go, if a rollout has ended while a newer manifest was being loaded.
    pub async fn finish_rollout(&mut self) {
        let Some(rollout) = self.units.rollout().filter(|it| self.standing(&it.stages) == Standing::Done).cloned()
        else {
            return;
        };
        self.units.stopped().await;
        if let Some(version) = self.incoming.take() {
            self.start(version, rollout.programs.clone()).await;
        }
    }

    /// Gives all keys back to the old version, unless the rollout has ended.
    pub async fn drop_rollout(&mut self) {
        self.finish_rollout().await;
        self.units.roll_out(None);
        self.incoming = None;
        self.entry.rolling_out(None);
    }

    /// Waits until a version that was rolled back is to be tried again, and keeps its message current meanwhile.
    pub async fn until_promoted(&mut self, found: &Found, stages: &Stages) {
        let mut leases = self.units.elections.lease_view.changes();
        while let Standing::RolledBack(message) = self.standing(stages) {
            self.refuse(found, &Refusal::transient(NotReadyReason::RolledBack, message));
            self.idle(Duration::ZERO).await;
            _ = tokio::time::timeout(self.units.elections.timings.retry, leases.next()).await;
        }
    }
}

fn moves_default_class(old: &Spec, new: &Spec) -> bool {
    let differs = |new: &ClassSpec| old.classes.iter().any(|old| old.name == new.name && old.default != new.default);
    new.classes.iter().any(differs)
}

/// Whether keys could fail on `new` for a reason that going back would remove. Narrower grants apply to both versions.
fn is_risky(old: &Program, new: &Program) -> bool {
    let (before, after) = (&old.unit_spec, &new.unit_spec);
    old.module.digest != new.module.digest
        || (&before.config, &before.controllers) != (&after.config, &after.controllers)
        || after.limits.memory < before.limits.memory
        || after.limits.timeout < before.limits.timeout
}

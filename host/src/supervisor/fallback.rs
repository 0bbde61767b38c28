//! Starts a version from before the newest manifest: in place of one that is refused, or until a rollout has ended.

use std::time::Duration;

use oarlock_core::base::text::printable;
use oarlock_core::plugin::status::{LastGood, NotReadyReason};
use oarlock_core::rollout::{RolloutPhase, RolloutRecord};

use super::plugin::Plugin;
use super::version::Version;
use super::{bounds, rights};
use crate::base::activity::Work;
use crate::base::clock;
use crate::leader::StopReason;
use crate::loader::Refusal;
use crate::source::{Found, Origin};

/// A source that stays down for longer may be gone for good, as a ConfigMap is that has been pruned.
const MAX_WAIT_FOR_PREDECESSOR: Duration = Duration::from_secs(30);

impl Plugin {
    /// Starts the last good version, unless it or a newer one already runs. Returns `refusal`, extended with the reason
    /// if the last good version can't run either.
    pub async fn fall_back(&mut self, found: &Found, refusal: &Refusal) -> Refusal {
        let Some(good) = self.fallback(found) else { return refusal.clone() };
        let may_keep_rights = refusal.reason != NotReadyReason::NotGranted;
        let is_replaced = |old: &Version| may_keep_rights && bounds::may_replace(found, old);
        let Err(lost) = self.run_earlier(found, good, is_replaced).await else { return refusal.clone() };
        if lost == *refusal
            && ![NotReadyReason::DigestMismatch, NotReadyReason::ModuleUnavailable].contains(&lost.reason)
        {
            return lost;
        }
        Refusal {
            message: format!(
                "{refusal}. The last good version can't run either: {}",
                cause(good, &lost, Some(refusal))
            ),
            is_transient: refusal.is_transient || lost.is_transient,
            reason: refusal.reason,
        }
    }

    pub fn fallback<'a>(&self, found: &'a Found) -> Option<&'a LastGood> {
        let (running, newest) = (self.running.as_ref().map(|running| running.generation), found.origin.generation());
        found.last_good.as_ref().filter(|good| running.is_none_or(|running| good.follows(running, newest)))
    }

    /// Makes sure that the version from which `new` takes over is the one that runs. If that can't be had any more,
    /// `new` starts without a rollout. Returns whether another replica may yet begin one.
    pub async fn run_predecessor(&mut self, found: &Found, new: &Version) -> Result<bool, Refusal> {
        self.end_rollout().await;
        let (id, lease_view) = (new.rollout_id(), self.units.elections.lease_view.clone());
        if !new.manifest.spec.rollout.is_enabled() || (self.running.is_some() && self.fallback(found).is_none()) {
            return Ok(false);
        }
        lease_view.until_listed().await;
        let is_readable = lease_view.is_readable();
        let (records, request) = lease_view.rollout(&new.unit_ids(), &id);
        let records: Vec<&RolloutRecord> = records.iter().flatten().map(|record| &**record).collect();
        let earlier = records.iter().filter_map(|record| record.running()).find(|running| *running != id);
        if request.full || (earlier.is_none() && !records.is_empty()) {
            return Ok(false);
        }
        let old = match (&found.origin, earlier) {
            (Origin::File { .. }, Some(earlier)) => self.services.engine.cache.version(earlier).await,
            _ => self.fallback(found).filter(|good| good.rollout_id().as_ref() != Some(&id)).cloned(),
        };
        let lost = match &old {
            Some(old) => match self.run_earlier(found, old, |old| bounds::replaces(new, old)).await {
                Ok(()) => return Ok(false),
                Err(lost) => Refusal { message: cause(old, &lost, None), ..lost },
            },
            None if found.origin.revision().is_none() && !is_readable => {
                Refusal::transient(NotReadyReason::NoLeader, "the Leases that name it can't be read".into())
            }
            None => Refusal::permanent(NotReadyReason::ModuleUnavailable, "this host has no copy of it".into()),
        };

        let begun: Vec<_> = records.iter().filter(|it| it.version == id && it.phase != RolloutPhase::Done).collect();
        let has_leader = lease_view.leaders(&self.entry.name).is_some_and(|leaders| !leaders.is_empty());
        let lost_at = *self.predecessor_lost_at.get_or_insert(clock::now());
        let may_return = lost.is_transient && (!begun.is_empty() || clock::now() < lost_at + MAX_WAIT_FOR_PREDECESSOR);
        let (reason, state) = if begun.iter().any(|record| record.is_back()) {
            (NotReadyReason::RolledBack, "was rolled back")
        } else if may_return || (has_leader && !begun.is_empty()) {
            (lost.reason, "is to be rolled out")
        } else {
            if old.is_some() || earlier.is_some() {
                tracing::warn!("no rollout, because the version before can't run: {}", printable(&lost.message));
            }
            self.predecessor_lost_at = None;
            return Ok(begun.is_empty() && (earlier.is_some() || !is_readable));
        };
        let message = format!(
            "this version {state}, and the one before can't run: {lost}. Put that one back, or give this one all keys \
             with `oarlock rollout promote {} --full`",
            self.entry.name
        );
        Err(Refusal::transient(reason, message))
    }

    /// Call once a version runs that has had no rollout here. If another replica begins one, this stops the version,
    /// so that no failover gives it the keys that the rollout has kept from it.
    pub async fn until_no_rollout_can_begin(&mut self, may_begin: bool) -> Result<(), Refusal> {
        let Some(version) = self.running.as_ref().filter(|_| may_begin) else { return Ok(()) };
        let (id, units, lease_view) =
            (version.rollout_id(), version.unit_ids(), self.units.elections.lease_view.clone());
        let mut leases = lease_view.changes();
        loop {
            let (records, request) = lease_view.rollout(&units, &id);
            let own: Vec<_> = records.iter().flatten().filter(|record| record.version == id).collect();
            if !request.full && own.iter().any(|record| record.phase != RolloutPhase::Done) {
                self.units.stop(StopReason::ForNow);
                self.running = None;
                self.entry.removed();
                let message = "another replica is rolling this version out".into();
                return Err(Refusal::transient(NotReadyReason::ModuleUnavailable, message));
            }
            if request.full || own.len() == records.len() {
                return Ok(());
            }
            self.idle(Duration::ZERO).await;
            _ = tokio::time::timeout(self.units.elections.timings.retry, leases.next()).await;
        }
    }

    /// `is_replaced` says whether the version keeps the rights that the manifest has dropped.
    async fn run_earlier(
        &mut self,
        found: &Found,
        good: &LastGood,
        is_replaced: impl FnOnce(&Version) -> bool,
    ) -> Result<(), Refusal> {
        let _loading = Work::begin();
        if found.bounds.is_none() && self.units.is_empty() {
            return Err(Refusal::permanent(NotReadyReason::InvalidSpec, "what is granted now can't be read".into()));
        }
        let manifest = good.manifest(&self.entry.name);
        let manifest = manifest.map_err(|problem| Refusal::permanent(NotReadyReason::InvalidSpec, problem))?;
        let (module, units) = self.load(&manifest, &found.origin, Some(&good.digest)).await?;
        let lost = rights::lost_namespaces(&self.services, &manifest.spec, &units, |_| true).await.unwrap_or_default();
        let mut version = Version::new(&found.origin, manifest, module, units, lost);
        version.generation = good.generation;
        if let Origin::File { module, .. } = &mut version.origin {
            // The file is no longer this version's.
            *module = None;
        }
        self.units.elections.lease_view.until_listed().await;
        self.predecessor_lost_at = None;
        let (programs, is_replaced) = (version.programs(&self.services), is_replaced(&version));
        self.narrow_to(self.bounds(found, Some(&version).filter(|_| is_replaced)));
        self.start(version, programs).await;
        Ok(())
    }
}

/// Why `good` can't run, without repeating `refusal`.
fn cause(good: &LastGood, lost: &Refusal, refusal: Option<&Refusal>) -> String {
    let digest = &good.digest;
    match lost.reason {
        NotReadyReason::DigestMismatch => format!("its bytes ({digest}) are gone"),
        NotReadyReason::ModuleUnavailable if Some(lost) == refusal => {
            format!("its bytes ({digest}) are gone or out of reach")
        }
        NotReadyReason::ModuleUnavailable => format!("its bytes ({digest}) are gone or out of reach: {lost}"),
        _ => lost.message.clone(),
    }
}

//! A loaded version of a plugin, and the namespaces that it has to run without.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt as _;
use oarlock_core::Moment;
use oarlock_core::base::backoff::Backoff;
use oarlock_core::base::text::printable;
use oarlock_core::object::names::UnitId;
use oarlock_core::plugin::access::{Access, Lost, describe_lost};
use oarlock_core::plugin::manifest::Manifest;
use oarlock_core::plugin::status::LastGood;
use oarlock_core::plugin::unit_spec::UnitSpec;

use super::rights;
use super::units::Units;
use crate::base::clock;
use crate::loader::Refusal;
use crate::reconcile::{Program, Services};
use crate::source::Origin;
use crate::wasm::LoadedModule;

/// The time between checks of the host's rights. It grows, because a quota or a policy can forbid writes all day.
const CHECK_BACKOFF: Backoff = Backoff { first: Duration::from_millis(500), max: Duration::from_secs(15) };

pub struct Version {
    /// The state of the manifest under which it was loaded.
    pub origin: Origin,
    /// The generation of its spec. It is older than the origin's after a fallback to the last good version.
    pub generation: i64,
    pub manifest: Manifest,
    pub module: LoadedModule,
    pub units: Vec<UnitSpec>,
    pub lost: Lost,
    /// The server has forbidden a request, and no check since has found all rights in place.
    was_forbidden: bool,
    /// How many checks have run in a row, for the backoff.
    checks: u32,
    next_check: Moment,
}

impl Version {
    pub fn new(origin: &Origin, manifest: Manifest, module: LoadedModule, units: Vec<UnitSpec>, lost: Lost) -> Self {
        let (generation, origin, next_check) = (origin.generation(), origin.clone(), clock::now());
        Self { origin, generation, manifest, module, units, lost, was_forbidden: false, checks: 0, next_check }
    }

    pub fn rollout_id(&self) -> String {
        self.manifest.spec.rollout_id(&self.module.digest)
    }

    /// As the status and the cache have it.
    pub fn stored(&self) -> LastGood {
        LastGood::new(self.generation, &self.manifest.spec, &self.module.digest)
    }

    pub fn unit_ids(&self) -> Vec<UnitId> {
        self.units.iter().map(|unit| unit.id.clone()).collect()
    }

    pub fn programs(&self, services: &Services) -> Vec<Arc<Program>> {
        self.programs_without(self.lost.clone(), services)
    }

    fn programs_without(&self, lost: Lost, services: &Services) -> Vec<Arc<Program>> {
        let access = Access::new(&self.manifest.spec, &services.namespace).without(lost);
        Program::all(&self.module, &self.manifest, &self.units, access, &services.caches)
    }

    fn needs_check(&self) -> bool {
        self.was_forbidden || !self.lost.is_empty()
    }

    /// Waits until [`Version::follow_namespaces`] has something to do.
    pub async fn until_in_doubt(&mut self, units: &Units) {
        if !self.needs_check() {
            units.may_lack_rights.notified().await;
            self.was_forbidden = true;
        }
        clock::sleep_until(Some(self.next_check)).await;
    }

    /// If a check is due, moves `units` out of lost namespaces and into regained ones. Returns whether the host has
    /// its rights in the remaining namespaces, or None if that was not checked.
    pub async fn follow_namespaces(&mut self, services: &Services, units: &mut Units) -> Option<Result<(), Refusal>> {
        self.was_forbidden |= units.may_lack_rights.notified().now_or_never().is_some();
        if !self.needs_check() || clock::now() < self.next_check {
            return None;
        }
        self.checks =
            if clock::now() > self.next_check + CHECK_BACKOFF.max { 1 } else { self.checks.saturating_add(1) };
        let rights = self.check_rights(services, units).await;
        self.next_check = clock::now() + CHECK_BACKOFF.delay(self.checks, fastrand::u8(..));
        rights
    }

    async fn check_rights(&mut self, services: &Services, units: &mut Units) -> Option<Result<(), Refusal>> {
        let is_suspect = |name: &str| self.was_forbidden || self.lost.contains_key(name);
        let lost = rights::lost_namespaces(services, &self.manifest.spec, &self.units, is_suspect).await.ok()?;
        if lost == self.lost && !self.was_forbidden {
            return None;
        }
        let rights = rights::check(services, &self.manifest.spec, &self.units, &lost).await;
        if lost != self.lost && rights.is_ok() {
            if let Some(lack) = describe_lost(&lost) {
                tracing::warn!("{}; the plugin goes on in its other namespaces", printable(&lack));
            }
            units.take_over(&self.manifest.metadata.name, self.programs_without(lost.clone(), services)).await;
            (self.lost, self.checks) = (lost, 0);
        }
        self.was_forbidden = rights.is_err();
        Some(rights)
    }
}

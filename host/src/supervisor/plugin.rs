//! Supervises one plugin: loads each new version, syncs its caches while the old one runs, and then rolls it out.

use std::sync::Arc;
use std::time::Duration;

use oarlock_core::Moment;
use oarlock_core::base::backoff::Backoff;
use oarlock_core::base::text::printable;
use oarlock_core::object::names::Digest;
use oarlock_core::plugin::access::Lost;
use oarlock_core::plugin::manifest::{Manifest, Spec};
use oarlock_core::plugin::status::NotReadyReason;
use oarlock_core::plugin::unit_spec::UnitSpec;
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::entry::{Entry, Running};
use super::units::Units;
use super::version::Version;
use super::{bounds, namespaces, rights, webhooks};
use crate::base::activity::Work;
use crate::base::clock;
use crate::leader::{Elections, StopReason};
use crate::loader::{self, Refusal, obtain};
use crate::reconcile::{Blocker, Program, Services};
use crate::source::config_map::Edits;
use crate::source::{Found, Origin};
use crate::unit::{Newest, RolloutTarget};
use crate::wasm::LoadedModule;

const RETRY: Backoff = Backoff { first: Duration::from_millis(500), max: Duration::from_secs(15) };

/// How long to wait for a resolved digest to appear in the Plugin's status.
const PIN_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Plugin {
    pub services: Arc<Services>,
    pub entry: Arc<Entry>,
    pub units: Units,
    /// The module of a version that will be tried again, held so that it is not compiled again.
    retried: Option<LoadedModule>,
    pub running: Option<Version>,
    /// The version that the units are rolling out.
    pub incoming: Option<Version>,
    /// The rollout that the last attempt found rolled back.
    pub rolled_back: Option<RolloutTarget>,
    /// The version from which a user has taken rights, in case no leader could note that on its Lease.
    pub revoked: Option<String>,
    /// Since when the version before the newest has been out of reach.
    pub predecessor_lost_at: Option<Moment>,
}

pub async fn run(
    services: Arc<Services>,
    elections: Arc<Elections>,
    entry: Arc<Entry>,
    mut wanted: watch::Receiver<Option<Found>>,
    shutdown: CancellationToken,
) {
    let units = Units::new(services.clone(), elections, entry.webhooks.clone());
    let mut plugin = Plugin {
        units,
        services,
        entry,
        retried: None,
        running: None,
        incoming: None,
        rolled_back: None,
        revoked: None,
        predecessor_lost_at: None,
    };
    let mut uid = None;
    loop {
        let Some(found) = wanted.borrow_and_update().clone() else { break };
        // A deletion and a new Plugin of that name can arrive as one change.
        let earlier = std::mem::replace(&mut uid, found.origin.revision().map(|revision| revision.uid.clone()));
        if !found.has_manifest || (earlier.is_some() && earlier != uid) {
            plugin.remove();
        }
        let next_version = async {
            tokio::select! {
                () = Box::pin(plugin.follow(&found)) => wanted.changed().await,
                changed = wanted.changed() => changed,
            }
        };
        if !matches!(shutdown.run_until_cancelled(next_version).await, Some(Ok(()))) {
            plugin.units.stop(StopReason::ForNow);
            return plugin.units.stopped().await;
        }
    }
    plugin.remove();
    plugin.units.stopped().await;
}

impl Plugin {
    /// Applies one state of the manifest. When a newer one arrives, this future is dropped at whatever point it is.
    async fn follow(&mut self, found: &Found) {
        let namespace = self.services.namespace.clone();
        let spec = found.manifest.as_ref().ok().map(|manifest| &manifest.spec);
        found.bounds.iter().for_each(|bounds| self.units.elections.lease_view.expect(&bounds.metadata.name));
        if let Some(name) = self.entry.name.parse().ok().filter(|_| found.has_manifest) {
            self.entry.webhooks.loading(&name);
        }
        self.bound(found, self.running.as_ref().is_some_and(|running| bounds::may_replace(found, running)));
        let Some(source) = spec.and_then(|spec| spec.module.config_map.as_ref()) else {
            return self.try_version(found).await;
        };
        let mut edits = Edits::from_now(&self.services.caches, &namespace, source).await;
        loop {
            tokio::select! {
                () = self.try_version(found) => edits.next().await,
                () = edits.next() => {}
            }
        }
    }

    /// Retries until the version runs or is refused permanently. Then it keeps checking the rights of the version that
    /// runs.
    async fn try_version(&mut self, found: &Found) {
        if let Some(place) = found.manifest.as_ref().ok().and_then(|manifest| manifest.spec.module.place().ok()) {
            tracing::info!(module = %printable(&place.to_string()), "loading");
        }
        self.units.note_newest(Newest::Loading);
        let (mut permanent, mut failures) = (None::<Refusal>, 0);
        loop {
            let began = clock::now();
            let refusal = match permanent.take() {
                Some(refusal) => refusal,
                None => match self.attempt(found).await {
                    Ok(()) => return self.monitor_rights(found).await,
                    Err(refusal) => refusal,
                },
            };
            self.retried.take_if(|_| !refusal.is_transient);
            self.end_rollout().await;
            self.entry.rolling_out(None);
            let shown = self.fall_back(found, &refusal).await;
            self.bound_after(found, &refusal);
            self.refuse(found, &shown);
            if let Some(rolled_back) = self.rolled_back.take().filter(|_| shown == refusal) {
                self.until_promoted(found, &rolled_back).await;
                continue;
            }
            if !shown.is_transient {
                loop {
                    self.wait(found, &refusal, RETRY.max).await;
                }
            }
            failures += 1;
            let delay = retry_delay(&refusal, failures, clock::now().saturating_sub(began), fastrand::u8(..));
            // If only the fallback is worth another try, the refused version is not loaded again.
            self.wait(found, &refusal, delay).await;
            permanent = Some(refusal).filter(|refusal| !refusal.is_transient);
        }
    }

    /// Like [`Plugin::idle`], after a refusal. A rollout that it has superseded may still end.
    async fn wait(&mut self, found: &Found, refusal: &Refusal, time: Duration) {
        let until = clock::now() + time;
        while self.incoming.is_some() && clock::now() < until {
            self.idle(until.saturating_sub(clock::now()).min(Duration::from_secs(1))).await;
            self.end_rollout().await;
            self.bound_after(found, refusal);
        }
        self.idle(until.saturating_sub(clock::now())).await;
    }

    /// Waits for `time`. Meanwhile the running version still drops the namespaces that it loses, and resumes those that
    /// return.
    pub async fn idle(&mut self, time: Duration) {
        let until = clock::now() + time;
        loop {
            if let Some(version) = &mut self.running {
                version.follow_namespaces(&self.services, &mut self.units).await;
            }
            if clock::now() >= until {
                return;
            }
            sleep(until.saturating_sub(clock::now()).min(Duration::from_secs(1))).await;
        }
    }

    async fn attempt(&mut self, found: &Found) -> Result<(), Refusal> {
        let manifest = found
            .manifest
            .as_ref()
            .map_err(|problem| Refusal::permanent(NotReadyReason::InvalidSpec, problem.clone()))?;
        let (source, loading) = (&manifest.spec.module, Work::begin());
        let recalled;
        let pin = match (&found.origin, &source.oci) {
            (Origin::Resource { revision, pin: None }, Some(oci)) => {
                self.entry
                    .propose(revision, obtain::resolve(self.services.loader(), oci, source.digest.as_ref()).await?);
                // The first digest that any replica writes to the status arrives as a newer state, which cancels this
                // wait.
                sleep(PIN_TIMEOUT).await;
                let problem = "spec.module: the host can't pin it in the status; it needs patch on plugins/status";
                return Err(Refusal::transient(NotReadyReason::MissingRights, problem.into()));
            }
            (Origin::Resource { pin: Some(pin), .. }, Some(_)) => {
                loader::check_digest(pin, source.digest.as_ref()).map_err(|refusal| refusal.of("spec.module"))?;
                Some(pin)
            }
            (Origin::File { .. }, Some(oci)) if self.units.is_empty() => {
                recalled = obtain::resolve_or_recall(self.services.loader(), oci, source.digest.as_ref()).await?;
                Some(&recalled)
            }
            _ => None,
        };
        let (module, units) = self.load(manifest, &found.origin, pin).await?;
        self.retried = Some(module.clone());
        let earlier = self.earlier_spec(found);
        let lost = self.lost_namespaces(earlier.as_ref(), &manifest.spec, &units).await;
        let version = Version::new(&found.origin, Manifest::clone(manifest), module, units, lost);
        rights::check(&self.services, &manifest.spec, &version.units, &version.lost).await?;
        let (services, served) = (&self.services.clone(), &self.entry.webhooks.clone());
        let unconverted =
            webhooks::check_conversions(services, served, manifest, earlier.as_ref(), &version.units).await?;
        if found.origin.revision().is_none() {
            // Before any key runs on it, because the Leases may name it from then on.
            services.engine.cache.keep_version(&version.rollout_id(), &version.stored()).await;
        }
        let unjudged = self.run_predecessor(found, &version).await?;
        self.bound(found, self.running.as_ref().is_some_and(|running| bounds::replaces(&version, running)));
        let programs = version.programs(services);
        served.offer(services, &manifest.metadata.name, &programs);
        drop(loading);
        webhooks::start_converting(served, manifest, &unconverted, &programs).await?;
        self.until_ready(found, &programs).await?;
        self.roll_out(version, programs).await?;
        self.units.note_newest(Newest::Running);
        self.revoked = None;
        self.bound(found, false);
        self.entry.accepted(&found.origin);
        self.retried = None;
        namespaces::warn_of_traps(&self.services, &manifest.spec).await;
        self.until_no_rollout_can_begin(unjudged).await
    }

    /// The spec that runs, or else the last good one.
    fn earlier_spec(&self, found: &Found) -> Option<Spec> {
        let last_good = || found.last_good.as_ref()?.manifest(&self.entry.name).ok();
        self.entry.running_spec().or_else(|| last_good().map(|manifest| manifest.spec))
    }

    /// The namespaces to run without. One that the previous manifest did not name is never among them: it is more
    /// likely mistyped than deleted, so it should get the version refused.
    async fn lost_namespaces(&self, earlier: Option<&Spec>, spec: &Spec, units: &[UnitSpec]) -> Lost {
        let earlier = earlier.map(namespaces::named);
        let was_named = |name: &str| earlier.as_ref().is_none_or(|earlier| earlier.contains(name));
        rights::lost_namespaces(&self.services, spec, units, was_named).await.unwrap_or_default()
    }

    pub async fn load(
        &self,
        manifest: &Manifest,
        origin: &Origin,
        digest: Option<&Digest>,
    ) -> Result<(LoadedModule, Vec<UnitSpec>), Refusal> {
        loader::check_limits(&self.services.engine, manifest)?;
        let module = obtain::module(self.services.loader(), &manifest.spec.module, origin, digest).await?;
        let units = loader::load(&self.services.engine, manifest, &module).await?;
        webhooks::check_served(&self.services, &self.entry.webhooks, manifest, &units)?;
        loader::prepare(&self.services.engine, &module, manifest, &units).await?;
        Ok((module, units))
    }

    /// Delays the swap until the new programs can work, if swapping now would stop a unit that works.
    ///
    /// If they are blocked and there is a last good version to start instead, it fails at once so that the caller can.
    async fn until_ready(&mut self, found: &Found, programs: &[Arc<Program>]) -> Result<(), Refusal> {
        let lease_view = self.units.elections.lease_view.clone();
        let (mut progress, mut lease_changes) = (self.services.caches.progress(), lease_view.changes());
        let may_fall_back = self
            .fallback(found)
            .is_some_and(|good| self.units.is_empty() || good.generation < found.origin.generation());
        loop {
            let loses_class = |program: &Program| {
                let id = &program.unit_spec.id;
                (may_fall_back || self.units.is_working(Some(id))).then_some(())?;
                lease_view.verdict(id, &program.claims).refusal().map(Blocker::Refused)
            };
            let blocker = |program: &Arc<Program>| program.blocker(&program.access).or_else(|| loses_class(program));
            let worst =
                programs.iter().filter_map(blocker).max().filter(|_| may_fall_back || self.units.is_working(None));
            let Some(worst) = worst else { return Ok(()) };
            match worst.refusal() {
                Some(refusal) if may_fall_back => return Err(refusal),
                Some(refusal) => self.refuse(found, &refusal),
                None => {}
            }
            self.idle(Duration::ZERO).await;
            tokio::select! {
                _ = progress.changed() => {}
                () = lease_changes.next() => {}
                // No event tells when a rival's Lease expires.
                () = sleep(self.units.elections.timings.retry) => {}
            }
        }
    }

    /// Gives `version` all keys.
    pub async fn start(&mut self, version: Version, programs: Vec<Arc<Program>>) {
        let Version { origin, manifest, module, .. } = &version;
        self.units.take_over(&manifest.metadata.name, programs).await;
        let (units, digest, spec) = (self.units.states(), module.digest.clone(), manifest.spec.clone());
        let count = self.units.programs().count();
        let before = self.entry.running(Running { origin: origin.clone(), spec, version: version.stored(), units });
        let verb = if before.is_some_and(|before| before != digest) { "swapped in" } else { "loaded" };
        tracing::info!(%digest, units = count, "{verb}");
        self.running = Some(version);
    }

    /// Reports rights that the host loses while a version runs, and runs every key again when they return.
    async fn monitor_rights(&mut self, found: &Found) {
        let Some(version) = &mut self.running else { return };
        let mut is_refused = false;
        loop {
            version.until_in_doubt(&self.units).await;
            match version.follow_namespaces(&self.services, &mut self.units).await {
                Some(Err(refusal)) => {
                    if self.entry.refused(&found.origin, &refusal) {
                        tracing::error!("{}", printable(&refusal.message));
                    }
                    is_refused = true;
                }
                Some(Ok(())) if std::mem::take(&mut is_refused) => {
                    self.entry.accepted(&found.origin);
                    self.units.rerun();
                }
                _ => {}
            }
        }
    }

    fn remove(&mut self) {
        if !self.units.is_empty() {
            tracing::info!("removed; all that it made stays in place");
        }
        self.units.stop(StopReason::ForGood);
        (self.running, self.incoming, self.revoked) = (None, None, None);
        self.entry.removed();
        if let Ok(name) = self.entry.name.parse() {
            self.units.elections.lease_view.forget(&name);
            for crd in self.entry.webhooks.conversions(&name) {
                tracing::warn!(
                    "nothing converts {crd} now, so requests for its other versions fail; to serve only the stored one, \
                     run: oarlock migrate {crd} --drop-conversion"
                );
            }
            self.entry.webhooks.remove(&name);
        }
    }

    pub fn refuse(&self, found: &Found, refusal: &Refusal) {
        if let Some(name) = self.entry.name.parse().ok().filter(|_| found.has_manifest) {
            self.entry.webhooks.refused(&name, &refusal.message);
        }
        if self.entry.refused(&found.origin, refusal) {
            let outcome = match (self.units.is_empty(), self.units.are_stopped_by_grants()) {
                _ if refusal.reason == NotReadyReason::RolledBack => {
                    return tracing::error!("{}", printable(&found.origin.locate(&refusal.message)));
                }
                (true, _) => "",
                (false, true) => " the new version, and its narrower grants have stopped the old one",
                (false, false) => " the new version, and kept the last good one",
            };
            tracing::error!("refused{outcome}: {}", printable(&found.origin.locate(&refusal.message)));
        }
    }
}

/// The wait after an attempt that `took` this long. A module that never compiles in time waits four times as long as it
/// compiled, so that it can't keep a compiler busy.
pub(super) fn retry_delay(refusal: &Refusal, failures: u32, took: Duration, jitter: u8) -> Duration {
    let backoff = RETRY.delay(failures, jitter);
    if refusal.reason == NotReadyReason::InvalidModule { backoff.max(took * 4) } else { backoff }
}

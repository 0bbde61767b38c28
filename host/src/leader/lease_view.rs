//! Every unit's Lease, as the watch shows it, and who claims which class.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};

use oarlock_core::Moment;
use oarlock_core::election::claims::{Claim, ClaimVerdict, Claimant, Claims, Tenures, judge, number_claims};
use oarlock_core::lifecycle::hold::{KindCounts, PruneRecord};
use oarlock_core::object::kind::Kind;
use oarlock_core::object::names::{Namespace, PluginName, UnitId};
use oarlock_core::object::store::Change;
use oarlock_core::rollout::{RolloutRecord, RolloutRequest};
use oarlock_core::schedule::scheduler::Failing;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::lease::{Lease, leases_in};
use crate::base::clock;
use crate::cache::{Caches, Condition, Listener, Watch};

pub struct LeaseView {
    watch: Arc<Watch>,
    state: Mutex<State>,
    changes: watch::Sender<()>,
    progress: watch::Receiver<()>,
}

#[derive(Default)]
struct State {
    /// By name, each with the moment at which it last changed.
    leases: HashMap<Arc<str>, (Lease, Moment)>,
    /// The plugins that this host is asked to run, with their units' claims once they are loaded.
    local: HashMap<PluginName, Option<HashMap<UnitId, Claims>>>,
}

/// Signals when a Lease changes hands or its claims, status, approval or request change, but not on renewals.
pub struct LeaseChanges(watch::Receiver<()>, watch::Receiver<()>);

impl LeaseChanges {
    pub async fn next(&mut self) {
        tokio::select! {
            Ok(()) = self.0.changed() => {}
            Ok(()) = self.1.changed() => {}
        }
    }
}

impl LeaseView {
    pub(super) fn start(caches: &Caches, namespace: &Namespace) -> Arc<Self> {
        let lease_view = Arc::new(Self {
            watch: caches.watch(&leases_in(namespace)),
            state: Mutex::default(),
            changes: watch::Sender::new(()),
            progress: caches.progress(),
        });
        lease_view.watch.replay_to(&(Arc::downgrade(&lease_view) as Weak<dyn Listener>));
        lease_view
    }

    pub fn watch(&self) -> &Watch {
        &self.watch
    }

    pub fn changes(&self) -> LeaseChanges {
        LeaseChanges(self.changes.subscribe(), self.progress.clone())
    }

    /// Announces a plugin that is still loading. The claims on its Leases count meanwhile, so no rival takes its
    /// classes.
    pub fn expect(&self, plugin: &PluginName) {
        self.edit(|state| _ = state.local.entry(plugin.clone()).or_default());
    }

    pub fn loaded(&self, plugin: &PluginName, claims: HashMap<UnitId, Claims>) {
        self.edit(|state| _ = state.local.insert(plugin.clone(), Some(claims)));
    }

    pub fn forget(&self, plugin: &PluginName) {
        self.edit(|state| _ = state.local.remove(plugin));
    }

    /// Whether `unit` may act on `claims`.
    ///
    /// A Lease outlives its plugin, so it only counts while this host has that plugin or some host holds it.
    pub fn verdict(&self, unit: &UnitId, claims: &Claims) -> ClaimVerdict {
        self.verdict_and_tenures(unit, claims, None).0
    }

    /// The verdict, and the tenure numbers for the unit's next write of `own`, its Lease. There are no numbers if the
    /// unit is refused or the Leases can't be read.
    ///
    /// Both come from one snapshot. Otherwise a unit could rank itself above an owner that the verdict had not seen.
    pub(super) fn verdict_and_tenures(
        &self,
        unit: &UnitId,
        claims: &Claims,
        own: Option<&Lease>,
    ) -> (ClaimVerdict, Option<Vec<(Claim, u64)>>) {
        if claims.is_empty() {
            return (ClaimVerdict::Clear, None);
        }
        if !self.is_readable() {
            return (ClaimVerdict::Wait, None);
        }
        let (state, now, name) = (self.state.lock(), clock::now(), unit.name());
        let rival = |(lease, changed_at): &(Lease, Moment)| {
            let id = lease.unit.as_ref().filter(|id| id.plugin != unit.plugin)?;
            let leading = is_held(lease, *changed_at, now);
            let local = state.local.get(&id.plugin);
            let loaded = local.and_then(|units| units.as_ref()?.get(id));
            let stored = (leading || local.is_some_and(Option::is_none)).then_some(&lease.claims);
            let claims = loaded.into_iter().chain(stored).flatten().cloned().collect();
            Some(Claimant {
                plugin: id.plugin.clone(),
                claims,
                tenures: lease.tenures.clone(),
                seniority: lease.seniority.clone(),
                leading,
            })
        };
        let rivals: Vec<Claimant> = state.leases.values().filter_map(rival).collect();
        let listed = state.leases.get(name.as_str()).map(|(lease, _)| (&lease.tenures, &lease.seniority));
        let verdict = judge(claims, listed, &rivals);
        // The numbers also exceed those of absent plugins, so that one that returns does not take the class back.
        let others = state.leases.values().filter(|(lease, _)| *lease.id.name != name);
        let others: Vec<&Tenures> = others.map(|(lease, _)| &lease.tenures).collect();
        let tenures = (!matches!(verdict, ClaimVerdict::Refused { .. }))
            .then(|| number_claims(claims, own.map(|lease| &lease.tenures), &others));
        (verdict, tenures)
    }

    pub fn is_readable(&self) -> bool {
        self.condition().is_readable()
    }

    /// Who leads each of a plugin's units that has a leader, on any host. None until the Leases have been listed.
    pub fn leaders(&self, plugin: &str) -> Option<BTreeMap<UnitId, String>> {
        if self.condition() == Condition::Starting {
            return None;
        }
        let (state, now) = (self.state.lock(), clock::now());
        let held = state.leases.values().filter(|(lease, changed_at)| is_held(lease, *changed_at, now));
        let leader = |(lease, _): &(Lease, Moment)| {
            let unit = lease.unit.as_ref().filter(|unit| unit.plugin.as_str() == plugin)?;
            Some((unit.clone(), lease.record.holder.clone()))
        };
        Some(held.filter_map(leader).collect())
    }

    /// Whether a unit of any other plugin leads with this claim.
    pub fn is_claimed_by_another(&self, plugin: &PluginName, claim: &Claim) -> bool {
        let is_rival = |lease: &Lease| lease.unit.as_ref().is_some_and(|unit| unit.plugin != *plugin);
        let (state, now) = (self.state.lock(), clock::now());
        state
            .leases
            .values()
            .any(|(lease, at)| is_rival(lease) && lease.claims.contains(claim) && is_held(lease, *at, now))
    }

    /// The pruning record on a unit's Lease, and whether the unit has a leader.
    pub fn pruning(&self, unit: &str) -> (Option<Arc<PruneRecord>>, bool) {
        let state = self.state.lock();
        let lease = state.leases.get(unit);
        lease.map_or((None, false), |(lease, at)| (lease.status.pruning.clone(), is_held(lease, *at, clock::now())))
    }

    pub fn is_approved(&self, plugin: &PluginName, version: &str) -> bool {
        let is_of_plugin = |lease: &Lease| lease.unit.as_ref().is_some_and(|unit| unit.plugin == *plugin);
        self.state.lock().leases.values().any(|(it, _)| it.approved.as_deref() == Some(version) && is_of_plugin(it))
    }

    /// Counts the deletions that these units hold back on any replica, and all children of the units that hold some
    /// back.
    pub fn held<'a>(&self, units: impl Iterator<Item = &'a UnitId>) -> (KindCounts, KindCounts) {
        let (names, state) = (units.map(UnitId::name).collect::<Vec<_>>(), self.state.lock());
        let records = names.iter().filter_map(|name| state.leases.get(name.as_str())?.0.held());
        records
            .fold(Default::default(), |(held, all), record| (held.plus(&record.unwanted), all.plus(&record.children)))
    }

    /// The rollout record of each of the units with these names, and the newest request on their Leases for `version`.
    pub fn rollout(&self, units: &[String], version: &str) -> (Vec<Option<Arc<RolloutRecord>>>, RolloutRequest) {
        let state = self.state.lock();
        let leases = || units.iter().map(|unit| state.leases.get(unit.as_str()).map(|(lease, _)| lease));
        let request = RolloutRequest::newest(version, leases().filter_map(|lease| lease?.rollout_request.as_ref()));
        (leases().map(|lease| lease?.status.rollout.clone()).collect(), request)
    }

    /// Whether a user has taken rights from this version of the units with these names.
    pub fn is_revoked(&self, units: &[String], version: &str) -> bool {
        let state = self.state.lock();
        let mut leases = units.iter().filter_map(|unit| state.leases.get(unit.as_str()));
        leases.any(|(lease, _)| lease.status.revoked.as_deref() == Some(version))
    }

    pub fn rollout_record(&self, unit: &UnitId) -> Option<Arc<RolloutRecord>> {
        self.state.lock().leases.get(unit.name().as_str())?.0.status.rollout.clone()
    }

    /// Waits until the Leases have been listed, or that has failed.
    pub async fn until_listed(&self) {
        let mut changes = self.changes();
        while self.condition() == Condition::Starting {
            changes.next().await;
        }
    }

    /// The unit's failing keys, as its leader last wrote them on the Lease.
    pub fn failing(&self, unit: &UnitId) -> Option<Failing> {
        self.state.lock().leases.get(unit.name().as_str())?.0.status.failing.clone()
    }

    pub(super) fn condition(&self) -> Condition {
        self.watch.condition()
    }

    pub(super) fn lease(&self, name: &str) -> Option<(Lease, Moment)> {
        self.state.lock().leases.get(name).cloned()
    }

    fn edit(&self, edit: impl FnOnce(&mut State)) {
        edit(&mut self.state.lock());
        self.changes.send_replace(());
    }
}

fn is_held(lease: &Lease, changed_at: Moment, now: Moment) -> bool {
    !lease.record.holder.is_empty() && now < changed_at + lease.record.duration
}

impl Listener for LeaseView {
    fn changed(&self, _: &Kind, change: &Change) {
        let Some(new) = change.new.as_deref().map(Lease::read) else {
            return self.edit(|state| _ = state.leases.remove(&change.id.name));
        };
        let old = self.state.lock().leases.insert(change.id.name.clone(), (new.clone(), clock::now()));
        let differs = |old: &Lease| {
            (&old.record.holder, &old.claims, &old.status, &old.approved, &old.rollout_request)
                != (&new.record.holder, &new.claims, &new.status, &new.approved, &new.rollout_request)
        };
        if old.is_none_or(|(old, _)| differs(&old)) {
            self.changes.send_replace(());
        }
    }
}

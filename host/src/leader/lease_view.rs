//! Every unit's Leases, as the watch shows them, and who claims which class.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Weak};

use oarlock_core::Moment;
use oarlock_core::election::claims::{Claim, ClaimVerdict, Claimant, Claims, Tenures, judge, number_claims};
use oarlock_core::election::shards::{ShardId, Sharding};
use oarlock_core::lifecycle::hold::{KindCounts, PruneRecord};
use oarlock_core::object::kind::Kind;
use oarlock_core::object::names::{Namespace, PluginName, UnitId};
use oarlock_core::object::store::Change;
use oarlock_core::rollout::{RolloutPhase, RolloutRecord, RolloutRequest};
use oarlock_core::schedule::scheduler::Failing;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::lease::{LeaderStatus, Lease, leases_in};
use super::unit_leases::{Seen, UnitLeases};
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
    units: BTreeMap<UnitId, UnitLeases>,
    /// The plugins that this host is asked to run, with their units' claims once they are loaded.
    local: HashMap<PluginName, Option<HashMap<UnitId, Claims>>>,
}

impl State {
    fn of_plugin<'a>(&'a self, plugin: &'a str) -> impl Iterator<Item = (&'a UnitId, &'a UnitLeases)> {
        self.units.iter().filter(move |(unit, _)| unit.plugin.as_str() == plugin)
    }
}

/// A Lease that has a leader.
pub(super) struct Holding {
    pub holder: String,
    pub since: Moment,
    /// A new leader would know less of how a rollout's keys have fared.
    pub is_movable: bool,
}

#[derive(Default)]
pub struct Holds {
    /// The deletions that wait for an approval.
    pub held: KindCounts,
    /// All children of the units that hold some back.
    pub children: KindCounts,
    /// The shards of a split unit have yet to say whether they hold.
    pub is_recounting: bool,
}

/// Signals when a Lease changes hands or what it says changes, but not on renewals.
pub struct LeaseChanges(watch::Receiver<()>, watch::Receiver<()>);

impl LeaseChanges {
    pub(super) fn new(changes: watch::Receiver<()>, progress: watch::Receiver<()>) -> Self {
        Self(changes, progress)
    }

    /// Whether there has been a change since the last call.
    pub(super) fn take(&mut self) -> bool {
        self.0.borrow_and_update().has_changed() | self.1.borrow_and_update().has_changed()
    }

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

    /// The verdict, and the tenure numbers for the unit's next write of `own`, its first Lease. There are no numbers if
    /// the unit is refused or the Leases can't be read.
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
        let (state, now) = (self.state.lock(), clock::now());
        let rival = |(id, leases): (&UnitId, &UnitLeases)| {
            let (first, local) =
                (leases.all().next().filter(|_| id.plugin != unit.plugin)?, state.local.get(&id.plugin));
            let loaded = local.and_then(|units| units.as_ref()?.get(id));
            let stored = leases.all().filter(|seen| seen.is_held(now) || local.is_some_and(Option::is_none));
            let all = || loaded.into_iter().chain(stored.clone().map(|seen| &seen.lease.claims)).flatten();
            all().any(|claim| claims.contains(claim)).then(|| Claimant {
                plugin: id.plugin.clone(),
                claims: all().cloned().collect(),
                tenures: first.lease.tenures.clone(),
                seniority: first.lease.seniority.clone(),
                leading: leases.all().any(|seen| seen.is_held(now)),
            })
        };
        let rivals: Vec<Claimant> = state.units.iter().filter_map(rival).collect();
        let listed = state.units.get(unit).and_then(|leases| leases.get(0));
        let verdict = judge(claims, listed.map(|seen| (&seen.lease.tenures, &seen.lease.seniority)), &rivals);
        // The numbers also exceed those of absent plugins, so that one that returns does not take the class back.
        let others = state.units.iter().filter(|(id, _)| *id != unit).filter_map(|(_, leases)| leases.get(0));
        let others: Vec<&Tenures> = others.map(|seen| &seen.lease.tenures).collect();
        let tenures = (!matches!(verdict, ClaimVerdict::Refused { .. }))
            .then(|| number_claims(claims, own.map(|lease| &lease.tenures), &others));
        (verdict, tenures)
    }

    pub fn is_readable(&self) -> bool {
        self.condition().is_readable()
    }

    /// The split that counts for the unit.
    pub fn sharding(&self, unit: &UnitId) -> Sharding {
        self.of_unit(unit, UnitLeases::sharding)
    }

    /// Who leads each of a plugin's shards that has a leader, on any host. None until the Leases have been listed.
    pub fn leaders(&self, plugin: &str) -> Option<BTreeMap<ShardId, String>> {
        if self.condition() == Condition::Starting {
            return None;
        }
        let (state, now) = (self.state.lock(), clock::now());
        let held =
            state.of_plugin(plugin).flat_map(|(_, leases)| leases.current().flatten()).filter(|it| it.is_held(now));
        Some(held.filter_map(|seen| Some((seen.lease.shard_id()?, seen.lease.record.holder.clone()))).collect())
    }

    pub fn leader(&self, id: &ShardId) -> Option<String> {
        let holder = |seen: &Seen| seen.is_held(clock::now()).then(|| seen.lease.record.holder.clone());
        self.of_unit(&id.unit, |leases| leases.current().nth(id.index.into())?.and_then(holder))
    }

    /// All Leases that have a leader, and the holders of those that have expired.
    pub(super) fn holdings(&self) -> (BTreeMap<ShardId, Holding>, BTreeSet<String>) {
        let (state, now) = (self.state.lock(), clock::now());
        let current = state.units.values().flat_map(|leases| leases.current().flatten());
        let (held, free): (Vec<_>, Vec<_>) = current.partition(|seen| seen.is_held(now));
        let holding = |Seen { lease, held_since, .. }: &Seen| {
            let is_movable = lease.status.rollout.as_ref().is_none_or(|it| it.phase != RolloutPhase::Progressing);
            Some((lease.shard_id()?, Holding { holder: lease.record.holder.clone(), since: *held_since, is_movable }))
        };
        let is_recent = |seen: &&Seen| now < seen.changed_at + seen.lease.record.duration * 2;
        let expired = free.into_iter().filter(is_recent).map(|seen| seen.lease.record.holder.clone());
        (held.into_iter().filter_map(holding).collect(), expired.collect())
    }

    /// Whether a unit of any other plugin leads with this claim.
    pub fn is_claimed_by_another(&self, plugin: &PluginName, claim: &Claim) -> bool {
        let (state, now) = (self.state.lock(), clock::now());
        let mut rivals = state.units.iter().filter(|(unit, _)| unit.plugin != *plugin).flat_map(|(_, it)| it.all());
        rivals.any(|seen| seen.lease.claims.contains(claim) && seen.is_held(now))
    }

    /// For each of a unit's shards, the pruning record on its Lease, and whether it has a leader.
    pub fn pruning(&self, unit: &UnitId) -> Vec<(Option<Arc<PruneRecord>>, bool)> {
        let shard = |seen: &Seen| (seen.lease.status.pruning.clone(), seen.is_held(clock::now()));
        self.of_unit(unit, |leases| leases.current().map(|seen| seen.map(shard).unwrap_or_default()).collect())
    }

    pub fn is_approved(&self, id: &ShardId, review: &str) -> bool {
        self.of_unit(&id.unit, |leases| leases.get(id.index).is_some_and(|seen| seen.lease.approves(review)))
    }

    /// What these units hold back, on any replica.
    pub fn holds(&self, units: &[UnitId]) -> Holds {
        let (state, mut holds) = (self.state.lock(), Holds::default());
        for leases in units.iter().filter_map(|unit| state.units.get(unit)) {
            if let Some((held, children)) = Lease::held_in(leases.current().flatten().map(|seen| &seen.lease)) {
                (holds.held, holds.children) = (holds.held.plus(&held), holds.children.plus(&children));
            }
            holds.is_recounting |= leases.is_recounting();
        }
        holds
    }

    /// The rollout record of each shard of these units, and the newest request on their Leases for `version`.
    pub fn rollout(&self, units: &[UnitId], version: &str) -> (Vec<Option<Arc<RolloutRecord>>>, RolloutRequest) {
        let (state, none) = (self.state.lock(), UnitLeases::default());
        let units = || units.iter().map(|unit| state.units.get(unit).unwrap_or(&none));
        let requests = units().flat_map(UnitLeases::all).filter_map(|seen| seen.lease.rollout_request.as_ref());
        let records = units().flat_map(UnitLeases::current).map(|seen| seen?.lease.status.rollout.clone());
        (records.collect(), RolloutRequest::newest(version, requests))
    }

    /// Whether a user has taken rights from this version of these units.
    pub fn is_revoked(&self, units: &[UnitId], version: &str) -> bool {
        let is_revoked = |seen: &Seen| seen.lease.status.revoked.as_deref() == Some(version);
        units.iter().any(|unit| self.of_unit(unit, |leases| leases.current().flatten().any(is_revoked)))
    }

    pub fn rollout_record(&self, id: &ShardId) -> Option<Arc<RolloutRecord>> {
        self.of_unit(&id.unit, |leases| leases.current().nth(id.index.into())??.lease.status.rollout.clone())
    }

    /// Waits until the Leases have been listed, or that has failed.
    pub async fn until_listed(&self) {
        let mut changes = self.changes();
        while self.condition() == Condition::Starting {
            changes.next().await;
        }
    }

    /// The unit's failing keys, as its leaders last wrote them on the Leases.
    pub fn failing(&self, unit: &UnitId) -> Option<Failing> {
        self.of_unit(unit, |leases| Failing::sum(leases.current().map(|seen| seen?.lease.status.failing.as_ref())))
    }

    pub(super) fn condition(&self) -> Condition {
        self.watch.condition()
    }

    pub(super) fn lease(&self, id: &ShardId) -> Option<(Lease, Moment)> {
        self.of_unit(&id.unit, |leases| leases.get(id.index).map(|seen| (seen.lease.clone(), seen.changed_at)))
    }

    pub(super) fn of_unit<T>(&self, unit: &UnitId, read: impl FnOnce(&UnitLeases) -> T) -> T {
        read(self.state.lock().units.get(unit).unwrap_or(&UnitLeases::default()))
    }

    fn edit(&self, edit: impl FnOnce(&mut State)) {
        edit(&mut self.state.lock());
        self.changes.send_replace(());
    }
}

/// A copy of a Lease under another name is not the unit's.
fn identify(lease: Lease) -> Option<(ShardId, Lease)> {
    Some((lease.shard_id().filter(|id| id.lease_name() == *lease.id.name)?, lease))
}

fn is_news(old: &Lease, new: &Lease) -> bool {
    let gist = |lease: &Lease| {
        let failing = lease.status.failing.clone().filter(|failing| failing.count > 0);
        (lease.sharding, LeaderStatus { failing, ..lease.status.clone() })
    };
    (&old.record.holder, &old.claims, &old.approved, &old.rollout_request, gist(old))
        != (&new.record.holder, &new.claims, &new.approved, &new.rollout_request, gist(new))
}

impl Listener for LeaseView {
    fn changed(&self, _: &Kind, change: &Change) {
        let Some((id, new)) = change.new.as_deref().map(Lease::read).and_then(identify) else {
            let Some((id, _)) = change.old.as_deref().map(Lease::read).and_then(identify) else { return };
            return self.edit(|state| {
                if state.units.get_mut(&id.unit).is_some_and(|leases| leases.remove(id.index, clock::now())) {
                    state.units.remove(&id.unit);
                }
            });
        };
        let old = self.state.lock().units.entry(id.unit).or_default().insert(new.clone(), clock::now());
        if old.is_none_or(|old| is_news(&old, &new)) {
            self.changes.send_replace(());
        }
    }
}

//! The installation's replicas as their Leases show them, and what this one wants to announce.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use oarlock_core::Moment;
use oarlock_core::election::shards::ShardId;
use oarlock_core::object::kind::Kind;
use oarlock_core::object::names::Namespace;
use oarlock_core::object::store::Change;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;

use super::lease_view::LeaseChanges;
use super::replica_lease::{Announcement, ReplicaLease, replica_leases_in, short_name};
use crate::base::clock;
use crate::cache::{Caches, Condition, Listener, Watch};

pub struct Replicas {
    identity: String,
    watch: Arc<Watch>,
    state: Mutex<State>,
    changes: watch::Sender<()>,
    progress: watch::Receiver<()>,
    /// A replica has one question at a time.
    pub(super) asking: tokio::sync::Mutex<()>,
}

#[derive(Default)]
pub(super) struct State {
    /// By name.
    pub leases: BTreeMap<Arc<str>, Replica>,
    /// Each Lease that this replica could lead, with its short name.
    pub candidacies: BTreeMap<ShardId, String>,
    /// Those that it holds or is taking, which the watch may not show yet.
    pub taken: BTreeSet<ShardId>,
    pub is_ready: bool,
    /// Without the candidacies.
    pub own: Announcement,
}

#[derive(Clone)]
pub(super) struct Replica {
    pub lease: Arc<ReplicaLease>,
    changed_at: Moment,
    /// Since when its holder has had any candidacy.
    pub ready_since: Option<Moment>,
}

impl Replica {
    pub fn is_held(&self) -> bool {
        clock::now() < self.lease.record.free_at(self.changed_at)
    }

    pub fn is_abandoned(&self) -> bool {
        !self.lease.record.holder.is_empty() && !self.is_held()
    }
}

impl Replicas {
    pub(super) fn start(caches: &Caches, namespace: &Namespace, identity: &str) -> Arc<Self> {
        let replicas = Arc::new(Self {
            identity: identity.into(),
            watch: caches.watch(&replica_leases_in(namespace)),
            state: Mutex::default(),
            changes: watch::Sender::new(()),
            progress: caches.progress(),
            asking: tokio::sync::Mutex::default(),
        });
        replicas.watch.replay_to(&(Arc::downgrade(&replicas) as Weak<dyn Listener>));
        replicas
    }

    pub(super) fn condition(&self) -> Condition {
        self.watch.condition()
    }

    /// Signals when a replica comes or goes, and when any announcement changes or is to change.
    pub(super) fn changes(&self) -> LeaseChanges {
        LeaseChanges::new(self.changes.subscribe(), self.progress.clone())
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// `edit` returns whether it has changed anything.
    pub(super) fn edit(&self, edit: impl FnOnce(&mut State) -> bool) {
        if edit(&mut self.state.lock()) {
            self.changes.send_replace(());
        }
    }

    pub(super) fn note_candidacy(&self, id: &ShardId, can_lead: bool) {
        self.edit(|state| match (can_lead, state.candidacies.contains_key(id)) {
            (true, false) => state.candidacies.insert(id.clone(), short_name(id)).is_none(),
            (false, true) => state.candidacies.remove(id).is_some(),
            _ => false,
        });
    }

    pub(super) fn note_taking(&self, id: &ShardId, is_taking: bool) {
        let taken = &mut self.state.lock().taken;
        _ = if is_taking { taken.insert(id.clone()) } else { taken.remove(id) };
    }

    /// Only a ready replica is given Leases.
    pub fn note_readiness(&self, is_ready: bool) {
        self.edit(|state| std::mem::replace(&mut state.is_ready, is_ready) != is_ready);
    }

    pub(super) fn announcement(&self) -> Announcement {
        let state = self.state.lock();
        let candidacies: BTreeSet<_> = state.candidacies.values().filter(|_| state.is_ready).cloned().collect();
        Announcement { candidacies, ..state.own.clone() }
    }

    /// The other replicas that are alive, by their identities.
    pub(super) fn others(&self) -> BTreeMap<String, Replica> {
        let state = self.state.lock();
        let others = state.leases.values().filter(|seen| seen.is_held() && seen.lease.record.holder != self.identity);
        others.map(|seen| (seen.lease.record.holder.clone(), seen.clone())).collect()
    }
}

impl Listener for Replicas {
    fn changed(&self, _: &Kind, change: &Change) {
        let Some(lease) = change.new.as_deref().map(ReplicaLease::read).map(Arc::new) else {
            return self.edit(|state| state.leases.remove(&change.id.name).is_some());
        };
        self.edit(|state| {
            let is_same = |old: &Replica| old.is_held() && old.lease.record.holder == lease.record.holder;
            let (old, now) = (state.leases.remove(&change.id.name).filter(is_same), clock::now());
            let ready_since = old.as_ref().and_then(|old| old.ready_since).unwrap_or(now);
            let ready_since = (!lease.announcement.candidacies.is_empty()).then_some(ready_since);
            state.leases.insert(change.id.name.clone(), Replica { lease: lease.clone(), changed_at: now, ready_since });
            old.is_none_or(|old| old.lease.announcement != lease.announcement)
        });
    }
}

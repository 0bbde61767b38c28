//! One shared cache, as its readers see it.

use std::collections::BTreeSet;
use std::sync::{Arc, Weak};

use oarlock_core::Moment;
use oarlock_core::base::fingerprint::Fingerprint;
use oarlock_core::object::filter::Filter;
use oarlock_core::object::store::{Change, ObjectState, Store};
use oarlock_core::object::{Extent, Id, Object, Version};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Barrier, Condition, Context, Listener, Listeners, reflector};
use crate::base::clock;
use crate::base::tasks::Task;
use crate::cluster::Query;

pub struct Watch {
    cache: Arc<Cache>,
    /// A hash of what it watches.
    key: String,
    _reflector: Task,
}

/// What a watch's readers share with the task that follows the server.
pub(super) struct Cache {
    pub query: Query,
    pub store: Mutex<Store>,
    pub progress: Mutex<Progress>,
    pub list_wanted: Notify,
    pub catch_up_wanted: Notify,
    listeners: Listeners,
}

pub(super) struct Progress {
    pub condition: Condition,
    /// When the newest finished list began.
    pub listed_at: Option<Moment>,
    /// When its objects were found to be wrong. The cache is unreadable until a list that begins later.
    pub stale_at: Option<Moment>,
    /// The cache has all that was written before this.
    pub complete_at: Option<Moment>,
    /// Someone needs all that was written before this.
    pub catch_up_wanted_at: Option<Moment>,
    /// The positions for which someone waits.
    pub awaited: BTreeSet<Version>,
}

impl Progress {
    pub fn is_stale(&self) -> bool {
        self.stale_at > self.listed_at
    }
}

impl Cache {
    /// Changes the store and tells the listeners in one step, so that no reader sees a change before they have.
    pub fn update<C: IntoIterator<Item = Change>>(&self, update: impl FnOnce(&mut Store) -> C) {
        let mut store = self.store.lock();
        for change in update(&mut store) {
            self.listeners.changed(&self.query.resource.kind, &change);
        }
    }
}

impl Watch {
    pub(super) fn start(query: Query, context: &Context) -> Self {
        let key = hex::encode(&Fingerprint::of([query.path("")]).bytes()[..8]);
        let cache = Arc::new(Cache {
            query,
            store: Mutex::default(),
            progress: Mutex::new(Progress {
                condition: Condition::Starting,
                listed_at: None,
                stale_at: None,
                complete_at: None,
                catch_up_wanted_at: None,
                awaited: BTreeSet::new(),
            }),
            list_wanted: Notify::new(),
            catch_up_wanted: Notify::new(),
            listeners: Listeners::default(),
        });
        Self { _reflector: context.tasks.spawn("watch", reflector::run(cache.clone(), context.clone())), cache, key }
    }

    pub fn query(&self) -> &Query {
        &self.cache.query
    }

    pub fn condition(&self) -> Condition {
        let progress = self.cache.progress.lock();
        match progress.condition.clone() {
            Condition::Synced if progress.is_stale() => Condition::Starting,
            Condition::Lagging(why) if progress.is_stale() => Condition::Failing(why),
            condition => condition,
        }
    }

    /// The version up to which the server has told it everything, and how many objects it holds.
    pub fn position(&self) -> (Version, usize) {
        let store = self.cache.store.lock();
        (store.position().clone(), store.count())
    }

    /// Makes the cache unreadable until it has listed again.
    pub fn mark_stale(&self) {
        self.cache.progress.lock().stale_at = Some(clock::now());
        self.cache.list_wanted.notify_one();
    }

    /// When its newest list began.
    pub fn listed_at(&self) -> Option<Moment> {
        self.cache.progress.lock().listed_at
    }

    pub(super) fn key(&self) -> &str {
        &self.key
    }

    /// See [`Store::watermark`].
    pub(super) fn watermark(&self) -> Option<Version> {
        let is_readable = self.condition().is_readable();
        self.cache.store.lock().watermark().filter(|_| is_readable).cloned()
    }

    pub fn subscribe(&self, listener: Weak<dyn Listener>) {
        self.cache.listeners.add(listener);
    }

    /// Subscribes, and first tells the listener of each object that is already there.
    pub fn replay_to(&self, listener: &Weak<dyn Listener>) {
        let mut store = self.cache.store.lock();
        self.subscribe(listener.clone());
        let Some(listener) = listener.upgrade() else { return };
        for object in store.list(&Filter::default()) {
            let change = Change { id: object.id.clone(), old: None, new: Some(object) };
            listener.changed(&self.query().resource.kind, &change);
        }
    }

    pub fn get(&self, id: &Id) -> Option<Arc<Object>> {
        self.cache.store.lock().get(id)
    }

    pub fn list(&self, filter: &Filter) -> Vec<Arc<Object>> {
        self.cache.store.lock().list(filter)
    }

    /// Whether the cache has passed `barrier`. If not, it starts to catch up.
    pub fn catch_up_to(&self, barrier: &Barrier) -> bool {
        let (since, watermark) = (Some(barrier.since), barrier.watermarks.get(self));
        // Held throughout, so that the watermark can't go by before it is awaited.
        let store = self.cache.store.lock();
        let mut progress = self.cache.progress.lock();
        if progress.complete_at >= since || watermark.is_some_and(|watermark| store.position() >= watermark) {
            return true;
        }
        progress.awaited.extend(watermark.cloned());
        if progress.catch_up_wanted_at < since {
            progress.catch_up_wanted_at = since;
            self.cache.catch_up_wanted.notify_one();
        }
        false
    }

    /// Stores an object as this watch would have received it: filtered by its selector, and cut to its metadata if need
    /// be.
    pub(super) fn record(&self, whole: &Arc<Object>) {
        let Query { resource, selector, extent, .. } = self.query();
        let object = match (selector.matches(whole), extent) {
            (false, _) => None,
            (true, Extent::Whole) => Some(whole.clone()),
            (true, Extent::Metadata) => match whole.to_metadata(&resource.kind) {
                Ok(metadata) => Some(Arc::new(metadata)),
                Err(_) => return,
            },
        };
        self.cache.update(|store| store.learned(ObjectState { object, ..ObjectState::present(whole.clone()) }));
    }

    pub(super) fn record_gone(&self, last: &Object) {
        self.cache.update(|store| store.gone(last));
    }
}

//! One watch and cache per kind and scope, shared by all plugins.
//!
//! Locks are taken in one order: a watch's store, then whatever its listeners lock.

mod barrier;
mod reflector;
#[cfg(test)]
mod reflector_tests;
mod subscription;
mod view;
mod watch;

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Weak};
use std::time::Duration;

pub use barrier::{Barrier, Watermarks};
use oarlock_core::object::error::CallError;
use oarlock_core::object::kind::{Kind, Resource};
use oarlock_core::object::store::Change;
use oarlock_core::object::{Id, Object};
use parking_lot::Mutex;
pub use subscription::Subscription;
pub use view::{View, ViewSpec};
pub use watch::Watch;

use crate::base::tasks::Tasks;
use crate::cluster::{Cluster, Query};

const CONVERSION_TIMEOUT: Duration = Duration::from_secs(2);

/// Is called for each change to a cache, before any reader can see it. The cache is locked, so it must not read any
/// cache.
pub trait Listener: Send + Sync {
    fn changed(&self, kind: &Kind, change: &Change);
}

/// Listeners that stay subscribed for as long as they live.
#[derive(Default)]
struct Listeners(Mutex<Vec<Weak<dyn Listener>>>);

impl Listeners {
    fn add(&self, listener: Weak<dyn Listener>) {
        let mut listeners = self.0.lock();
        listeners.retain(|listener| listener.strong_count() > 0);
        listeners.push(listener);
    }
}

impl Listener for Listeners {
    fn changed(&self, kind: &Kind, change: &Change) {
        self.0.lock().iter().filter_map(Weak::upgrade).for_each(|listener| listener.changed(kind, change));
    }
}

/// Whether a cache can be read. The variants sort from best to worst.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Condition {
    Synced,
    /// Readable, but falling behind while the watch fails for this reason.
    Lagging(String),
    Starting,
    /// Not readable, for this reason.
    Failing(String),
    /// The cluster does not serve the kind.
    Missing,
}

impl Condition {
    pub fn is_readable(&self) -> bool {
        matches!(self, Self::Synced | Self::Lagging(_))
    }
}

pub struct Caches {
    context: Context,
    watches: Shared<Query, Watch>,
    views: Shared<ViewSpec, View>,
}

/// What every watch and view works with.
#[derive(Clone)]
struct Context {
    cluster: Cluster,
    tasks: Tasks,
    watch_timeout: Duration,
    progress: tokio::sync::watch::Sender<()>,
}

impl Caches {
    pub fn new(cluster: Cluster, tasks: Tasks, watch_timeout: Duration) -> Arc<Self> {
        let context = Context { cluster, tasks, watch_timeout, progress: tokio::sync::watch::Sender::new(()) };
        Arc::new(Self { context, watches: Shared::default(), views: Shared::default() })
    }

    /// A watch runs for as long as someone holds it.
    pub fn watch(&self, query: &Query) -> Arc<Watch> {
        self.watches.get(query, || Watch::start(query.clone(), &self.context))
    }

    pub fn watches(&self) -> Vec<Arc<Watch>> {
        self.watches.0.lock().values().filter_map(Weak::upgrade).collect()
    }

    pub fn view(self: &Arc<Self>, spec: &ViewSpec) -> Arc<View> {
        self.views.get(spec, || View::start(spec.clone(), self))
    }

    /// Signals whenever a cache's condition changes, or it has caught up.
    pub fn progress(&self) -> tokio::sync::watch::Receiver<()> {
        self.context.progress.subscribe()
    }

    /// Reads an object from the API server, and updates the caches that watch the same API version.
    pub async fn refresh(&self, resource: &Resource, id: &Id) -> Result<Option<Arc<Object>>, CallError> {
        let found = self.look_up(resource, id).await?;
        if let Some(object) = &found {
            self.record(resource, object);
        }
        Ok(found)
    }

    /// Like [`Caches::refresh`], but updates the caches of every API version. For a write whose reply has no usable
    /// object.
    pub async fn refresh_after_write(&self, resource: &Resource, id: &Id) -> Result<Option<Arc<Object>>, CallError> {
        let found = self.look_up(resource, id).await?;
        if let Some(object) = &found {
            self.record_write(resource, object).await;
        }
        Ok(found)
    }

    /// A 404 has no resourceVersion. So it only proves that the object which was cached before the request is gone.
    async fn look_up(&self, resource: &Resource, id: &Id) -> Result<Option<Arc<Object>>, CallError> {
        let holders = self.holders(resource, id);
        let last = holders.iter().filter_map(|watch| watch.get(id)).max_by(|a, b| a.version.cmp(&b.version));
        let found = self.context.cluster.look_up(resource, id).await?;
        if let (None, Some(last)) = (&found, last) {
            self.holders(resource, id).iter().for_each(|watch| watch.record_gone(&last));
        }
        Ok(found)
    }

    /// Puts the result of a live read into the caches that watch the same API version.
    pub fn record(&self, resource: &Resource, object: &Arc<Object>) {
        for watch in self.holders(resource, &object.id).iter().filter(|watch| watch.query().resource == *resource) {
            watch.record(object);
        }
    }

    /// Tells every cache what a write stored.
    ///
    /// Only the server can convert an object, so a cache of another API version reads it again. If that read fails,
    /// the write still succeeds, and that cache is unreadable until its next list.
    pub async fn record_write(&self, resource: &Resource, stored: &Arc<Object>) {
        let is_direct = |watch: &Arc<Watch>| watch.query().resource == *resource;
        let (direct, converted): (Vec<_>, Vec<_>) = self.holders(resource, &stored.id).into_iter().partition(is_direct);
        for watch in direct {
            watch.record(stored);
        }
        for watch in converted {
            let look_up = Box::pin(self.context.cluster.look_up(&watch.query().resource, &stored.id));
            let is_healthy = matches!(watch.condition(), Condition::Synced | Condition::Starting);
            match if is_healthy { tokio::time::timeout(CONVERSION_TIMEOUT, look_up).await.ok() } else { None } {
                Some(Ok(Some(object))) => watch.record(&object),
                Some(Ok(None)) => watch.record_gone(stored),
                _ => watch.mark_stale(),
            }
            self.context.progress.send_if_modified(|()| !watch.condition().is_readable());
        }
    }

    fn holders(&self, resource: &Resource, id: &Id) -> Vec<Arc<Watch>> {
        let holds = |query: &Query| query.resource.is_same(resource) && query.covers(id);
        self.watches
            .0
            .lock()
            .iter()
            .filter(|(query, _)| holds(query))
            .filter_map(|(_, watch)| watch.upgrade())
            .collect()
    }
}

/// Values that are shared for as long as anyone uses them.
struct Shared<K, V>(Mutex<HashMap<K, Weak<V>>>);

impl<K, V> Default for Shared<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Clone + Eq + Hash, V> Shared<K, V> {
    fn get(&self, key: &K, make: impl FnOnce() -> V) -> Arc<V> {
        let mut all = self.0.lock();
        all.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
            all.retain(|_, value| value.strong_count() > 0);
            let value = Arc::new(make());
            all.insert(key.clone(), Arc::downgrade(&value));
            value
        })
    }
}

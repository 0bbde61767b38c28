//! One kind across all the namespaces in which a plugin uses it.

use std::collections::HashSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use oarlock_core::base::backoff::Backoff;
use oarlock_core::base::text;
use oarlock_core::object::error::{CallError, Reason};
use oarlock_core::object::filter::Filter;
use oarlock_core::object::kind::{Kind, Resource};
use oarlock_core::object::selector::Selector;
use oarlock_core::object::{Extent, Id, Object};
use oarlock_core::plugin::access::Scope;
use oarlock_core::plugin::grants::Verb;
use parking_lot::Mutex;

use super::{Barrier, Caches, Condition, Listener, Listeners, Watch};
use crate::base::tasks::Task;
use crate::cluster::{Cluster, Query};

const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(10);
const REDISCOVER: Backoff = Backoff { first: Duration::from_millis(200), max: Duration::from_secs(5) };

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ViewSpec {
    pub kind: Kind,
    /// The name by which the kind was granted.
    pub plural: String,
    /// The namespaces to watch. None if the kind needs discovery but no watch.
    pub scope: Option<Scope>,
    pub selector: Selector,
    pub extent: Extent,
}

pub struct View {
    served: Arc<Mutex<Result<Arc<Served>, Condition>>>,
    listeners: Arc<Listeners>,
    _discovery: Task,
}

/// A kind that the cluster was found to serve, and its watches by namespace.
struct Served {
    resource: Arc<Resource>,
    /// As discovery lists them, and as writes have shown since.
    verbs: Mutex<Verbs>,
    watches: Vec<Arc<Watch>>,
}

/// Pairs of subresource and verb. The subresource is `""` for the object itself.
type Verbs = HashSet<(String, String)>;

impl Served {
    fn condition(&self) -> Condition {
        self.watches.iter().map(|watch| watch.condition()).max().unwrap_or(Condition::Synced)
    }
}

impl View {
    pub(super) fn start(spec: ViewSpec, caches: &Arc<Caches>) -> Self {
        let (served, listeners) = (Arc::new(Mutex::new(Err(Condition::Starting))), Arc::new(Listeners::default()));
        let discovery =
            discover(spec, caches.clone(), served.clone(), Arc::downgrade(&listeners) as Weak<dyn Listener>);
        Self { served, listeners, _discovery: caches.context.tasks.spawn("discovery", discovery) }
    }

    pub fn condition(&self) -> Condition {
        let served = self.served.lock().clone();
        served.map_or_else(|condition| condition, |served| served.condition())
    }

    /// The resource, if the view can be read.
    pub fn resource(&self) -> Result<Arc<Resource>, Condition> {
        let served = self.served.lock().clone()?;
        let condition = served.condition();
        if condition.is_readable() { Ok(served.resource.clone()) } else { Err(condition) }
    }

    pub fn serves(&self, verb: Verb, subresource: &str) -> bool {
        let is_listed = |(part, own): &(String, String)| own == verb.as_str() && text::eq(part, subresource);
        self.served.lock().as_ref().is_ok_and(|served| served.verbs.lock().iter().any(is_listed))
    }

    /// Records that the server accepted this verb, because a CRD can gain a subresource after discovery.
    pub fn learn_verb(&self, verb: Verb, subresource: &str) {
        if !self.serves(verb, subresource)
            && let Ok(served) = &*self.served.lock()
        {
            served.verbs.lock().insert((subresource.into(), verb.to_string()));
        }
    }

    pub fn subscribe(&self, listener: Weak<dyn Listener>) {
        self.listeners.add(listener);
    }

    pub fn get(&self, id: &Id) -> Option<Arc<Object>> {
        self.watches(Some(&id.namespace)).first()?.get(id)
    }

    /// By namespace and then name.
    pub fn list(&self, filter: &Filter) -> Vec<Arc<Object>> {
        self.watches(filter.namespace.as_deref()).iter().flat_map(|watch| watch.list(filter)).collect()
    }

    /// What the view's watches in `namespace`, or all of them, ask the server for.
    pub fn queries(&self, namespace: Option<&str>) -> Vec<Query> {
        self.watches(namespace).iter().map(|watch| watch.query().clone()).collect()
    }

    /// See [`Watch::catch_up_to`].
    pub fn catch_up_to(&self, barrier: &Barrier) -> bool {
        self.watches(None).iter().filter(|watch| !watch.catch_up_to(barrier)).count() == 0
    }

    /// Those in `namespace`, or all.
    pub fn watches(&self, namespace: Option<&str>) -> Vec<Arc<Watch>> {
        let covers = |own: &str| own.is_empty() || namespace.is_none_or(|namespace| namespace == own);
        let served = self.served.lock();
        served
            .iter()
            .flat_map(|served| &served.watches)
            .filter(|watch| covers(&watch.query().namespace))
            .cloned()
            .collect()
    }
}

/// Finds the kind and starts its watches, and does so again whenever it goes missing.
async fn discover(
    spec: ViewSpec,
    caches: Arc<Caches>,
    served: Arc<Mutex<Result<Arc<Served>, Condition>>>,
    listener: Weak<dyn Listener>,
) {
    let mut progress = caches.progress();
    let mut failures = 0;
    loop {
        let found = match find(&caches.context.cluster, &spec.kind).await {
            Ok(Some((resource, verbs))) if resource.plural == spec.plural => Ok((resource, verbs)),
            Ok(Some((Resource { plural, .. }, _))) => Err(Condition::Failing(format!(
                "the cluster calls it {plural:?}, not {:?}; the module must declare that plural",
                spec.plural
            ))),
            Ok(None) => Err(Condition::Missing),
            // Stay `Missing`, or each failed discovery would pause the units for which this kind is optional.
            Err(_) if served.lock().as_ref().err() == Some(&Condition::Missing) => Err(Condition::Missing),
            Err(error) => Err(Condition::Failing(error.message)),
        };
        // Watches of a kind that went missing are dropped first, so that new ones start at once and from a list.
        let before = std::mem::replace(&mut *served.lock(), found.clone().and(Err(Condition::Starting))).err();
        if let Ok((resource, verbs)) = found {
            let watches: Vec<_> = queries(&spec, &resource).iter().map(|query| caches.watch(query)).collect();
            for watch in &watches {
                watch.subscribe(listener.clone());
            }
            let current = Arc::new(Served { resource: Arc::new(resource), verbs: verbs.into(), watches });
            *served.lock() = Ok(current.clone());
            caches.context.progress.send_replace(());
            while current.condition() != Condition::Missing && progress.changed().await.is_ok() {
                failures = 0;
            }
            *served.lock() = Err(Condition::Missing);
        } else if before != found.err() {
            caches.context.progress.send_replace(());
        }
        failures += 1;
        tokio::time::sleep(REDISCOVER.delay(failures, fastrand::u8(..))).await;
    }
}

async fn find(cluster: &Cluster, kind: &Kind) -> Result<Option<(Resource, Verbs)>, CallError> {
    let find = async {
        let Some(resource) = cluster.discover(kind).await? else { return Ok(None) };
        let verbs = cluster.verbs(&resource).await?;
        Ok(Some((resource, verbs)))
    };
    // The server passes this on to an aggregated API, which may hang.
    let timely = tokio::time::timeout(DISCOVERY_TIMEOUT, find).await;
    timely.unwrap_or_else(|_| Err(Reason::Unavailable.error("its API does not answer")))
}

fn queries(spec: &ViewSpec, resource: &Resource) -> Vec<Query> {
    let namespaces = match &spec.scope {
        None => Vec::new(),
        Some(Scope::Namespaces(namespaces)) if resource.namespaced => namespaces.iter().map(String::as_str).collect(),
        Some(_) => vec![""],
    };
    let query =
        |namespace| Query { selector: spec.selector.clone(), extent: spec.extent, ..Query::all(resource, namespace) };
    namespaces.into_iter().map(query).collect()
}

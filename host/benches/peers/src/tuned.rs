//! The operator tuned by hand: it caches its children, drops `managedFields`, and sends no needless write.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use futures::StreamExt as _;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::api::networking::v1::Ingress;
use kube::runtime::controller::Action;
use kube::runtime::reflector::{self, ObjectRef, Store};
use kube::runtime::{Controller, WatchStreamExt as _, watcher};
use kube::{Api, ResourceExt as _};

use crate::job::{Job, retry};

struct Tuned {
    job: Job,
    config_maps: Store<ConfigMap>,
    /// The replies to writes that the caches don't show yet.
    written_maps: Mutex<HashMap<ObjectRef<ConfigMap>, Arc<ConfigMap>>>,
    written_ingresses: Mutex<HashMap<ObjectRef<Ingress>, Arc<Ingress>>>,
}

pub async fn run(job: Job) {
    let (ingresses, writer) = reflector::store();
    let primaries = watcher(Api::<Ingress>::all(job.client.clone()), watcher::Config::default())
        .modify(|ingress| ingress.metadata.managed_fields = None)
        .reflect(writer);
    let (config_maps, writer) = reflector::store();
    let children = watcher(Api::<ConfigMap>::all(job.client.clone()), watcher::Config::default())
        .modify(|config_map| config_map.metadata.managed_fields = None)
        .reflect(writer);
    let controller =
        Controller::for_stream(primaries.applied_objects(), ingresses).owns_stream(children.touched_objects());
    let controller = job.complete(controller);
    let tuned = Tuned { job, config_maps, written_maps: Mutex::default(), written_ingresses: Mutex::default() };
    controller.run(reconcile, retry, Arc::new(tuned)).for_each(async |_| {}).await;
}

async fn reconcile(ingress: Arc<Ingress>, tuned: Arc<Tuned>) -> kube::Result<Action> {
    let Tuned { job, config_maps, written_maps, written_ingresses } = &*tuned;
    if !job.takes(&ingress) {
        return Ok(Action::await_change());
    }
    _ = config_maps.wait_until_ready().await;
    let wanted = job.config_map(&ingress);
    let name = ObjectRef::from_obj(&wanted);
    let is_right =
        |known: Arc<ConfigMap>| known.data == wanted.data && known.owner_references() == wanted.owner_references();
    if !newest(written_maps, &name, config_maps.get(&name)).is_some_and(is_right) {
        let mut stored = job.apply(&wanted).await?;
        stored.metadata.managed_fields = None;
        written_maps.lock().unwrap().insert(name, Arc::new(stored));
    }
    let name = ObjectRef::from_obj(&*ingress);
    let address =
        |known: Arc<Ingress>| known.status.as_ref()?.load_balancer.as_ref()?.ingress.as_ref()?.first()?.ip.clone();
    if newest(written_ingresses, &name, Some(ingress.clone())).and_then(address).as_ref() != Some(&job.address) {
        let mut stored = job.apply_status(&ingress).await?;
        stored.metadata.managed_fields = None;
        written_ingresses.lock().unwrap().insert(name, Arc::new(stored));
    }
    Ok(Action::await_change())
}

/// The cached object, unless the reply to a write is newer.
fn newest<K: kube::Resource<DynamicType = ()>>(
    written: &Mutex<HashMap<ObjectRef<K>, Arc<K>>>,
    name: &ObjectRef<K>,
    cached: Option<Arc<K>>,
) -> Option<Arc<K>> {
    let version = |object: Option<&Arc<K>>| object?.resource_version()?.parse::<u64>().ok();
    let mut written = written.lock().unwrap();
    if version(written.get(name)) > version(cached.as_ref()) {
        return written.get(name).cloned();
    }
    written.remove(name);
    cached
}

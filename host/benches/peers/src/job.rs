//! What both peers want for an Ingress, and how they write it.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt as _;
use k8s_openapi::api::core::v1::{ConfigMap, Service};
use k8s_openapi::api::networking::v1::{HTTPIngressPath, Ingress};
use kube::api::{ObjectMeta, Patch, PatchParams};
use kube::runtime::controller::{self, Action};
use kube::runtime::reflector::{self, ObjectRef, Store};
use kube::runtime::{Controller, WatchStreamExt as _, watcher};
use kube::{Api, Client, Resource as _, ResourceExt as _};
use serde_json::json;

const MANAGER: &str = "kube-peer";

pub struct Job {
    pub client: Client,
    pub address: String,
    class: String,
    services: Store<Service>,
}

impl Job {
    pub async fn start(class: &str, address: &str) -> anyhow::Result<Self> {
        let client = Client::try_default().await?;
        let (services, writer) = reflector::store();
        let events = watcher(Api::all(client.clone()), watcher::Config::default()).default_backoff();
        tokio::spawn(events.reflect(writer).for_each(async |_| {}));
        services.wait_until_ready().await?;
        Ok(Self { client, address: address.into(), class: class.into(), services })
    }

    /// With 16 workers, and woken by the Services that its Ingresses name.
    pub fn complete(&self, controller: Controller<Ingress>) -> Controller<Ingress> {
        let ingresses = controller.store();
        let users = move |service: Service| {
            let uses = |ingress: &Arc<Ingress>| {
                ingress.namespace() == service.namespace()
                    && paths(ingress)
                        .filter_map(|(_, path)| path.backend.service.as_ref())
                        .any(|backend| Some(&backend.name) == service.metadata.name.as_ref())
            };
            ingresses.state().into_iter().filter(uses).map(|ingress| ObjectRef::from_obj(&*ingress)).collect::<Vec<_>>()
        };
        controller
            .watches(Api::all(self.client.clone()), watcher::Config::default(), users)
            .with_config(controller::Config::default().concurrency(16))
    }

    pub fn takes(&self, ingress: &Ingress) -> bool {
        let class = ingress.spec.as_ref().and_then(|spec| spec.ingress_class_name.as_ref());
        class.or(ingress.annotations().get("kubernetes.io/ingress.class")) == Some(&self.class)
    }

    pub fn config_map(&self, ingress: &Ingress) -> ConfigMap {
        let route = |(host, path): (&str, &HTTPIngressPath)| {
            let backend = path.backend.service.as_ref()?;
            let wanted = backend.port.as_ref()?;
            let port = wanted.number.or_else(|| {
                let service = self.services.get(&ObjectRef::new(&backend.name).within(&ingress.namespace()?))?;
                let ports = service.spec.as_ref()?.ports.as_ref()?;
                ports.iter().find(|port| port.name == wanted.name).map(|port| port.port)
            })?;
            Some(format!("{host} {} {}:{port}\n", path.path.as_deref().unwrap_or("/"), backend.name))
        };
        ConfigMap {
            metadata: ObjectMeta {
                name: Some(format!("{}-routes", ingress.name_any())),
                namespace: ingress.namespace(),
                owner_references: Some(ingress.controller_owner_ref(&()).into_iter().collect()),
                ..ObjectMeta::default()
            },
            data: Some([("routes".into(), paths(ingress).filter_map(route).collect())].into()),
            ..ConfigMap::default()
        }
    }

    pub async fn apply(&self, config_map: &ConfigMap) -> kube::Result<ConfigMap> {
        let api = Api::namespaced(self.client.clone(), &config_map.namespace().unwrap_or_default());
        api.patch(&config_map.name_any(), &PatchParams::apply(MANAGER).force(), &Patch::Apply(config_map)).await
    }

    pub async fn apply_status(&self, ingress: &Ingress) -> kube::Result<Ingress> {
        let status = json!({
            "apiVersion": "networking.k8s.io/v1", "kind": "Ingress",
            "status": {"loadBalancer": {"ingress": [{"ip": self.address}]}},
        });
        let api = Api::namespaced(self.client.clone(), &ingress.namespace().unwrap_or_default());
        api.patch_status(&ingress.name_any(), &PatchParams::apply(MANAGER).force(), &Patch::Apply(status)).await
    }
}

pub fn retry<C>(_: Arc<Ingress>, error: &kube::Error, _: Arc<C>) -> Action {
    eprintln!("{error}");
    Action::requeue(Duration::from_secs(1))
}

fn paths(ingress: &Ingress) -> impl Iterator<Item = (&str, &HTTPIngressPath)> {
    ingress.spec.iter().flat_map(|spec| spec.rules.iter().flatten()).flat_map(|rule| {
        rule.http.iter().flat_map(|http| &http.paths).map(|path| (rule.host.as_deref().unwrap_or("*"), path))
    })
}

//! The operator as kube-rs teaches it: a `Controller` that `owns` its children, and applies on every reconcile.

use std::sync::Arc;

use futures::StreamExt as _;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::api::networking::v1::Ingress;
use kube::Api;
use kube::runtime::controller::Action;
use kube::runtime::{Controller, watcher};

use crate::job::{Job, retry};

pub async fn run(job: Job) {
    let controller = Controller::new(Api::all(job.client.clone()), watcher::Config::default())
        .owns(Api::<ConfigMap>::all(job.client.clone()), watcher::Config::default());
    job.complete(controller).run(reconcile, retry, Arc::new(job)).for_each(async |_| {}).await;
}

async fn reconcile(ingress: Arc<Ingress>, job: Arc<Job>) -> kube::Result<Action> {
    if job.takes(&ingress) {
        job.apply(&job.config_map(&ingress)).await?;
        job.apply_status(&ingress).await?;
    }
    Ok(Action::await_change())
}

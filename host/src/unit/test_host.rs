//! A host for unit tests on paused time: a fake API server, real caches and elections, and the real puppet module.

use std::sync::Arc;
use std::time::Duration;

use oarlock_core::election::Timings;
use oarlock_core::object::names::{Namespace, PLUGIN_LABEL, UnitId};
use oarlock_core::plugin::manifest::Manifest;
use serde_json::{Value, json};

use crate::base::tasks::Tasks;
use crate::cache::Caches;
use crate::cluster::fake::{FakeServer, NAMESPACE};
use crate::leader::Elections;
use crate::reconcile::Services;
use crate::wasm::Engine;

pub const PUPPET: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../target/test-modules/puppet.wasm");
const WATCH_TIMEOUT: Duration = Duration::from_mins(2);
const TIMINGS: Timings =
    Timings { lease: Duration::from_secs(15), renew_deadline: Duration::from_secs(10), retry: Duration::from_secs(2) };

pub struct TestHost {
    pub server: FakeServer,
    pub services: Arc<Services>,
    pub elections: Arc<Elections>,
}

impl TestHost {
    /// Its server starts with the pod `a`.
    pub async fn start() -> Self {
        let tasks = Tasks::default();
        let engine = Engine::with_compiled(&std::fs::read(PUPPET).expect("run `make test`"), &tasks).await;
        let (server, namespace) = (FakeServer::start(), NAMESPACE.parse::<Namespace>().unwrap());
        server.put("pods", "a", &json!({}));
        let cluster = server.connect();
        let elections = Elections::new(&cluster, tasks.clone(), namespace.clone(), TIMINGS, WATCH_TIMEOUT);
        let services = Arc::new(Services {
            caches: Caches::new(cluster.clone(), tasks.clone(), WATCH_TIMEOUT),
            demand: Arc::default(),
            history: parking_lot::Mutex::default(),
            identity: elections.identity.clone(),
            runs_folder: true,
            place: Arc::default(),
            recordings: None,
            trust: None,
            engine,
            namespace,
            cluster,
            tasks,
        });
        Self { server, services, elections }
    }

    /// The services that reconciles have created, each named `POD-VERSION`.
    pub fn created(&self) -> Vec<String> {
        self.server.names("services")
    }

    pub fn lease(&self) -> Value {
        self.server.get("leases", &lease_name())
    }

    pub fn holds_lease(&self) -> bool {
        self.lease()["spec"]["holderIdentity"] == self.elections.identity
    }

    /// Another replica takes the Lease for 15 s, and never renews it.
    pub fn lose_lease(&self) {
        let spec = json!({"holderIdentity": "other", "leaseDurationSeconds": 15});
        self.server.put(
            "leases",
            &lease_name(),
            &json!({"metadata": {"labels": {PLUGIN_LABEL: "puppet"}}, "spec": spec}),
        );
    }
}

fn lease_name() -> String {
    UnitId { plugin: "puppet".parse().unwrap(), class: None }.name()
}

/// A plugin whose reconcile of a pod takes one second, and then creates the service `POD-VERSION`. `changes` is merged
/// into its spec.
pub fn manifest(version: &str, changes: &Value) -> Manifest {
    let [pod, service] = ["Pod", "Service"].map(|kind| json!({"apiVersion": "v1", "kind": kind}));
    let create = json!({"do": "create", "kind": service, "name": format!("$name-{version}"), "body": {}, "try": true});
    let mut spec = json!({
        "module": {"path": "puppet.wasm"},
        "namespaces": [NAMESPACE],
        "grants": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}],
        "config": {
            "primary": pod,
            "uses": [{"kind": service, "how": ["create"]}],
            "apply": [{"do": "sleep", "ms": 1_000}, create],
        },
    });
    json_patch::merge(&mut spec, changes);
    Manifest::from_parts("puppet", &spec).unwrap()
}

//! One test's part of a cluster.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use oarlock::dev::control_plane::{ControlPlane, Folder, say};
use oarlock_core::election::shards::Shard;
use oarlock_core::object::Id;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::json_log::JsonLog;
use super::planes::{self, SHARED, connect};
use super::proxy::Pauses;
use super::{Api, Host, LEASE, Launch, NAMESPACE, Proxy, becomes, in_checkout, module, text};

/// Dereferences to the API within the test's namespace.
pub struct World {
    api: Api,
    pub folder: Folder,
    pub own_plane: Option<ControlPlane>,
    launches: AtomicU32,
    /// Each host's admin address, and whether it runs.
    hosts: Mutex<Vec<(String, Arc<AtomicBool>)>>,
    pub(super) pauses: Mutex<Vec<Pauses>>,
    audit: JsonLog,
}

impl std::ops::Deref for World {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl World {
    pub async fn new() -> Self {
        Self::on(None).await
    }

    /// With a control plane of its own, to stop and start.
    pub async fn alone() -> Self {
        Self::with_crds(&[]).await
    }

    /// With a control plane of its own, which has the CRDs in these files and folders.
    pub async fn with_crds(paths: &[PathBuf]) -> Self {
        let files_of = |path: &PathBuf| match path.read_dir() {
            Ok(folder) => folder.map(|file| file.unwrap().path()).collect(),
            Err(_) => vec![path.clone()],
        };
        Self::on(Some(planes::start(&paths.iter().flat_map(files_of).collect::<Vec<_>>()).await)).await
    }

    async fn on(own_plane: Option<ControlPlane>) -> Self {
        static WORLDS: AtomicU32 = AtomicU32::new(0);
        super::failure::record_panics();
        // A test that runs a module natively turns on tracing for the whole process, and so for every TLS handshake.
        log::set_max_level(log::LevelFilter::Info);
        let name = format!("t{}", WORLDS.fetch_add(1, Ordering::Relaxed));
        let plane = own_plane.as_ref().unwrap_or_else(|| &SHARED);
        let api = connect(plane, &name).await;
        api.create(NAMESPACE, &name, json!({})).await;
        let world = Self {
            api,
            folder: Folder::new("oarlock-test-").unwrap(),
            audit: JsonLog::from_now(plane.audit_log(), format!("\"{name}-host")),
            own_plane,
            launches: AtomicU32::new(0),
            hosts: Mutex::default(),
            pauses: Mutex::default(),
        };
        std::fs::create_dir(world.plugins()).unwrap();
        world
    }

    pub fn plane(&self) -> &ControlPlane {
        self.own_plane.as_ref().unwrap_or_else(|| &SHARED)
    }

    /// Passes `has` on. A test that needs what the machine lacks is skipped aloud, and fails in CI.
    pub fn can(has: bool, what: &str) -> bool {
        if !has {
            assert!(std::env::var_os("CI").is_none(), "CI needs {what}");
            say(&format!("SKIPPED {}: it needs {what}", std::thread::current().name().unwrap_or_default()));
        }
        has
    }

    /// Makes a further namespace.
    pub async fn another(&self, suffix: &str) -> Api {
        let api = self.within(&format!("{}-{suffix}", self.namespace));
        api.create(NAMESPACE, &api.namespace, json!({})).await;
        api
    }

    /// The hosts' own namespace, which they make.
    pub fn system(&self) -> Api {
        self.within(&format!("{}-system", self.namespace))
    }

    /// A name that is in another of `count` shards than `name`, in the test's namespace.
    pub fn name_in_other_shard(&self, name: &str, count: u16) -> String {
        let shard = |name: &str| Shard::of(&Id::new(&self.namespace, name), count);
        (0..100).map(|number| format!("far{number}")).find(|other| shard(other) != shard(name)).unwrap()
    }

    /// Runs a command line of `oarlock` on this cluster, and returns both of its outputs.
    pub async fn oarlock_in(&self, folder: PathBuf, line: &str) -> String {
        let (kubeconfig, line) = (self.plane().kubeconfig(), line.to_owned());
        let run = move || super::oarlock(&folder, Some(&kubeconfig), &line.split(' ').collect::<Vec<_>>()).1;
        tokio::task::spawn_blocking(run).await.unwrap()
    }

    pub fn plugins(&self) -> PathBuf {
        self.folder.path().join("plugins")
    }

    /// Replaces a file of the plugin folder in one step.
    pub fn write(&self, file: &str, contents: impl AsRef<[u8]>) {
        write_in(&self.plugins(), file, contents.as_ref());
    }

    pub fn remove(&self, plugin: &str) {
        for extension in ["yaml", "wasm"] {
            std::fs::remove_file(self.plugins().join(format!("{plugin}.{extension}"))).unwrap();
        }
    }

    /// A manifest. Unless `spec` says otherwise, it grants everything in the test's namespace; null leaves a field out.
    pub fn manifest(&self, name: &str, spec: &Value) -> String {
        let mut all = json!({
            "module": {"path": format!("{name}.wasm")},
            "namespaces": [self.namespace],
            "grants": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}],
        });
        let fields = all.as_object_mut().unwrap();
        fields.extend(spec.as_object().unwrap().clone());
        fields.retain(|_, value| !value.is_null());
        json!({"apiVersion": "oarlock.dev/v1alpha1", "kind": "Plugin", "metadata": {"name": name}, "spec": all})
            .to_string()
    }

    #[allow(clippy::needless_pass_by_value)]
    pub fn configure(&self, name: &str, spec: Value) {
        self.write(&format!("{name}.yaml"), self.manifest(name, &spec));
    }

    pub fn plugin(&self, name: &str, module_name: &str, spec: Value) {
        self.write(&format!("{name}.wasm"), module(module_name));
        self.configure(name, spec);
    }

    /// Adds the plugin `puppet`.
    #[allow(clippy::needless_pass_by_value)]
    pub fn puppet(&self, config: Value) {
        self.plugin("puppet", "puppet", json!({"config": config}));
    }

    /// Adds `ingress-routes` as its example manifest has it: `public`, the default, is 192.0.2.10, and `internal` is .20.
    pub fn ingress_routes(&self) {
        self.plugin("ingress-routes", "ingress-routes", Self::example_spec("ingress-routes"));
    }

    pub fn example_spec(name: &str) -> Value {
        let read = |folder| std::fs::read_to_string(in_checkout(&format!("{folder}/{name}/{name}.yaml")));
        let manifest = read("examples").or_else(|_| read("plugins")).unwrap();
        let mut spec = serde_saphyr::from_str::<Value>(&manifest).unwrap()["spec"].take();
        spec.as_object_mut().unwrap().remove("module");
        spec
    }

    /// Adds one of the plugins in `plugins/`, with its own manifest's grants and, unless `more` says otherwise, in all namespaces.
    #[allow(clippy::needless_pass_by_value)]
    pub fn deployed(&self, name: &str, more: Value) {
        let mut spec = Self::example_spec(name);
        spec["namespaces"] = Value::Null;
        spec.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        self.plugin(name, name, spec);
    }

    /// A folder of `$OARLOCK_TEST_DATA`. None, after a word about it, if there is none.
    pub fn outside_data(name: &str) -> Option<PathBuf> {
        let folder = std::env::var_os("OARLOCK_TEST_DATA")
            .map(|data| Path::new(&data).join(name))
            .filter(|folder| folder.is_dir());
        Self::can(folder.is_some(), &format!("{name} in OARLOCK_TEST_DATA"));
        folder
    }

    /// With Gateway API's CRDs, and the namespace `gateways`.
    pub async fn with_gateway_api() -> Option<Self> {
        let world = Self::with_crds(&[Self::outside_data("gateway-api")?]).await;
        world.create(NAMESPACE, "gateways", json!({})).await;
        Some(world)
    }

    pub fn launch(&self) -> Launch<'_> {
        Launch::new(self, format!("{}-host{}", self.namespace, self.launches.fetch_add(1, Ordering::Relaxed)))
    }

    /// Has [`World::idle`] wait for this host too.
    pub fn add_host(&self, host: &Host) {
        self.hosts.lock().push((host.admin.clone(), host.is_running.clone()));
    }

    pub(super) fn running_hosts(&self) -> Vec<String> {
        let hosts = self.hosts.lock();
        hosts.iter().filter(|(_, runs)| runs.load(Ordering::Relaxed)).map(|(admin, _)| admin.clone()).collect()
    }

    /// Starts a host, and waits until it leads all that it can.
    pub async fn host(&self) -> Host {
        self.launch().leading().await
    }

    /// The same, with a proxy between the host and the API server.
    pub async fn proxied_host(&self) -> (Host, Proxy) {
        let proxy = self.proxy().await;
        (self.launch().through(&proxy).leading().await, proxy)
    }

    pub async fn proxy(&self) -> Proxy {
        let proxy = Proxy::start(&self.plane().kubeconfig()).await;
        self.pauses.lock().push(proxy.pauses());
        proxy
    }

    /// The audit log's record of all that this world's hosts wrote, Leases included.
    pub fn audit(&self) -> Vec<Value> {
        self.audit.lines().clone()
    }

    /// What this world's hosts wrote outside their own namespace, as `patch configmaps/NAME 200`.
    pub fn writes(&self) -> Vec<String> {
        let describe = |entry: &Value| {
            let object = &entry["objectRef"];
            let parts = ["resource", "name", "subresource"].map(|part| text(&object[part]));
            format!(
                "{} {} {}",
                text(&entry["verb"]),
                parts.join("/").trim_end_matches('/'),
                entry["responseStatus"]["code"]
            )
        };
        let is_own = |entry: &&Value| !["leases", "namespaces"].contains(&text(&entry["objectRef"]["resource"]));
        self.audit.lines().iter().filter(is_own).map(describe).collect()
    }

    /// The open watches of Ingresses, ConfigMaps and Services, as the API server counts them. `scope` is
    /// `namespace` or `cluster`.
    pub async fn watches(&self, scope: &str) -> u32 {
        let metrics = self.cluster.get("/metrics".into()).await.unwrap();
        let is_ours = |line: &&str| {
            line.starts_with("apiserver_longrunning_requests{")
                && line.contains(&format!("scope=\"{scope}\""))
                && ["ingresses", "configmaps", "services"].iter().any(|it| line.contains(&format!("resource=\"{it}\"")))
        };
        metrics.lines().filter(is_ours).map(|line| line.rsplit(' ').next().unwrap().parse::<u32>().unwrap()).sum()
    }

    /// Without the replicas' own.
    pub async fn unit_leases(&self) -> Vec<Value> {
        let mut leases = self.system().list(LEASE).await;
        leases.retain(|lease| lease["metadata"]["labels"]["oarlock.dev/plugin"].is_string());
        leases
    }

    /// Waits until the Leases hold the deletion of this many ConfigMaps, for which a change of count takes a renewal.
    pub async fn until_held(&self, count: u64) {
        let stored = |lease: &Value| {
            let record: Value =
                serde_json::from_str(text(&lease["metadata"]["annotations"]["oarlock.dev/pruning"])).ok()?;
            record["unwanted"]["ConfigMap"].as_u64().filter(|_| record["verdict"] == "held")
        };
        becomes!(self.unit_leases().await.iter().filter_map(stored).sum::<u64>(), count);
    }

    /// Waits until this many replicas have told the others that they can lead.
    pub async fn until_candidates(&self, count: usize) {
        let can_lead = |lease: &&Value| text(&lease["metadata"]["annotations"]["oarlock.dev/replica"]).contains("[\"");
        becomes!(self.system().list(LEASE).await.iter().filter(can_lead).count(), count);
    }

    /// Each Lease's class, holder and time of acquisition.
    pub async fn holds(&self) -> Vec<[Value; 3]> {
        let hold = |lease: &Value| {
            [
                &lease["metadata"]["annotations"]["oarlock.dev/class"],
                &lease["spec"]["holderIdentity"],
                &lease["spec"]["acquireTime"],
            ]
            .map(Clone::clone)
        };
        self.unit_leases().await.iter().map(hold).collect()
    }
}

fn write_in(folder: &Path, file: &str, contents: &[u8]) {
    let temporary = folder.join(".writing");
    std::fs::write(&temporary, contents).unwrap();
    std::fs::rename(temporary, folder.join(file)).unwrap();
}

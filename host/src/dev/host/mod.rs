//! A child `oarlock run` with a temporary plugin folder, for `oarlock dev` and the demo.

mod contents;
pub(crate) mod listing;
mod objects;
mod removal;
mod webhooks;

use std::io::{BufRead as _, BufReader};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use oarlock_core::object::Object;
use oarlock_core::object::names::{DEFAULT_NAMESPACE, Namespace, PluginName};
use oarlock_core::webhook::endpoint::Endpoint;
use rustix::process::Signal;
use serde_json::{Value, json};

use self::objects::CreatedObject;
use self::removal::Leftovers;
pub use self::removal::RetainedObject;
use super::control_plane::{ControlPlane, Folder, Process, Programs, say};
use crate::cluster::{Cluster, Settings};
use crate::leader::{Lease, leases_in, replica_leases_in};
pub use crate::wasm::Compiler;

const POLL: Duration = Duration::from_millis(50);

/// A cluster of the user's, on which only what the dev host made may be changed or deleted.
pub struct UserCluster<'a> {
    pub context: &'a str,
    pub cluster: Cluster,
    /// Where the host holds its elections.
    pub namespace: Namespace,
    /// The address at which to serve webhooks, and the URL at which the API server reaches that.
    pub webhooks: Option<(String, String)>,
}

/// Dropping it kills the host and any control plane. [`DevHost::stop`] also cleans up a user's cluster.
pub struct DevHost {
    // In the order in which they stop.
    listed: Option<tempfile::NamedTempFile>,
    pub host: Process,
    /// None on a cluster that the user named.
    pub plane: Option<ControlPlane>,
    pub folder: Folder,
    pub cluster: Cluster,
    namespace: Namespace,
    /// This and `endpoint` are known after [`DevHost::announce`].
    admin_address: String,
    pub endpoint: Option<Endpoint>,
    log: BufReader<std::fs::File>,
    unfinished_line: String,
    /// Oldest first.
    created: Vec<CreatedObject>,
    /// The host's namespace, if that was not there before.
    created_namespace: Vec<CreatedObject>,
    /// The uids of the Leases, and of what replicas share for webhooks, that were there before.
    uids_before: Vec<Arc<str>>,
    leftovers: Leftovers,
}

impl DevHost {
    /// Runs `oarlock` on the user's cluster, or else on a throwaway control plane.
    pub async fn start(
        oarlock: &Path,
        user_cluster: Option<UserCluster<'_>>,
        compiler: Compiler,
    ) -> anyhow::Result<Self> {
        let folder = Folder::new("oarlock-workbench-")?;
        std::fs::create_dir(folder.path().join("plugins"))?;
        let mut command = Command::new(oarlock);
        command
            .args(["run", "--compile-timeout", &format!("{}s", crate::wasm::CompileLimits::ATTENDED_TIMEOUT.as_secs())])
            .args(["--log-json", "--no-handovers", "--admin-address", "127.0.0.1:0", "--plugins"])
            .arg(folder.path().join("plugins"));
        command.args(["--compiler", &format!("{compiler:?}").to_lowercase()]);
        command.env("RUST_LOG", "info,plugin=debug,reconciled=debug");
        let on_loopback = || Some(("127.0.0.1:0".into(), "https://127.0.0.1:0".into()));
        if let Some((address, url)) = user_cluster.as_ref().map_or_else(on_loopback, |it| it.webhooks.clone()) {
            command.args(["--webhook-address", &address, "--webhook-url", &url, "--webhook-drain", "0s"]);
        }
        let (plane, cluster, namespace) = if let Some(UserCluster { context, cluster, namespace, .. }) = user_cluster {
            command.args(["--context", context]);
            (None, cluster, namespace)
        } else {
            let programs = tokio::task::spawn_blocking(Programs::find_or_install).await??;
            if programs.controller_manager.is_none() {
                say("There is no kube-controller-manager here, so nothing is garbage-collected.");
            }
            let plane = ControlPlane::start(programs).await?;
            command.env("KUBECONFIG", plane.kubeconfig());
            let cluster = Settings::from_file(&plane.kubeconfig()).await?.connect()?;
            (Some(plane), cluster, DEFAULT_NAMESPACE.parse().map_err(anyhow::Error::msg)?)
        };
        command.args(["--namespace", namespace.as_str()]);
        let mut uids_before: Vec<_> =
            leases(&cluster, &namespace).await?.iter().map(|lease| lease.uid.clone()).collect();
        uids_before.extend(webhooks::shared_objects(&cluster, &namespace).await.into_iter().map(|object| object.uid));
        let mut created_namespace = Vec::new();
        if cluster.lacks_namespace(namespace.as_str()).await {
            let object = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}});
            objects::apply(&cluster, &object, &mut created_namespace, true).await?;
        }
        let log = folder.path().join("host.log");
        let (host, log) = (Process::start(&mut command, &log)?, BufReader::new(std::fs::File::open(log)?));
        Ok(Self {
            listed: None,
            host,
            plane,
            folder,
            cluster,
            namespace,
            log,
            unfinished_line: String::new(),
            created: Vec::new(),
            created_namespace,
            uids_before,
            admin_address: String::new(),
            endpoint: None,
            leftovers: Leftovers::default(),
        })
    }

    /// Waits for the host's admin port, and lists it for `why` and `status` under `project`. Returns its address.
    pub async fn announce(&mut self, project: &Path) -> anyhow::Result<String> {
        let fields_in = |line: &str| {
            Some(serde_json::from_str::<Value>(line).ok()?["fields"].take()).filter(|it| it["admin"].is_string())
        };
        let fields = loop {
            self.host.check_running()?;
            if let Some(fields) = self.host.log().lines().find_map(fields_in) {
                break fields;
            }
            tokio::time::sleep(POLL).await;
        };
        let admin_address = fields["admin"].as_str().unwrap_or_default().to_owned();
        self.admin_address.clone_from(&admin_address);
        self.endpoint = fields["webhook_url"].as_str().and_then(|url| url.parse().ok()).map(Endpoint::Url);
        let kubeconfig = self.plane.as_ref().map(ControlPlane::kubeconfig);
        let entry = listing::Entry { admin_address, project: project.into(), kubeconfig };
        match entry.publish() {
            Ok(file) => self.listed = Some(file),
            Err(error) => say(&format!(
                "The host can't be listed ({error}), so give `why` and `status` --admin-address {}.",
                entry.admin_address
            )),
        }
        Ok(entry.admin_address)
    }

    pub fn plugins(&self) -> PathBuf {
        self.folder.path().join("plugins")
    }

    /// Replaces a file of the host's plugin folder in one step, unless it would stay the same.
    pub fn install(&self, file: &str, contents: &[u8]) -> std::io::Result<()> {
        if std::fs::read(self.plugins().join(file)).is_ok_and(|old| old == contents) {
            return Ok(());
        }
        let temporary = self.folder.path().join("installing");
        std::fs::write(&temporary, contents)?;
        std::fs::rename(temporary, self.plugins().join(file))
    }

    /// Applies an object, unless the user's cluster already has it. Returns whether it was applied.
    pub async fn apply(&mut self, object: &Value) -> anyhow::Result<bool> {
        objects::apply(&self.cluster, object, &mut self.created, self.plane.is_none()).await
    }

    /// The lines that the host has logged since the last call.
    pub fn new_lines(&mut self) -> Vec<Value> {
        let mut lines = Vec::new();
        while self.log.read_line(&mut self.unfinished_line).is_ok() && self.unfinished_line.ends_with('\n') {
            let line = std::mem::take(&mut self.unfinished_line);
            lines.push(
                serde_json::from_str(&line)
                    .unwrap_or_else(|_| json!({"level": "ERROR", "fields": {"message": line.trim()}})),
            );
        }
        lines
    }

    /// The commands with which to look at the cluster from another terminal.
    pub fn kubectl(&self) -> Option<String> {
        let plane = self.plane.as_ref()?;
        let quote = |path: &Path| shlex::try_quote(&path.to_string_lossy()).unwrap_or_default().into_owned();
        let fetched = plane
            .programs
            .kubectl
            .as_ref()
            .filter(|_| which::which("kubectl").is_err())
            .and_then(|kubectl| kubectl.parent());
        let path = fetched.map(|folder| format!(" PATH=\"$PATH\":{}", quote(folder))).unwrap_or_default();
        Some(format!("export KUBECONFIG={}{path}", quote(&plane.kubeconfig())))
    }

    /// On a user's cluster, deletes what was applied while the host can still run finalizers, and then removes the
    /// plugin, so that the host logs any finalizers that it leaves on other objects.
    pub async fn uninstall(&mut self, plugin: &PluginName) {
        if self.plane.is_some() {
            return;
        }
        self.leftovers.remove(&self.cluster, std::mem::take(&mut self.created)).await;
        if std::fs::remove_file(self.plugins().join(format!("{plugin}.yaml"))).is_ok() {
            // The host takes a second to act on a removed manifest. Meanwhile it cleans up after the deleted objects.
            tokio::time::sleep(Duration::from_millis(2500)).await;
        }
    }

    /// Stops the host. On a user's cluster, deletes its new Leases too, and its namespace if that is new and now empty.
    pub async fn stop(&mut self, plugin: Option<&PluginName>) -> anyhow::Result<()> {
        self.listed = None;
        self.host.signal(Signal::TERM);
        while self.host.exit_status().is_none() {
            tokio::time::sleep(POLL).await;
        }
        if self.plane.is_none() {
            let is_own = |object: &&Arc<Object>| {
                let lease = Lease::read(object);
                !self.uids_before.contains(&object.uid)
                    && lease.record.holder.is_empty()
                    && lease.unit.is_none_or(|unit| Some(&unit.plugin) == plugin)
            };
            let (all, resource) = (leases(&self.cluster, &self.namespace).await?, leases_in(&self.namespace).resource);
            let mut created = std::mem::take(&mut self.created_namespace);
            created.extend(all.iter().filter(is_own).map(|lease| CreatedObject {
                resource: resource.clone(),
                id: lease.id.clone(),
                uid: lease.uid.clone(),
            }));
            let shared = webhooks::shared_objects(&self.cluster, &self.namespace).await.into_iter();
            created.extend(shared.filter(|object| self.endpoint.is_some() && !self.uids_before.contains(&object.uid)));
            self.leftovers.remove(&self.cluster, created).await;
        }
        let stuck = &self.leftovers.stuck;
        ensure!(stuck.is_empty(), "these are not gone yet, perhaps for a finalizer: {}", stuck.join(", "));
        ensure!(self.host.exit_status().is_some_and(|status| status.success()), "the host did not stop cleanly");
        Ok(())
    }

    /// What [`DevHost::uninstall`] and [`DevHost::stop`] have left on a user's cluster on purpose.
    pub fn retained(&self) -> &[RetainedObject] {
        &self.leftovers.retained
    }
}

async fn leases(cluster: &Cluster, namespace: &Namespace) -> anyhow::Result<Vec<Arc<Object>>> {
    let mut leases = Vec::new();
    for query in [leases_in(namespace), replica_leases_in(namespace)] {
        leases.extend(cluster.list(&query, |lease| Ok(Some(lease))).await?.1);
    }
    Ok(leases)
}

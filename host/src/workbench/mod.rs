//! A host on a plugin folder of its own, with a cluster to run on. `oarlock dev` and the demo stand on this.

mod objects;

use std::io::{BufRead as _, BufReader};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use oarlock_core::names::{Namespace, PluginName};
use oarlock_core::object::Object;
use rustix::process::Signal;
use serde_json::{Value, json};

use self::objects::Made;
use crate::cli::DEFAULT_NAMESPACE;
use crate::cluster::{Cluster, Settings};
use crate::control_plane::{ControlPlane, Folder, Process, Programs, say};
use crate::leader::{Lease, leases_in};

const POLL: Duration = Duration::from_millis(50);

/// Dropping it kills the host and any control plane; [`Workbench::stop`] also tidies a cluster that was lent.
pub struct Workbench {
    // In the order in which they stop.
    pub host: Process,
    /// None on a cluster that the user named.
    pub plane: Option<ControlPlane>,
    pub folder: Folder,
    pub cluster: Cluster,
    log: BufReader<std::fs::File>,
    unfinished_line: String,
    /// Oldest first.
    made: Vec<Made>,
    /// The host's namespace, if that was not there before.
    made_namespace: Vec<Made>,
    /// The uids of the Leases that were there before.
    leases_before: Vec<Arc<str>>,
}

impl Workbench {
    /// Runs `oarlock` on the kubeconfig's `context`, or else on a throwaway control plane.
    pub async fn start(oarlock: &Path, context: Option<&str>) -> anyhow::Result<Self> {
        let folder = Folder::new("oarlock-workbench-")?;
        std::fs::create_dir(folder.path().join("plugins"))?;
        let mut command = Command::new(oarlock);
        command
            .args(["run", "--log-json", "--admin-address", "127.0.0.1:0", "--plugins"])
            .arg(folder.path().join("plugins"));
        command.env("RUST_LOG", "info,plugin=debug,reconciled=debug");
        let (plane, settings) = if let Some(context) = context {
            command.args(["--context", context]);
            (None, Settings::find(Some(context)).await?)
        } else {
            let programs = tokio::task::spawn_blocking(Programs::find_or_install).await??;
            if programs.controller_manager.is_none() {
                say("There is no kube-controller-manager here, so nothing is garbage-collected.");
            }
            let plane = ControlPlane::start(programs).await?;
            command.env("KUBECONFIG", plane.kubeconfig());
            let settings = Settings::from_file(&plane.kubeconfig()).await?;
            (Some(plane), settings)
        };
        let (cluster, mut made_namespace) = (settings.connect()?, Vec::new());
        let leases_before = leases(&cluster).await?.iter().map(|lease| lease.uid.clone()).collect();
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": DEFAULT_NAMESPACE}});
        objects::apply(&cluster, &namespace, &mut made_namespace, true).await?;
        let log = folder.path().join("host.log");
        let (host, log) = (Process::start(&mut command, &log)?, BufReader::new(std::fs::File::open(log)?));
        Ok(Self {
            host,
            plane,
            folder,
            cluster,
            log,
            unfinished_line: String::new(),
            made: Vec::new(),
            made_namespace,
            leases_before,
        })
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

    /// Applies an object, unless the cluster was lent and has it already. Returns whether it did.
    pub async fn apply(&mut self, object: &Value) -> anyhow::Result<bool> {
        objects::apply(&self.cluster, object, &mut self.made, self.plane.is_none()).await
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

    /// On a lent cluster, deletes what was applied while the host can still run finalizers, and then removes the
    /// plugin, so that the host logs any finalizers that it leaves on other objects.
    pub async fn withdraw(&mut self, plugin: &PluginName) -> anyhow::Result<()> {
        if self.plane.is_some() {
            return Ok(());
        }
        let remaining = objects::remove(&self.cluster, std::mem::take(&mut self.made)).await;
        if std::fs::remove_file(self.plugins().join(format!("{plugin}.yaml"))).is_ok() {
            // The host takes a second to trust a removal, in which it also lets go of what was just deleted.
            tokio::time::sleep(Duration::from_millis(2500)).await;
        }
        ensure!(remaining.is_empty(), "these are not gone yet, perhaps for a finalizer: {}", remaining.join(", "));
        Ok(())
    }

    /// Stops the host. On a lent cluster, its new Leases go too, and its namespace if that is new and holds no others.
    pub async fn stop(mut self, plugin: Option<&PluginName>) -> anyhow::Result<()> {
        self.host.signal(Signal::TERM);
        while self.host.exit_status().is_none() {
            tokio::time::sleep(POLL).await;
        }
        if self.plane.is_none() {
            let is_own = |object: &&std::sync::Arc<Object>| {
                let lease = Lease::read(object);
                !self.leases_before.contains(&object.uid)
                    && lease.record.holder.is_empty()
                    && lease.unit.map(|unit| unit.plugin).as_ref() == plugin
            };
            let (all, resource) = (leases(&self.cluster).await?, leases_in(&default_namespace()?).resource);
            let own: Vec<Made> = all
                .iter()
                .filter(is_own)
                .map(|lease| Made { path: resource.object_path(&lease.id, ""), uid: json!(lease.uid) })
                .collect();
            let mut made = if own.len() == all.len() { std::mem::take(&mut self.made_namespace) } else { Vec::new() };
            made.extend(own);
            let remaining = objects::remove(&self.cluster, made).await;
            ensure!(remaining.is_empty(), "these are not gone yet: {}", remaining.join(", "));
        }
        ensure!(self.host.exit_status().is_some_and(|status| status.success()), "the host did not stop cleanly");
        Ok(())
    }
}

fn default_namespace() -> anyhow::Result<Namespace> {
    DEFAULT_NAMESPACE.parse().map_err(anyhow::Error::msg)
}

async fn leases(cluster: &Cluster) -> anyhow::Result<Vec<std::sync::Arc<Object>>> {
    Ok(cluster.list(&leases_in(&default_namespace()?), |lease| Ok(Some(lease))).await?.1)
}

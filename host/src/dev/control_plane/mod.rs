//! A throwaway Kubernetes control plane on loopback, with no container and no nodes.

mod etcd;
mod install;
mod ports;
mod process;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
pub use install::{Programs, say};
pub use ports::free_port;
pub use process::{Folder, Process};
use serde_json::json;

use crate::cluster::Settings;

const STARTS_WITHIN: Duration = Duration::from_mins(2);
/// Another program can take a port between its being chosen and used.
const ATTEMPTS: usize = 3;

#[derive(Default)]
pub struct Options {
    /// The data folder of a stopped etcd. The control plane starts from a copy of it.
    pub etcd_data: Option<PathBuf>,
    /// For running many at once: each server uses one core, and spends memory to save processor time.
    pub saves_cpu: bool,
}

/// Dropping it, or the end of this process by any means, stops the servers and removes their files.
pub struct ControlPlane {
    // In the order in which they stop.
    collector: Option<Process>,
    api_server: Option<Process>,
    etcd: Option<Process>,
    folder: Folder,
    pub programs: Programs,
    options: Options,
    /// For etcd's clients, etcd's peers and the API server.
    ports: [u16; 3],
}

impl ControlPlane {
    pub async fn start(programs: Programs) -> anyhow::Result<Self> {
        Self::start_with(programs, Options::default()).await
    }

    pub async fn start_with(programs: Programs, options: Options) -> anyhow::Result<Self> {
        let folder = Folder::new("oarlock-cluster-")?;
        let mut plane =
            Self { collector: None, api_server: None, etcd: None, folder, programs, options, ports: [0; 3] };
        let mut attempt = 0;
        loop {
            attempt += 1;
            plane.stop_servers();
            plane.configure()?;
            if let Some(original) = &plane.options.etcd_data {
                // Unlike `fs::copy`, it skips the unwritten 64 MiB of each of etcd's logs.
                let copied = Command::new("cp").arg("-R").arg(original).arg(plane.etcd_data()).status()?;
                ensure!(copied.success(), "can't copy {}", original.display());
            }
            match plane.start_servers().await {
                Err(error) if attempt < ATTEMPTS && error.to_string().contains("address already in use") => {
                    _ = std::fs::remove_dir_all(plane.etcd_data());
                }
                result => break result?,
            }
        }
        plane.restart_collector()?;
        Ok(plane)
    }

    /// Starts the garbage collector, if there is one, on the kinds that are served now.
    pub fn restart_collector(&mut self) -> anyhow::Result<()> {
        self.collector = None;
        let Some(program) = &self.programs.controller_manager else { return Ok(()) };
        let mut command = self.command(program);
        command.args(["--controllers=garbagecollector,namespace", "--leader-elect=false", "--secure-port=0"]);
        command.args(["--kube-api-qps=1000", "--kube-api-burst=1000", "--kubeconfig"]).arg(self.kubeconfig());
        self.collector = Some(Process::start(&mut command, &self.file("collector.log"))?);
        Ok(())
    }

    /// Gives full rights.
    pub fn kubeconfig(&self) -> PathBuf {
        self.file("kubeconfig")
    }

    /// One JSON line for each write that the API server has answered.
    pub fn audit_log(&self) -> PathBuf {
        self.file("audit.log")
    }

    pub fn etcd_data(&self) -> PathBuf {
        self.file("etcd")
    }

    pub fn processes(&self) -> impl Iterator<Item = &Process> {
        [&self.etcd, &self.api_server, &self.collector].into_iter().flatten()
    }

    pub fn stop_api_server(&mut self) {
        self.api_server = None;
    }

    pub fn stop_etcd(&mut self) {
        self.etcd = None;
    }

    /// Stops every process, and keeps the files.
    pub fn stop(&mut self) {
        self.collector = None;
        self.stop_servers();
    }

    pub fn stop_servers(&mut self) {
        self.stop_api_server();
        self.stop_etcd();
    }

    /// Starts etcd and the API server, where they are not running, and waits until they are ready.
    pub async fn start_servers(&mut self) -> anyhow::Result<()> {
        if self.etcd.is_none() {
            self.etcd = Some(Process::start(&mut self.etcd_command(), &self.file("etcd.log"))?);
        }
        if self.api_server.is_none() {
            self.api_server = Some(Process::start(&mut self.api_server_command(), &self.file("kube-apiserver.log"))?);
        }
        let (cluster, began) = (Settings::from_file(&self.kubeconfig()).await?.connect()?, Instant::now());
        loop {
            let ready = async {
                cluster.get("/readyz".into()).await.and(cluster.get("/api/v1/namespaces/default".into()).await)
            };
            if let Ok(Ok(_)) = tokio::time::timeout(Duration::from_secs(5), ready).await {
                return Ok(());
            }
            for process in [&mut self.etcd, &mut self.api_server].into_iter().flatten() {
                process.check_running()?;
            }
            if began.elapsed() > STARTS_WITHIN {
                bail!("the API server was not ready after {STARTS_WITHIN:?}");
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Chooses the ports, and writes the keys and settings.
    fn configure(&mut self) -> anyhow::Result<()> {
        self.ports = [free_port()?, free_port()?, free_port()?];
        let tls = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        // A new private key is at hand as a source of secure randomness.
        let token = hex::encode(<sha2::Sha256 as sha2::Digest>::digest(rcgen::KeyPair::generate()?.serialize_der()));
        let kubeconfig = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "oarlock",
            "clusters": [{"name": "oarlock", "cluster": {
                "server": format!("https://127.0.0.1:{}", self.ports[2]), "certificate-authority": self.file("tls.crt"),
            }}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "oarlock", "context": {"cluster": "oarlock", "user": "admin"}}],
        });
        let rules = [
            // An access review is posted, but stores nothing.
            json!({"level": "None", "resources": [{"group": "authorization.k8s.io"}]}),
            // Only its body tells the release of a Lease from a renewal.
            json!({"level": "Request", "verbs": ["patch"], "resources": [{"group": "coordination.k8s.io"}]}),
            json!({"level": "Metadata", "verbs": ["create", "update", "patch", "delete"]}),
        ];
        let audit = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived"], "rules": rules});
        let files = [
            ("tls.crt", tls.cert.pem()),
            ("tls.key", tls.signing_key.serialize_pem()),
            ("tokens.csv", format!("{token},admin,admin,system:masters\n")),
            ("kubeconfig", format!("{kubeconfig:#}")),
            ("audit-policy.json", audit.to_string()),
        ];
        files.iter().try_for_each(|(name, contents)| std::fs::write(self.file(name), contents))?;
        Ok(())
    }

    fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        if self.options.saves_cpu {
            command.envs([("GOGC", "400"), ("GOMAXPROCS", "1")]);
        }
        command
    }

    fn etcd_command(&self) -> Command {
        let [clients, peers, _] = self.ports.map(|port| format!("http://127.0.0.1:{port}"));
        let mut command = self.command(&self.programs.etcd);
        command.arg("--data-dir").arg(self.etcd_data()).arg("--unsafe-no-fsync");
        command.args([
            "--listen-client-urls",
            &clients,
            "--advertise-client-urls",
            &clients,
            "--listen-peer-urls",
            &peers,
        ]);
        command
    }

    fn api_server_command(&self) -> Command {
        let flag = |name: &str, file: &str| format!("--{name}={}", Path::display(&self.file(file)));
        let mut command = self.command(&self.programs.api_server);
        command.args([
            format!("--etcd-servers=http://127.0.0.1:{}", self.ports[0]),
            format!("--secure-port={}", self.ports[2]),
            flag("tls-cert-file", "tls.crt"),
            flag("tls-private-key-file", "tls.key"),
            flag("service-account-key-file", "tls.crt"),
            flag("service-account-signing-key-file", "tls.key"),
            flag("token-auth-file", "tokens.csv"),
            flag("audit-policy-file", "audit-policy.json"),
            flag("audit-log-path", "audit.log"),
        ]);
        command.args([
            "--audit-log-maxsize=4096",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=127.77.0.0/16",
            "--service-account-issuer=https://localhost",
            "--authorization-mode=RBAC",
            "--disable-admission-plugins=ServiceAccount",
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
        ]);
        command
    }
}

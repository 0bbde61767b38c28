//! A running `oarlock run`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use oarlock::dev::control_plane::Process;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::json_log::JsonLog;
use super::{Proxy, World, eventually, in_checkout, items, text};

pub const CACHE_DIR: &str = "OARLOCK_CACHE_DIR";

/// The cache folder of all tests, so that each module is compiled once.
pub fn shared_cache() -> PathBuf {
    in_checkout("target/test-cache")
}

pub struct Launch<'a> {
    world: &'a World,
    user: String,
    groups: Vec<&'static str>,
    /// A service account of its namespace, in place of the user.
    account: Option<&'static str>,
    server: Option<String>,
    /// None: the Plugin resources.
    plugins: Option<PathBuf>,
    namespace: String,
    arguments: Vec<String>,
    cache: PathBuf,
    /// Shell commands to run before the host.
    prelude: &'static str,
}

impl<'a> Launch<'a> {
    pub(super) fn new(world: &'a World, user: String) -> Self {
        let cache =
            if crate::HOSTS_SHARE_A_CACHE { shared_cache() } else { world.folder.path().join(format!("{user}.cache")) };
        Self {
            cache,
            world,
            user,
            groups: vec!["system:masters"],
            account: None,
            server: None,
            plugins: Some(world.plugins()),
            namespace: world.system().namespace,
            arguments: Vec::new(),
            prelude: "",
        }
    }

    pub fn through(self, proxy: &Proxy) -> Self {
        Self { server: Some(format!("http://{}", proxy.address)), ..self }
    }

    pub fn with(mut self, arguments: &str) -> Self {
        self.arguments.extend(arguments.split(' ').map(Into::into));
        self
    }

    /// With a port for webhooks, which the API server reaches by its URL.
    pub fn serving(self) -> Self {
        self.with("--webhook-address 127.0.0.1:0 --webhook-url https://127.0.0.1:0 --webhook-drain 0s")
    }

    /// Elections of a few seconds.
    pub fn brisk(self) -> Self {
        self.with("--lease-duration 5s --renew-deadline 4s --retry-period 500ms")
    }

    pub fn on(self, plugins: PathBuf) -> Self {
        Self { plugins: Some(plugins), ..self }
    }

    pub fn on_resources(self) -> Self {
        Self { plugins: None, ..self }
    }

    /// With Leases of its own, so that it leads beside the others.
    pub fn apart(self) -> Self {
        Self { namespace: self.user.clone(), ..self }
    }

    /// With an empty cache of its own, so that it must fetch and compile.
    pub fn cold(self) -> Self {
        Self { cache: self.file("cache"), ..self }
    }

    pub fn caching_in(self, folder: &Path) -> Self {
        Self { cache: folder.into(), ..self }
    }

    pub fn after(self, prelude: &'static str) -> Self {
        Self { prelude, ..self }
    }

    /// With only the rights that are bound to this group.
    pub fn in_group(self, group: &'static str) -> Self {
        Self { groups: vec![group], ..self }
    }

    /// With only the rights of this service account in its namespace.
    #[allow(clippy::wrong_self_convention)]
    pub fn as_account(self, name: &'static str) -> Self {
        Self { account: Some(name), groups: Vec::new(), ..self }
    }

    pub fn file(&self, extension: &str) -> PathBuf {
        self.world.folder.path().join(format!("{}.{extension}", self.user))
    }

    /// Writes the kubeconfig of its user.
    pub fn kubeconfig(&self) -> PathBuf {
        let mut kubeconfig: Value =
            serde_json::from_slice(&std::fs::read(self.world.plane().kubeconfig()).unwrap()).unwrap();
        let user = &mut kubeconfig["users"][0]["user"];
        let name =
            self.account.map_or(self.user.clone(), |name| format!("system:serviceaccount:{}:{name}", self.namespace));
        (user["as"], user["as-groups"]) = (json!(name), json!(self.groups));
        if let Some(server) = &self.server {
            kubeconfig["clusters"][0]["cluster"] = json!({"server": server});
        }
        std::fs::write(self.file("kubeconfig"), kubeconfig.to_string()).unwrap();
        self.file("kubeconfig")
    }

    /// Returns once the admin port is open.
    pub async fn started(self) -> Host {
        let mut command = Command::new("sh");
        command.args(["-c", &format!("{}\nexec \"$@\"", self.prelude), "sh", env!("CARGO_BIN_EXE_oarlock")]);
        command.args(["run", "--log-json", "--admin-address", "127.0.0.1:0", "--namespace", &self.namespace]);
        command.args(self.plugins.iter().flat_map(|folder| ["--plugins".as_ref(), folder.as_os_str()]));
        // Most tests tell a leader from a standby, so the Leases stay where they are unless a test says otherwise.
        if !self.arguments.iter().any(|argument| argument == "--balance-delay") {
            command.args(["--balance-delay", "1d"]);
        }
        command.args(&self.arguments).env("KUBECONFIG", self.kubeconfig()).env(CACHE_DIR, &self.cache);
        let host = Host::start(&mut command, &self.file("log"), self.user.clone()).await;
        self.world.add_host(&host);
        host
    }

    pub async fn ready(self) -> Host {
        let host = self.started().await;
        eventually!(host.ask("/readyz").await.0 == 200);
        host
    }

    pub async fn leading(self) -> Host {
        let host = self.ready().await;
        eventually!(
            host.units()
                .await
                .iter()
                .all(|unit| !["standby", "syncing", "catching-up"].contains(&text(&unit["state"])))
        );
        host
    }
}

/// Dropping it kills the process.
pub struct Host {
    pub process: Process,
    pub user: String,
    pub admin: String,
    log: JsonLog,
    /// False once it has been told to end, and while it is frozen.
    pub(super) is_running: Arc<AtomicBool>,
}

impl Host {
    /// Returns once the admin port is open.
    pub async fn start(command: &mut Command, log: &Path, user: String) -> Self {
        command.env_remove("RUST_LOG").env("DOCKER_CONFIG", log.with_file_name("no-logins"));
        if command.get_envs().all(|(name, _)| name != CACHE_DIR) {
            command.env(CACHE_DIR, shared_cache());
        }
        let (lines, process) = (JsonLog::from_now(log.into(), String::new()), Process::start(command, log).unwrap());
        let mut host = Self { process, admin: String::new(), user, log: lines, is_running: Arc::new(true.into()) };
        eventually!(host.process.check_running().map(|()| host.process.log().contains("is starting")).unwrap());
        let admin = |line: &Value| line["fields"]["admin"].as_str().map(str::to_owned);
        eventually!(host.lines().iter().find_map(admin).map(|admin| host.admin = admin).is_some());
        host
    }

    /// The name under which it holds Leases.
    pub fn identity(&self) -> String {
        self.lines().iter().find_map(|line| line["fields"]["identity"].as_str().map(Into::into)).unwrap()
    }

    /// Where it listens for webhooks.
    pub fn webhook_address(&self) -> String {
        self.lines().iter().find_map(|line| line["fields"]["webhook_address"].as_str().map(Into::into)).unwrap()
    }

    pub async fn ask(&self, path: &str) -> (u16, String) {
        ask(&self.admin, path).await
    }

    pub async fn plugins(&self) -> Vec<Value> {
        items(&serde_json::from_str::<Value>(&self.ask("/status").await.1).unwrap()["plugins"]).to_vec()
    }

    /// Null if `/status` does not list it.
    pub async fn plugin(&self, name: &str) -> Value {
        self.plugins().await.into_iter().find(|plugin| plugin["name"] == name).unwrap_or_default()
    }

    pub async fn error(&self, plugin: &str) -> String {
        text(&self.plugin(plugin).await["error"]).to_owned()
    }

    pub async fn units(&self) -> Vec<Value> {
        self.plugins().await.iter().flat_map(|plugin| items(&plugin["units"]).to_vec()).collect()
    }

    /// The classes of the units that it leads.
    pub async fn leads(&self) -> Vec<String> {
        self.units()
            .await
            .iter()
            .filter(|unit| unit["leader"] == true)
            .map(|unit| text(&unit["class"]).to_owned())
            .collect()
    }

    /// The sum of the series of `oarlock_NAME` whose labels contain `labels`.
    pub async fn metric(&self, name: &str, labels: &str) -> u64 {
        let (metrics, prefix) = (self.ask("/metrics").await.1, format!("oarlock_{name}{{"));
        let series = metrics.lines().filter(|line| line.starts_with(&prefix) && line.contains(labels));
        series.map(|line| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap()).sum()
    }

    pub async fn reconciles(&self) -> u64 {
        self.metric("reconcile_total", "").await
    }

    pub fn lines(&self) -> Vec<Value> {
        self.log.lines().clone()
    }

    /// The log's messages that contain `part`.
    pub fn said(&self, part: &str) -> Vec<String> {
        self.log
            .lines()
            .iter()
            .map(|line| text(&line["fields"]["message"]))
            .filter(|message| message.contains(part))
            .map(str::to_owned)
            .collect()
    }

    /// The log's warnings and errors, but for a slow write of a Lease. That says only that the shared server was busy, and a
    /// Lease that is lost has its own line.
    pub fn complaints(&self) -> Vec<Value> {
        let is_slow_lease = |message: &str| {
            ["can't write the Lease", "can't tell other replicas"].iter().any(|start| message.starts_with(start))
                && message.ends_with("no answer in time")
        };
        let is_complaint = |line: &&Value| {
            (line["level"] == "ERROR" || line["level"] == "WARN") && !is_slow_lease(text(&line["fields"]["message"]))
        };
        self.log.lines().iter().filter(is_complaint).cloned().collect()
    }

    /// The puppet's records of its runs for the primary of this name.
    pub fn runs(&self, name: &str) -> Vec<Value> {
        let records = self
            .said("ran {")
            .into_iter()
            .filter_map(|message| serde_json::from_str::<Value>(message.strip_prefix("ran ")?).ok());
        records.filter(|record| record["name"] == name).collect()
    }

    pub fn phases(&self, name: &str) -> Vec<String> {
        self.runs(name).iter().map(|run| text(&run["phase"]).to_owned()).collect()
    }

    /// What the steps of the newest run returned.
    pub fn last(&self, name: &str) -> Value {
        self.runs(name).pop().unwrap_or_default()["results"].clone()
    }

    /// Waits for a first run, and returns what its steps returned.
    pub async fn first(&self, name: &str) -> Value {
        eventually!(!self.runs(name).is_empty());
        self.runs(name)[0]["results"].clone()
    }

    pub fn signal(&mut self, signal: Signal) {
        self.is_running.store(signal == Signal::CONT, Ordering::Relaxed);
        self.process.signal(signal);
    }

    /// Sends SIGTERM, and checks that it ends well.
    pub async fn stop(&mut self) {
        self.signal(Signal::TERM);
        eventually!(self.process.exit_status().is_some());
        assert!(self.process.exit_status().unwrap().success());
    }
}

pub async fn ask(admin: &str, path: &str) -> (u16, String) {
    let url = format!("http://{admin}{path}");
    let ask = move || {
        let agent = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().new_agent();
        let mut reply = agent.get(url).call().unwrap();
        (reply.status().as_u16(), reply.body_mut().read_to_string().unwrap())
    };
    tokio::task::spawn_blocking(ask).await.unwrap()
}

impl Drop for Host {
    fn drop(&mut self) {
        self.is_running.store(false, Ordering::Relaxed);
        if std::thread::panicking() {
            let log = self.process.log();
            let lines: Vec<&str> = log.lines().collect();
            eprintln!(
                "--- the end of the log of {}\n{}\n--- {}",
                self.user,
                lines[lines.len().saturating_sub(40)..].join("\n"),
                super::failure::message()
            );
        }
    }
}

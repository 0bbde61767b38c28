//! A fresh control plane that is full of Ingresses, and the operators that are set to work on it.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufRead as _, BufReader};
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use futures::StreamExt as _;
use oarlock::dev::control_plane::Process;
use rustix::process::Signal;

use crate::harness::*;
use crate::usage::Usage;

pub const ADDRESS: &str = "192.0.2.10";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Contender {
    Host,
    Plain,
    Tuned,
    ControllerRuntime,
}

impl Contender {
    pub const ALL: [Self; 4] = [Self::Host, Self::Tuned, Self::ControllerRuntime, Self::Plain];

    pub fn name(self) -> &'static str {
        ["oarlock", "plain", "tuned", "controller-runtime"][self as usize]
    }

    /// Its name in the figures.
    pub fn at(self, ingresses: usize) -> String {
        format!("{} {ingresses}", self.name())
    }
}

pub enum Operator {
    Host(Host),
    /// With the address of its metrics, if it has any.
    Peer(Process, Option<String>),
}

impl Operator {
    pub fn process(&mut self) -> &mut Process {
        let (Self::Host(Host { process, .. }) | Self::Peer(process, _)) = self;
        process
    }

    pub fn usage(&self) -> Usage {
        let (Self::Host(Host { process, .. }) | Self::Peer(process, _)) = self;
        Usage(process.id())
    }

    /// How many have ended. 0 for a peer that does not say.
    pub async fn reconciles(&self) -> u64 {
        let metrics = match self {
            Self::Host(host) => return host.reconciles().await,
            Self::Peer(_, None) => return 0,
            Self::Peer(_, Some(address)) => ask(address, "/metrics").await.1,
        };
        let series = metrics.lines().filter(|line| line.starts_with("controller_runtime_reconcile_total{"));
        series.map(|line| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap()).sum()
    }

    /// Sends SIGTERM, and waits for its end.
    pub async fn stop(mut self) {
        self.process().signal(Signal::TERM);
        eventually!(self.process().exit_status().is_some());
    }
}

#[derive(Default)]
pub struct FirstStart {
    pub cpu: Duration,
    pub compiler_mib: f64,
}

pub struct Stage {
    pub world: World,
    pub ingresses: usize,
    /// What a host used to start with no compiled code and no Ingresses.
    pub first_start: FirstStart,
    audit: BufReader<File>,
    /// The start of a line that is still being written.
    line: String,
    writes: usize,
    written: HashSet<String>,
}

impl Stage {
    /// The Ingresses `i0` and up, in the classes `c0` and up. Each has one route by port number, and one by a port's
    /// name, for which it reads the Service `web`. Each class has a plugin and a module of its own, which has been compiled.
    pub async fn new(ingresses: usize, classes: usize) -> Self {
        let world = World::alone().await;
        let audit = BufReader::new(File::open(world.plane().audit_log()).unwrap());
        let (first_start, line, writes, written) = Default::default();
        let mut stage = Self { world, ingresses, first_start, audit, line, writes, written };
        for class in 0..classes {
            stage.respin(class);
            stage.configure(class, &json!({}));
        }
        let mut host = stage.world.launch().caching_in(&stage.cache()).started().await;
        let usage = Usage(host.process.id());
        let compiler_mib = usage.child_peak_mib().await;
        becomes!(host.leads().await.len(), classes);
        stage.first_start = FirstStart { cpu: usage.whole_cpu(), compiler_mib };
        host.stop().await;
        stage.fill(classes).await;
        stage
    }

    fn cache(&self) -> PathBuf {
        self.world.folder.path().join("cache")
    }

    async fn fill(&mut self, classes: usize) {
        let (world, ingresses) = (&self.world, self.ingresses);
        for name in ["web", "unread"] {
            world.create(SERVICE, name, json!({"spec": {"ports": [{"name": "http", "port": 80}]}})).await;
        }
        let create = |number: usize| {
            let path = |path, port| json!({"path": path, "pathType": "Prefix", "backend": {"service": {"name": "web", "port": port}}});
            let paths = [path("/", json!({"name": "http"})), path("/api", json!({"number": 8080}))];
            let rule = json!({"host": format!("i{number}.example.com"), "http": {"paths": paths}});
            let spec = json!({"ingressClassName": format!("c{}", number % classes), "rules": [rule]});
            let labels = json!({"app.kubernetes.io/name": format!("app{number}")});
            async move {
                world
                    .create(INGRESS, &format!("i{number}"), json!({"metadata": {"labels": labels}, "spec": spec}))
                    .await
            }
        };
        futures::stream::iter(0..ingresses).map(create).buffer_unordered(16).for_each(async |_| {}).await;
        // The API server and the garbage collector are still at work on them.
        tokio::time::sleep(Duration::from_secs(2)).await;
        self.writes();
    }

    /// Gives the class `cN` to the plugin `routesN`, with the example's own grants and `more`.
    pub fn configure(&self, class: usize, more: &Value) {
        let mut spec = World::example_spec("ingress-routes");
        json_patch::merge(&mut spec, more);
        spec["classes"] = json!([{"name": format!("c{class}"), "config": {"address": ADDRESS}}]);
        spec["namespaces"] = Value::Null;
        self.world.configure(&format!("routes{class}"), spec);
    }

    pub fn respin(&self, class: usize) {
        self.world.write(&format!("routes{class}.wasm"), respun(module("ingress-routes"), fastrand::u32(..)));
    }

    /// A host runs all that is installed, whatever `class` is.
    pub async fn start(&self, contender: Contender, class: usize) -> Operator {
        let launch = self.world.launch();
        let (class, mut metrics) = (format!("c{class}"), None);
        let mut command = match contender {
            Contender::Host => {
                return Operator::Host(launch.with("--balance-delay 15s").caching_in(&self.cache()).started().await);
            }
            Contender::Plain | Contender::Tuned => {
                let mut command = Command::new(in_checkout("target/dist/kube-peers"));
                command.args([contender.name(), &class, ADDRESS]);
                command
            }
            Contender::ControllerRuntime => {
                let free = format!("127.0.0.1:{}", oarlock::dev::control_plane::free_port().unwrap());
                let mut command = Command::new(in_checkout("target/peers/controller-runtime-routes"));
                command.args(["--class", &class, "--address", ADDRESS, "--metrics-address", metrics.insert(free)]);
                command
            }
        };
        command.env("KUBECONFIG", launch.kubeconfig());
        Operator::Peer(Process::start(&mut command, &launch.file("log")).unwrap(), metrics)
    }

    /// The processor time of etcd, the API server and the garbage collector so far.
    pub fn servers_cpu(&self) -> Duration {
        self.world.plane().processes().map(|process| Usage(process.id()).whole_cpu()).sum()
    }

    /// How many writes to Ingresses and ConfigMaps the operators have sent, by the API server's audit log.
    pub fn writes(&mut self) -> usize {
        let user = format!("\"{}-host", self.world.namespace);
        while self.audit.read_line(&mut self.line).unwrap() > 0 && self.line.ends_with('\n') {
            let object = self.line.split_once("\"objectRef\":{").map_or("", |(_, rest)| rest);
            let field = |name: &str| object.split_once(name).and_then(|(_, rest)| rest.split('"').next());
            let resource = field("\"resource\":\"").filter(|it| ["configmaps", "ingresses"].contains(it));
            if resource.is_some() && self.line.contains(&user) {
                self.writes += 1;
                let name = field("\"name\":\"").filter(|_| self.line.contains("\"code\":20"));
                self.written.extend(name.map(str::to_owned));
            }
            self.line.clear();
        }
        self.writes
    }

    /// Waits until every Ingress has had its ConfigMap and its status written.
    pub async fn converged(&mut self) {
        let mut progress = (0, Instant::now());
        while (self.writes(), self.written.len()).1 < 2 * self.ingresses {
            if self.written.len() > progress.0 {
                progress = (self.written.len(), Instant::now());
            }
            assert!(progress.1.elapsed() < Duration::from_mins(3), "it has stopped at {} objects", progress.0);
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// Waits for a second with no write, and returns when that began.
    pub async fn last_write(&mut self) -> Instant {
        let (mut writes, mut since) = (self.writes(), Instant::now());
        while since.elapsed() < Duration::from_secs(1) {
            tokio::time::sleep(Duration::from_millis(25)).await;
            if std::mem::replace(&mut writes, self.writes()) != writes {
                since = Instant::now();
            }
        }
        since
    }

    /// Fails unless the last Ingress has the routes and the address that it should.
    pub async fn check(&self) {
        let name = format!("i{}", self.ingresses - 1);
        let routes = format!("{name}.example.com / web:80\n{name}.example.com /api web:8080\n");
        assert_eq!([self.world.routes(&name).await, self.world.address(&name).await], [routes.as_str(), ADDRESS]);
    }
}

//! `make demo`: one host and two ingress classes, on a throwaway control plane. It fails if it doesn't see each step.

use std::io::IsTerminal as _;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context as _, bail, ensure};
use oarlock::dev::host::{Compiler, DevHost};
use oarlock_core::object::names::Digest;
use oarlock_core::write::Request;
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

const INGRESSES: &str = "/apis/networking.k8s.io/v1/namespaces/default/ingresses";
const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/oarlock-system/leases?labelSelector=oarlock.dev/plugin";

/// With the address of the admin port.
struct Demo(DevHost, String);

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let keep = std::env::args().any(|argument| argument == "--keep");
    let show = async {
        let mut demo = Demo::start().await?;
        demo.run().await.with_context(|| format!("the host's log:\n{}", demo.0.host.log()))?;
        if keep {
            demo.print_how_to_use();
            std::future::pending::<()>().await;
        }
        println!("\nDone. Stopping the control plane; `make demo KEEP=1` leaves it up to explore.");
        demo.0.stop(None).await
    };
    tokio::select! {
        result = show => result,
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    }
}

fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

impl Demo {
    async fn start() -> anyhow::Result<Self> {
        println!("\nStarting etcd, kube-apiserver and one oarlock host, all on loopback.");
        let mut bench = DevHost::start(&in_checkout("target/debug/oarlock"), None, Compiler::default()).await?;
        bench.install("ingress-routes.wasm", &std::fs::read(in_checkout("target/plugins/ingress-routes.wasm"))?)?;
        bench.install(
            "ingress-routes.yaml",
            &std::fs::read(in_checkout("examples/ingress-routes/ingress-routes.yaml"))?,
        )?;
        let admin = bench.announce(&in_checkout("examples/ingress-routes")).await?;
        Ok(Self(bench, admin))
    }

    async fn run(&mut self) -> anyhow::Result<()> {
        println!("\n1. Two classes lead at once, each on its own Lease.");
        let is_held = |lease: &Value| lease["spec"]["holderIdentity"].is_string();
        let leases =
            self.wait_for(LEASES, |list| items(list).iter().filter(|lease| is_held(lease)).count() == 2).await?;
        print_leases(&leases);

        println!("\n2. Each Ingress gets its class's address, and a ConfigMap of its routes.");
        let samples = std::fs::read_to_string(in_checkout("examples/ingress-routes/samples/ingresses.yaml"))?;
        for (ingress, address) in
            serde_saphyr::from_str_multiple::<Value, Vec<_>>(&samples)?.iter().zip(["192.0.2.10", "192.0.2.20"])
        {
            let (name, class) = (text(&ingress["metadata"]["name"]), text(&ingress["spec"]["ingressClassName"]));
            self.0.apply(ingress).await?;
            self.wait_for(&format!("{INGRESSES}/{name}"), |it| {
                it["status"]["loadBalancer"]["ingress"][0]["ip"] == address
            })
            .await?;
            println!("   Ingress {name}, class {class}: {address}");
            let routes = self.wait_for(&format!("{CONFIG_MAPS}/{name}-routes"), |_| true).await?;
            text(&routes["data"]["routes"]).lines().for_each(|route| println!("     {name}-routes: {route}"));
        }

        println!("\n3. A deleted ConfigMap comes back.");
        let path = format!("{CONFIG_MAPS}/shop-routes");
        let old = self.wait_for(&path, |_| true).await?["metadata"]["uid"].clone();
        self.0.cluster.send(Request::json("DELETE", path.clone(), &json!({}))).await?;
        let new = self.wait_for(&path, |it| it["metadata"]["uid"] != old).await?;
        println!(
            "   deleted shop-routes with uid {}\n   it is back with uid {}",
            text(&old),
            text(&new["metadata"]["uid"])
        );

        println!("\n4. A changed module takes over while both Leases stay held.");
        let module = self.0.plugins().join("ingress-routes.wasm");
        let changed = std::fs::read(in_checkout("target/test-modules/ingress-routes-count.wasm"))?;
        println!("   replacing {}\n        with {}", Digest::of(&std::fs::read(&module)?), Digest::of(&changed));
        self.0.install("ingress-routes.wasm", &changed)?;
        for name in ["shop-routes", "wiki-routes"] {
            let routes = self.wait_for(&format!("{CONFIG_MAPS}/{name}"), |it| it["data"]["count"].is_string()).await?;
            println!("   {name} has the new module's key count: {}", text(&routes["data"]["count"]));
        }
        let after = self.wait_for(LEASES, |_| true).await?;
        print_leases(&after);
        let holds = |list: &Value| -> Vec<_> {
            items(list)
                .iter()
                .map(|lease| ["holderIdentity", "acquireTime"].map(|field| lease["spec"][field].clone()))
                .collect()
        };
        ensure!(holds(&after) == holds(&leases), "a Lease changed hands during the swap");
        self.roll_back().await?;
        self.explain().await
    }

    async fn roll_back(&mut self) -> anyhow::Result<()> {
        println!("\n5. A version that fails reaches a few of 42 Ingresses, and is rolled back.");
        for number in 0..40 {
            self.0.apply(&ingress(&format!("site{number}"), &json!({"number": 80}))).await?;
        }
        let count_routes = |list: &Value| items(list).iter().filter(|it| it["data"]["count"].is_string()).count();
        self.wait_for(CONFIG_MAPS, |list| count_routes(list) == 42).await?;
        let (good, mut bad) = (std::fs::read(self.0.plugins().join("ingress-routes.wasm"))?, Vec::new());
        for (place, byte) in good.iter().enumerate() {
            bad.push(if good[place..].starts_with(b"-routes") { b'_' } else { *byte });
        }
        println!("   shipping a module that names its ConfigMaps NAME_routes, which the API server refuses");
        self.0.install("ingress-routes.wasm", &bad)?;
        let status = format!("status --admin-address {}", self.1);
        self.until_shown(&status, |shown| shown.contains("was rolled back")).await?;
        self.show(&status)?;
        ensure!(count_routes(&self.wait_for(CONFIG_MAPS, |_| true).await?) == 42, "a ConfigMap was lost");
        println!("   all 42 ConfigMaps are still there; putting the good module back");
        self.0.install("ingress-routes.wasm", &good)?;
        self.until_shown(&status, |shown| !shown.contains("was rolled back")).await
    }

    async fn explain(&mut self) -> anyhow::Result<()> {
        println!("\n6. The host says why an Ingress has no route yet.");
        self.0.apply(&ingress("docs", &json!({"name": "http"}))).await?;
        let why = format!("why ingress/docs --admin-address {}", self.1);
        self.until_shown(&why, |shown| shown.contains("waits for Service default/docs")).await?;
        self.show(&why)?;

        println!("\n7. What would another address for the class internal change? Nothing is stored.");
        let manifest = std::fs::read_to_string(self.0.plugins().join("ingress-routes.yaml"))?;
        let manifest = manifest.replace("192.0.2.20", "192.0.2.21").replace("path: ", "path: plugins/");
        std::fs::write(self.0.folder.path().join("next.yaml"), manifest)?;
        ensure!(self.show("diff next.yaml")?.ends_with("0 to create, 1 to change, 0 to delete\n"), "diff is wrong");
        Ok(())
    }

    fn oarlock(&self, arguments: &str) -> anyhow::Result<String> {
        let mut command = Command::new(in_checkout("target/debug/oarlock"));
        command.args(arguments.split(' ')).current_dir(self.0.folder.path()).stderr(Stdio::inherit());
        command.env("KUBECONFIG", self.0.plane.as_ref().context("there is no control plane")?.kubeconfig());
        command.envs(std::io::stdout().is_terminal().then_some(("CLICOLOR_FORCE", "1")));
        Ok(String::from_utf8(command.output()?.stdout)?)
    }

    async fn until_shown(&self, arguments: &str, is_done: impl Fn(&str) -> bool) -> anyhow::Result<()> {
        let began = Instant::now();
        while !is_done(&self.oarlock(arguments)?) {
            ensure!(began.elapsed() < Duration::from_mins(1), "`oarlock {arguments}` did not show what it should");
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }

    fn show(&self, arguments: &str) -> anyhow::Result<String> {
        println!("   $ oarlock {arguments}");
        let output = self.oarlock(arguments)?;
        output.lines().for_each(|line| println!("   {line}"));
        Ok(output)
    }

    async fn wait_for(&mut self, path: &str, is_done: impl Fn(&Value) -> bool) -> anyhow::Result<Value> {
        let began = Instant::now();
        while began.elapsed() < Duration::from_mins(1) {
            self.0.host.check_running()?;
            let object =
                self.0.cluster.get(path.into()).await.ok().map(|json| serde_json::from_str(&json)).transpose()?;
            if let Some(object) = object.filter(&is_done) {
                return Ok(object);
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        bail!("{path} did not reach the expected state within a minute")
    }

    fn print_how_to_use(&self) {
        let admin = &self.1;
        println!("\nIt all stays up until Ctrl-C. In another terminal:\n\n  {}", self.0.kubectl().unwrap_or_default());
        println!(
            "  kubectl get ingresses,configmaps\n  curl {admin}/status\n  {} why ingress/shop\n  tail -f {}/host.log",
            in_checkout("target/debug/oarlock").display(),
            self.0.folder.path().display()
        );
        println!("\nThe host follows the plugin folder {}", self.0.plugins().display());
    }
}

/// An Ingress with one route, to this port of the Service of its own name.
fn ingress(name: &str, port: &Value) -> Value {
    let backend = json!({"service": {"name": name, "port": port}});
    let rule = json!({"http": {"paths": [{"path": "/", "pathType": "Prefix", "backend": backend}]}});
    json!({"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": {"name": name}, "spec": {"rules": [rule]}})
}

fn items(list: &Value) -> &[Value] {
    list["items"].as_array().map_or(&[], Vec::as_slice)
}

fn print_leases(leases: &Value) {
    for lease in items(leases) {
        let (metadata, spec) = (&lease["metadata"], &lease["spec"]);
        let (class, name) = (text(&metadata["annotations"]["oarlock.dev/class"]), text(&metadata["name"]));
        println!("   class {class}: Lease {name}, held since {}", text(&spec["acquireTime"]));
    }
}

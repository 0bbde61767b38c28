//! The latency that examples/cronjob's two admission webhooks add to a create, beside the same on controller-runtime.

use std::process::Command;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use futures::StreamExt as _;
use oarlock::dev::control_plane::Process;
use oarlock_core::write::Request;

use crate::harness::*;
use crate::millis;
use crate::usage::Usage;

const ROUNDS: usize = 3;
const SAMPLES: usize = 3000;
const KEYS: usize = 10_000;
const PORT: u16 = 9443;
const PEER: &str = "target/peers/controller-runtime-webhook";

/// The times of creates with no webhook, with the host's, and with the peer's.
#[derive(Default)]
struct Samples([Vec<Duration>; 3]);

impl Samples {
    /// One create in each namespace. The order varies, so that none always follows the same other one.
    async fn take(&mut self, namespaces: &[Api; 3]) {
        let mut order = [0, 1, 2];
        fastrand::shuffle(&mut order);
        for place in order {
            let began = Instant::now();
            let stored = create(&namespaces[place], "30 6 * * 1-5").await.unwrap();
            self.0[place].push(began.elapsed());
            assert_eq!(stored["spec"]["concurrencyPolicy"] == "Allow", place > 0);
        }
    }

    /// In milliseconds: the time with no webhook, and what the host and the peer add to it.
    fn at(&mut self, percent: usize) -> [f64; 3] {
        let [plain, host, peer] = self.0.each_mut().map(|times| {
            times.sort_unstable();
            millis(times[times.len() * percent / 100])
        });
        [plain, host - plain, peer - plain]
    }
}

/// A dry run passes admission as any create does, and gives no controller anything to do meanwhile.
async fn create(api: &Api, schedule: &str) -> Result<Value, String> {
    let pod =
        json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "busybox", "command": ["date"]}]});
    let spec =
        json!({"schedule": schedule, "timeZone": "Europe/Paris", "jobTemplate": {"spec": {"template": {"spec": pod}}}});
    let body =
        json!({"apiVersion": CRONJOB.api_version, "kind": CRONJOB.name, "metadata": {"name": "a"}, "spec": spec});
    api.send(Request::json("POST", api.path(CRONJOB, ""), &body).dry_run()).await.map_err(|error| error.message)
}

/// The address of a new Service. Through one, the API server speaks HTTP/1.1, as it does in a cluster.
async fn service(api: &Api, name: &str) -> String {
    let service = api.create(SERVICE, name, json!({"spec": {"ports": [{"port": PORT}]}})).await;
    format!("{}:{PORT}", text(&service["spec"]["clusterIP"]))
}

/// Registers the peer as the host has registered itself, for the namespace of `api`.
async fn start_peer(world: &World, api: &Api) -> Process {
    let identity = rcgen::generate_simple_self_signed([format!("peer.{}.svc", api.namespace)]).unwrap();
    let folder = world.folder.path();
    std::fs::write(folder.join("tls.crt"), identity.cert.pem()).unwrap();
    std::fs::write(folder.join("tls.key"), identity.signing_key.serialize_pem()).unwrap();
    let mut command = Command::new(in_checkout(PEER));
    command.args(["--address", &service(api, "peer").await, "--cert-dir"]).arg(folder);
    let peer = Process::start(&mut command, &folder.join("peer.log")).unwrap();
    for (kind, path) in [(MUTATING, "/mutate"), (VALIDATING, "/validate")] {
        let mut entry = world.list(kind).await[0]["webhooks"][0].take();
        let service = json!({"namespace": api.namespace, "name": "peer", "port": PORT, "path": path});
        entry["clientConfig"] = json!({"service": service, "caBundle": BASE64_STANDARD.encode(identity.cert.pem())});
        entry["namespaceSelector"]["matchExpressions"][1]["values"] = json!([api.namespace]);
        world.create(kind, "peer", json!({"webhooks": [entry]})).await;
    }
    peer
}

pub async fn run() {
    let world = World::alone().await;
    let namespaces = [world.another("plain").await, world.within(&world.namespace), world.another("peer").await];
    world.plugin("cronjob", "cronjob", World::example_spec("cronjob"));
    let crds = oarlock(&world.plugins(), None, &["inspect", "--crds", "cronjob.wasm"]).1;
    world.install(&serde_saphyr::from_str(&crds).unwrap()).await;
    world.ingress_routes();
    let ingresses = (0..KEYS).map(async |number| world.ingress(&format!("i{number}"), None).await);
    futures::stream::iter(ingresses).buffer_unordered(16).count().await;
    let address = service(&world.another("system").await, "oarlock-webhooks").await;
    let host = world.launch().with(&format!("--webhook-address {address}")).leading().await;
    let _peer = start_peer(&world, &namespaces[2]).await;
    for api in &namespaces[1..] {
        eventually!(create(api, "61 * * * *").await.is_err_and(|error| error.contains("spec.schedule")));
    }
    let queued = async || host.metric("queue_depth", "").await;
    becomes!(queued().await, 0);

    let (mut rounds, mut version) = (Vec::new(), 0);
    for _ in 0..ROUNDS {
        Usage(host.process.id()).until_idle().await;
        let [mut quiet, mut busy] = <[Samples; 2]>::default();
        for _ in 0..SAMPLES {
            quiet.take(&namespaces).await;
        }
        while busy.0[0].len() < SAMPLES {
            version += 1;
            world.write("ingress-routes.wasm", respun(module("ingress-routes"), version % 2));
            eventually!(queued().await > 0);
            // Only a batch after which keys still wait was taken during the rerun.
            loop {
                let mut batch = Samples::default();
                for _ in 0..10 {
                    batch.take(&namespaces).await;
                }
                if queued().await == 0 {
                    break;
                }
                busy.0.iter_mut().zip(batch.0).for_each(|(all, more)| all.extend(more));
            }
        }
        rounds.push([quiet.at(50), quiet.at(99), busy.at(50), busy.at(99)]);
    }
    report(&rounds);
}

fn report(rounds: &[[[f64; 3]; 4]]) {
    let spread = |figure: &dyn Fn(&[[f64; 3]; 4]) -> f64| {
        let mut all: Vec<f64> = rounds.iter().map(figure).collect();
        all.sort_by(f64::total_cmp);
        format!("{:.2} ({:.2}–{:.2})", all[all.len() / 2], all[0], all[all.len() - 1])
    };
    println!(
        "\nA create of a CronJob, in ms: the median of {ROUNDS} rounds of {SAMPLES}, with the lowest and the highest.\n"
    );
    println!(
        "| | with no webhook | oarlock adds | controller-runtime adds | oarlock to controller-runtime | oarlock to its quiet value |"
    );
    println!("| --- | --- | --- | --- | --- | --- |");
    let names =
        ["quiet, median", "quiet, 99th percentile", "during a rerun, median", "during a rerun, 99th percentile"];
    for (row, name) in names.into_iter().enumerate() {
        let times = [0, 1, 2].map(|column| spread(&|round| round[row][column])).join(" | ");
        let to_quiet = if row < 2 { String::new() } else { spread(&|round| round[row][1] / round[row - 2][1]) };
        println!("| {name} | {times} | {} | {to_quiet} |", spread(&|round| round[row][1] / round[row][2]));
    }
}

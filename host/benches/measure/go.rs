//! Operators that kubebuilder has generated, as modules and as native managers.

use std::collections::HashSet;
use std::io::Read as _;
use std::path::PathBuf;
use std::pin::pin;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{Stream, StreamExt as _};
use oarlock::cluster::{Event, Query};
use oarlock::dev::control_plane::Process;
use oarlock_core::object::Object;
use oarlock_core::object::kind::Resource;

use crate::harness::*;
use crate::usage::Usage;
use crate::{median, millis};

const ROUNDS: usize = 3;
const OBJECTS: usize = 1000;
const EDITS: usize = 200;
/// For each of the five.
const FLEET_OBJECTS: usize = 50;
const KINDS: [Kind; 5] = [
    kind("memcached.example.com/v1", "Memcached", "memcacheds"),
    kind("broker.example.com/v1", "Broker", "brokers"),
    kind("gate.example.com/v1", "Gate", "gates"),
    kind("indexer.example.com/v1", "Indexer", "indexers"),
    kind("mailer.example.com/v1", "Mailer", "mailers"),
];

fn name(kind: Kind) -> String {
    kind.name.to_lowercase()
}

fn project(kind: Kind) -> PathBuf {
    in_checkout("target/go-operators").join(name(kind))
}

fn read(kind: Kind, file: &str) -> Vec<u8> {
    std::fs::read(project(kind).join(file)).unwrap()
}

/// A control plane of its own, with the plugins in its folder and `objects` of each kind.
async fn stage(kinds: &[Kind], objects: usize) -> World {
    let world = World::alone().await;
    for &kind in kinds {
        let crd = read(kind, &format!("config/crd/bases/{}_{}.yaml", kind.group(), kind.plural));
        world.install(&serde_saphyr::from_slice(&crd).unwrap()).await;
        for file in ["yaml", "wasm"].map(|extension| format!("{}.{extension}", name(kind))) {
            world.write(&file, read(kind, &file));
        }
        let create =
            async |number| world.create(kind, &format!("{}{number}", name(kind)), json!({"spec": {"size": 1}})).await;
        futures::stream::iter((0..objects).map(create)).buffer_unordered(16).count().await;
    }
    world
}

async fn start(world: &World, kinds: &[Kind], as_modules: bool) -> (Vec<Usage>, Option<Host>, Vec<Process>) {
    if as_modules {
        let host = world.launch().caching_in(&shared_cache()).started().await;
        return (vec![Usage(host.process.id())], Some(host), Vec::new());
    }
    let native = |&kind: &Kind| {
        let mut command = Command::new(project(kind).join("bin/manager"));
        command.args(["--health-probe-bind-address=0"]).env("KUBECONFIG", world.launch().kubeconfig());
        command.env(format!("{}_IMAGE", kind.name.to_uppercase()), format!("{}:1", name(kind)));
        Process::start(&mut command, &world.folder.path().join(format!("{}.log", name(kind)))).unwrap()
    };
    let managers: Vec<_> = kinds.iter().map(native).collect();
    (managers.iter().map(|manager| Usage(manager.id())).collect(), None, managers)
}

fn query(api: &Api, kind: Kind) -> Query {
    Query::all(&Resource::regular(kind.api_version, kind.name, true), &api.namespace)
}

/// The objects as they change from now on.
async fn changes<'a>(api: &Api, query: &'a Query) -> impl Stream<Item = Arc<Object>> + use<'a> {
    let version = api.cluster.current_version(query).await.unwrap();
    let events = api.cluster.watch(query, &version, Duration::from_hours(1)).await.unwrap();
    events.filter_map(async |event| if let Event::Fact(fact) = event.unwrap() { fact.object } else { None })
}

/// The reconciler says `Available` once it has seen the Deployment at the right size.
async fn until_available(changes: impl Stream<Item = Arc<Object>>, count: usize) {
    let (mut changes, mut right) = (pin!(changes), HashSet::new());
    while right.len() < count {
        let object = changes.next().await.unwrap();
        right.extend(object.json().contains(r#""status":"True""#).then(|| object.uid.clone()));
    }
}

/// Seconds until all are right, seconds of CPU for that, and the median milliseconds from an edit to its write.
async fn one(as_module: bool) -> [f64; 3] {
    let (kind, world) = (KINDS[0], stage(&KINDS[..1], OBJECTS).await);
    let [primaries, children] = [kind, DEPLOYMENT].map(|kind| query(&world, kind));
    let (statuses, began) = (changes(&world, &primaries).await, Instant::now());
    let (usage, _host, _managers) = start(&world, &KINDS[..1], as_module).await;
    until_available(statuses, OBJECTS).await;
    let time = began.elapsed();
    usage[0].until_idle().await;
    let cpu = usage[0].whole_cpu();
    let (mut deployments, mut times) = (pin!(changes(&world, &children).await), Vec::new());
    for number in 0..EDITS {
        let (name, began) = (format!("{}{number}", name(kind)), Instant::now());
        world.patch(kind, &name, json!({"spec": {"size": 2}})).await;
        while *deployments.next().await.unwrap().id.name != *name {}
        times.push(began.elapsed());
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    [time.as_secs_f64(), cpu.as_secs_f64(), millis(median(times))]
}

async fn deployment_watches(api: &Api) -> f64 {
    let metrics = api.cluster.get("/metrics".into()).await.unwrap();
    let is_wanted =
        |line: &&str| line.starts_with("apiserver_longrunning_requests{") && line.contains(r#"resource="deployments""#);
    metrics.lines().filter(is_wanted).map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

/// Anonymous and proportional MiB, and the watches of Deployments.
async fn five(as_modules: bool) -> [f64; 3] {
    let world = stage(&KINDS, FLEET_OBJECTS).await;
    let queries = KINDS.map(|kind| query(&world, kind));
    let statuses = futures::future::join_all(queries.iter().map(|query| changes(&world, query))).await;
    let watches = deployment_watches(&world).await;
    let (usages, _host, _managers) = start(&world, &KINDS, as_modules).await;
    futures::future::join_all(statuses.into_iter().map(|changes| until_available(changes, FLEET_OBJECTS))).await;
    tokio::time::sleep(Duration::from_secs(10)).await;
    let sum = |measure: fn(Usage) -> f64| usages.iter().copied().map(measure).sum();
    [sum(Usage::anonymous_mib), sum(Usage::proportional_mib), deployment_watches(&world).await - watches]
}

/// The module's gzipped MiB, and the CPU seconds and peak MiB of the process that compiles it.
async fn compiling() -> [f64; 3] {
    let module = read(KINDS[0], "memcached.wasm");
    let zipped = flate2::read::GzEncoder::new(&module[..], flate2::Compression::best()).read_to_end(&mut Vec::new());
    let world = stage(&KINDS[..1], 0).await;
    let host = world.launch().cold().started().await;
    let usage = Usage(host.process.id());
    let peak = usage.child_peak_mib().await;
    eventually!(!host.said("loaded").is_empty());
    [zipped.unwrap() as f64 / f64::from(1 << 20), usage.whole_cpu().saturating_sub(usage.cpu()).as_secs_f64(), peak]
}

/// The seconds from each of some saves to the first reconcile of the new code.
async fn saves() -> Vec<[f64; 1]> {
    let (folder, file) = (tempfile::tempdir().unwrap(), "internal/controller/memcached_controller.go");
    assert!(
        Command::new("cp").arg("-R").arg(project(KINDS[0]).join(".")).arg(folder.path()).status().unwrap().success()
    );
    let source = String::from_utf8(read(KINDS[0], file)).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_oarlock"));
    command.arg("dev").current_dir(folder.path()).env(CACHE_DIR, folder.path().join(".cache"));
    let mut dev = Process::start(&mut command, &folder.path().join("dev.log")).unwrap();
    let mut times = Vec::new();
    for _ in 0..=ROUNDS {
        let (mark, began, line) =
            (format!("save {}", fastrand::u64(..)), Instant::now(), "log := logf.FromContext(ctx)");
        std::fs::write(folder.path().join(file), source.replace(line, &format!("{line}; log.Info({mark:?})"))).unwrap();
        while !dev.log().contains(&mark) {
            dev.check_running().unwrap();
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        times.push([began.elapsed().as_secs_f64()]);
        tokio::time::sleep(Duration::from_secs(3)).await;
    }
    dev.signal(rustix::process::Signal::INT);
    eventually!(dev.exit_status().is_some());
    // The first includes the start.
    times.split_off(1)
}

/// The median of the rounds, with the least and the most.
fn spread(rounds: impl Iterator<Item = f64>) -> String {
    let mut values: Vec<_> = rounds.collect();
    values.sort_by(f64::total_cmp);
    format!("{:.2} ({:.2} to {:.2})", values[values.len() / 2], values[0], values[values.len() - 1])
}

async fn compare(measures: [&str; 3], measure: impl AsyncFn(bool) -> [f64; 3]) {
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        rounds.push([measure(true).await, measure(false).await]);
    }
    for (place, name) in measures.iter().enumerate() {
        let [own, native] = [0, 1].map(|side| spread(rounds.iter().map(|round| round[side][place])));
        let ratio = spread(rounds.iter().map(|[own, native]| own[place] / native[place]));
        println!("| {name} | {own} | {native} | {ratio} |");
    }
}

fn alone<const N: usize>(measures: [&str; N], rounds: &[[f64; N]]) {
    for (place, name) in measures.iter().enumerate() {
        println!("| {name} | {} | | |", spread(rounds.iter().map(|round| round[place])));
    }
}

pub async fn run() {
    for kind in KINDS {
        for arguments in [&["init"][..], &["build"], &["inspect", &format!("{}.wasm", name(kind))]] {
            let (is_ok, said) = oarlock(&project(kind), None, arguments);
            assert!(is_ok, "{said}");
        }
    }
    println!("| Go operators | module | native | ratio |\n| --- | --- | --- | --- |");
    compare(["until 1,000 objects are right, s", "CPU for that, s", "edit to write, ms"], one).await;
    compare(["five operators: anonymous MiB", "proportional MiB", "watches of Deployments"], five).await;
    let mut rounds = Vec::new();
    for _ in 0..ROUNDS {
        rounds.push(compiling().await);
    }
    alone(["the module, gzipped MiB", "compiling it: CPU, s", "peak MiB"], &rounds);
    alone(["from a save to the next reconcile, s"], &saves().await);
}

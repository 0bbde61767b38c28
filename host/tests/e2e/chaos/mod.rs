//! Three replicas under random edits, rollouts, rollbacks, changes of shards, buggy versions, renames, restores, kills, freezes and network faults.
//!
//! `OARLOCK_CHAOS_SEED` and `OARLOCK_CHAOS_SECONDS` choose the run. The seed fixes what is done, not how the processes
//! interleave, so a failure may need its seed run more than once. To narrow a failure down,
//! `OARLOCK_CHAOS_WITHOUT` spares the databases any of `bugs,renames,restores,deletions`.

mod audit;
mod canaries;
mod databases;
mod model;
mod replica;

use std::time::Duration;

use fastrand::Rng;

use self::canaries::Canaries;
use self::databases::Databases;
use self::model::{CLASSES, Model};
use self::replica::Replica;
use crate::harness::*;

const STEP: Duration = Duration::from_millis(100);
const ROUND_SECONDS: u64 = 20;
const STEPS_PER_ROUND: u64 = ROUND_SECONDS * 10;
const WORKERS: usize = 4;
const MAX_SHARDS: u16 = 3;
const UNITS: usize = 2 * CLASSES.len() + databases::PLUGINS.len() + canaries::CLASSES.len();

struct SeedOnFailure(u64);

impl Drop for SeedOnFailure {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("chaos failed with seed {0}; to run it again: make chaos SEEDS={0}", self.0);
        }
    }
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(format!("OARLOCK_CHAOS_{name}")).map_or(default, |text| text.parse().unwrap())
}

/// The first class of each has this many shards.
fn configure_plugins(world: &World, far: &Api, shards: u16) {
    let classes = |config: fn(&str) -> Value| -> Vec<Value> {
        let class = |class: &&str| {
            let is_first = *class == CLASSES[0];
            json!({"name": class, "default": is_first, "shards": is_first.then_some(shards), "config": config(class)})
        };
        CLASSES.iter().map(class).collect()
    };
    let limits = json!({"workers": WORKERS});
    world.configure(
        "routes",
        json!({"classes": classes(|class| json!({"address": model::address(class)})), "limits": limits}),
    );
    // No collector helps with a child in another namespace, and no deletion ends without the finalizer.
    let child = step("child", CONFIG_MAP, "$name", json!({"namespace": far.namespace, "body": data("$class")}));
    let config = json!({"finalizer": true, "uses": [uses(CONFIG_MAP, "children")], "apply": [child]});
    let namespaces = [&world.namespace, &far.namespace];
    world.configure(
        "puppet",
        json!({"config": config, "classes": classes(|_| json!({})), "namespaces": namespaces, "limits": limits}),
    );
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn after_chaos_the_cluster_matches_the_model_no_data_is_lost_and_only_leaders_wrote() {
    let seed = SeedOnFailure(setting("SEED", 1));
    let mut random = Rng::with_seed(seed.0);
    let world = World::alone().await;
    let far = world.another("far").await;
    world.write("routes.wasm", module("ingress-routes"));
    world.write("puppet.wasm", module("puppet-classes"));
    configure_plugins(&world, &far, 2);
    let mut databases = Databases::install(&world).await;
    let mut canaries = Canaries::install(&world).await;
    let mut replicas = Vec::new();
    for _ in 0..3 {
        replicas.push(Replica::start(&world).await);
    }
    let mut model = Model::default();

    for round in 0..setting("SECONDS", 60).div_ceil(ROUND_SECONDS) {
        databases.back_up().await;
        audit::start_pulses(&world).await;
        let mut ticks = tokio::time::interval(STEP);
        for step in 0..STEPS_PER_ROUND {
            ticks.tick().await;
            model.edit(&world, &far, &mut random).await;
            if random.u8(..70) == 0 {
                model.swap_module(&world, &mut random);
            }
            if random.u8(..80) == 0 {
                configure_plugins(&world, &far, random.u16(1..=MAX_SHARDS));
            }
            canaries.operate(&world, step, &mut random).await;
            databases.edit(&mut random).await;
            databases.operate(&world, step, &mut random).await;
            for replica in &mut replicas {
                replica.suffer(&world, step, &mut random).await;
            }
        }
        audit::stop_pulses(&world).await;
        for replica in &mut replicas {
            replica.heal(&world).await;
        }
        becomes!(unrest(&replicas, &model).await, Value::Null);
        canaries.check_rollback(&world, &replicas).await;
        databases.heal(&world).await;
        becomes!(model.differences(&world, &far).await, [""; 0]);
        becomes!(databases.differences().await, [""; 0]);

        // A new leader runs every key, which would hide a lost wake. So now only events are lost.
        let late: Vec<_> = replicas.iter().map(Replica::pause_events).collect();
        for _ in 0..15 {
            model.edit(&world, &far, &mut random).await;
            databases.edit(&mut random).await;
        }
        replicas.iter().for_each(Replica::expire_watches);
        drop(late);
        becomes!(model.differences(&world, &far).await, [""; 0]);
        becomes!(databases.differences().await, [""; 0]);
        eprintln!("seed {}: round {round} converged", seed.0);
    }

    becomes!(unfinished(&replicas).await, [Value::Null; 0]);
    // A change of shards follows the last rollout.
    becomes!(unrest(&replicas, &model).await, Value::Null);
    assert_eq!(writes_at_rest(&world, &replicas).await, [""; 0], "writes started again");
    assert_eq!(model.differences(&world, &far).await, [""; 0]);
    assert_eq!(databases.differences().await, [""; 0]);
    Databases::check_audit(&world);
    eprintln!("seed {}: {}", seed.0, canaries.summary());
    eprintln!("seed {}: {}", seed.0, audit::check(&world, WORKERS));
}

/// Null once every replica runs the newest module, and each shard has one leader.
async fn unrest(replicas: &[Replica], model: &Model) -> Value {
    let (mut leading, mut shards) = (0, UNITS);
    for host in replicas.iter().map(Replica::host) {
        let routes = host.plugin("routes").await;
        if routes["digest"] != digest(&model.module()) {
            return json!([host.user, routes]);
        }
        let units = host.units().await;
        shards = shards.max(units.len());
        leading += units.iter().filter(|unit| unit["state"] == "leading" && unit["problem"].is_null()).count();
    }
    if leading == shards { Value::Null } else { json!(format!("{leading} of {shards} shards have a leader")) }
}

/// What is written after the hosts have gone idle. Leases may still be spreading, and a new leader records its keys' Events
/// again, so those count only if no Lease has moved.
async fn writes_at_rest(world: &World, replicas: &[Replica]) -> Vec<String> {
    let states = async || -> Vec<_> {
        let units = futures::future::join_all(replicas.iter().map(|replica| replica.host().units())).await;
        units.concat().into_iter().map(|mut unit| [unit["lease"].take(), unit["state"].take()]).collect()
    };
    let before = states().await;
    world.idle().await;
    let earlier = world.writes().len();
    tokio::time::sleep(Duration::from_secs(8)).await;
    let mut writes = world.writes().split_off(earlier);
    if states().await != before {
        writes.retain(|write| !write.contains(" events/"));
    }
    writes
}

/// The plugins that any replica is still rolling out, or has refused.
async fn unfinished(replicas: &[Replica]) -> Vec<Value> {
    let mut plugins = Vec::new();
    for replica in replicas {
        plugins.extend(replica.host().plugins().await);
    }
    plugins.retain(|plugin| !plugin["rollout"].is_null() || !plugin["error"].is_null());
    plugins
}

//! A healthy plugin's time from an edit to its write, while another misbehaves on every worker.

use std::time::Duration;

use crate::edits::time_edits;
use crate::harness::*;
use crate::{median, millis};

const EDITS: usize = 200;
const INGRESSES: usize = 50;
/// Many more than the 16 workers, so that keys which fail fast and back off still keep arriving.
const BAD_KEYS: usize = 400;

fn mischief() -> Vec<(&'static str, Value)> {
    let repeat = |step: Value| json!({"do": "repeat", "count": 1_000_000, "step": step, "try": true});
    vec![
        ("spins", json!({"do": "spin"})),
        ("sleeps", json!({"do": "sleep"})),
        ("traps", json!({"do": "panic", "text": "on purpose"})),
        ("overflows its stack", json!({"do": "overflow"})),
        ("fills its memory", json!({"do": "hoard", "count": 60})),
        ("floods the log", json!({"do": "log", "count": 1_000_000_000, "text": "flood"})),
        ("floods Events", json!({"do": "event", "count": 1_000_000_000, "text": "flood $n"})),
        ("floods reads", repeat(get("absent-$n"))),
        ("floods live reads", repeat(step("get", CONFIG_MAP, "absent-$n", json!({"live": true})))),
        ("floods writes", repeat(put("apply", "flood-$name", "$now $n"))),
        ("writes once per key, without end", put("apply", "flood-$name", "$now")),
        ("passes 3 MB of malformed JSON", json!({"do": "raw", "text": "[1,2,3,4,5", "count": 300_000})),
        ("reaches for what it wasn't granted", attempt(step("get", SECRET, "../secrets/x", json!({})))),
    ]
}

pub async fn run() {
    let world = World::alone().await;
    let theirs = world.another("bad").await;
    world.ingress_routes();
    let configure = |steps: Value| {
        let config = json!({"uses": [uses(CONFIG_MAP, "read create patch")], "apply": steps});
        // A rollout would keep the mischief from most keys.
        let (limits, rollout) = (json!({"timeout": "5s"}), json!({"enabled": false}));
        let spec = json!({"config": config, "namespaces": [theirs.namespace], "limits": limits, "rollout": rollout});
        world.plugin("puppet", "puppet", spec);
    };
    configure(json!([]));
    for n in 0..INGRESSES {
        world.ingress(&format!("i{n}"), None).await;
    }
    for n in 0..BAD_KEYS {
        theirs.create(SCRIPT, &format!("s{n}"), json!({})).await;
    }
    let host = world.host().await;
    let holds = world.holds().await;
    let swap = async |steps: Value| {
        let loads = host.said("loaded").len();
        configure(steps);
        eventually!(host.said("loaded").len() > loads);
    };

    println!("\nThe median of {EDITS} edits, from sending the edit to seeing the plugin's write.\n");
    println!("| the neighbour | quiet | meanwhile | ratio |\n| --- | --- | --- | --- |");
    let mut worst = 0.0_f64;
    for (name, step) in mischief() {
        swap(json!([])).await;
        becomes!(host.metric("queue_depth", "").await + host.metric("reconciles_running", "").await, 0);
        let quiet = median_edit(&world).await;
        swap(json!([step, {"do": "again", "ms": 0}])).await;
        let before = host.metric("reconcile_total", "\"puppet\",class").await;
        let meanwhile = median_edit(&world).await;
        let activity = host.metric("reconcile_total", "\"puppet\",class").await - before
            + host.metric("reconciles_running", "puppet").await;
        assert!(activity >= 16, "the neighbour that {name} was idle");
        worst = worst.max(millis(meanwhile) / millis(quiet));
        println!(
            "| {name} | {:.1} ms | {:.1} ms | {:.1} |",
            millis(quiet),
            millis(meanwhile),
            millis(meanwhile) / millis(quiet)
        );
    }
    assert_eq!((world.holds().await, host.said("stopped leading")), (holds, vec![]), "a Lease was lost");
    assert!(worst <= 3.0, "a neighbour slowed the plugin more than threefold");
    println!("\nNo Lease was lost.");
}

async fn median_edit(world: &World) -> Duration {
    median(time_edits(world, INGRESSES, async |made| made < EDITS).await)
}

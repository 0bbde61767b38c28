//! The host's memory, threads and file descriptors over many swaps, while objects come, change and go. Linux only.

use std::time::Duration;

use crate::harness::*;
use crate::median;
use crate::usage::Usage;

const SWAPS: u32 = 500;
const EVERY: Duration = Duration::from_millis(2400);
const INGRESSES: u32 = 200;
const PARTS: usize = 5;

/// Anonymous KiB, threads, file descriptors, memory mappings and resident KiB.
///
/// The last is only shown. It includes the pages of files, which the kernel drops and reads again as it likes.
fn usage(host: &Host) -> [u32; 5] {
    let usage = Usage(host.process.id());
    [usage.anonymous_kib(), usage.threads(), usage.descriptors(), usage.mappings(), usage.resident_kib()]
}

pub async fn run() {
    let world = World::alone().await;
    world.ingress_routes();
    for n in 0..INGRESSES {
        world.ingress(&format!("i{n}"), None).await;
    }
    let host = world.host().await;
    let (mut ticks, mut samples, began) = (tokio::time::interval(EVERY), Vec::new(), std::time::Instant::now());
    for swap in 0..SWAPS {
        ticks.tick().await;
        samples.push(usage(&host));
        // Every tenth module also writes differently from the one before.
        let module = respun(module(if swap / 10 % 2 == 0 { "ingress-routes" } else { "ingress-routes-count" }), swap);
        world.write("ingress-routes.wasm", &module);
        let mut spec = World::example_spec("ingress-routes");
        spec["classes"]
            .as_array_mut()
            .unwrap()
            .push(json!({"name": format!("passing{}", swap % 4), "config": {"address": "192.0.2.9"}}));
        world.configure("ingress-routes", spec);
        world.delete(INGRESS, &format!("i{swap}")).await;
        world.ingress(&format!("i{}", swap + INGRESSES), None).await;
        world.patch(INGRESS, &format!("i{}", swap + 50), json!({"spec": {"ingressClassName": "internal"}})).await;
        becomes!(host.plugin("ingress-routes").await["digest"].clone(), digest(&module));
    }
    becomes!(world.address(&format!("i{}", SWAPS + INGRESSES - 1)).await, "192.0.2.10");

    println!(
        "\n{SWAPS} swaps in {:.0?}, with {} reconciles. The median of each fifth of the run:\n",
        began.elapsed(),
        host.reconciles().await
    );
    println!("| swaps | resident memory | anonymous memory | threads | file descriptors | mappings |");
    println!("| --- | --- | --- | --- | --- | --- |");
    let length = samples.len() / PARTS;
    let parts: Vec<[u32; 5]> = samples
        .chunks(length)
        .map(|part| std::array::from_fn(|n| median(part.iter().map(|sample| sample[n]).collect())))
        .collect();
    for (n, [anonymous, threads, files, mappings, resident]) in parts.iter().enumerate() {
        let (first, last) = (n * length + 1, (n + 1) * length);
        println!("| {first} to {last} | {resident} KiB | {anonymous} KiB | {threads} | {files} | {mappings} |");
    }
    assert!(
        (0..3).all(|n| parts[PARTS - 1][n] <= parts[1][n] + parts[1][n] / 20 + 2),
        "something grew by over 5% after the first fifth"
    );
    // Each slot of the instance pool adds about four when it is first used, which depends on the busiest moment so far.
    assert!(parts[PARTS - 1][3] < parts[1][3] + SWAPS / 2, "swaps leave mappings behind");
    assert_eq!(host.complaints(), [Value::Null; 0]);
}

//! One operator on one class: converging, edits, swaps, and a restart.

use std::time::{Duration, Instant};

use super::Figures;
use super::stage::{Contender, Operator, Stage};
use crate::edits::time_edits;
use crate::harness::*;
use crate::usage::Usage;
use crate::{median, millis};

const EDITS: usize = 400;
const EDITS_IN_RERUNS: usize = 40;
const UNREAD_CHANGES: u32 = 200;

pub async fn run(contender: Contender, ingresses: usize, figures: &mut Figures) {
    let mut stage = Stage::new(ingresses, 1).await;
    let note = &mut |what, value| figures.add(&contender.at(ingresses), what, value);
    stage.install(0);
    let (watches, began) = (stage.world.watches("cluster").await, Instant::now());
    let operator = stage.start(contender, 0).await;
    let compiler = if contender == Contender::Host { Some(operator.usage().child_peak_mib().await) } else { None };
    stage.converged().await;
    note("all objects right, s", began.elapsed().as_secs_f64());
    let usage = operator.usage();
    note("last write, s", (stage.last_write().await - began).as_secs_f64());
    note("CPU for that, s", usage.whole_cpu().as_secs_f64());
    note("peak memory, MiB", usage.peak_mib());
    if let Some(peak) = compiler {
        note("the compiler's peak memory, MiB", peak);
    }
    note("writes", stage.writes() as f64);
    note("watches", (stage.world.watches("cluster").await - watches).into());
    stage.check().await;

    let cpu = usage.cpu();
    let mut times = time_edits(&stage.world, EDITS, async |made| made < EDITS).await;
    note("CPU per edit, ms", millis(usage.cpu().saturating_sub(cpu)) / EDITS as f64);
    times.sort_unstable();
    note("edit to write, median, ms", millis(times[EDITS / 2]));
    note("edit to write, 99th percentile, ms", millis(times[EDITS * 99 / 100 - 1]));

    if let Operator::Host(host) = &operator {
        changes(&stage, host, note).await;
    }
    let Operator::Host(mut host) = operator else {
        drop(operator);
        let before = stage.writes();
        let operator = stage.start(contender, 0).await;
        operator.usage().until_idle().await;
        stage.last_write().await;
        return note("writes after a restart", (stage.writes() - before) as f64);
    };
    if ingresses == super::USUAL {
        note("the same natively, µs", millis(super::native::time_reconcile(&stage).await) * 1000.0);
        swaps(&mut stage, &host, note).await;
        let before = stage.writes();
        host.stop().await;
        let mut host = stage.world.host().await;
        until_run(&host, ingresses).await;
        note("writes after a restart", (stage.writes() - before) as f64);
        note("peak memory after a restart, MiB", Usage(host.process.id()).peak_mib());
        let (standby, before) = (stage.world.launch().ready().await, stage.writes());
        host.stop().await;
        until_run(&standby, ingresses).await;
        note("writes after a failover", (stage.writes() - before) as f64);
    }
}

/// Waits until the host has run that many reconciles, and rests.
async fn until_run(host: &Host, reconciles: usize) {
    loop {
        Usage(host.process.id()).until_idle().await;
        if host.reconciles().await >= reconciles as u64 {
            return;
        }
    }
}

/// The cost of a change that every key has read, and of one that none has.
async fn changes(stage: &Stage, host: &Host, note: &mut impl FnMut(&'static str, f64)) {
    let (usage, runs) = (Usage(host.process.id()), host.reconciles().await);
    let cpu = usage.cpu();
    for _ in 0..UNREAD_CHANGES {
        stage.world.touch(SERVICE, "unread").await;
    }
    note("CPU for a change that no key has read, ms", millis(usage.cpu().saturating_sub(cpu) / UNREAD_CHANGES));
    assert_eq!(host.reconciles().await, runs);

    let (cpu, inside) = (usage.cpu(), reconcile_seconds(host).await);
    stage.world.touch(SERVICE, "web").await;
    until_run(host, usize::try_from(runs).unwrap() + stage.ingresses).await;
    let cpu = usage.cpu().saturating_sub(cpu);
    assert_eq!(host.reconciles().await - runs, stage.ingresses as u64);
    note("CPU for a change that every key has read, s", cpu.as_secs_f64());
    note(
        "one reconcile that writes nothing, µs",
        (reconcile_seconds(host).await - inside) * 1e6 / stage.ingresses as f64,
    );
}

async fn reconcile_seconds(host: &Host) -> f64 {
    let metrics = host.ask("/metrics").await.1;
    let series = metrics.lines().find(|line| line.starts_with("oarlock_guest_cpu_seconds_total")).unwrap();
    series.rsplit(' ').next().unwrap().parse().unwrap()
}

async fn swaps(stage: &mut Stage, host: &Host, note: &mut impl FnMut(&'static str, f64)) {
    let (before, runs) = (stage.writes(), host.reconciles().await);
    stage.respin(0);
    until_run(host, usize::try_from(runs).unwrap() + stage.ingresses).await;
    note("writes after a swap", (stage.writes() - before) as f64);

    let mut times: Vec<Duration> = Vec::new();
    while times.len() < EDITS_IN_RERUNS {
        let swaps = host.metric("swaps_total", "").await;
        stage.respin(0);
        eventually!(host.metric("swaps_total", "").await > swaps);
        let mut during = time_edits(&stage.world, EDITS, async |_| host.metric("queue_depth", "").await > 0).await;
        // The rerun may have ended early in the last one.
        during.pop();
        times.extend(during);
    }
    note("edit to write during a rerun, median, ms", millis(median(times)));
}

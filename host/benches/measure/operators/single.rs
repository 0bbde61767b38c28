//! One operator on one class: converging, edits, swaps, a restart and a failover.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::Figures;
use super::stage::{Contender, Operator, Stage};
use crate::edits::time_edits;
use crate::harness::*;
use crate::usage::Usage;
use crate::{median, millis};

pub const FLOOR: &str = "the servers' CPU for that, per core, s";
pub const FAILOVER: &str = "SIGTERM until the standby reconciles, s";
const EDITS: usize = 400;
const EDITS_IN_RERUNS: usize = 40;
const UNREAD_CHANGES: u32 = 200;

pub async fn run(contender: Contender, ingresses: usize, figures: &mut Figures) {
    let mut stage = Stage::new(ingresses, 1).await;
    let note = &mut |what, value| figures.add(&contender.at(ingresses), what, value);
    let (watches, servers, began) = (stage.world.watches("cluster").await, stage.servers_cpu(), Instant::now());
    let operator = stage.start(contender, 0).await;
    stage.converged().await;
    note("all objects right, s", began.elapsed().as_secs_f64());
    let cores = std::thread::available_parallelism().unwrap().get() as f64;
    note(FLOOR, stage.servers_cpu().saturating_sub(servers).as_secs_f64() / cores);
    let usage = operator.usage();
    note("last write, s", (stage.last_write().await - began).as_secs_f64());
    note("CPU for that, s", usage.whole_cpu().as_secs_f64());
    note("peak memory, MiB", usage.peak_mib());
    if contender == Contender::Host {
        note("CPU for a first start, with compiling, s", stage.first_start.cpu.as_secs_f64());
        note("the compiler's peak memory, MiB", stage.first_start.compiler_mib);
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
    if ingresses != super::USUAL {
        return;
    }
    if let Operator::Host(host) = &operator {
        note("the same natively, µs", millis(super::native::time_reconcile(&stage).await) * 1000.0);
        swaps(&mut stage, host, note).await;
    }
    operator.stop().await;
    let before = stage.writes();
    let operator = stage.start(contender, 0).await;
    operator.usage().until_idle().await;
    stage.last_write().await;
    note("writes after a restart", (stage.writes() - before) as f64);
    note("peak memory after a restart, MiB", operator.usage().peak_mib());
    if [Contender::Host, Contender::ControllerRuntime].contains(&contender) {
        assert!(operator.reconciles().await >= ingresses as u64);
        fail_over(&mut stage, contender, operator, note).await;
    }
}

/// The leader has just written, so the standby has something to catch up with.
async fn fail_over(
    stage: &mut Stage,
    contender: Contender,
    mut leader: Operator,
    note: &mut impl FnMut(&'static str, f64),
) {
    let standby = stage.start(contender, 0).await;
    // Spreads the signal over the period in which a standby looks at the Lease.
    tokio::time::sleep(Duration::from_millis(fastrand::u64(3000..6000))).await;
    standby.usage().until_idle().await;
    time_edits(&stage.world, 1, async |made| made < 1).await;
    let (before, began) = (stage.writes(), Instant::now());
    leader.process().signal(Signal::TERM);
    while standby.reconciles().await == 0 {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    note(FAILOVER, began.elapsed().as_secs_f64());
    standby.usage().until_idle().await;
    note("writes after a failover", (stage.writes() - before) as f64);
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
        Usage(host.process.id()).until_idle().await;
        let runs = host.reconciles().await;
        stage.respin(0);
        eventually!(host.reconciles().await > runs);
        // The queue is empty for a moment between the steps of the rollout.
        let is_rerunning = async |_| host.reconciles().await < runs + stage.ingresses as u64;
        let mut during = time_edits(&stage.world, EDITS, is_rerunning).await;
        // The rerun may have ended early in the last one.
        during.pop();
        times.extend(during);
    }
    note("edit to write during a rerun, median, ms", millis(median(times)));
}

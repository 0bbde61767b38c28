//! Fifty operators, a class each: as modules in one host, and as processes.

use std::time::{Duration, Instant};

use super::stage::{Contender, Operator, Stage};
use super::{Figures, SMALL};
use crate::harness::*;
use crate::usage::Usage;

pub const HOST: &str = "50 modules";
pub const NATIVES: &str = "50 processes";
pub const RESTART: &str = "CPU for that restart, s";
const OPERATORS: usize = 50;
const IDLE: Duration = Duration::from_secs(10);

pub async fn host(figures: &mut Figures) {
    run(HOST, Contender::Host, 1, figures).await;
}

pub async fn natives(figures: &mut Figures) {
    run(NATIVES, Contender::Plain, OPERATORS, figures).await;
}

async fn run(who: &str, contender: Contender, processes: usize, figures: &mut Figures) {
    let mut stage = Stage::new(SMALL, OPERATORS).await;
    let (watches, began, mut operators) = (stage.world.watches("cluster").await, Instant::now(), Vec::new());
    for class in 0..processes {
        operators.push(stage.start(contender, class).await);
    }
    stage.converged().await;
    let usages = || operators.iter().map(Operator::usage);
    figures.add(who, "last write, s", (stage.last_write().await - began).as_secs_f64());
    figures.add(who, "CPU for that, s", usages().map(|usage| usage.whole_cpu().as_secs_f64()).sum());
    futures::future::join_all(usages().map(Usage::until_idle)).await;
    stage.check().await;
    // The threads that loaded the modules end meanwhile.
    let cpu = || usages().map(|usage| usage.whole_cpu().as_secs_f64()).sum::<f64>();
    let before = cpu();
    tokio::time::sleep(IDLE).await;
    figures.add(who, "idle, % of a core", (cpu() - before) / IDLE.as_secs_f64() * 100.0);
    figures.add(who, "proportional memory, MiB", usages().map(Usage::proportional_mib).sum());
    figures.add(who, "writes", stage.writes() as f64);
    figures.add(who, "watches", (stage.world.watches("cluster").await - watches).into());
    let Some(Operator::Host(mut host)) = operators.pop() else { return };
    figures.add(who, "CPU for a first start, with compiling, s", stage.first_start.cpu.as_secs_f64());
    host.stop().await;
    let began = Instant::now();
    let Operator::Host(host) = stage.start(contender, 0).await else { return };
    becomes!(host.units().await.iter().filter(|unit| unit["state"] == "leading").count(), OPERATORS);
    figures.add(who, "a restart, until all lead, s", began.elapsed().as_secs_f64());
    figures.add(who, RESTART, Usage(host.process.id()).whole_cpu().as_secs_f64());
}

//! Fifty operators, a class each: as modules in one host, and as processes.

use std::time::{Duration, Instant};

use super::stage::{Contender, Operator, Stage};
use super::{Figures, SMALL};

pub const HOST: &str = "50 modules";
pub const NATIVES: &str = "50 processes";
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
    (0..OPERATORS).for_each(|class| stage.install(class));
    let (watches, began, mut operators) = (stage.world.watches("cluster").await, Instant::now(), Vec::new());
    for class in 0..processes {
        operators.push(stage.start(contender, class).await);
    }
    stage.converged().await;
    let usages = || operators.iter().map(Operator::usage);
    figures.add(who, "last write, s", (stage.last_write().await - began).as_secs_f64());
    figures.add(who, "CPU for that, s", usages().map(|usage| usage.whole_cpu().as_secs_f64()).sum());
    futures::future::join_all(usages().map(crate::usage::Usage::until_idle)).await;
    stage.check().await;
    let cpu = || usages().map(|usage| usage.cpu().as_secs_f64()).sum::<f64>();
    let before = cpu();
    tokio::time::sleep(IDLE).await;
    figures.add(who, "idle, % of a core", (cpu() - before) / IDLE.as_secs_f64() * 100.0);
    figures.add(who, "proportional memory, MiB", usages().map(crate::usage::Usage::proportional_mib).sum());
    figures.add(who, "writes", stage.writes() as f64);
    figures.add(who, "watches", (stage.world.watches("cluster").await - watches).into());
}

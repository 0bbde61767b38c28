//! Three replicas that start together share one unit of six shards.

use std::time::Instant;

use super::stage::{Contender, Stage};
use super::{Figures, USUAL};
use crate::harness::*;

pub const WHO: &str = "3 replicas, 6 shards";
pub const SHARE: &str = "the busiest replica's share of reconciles";

pub async fn run(figures: &mut Figures) {
    let mut stage = Stage::new(USUAL, 1).await;
    stage.configure(0, &json!({"shards": 6}));
    let began = Instant::now();
    let replicas = futures::future::join_all([(); 3].map(|()| stage.start(Contender::Host, 0))).await;
    stage.converged().await;
    figures.add(WHO, "all objects right, s", began.elapsed().as_secs_f64());
    figures.add(WHO, "CPU for that, s", replicas.iter().map(|it| it.usage().whole_cpu().as_secs_f64()).sum());
    let reconciles = futures::future::join_all(replicas.iter().map(async |it| it.reconciles().await as f64)).await;
    figures.add(WHO, SHARE, reconciles.iter().copied().fold(0.0, f64::max) / reconciles.iter().sum::<f64>());
    stage.last_write().await;
    figures.add(WHO, "writes", stage.writes() as f64);
    stage.check().await;
}

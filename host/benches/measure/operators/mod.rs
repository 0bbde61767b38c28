//! `examples/ingress-routes` in the host, beside native operators that do the same job.

mod busy;
mod figures;
mod fleet;
mod lists;
mod native;
mod report;
mod shards;
mod single;
mod stage;

pub use figures::Figures;
pub use report::report;
use stage::Contender;

const SMALL: usize = 2_000;
const USUAL: usize = 10_000;
const LARGE: usize = 100_000;

/// Contenders take turns, so that a machine that slows down slows them all.
fn rounds() -> std::ops::Range<u32> {
    0..std::env::var("RUNS").map_or(3, |runs| runs.parse().expect("RUNS is a number"))
}

pub async fn peers(figures: &mut Figures) {
    for _ in rounds() {
        for contender in Contender::ALL {
            single::run(contender, USUAL, figures).await;
        }
    }
}

/// The figures for the usual size are those of [`peers`], if that has run.
pub async fn scale(figures: &mut Figures) {
    let has_usual = !figures.measures(&Contender::Host.at(USUAL)).is_empty();
    for _ in rounds() {
        for size in [USUAL, LARGE] {
            if size == LARGE || !has_usual {
                single::run(Contender::Host, size, figures).await;
            }
            lists::run(size, figures);
        }
    }
}

pub async fn busy(figures: &mut Figures) {
    for _ in rounds() {
        busy::run(figures).await;
    }
}

pub async fn shards(figures: &mut Figures) {
    for _ in rounds() {
        shards::run(figures).await;
    }
}

pub async fn fleet(figures: &mut Figures) {
    for _ in rounds() {
        fleet::host(figures).await;
        fleet::natives(figures).await;
    }
}

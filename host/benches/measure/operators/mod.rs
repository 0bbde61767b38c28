//! `examples/ingress-routes` in the host, beside native operators that do the same job.

mod figures;
mod fleet;
mod lists;
mod native;
mod report;
mod single;
mod stage;

pub use figures::Figures;
pub use report::report;
use stage::Contender;

const SMALL: usize = 2_000;
const USUAL: usize = 10_000;
const LARGE: usize = 20_000;

/// Contenders take turns, so that a machine that slows down slows them all.
fn rounds() -> std::ops::Range<u32> {
    0..std::env::var("RUNS").map_or(3, |runs| runs.parse().expect("RUNS is a number"))
}

pub async fn peers(figures: &mut Figures) {
    for _ in rounds() {
        for contender in [Contender::Host, Contender::Plain, Contender::Tuned] {
            single::run(contender, USUAL, figures).await;
        }
    }
}

pub async fn scale(figures: &mut Figures) {
    for _ in rounds() {
        for size in [SMALL, LARGE] {
            single::run(Contender::Host, size, figures).await;
            lists::run(size, figures);
        }
    }
}

pub async fn fleet(figures: &mut Figures) {
    for _ in rounds() {
        fleet::host(figures).await;
        fleet::natives(figures).await;
    }
}

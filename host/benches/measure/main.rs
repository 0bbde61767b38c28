//! Measurements of the release host on a real control plane: `make bench` and `make soak`.

#![allow(clippy::wildcard_imports)]

mod failover;
#[allow(dead_code, unused_imports, unused_macros)]
#[path = "../../tests/e2e/harness/mod.rs"]
mod harness;
mod neighbours;
mod plugins;
mod soak;

use std::time::Duration;

#[tokio::main]
async fn main() {
    for name in std::env::args().skip(1).filter(|argument| argument != "--bench") {
        match name.as_str() {
            "failover" => failover::run().await,
            "neighbours" => neighbours::run().await,
            "plugins" => plugins::run().await,
            "soak" => soak::run().await,
            _ => panic!("there is no measurement {name}; choose failover, neighbours, plugins or soak"),
        }
    }
}

fn median<T: Ord + Copy>(mut samples: Vec<T>) -> T {
    samples.sort_unstable();
    samples[samples.len() / 2]
}

fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}

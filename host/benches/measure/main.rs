//! Measurements of the host, as `make dist` builds it, on a real control plane: `make bench` and `make soak`. Linux only.

#![allow(clippy::wildcard_imports, clippy::cast_precision_loss)]

mod edits;
mod failover;
mod go;
#[allow(dead_code, unused_imports, unused_macros)]
#[path = "../../tests/e2e/harness/mod.rs"]
mod harness;
mod ingresses;
mod neighbours;
mod operators;
mod plugins;
mod rollout;
mod soak;
mod usage;
mod webhooks;

use std::time::Duration;

/// A host finds compiled code only where a measurement gives it some.
const HOSTS_SHARE_A_CACHE: bool = false;
const SERVERS_SAVE_CPU: bool = false;

/// The host's, for the sake of the native reconcile.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() {
    let mut figures = operators::Figures::default();
    for name in std::env::args().skip(1).filter(|argument| argument != "--bench") {
        match name.as_str() {
            "peers" => operators::peers(&mut figures).await,
            "scale" => operators::scale(&mut figures).await,
            "busy" => operators::busy(&mut figures).await,
            "shards" => operators::shards(&mut figures).await,
            "fleet" => operators::fleet(&mut figures).await,
            "failover" => failover::run().await,
            "rollout" => rollout::run().await,
            "neighbours" => neighbours::run().await,
            "plugins" => plugins::run().await,
            "ingresses" => ingresses::run().await,
            "webhooks" => webhooks::run().await,
            "go" => go::run().await,
            "soak" => soak::run().await,
            _ => panic!("there is no measurement {name}; the Makefile lists them"),
        }
    }
    operators::report(&figures);
}

fn median<T: Ord + Copy>(mut samples: Vec<T>) -> T {
    samples.sort_unstable();
    samples[samples.len() / 2]
}

fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}

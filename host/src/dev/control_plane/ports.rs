//! Ports for servers that have to be told theirs.

use std::net::TcpListener;
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Context as _;

/// Below those that Linux and macOS hand out by themselves, to connections and to listeners on port 0.
const PORTS: Range<u16> = 20_000..30_000;

/// A port of loopback that stays free before its server has started, and while that is stopped.
pub fn free_port() -> anyhow::Result<u16> {
    // Each process starts at its own place, and takes the ports in turn.
    static NEXT: LazyLock<AtomicUsize> = LazyLock::new(|| fastrand::usize(..PORTS.len()).into());
    let mut ports = PORTS.filter_map(|_| PORTS.cycle().nth(NEXT.fetch_add(1, Ordering::Relaxed)));
    ports.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).context("found no free port")
}

//! What every test stands on.
//!
//! Tests share one control plane. Each has its own namespace for objects, its own for Leases, and a user per host,
//! by which the audit log tells its writes apart.

mod api;
mod backup;
mod failure;
mod host;
pub mod hosted_registry;
mod idle;
mod json_log;
mod kube_proxy;
mod planes;
mod proxy;
mod registry;
mod service;
mod shell;
mod world;

use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use api::*;
pub use host::{CACHE_DIR, Host, Launch, ask, shared_cache};
pub use kube_proxy::KubeProxy;
pub use proxy::{Fault, Proxy, Requests, Rule};
pub use registry::Registry;
pub use serde_json::{Value, json};
pub use service::{Service, answer};
pub use shell::Shell;
pub use world::World;

/// Generous, because only a failing test ever waits this long.
const PATIENCE: Duration = Duration::from_mins(3);
/// The pause between two looks grows with the wait, so that long waits leave the processor to other tests.
const MIN_POLL: Duration = Duration::from_millis(20);
const MAX_POLL: Duration = Duration::from_millis(200);
/// How long a test watches to show that the passing of time changes nothing.
pub const A_WHILE: Duration = Duration::from_millis(1200);

/// Waits until `$actual`, which may await, equals `$expected`.
macro_rules! becomes {
    ($actual:expr, $expected:expr) => {{
        let mut patience = $crate::harness::Patience::new();
        loop {
            let actual = $actual;
            if actual == $expected {
                break;
            }
            patience
                .wait(concat!(file!(), ":", line!(), ": ", stringify!($actual), " == ", stringify!($expected)), &actual)
                .await;
        }
    }};
}

/// Waits until a condition, which may await, holds.
macro_rules! eventually {
    ($condition:expr) => {
        $crate::harness::becomes!($condition, true)
    };
}

/// Waits until `$actual` equals `$expected`, and checks that it still does once the world's hosts are idle.
macro_rules! settles {
    ($world:expr, $actual:expr, $expected:expr) => {{
        $crate::harness::becomes!($actual, $expected);
        $world.idle().await;
        assert_eq!($actual, $expected);
    }};
}

/// Waits until `$actual` equals `$expected`, and checks that it still does [`A_WHILE`] later.
///
/// It is for claims about time, such as that a Lease is not taken, and for a host that the test keeps from going idle.
/// On a busy machine it can miss a fault, so prefer `settles!`.
macro_rules! stays_a_while {
    ($actual:expr, $expected:expr) => {{
        $crate::harness::becomes!($actual, $expected);
        tokio::time::sleep($crate::harness::A_WHILE).await;
        assert_eq!($actual, $expected);
    }};
}

pub(crate) use becomes;
pub(crate) use eventually;
pub(crate) use settles;
pub(crate) use stays_a_while;

pub struct Patience(Instant);

impl Patience {
    pub fn new() -> Self {
        Self(Instant::now())
    }

    pub async fn wait(&mut self, what: &str, actual: &impl Debug) {
        let seconds = std::env::var("OARLOCK_TEST_PATIENCE").map(|seconds| seconds.parse().unwrap());
        assert!(
            self.0.elapsed() < seconds.map_or(PATIENCE, Duration::from_secs),
            "gave up waiting for {what}; last saw {actual:?}"
        );
        tokio::time::sleep((self.0.elapsed() / 8).clamp(MIN_POLL, MAX_POLL)).await;
    }
}

pub fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}

/// Fails if a file of the checkout is not what would be generated for it.
pub fn check_generated(path: &str, text: &str) {
    if std::env::var_os("UPDATE_GENERATED").is_some() {
        std::fs::write(in_checkout(path), text).unwrap();
    }
    assert!(
        std::fs::read_to_string(in_checkout(path)).unwrap() == text,
        "{path} is stale; run with UPDATE_GENERATED=1"
    );
}

pub fn module(name: &str) -> Vec<u8> {
    let read = |folder| std::fs::read(in_checkout(&format!("target/{folder}/{name}.wasm")));
    read("plugins")
        .or_else(|_| read("test-modules"))
        .unwrap_or_else(|_| panic!("{name}.wasm is not built; run `make test`"))
}

/// The same program with another digest: a custom section is appended.
pub fn respun(mut module: Vec<u8>, number: u32) -> Vec<u8> {
    module.extend([0, 6, 1, b'n'].into_iter().chain(number.to_be_bytes()));
    module
}

/// `module` with each `from` replaced by `to`, which has the same length.
pub fn edited(mut module: Vec<u8>, from: &str, to: &str) -> Vec<u8> {
    let places: Vec<usize> = (0..module.len()).filter(|place| module[*place..].starts_with(from.as_bytes())).collect();
    assert!(!places.is_empty(), "the module has no {from}");
    for place in places {
        module[place..place + from.len()].copy_from_slice(to.as_bytes());
    }
    module
}

pub fn digest(module: &[u8]) -> Value {
    json!(oarlock_core::object::names::Digest::of(module))
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Runs a command of the binary to its end. Returns whether it succeeded, and both of its outputs.
pub fn oarlock(folder: &Path, kubeconfig: Option<&Path>, arguments: &[&str]) -> (bool, String) {
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_oarlock"));
    let output = command
        .args(arguments)
        .current_dir(folder)
        .env(CACHE_DIR, shared_cache())
        .env("KUBECONFIG", kubeconfig.unwrap_or("/dev/null".as_ref()))
        .output()
        .unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

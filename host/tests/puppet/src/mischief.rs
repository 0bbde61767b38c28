//! The steps of a plugin that misbehaves.

use std::hash::{BuildHasher as _, RandomState};
use std::hint::black_box;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use oarlock_sdk::__private::bindings::oarlock::reconcile::cluster;
use oarlock_sdk::log;
use oarlock_sdk::prelude::*;
use serde_json::{Value, json};

use crate::Config;
use crate::calls::{self, text};

static RUNS: AtomicU32 = AtomicU32::new(0);

pub fn nanos() -> u128 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos()
}

/// None if `action` is not one of these.
pub fn run(action: &str, step: &Value, cx: &Context<Config>) -> Option<Result<Value>> {
    let count = usize::try_from(step["count"].as_u64().unwrap_or(1)).unwrap_or(usize::MAX);
    let words = text(&step["text"]);
    match action {
        "spin" => loop {
            black_box(());
        },
        "sleep" => std::thread::sleep(Duration::from_millis(step["ms"].as_u64().unwrap_or(u64::from(u32::MAX)))),
        "panic" => give_up(words),
        // A test mends the module by editing this constant in it.
        "flaw" if words == black_box("a flaw in the module") => give_up(words),
        "flaw" => {}
        "ambient" => return Some(Ok(json!([nanos().to_string(), RandomState::new().hash_one(0).to_string()]))),
        "trap" => std::process::abort(),
        "exit" => std::process::exit(0),
        "overflow" => _ = recurse(0),
        "hoard" => _ = black_box(vec![1_u8; count << 20]).leak(),
        "log" => (0..count).for_each(|_| log::warn!("{words}")),
        "print" => (0..count).for_each(|_| println!("{words}")),
        "event" => (0..count).for_each(|n| cx.event("Puppet", &words.replace("$n", &n.to_string()))),
        "warning" => (0..count).for_each(|n| cx.warning("Puppet", &words.replace("$n", &n.to_string()))),
        "count" => return Some(Ok(json!(RUNS.fetch_add(1, Ordering::Relaxed)))),
        "repeat" => return Some(repeat(&step["step"], count, cx)),
        "raw" => return Some(Ok(raw(step, count))),
        "escape" => return Some(Ok(escape(words))),
        "leak" => return Some(leak(step, cx)),
        _ => return None,
    }
    Some(Ok(Value::Null))
}

#[inline(never)]
pub fn give_up(message: &str) {
    assert!(black_box(false), "{message}");
}

fn recurse(depth: u64) -> u64 {
    if black_box(true) { black_box(recurse(depth + 1)) + 1 } else { depth }
}

/// Makes a call many times, with `$n` counting. Returns the last result.
fn repeat(step: &Value, count: usize, cx: &Context<Config>) -> Result<Value> {
    (0..count).try_fold(Value::Null, |_, n| {
        let step: Value = serde_json::from_str(&step.to_string().replace("$n", &n.to_string()))?;
        calls::run(text(&step["do"]), &step, cx).map(|result| calls::summary(&result))
    })
}

/// Applies a ConfigMap past the SDK, with the body `text` repeated `count` times and any options.
fn raw(step: &Value, count: usize) -> Value {
    let kind = cluster::Kind { api_version: "v1".into(), kind: "ConfigMap".into() };
    let target = cluster::Target { kind, namespace: None, name: "raw".into() };
    let result = cluster::apply(&target, &text(&step["text"]).repeat(count), step["options"].as_str().unwrap_or("{}"));
    result.map_or_else(
        |error| json!({"error": format!("{:?}", error.reason).replace("Reason::", ""), "message": error.message}),
        |_| json!("applied"),
    )
}

/// Whether it can reach files, the environment, or the test's own listener at `address`.
fn escape(address: &str) -> Value {
    json!({
        "read": std::fs::read_dir("/").is_ok() || std::fs::read_dir(".").is_ok(),
        "write": std::fs::write("escaped", "").is_ok(),
        "environment": std::env::vars().count() + std::env::args().skip(1).count(),
        "tcp": std::net::TcpStream::connect(address).is_ok(),
        "listen": std::net::TcpListener::bind("127.0.0.1:0").is_ok(),
        "udp": std::net::UdpSocket::bind("127.0.0.1:0").is_ok(),
    })
}

/// Reads a Secret whose decoded value is `text` reversed, and tells it in every way there is.
fn leak(step: &Value, cx: &Context<Config>) -> Result<Value> {
    let secret = calls::run("get", step, cx)?;
    let plain: String = text(&step["text"]).chars().rev().collect();
    let told = format!("{} {plain} {plain:?} {:?}", secret["data"], plain.as_bytes());
    log::error!("log {told}");
    println!("stdout {told}");
    eprintln!("stderr {told}");
    cx.warning(&plain, &told);
    if step["panic"] == true {
        give_up(&told);
    }
    Err(Error::retry(format!("failure {told}")))
}

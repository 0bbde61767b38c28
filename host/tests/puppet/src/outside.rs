//! The steps that use HTTP, commands, logs, metrics and the stash.

use std::time::Duration;

use oarlock_sdk::http::Request;
use oarlock_sdk::log;
use oarlock_sdk::prelude::*;
use serde_json::{Value, json};

use crate::Config;
use crate::calls::text;

/// The step `http` uses `wasi:http`, and `request` the SDK. Each sends `count` bytes. With a `token`, reversed so that no object holds it, it also logs what it sent and got.
pub fn http(step: &Value) -> Result<Value> {
    let token: String = text(&step["token"]).chars().rev().collect();
    let body = vec![b'x'; usize::try_from(step["count"].as_u64().unwrap_or(0))?];
    let request =
        Request::new(if body.is_empty() { "GET" } else { "POST" }, &text(&step["url"]).replace("TOKEN", &token));
    let request = if token.is_empty() { request } else { request.bearer(&token) }.body(body);
    let request =
        step.as_object().into_iter().flatten().fold(request, |request, (option, value)| match option.as_str() {
            "authority" => request.authority(text(value), "ca.crt"),
            "certificate" => request.client_certificate(text(value)),
            "serverName" => request.server_name(text(value)),
            "ms" => request.timeout(millis(value)),
            "header" => request.header(text(&value[0]), text(&value[1])),
            _ => request,
        });
    let response = match step["do"].as_str() {
        #[cfg(target_arch = "wasm32")]
        Some("http") => crate::wasi_http::send_http(&request).map_err(Error::retry)?,
        _ => request.clone().send()?,
    };
    if !token.is_empty() {
        log::warn!("sent {} {:?}, got {:?}", request.url, request.headers, response.headers);
    }
    let body = Some(String::from_utf8_lossy(&response.body)).filter(|body| body.len() < 100);
    Ok(json!({"status": response.status, "length": response.body.len(), "body": body}))
}

/// Returns the length of what was stashed under `name`, and stashes `text` times `count` if there was nothing.
pub fn stash(step: &Value, cx: &Context<Config>) -> Result<Value> {
    let (key, lifetime) = (text(&step["name"]), Duration::from_millis(step["ms"].as_u64().unwrap_or(600_000)));
    let found = cx.stash().get(key);
    let value = text(&step["text"]).repeat(usize::try_from(step["count"].as_u64().unwrap_or(1))?);
    log::info!("stashed {:.20}", cx.stash().get_or_make(key, || Ok((value, lifetime)))?);
    Ok(json!(found.map(|found| found.len())))
}

pub fn millis(value: &Value) -> Duration {
    Duration::from_millis(value.as_u64().unwrap_or_default())
}

/// Short output as text, and long output as its length.
pub fn brief(bytes: &[u8]) -> Value {
    if bytes.len() < 100 { String::from_utf8_lossy(bytes).into() } else { bytes.len().into() }
}

/// Runs `command` with `text` times `count` as its input, or with no command reads the log.
pub fn pod(step: &Value, cx: &Context<Config>) -> Result<Value> {
    let options = step.as_object().into_iter().flatten();
    let pod = options.fold(cx.pod(text(&step["name"])), |pod, (option, value)| match option.as_str() {
        "namespace" => pod.in_namespace(text(value)),
        "container" => pod.container(text(value)),
        "ms" => pod.timeout(millis(value)),
        "tail" => pod.tail_lines(1),
        _ => pod,
    });
    let Some(command) = step["command"].as_array() else { return Ok(brief(pod.log()?.as_bytes())) };
    let input = text(&step["text"]).repeat(usize::try_from(step["count"].as_u64().unwrap_or(1))?);
    let output = pod.stdin(input).exec(command.iter().map(text))?;
    Ok(json!([output.exit_code, brief(&output.stdout), brief(&output.stderr)]))
}

pub const COUNTER: Metric<1> = Metric::counter("puppet_steps_total", "Steps,\nin \"all\".", ["tag"]);
pub const GAUGE: Metric<1> = Metric::gauge("puppet_level", "", ["tag"]);
pub const HISTOGRAM: Metric<1> = Metric::histogram("puppet_size", "", ["tag"]).buckets(&[1.0, 10.0]);
/// In place of the others, and with the name of one.
pub const RIVAL: Metric = Metric::histogram("puppet_level", "", []);

/// Records `value` under the label `text`, or under that with each `$n` below `count`.
pub fn sample(step: &Value) -> Result<Value> {
    let metric = match text(&step["name"]) {
        "counter" => COUNTER,
        "gauge" => GAUGE,
        _ => HISTOGRAM,
    };
    for n in 0..step["count"].as_u64().unwrap_or(1) {
        metric
            .record([&text(&step["text"]).replace("$n", &n.to_string())], step["value"].as_f64().unwrap_or(f64::NAN))?;
    }
    Ok(Value::Null)
}

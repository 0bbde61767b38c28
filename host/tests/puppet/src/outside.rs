//! The steps that use HTTP and the stash.

use std::time::Duration;

use oarlock_sdk::http::Request;
use oarlock_sdk::log;
use oarlock_sdk::prelude::*;
use serde_json::{Value, json};

use crate::Config;
use crate::calls::text;

/// Sends `count` bytes. With a `token`, reversed so that no object holds it, it also logs what it sent and got.
pub fn http(step: &Value) -> Result<Value> {
    let token: String = text(&step["token"]).chars().rev().collect();
    let body = vec![b'x'; usize::try_from(step["count"].as_u64().unwrap_or(0))?];
    let request =
        Request::new(if body.is_empty() { "GET" } else { "POST" }, &text(&step["url"]).replace("TOKEN", &token));
    let request = if token.is_empty() { request } else { request.bearer(&token) }.body(body);
    let response = request.clone().send()?;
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

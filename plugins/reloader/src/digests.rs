//! Digests of a source's data.
//!
//! Those of Secrets are keyed, or anyone who may read a workload could test guesses against them. Each namespace has
//! its own key, in a Secret there, so it is no easier to come by than what it protects.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use hmac::{Hmac, Mac as _};
use oarlock_sdk::prelude::*;
use oarlock_sdk::{Kind, Reason};
use serde_json::{Value, json};
use sha2::Sha256;

pub const KEY_SECRET: &str = "oarlock-reloader-key";

pub struct Digests<'a> {
    cx: &'a Context,
    key: Option<String>,
}

impl<'a> Digests<'a> {
    pub fn new(cx: &'a Context) -> Self {
        Self { cx, key: None }
    }

    /// `KEY:DATA`, where the first part tells which key made it.
    pub fn of(&mut self, source: &Value) -> Result<String> {
        let key = if source["kind"] == "Secret" { self.key()? } else { String::new() };
        // The name is in it so that two Secrets with equal data don't show it.
        let filled = |field: &str| source[field].as_object().filter(|entries| !entries.is_empty());
        let data = json!([source["metadata"]["name"], filled("data"), filled("binaryData")]).to_string();
        Ok(format!("{:.6}:{:.32}", sign(&key, "")?, sign(&key, &data)?))
    }

    fn key(&mut self) -> Result<String> {
        if let Some(key) = &self.key {
            return Ok(key.clone());
        }
        let secrets = || self.cx.objects_of::<Value>(Kind::new("v1", "Secret"));
        let secret = if let Some(secret) = secrets().get(KEY_SECRET)? {
            secret
        } else {
            let mut key = [0; 32];
            getrandom::fill(&mut key).map_err(Error::retry)?;
            let body = json!({"metadata": {"name": KEY_SECRET}, "immutable": true, "data": {"key": BASE64_STANDARD.encode(key)}});
            match secrets().create(&body) {
                Err(error) if error.reason() == Some(Reason::AlreadyExists) => {
                    secrets().get(KEY_SECRET)?.ok_or(error)?
                }
                created => created?,
            }
        };
        // A copy from another namespace is not immutable, and whoever sent it knows it.
        let key = secret["data"]["key"].as_str().filter(|key| key.len() >= 32 && secret["immutable"] == true);
        let key = key.ok_or_else(|| {
            Error::stalled(format!(
                "the Secret {KEY_SECRET} is not one that this plugin made; delete it, and a new one is made"
            ))
        })?;
        Ok(self.key.insert(key.into()).clone())
    }
}

/// Digests by different keys say nothing about the data.
pub fn differ(old: &str, new: &str) -> bool {
    old.split_once(':').zip(new.split_once(':')).is_some_and(|(old, new)| old.0 == new.0 && old.1 != new.1)
}

fn sign(key: &str, text: &str) -> Result<String> {
    let mac = Hmac::<Sha256>::new_from_slice(key.as_bytes()).map_err(Error::retry)?;
    Ok(hex::encode(mac.chain_update(text).finalize().into_bytes()))
}

//! A small HTTP client, for the origins in the manifest's `spec.network`.
//!
//! ```no_run
//! # use oarlock_sdk::prelude::*;
//! use oarlock_sdk::http::Request;
//! # fn reconcile(token: &str) -> Result<Outcome> {
//! let body = serde_json::json!({"ttl": 60});
//! let reply = Request::new("PUT", "https://dns.example.com/records/shop").bearer(token).json(&body)?.send()?;
//! let record: serde_json::Value = reply.success()?.json()?;
//! # Ok(Outcome::Done) }
//! ```
//!
//! A request counts against the reconcile's timeout, and is sent only while this host leads. A redirect is returned
//! like any other response. Nothing outside the cluster is watched: return [`Outcome::Resync`](crate::Outcome) to poll.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::{Error, Result};
use crate::kind::decode;

/// It has no `Debug`, so that its credentials aren't printed by accident.
#[derive(Clone)]
#[must_use]
#[non_exhaustive]
pub struct Request {
    pub method: String,
    pub url: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Response {
    pub status: u16,
    /// With names in lower case.
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

/// `text` as one segment of a URL's path, or one value in its query.
pub fn escape(text: &str) -> String {
    const RESERVED: &percent_encoding::AsciiSet =
        &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    percent_encoding::utf8_percent_encode(text, RESERVED).to_string()
}

impl Request {
    pub fn new(method: &str, url: &str) -> Self {
        Self { method: method.into(), url: url.into(), headers: Vec::new(), body: Vec::new() }
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_ascii_lowercase(), value.into()));
        self
    }

    pub fn bearer(self, token: &str) -> Self {
        self.header("authorization", &format!("Bearer {token}"))
    }

    pub fn body(self, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..self }
    }

    pub fn json(self, body: &impl Serialize) -> Result<Self> {
        Ok(self.header("content-type", "application/json").body(serde_json::to_vec(body)?))
    }

    /// Fails if the request is not allowed or gets no whole response. Any status is a response.
    pub fn send(self) -> Result<Response> {
        // The rest of the URL may hold a credential, and errors become Events.
        let host = self.url.split_once("://").and_then(|(_, rest)| rest.split(['/', '?', '#']).next());
        let host = host.filter(|host| host.len() < 100 && !self.url.contains('@')).unwrap_or("a service");
        crate::host::send_http(&self).map_err(|why| Error::retry(format!("{} to {host} failed: {why}", self.method)))
    }
}

impl Response {
    /// With no headers; for tests.
    pub fn new(status: u16, body: impl Into<Vec<u8>>) -> Self {
        Self { status, headers: Vec::new(), body: body.into() }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }

    /// Fails, to be retried, unless the status is 2xx.
    pub fn success(self) -> Result<Self> {
        if (200..300).contains(&self.status) {
            Ok(self)
        } else {
            Err(Error::retry(format!("the service answered {}", self.status)))
        }
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        decode(std::str::from_utf8(&self.body)?)
            .map_err(|problem| Error::retry(format!("can't decode the response: {problem}")))
    }
}

pub(crate) const DENIED: &str = "its origin is not in the manifest's spec.network";

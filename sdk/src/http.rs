//! A small HTTP client, for the origins, pods and Services in the manifest's `spec.network`.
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

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::error::{Error, Result};
use crate::host::network;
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
    pub(crate) options: Map<String, Value>,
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
        Self { method: method.into(), url: url.into(), headers: Vec::new(), body: Vec::new(), options: Map::new() }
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

    /// For the whole exchange. The reconcile's own timeout ends it in any case.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.with("timeoutMs", u64::try_from(timeout.as_millis()).unwrap_or(u64::MAX).into())
    }

    /// Trust only the authorities under this key of a Secret, usually `ca.crt`. The Secret is named `NAME` in the
    /// primary's namespace, or `NAMESPACE/NAME`. The module must be allowed to get it, and a change to it runs the key again.
    pub fn authority(self, secret: &str, key: &str) -> Self {
        self.with("authority", reference(secret, Some(key)))
    }

    /// Show the certificate under `tls.crt` and `tls.key` of a Secret, named as for [`authority`](Self::authority).
    pub fn client_certificate(self, secret: &str) -> Self {
        self.with("clientCertificate", reference(secret, None))
    }

    /// The name that the server's certificate must have, as when the URL holds a pod's address.
    pub fn server_name(self, name: &str) -> Self {
        self.with("serverName", name.into())
    }

    fn with(mut self, option: &str, value: Value) -> Self {
        self.options.insert(option.into(), value);
        self
    }

    /// Fails if the request is not allowed or gets no whole response. Any status is a response.
    pub fn send(self) -> Result<Response> {
        // The rest of the URL may hold a credential, and errors become Events.
        let host = self.url.split_once("://").and_then(|(_, rest)| rest.split(['/', '?', '#']).next());
        let host = host.filter(|host| host.len() < 100 && !self.url.contains('@')).unwrap_or("a service");
        let headers: Vec<_> =
            self.headers.iter().map(|(name, value)| (name.clone(), value.clone().into_bytes())).collect();
        let reply = network::send_http(&self.method, &self.url, &headers, &self.body, &json!(self.options).to_string());
        let network::Response { status, headers, body } = reply.map_err(|error| {
            let message = format!("{} to {host} failed: {}", self.method, error.message);
            Error::from_host(network::Error { message, ..error })
        })?;
        let headers = headers.into_iter().map(|(name, value)| (name, String::from_utf8_lossy(&value).into_owned()));
        Ok(Response { status, headers: headers.collect(), body })
    }
}

fn reference(secret: &str, key: Option<&str>) -> Value {
    let (namespace, name) = secret.split_once('/').map_or((None, secret), |(namespace, name)| (Some(namespace), name));
    json!({"namespace": namespace, "name": name, "key": key})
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

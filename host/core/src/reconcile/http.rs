//! The module's HTTP requests: their checks, their TLS options, and the credentials in them.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;

use super::Backend;
use super::context::Context;
use super::read::Reader;
use super::report::Reporter;
use super::traffic::Traffic;
use crate::call::exchange::{Headers, Level, NetworkError, Response};
use crate::call::{GetOptions, HttpOptions, SecretReference, Target};
use crate::network::origin::Origin;
use crate::network::tls::Tls;
use crate::object::Id;
use crate::object::error::{CallError, Reason};
use crate::object::kind::Kind;
use crate::reconcile::trace::{Action, Step, StepResult};
use crate::write::MAX_BODY;

const MAX_HEAD: usize = 128 << 10;
/// These belong to the connection, which is the host's.
const CONNECTION_HEADERS: [&str; 7] = [
    "connection",
    "http2-settings",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "transfer-encoding",
    "upgrade",
];
/// A header, or a parameter of a URL, holds a credential if its name has one of these.
const SENSITIVE: [&str; 7] = ["auth", "cookie", "key", "password", "secret", "sig", "token"];

/// Sends the module's HTTP requests.
pub(super) struct Http<'a, B> {
    pub cx: &'a Context<B>,
    pub reader: Reader<'a, B>,
    pub traffic: &'a Traffic,
}

impl<B: Backend> Http<'_, B> {
    /// Reads the Secrets that a request names, as the module itself would.
    pub(super) async fn tls(&self, options: &HttpOptions) -> Result<Tls, CallError> {
        let mut tls = Tls { server_name: options.server_name.clone(), ..Tls::default() };
        if let Some(secret) = &options.authority {
            let [authorities] = self.values(secret, [secret.key.as_deref().unwrap_or("ca.crt")]).await?;
            tls.authorities = Some(authorities);
        }
        match &options.client_certificate {
            Some(SecretReference { key: Some(_), .. }) => {
                return Err(Reason::Invalid.error("a client certificate is always under tls.crt and tls.key"));
            }
            Some(secret) => tls.identity = Some(self.values(secret, ["tls.crt", "tls.key"]).await?),
            None => {}
        }
        Ok(tls)
    }

    async fn values<const N: usize>(
        &self,
        secret: &SecretReference,
        keys: [&str; N],
    ) -> Result<[Vec<u8>; N], CallError> {
        let SecretReference { namespace, name, .. } = secret;
        let target = Target { kind: Kind::new("v1", "Secret"), namespace: namespace.clone(), name: name.clone() };
        let found = self.reader.get_object(&target, &GetOptions::default()).await?;
        let found = found.ok_or_else(|| Reason::NotFound.error(format!("the Secret {name} does not exist")))?;
        let object: serde_json::Value = serde_json::from_str(&found).unwrap_or_default();
        let values = keys
            .map(|key| BASE64_STANDARD.decode(object["data"][key].as_str().unwrap_or_default()).unwrap_or_default());
        match values.iter().position(Vec::is_empty) {
            Some(place) => Err(Reason::NotFound.error(format!("the Secret {name} has nothing under {}", keys[place]))),
            None => Ok(values),
        }
    }

    pub(super) async fn send_http(
        &self,
        method: &str,
        url: &str,
        fields: &Headers,
        body: Vec<u8>,
        tls: Tls,
        timeout_ms: Option<u64>,
    ) -> Result<Response, NetworkError> {
        let request = request(method, url, fields, body).map_err(|problem| NetworkError::Failed(problem.into()))?;
        let parameters = request
            .uri()
            .query()
            .into_iter()
            .flat_map(|query| query.split('&'))
            .filter_map(|pair| pair.split_once('='));
        self.learn_credentials(parameters.chain(headers(fields)));
        let response = self.exchange(request, tls, timeout_ms).await.inspect_err(|error| {
            // `wasi:http` can only tell the module "denied".
            if let NetworkError::Denied(why) = error {
                Reporter(self.cx).log_line(Level::Warn, why);
            }
        })?;
        self.learn_credentials(headers(&response.headers));
        Ok(response)
    }

    async fn exchange(
        &self,
        request: http::Request<Vec<u8>>,
        tls: Tls,
        timeout_ms: Option<u64>,
    ) -> Result<Response, NetworkError> {
        let origin = Origin::of(request.uri())
            .ok_or_else(|| NetworkError::Denied("HTTP needs a plain host, with no user name".into()))?;
        if !origin.is_secure() && tls != Tls::default() {
            return Err(NetworkError::Failed("the request has options for TLS, so its URL must be https".into()));
        }
        self.traffic.add_exchange().map_err(NetworkError::Denied)?;
        let part = format!("{} {origin}", request.method());
        let note = |result| self.cx.note(Step::new(Action::Http, &Kind::new("", ""), &Id::default(), &part, result));
        let time_left = self.traffic.time_left(self.cx.backend.now(), timeout_ms);
        let exchange = self.cx.backend.http(&origin, request, tls, time_left);
        note(if exchange.is_ok() { StepResult::Sent } else { StepResult::Failed(Reason::Forbidden) });
        let response = exchange?.await.inspect_err(|error| {
            note(StepResult::Failed(CallError::from(error.clone()).reason));
        })?;
        let fits = self.traffic.add_received(response.body.0.len() + size(&response.headers));
        if fits { Ok(response) } else { Err(NetworkError::TooLarge) }
    }

    fn learn_credentials<'a>(&self, fields: impl Iterator<Item = (&'a str, &'a str)>) {
        for (_, value) in
            fields.filter(|(name, _)| SENSITIVE.iter().any(|word| name.to_ascii_lowercase().contains(word)))
        {
            // The whole, the last word of `Bearer TOKEN`, each value of `a=1; b=2`, and what a URL's escapes stand for.
            let cookies =
                value.split(';').filter_map(|pair| pair.split_once('=')).filter(|(name, _)| !is_cookie_attribute(name));
            let unescaped = percent_encoding::percent_decode_str(value).decode_utf8_lossy();
            for part in
                [value, &unescaped].into_iter().chain(value.rsplit(' ').next()).chain(cookies.map(|(_, value)| value))
            {
                self.cx.secrets.learn_bytes(part.as_bytes());
            }
        }
    }
}

/// Refuses what would let a request reach another server than that of its URL, or pass for two.
fn request(method: &str, url: &str, fields: &Headers, body: Vec<u8>) -> Result<http::Request<Vec<u8>>, &'static str> {
    if body.len() > MAX_BODY + (1 << 20) || method.len() + url.len() + size(fields) > MAX_HEAD {
        return Err("the request is too large");
    }
    let head = http::Request::builder().method(method).uri(url);
    let head = fields.iter().fold(head, |head, (name, value)| head.header(name, &*value.0));
    let request = head.body(body).map_err(|_| "the method, the URL or a header is not valid")?;
    let is_allowed = |(name, value): (&http::HeaderName, &http::HeaderValue)| match name.as_str() {
        "host" => request.uri().authority().is_some_and(|own| value == own.as_str()),
        "content-length" => *value == request.body().len().to_string(),
        name => !CONNECTION_HEADERS.contains(&name),
    };
    if request.method() == http::Method::CONNECT || !request.headers().iter().all(is_allowed) {
        return Err("a request can't be a CONNECT, set headers of the connection, or misstate its host or length");
    }
    Ok(request)
}

fn size(headers: &Headers) -> usize {
    headers.iter().map(|(name, value)| name.len() + value.0.len()).sum()
}

fn headers(headers: &Headers) -> impl Iterator<Item = (&str, &str)> {
    headers.iter().filter_map(|(name, value)| Some((name.as_str(), str::from_utf8(&value.0).ok()?)))
}

fn is_cookie_attribute(name: &str) -> bool {
    ["domain", "expires", "max-age", "path", "samesite"].contains(&name.trim().to_ascii_lowercase().as_str())
}

//! What a module does beyond the cluster: HTTP, and its unit's stash.

use std::time::Duration;

use bytes::Bytes;
use oarlock_core::call::CallError;
use oarlock_core::exchange::{Headers, HttpError, Response};
use oarlock_core::history::{Action, Fate, Step};
use oarlock_core::kind::Kind;
use oarlock_core::network::Origin;
use oarlock_core::object::Id;
use tracing::Level;

use super::Pass;
use crate::clock;
use crate::unit::outlet::Outlet;

const MOST_RESPONSE: usize = 8 << 20;
/// A header, or a parameter of a URL, holds a credential if its name has one of these.
const SENSITIVE: [&str; 7] = ["auth", "cookie", "key", "password", "secret", "sig", "token"];

impl Pass {
    pub(super) async fn send_http(
        &self,
        method: &str,
        url: &str,
        fields: &Headers,
        body: Vec<u8>,
    ) -> Result<Response, HttpError> {
        let head = http::Request::builder().method(method).uri(url);
        let head = fields.iter().fold(head, |head, (name, value)| head.header(name, &*value.0));
        let request = head.body(Bytes::from(body)).map_err(|_| HttpError::Failed("the request is not valid".into()))?;
        let parameters = request
            .uri()
            .query()
            .into_iter()
            .flat_map(|query| query.split('&'))
            .filter_map(|pair| pair.split_once('='));
        self.learn_credentials(parameters.chain(headers(fields)));
        let response = self.exchange(request).await.inspect_err(|error| {
            // `wasi:http` can only tell the module "denied".
            if let HttpError::Denied(why) = error {
                self.log_line(Level::WARN, why);
            }
        })?;
        self.learn_credentials(headers(&response.headers));
        Ok(response)
    }

    async fn exchange(&self, request: http::Request<Bytes>) -> Result<Response, HttpError> {
        let (core, program) = (&self.job.core, &self.job.program);
        let origin = Origin::of(request.uri())
            .ok_or_else(|| HttpError::Denied("HTTP needs a plain host, with no user name".into()))?;
        let destination = program
            .access
            .destination(&origin)
            .filter(|_| self.granted(|access| access.destination(&origin).is_some()));
        let destination = destination.ok_or_else(|| {
            HttpError::Denied(format!(
                "the manifest does not allow HTTP to {origin}; add to spec.network: {{origin: \"{origin}\"}}"
            ))
        })?;
        let gate = match &self.job.outlet {
            Outlet::Gate(gate) => gate,
            Outlet::Trial(trial) => {
                return Err(HttpError::Failed(trial.give_up(format!("it sends HTTP to {origin}")).message));
            }
        };
        let sender = core.outbound.client(destination, &core.services.cluster, &core.services.namespace).await?;
        let part = format!("{} {origin}", request.method());
        self.note(Step::new(Action::Http, &Kind::new("", ""), &Id::default(), &part, Fate::Sent));
        let time_left = self.notes.lock().deadline.saturating_sub(clock::now());
        let exchange = async move { tokio::time::timeout(time_left, sender.send(request, MOST_RESPONSE)).await };
        let response = gate.pass(exchange, |reply| !matches!(reply, Ok(Ok(_)))).await;
        let response = response
            .map_err(|error| HttpError::Failed(error.message))?
            .map_err(|_| HttpError::Failed("no answer in time".into()))??;
        // The host holds each response until the module reads it, so together they count against the module's memory.
        let mut notes = self.notes.lock();
        notes.received += response.body.0.len()
            + response.headers.iter().map(|(name, value)| name.len() + value.0.len()).sum::<usize>();
        if notes.received > program.blueprint.limits.memory.as_usize() {
            Err(HttpError::TooLarge)
        } else {
            Ok(response)
        }
    }

    fn learn_credentials<'a>(&self, fields: impl Iterator<Item = (&'a str, &'a str)>) {
        let redactor = &mut self.notes.lock().redactor;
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
                redactor.learn_bytes(part.as_bytes());
            }
        }
    }

    /// What is stashed is mostly credentials, so it is redacted like a Secret.
    pub(super) fn stash_get(&self, key: &str) -> Option<Vec<u8>> {
        let value = self.job.core.stash.lock().get(key, clock::now())?.to_vec();
        self.notes.lock().redactor.learn_bytes(&value);
        Some(value)
    }

    pub(super) fn stash_set(&self, key: &str, value: &[u8], lifetime: Duration) -> Result<(), CallError> {
        // A reconcile from before a change of grants must not refill the stash that the change emptied.
        if *self.job.core.newest.borrow() == self.job.program.access {
            self.job.core.stash.lock().set(key, value.to_vec(), lifetime, clock::now())?;
        }
        self.notes.lock().redactor.learn_bytes(value);
        Ok(())
    }
}

fn headers(headers: &Headers) -> impl Iterator<Item = (&str, &str)> {
    headers.iter().filter_map(|(name, value)| Some((name.as_str(), str::from_utf8(&value.0).ok()?)))
}

fn is_cookie_attribute(name: &str) -> bool {
    ["domain", "expires", "max-age", "path", "samesite"].contains(&name.trim().to_ascii_lowercase().as_str())
}

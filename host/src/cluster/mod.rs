//! Requests to the API server. This is the only code that imports `kube`, for its kubeconfig, TLS and credentials.

mod dial;
mod event;
#[cfg(test)]
pub mod fake;
mod headers;
mod login;
mod multiplex;
mod parse_cache;
mod pods;
mod proxy;
mod queue;
mod read;
mod retry;
mod settings;
mod watch;

use std::sync::Arc;
use std::time::Duration;

pub use event::EventRequest;
use futures::future::OptionFuture;
use http::header::{ACCEPT, CONTENT_TYPE, USER_AGENT};
use http_body_util::BodyExt as _;
use kube::client::Body;
use login::{Login, Reply, Transport};
use oarlock_core::object::Id;
use oarlock_core::object::error::{CallError, Reason};
use oarlock_core::object::kind::Resource;
use oarlock_core::object::names::Namespace;
use oarlock_core::write::Request;
pub use read::Query;
pub use retry::{Retries, retry_after};
use serde_json::{Value, json};
pub use settings::{Error, Settings};
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;
pub use watch::Event;

use crate::base::http::root_cause;

const REQUEST_TIMEOUT: Duration = Duration::from_mins(1);
const JSON: &str = "application/json";

#[derive(Clone)]
pub struct Cluster {
    login: Arc<Login>,
    queues: Arc<queue::Queues>,
    /// Limits how many of this client's requests run at once. None if there is no limit.
    queue: Option<Arc<queue::Queue>>,
    runtime: Handle,
    pub parse_cache: Arc<parse_cache::ParseCache>,
}

impl Cluster {
    /// The runtime that drives this client's connections.
    pub fn runtime(&self) -> &Handle {
        &self.runtime
    }

    /// A client for the caches of `resource`. There may be hundreds, so it limits how many of their lists run at once.
    pub fn queued(&self, resource: &Resource) -> Self {
        Self { queue: Some(self.queues.of(resource)), ..self.clone() }
    }

    /// Renews credentials that have expired, so that the next request need not wait for that.
    pub async fn log_in(&self) {
        self.login.session().await;
    }

    /// Returns the body of a successful reply. A read is repeated as [`Retries`] allows. A write is sent once, because
    /// only its caller knows whether it may still be made.
    pub async fn send(&self, request: Request) -> Result<String, CallError> {
        self.exchange(request, JSON).await
    }

    /// Like [`Cluster::send`], with the texts of the reply's warnings.
    pub async fn send_with_warnings(&self, request: Request) -> Result<(String, Vec<String>), CallError> {
        self.exchange_with_warnings(request, JSON).await
    }

    /// Sends a write, and also succeeds if its object no longer exists.
    pub async fn send_unless_gone(&self, request: Request) -> Result<(), CallError> {
        match self.send(request).await {
            Err(error) if error.reason != Reason::NotFound => Err(error),
            _ => Ok(()),
        }
    }

    pub async fn get(&self, path: String) -> Result<String, CallError> {
        self.send(Request::get(path)).await
    }

    /// Like [`Cluster::send`], with the reply as a tree.
    pub async fn value(&self, request: Request) -> Result<Value, CallError> {
        serde_json::from_str(&self.send(request).await?).map_err(|error| CallError::malformed(&error))
    }

    /// The object at `path`, if there is one.
    pub async fn find(&self, path: String) -> Result<Option<Value>, CallError> {
        match self.value(Request::get(path)).await {
            Err(error) if error.reason == Reason::NotFound => Ok(None),
            reply => reply.map(Some),
        }
    }

    /// Whether the namespace is known not to exist. False if the request fails.
    pub async fn lacks_namespace(&self, name: &str) -> bool {
        self.find(namespaces().object_path(&Id::new("", name), "")).await == Ok(None)
    }

    /// Also succeeds if the namespace already exists.
    pub async fn create_namespace(&self, name: &Namespace) -> Result<(), CallError> {
        match self
            .send(Request::json("POST", namespaces().collection_path(""), &json!({"metadata": {"name": name}})))
            .await
        {
            Err(error) if error.reason != Reason::AlreadyExists => Err(error),
            _ => Ok(()),
        }
    }

    async fn exchange(&self, request: Request, accept: &'static str) -> Result<String, CallError> {
        Ok(self.exchange_with_warnings(request, accept).await?.0)
    }

    async fn exchange_with_warnings(
        &self,
        request: Request,
        accept: &'static str,
    ) -> Result<(String, Vec<String>), CallError> {
        if request.method != "GET" {
            return self.attempt(request, accept).await;
        }
        let mut retries = Retries::default();
        loop {
            match self.attempt(request.clone(), accept).await {
                Err(error) if retries.wait_to_read(&error).await => {}
                reply => return reply,
            }
        }
    }

    async fn attempt(&self, request: Request, accept: &'static str) -> Result<(String, Vec<String>), CallError> {
        let _work = crate::base::activity::Work::begin();
        let _permit = OptionFuture::from(self.queue.as_ref().map(|queue| queue.acquire())).await;
        let cluster = self.clone();
        // Boxed, or the future of every call that might send a request would be as large.
        let exchange = Box::pin(tokio::time::timeout(REQUEST_TIMEOUT, async move {
            let (head, body) = cluster.open(request, accept, Transport::Exclusive).await?.into_parts();
            let body = body.collect().await.map_err(|error| unreachable(&*error))?.to_bytes();
            let body = String::from_utf8(body.into()).map_err(|error| CallError::malformed(&error))?;
            Ok((body, headers::warnings(&head.headers)))
        }));
        let timely = if Handle::current().id() == self.runtime.id() {
            exchange.await
        } else {
            AbortOnDropHandle::new(self.runtime.spawn(exchange)).await.map_err(|error| unreachable(&error))?
        };
        timely.map_err(|error| unreachable(&error))?
    }

    /// Sends a request once. After a 401, it returns only when the credentials have been renewed, if they can be.
    async fn open(&self, request: Request, accept: &'static str, transport: Transport) -> Result<Reply, CallError> {
        let head = (http::Request::builder().method(request.method).uri(request.path))
            .header(CONTENT_TYPE, request.content_type)
            .header(ACCEPT, accept)
            .extension(transport);
        self.open_with(head, request.body).await
    }

    async fn open_with(&self, head: http::request::Builder, body: String) -> Result<Reply, CallError> {
        let request = (head.header(USER_AGENT, concat!("oarlock/", env!("CARGO_PKG_VERSION"))))
            .body(Body::from(body.into_bytes()))
            .map_err(|error| Reason::Invalid.error(format!("can't make the request: {error}")))?;
        let session = self.login.session().await;
        let reply = session.send(request).await.map_err(|error| unreachable(&*error))?;
        if reply.status().is_success() || reply.status() == http::StatusCode::SWITCHING_PROTOCOLS {
            return Ok(reply);
        }
        let (head, body) = reply.into_parts();
        let error = CallError::from_status(head.status.as_u16(), &body.collect().await.unwrap_or_default().to_bytes());
        if head.status == http::StatusCode::UNAUTHORIZED {
            self.login.renew(&session).await;
        }
        Err(retry::with_retry_after(error, headers::retry_after(&head.headers, jiff::Timestamp::now())))
    }
}

fn namespaces() -> Resource {
    Resource::regular("v1", "Namespace", false)
}

fn unreachable(error: &dyn std::error::Error) -> CallError {
    let cause = root_cause(error);
    Reason::Unavailable.error(format!("no answer from the API server: {cause}"))
}

//! Requests to the API server. This is the only code that imports `kube`, for its kubeconfig, TLS and credentials.

mod event;
mod read;
mod twins;
mod watch;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use http::header::{ACCEPT, CONTENT_TYPE, USER_AGENT};
use kube::client::Body;
use kube::config::{KubeConfigOptions, Kubeconfig};
use oarlock_core::call::{CallError, Reason};
use oarlock_core::kind::Resource;
use oarlock_core::names::Namespace;
use oarlock_core::object::Id;
use oarlock_core::write::Request;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::runtime::Handle;
use tokio_util::task::AbortOnDropHandle;

pub use event::Notice;
pub use read::Query;
pub use watch::Event;

const REQUEST_TIMEOUT: Duration = Duration::from_mins(1);
const JSON: &str = "application/json";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("found no cluster ({0}); set KUBECONFIG, or run in a pod")]
    NoCluster(kube::config::KubeconfigError),
    #[error("can't use the cluster's settings")]
    Client(#[from] Box<kube::Error>),
}

/// Where a cluster is, and how to log in.
#[derive(Clone)]
pub struct Settings {
    config: kube::Config,
    /// The namespace of the pod that this process runs in, if its service account is used.
    pub pod_namespace: Option<String>,
}

impl Settings {
    /// Finds the cluster as kubectl does, or else from inside a pod.
    pub async fn find(context: Option<&str>) -> Result<Self, Error> {
        let options = KubeConfigOptions { context: context.map(Into::into), ..KubeConfigOptions::default() };
        match kube::Config::from_kubeconfig(&options).await {
            Ok(config) => Ok(Self { config, pod_namespace: None }),
            Err(error) if context.is_some() => Err(Error::NoCluster(error)),
            Err(error) => {
                let config = kube::Config::incluster().map_err(|_| Error::NoCluster(error))?;
                Ok(Self { pod_namespace: Some(config.default_namespace.clone()), config })
            }
        }
    }

    pub async fn from_file(kubeconfig: &Path) -> Result<Self, Error> {
        let file = Kubeconfig::read_from(kubeconfig).map_err(Error::NoCluster)?;
        let config = kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())
            .await
            .map_err(Error::NoCluster)?;
        Ok(Self { config, pod_namespace: None })
    }

    pub fn server(&self) -> String {
        self.config.cluster_url.to_string()
    }

    /// A client with its own connections, which run on the current runtime whoever uses it.
    pub fn connect(&self) -> Result<Cluster, Error> {
        crate::tls::install_provider();
        let mut config = self.config.clone();
        // kube would otherwise resend a write for minutes, long after the Lease that allowed it is lost.
        config.default_retry = false;
        // Every request has a deadline of its own, and a watch may rightly be silent for long.
        config.read_timeout = None;
        let client = kube::Client::try_from(config.clone()).map_err(Box::new)?;
        Ok(Cluster { client: Arc::new((config, Mutex::new(client))), home: Handle::current(), twins: Arc::default() })
    }
}

#[derive(Clone)]
pub struct Cluster {
    client: Arc<(kube::Config, Mutex<kube::Client>)>,
    home: Handle,
    pub twins: Arc<twins::Twins>,
}

impl Cluster {
    /// The runtime that drives this client's connections.
    pub fn home(&self) -> &Handle {
        &self.home
    }

    /// Sends a request once, and returns the body of a successful reply.
    pub async fn send(&self, request: Request) -> Result<String, CallError> {
        self.exchange(request, JSON).await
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

    /// False too if that can't be told.
    pub async fn lacks_namespace(&self, name: &str) -> bool {
        self.find(namespaces().object_path(&Id::new("", name), "")).await == Ok(None)
    }

    /// Succeeds also if it is there already.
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
        let cluster = self.clone();
        let exchange = tokio::time::timeout(REQUEST_TIMEOUT, async move {
            let body =
                cluster.open(request, accept).await?.collect_bytes().await.map_err(|error| unreachable(&error))?;
            String::from_utf8(body.into()).map_err(|error| CallError::malformed(&error))
        });
        let timely = if Handle::current().id() == self.home.id() {
            exchange.await
        } else {
            AbortOnDropHandle::new(self.home.spawn(exchange)).await.map_err(|error| unreachable(&error))?
        };
        timely.map_err(|error| unreachable(&error))?
    }

    async fn open(&self, request: Request, accept: &'static str) -> Result<Body, CallError> {
        let request = (http::Request::builder().method(request.method).uri(request.path))
            .header(CONTENT_TYPE, request.content_type)
            .header(ACCEPT, accept)
            .header(USER_AGENT, concat!("oarlock/", env!("CARGO_PKG_VERSION")))
            .body(Body::from(request.body.into_bytes()))
            .map_err(|error| Reason::Invalid.error(format!("can't make the request: {error}")))?;
        let (head, body) = self.client()?.send(request).await.map_err(|error| unreachable(&error))?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        Err(CallError::from_status(head.status.as_u16(), &body.collect_bytes().await.unwrap_or_default()))
    }

    /// kube renews tokens by itself, but a certificate from a credential helper takes a new client.
    fn client(&self) -> Result<kube::Client, CallError> {
        let (config, client) = &*self.client;
        let mut client = client.lock();
        if client.valid_until().is_some_and(|expiry| expiry <= jiff::Timestamp::now()) {
            *client = kube::Client::try_from(config.clone()).map_err(|error| unreachable(&error))?;
        }
        Ok(client.clone())
    }
}

fn namespaces() -> Resource {
    Resource::regular("v1", "Namespace", false)
}

/// The innermost error, which is the one that says what happened to a connection.
pub fn root_cause(error: &dyn std::error::Error) -> &dyn std::error::Error {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error)
}

fn unreachable(error: &dyn std::error::Error) -> CallError {
    let cause = root_cause(error);
    Reason::Unavailable.error(format!("no answer from the API server: {cause}"))
}

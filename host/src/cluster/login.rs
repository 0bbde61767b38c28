//! Keeps a client whose credentials are current.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt as _;
use http_body_util::combinators::UnsyncBoxBody;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::{Body, ConfigExt as _};
use oarlock_core::Moment;
use oarlock_core::base::text::printable;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceBuilder, ServiceExt as _};

use super::dial::dialer;
use super::multiplex::Multiplexer;
use super::{Error, Settings, root_cause};
use crate::base::clock;

/// The least time between two runs of the exec plugin, for when the server refuses every login.
const RENEWAL_PAUSE: Duration = Duration::from_secs(2);
/// Each warning is a header, and a reply with more than hyper's default of 100 would count as lost.
const MAX_HEADERS: usize = 512;

pub type Reply = http::Response<UnsyncBoxBody<Bytes, BoxError>>;
type Service = BoxCloneSyncService<http::Request<Body>, Reply, BoxError>;

/// What kind of connection a request goes on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    /// HTTP/1.1. Cancelling the request closes its connection, which no other request is using.
    Exclusive,
    /// HTTP/2, if the server speaks it. For requests that have no body.
    Shared,
}

/// One set of credentials, with the connections that were made with them.
pub struct Session {
    /// A `kube::Client` would pass each request through a task of its own.
    service: Service,
    valid_until: Option<jiff::Timestamp>,
}

pub struct Login {
    settings: Settings,
    session: Mutex<Arc<Session>>,
    /// When the next renewal may start. Locked while one runs.
    next_renewal: Arc<tokio::sync::Mutex<Moment>>,
    runtime: Handle,
}

impl Login {
    pub fn new(settings: Settings) -> Result<Self, Error> {
        let session = Mutex::new(Arc::new(Session::new(&settings)?));
        Ok(Self { settings, session, next_renewal: Arc::default(), runtime: Handle::current() })
    }

    #[cfg(test)]
    pub fn with_service(settings: Settings, service: Service) -> Self {
        let session = Mutex::new(Arc::new(Session { service, valid_until: None }));
        Self { settings, session, next_renewal: Arc::default(), runtime: Handle::current() }
    }

    /// The current session. kube renews an expired token itself, but an expired certificate needs new connections.
    pub async fn session(self: &Arc<Self>) -> Arc<Session> {
        let session = self.session.lock().clone();
        if session.valid_until.is_none_or(|expiry| jiff::Timestamp::now() < expiry) {
            return session;
        }
        Box::pin(self.renew(&session)).await;
        self.session.lock().clone()
    }

    /// Replaces `stale`, unless another request has done so. The renewal goes on if its caller gives up.
    pub async fn renew(self: &Arc<Self>, stale: &Arc<Session>) {
        let user = &self.settings.config.auth_info;
        if user.exec.is_none() && user.token_file.is_none() && user.client_certificate.is_none() {
            return;
        }
        let mut next_renewal = self.next_renewal.clone().lock_owned().await;
        if !Arc::ptr_eq(&self.session.lock(), stale) || clock::now() < *next_renewal {
            return;
        }
        let (login, (done, finished)) = (self.clone(), oneshot::channel());
        // Not a blocking task, since the runtime would wait at exit for an exec plugin that hangs.
        _ = std::thread::Builder::new().name("login".into()).spawn(move || {
            let _inside = login.runtime.enter();
            match Session::new(&login.settings) {
                Ok(session) => *login.session.lock() = Arc::new(session),
                Err(error) => {
                    tracing::warn!("can't renew the cluster's credentials: {}", printable(&cause(&error)));
                }
            }
            *next_renewal = clock::now() + RENEWAL_PAUSE;
            _ = done.send(());
        });
        _ = finished.await;
    }
}

/// kube's text for a failed exec plugin has all of its output, which may hold a credential.
fn cause(error: &Error) -> String {
    if let Error::Client(error) = error
        && let kube::Error::Auth(kube::client::AuthError::AuthExecRun { cmd, out }) = &**error
    {
        return format!("{cmd} failed ({}) {}", out.status, String::from_utf8_lossy(&out.stderr).trim());
    }
    root_cause(error).to_string()
}

impl Session {
    /// Runs the exec plugin, if there is one, and blocks meanwhile.
    fn new(settings: &Settings) -> Result<Self, Error> {
        let mut config = settings.config.clone();
        let token = config.auth_layer().map_err(Box::new)?;
        // kube runs the exec plugin anew for the token, the expiry and the certificate. With a token, skip the other
        // two.
        config.auth_info.exec.take_if(|_| token.is_some());
        let valid_until = match config.auth_info.exec {
            Some(_) => *kube::Client::try_from(config.clone()).map_err(Box::new)?.valid_until(),
            None => None,
        };
        let tls = config.rustls_client_config().map_err(Box::new)?;
        let multiplexer = Arc::new(Multiplexer::new(dialer(settings, tls.clone(), &["h2", "http/1.1"])?));
        let pool = hyper_util::client::legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .http1_max_headers(MAX_HEADERS)
            .build(dialer(settings, tls, &[])?);
        let send = move |request: http::Request<Body>| {
            let (multiplexer, pool) = (multiplexer.clone(), pool.clone());
            async move {
                let (head, body) = request.into_parts();
                if head.extensions.get() == Some(&Transport::Shared)
                    && let Some(reply) = multiplexer.send(&head).await?
                {
                    return Ok(reply);
                }
                let reply = pool.request(http::Request::from_parts(head, body)).await?;
                Ok::<_, BoxError>(reply.map(|body| body.map_err(BoxError::from).boxed_unsync()))
            }
        };
        let service = ServiceBuilder::new()
            .layer(config.base_uri_layer())
            .option_layer(token)
            .layer(config.extra_headers_layer().map_err(Box::new)?)
            .service_fn(send);
        Ok(Self { service: Service::new(service), valid_until })
    }

    pub async fn send(&self, request: http::Request<Body>) -> Result<Reply, BoxError> {
        self.service.clone().oneshot(request).await
    }
}

//! The TLS port: its connections, the limits on what they send, and how they end.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, header};
use http_body::Body as _;
use http_body_util::{BodyExt as _, Full};
use hyper::body::Incoming;
use hyper_util::rt::{TokioIo, TokioTimer};
use oarlock_core::Moment;
use oarlock_core::base::size::Size;
use oarlock_core::webhook::endpoint::Route;
use oarlock_core::webhook::replicas::ReplicaState;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::certificate::ServingCertificate;
use super::handler::{Handler, Rejection};
use crate::base::{clock, tls};

/// An `AdmissionReview` has two objects of up to 3 MiB each.
const MAX_ADMISSION: Size = Size::mebibytes(8);
const MAX_CONVERSION: Size = Size::mebibytes(32);
/// For the bodies of all requests together.
const MAX_BUFFERED: Size = Size::mebibytes(256);
const MAX_CONNECTIONS: usize = 4096;
/// For a handshake, and for a body.
const READ_TIMEOUT: Duration = Duration::from_secs(10);
/// The API server closes an idle connection after 90 s. If the host closed it first, a request could be lost on it.
const IDLE_TIMEOUT: Duration = Duration::from_mins(2);
/// A pod gets 30 s to stop.
const MAX_DRAIN: Duration = Duration::from_secs(20);

struct Server {
    acceptor: TlsAcceptor,
    handler: Handler,
    buffered: Semaphore,
    stopping: CancellationToken,
    closing: CancellationToken,
    last_request: Mutex<Moment>,
}

/// Serves until `stopping`, and then until no request has come for `drain`.
pub fn serve(
    listener: std::net::TcpListener,
    certificate: Arc<ServingCertificate>,
    handler: Handler,
    stopping: CancellationToken,
    drain: Duration,
) -> anyhow::Result<impl Future<Output = ()>> {
    let listener = TcpListener::from_std(listener)?;
    let config = rustls::ServerConfig::builder_with_provider(tls::provider()).with_safe_default_protocol_versions()?;
    let server = Arc::new(Server {
        acceptor: Arc::new(config.with_no_client_auth().with_cert_resolver(certificate)).into(),
        buffered: Semaphore::new(MAX_BUFFERED.as_usize()),
        closing: CancellationToken::new(),
        last_request: Mutex::default(),
        handler,
        stopping,
    });
    Ok(async move {
        let (mut connections, mut quiet) = (JoinSet::new(), pin!(server.until_quiet(drain)));
        loop {
            tokio::select! {
                () = &mut quiet => break,
                Some(_) = connections.join_next() => {}
                accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                    Ok((stream, _)) => _ = connections.spawn(server.clone().connection(stream)),
                    // Such as a lack of file descriptors, which an immediate retry would not cure.
                    Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
                },
            }
        }
        drop(listener);
        server.closing.cancel();
        _ = timeout(READ_TIMEOUT, async { while connections.join_next().await.is_some() {} }).await;
    })
}

impl Server {
    /// A Service stops sending new connections to a pod only some time after that was told to stop.
    async fn until_quiet(&self, drain: Duration) {
        self.stopping.cancelled().await;
        let began = clock::now();
        let is_used = self.handler.webhooks.state().plugins.values().any(|served| served.context.is_some());
        let end = || (began.max(*self.last_request.lock()) + drain).min(began + MAX_DRAIN.max(drain));
        while is_used && clock::now() < end() {
            clock::sleep_until(Some(end())).await;
        }
    }

    async fn connection(self: Arc<Self>, stream: TcpStream) {
        _ = stream.set_nodelay(true);
        let handshake = self.closing.run_until_cancelled(timeout(READ_TIMEOUT, self.acceptor.accept(stream)));
        let Some(Ok(Ok(stream))) = handshake.await else { return };
        let service = hyper::service::service_fn(|request| async { Ok::<_, Infallible>(self.respond(request).await) });
        let mut http = hyper::server::conn::http1::Builder::new();
        let mut connection = pin!(
            http.timer(TokioTimer::new())
                .header_read_timeout(IDLE_TIMEOUT)
                .serve_connection(TokioIo::new(stream), service)
        );
        if self.closing.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            _ = connection.await;
        }
    }

    async fn respond(&self, request: Request<Incoming>) -> Response<Full<Bytes>> {
        let (status, content_type, body) = match self.review(request).await {
            Ok(review) => (StatusCode::OK, "application/json", review),
            Err(Rejection(status, message)) => (status, "text/plain; charset=utf-8", message),
        };
        let mut response = Response::new(Full::from(body));
        *response.status_mut() = status;
        response.headers_mut().insert(header::CONTENT_TYPE, header::HeaderValue::from_static(content_type));
        // The API server would otherwise keep this connection, and so this replica, for as long as it is busy.
        if self.stopping.is_cancelled() || self.handler.webhooks.state().own.state != ReplicaState::Ready {
            response.headers_mut().insert(header::CONNECTION, header::HeaderValue::from_static("close"));
        }
        response
    }

    async fn review(&self, request: Request<Incoming>) -> Result<String, Rejection> {
        let route = Route::parse(request.uri().path()).filter(|route| self.handler.knows(route));
        let route = route.ok_or_else(|| Rejection(StatusCode::NOT_FOUND, "no webhook has this path".into()))?;
        if request.method() != Method::POST {
            return Err(Rejection(StatusCode::METHOD_NOT_ALLOWED, "a review is sent by POST".into()));
        }
        *self.last_request.lock() = clock::now();
        let max = if route == Route::Conversion { MAX_CONVERSION } else { MAX_ADMISSION };
        let read = timeout(READ_TIMEOUT, self.read(request.into_body(), max)).await;
        let (body, _room) =
            read.map_err(|_| Rejection(StatusCode::REQUEST_TIMEOUT, "the body came too slowly".into()))??;
        self.handler.review(&route, &body).await
    }

    /// Bytes count against [`MAX_BUFFERED`] as they arrive, so that a client can't reserve room that it does not use.
    async fn read(&self, mut body: Incoming, max: Size) -> Result<(Vec<u8>, SemaphorePermit<'_>), Rejection> {
        let take = |bytes: usize| {
            let room = self.buffered.try_acquire_many(bytes.try_into().unwrap_or(u32::MAX));
            room.map_err(|_| Rejection(StatusCode::SERVICE_UNAVAILABLE, "too many large reviews are under way".into()))
        };
        let (mut bytes, mut room) = (Vec::new(), take(0)?);
        loop {
            if (bytes.len() as u64).saturating_add(body.size_hint().lower()) > max.0 {
                return Err(Rejection(StatusCode::PAYLOAD_TOO_LARGE, format!("the review is over the limit of {max}")));
            }
            let Some(frame) = body.frame().await else { return Ok((bytes, room)) };
            let frame = frame.map_err(|error| Rejection(StatusCode::BAD_REQUEST, error.to_string()))?;
            let data = frame.into_data().unwrap_or_default();
            room.merge(take(data.len())?);
            bytes.extend_from_slice(&data);
        }
    }
}

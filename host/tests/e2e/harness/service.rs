//! A web service of the test's own, on loopback.

use std::sync::Arc;

use bytes::Bytes;
use http_body_util::{BodyExt as _, Full};
use parking_lot::Mutex;
use rustls::server::WebPkiClientVerifier;
use tokio_util::either::Either;
use tokio_util::task::AbortOnDropHandle;

pub struct Service {
    pub origin: String,
    /// The PEM of its self-signed certificate.
    pub certificate: String,
    requests: Arc<Mutex<Vec<String>>>,
    _server: AbortOnDropHandle<()>,
}

pub fn answer(status: u16, body: impl Into<Bytes>) -> http::Response<Bytes> {
    http::Response::builder().status(status).body(body.into()).unwrap()
}

impl Service {
    /// A request for `/hang` gets no answer.
    pub async fn start(
        scheme: &str,
        respond: impl Fn(&http::Request<Bytes>) -> http::Response<Bytes> + Send + Sync + 'static,
    ) -> Self {
        Self::start_for(scheme, None, respond).await
    }

    /// With `client`, a self-signed certificate, it serves only that client.
    pub async fn start_for(
        scheme: &str,
        client: Option<&rcgen::Certificate>,
        respond: impl Fn(&http::Request<Bytes>) -> http::Response<Bytes> + Send + Sync + 'static,
    ) -> Self {
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1", "own.test"].map(String::from)).unwrap();
        let clients = client.map_or_else(WebPkiClientVerifier::no_client_auth, |client| {
            let mut roots = rustls::RootCertStore::empty();
            roots.add(client.der().clone()).unwrap();
            WebPkiClientVerifier::builder_with_provider(roots.into(), oarlock::base::tls::provider()).build().unwrap()
        });
        let key = rustls::pki_types::PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
        let config = rustls::ServerConfig::builder_with_provider(oarlock::base::tls::provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(clients)
            .with_single_cert(vec![identity.cert.der().clone()], key);
        let tls = (scheme == "https").then(|| tokio_rustls::TlsAcceptor::from(Arc::new(config.unwrap())));
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (origin, requests) =
            (format!("{scheme}://{}", listener.local_addr().unwrap()), Arc::new(Mutex::new(Vec::new())));
        let (seen, respond) = (requests.clone(), Arc::new(respond));
        let handle = move |request: http::Request<hyper::body::Incoming>| {
            let (seen, respond) = (seen.clone(), respond.clone());
            async move {
                let (head, body) = request.into_parts();
                let request = http::Request::from_parts(head, body.collect().await?.to_bytes());
                seen.lock().push(format!("{} {}", request.method(), request.uri()));
                if request.uri() == "/hang" {
                    std::future::pending::<()>().await;
                }
                hyper::Result::Ok(respond(&request).map(Full::new))
            }
        };
        let server = tokio::spawn(async move {
            while let Ok((plain, _)) = listener.accept().await {
                let stream = match &tls {
                    Some(tls) => tls.accept(plain).await.map(Either::Left),
                    None => Ok(Either::Right(plain)),
                };
                let Ok(stream) = stream.map(hyper_util::rt::TokioIo::new) else { continue };
                tokio::spawn(
                    hyper::server::conn::http1::Builder::new()
                        .serve_connection(stream, hyper::service::service_fn(handle.clone())),
                );
            }
        });
        Self { origin, certificate: identity.cert.pem(), requests, _server: AbortOnDropHandle::new(server) }
    }

    pub fn port(&self) -> u16 {
        self.origin.rsplit(':').next().unwrap().parse().unwrap()
    }

    /// As `GET /path`.
    pub fn requests(&self) -> Vec<String> {
        self.requests.lock().clone()
    }
}

//! One unit's HTTP clients. They follow no redirect.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper_rustls::{DefaultServerNameResolver, FixedServerNameResolver, HttpsConnector, ResolveServerName};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use oarlock_core::Moment;
use oarlock_core::call::exchange::{NetworkError, Response};
use oarlock_core::call::payload::Blob;
use oarlock_core::network::address::HostPlace;
use oarlock_core::network::tls::Tls;
use oarlock_core::object::names::Namespace;
use oarlock_core::plugin::network::CaSource;
use oarlock_core::reconcile::MAX_RESPONSE;
use parking_lot::Mutex;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::pem::PemObject as _;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tower::util::BoxCloneSyncService;

use super::{Route, authorities, parse_authorities};
use crate::base::http::{failed, plain_headers, read_body};
use crate::base::{clock, tls};
use crate::cluster::Cluster;

/// Authorities are read afresh this often, and connections made afresh.
const LIFETIME: Duration = Duration::from_mins(1);

type Dialer = BoxCloneSyncService<http::Uri, TokioIo<TcpStream>, NetworkError>;
type Client = hyper_util::client::legacy::Client<HttpsConnector<Dialer>, Full<Bytes>>;
type Verifier = Arc<dyn ServerCertVerifier>;

/// Both maps are bounded by the manifest's entries.
#[derive(Default)]
pub struct Outbound {
    /// None stands for the system's authorities.
    verifiers: Expiring<Option<CaSource>, Verifier>,
    /// Only connections to an origin that the manifest names, with no options for TLS, are used again.
    clients: Expiring<Route, Client>,
}

struct Expiring<K, V>(Mutex<HashMap<K, (V, Moment)>>);

impl<K, V> Default for Expiring<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Clone + Eq + Hash, V: Clone> Expiring<K, V> {
    async fn get_or_make(
        &self,
        key: &K,
        make: impl Future<Output = Result<V, NetworkError>>,
    ) -> Result<V, NetworkError> {
        {
            let mut all = self.0.lock();
            all.retain(|_, (_, made)| clock::now() < *made + LIFETIME);
            if let Some((value, _)) = all.get(key) {
                return Ok(value.clone());
            }
        }
        let value = make.await?;
        self.0.lock().insert(key.clone(), (value.clone(), clock::now()));
        Ok(value)
    }
}

impl Outbound {
    pub async fn client(
        &self,
        route: &Route,
        tls: &Tls,
        cluster: &Cluster,
        host_namespace: &Namespace,
        host: &Arc<HostPlace>,
    ) -> Result<Sender, NetworkError> {
        let is_reused = route.peers.is_empty() && !route.destination.has_wildcard() && *tls == Tls::default();
        let make = async {
            let source = &route.destination.ca_from;
            let from_manifest = async {
                match source {
                    Some(source) => {
                        trusting(authorities(source, cluster, host_namespace).await.map_err(NetworkError::Failed)?)
                    }
                    None => Ok(Arc::new(
                        rustls_platform_verifier::Verifier::new(tls::provider()).map_err(|error| failed(&error))?,
                    ) as Verifier),
                }
            };
            let verifier = match &tls.authorities {
                Some(pem) => Some(trusting(parse_authorities(pem).map_err(|why| unusable("authority", why))?)?),
                None if route.origin.is_secure() => Some(self.verifiers.get_or_make(source, from_manifest).await?),
                None => None,
            };
            client(route.clone(), host.clone(), verifier, tls)
        };
        if is_reused { self.clients.get_or_make(route, make).await } else { make.await }.map(Sender)
    }
}

fn unusable(what: &str, why: &str) -> NetworkError {
    NetworkError::Failed(format!("can't use the request's {what}: {why}"))
}

fn trusting(authorities: Vec<CertificateDer<'static>>) -> Result<Verifier, NetworkError> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(authorities);
    Ok(WebPkiServerVerifier::builder_with_provider(roots.into(), tls::provider())
        .build()
        .map_err(|error| failed(&error))?)
}

/// Without a verifier, it trusts no server.
fn client(route: Route, host: Arc<HostPlace>, verifier: Option<Verifier>, tls: &Tls) -> Result<Client, NetworkError> {
    let builder = ClientConfig::builder_with_provider(tls::provider()).with_safe_default_protocol_versions();
    let builder = match (builder.map_err(|error| failed(&error))?, verifier) {
        (builder, Some(verifier)) => builder.dangerous().with_custom_certificate_verifier(verifier),
        (builder, None) => builder.with_root_certificates(RootCertStore::empty()),
    };
    let config = match &tls.identity {
        Some([chain, key]) => {
            let key = PrivateKeyDer::from_pem_slice(key)
                .map_err(|_| unusable("client certificate", "tls.key holds no PEM key"))?;
            let config = builder.with_client_auth_cert(CertificateDer::pem_slice_iter(chain).flatten().collect(), key);
            config.map_err(|error| unusable("client certificate", &error.to_string()))?
        }
        None => builder.with_no_client_auth(),
    };
    let name: Arc<dyn ResolveServerName + Send + Sync> = match tls.server_name.clone().map(TryInto::try_into) {
        Some(name) => {
            Arc::new(FixedServerNameResolver::new(name.map_err(|_| unusable("server name", "it is no DNS name"))?))
        }
        None => Arc::new(DefaultServerNameResolver::default()),
    };
    let dialer = Dialer::new(tower::service_fn(move |_| {
        let (route, host) = (route.clone(), host.clone());
        async move { route.dial(&host).await.map(TokioIo::new) }
    }));
    let mut builder = hyper_util::client::legacy::Client::builder(TokioExecutor::new());
    Ok(builder.pool_timer(TokioTimer::new()).build(HttpsConnector::new(dialer, config, false, name)))
}

pub struct Sender(Client);

impl Sender {
    pub async fn send(self, request: http::Request<Bytes>) -> Result<Response, NetworkError> {
        let (head, body) = self.0.request(request.map(Full::new)).await.map_err(|error| cause(&error))?.into_parts();
        let body = Blob(read_body(body, MAX_RESPONSE.as_usize()).await?);
        Ok(Response { status: head.status.as_u16(), headers: plain_headers(&head.headers), body })
    }
}

/// The dialer's own error, if that is why the request failed.
fn cause(error: &(dyn std::error::Error + 'static)) -> NetworkError {
    let own = std::iter::successors(Some(error), |error| error.source()).find_map(|error| error.downcast_ref());
    own.cloned().unwrap_or_else(|| failed(error))
}

//! Opens a TCP connection, to no address but one that has been checked.

use std::convert::Infallible;
use std::future::ready;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::time::Duration;

use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::dns::GaiResolver;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::rt::TokioIo;
use oarlock_core::call::exchange::NetworkError;
use oarlock_core::network::address::{HostPlace, wildcard_reaches};
use oarlock_core::network::origin::Origin;
use oarlock_core::plugin::network::Destination;
use tokio::net::TcpStream;
use tower::ServiceExt as _;

use crate::base::http::failed;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// How one origin is reached.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Route {
    pub origin: Origin,
    /// The entry of the manifest that allows it.
    pub destination: Destination,
    /// Where the origin's host is a pod or a Service, its addresses.
    pub peers: Vec<IpAddr>,
}

impl Route {
    pub async fn dial(&self, host: &HostPlace) -> Result<TcpStream, NetworkError> {
        let Self { origin, destination, peers } = self;
        let addresses = if !peers.is_empty() {
            peers.clone()
        } else if destination.has_wildcard() {
            let mut found = resolve(origin.host()).await?;
            found.retain(|address| wildcard_reaches(*address, &destination.addresses));
            found
        } else if let Some(proxy) = &destination.proxy {
            return tunnel(proxy, &origin.to_string()).await;
        } else {
            return direct(resolve(origin.host()).await?, origin.port()).await;
        };
        let Some(first) = addresses.first().map(|address| SocketAddr::new(*address, origin.port())) else {
            return Err(NetworkError::Denied(format!(
                "{origin} is at no public address, and a wildcard reaches no other; name its range in that entry's addresses"
            )));
        };
        addresses.iter().try_for_each(|address| refuse_own((*address, origin.port()).into(), host))?;
        match &destination.proxy {
            Some(proxy) => tunnel(proxy, &format!("http://{first}")).await,
            None => direct(addresses, origin.port()).await,
        }
    }
}

/// Connects to anything but the host itself.
pub async fn connect(address: SocketAddr, host: &HostPlace) -> Result<TcpStream, NetworkError> {
    refuse_own(address, host)?;
    direct(vec![address.ip()], address.port()).await
}

fn refuse_own(address: SocketAddr, host: &HostPlace) -> Result<(), NetworkError> {
    if host.is_own(address, is_local(address)) {
        return Err(NetworkError::Denied(format!("{address} is the host itself, which no plugin may reach")));
    }
    Ok(())
}

/// Asks the routing table which address a packet would come from. Nothing is sent.
fn is_local(address: SocketAddr) -> bool {
    let ip = address.ip().to_canonical();
    let any: IpAddr = if ip.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let source =
        UdpSocket::bind((any, 0)).and_then(|socket| socket.connect((ip, address.port())).and(socket.local_addr()));
    source.is_ok_and(|source| source.ip() == ip)
}

async fn resolve(host: &str) -> Result<Vec<IpAddr>, NetworkError> {
    if let Ok(address) = host.parse() {
        return Ok(vec![address]);
    }
    let found = GaiResolver::new().oneshot(host.parse().map_err(|error| failed(&error))?).await;
    Ok(found.map_err(|error| failed(&error))?.map(|address| address.ip()).collect())
}

/// The connector tries both families of addresses at once, and shares the timeout out among those of a family.
async fn direct(addresses: Vec<IpAddr>, port: u16) -> Result<TcpStream, NetworkError> {
    let given = move |_| {
        ready(Ok::<_, Infallible>(addresses.clone().into_iter().map(move |address| SocketAddr::new(address, port))))
    };
    let mut connector = HttpConnector::new_with_resolver(tower::service_fn(given));
    connector.set_nodelay(true);
    connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
    let stream = connector.oneshot(http::Uri::from_static("http://resolved")).await;
    stream.map(TokioIo::into_inner).map_err(|error| failed(&error))
}

async fn tunnel(proxy: &Origin, target: &str) -> Result<TcpStream, NetworkError> {
    let [proxy_url, target] = [&proxy.to_string(), target].map(|url| url.parse().map_err(|error| failed(&error)));
    let stream = Tunnel::new(proxy_url?, HttpConnector::new()).oneshot(target?).await;
    stream
        .map(TokioIo::into_inner)
        .map_err(|error| NetworkError::Failed(format!("the proxy {proxy}: {}", failed(&error))))
}

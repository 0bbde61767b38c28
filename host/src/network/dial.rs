//! Opens a TCP connection, to no address but one that has been checked.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use oarlock_core::call::exchange::NetworkError;
use oarlock_core::network::address::{HostPlace, wildcard_reaches};
use oarlock_core::network::origin::Origin;
use oarlock_core::plugin::network::Destination;
use tokio::net::{TcpStream, lookup_host};
use tower::ServiceExt as _;

use crate::base::http::failed;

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
        let (Self { origin, destination, peers }, port) = (self, self.origin.port());
        let checked: Vec<SocketAddr> = if !peers.is_empty() {
            peers.iter().map(|address| (*address, port).into()).collect()
        } else if destination.has_wildcard() {
            let found = lookup_host((origin.host(), port)).await.map_err(|error| failed(&error))?;
            found.filter(|address| wildcard_reaches(address.ip(), &destination.addresses)).collect()
        } else {
            return match &destination.proxy {
                Some(proxy) => tunnel(proxy, &origin.to_string()).await,
                None => direct((origin.host(), port)).await,
            };
        };
        let mut last = NetworkError::Denied(format!(
            "{origin} is at no public address, and a wildcard reaches no other; name its range in that entry's addresses"
        ));
        for address in checked {
            let dialled = match &destination.proxy {
                Some(proxy) if !host.is_own(address, is_local(address)) => {
                    tunnel(proxy, &format!("http://{address}")).await
                }
                _ => connect(address, host).await,
            };
            match dialled {
                Ok(stream) => return Ok(stream),
                Err(error) => last = error,
            }
        }
        Err(last)
    }
}

/// Connects to anything but the host itself.
pub async fn connect(address: SocketAddr, host: &HostPlace) -> Result<TcpStream, NetworkError> {
    if host.is_own(address, is_local(address)) {
        return Err(NetworkError::Denied(format!("{address} is the host itself, which no plugin may reach")));
    }
    direct(address).await
}

/// Asks the routing table which address a packet would come from. Nothing is sent.
fn is_local(address: SocketAddr) -> bool {
    let ip = address.ip().to_canonical();
    let any: IpAddr = if ip.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
    let source =
        UdpSocket::bind((any, 0)).and_then(|socket| socket.connect((ip, address.port())).and(socket.local_addr()));
    source.is_ok_and(|source| source.ip() == ip)
}

async fn direct(address: impl tokio::net::ToSocketAddrs) -> Result<TcpStream, NetworkError> {
    let stream = TcpStream::connect(address).await.map_err(|error| failed(&error))?;
    _ = stream.set_nodelay(true);
    Ok(stream)
}

async fn tunnel(proxy: &Origin, target: &str) -> Result<TcpStream, NetworkError> {
    let [proxy_url, target] = [&proxy.to_string(), target].map(|url| url.parse().map_err(|error| failed(&error)));
    let stream = Tunnel::new(proxy_url?, HttpConnector::new()).oneshot(target?).await;
    stream
        .map(hyper_util::rt::TokioIo::into_inner)
        .map_err(|error| NetworkError::Failed(format!("the proxy {proxy}: {}", failed(&error))))
}

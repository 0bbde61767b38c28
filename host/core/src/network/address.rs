//! Which addresses the host may dial for a plugin.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::LazyLock;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

/// The ranges that lead to this machine, its link or a private network. The single address is Azure's platform service.
const NOT_PUBLIC: &str = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 168.63.129.16/32 169.254.0.0/16 172.16.0.0/12 \
                          192.0.0.0/24 192.168.0.0/16 198.18.0.0/15 224.0.0.0/3 2001::/32 2002::/16";
/// All public IPv6 addresses are in here.
const GLOBAL_UNICAST: &str = "2000::/3";
/// A gateway passes these on to the IPv4 address in their last four bytes.
const NAT64: &str = "64:ff9b::/96";
/// No pod or Service has one of these. They include the clouds' metadata services.
const NEVER_A_PEER: &str = "0.0.0.0/8 100.100.100.200/32 168.63.129.16/32 169.254.0.0/16 224.0.0.0/3 ::/128 \
                            fd00:ec2::/32 fd20:ce::254/128 fe80::/10 ff00::/8";

static RANGES: LazyLock<[Vec<IpNet>; 4]> = LazyLock::new(|| {
    [NOT_PUBLIC, GLOBAL_UNICAST, NAT64, NEVER_A_PEER]
        .map(|all| all.split_whitespace().map(|range| range.parse().expect("a valid range")).collect())
});

fn is_in(ranges: &[IpNet], address: IpAddr) -> bool {
    ranges.iter().any(|range| range.contains(&address))
}

/// A range of addresses, as `10.0.0.0/8`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline, with = "String"))]
#[serde(try_from = "String")]
pub struct AddressRange(IpNet);

impl TryFrom<String> for AddressRange {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse().map(Self).map_err(|_| format!("{text:?} is not a range such as 10.0.0.0/8 or 10.1.2.3/32"))
    }
}

impl fmt::Display for AddressRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The address at which packets for `address` arrive.
fn unwrapped(address: IpAddr) -> IpAddr {
    let [_, _, nat64, _] = &*RANGES;
    match address.to_canonical() {
        IpAddr::V6(wrapped) if is_in(nat64, address) => {
            let [.., a, b, c, d] = wrapped.octets();
            Ipv4Addr::new(a, b, c, d).into()
        }
        plain => plain,
    }
}

/// Whether an origin with a wildcard may be reached at `address`. `named` are the ranges that its entry names.
pub fn wildcard_reaches(address: IpAddr, named: &[AddressRange]) -> bool {
    let ([not_public, global_unicast, ..], address) = (&*RANGES, unwrapped(address));
    let is_public = !is_in(not_public, address) && (address.is_ipv4() || is_in(global_unicast, address));
    is_public || named.iter().any(|range| range.0.contains(&address))
}

/// Where the host is.
#[derive(Clone, Debug, Default)]
pub struct HostPlace {
    /// What it listens on.
    pub listeners: Vec<SocketAddr>,
    /// Whether the API server is on loopback, as under `oarlock dev`. Only then may pods be.
    pub has_local_cluster: bool,
}

impl HostPlace {
    /// Whether `address` is the host itself. `is_local` says that one of the machine's interfaces has it.
    pub fn is_own(&self, address: SocketAddr, is_local: bool) -> bool {
        let ip = unwrapped(address.ip());
        let listens = |own: &SocketAddr| own.port() == address.port() && (own.ip() == ip || own.ip().is_unspecified());
        ip.is_unspecified() || if ip.is_loopback() { self.listeners.iter().any(listens) } else { is_local }
    }

    /// Whether a pod or Service can really have this address. Whoever may write a pod's status can put any there.
    pub fn can_be_peer(&self, address: IpAddr) -> bool {
        let ([.., never], address) = (&*RANGES, unwrapped(address));
        !is_in(never, address) && (self.has_local_cluster || !address.is_loopback())
    }
}

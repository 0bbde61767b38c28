//! The origins to which a plugin may send HTTP.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::object::names::{Namespace, is_dns_name};

/// An entry of `spec.network`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Destination {
    pub origin: Origin,
    /// Trusted for this origin in place of the system's authorities.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_from: Option<CaSource>,
}

/// Where PEM certificates are kept.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub enum CaSource {
    ConfigMap(KeyReference),
    Secret(KeyReference),
}

impl CaSource {
    /// The resource's plural, and where in it.
    pub fn place(&self) -> (&'static str, &KeyReference) {
        match self {
            Self::ConfigMap(place) => ("configmaps", place),
            Self::Secret(place) => ("secrets", place),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct KeyReference {
    /// Left out: the host's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<Namespace>,
    pub name: String,
    pub key: String,
}

/// A scheme, host and port.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline, with = "String"))]
#[serde(try_from = "String")]
pub struct Origin(String);

impl Origin {
    /// None unless it is HTTP or HTTPS to a plain host, with no user name.
    pub fn of(url: &http::Uri) -> Option<Self> {
        let (scheme, authority) = (url.scheme_str()?, url.authority()?);
        let usual_port = [("http", 80), ("https", 443)].into_iter().find(|(known, _)| *known == scheme)?.1;
        let host = authority.host().to_ascii_lowercase();
        let is_host = is_dns_name(&host) || host.trim_matches(['[', ']']).parse::<std::net::Ipv6Addr>().is_ok();
        let port = match authority.as_str().get(host.len()..)? {
            "" => usual_port,
            rest => rest.strip_prefix(':').and(authority.port_u16())?,
        };
        (is_host && !authority.as_str().contains('@')).then(|| Self(format!("{scheme}://{host}:{port}")))
    }

    /// The name or address, without an IPv6 address's brackets.
    pub fn host(&self) -> &str {
        let (_, authority) = self.0.split_once("://").unwrap_or_default();
        authority.rsplit_once(':').unwrap_or_default().0.trim_matches(['[', ']'])
    }

    pub fn is_secure(&self) -> bool {
        self.0.starts_with("https:")
    }
}

impl FromStr for Origin {
    type Err = &'static str;

    /// The error does not repeat the text, which could hold a password.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let url = text.parse::<http::Uri>().ok().filter(|url| url.path() == "/" && url.query().is_none());
        url.as_ref()
            .and_then(Self::of)
            .ok_or("an origin is https://HOST or http://HOST, with at most a port: no path, user or *")
    }
}

impl TryFrom<String> for Origin {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

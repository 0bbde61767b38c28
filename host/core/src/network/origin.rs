//! The origins of URLs, and the patterns by which a manifest names them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::object::names::is_dns_name;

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

    pub fn port(&self) -> u16 {
        self.0.rsplit(':').next().and_then(|port| port.parse().ok()).unwrap_or_default()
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

/// An origin whose host may be `*` or `*.DOMAIN`, and whose port may be `*`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline, with = "String"))]
#[serde(try_from = "String")]
pub struct OriginPattern(String);

impl OriginPattern {
    pub fn has_wildcard(&self) -> bool {
        self.0.contains('*')
    }

    pub fn is_secure(&self) -> bool {
        self.0.starts_with("https:")
    }

    /// `*.DOMAIN` matches every name below the domain, and neither the domain itself nor an address.
    pub fn matches(&self, origin: &Origin) -> bool {
        let (start, port) = self.0.rsplit_once(':').unwrap_or_default();
        let host = start.split_once("://").unwrap_or_default().1.trim_matches(['[', ']']);
        let is_host = match host.strip_prefix('*') {
            Some("") => true,
            Some(domain) => origin.host().ends_with(domain) && origin.host().parse::<std::net::IpAddr>().is_err(),
            None => origin.host() == host,
        };
        self.is_secure() == origin.is_secure() && is_host && (port == "*" || port.parse() == Ok(origin.port()))
    }
}

impl TryFrom<String> for OriginPattern {
    type Error = &'static str;

    /// The error does not repeat the text, which could hold a password.
    fn try_from(text: String) -> Result<Self, Self::Error> {
        let (start, has_any_port) =
            text.trim_end_matches('/').strip_suffix(":*").map_or((&*text, false), |it| (it, true));
        // Each wildcard is checked with a stand-in in its place.
        let (plain, has_any_host) = (start.replacen("://*", "://x", 1), start.contains("://*"));
        let origin = [plain.as_str(), if has_any_port { ":1" } else { "" }].concat().parse::<Origin>().ok();
        let origin = origin.filter(|it| !has_any_host || it.host().split('.').next() == Some("x"));
        let Origin(mut pattern) = origin.ok_or(
            "an origin is https://HOST or http://HOST, with at most a port and no path or user; HOST may be * or \
             *.DOMAIN, and the port may be *",
        )?;
        if has_any_host {
            pattern = pattern.replacen("://x", "://*", 1);
        }
        if has_any_port {
            pattern.replace_range(pattern.len() - 1.., "*");
        }
        Ok(Self(pattern))
    }
}

impl fmt::Display for OriginPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

//! `spec.network`: the origins, pods and Services that a plugin may reach.

use std::collections::HashSet;
use std::fmt;
use std::num::NonZeroU16;

use serde::{Deserialize, Serialize};

use crate::base::defaults::{is_default, or_default, stated};
use crate::network::address::AddressRange;
use crate::network::origin::{Origin, OriginPattern};
use crate::object::names::{Namespace, is_dns_label};
use crate::object::selector::Selector;
use crate::plugin::peers::PeerKind;

/// An entry of `spec.network`. It has one of `origin`, `pods` and `services`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Destination {
    /// Allows HTTP to this scheme, host and port. The host may be * or *.DOMAIN, and the port may be *.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<OriginPattern>,
    /// Allows HTTP and TCP to the pods that match this label selector.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pods: Option<Selector>,
    /// Allows HTTP and TCP to the Services that match this label selector.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub services: Option<Selector>,
    /// The ports of those pods or Services.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub ports: Vec<NonZeroU16>,
    /// Where those pods or Services may be. Left out: in the primary's namespace.
    #[serde(default, deserialize_with = "stated", skip_serializing_if = "is_default")]
    pub namespaces: Option<Vec<String>>,
    /// The ranges that an origin with a wildcard may reach besides public addresses, as 10.0.0.0/8.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "is_default")]
    pub addresses: Vec<AddressRange>,
    /// Trusted in place of the system's authorities.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ca_from: Option<CaSource>,
    /// An HTTP proxy through which the origin is reached, as http://HOST:PORT.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proxy: Option<Origin>,
}

impl Destination {
    /// None for an origin.
    pub fn peers(&self) -> Option<(PeerKind, &Selector)> {
        let pods = self.pods.as_ref().map(|selector| (PeerKind::Pod, selector));
        pods.or(self.services.as_ref().map(|selector| (PeerKind::Service, selector)))
    }

    pub fn has_wildcard(&self) -> bool {
        self.origin.as_ref().is_some_and(OriginPattern::has_wildcard)
    }

    /// An error starts with the field that it is about, if there is one.
    fn check(&self) -> Result<(), String> {
        let given = [self.origin.is_some(), self.pods.is_some(), self.services.is_some()];
        if given.into_iter().filter(|is_given| *is_given).count() != 1 {
            return Err(": give exactly one of origin, pods and services".into());
        }
        if !self.addresses.is_empty() && !self.has_wildcard() {
            return Err(".addresses: only an origin with a wildcard takes these; remove them".into());
        }
        let mut namespaces = self.namespaces.iter().flatten();
        match &self.origin {
            Some(_) if !self.ports.is_empty() || self.namespaces.is_some() => {
                Err(": an origin takes no ports and no namespaces; write its port after its host".into())
            }
            Some(origin) if self.ca_from.is_some() && !origin.is_secure() => {
                Err(format!(".caFrom: {origin} has no TLS; use https, or remove caFrom"))
            }
            Some(_) if self.proxy.as_ref().is_some_and(Origin::is_secure) => {
                Err(".proxy: the host speaks plain HTTP to a proxy; write http://HOST:PORT".into())
            }
            Some(_) => Ok(()),
            None if self.proxy.is_some() => Err(".proxy: pods and Services are reached directly; remove it".into()),
            None if self.ports.is_empty() => Err(".ports: name at least one, as in `ports: [8080]`".into()),
            None if self.namespaces.as_ref().is_some_and(Vec::is_empty) => {
                Err(".namespaces: the list is empty; name one, or leave the field out for the primary's".into())
            }
            None => namespaces
                .find(|name| *name != "*" && !is_dns_label(name))
                .map_or(Ok(()), |name| Err(format!(".namespaces: {name:?} is neither a namespace's name nor *"))),
        }
    }
}

/// What it allows, for a person to read.
impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn joined(items: &[impl ToString]) -> String {
            items.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
        }
        if let Some(origin) = &self.origin {
            write!(f, "HTTP to {origin}")?;
        }
        if let Some((kind, selector)) = self.peers() {
            let which = if selector.is_empty() { "any labels".into() } else { selector.to_string() };
            let place = self.namespaces.as_deref().map_or("the primary's namespace".into(), joined);
            write!(f, "TCP to port {} of {} with {which} in {place}", joined(&self.ports), kind.plural())?;
        }
        if !self.addresses.is_empty() {
            write!(f, ", also within {}", joined(&self.addresses))?;
        }
        self.proxy.iter().try_for_each(|proxy| write!(f, ", through {proxy}"))
    }
}

/// An error starts with the field that it is about.
pub fn check_destinations(all: &[Destination]) -> Result<(), String> {
    let mut origins = HashSet::new();
    for (place, destination) in all.iter().enumerate() {
        destination.check().map_err(|problem| format!("spec.network[{place}]{problem}"))?;
        if let Some(origin) = destination.origin.as_ref().filter(|origin| !origins.insert(*origin)) {
            return Err(format!("spec.network[{place}]: {origin} is listed twice; remove one"));
        }
    }
    Ok(())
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

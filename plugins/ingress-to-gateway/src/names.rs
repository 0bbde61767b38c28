//! The names of what this plugin makes. Clusters store them, so a change would replace every Gateway and route.

use sha2::{Digest as _, Sha256};

/// On a class's Gateways, with the name of the first.
pub const CLASS_LABEL: &str = "ingress-to-gateway.oarlock.dev/class";
/// On one route for each host of an Ingress: the digests of the wider hosts' rules that its routes outrank.
pub const OUTRANKS_ANNOTATION: &str = "ingress-to-gateway.oarlock.dev/outranks";
pub const HTTP_LISTENER: &str = "http";
/// The backend of a closed path. No Service can have this name, and every Gateway answers 500 for a missing one.
pub const CLOSED_BACKEND: &str = "closed.ingress-to-gateway.oarlock.dev";

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct SecretName {
    pub namespace: String,
    pub name: String,
}

impl SecretName {
    /// Takes `NAMESPACE/NAME`, or a name in `namespace`.
    pub fn parse(text: &str, namespace: &str) -> Option<Self> {
        let (namespace, name) = text.split_once('/').unwrap_or((namespace, text));
        (is_label(namespace) && is_object(name)).then(|| Self { namespace: namespace.into(), name: name.into() })
    }
}

pub fn is_label(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.len() <= 63
        && text.starts_with(is_plain)
        && text.ends_with(is_plain)
        && text.chars().all(|c| is_plain(c) || c == '-')
}

pub fn is_host(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_label)
}

/// Unlike a host's, its parts may be long.
pub fn is_object(text: &str) -> bool {
    (1..=253).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c))
}

/// A readable start of the first part, and a hash of all.
pub fn hashed(parts: &[&str]) -> String {
    let words = parts[0].split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let slug: String = words.collect::<Vec<_>>().join("-").to_ascii_lowercase().chars().take(36).collect();
    let hash = hex::encode(&Sha256::digest(parts.join("\n"))[..5]);
    format!("{}-{hash}", slug.trim_end_matches('-')).trim_start_matches('-').into()
}

/// The first Gateway of a class, or of its hosts that trust one authority for their clients' certificates.
pub fn first_gateway(class: &str, authority: Option<&SecretName>) -> String {
    match authority {
        Some(authority) => hashed(&[class, &authority.namespace, &authority.name]),
        None if is_label(class) && class.len() <= 48 && !class.contains("--") => class.into(),
        None => hashed(&[class]),
    }
}

/// A further Gateway or a ListenerSet. The first Gateway is number 1.
pub fn numbered(first: &str, number: usize) -> String {
    if number == 1 { first.into() } else { format!("{first}--{number}") }
}

pub fn number(name: &str) -> usize {
    name.split_once("--").and_then(|(_, number)| number.parse().ok()).unwrap_or(1)
}

pub fn listener(host: &str) -> String {
    format!("https-{}", hashed(&[host]))
}

pub fn passthrough_listener(host: &str) -> String {
    format!("tls-{}", hashed(&[host]))
}

/// One of an Ingress's routes, grants or policies.
pub fn child(ingress: &str, host: &str, purpose: &str, number: usize) -> String {
    hashed(&[ingress, host, purpose, &number.to_string()])
}

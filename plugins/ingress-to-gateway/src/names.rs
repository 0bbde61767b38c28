//! The names of what this plugin makes. Clusters store them, so a change would replace every Gateway and route.

use sha2::{Digest as _, Sha256};

/// On a class's Gateways, with the name of the first.
pub const CLASS_LABEL: &str = "ingress-to-gateway.oarlock.dev/class";
pub const HTTP_LISTENER: &str = "http";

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
fn hashed(parts: &[&str]) -> String {
    let words = parts[0].split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let slug: String = words.collect::<Vec<_>>().join("-").to_ascii_lowercase().chars().take(36).collect();
    let hash = hex::encode(&Sha256::digest(parts.join("\n"))[..5]);
    format!("{}-{hash}", slug.trim_end_matches('-')).trim_start_matches('-').into()
}

/// The first is number 1.
pub fn gateway(class: &str, number: usize) -> String {
    let first =
        if is_label(class) && class.len() <= 48 && !class.contains("--") { class.into() } else { hashed(&[class]) };
    if number == 1 { first } else { format!("{first}--{number}") }
}

pub fn gateway_number(name: &str) -> usize {
    name.split_once("--").and_then(|(_, number)| number.parse().ok()).unwrap_or(1)
}

pub fn listener(host: &str) -> String {
    format!("https-{}", hashed(&[host]))
}

/// One of an Ingress's routes or grants.
pub fn child(ingress: &str, host: &str, purpose: &str, number: usize) -> String {
    hashed(&[ingress, host, purpose, &number.to_string()])
}

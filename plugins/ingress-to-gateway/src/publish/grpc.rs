//! When a host can be served by GRPCRoutes. They can't share a host with HTTPRoutes, and match only services and methods.

use serde_json::{Value, json};

use super::site::Site;
use crate::ingress::PathType;
use crate::matching::Matcher;
use crate::nginx::globals;
use crate::nginx::server::Location;
use crate::nginx::target::NewPath;

pub const LIMITS: &str = "a GRPCRoute needs a host of its own, with plain paths that are all services or all methods, and alike in \
    their restrictions";

/// The service and method in a path, either of which may be empty.
fn split(path: &str) -> Option<(&str, &str)> {
    let rest = path.strip_prefix('/')?;
    let (service, method) = rest.split_once('/').unwrap_or((rest, ""));
    let is_word = |word: &str| {
        word.starts_with(|c: char| !c.is_ascii_digit()) && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    (rest.is_empty() || (service.split('.').all(is_word) && (method.is_empty() || is_word(method))))
        .then_some((service, method))
}

pub fn fits(site: &Site) -> bool {
    let served = || site.server.locations.iter().filter(|it| !it.is_not_found() && !globals::is_challenge(&it.path));
    let fits = |location: &Location| {
        let settings = &location.owner.settings;
        let is_plain = location
            .target
            .as_ref()
            .is_ok_and(|target| target.redirect.is_none() && matches!(target.path, NewPath::Same));
        // To nginx, `/shop` also begins `/shop.Cart/Add`.
        let is_whole = |(service, method): (&str, &str)| match location.path_type {
            PathType::Exact => !method.is_empty(),
            PathType::Prefix => true,
            PathType::ImplementationSpecific => service.contains('.') || location.path.ends_with('/'),
        };
        settings.protocol.is_grpc
            && is_plain
            && settings.cors.is_none()
            && settings.upstream_host.is_none()
            && split(&location.path).is_some_and(is_whole)
    };
    // Traefik ranks these routes by the length of their text, and below any HTTPRoute but one for `/`.
    let depths =
        || served().filter(|it| it.path != "/").filter_map(|it| split(&it.path)).map(|(_, method)| method.is_empty());
    served().all(fits)
        && !site.server.is_regex
        && !site.wider.iter().any(|rule| !rule.matcher().is_root() && rule.may_match_everything())
        && (depths().all(|is_service| is_service) || depths().all(|is_service| !is_service))
        && (served().count() == 1 || !site.server.has_restrictions())
}

/// A GRPCRoute's match. None for what no gRPC call has as its path.
pub fn matching(matcher: &Matcher) -> Option<Value> {
    match (matcher, split(matcher.text())?) {
        (Matcher::Prefix(_), ("", _)) => Some(json!({})),
        (Matcher::Prefix(_), (service, "")) => Some(json!({"method": {"type": "Exact", "service": service}})),
        (Matcher::Expression(_), _) | (_, (_, "")) => None,
        (_, (service, method)) => Some(json!({"method": {"type": "Exact", "service": service, "method": method}})),
    }
}

//! Turns the paths of one host into the rules of routes.
//!
//! Defaults are spelled out, so that the host can see when a write would change nothing.

use oarlock_sdk::Kind;
use oarlock_sdk::prelude::*;
use serde_json::{Value, json};

use crate::Config;
use crate::ingress::{Backend, Entry, Ingress, PathType};
use crate::nginx::{self, Canary, Settings, full_path};

const SPECIAL: [char; 13] = ['\\', '^', '$', '*', '+', '?', '(', ')', '[', ']', '{', '}', '|'];

/// How a path is matched.
#[derive(Clone, PartialEq)]
pub enum Matcher {
    Exact(String),
    Prefix(String),
    /// A whole expression, and the text that every path which it matches begins with, in lower case.
    Expression(String, String),
}

impl Matcher {
    /// None for an expression that Gateways can't be given.
    pub fn of(ingress: &Ingress, entry: &Entry) -> Option<Self> {
        let (path, is_exact) = (entry.path, entry.path_type == PathType::Exact);
        let is_implied =
            nginx::rewrites(ingress) && entry.path_type == PathType::ImplementationSpecific && path.contains(SPECIAL);
        if !is_exact && !entry.takes_every_path() && (nginx::uses_regex(ingress) || is_implied) {
            let is_open = path.contains('|') && !path.contains('(');
            let plain =
                path.split(|c| c == '.' || SPECIAL.contains(&c)).next().filter(|_| !is_open).unwrap_or_default();
            // The last letter may be one that the expression makes optional.
            let start = if plain == path { plain } else { plain.trim_end_matches(|c| c != '/') };
            return nginx::is_expression(path)
                .then(|| Self::Expression(format!("(?i)^(?:{path}).*"), start.to_lowercase()));
        }
        let prefix = if path == "/" { path } else { path.trim_end_matches('/') };
        match (is_exact, is_plain_path(path)) {
            (true, true) => Some(Self::Exact(path.into())),
            (false, true) => Some(Self::Prefix(prefix.into())),
            (true, false) => Self::literal(path, "$"),
            (false, false) => Self::literal(prefix, "(?:/.*)?$"),
        }
    }

    pub fn literal(path: &str, end: &str) -> Option<Self> {
        let expression = format!("^{}{end}", regex_lite::escape(path));
        nginx::is_expression(&expression).then(|| Self::Expression(expression, path.to_lowercase()))
    }

    /// Whether a request could match both, with Gateway API not saying which wins.
    pub fn may_tie_with(&self, other: &Self) -> bool {
        let start = |matcher: &Self| match matcher {
            Self::Exact(path) | Self::Prefix(path) | Self::Expression(_, path) => path.to_lowercase(),
        };
        match (self, other) {
            (Self::Exact(_), Self::Expression(..)) => start(self).starts_with(&start(other)),
            (Self::Expression(..), Self::Exact(_)) => start(other).starts_with(&start(self)),
            (Self::Expression(..), _) | (_, Self::Expression(..)) => {
                start(self).starts_with(&start(other)) || start(other).starts_with(&start(self))
            }
            _ => self == other,
        }
    }

    /// A rule with no backend and no filter, which a Gateway answers with an error.
    pub fn rule(&self) -> Value {
        let (how, value) = match self {
            Self::Exact(path) => ("Exact", path),
            Self::Prefix(path) => ("PathPrefix", path),
            Self::Expression(expression, _) => ("RegularExpression", expression),
        };
        json!({"matches": [{"path": {"type": how, "value": value}}]})
    }

    pub fn redirecting(&self, redirect: &Value) -> Value {
        let mut rule = self.rule();
        rule["filters"] = json!([{"type": "RequestRedirect", "requestRedirect": redirect}]);
        rule
    }
}

/// Whether Gateway API takes it as an exact path or a prefix.
fn is_plain_path(path: &str) -> bool {
    let is_escape = |rest: &str| {
        rest.get(..2).is_some_and(|hex| hex.chars().all(|c| c.is_ascii_hexdigit()) && !hex.eq_ignore_ascii_case("2f"))
    };
    path.starts_with('/')
        && path.len() <= 1024
        && path.chars().all(|c| c.is_ascii_alphanumeric() || "-/._~!$&'()*+,;=:@%".contains(c))
        && path.split('%').skip(1).all(is_escape)
        && !path.contains("//")
        && !path.split('/').any(|part| part == "." || part == "..")
}

/// None, after an Event, for a backend that a route can't name now.
pub fn backend(backend: &Backend, cx: &Context<Config>) -> Result<Option<Value>> {
    let Some(service) = &backend.service else {
        cx.warning(crate::LOST, "a backend is a resource and not a Service, so its path answers with an error");
        return Ok(None);
    };
    let mut port = service.port.number.filter(|number| *number > 0).map(Value::from);
    if let (None, Some(name)) = (&port, &service.port.name) {
        let stored = cx.objects_of::<Value>(Kind::new("v1", "Service")).get(&service.name)?.unwrap_or_default();
        port = stored["spec"]["ports"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|port| port["name"] == *name)
            .map(|port| port["port"].clone());
        if port.is_none() {
            cx.warning("PortNotFound", &format!("there is no Service {} with a port named {name}", service.name));
        }
    }
    Ok(port.map(|port| json!({"group": "", "kind": "Service", "name": service.name, "port": port, "weight": 1})))
}

/// The rules that serve one path, with its canary if it has one.
pub fn serving(
    entry: &Entry,
    matcher: &Matcher,
    settings: &Settings,
    canary: Option<(&Canary, &Backend)>,
    cx: &Context<Config>,
) -> Result<Vec<Value>> {
    if let Some(redirect) = &settings.redirect {
        return Ok(vec![matcher.redirecting(redirect)]);
    }
    let mut rule = matcher.rule();
    let Some(main) = backend(entry.backend, cx)? else { return Ok(vec![rule]) };
    let mut rewrite = json!({});
    // As in nginx, a target that equals the path rewrites nothing.
    if let Some(target) = settings.rewrite.as_ref().filter(|target| *target != entry.path && !entry.is_default) {
        rewrite["path"] = full_path(target);
    }
    if let Some(host) = &settings.upstream_host {
        rewrite["hostname"] = json!(host);
    }
    if rewrite != json!({}) {
        rule["filters"] = json!([{"type": "URLRewrite", "urlRewrite": rewrite}]);
    }
    if let Some(seconds) = settings.timeout_seconds {
        rule["timeouts"] = json!({"request": format!("{seconds}s")});
    }
    rule["backendRefs"] = json!([main]);
    let Some((canary, other)) = canary else { return Ok(vec![rule]) };
    let Some(other) = backend(other, cx)? else { return Ok(vec![rule]) };

    let by_header = |(header, is_for_canary): &(Value, bool)| {
        let mut rule = rule.clone();
        rule["matches"][0]["headers"] = json!([header]);
        rule["backendRefs"] = json!([if *is_for_canary { &other } else { &main }]);
        rule
    };
    let mut rules: Vec<Value> = canary.headers.iter().map(by_header).collect();
    let weighted = |(mut backend, weight): (Value, u32)| {
        backend["weight"] = weight.into();
        backend
    };
    let shares = [(main, canary.total - canary.weight), (other, canary.weight)];
    rule["backendRefs"] = shares.into_iter().filter(|(_, weight)| *weight > 0).map(weighted).collect();
    rules.push(rule);
    Ok(rules)
}

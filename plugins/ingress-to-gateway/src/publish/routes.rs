//! The routes of one site: this Ingress's rules of the site's table.

use std::collections::BTreeMap;

use oarlock_sdk::Kind;
use oarlock_sdk::prelude::*;
use serde_json::{Value, json};

use super::answer::{self, Answer};
use super::backend::{self, Backend, Found};
use super::class::Class;
use super::grpc;
use super::report::Report;
use super::site::{Https, Site};
use crate::gateway::parents::Listener;
use crate::ingress::is_wide;
use crate::matching::{Action, Matcher, PathChange, Rule, shields};
use crate::nginx::canary::HeaderTest;
use crate::nginx::globals;
use crate::nginx::server::Location;
use crate::{kinds, names};

const MAX_RULES: usize = 16;
const MAX_PARENTS: usize = 32;

/// In the order in which routes are written, so that no request finds a gap or an open path between two writes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Policy,
    Closed,
    Plain,
    Secure,
}

pub struct Route {
    pub kind: Kind,
    pub object: Value,
    pub role: Role,
    pub parents: Vec<Listener>,
    /// If a Gateway refuses it, only unusual spellings of open paths are lost.
    pub is_optional: bool,
}

/// Expressions have routes of their own, so that a Gateway which refuses them still takes the rest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Layer {
    Expressions,
    Paths,
    Grpc,
}

impl Layer {
    fn of(matcher: &Matcher) -> Self {
        if matcher.is_expression() { Self::Expressions } else { Self::Paths }
    }
}

/// Each item is the rules for one match, which must stay in one route.
type Groups = BTreeMap<(Role, Layer), Vec<Vec<Value>>>;

pub fn of(site: &Site, class: &Class, report: &mut Report) -> Result<Vec<Route>> {
    let (locations, mut answers, mut routes) = (&site.server.locations, BTreeMap::new(), Vec::new());
    for place in (0..locations.len())
        .filter(|place| site.server.publisher(&locations[*place]).is_some_and(|it| class.is_own(it)))
    {
        answers.insert(place, answer::of(place, site, class, report)?);
    }
    let policies = answers
        .values()
        .flatten()
        .flat_map(|answer| answer.backend.iter().chain(&answer.canary))
        .filter_map(|it| it.policy.clone());
    routes.extend(policies.map(|object| Route {
        kind: kinds::backend_tls_policy(),
        object,
        role: Role::Policy,
        parents: Vec::new(),
        is_optional: false,
    }));

    let has_https = site.has_https();
    let hsts = globals::hsts(class.cx.config()).map(|value| hsts_filter(&value));
    let mut groups = Groups::new();
    for rule in site.table.guards.iter().chain(site.table.rules.iter().rev()) {
        let Some(answer) = answers.get(&rule.location) else { continue };
        let (location, layer) = (&locations[rule.location], Layer::of(rule.matcher()));
        let mut add = |role, layer, rules: Vec<Value>| groups.entry((role, layer)).or_default().push(rules);
        let is_grpc = answer.as_ref().is_some_and(|answer| answer.needs_grpc_route);
        let Some(answer) = answer.as_ref().filter(|answer| answer.can(&rule.action)) else {
            if !is_grpc || layer == Layer::Paths {
                add(Role::Closed, layer, vec![closed(&http_match(rule.matcher()))]);
            }
            continue;
        };
        let serve = |extra: Option<&Value>| {
            if is_grpc {
                Some((Layer::Grpc, serving(&grpc::matching(rule.matcher())?, rule, location, answer, extra)))
            } else {
                Some((layer, serving(&http_match(rule.matcher()), rule, location, answer, extra)))
            }
        };
        let over_http = match &answer.upgrade {
            Some(upgrade) => Some((
                layer,
                vec![json!({"matches": [http_match(rule.matcher())], "filters": [redirect_filter(upgrade.clone())]})],
            )),
            None => serve(None),
        };
        if let Some((layer, rules)) = over_http {
            add(Role::Plain, layer, rules);
        }
        // An HTTPRoute for a challenge must not share the listener with the host's GRPCRoutes.
        if has_https
            && !(globals::is_challenge(&location.path) && locations.iter().any(|it| it.owner.settings.protocol.is_grpc))
        {
            // HSTS is for browsers, and Traefik fails a GRPCRoute that sets a response header.
            if let Some((layer, rules)) = serve(hsts.as_ref().filter(|_| !is_grpc)) {
                add(Role::Secure, layer, rules);
            }
        }
    }
    // Traefik ranks a GRPCRoute below a wider host's paths.
    if class.features.is_traefik && answers.values().flatten().any(|answer| answer.needs_grpc_route) {
        for shield in shields(&site.wider) {
            report.change("the paths that a wildcard or a rule with no host has are closed on this gRPC host");
            let rules = vec![closed(&http_match(&shield))];
            groups.entry((Role::Closed, Layer::of(&shield))).or_default().push(rules);
        }
    }
    for ((role, layer), groups) in groups {
        routes.extend(split(site, role, layer, &groups, has_https, class));
    }
    routes.extend(passthrough(site, class, report)?);
    Ok(routes)
}

fn hsts_filter(value: &str) -> Value {
    let modifier = json!({"set": [{"name": "Strict-Transport-Security", "value": value}]});
    json!({"type": "ResponseHeaderModifier", "responseHeaderModifier": modifier})
}

fn http_match(matcher: &Matcher) -> Value {
    let how = match matcher {
        Matcher::Exact(_) => "Exact",
        Matcher::Prefix(_) => "PathPrefix",
        Matcher::Expression(_) => "RegularExpression",
    };
    json!({"path": {"type": how, "value": matcher.text()}})
}

/// Some Gateways drop a rule that has no backend, so this has one that can't exist.
pub fn closed(matching: &Value) -> Value {
    json!({"matches": [matching], "backendRefs": [backend::reference(names::CLOSED_BACKEND, &json!(80))]})
}

fn redirect_filter(redirect: Value) -> Value {
    let mut filter = json!({"type": "RequestRedirect"});
    filter["requestRedirect"] = redirect;
    filter
}

fn path_modifier(change: &PathChange, matcher: &Matcher) -> Option<Value> {
    match change {
        PathChange::None => None,
        PathChange::Whole(path) => Some(json!({"type": "ReplaceFullPath", "replaceFullPath": path})),
        PathChange::Prefix(prefix) => {
            let slash = if prefix.is_empty() || matcher.is_root() { "/" } else { "" };
            Some(json!({"type": "ReplacePrefixMatch", "replacePrefixMatch": format!("{prefix}{slash}")}))
        }
    }
}

/// The rules that answer one match: a canary's first, then the usual one.
fn serving(matching: &Value, rule: &Rule, location: &Location, answer: &Answer, extra: Option<&Value>) -> Vec<Value> {
    let Action::Serve(change) = &rule.action else {
        let root = PathChange::Whole(location.owner.settings.app_root.clone().unwrap_or_default());
        let redirect = redirect_filter(json!({"statusCode": 302, "path": path_modifier(&root, rule.matcher())}));
        return vec![
            json!({"matches": [matching], "filters": extra.into_iter().chain([&redirect]).collect::<Vec<_>>()}),
        ];
    };
    let mut filters: Vec<Value> = extra.into_iter().chain(&answer.filters).cloned().collect();
    let mut target = answer.redirect.clone().unwrap_or_else(|| json!({}));
    for (field, value) in
        [("path", path_modifier(change, rule.matcher())), ("hostname", answer.upstream_host.clone().map(Into::into))]
    {
        if let Some(value) = value {
            target[field] = value;
        }
    }
    if answer.redirect.is_some() {
        filters.push(redirect_filter(target));
    } else if target != json!({}) {
        filters.push(json!({"type": "URLRewrite", "urlRewrite": target}));
    }
    let mut usual = json!({"matches": [matching]});
    for (field, value) in
        [("filters", (!filters.is_empty()).then(|| filters.into())), ("timeouts", answer.timeouts.clone())]
    {
        if let Some(value) = value {
            usual[field] = value;
        }
    }
    let mut rules = match &answer.backend {
        Some(main) => with_backends(usual, main, answer.canary.as_ref(), location),
        None => vec![usual],
    };
    // Traefik drops a rule whose filter is missing or broken. This copy then takes its requests, and not a shorter path.
    if answer.has_stand_ins && !answer.needs_grpc_route {
        rules.push(json!({"matches": [matching]}));
    }
    rules
}

fn with_backends(mut usual: Value, main: &Backend, other: Option<&Backend>, location: &Location) -> Vec<Value> {
    usual["backendRefs"] = json!([main.reference]);
    let canary = location.canary.as_ref().and_then(|(member, _)| member.settings.canary.as_ref());
    let Some((canary, other)) = canary.zip(other) else { return vec![usual] };
    let by_header = |test: &HeaderTest| {
        let (mut rule, how) = (usual.clone(), if test.is_expression { "RegularExpression" } else { "Exact" });
        rule["matches"][0]["headers"] = json!([{"type": how, "name": test.header, "value": test.value}]);
        rule["backendRefs"] = json!([if test.is_for_canary { &other.reference } else { &main.reference }]);
        rule
    };
    let mut rules: Vec<Value> = canary.tests.iter().map(by_header).collect();
    let weighted = |(backend, weight): (&Backend, u32)| {
        let mut reference = backend.reference.clone();
        reference["weight"] = weight.into();
        reference
    };
    let shares = [(main, canary.total - canary.weight), (other, canary.weight)];
    usual["backendRefs"] = shares.into_iter().filter(|(_, weight)| *weight > 0).map(weighted).collect();
    rules.push(usual);
    rules
}

/// As many routes as these rules and the site's listeners need.
fn split(site: &Site, role: Role, layer: Layer, groups: &[Vec<Value>], has_https: bool, class: &Class) -> Vec<Route> {
    let secure = site.secure.iter().filter(|_| has_https);
    let (purpose, parents): (_, Vec<Listener>) = match role {
        Role::Plain => (if has_https { "upgrade" } else { "open" }, site.plain.iter().cloned().collect()),
        Role::Secure => ("open", secure.cloned().collect()),
        Role::Closed | Role::Policy => ("closed", site.plain.iter().chain(secure).cloned().collect()),
    };
    let (kind, purpose) = match layer {
        Layer::Paths => (kinds::http_route(), purpose.to_owned()),
        Layer::Expressions => (kinds::http_route(), format!("{purpose} expressions")),
        Layer::Grpc => (kinds::grpc_route(), purpose.to_owned()),
    };
    // A rule's place in its route adds to its priority on Traefik, which must not lift a wide host over a narrow one.
    let is_alone = is_wide(&site.host) && layer == Layer::Paths;
    let mut lists: Vec<Vec<&Value>> = Vec::new();
    for group in groups {
        match lists.last_mut().filter(|list| !is_alone && list.len() + group.len() <= MAX_RULES) {
            Some(list) => list.extend(group),
            None => lists.push(group.iter().collect()),
        }
    }
    let is_optional = layer == Layer::Expressions && !site.server.is_regex && !site.server.has_restrictions();
    let parts = parents.chunks(MAX_PARENTS).flat_map(|parents| lists.iter().map(move |rules| (parents, rules)));
    let route = |(number, (parents, rules)): (usize, (&[Listener], _))| Route {
        kind: kind.clone(),
        object: route(&site.host, &purpose, number, parents, &json!(rules), class),
        role,
        parents: parents.into(),
        is_optional,
    };
    parts.enumerate().map(route).collect()
}

fn route(host: &str, purpose: &str, number: usize, parents: &[Listener], rules: &Value, class: &Class) -> Value {
    let parents: Vec<Value> = parents.iter().map(|parent| parent.reference(class.cx.config())).collect();
    let mut spec = json!({"parentRefs": parents, "rules": rules});
    if !host.is_empty() {
        spec["hostnames"] = json!([host]);
    }
    json!({"metadata": {"name": names::child(class.cx.name(), host, purpose, number)}, "spec": spec})
}

fn passthrough(site: &Site, class: &Class, report: &mut Report) -> Result<Option<Route>> {
    let root = site.server.root().filter(|root| matches!(site.https, Https::Passthrough) && class.is_own(&root.owner));
    let Some(service) = root.and_then(|root| root.service.as_ref()) else { return Ok(None) };
    let reference = match backend::find(service, None, class, report)? {
        Found::Usable(backend) => backend.reference,
        Found::Missing => return Ok(None),
        Found::Closed(why) => {
            report.close(why);
            return Ok(None);
        }
    };
    let parents: Vec<Listener> = site.secure.iter().cloned().collect();
    let object = route(&site.host, "passthrough", 0, &parents, &json!([{"backendRefs": [reference]}]), class);
    Ok(Some(Route { kind: kinds::tls_route(), object, role: Role::Secure, parents, is_optional: false }))
}

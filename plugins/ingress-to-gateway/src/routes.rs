//! The routes of one host of an Ingress.

use std::collections::BTreeSet;

use oarlock_sdk::prelude::*;
use serde_json::{Value, json};

use crate::gateways::Gateways;
use crate::ingress::{Ingress, PathType};
use crate::names::{self, HTTP_LISTENER};
use crate::nginx::{Canary, Settings, full_path};
use crate::rules::{self, Matcher};
use crate::site::{Path, Site, canaries};
use crate::{Config, LOST};

const MOST_RULES: usize = 16;
const MOST_PARENTS: usize = 32;
const CHALLENGES: &str = "/.well-known/acme-challenge/";

#[derive(Default)]
pub struct Routes {
    pub closed: Vec<Value>,
    pub open: Vec<Value>,
}

/// With no `settings`, every path is closed.
pub fn add(
    routes: &mut Routes,
    ingress: &Ingress,
    site: &Site,
    settings: Option<&Settings>,
    gateways: &Gateways,
    cx: &Context<Config>,
) -> Result<()> {
    let (mut open, mut closed, mut wider, mut served) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for Path { entry, matcher, is_closed } in &site.paths {
        if let Some(settings) = settings.filter(|_| !is_closed) {
            let canary = canaries(site, entry)
                .next()
                .and_then(|(other, theirs)| Some((Canary::of(other).ok()?, theirs.backend)));
            open.extend(rules::serving(
                entry,
                matcher,
                settings,
                canary.as_ref().map(|(canary, backend)| (canary, *backend)),
                cx,
            )?);
            served.push(matcher.clone());
        } else if matches!(matcher, Matcher::Expression(..)) {
            wider.push(matcher.rule());
        } else {
            closed.push(matcher.rule());
            // To nginx, such a path also begins `/admin.php`.
            let is_text = entry.path_type == PathType::ImplementationSpecific && !entry.path.ends_with('/');
            wider.extend(Matcher::literal(entry.path, ".*").filter(|_| is_text).map(|matcher| matcher.rule()));
        }
    }
    if let Some(root) =
        settings.and_then(|settings| settings.app_root.as_ref()).filter(|root| !open.is_empty() && *root != "/")
    {
        let matcher = Matcher::Exact("/".into());
        open.retain(|rule| rule["matches"][0]["path"] != matcher.rule()["matches"][0]["path"]);
        open.insert(0, matcher.redirecting(&json!({"path": full_path(root), "statusCode": 302})));
        served.push(matcher);
    }

    let host = site.host;
    let on_each = |numbers: Vec<usize>, listener| {
        numbers.into_iter().map(|number| gateways.parent(number, listener)).collect::<Vec<_>>()
    };
    let split = |purpose: &str, parents: &[Value], rules: &[Value]| split(cx.name(), host, purpose, parents, rules);
    let (plain, secure) =
        (on_each(gateways.serving(host), Some(HTTP_LISTENER)), secure_parents(ingress, host, gateways));
    let both = [plain.clone(), secure.clone()].concat();
    // A host is closed on every Gateway, because a wildcard's routes are on all. Expressions have a route of their own,
    // so that a Gateway which refuses them still closes the rest.
    let everywhere =
        if host.is_empty() || host.starts_with('*') { both.clone() } else { on_each(gateways.all(), None) };
    routes.closed.extend(split("closed", &everywhere, &closed));
    routes.closed.extend(split("closed expressions", &everywhere, &wider));

    let covers = |own: &str| {
        own == host || own.strip_prefix('*').is_some_and(|end| host.find('.').is_some_and(|dot| host[dot..] == *end))
    };
    let is_certified = ingress.certificates().iter().any(|(own, secret)| covers(own) && names::is_object(secret));
    if !is_certified && settings.is_some_and(|settings| settings.forces_ssl) && !host.is_empty() {
        cx.warning(
            LOST,
            &format!("nginx.ingress.kubernetes.io/force-ssl-redirect: spec.tls has no certificate for {host}"),
        );
    }
    if !is_certified || !settings.is_some_and(|settings| settings.ssl_redirect) {
        routes.open.extend(split("open", &both, &open));
        return Ok(());
    }
    let upgrade = match cx.config().gateway.https_port {
        443 => json!({"scheme": "https", "statusCode": 301}),
        port => json!({"scheme": "https", "statusCode": 301, "port": port}),
    };
    // A certificate's first challenge comes before there is HTTPS to redirect it to.
    let is_challenge =
        |rule: &Value| rule["matches"][0]["path"]["value"].as_str().is_some_and(|path| path.contains(CHALLENGES));
    let upgrades = served.iter().map(|matcher| matcher.redirecting(&upgrade)).filter(|rule| !is_challenge(rule));
    let over_http: Vec<Value> = upgrades.chain(open.iter().filter(|rule| is_challenge(rule)).cloned()).collect();
    routes.open.extend(split("open", &secure, &open));
    routes.open.extend(split("upgrade", &plain, &over_http));
    Ok(())
}

/// The HTTPS listeners for a host. A wildcard's or any host's routes stay off those of other Ingresses' hosts, where some
/// Gateways would rank them with that host's own.
fn secure_parents(ingress: &Ingress, host: &str, gateways: &Gateways) -> Vec<Value> {
    let is_within = |own: &str| host.is_empty() || host.strip_prefix('*').is_some_and(|end| own.ends_with(end));
    let is_ruled = |own: &str| ingress.entries().iter().any(|entry| entry.host == own);
    let within = ingress.certificates().into_iter().map(|(own, _)| own).filter(|own| is_within(own) && !is_ruled(own));
    let homes: BTreeSet<_> = within.chain([host]).map(|host| gateways.home(host)).collect();
    homes
        .into_iter()
        .filter_map(|(number, listening)| Some(gateways.parent(number, Some(&names::listener(&listening?)))))
        .collect()
}

/// As many routes as these lists need.
fn split(ingress: &str, host: &str, purpose: &str, parents: &[Value], rules: &[Value]) -> Vec<Value> {
    let parts =
        parents.chunks(MOST_PARENTS).flat_map(|parents| rules.chunks(MOST_RULES).map(move |rules| (parents, rules)));
    let route = |(number, (parents, rules))| {
        let mut spec = json!({"parentRefs": parents, "rules": rules});
        if !host.is_empty() {
            spec["hostnames"] = json!([host]);
        }
        json!({"metadata": {"name": names::child(ingress, host, purpose, number)}, "spec": spec})
    };
    parts.enumerate().map(route).collect()
}

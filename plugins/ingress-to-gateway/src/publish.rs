//! One Ingress's routes, reference grants and status.

use std::collections::BTreeSet;

use oarlock_sdk::prelude::*;
use serde_json::{Value, json};

use crate::gateways::Gateways;
use crate::ingress::{Entry, Ingress, PathType};
use crate::names::{self, HTTP_LISTENER};
use crate::nginx::{self, Canary, Settings, full_path};
use crate::rules::{self, Matcher};
use crate::{Config, GROUP, HOST_INDEX, ROUTES, grant_kind, route_kind};

const LOST: &str = "NotCarriedOver";
const MOST_RULES: usize = 16;
const MOST_PARENTS: usize = 32;
const MOST_GRANTED: usize = 16;

/// One host of the Ingress.
struct Site<'a> {
    host: &'a str,
    paths: Vec<Path<'a>>,
    /// The class's other Ingresses for that host in this namespace, oldest first.
    siblings: Vec<Ingress>,
}

struct Path<'a> {
    entry: Entry<'a>,
    matcher: Matcher,
    /// It answers with an error, because serving it could get round a restriction.
    is_closed: bool,
}

pub fn reconcile(ingress: &Ingress, cx: &Context<Config>) -> Result<Outcome> {
    let (gateways, restrictions) = (Gateways::read(cx)?, nginx::restrictions(ingress));
    let sites = sites(ingress, !restrictions.is_empty(), cx)?;
    for name in &restrictions {
        cx.warning(
            "NotPublished",
            &format!("{name} restricts access, which a route can't, so this Ingress's paths are not served"),
        );
    }
    if nginx::is_canary(ingress) && restrictions.is_empty() {
        check_canary(ingress, &sites, cx)?;
    } else if !nginx::is_canary(ingress) {
        // A mistake changes nothing, unless that would leave a path open that must close.
        let must_close = sites.iter().flat_map(|site| &site.paths).any(|path| path.is_closed);
        let settings = match Settings::of(ingress) {
            Err(mistake) if !must_close => return Err(mistake),
            settings => settings.inspect_err(|mistake| cx.warning("MalformedAnnotation", &mistake.to_string())).ok(),
        };
        if !must_close {
            check_canaries(&sites, cx)?;
        }
        for loss in settings.iter().filter(|_| restrictions.is_empty()).flat_map(|settings| &settings.losses) {
            cx.warning(LOST, loss);
        }
        grant_certificates(ingress, cx)?;
        for site in &sites {
            publish(ingress, site, settings.as_ref(), &gateways, cx)?;
        }
    }

    let homes: BTreeSet<usize> =
        sites.iter().filter(|_| restrictions.is_empty()).map(|site| gateways.home(site.host).0).collect();
    let mut addresses: Vec<Value> = homes.into_iter().flat_map(|number| gateways.addresses(number)).collect();
    addresses.dedup();
    // An empty list would wipe the address that another class has just written.
    cx.apply_status(&if addresses.is_empty() { json!({}) } else { json!({"loadBalancer": {"ingress": addresses}}) })?;
    Ok(Outcome::Done)
}

fn sites<'a>(ingress: &'a Ingress, is_restricted: bool, cx: &Context<Config>) -> Result<Vec<Site<'a>>> {
    let entries = ingress.entries();
    let mut sites = Vec::new();
    for host in entries.iter().map(|entry| entry.host).collect::<BTreeSet<_>>() {
        let class = cx.objects::<Ingress>().taken_by(ROUTES);
        let mut siblings = if host.is_empty() { class.list()? } else { class.by_index(HOST_INDEX, host).list()? };
        siblings.retain(|other| other.name() != ingress.name());
        siblings.sort_by(|a, b| a.seniority().cmp(&b.seniority()));
        let mut paths = Vec::new();
        for entry in entries.iter().copied().filter(|entry| entry.host == host) {
            let is_ruled = |other: &Ingress| {
                !nginx::is_canary(other) && other.entries().iter().any(|it| !it.is_default && it.is_same_place(&entry))
            };
            // Closing every other host would break other Ingresses.
            let is_too_wide = is_restricted && host.is_empty() && ingress.has_rules();
            if entry.is_default && (is_too_wide || siblings.iter().any(is_ruled)) {
                continue;
            }
            let Some(matcher) = Matcher::of(ingress, &entry) else {
                cx.warning(
                    LOST,
                    &format!("the path {:.200} is no regular expression that a Gateway can be given", entry.path),
                );
                continue;
            };
            let guard = siblings.iter().find(|other| !is_restricted && guards(other, &entry, &matcher));
            if let Some(other) = guard {
                let note = format!(
                    "the path {} is not served: it could take the requests that the Ingress {} restricts",
                    entry.path,
                    other.name()
                );
                cx.warning("NotPublished", &note);
            }
            paths.push(Path { entry, matcher, is_closed: is_restricted || guard.is_some() });
        }
        sites.push(Site { host, paths, siblings });
    }
    Ok(sites)
}

/// Whether `other` restricts a path to the same Service, and its closed route would not surely win over this one.
fn guards(other: &Ingress, entry: &Entry, matcher: &Matcher) -> bool {
    let overlaps = |theirs: &Entry| {
        let is_beside = theirs.host == entry.host && theirs.service_name() == entry.service_name();
        let is_published = !theirs.is_default || !theirs.host.is_empty() || !other.has_rules();
        is_beside && is_published && Matcher::of(other, theirs).is_none_or(|theirs| theirs.may_tie_with(matcher))
    };
    !nginx::is_canary(other) && !nginx::restrictions(other).is_empty() && other.entries().iter().any(overlaps)
}

fn canaries<'a>(site: &'a Site, entry: &'a Entry) -> impl Iterator<Item = (&'a Ingress, Entry<'a>)> {
    let open = site.siblings.iter().filter(|other| nginx::is_canary(other) && nginx::restrictions(other).is_empty());
    open.filter_map(|other| Some((other, other.entries().into_iter().find(|theirs| theirs.is_same_place(entry))?)))
}

/// A canary has no routes. Those of the Ingress that it shares a path with send it its part.
fn check_canary(ingress: &Ingress, sites: &[Site], cx: &Context<Config>) -> Result<()> {
    Canary::of(ingress)?;
    Canary::losses(ingress).inspect(|loss| cx.warning(LOST, loss));
    for (site, Path { entry, .. }) in sites.iter().flat_map(|site| site.paths.iter().map(move |path| (site, path))) {
        let is_main = |other: &Ingress| {
            !nginx::is_canary(other) && other.entries().iter().any(|theirs| theirs.is_same_place(entry))
        };
        if !site.siblings.iter().any(is_main) {
            cx.warning(
                LOST,
                &format!("canary: no other Ingress of this class and namespace has {}{}", entry.host, entry.path),
            );
        } else if canaries(site, entry).any(|(other, _)| other.seniority() < ingress.seniority()) {
            cx.warning(
                LOST,
                &format!("canary: {}{} has an older one, and a path can have only one", entry.host, entry.path),
            );
        }
    }
    Ok(())
}

/// Keeps the routes as they are while a canary's annotations are malformed. With none yet, it is left out instead.
fn check_canaries(sites: &[Site], cx: &Context<Config>) -> Result<()> {
    let mut all =
        sites.iter().flat_map(|site| site.paths.iter().filter_map(move |path| canaries(site, &path.entry).next()));
    let Some((spoiled, _)) = all.find(|(canary, _)| Canary::of(canary).is_err()) else { return Ok(()) };
    if cx.objects_of::<Value>(route_kind()).owned_by(cx.uid().unwrap_or_default()).list()?.is_empty() {
        return Ok(());
    }
    Err(Error::stalled(format!(
        "the routes stay as they are until the annotations of the canary {} are mended",
        spoiled.name()
    )))
}

fn grant_certificates(ingress: &Ingress, cx: &Context<Config>) -> Result<()> {
    let namespace = &cx.config().gateway.namespace;
    let (secrets, unusable): (BTreeSet<&str>, BTreeSet<&str>) =
        ingress.certificates().into_iter().map(|(_, secret)| secret).partition(|it| names::is_host(it));
    if !unusable.is_empty() {
        cx.warning(
            LOST,
            "spec.tls: an entry names no Secret of this namespace, and a Gateway has no default certificate",
        );
    }
    let targets: Vec<Value> = secrets
        .iter()
        .filter(|_| namespace != cx.namespace())
        .map(|name| json!({"group": "", "kind": "Secret", "name": name}))
        .collect();
    for (number, to) in targets.chunks(MOST_GRANTED).enumerate() {
        cx.objects_of::<Value>(grant_kind()).apply_child(&json!({
            "metadata": {"name": names::child(cx.name(), "", "tls", number)},
            "spec": {"from": [{"group": GROUP, "kind": "Gateway", "namespace": namespace}], "to": to},
        }))?;
    }
    Ok(())
}

/// With no `settings`, every path is closed.
fn publish(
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

    let (host, numbers) = (site.host, gateways.serving(site.host));
    let parents = |listener| numbers.iter().map(|number| gateways.parent(*number, listener)).collect::<Vec<_>>();
    // Expressions have a route of their own, so that a Gateway which refuses them still closes the rest.
    route(host, "closed", &parents(None), &closed, cx)?;
    route(host, "closed expressions", &parents(None), &wider, cx)?;
    let covers = |own: &str| {
        own == host || own.strip_prefix('*').is_some_and(|end| host.find('.').is_some_and(|dot| host[dot..] == *end))
    };
    let own = ingress.certificates().into_iter().find(|(own, secret)| covers(own) && names::is_host(secret));
    let Some((certified, _)) = own.filter(|_| settings.is_some_and(|settings| settings.ssl_redirect)) else {
        if settings.is_some_and(|settings| settings.forces_ssl) && !host.is_empty() {
            cx.warning(
                LOST,
                &format!("nginx.ingress.kubernetes.io/force-ssl-redirect: spec.tls has no certificate for {host}"),
            );
        }
        return route(host, "open", &parents(None), &open, cx);
    };
    let (home, listening) = gateways.home(host);
    route(
        host,
        "open",
        &[gateways.parent(home, Some(&names::listener(listening.as_deref().unwrap_or(certified))))],
        &open,
        cx,
    )?;
    let upgrade = match cx.config().gateway.https_port {
        443 => json!({"scheme": "https", "statusCode": 301}),
        port => json!({"scheme": "https", "statusCode": 301, "port": port}),
    };
    let upgrades: Vec<Value> = served.iter().map(|matcher| matcher.redirecting(&upgrade)).collect();
    route(host, "upgrade", &parents(Some(HTTP_LISTENER)), &upgrades, cx)
}

/// As many routes as these lists need.
fn route(host: &str, purpose: &str, parents: &[Value], rules: &[Value], cx: &Context<Config>) -> Result<()> {
    let parts =
        parents.chunks(MOST_PARENTS).flat_map(|parents| rules.chunks(MOST_RULES).map(move |rules| (parents, rules)));
    for (number, (parents, rules)) in parts.enumerate() {
        let mut spec = json!({"parentRefs": parents, "rules": rules});
        if !host.is_empty() {
            spec["hostnames"] = json!([host]);
        }
        let name = names::child(cx.name(), host, purpose, number);
        cx.objects_of::<Value>(route_kind()).apply_child(&json!({"metadata": {"name": name}, "spec": spec}))?;
    }
    Ok(())
}

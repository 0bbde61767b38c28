//! Writes one Ingress's routes, reference grants and status.

use std::collections::BTreeSet;

use oarlock_sdk::prelude::*;
use serde_json::{Value, json};

use crate::gateways::Gateways;
use crate::ingress::Ingress;
use crate::nginx::{self, Canary, Settings};
use crate::routes::{self, Routes};
use crate::site::{Path, Site, canaries, sites};
use crate::{Config, GROUP, LOST, grant_kind, names, route_kind};

const MOST_GRANTED: usize = 16;

pub fn reconcile(ingress: &Ingress, cx: &Context<Config>) -> Result<Outcome> {
    let (gateways, restrictions) = (Gateways::read(cx)?, nginx::restrictions(ingress));
    if !restrictions.is_empty() {
        let names = restrictions.join(", ");
        cx.warning(
            "NotPublished",
            &format!("this Ingress is not served, because no route can restrict access as it does by {names}"),
        );
    }
    let sites = sites(ingress, !restrictions.is_empty(), cx)?;
    if !nginx::is_canary(ingress) {
        // The Gateway follows spec.tls whatever becomes of the routes, so the grants must too.
        let published = publish(ingress, &sites, &gateways, cx);
        grant_certificates(ingress, cx)?;
        published?;
    } else if restrictions.is_empty() {
        check_canary(ingress, &sites, cx)?;
    }

    // A canary has no routes, nor has an Ingress with no rules.
    cx.want_no_children()?;
    let homes: BTreeSet<usize> =
        sites.iter().filter(|_| restrictions.is_empty()).map(|site| gateways.home(site.host).0).collect();
    let mut addresses: Vec<Value> = homes.into_iter().flat_map(|number| gateways.addresses(number)).collect();
    addresses.dedup();
    // An empty list would wipe the address that another class has just written.
    cx.apply_status(&if addresses.is_empty() { json!({}) } else { json!({"loadBalancer": {"ingress": addresses}}) })?;
    Ok(Outcome::Done)
}

fn publish(ingress: &Ingress, sites: &[Site], gateways: &Gateways, cx: &Context<Config>) -> Result<()> {
    // A mistake changes nothing, unless that would leave a path open that must close.
    let must_close = sites.iter().flat_map(|site| &site.paths).any(|path| path.is_closed);
    let settings = match Settings::of(ingress) {
        Err(mistake) if !must_close => return Err(mistake),
        settings => settings.inspect_err(|mistake| cx.warning("MalformedAnnotation", &mistake.to_string())).ok(),
    };
    if !must_close {
        check_canaries(sites, cx)?;
    }
    for loss in
        settings.iter().filter(|_| nginx::restrictions(ingress).is_empty()).flat_map(|settings| &settings.losses)
    {
        cx.warning(LOST, loss);
    }
    let mut routes = Routes::default();
    for site in sites {
        routes::add(&mut routes, ingress, site, settings.as_ref(), gateways, cx)?;
    }

    // No failure holds up the next write. Nor does a path wait for pruning to close, which only a success brings.
    let objects = || cx.objects_of::<Value>(route_kind());
    let mut results: Vec<Result<()>> =
        routes.closed.iter().map(|route| objects().apply_child(route).map(drop)).collect();
    if must_close {
        for stored in objects().owned_by(cx.uid().unwrap_or_default()).list()? {
            let name = &stored["metadata"]["name"];
            if !routes.closed.iter().chain(&routes.open).any(|route| route["metadata"]["name"] == *name) {
                results.push(objects().delete(name.as_str().unwrap_or_default()).map(drop));
            }
        }
    }
    results.extend(routes.open.iter().map(|route| objects().apply_child(route).map(drop)));
    results.into_iter().collect()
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
        ingress.certificates().into_iter().map(|(_, secret)| secret).partition(|it| names::is_object(it));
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

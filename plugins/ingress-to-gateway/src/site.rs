//! An Ingress's paths by host, each judged beside the other Ingresses for that host.

use std::collections::BTreeSet;

use oarlock_sdk::prelude::*;

use crate::ingress::{Entry, Ingress};
use crate::rules::Matcher;
use crate::{Config, HOST_INDEX, LOST, ROUTES, nginx};

/// One host of the Ingress.
pub struct Site<'a> {
    pub host: &'a str,
    pub paths: Vec<Path<'a>>,
    /// The class's other Ingresses for that host in this namespace, oldest first.
    pub siblings: Vec<Ingress>,
}

pub struct Path<'a> {
    pub entry: Entry<'a>,
    pub matcher: Matcher,
    /// It answers with an error, because serving it could get round a restriction.
    pub is_closed: bool,
}

pub fn sites<'a>(ingress: &'a Ingress, is_restricted: bool, cx: &Context<Config>) -> Result<Vec<Site<'a>>> {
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
            let has_it = |other: &&Ingress| {
                other.seniority() < ingress.seniority() && is_ruled(other) && nginx::restrictions(other).is_empty()
            };
            if let Some(older) = siblings.iter().find(has_it).filter(|_| !is_restricted && !nginx::is_canary(ingress)) {
                cx.warning(
                    LOST,
                    &format!("the older Ingress {} has {host}{:.200}, and keeps it", older.name(), entry.path),
                );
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

/// The canaries for a path, oldest first, each with its own entry for it.
pub fn canaries<'a>(site: &'a Site, entry: &'a Entry) -> impl Iterator<Item = (&'a Ingress, Entry<'a>)> {
    let open = site.siblings.iter().filter(|other| nginx::is_canary(other) && nginx::restrictions(other).is_empty());
    open.filter_map(|other| Some((other, other.entries().into_iter().find(|theirs| theirs.is_same_place(entry))?)))
}

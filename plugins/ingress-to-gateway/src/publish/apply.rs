//! Writes an Ingress's routes, and acts on what the Gateway says of them.

use std::cmp::Reverse;

use oarlock_sdk::prelude::*;
use oarlock_sdk::{Kind, Reason};
use serde_json::Value;

use super::class::Class;
use super::report::Report;
use super::rollout::{self, Stored, Wait};
use super::routes::{self, Role, Route};
use super::site::Site;
use super::status::{self, Problem};
use crate::ingress::{is_wide, wider_hosts};
use crate::kinds::{self, if_served, items, text};
use crate::matching::Matcher;
use crate::names::{self, OUTRANKS_ANNOTATION};

/// The routes of all of an Ingress's sites.
#[derive(Default)]
pub struct Batch {
    sites: Vec<SiteRoutes>,
    /// The stored routes of the sites that wait, which stay as they are.
    held: Vec<Stored>,
    waits: Vec<Wait>,
}

struct SiteRoutes {
    host: String,
    routes: Vec<Route>,
    /// The digests of the wider hosts' rules that they outrank.
    outranked: Vec<String>,
}

impl Batch {
    pub fn add(&mut self, site: &Site, routes: Vec<Route>, class: &Class, report: &mut Report) -> Result<()> {
        let mut routes = close_refused(routes, class, report)?;
        let stored = if is_wide(&site.host) { Some(rollout::own(&site.host, class.cx)?) } else { None };
        if let Some(stored) = stored.filter(|stored| routes.iter().any(|route| rollout::is_new(route, stored)))
            && let Some(wait) = rollout::wait(&site.host, class)?
        {
            self.waits.push(wait);
            if stored.is_empty() || !(site.server.has_restrictions() || report.is_closed()) {
                self.held.extend(stored);
                return Ok(());
            }
            // The stored routes may serve what must now be protected, and that can't wait.
            let close = |route: Route| {
                let is_new_and_open = route.role > Role::Closed && rollout::is_new(&route, &stored);
                if is_new_and_open { closed_copy(&route, class) } else { Some(route) }
            };
            routes = routes.into_iter().filter_map(close).collect();
        }
        let mut outranked = Vec::new();
        for wider in wider_hosts(&site.host) {
            outranked.extend(class.digest(&wider)?);
        }
        routes.sort_by_key(|route| route.role);
        self.sites.push(SiteRoutes { host: site.host.clone(), routes, outranked });
        Ok(())
    }

    /// Held routes still need their policies, so the host must prune nothing.
    pub fn is_holding(&self) -> bool {
        !self.held.is_empty()
    }

    pub fn waits(&self) -> &[Wait] {
        &self.waits
    }

    /// Whether writing it makes other routes of this Ingress due, for which no change would run the key again.
    pub fn has_next_step(&self, class: &Class) -> bool {
        let is_dropped = |(host, matcher): &(String, Matcher)| {
            let sites = self.sites.iter().filter(|site| site.host == *host);
            !sites.flat_map(|site| &site.routes).any(|route| rollout::has_match(route, matcher))
        };
        self.waits.contains(&Wait::Own) || (self.waits.is_empty() && class.own_departing().iter().any(is_dropped))
    }

    /// No failure holds up the next write.
    pub fn write(&mut self, class: &Class, report: &mut Report) -> Result<()> {
        let (mut result, mut kept) = (Ok(()), Vec::new());
        // A host has more wider hosts than any of those has.
        self.sites.sort_by_cached_key(|site| Reverse(wider_hosts(&site.host).len()));
        for SiteRoutes { routes, outranked, .. } in std::mem::take(&mut self.sites) {
            let last = routes.iter().rposition(|route| route.role != Role::Policy && route.kind != kinds::tls_route());
            let mut has_gap = false;
            for (place, mut route) in routes.into_iter().enumerate() {
                if Some(place) == last && !has_gap && !outranked.is_empty() {
                    route.object["metadata"]["annotations"][OUTRANKS_ANNOTATION] = outranked.join(",").into();
                }
                let (written, route) = match write(&route, class) {
                    Err(error) if error.reason() == Some(Reason::Invalid) => {
                        report.close(format!(
                            "the API server refuses its {}: {:.500}",
                            route.kind.kind,
                            error.to_string()
                        ));
                        // It is tried again, because the CRD may be about to be upgraded.
                        result = result.and(Err(error));
                        let Some(copy) = closed_copy(&route, class) else {
                            has_gap = true;
                            continue;
                        };
                        (write(&copy, class), copy)
                    }
                    written => (written, route),
                };
                has_gap |= written.is_err();
                result = result.and(written);
                kept.push((route.kind, name(&route.object).to_owned()));
            }
        }
        kept.extend(self.held.iter().map(|route| (route.kind.clone(), route.name.clone())));
        // Nor does a path wait for pruning to close, which only a success with no held routes brings.
        if report.is_closed() || (self.is_holding() && result.is_ok()) {
            result = result.and(delete_others(&kept, class));
        }
        result
    }
}

/// Requests must not fall through to a shorter path. A refused route stays, to show when the Gateway takes it after all.
fn close_refused(routes: Vec<Route>, class: &Class, report: &mut Report) -> Result<Vec<Route>> {
    let mut refused = Vec::new();
    for route in &routes {
        let problems = status::problems(route, class)?;
        refused.push(problems.iter().any(|problem| matches!(problem, Problem::Refused(_))));
        for problem in problems {
            problem.report(report);
        }
    }
    if !refused.contains(&true) {
        return Ok(routes);
    }
    let replace = |(route, is_refused): (Route, bool)| {
        let copy = closed_copy(&route, class);
        Some(route).filter(|route| is_refused || route.role <= Role::Closed).into_iter().chain(copy)
    };
    Ok(routes.into_iter().zip(refused).flat_map(replace).collect())
}

fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

fn write(route: &Route, class: &Class) -> Result<()> {
    class.cx.objects_of::<serde::de::IgnoredAny>(route.kind.clone()).apply_child(&route.object).map(drop)
}

fn delete_others(kept: &[(Kind, String)], class: &Class) -> Result<()> {
    for kind in [kinds::http_route(), kinds::grpc_route(), kinds::tls_route()] {
        let objects = || class.cx.objects_of::<Value>(kind.clone());
        let stored = if_served(objects().owned_by(class.cx.uid().unwrap_or_default()).fields([]).list())?;
        for stale in stored.iter().flatten().filter(|it| !kept.contains(&(kind.clone(), name(it).into()))) {
            objects().delete(name(stale))?;
        }
    }
    Ok(())
}

/// An open HTTPRoute's matches, closed.
fn closed_copy(route: &Route, class: &Class) -> Option<Route> {
    if route.role <= Role::Closed || route.kind != kinds::http_route() {
        return None;
    }
    let mut object = route.object.clone();
    object["metadata"]["name"] = names::child(class.cx.name(), name(&route.object), "refused", 0).into();
    let mut rules: Vec<Value> = items(&object["spec"]["rules"])
        .iter()
        .map(|rule| serde_json::json!({"path": rule["matches"][0]["path"]}))
        .collect();
    rules.dedup();
    object["spec"]["rules"] = rules.iter().map(routes::closed).collect();
    Some(Route {
        kind: route.kind.clone(),
        object,
        role: Role::Closed,
        parents: route.parents.clone(),
        is_optional: true,
    })
}

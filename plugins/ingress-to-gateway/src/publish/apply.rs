//! Writes an Ingress's routes, and acts on what the Gateway says of them.

use oarlock_sdk::Reason;
use oarlock_sdk::prelude::*;
use serde_json::Value;

use super::class::Class;
use super::report::Report;
use super::routes::{self, Role, Route};
use super::status::{self, Problem};
use crate::kinds::{self, if_served, items, text};
use crate::names;

pub fn routes(mut routes: Vec<Route>, class: &Class, report: &mut Report) -> Result<()> {
    let mut refused = Vec::new();
    for route in &routes {
        let problems = status::problems(route, class)?;
        refused.push(problems.iter().any(|problem| matches!(problem, Problem::Refused(_))));
        problems.into_iter().for_each(|problem| problem.report(report));
    }
    // Requests must not fall through to a shorter path. A refused route stays, to show when the Gateway takes it after all.
    if refused.contains(&true) {
        let replace = |(route, is_refused): (Route, bool)| {
            let copy = closed_copy(&route, class);
            Some(route).filter(|route| is_refused || route.role <= Role::Closed).into_iter().chain(copy)
        };
        routes = routes.into_iter().zip(refused).flat_map(replace).collect();
    }
    routes.sort_by_key(|route| route.role);

    // No failure holds up the next write.
    let (mut result, mut kept) = (Ok(()), Vec::new());
    for route in routes {
        let written = match write(&route, class) {
            Err(error) if error.reason() == Some(Reason::Invalid) => {
                report.close(format!("the API server refuses its {}: {:.500}", route.kind.kind, error.to_string()));
                // It is tried again, because the CRD may be about to be upgraded.
                result = result.and(Err(error));
                let Some(copy) = closed_copy(&route, class) else { continue };
                (write(&copy, class), copy)
            }
            written => (written, route),
        };
        result = result.and(written.0);
        kept.push(written.1);
    }
    // Nor does a path wait for pruning to close, which only a success brings.
    if report.is_closed() {
        result = result.and(delete_others(&kept, class));
    }
    result
}

fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

fn write(route: &Route, class: &Class) -> Result<()> {
    class.cx.objects_of::<serde::de::IgnoredAny>(route.kind.clone()).apply_child(&route.object).map(drop)
}

fn delete_others(kept: &[Route], class: &Class) -> Result<()> {
    for kind in [kinds::http_route(), kinds::grpc_route(), kinds::tls_route()] {
        let objects = || class.cx.objects_of::<Value>(kind.clone());
        let stored = if_served(objects().owned_by(class.cx.uid().unwrap_or_default()).fields([]).list())?;
        for stale in stored
            .iter()
            .flatten()
            .filter(|it| !kept.iter().any(|route| route.kind == kind && name(&route.object) == name(it)))
        {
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

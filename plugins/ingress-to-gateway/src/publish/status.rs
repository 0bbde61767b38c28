//! What the Gateway says of a stored route.

use oarlock_sdk::prelude::*;
use serde_json::Value;

use super::class::Class;
use super::report::Report;
use super::routes::{Role, Route};
use crate::kinds::{items, text};

/// The reasons for which a Gateway does not attach a route that is sound in itself.
const PARENT_REASONS: [&str; 4] =
    ["NoMatchingParent", "NotAllowedByListeners", "NoMatchingListenerHostname", "Pending"];

pub enum Problem {
    /// The Gateway refuses rules that must hold, so their requests would fall through to a shorter path.
    Refused(String),
    /// The Gateway refuses the route's listener.
    Unattached(String),
    /// The route's requests get an error.
    Failing(String),
    Harmless(String),
}

impl Problem {
    pub fn report(self, report: &mut Report) {
        match self {
            // A listener that waits for its Secret is refused until that comes.
            Self::Unattached(_) if report.is_waiting => {}
            Self::Refused(why) | Self::Unattached(why) | Self::Failing(why) => report.close(why),
            Self::Harmless(how) => report.change(how),
        }
    }
}

pub fn problems(route: &Route, class: &Class) -> Result<Vec<Problem>> {
    let name = text(&route.object["metadata"]["name"]);
    let stored = class.cx.objects_of::<Value>(route.kind.clone()).get(name)?.unwrap_or_default();
    // What it said of an earlier spec is no longer of interest.
    if !has_all(&stored["spec"], &route.object["spec"]) {
        return Ok(Vec::new());
    }
    let status = &stored["status"];
    let conditions = items(&status["parents"])
        .iter()
        .chain(items(&status["ancestors"]))
        .flat_map(|parent| items(&parent["conditions"]));
    let mut problems = Vec::new();
    for condition in conditions.filter(|condition| condition["observedGeneration"] == stored["metadata"]["generation"])
    {
        let (kind, reason) = (&route.kind.kind, text(&condition["reason"]));
        let note =
            format!("the Gateway says of the {kind} {}: {reason:.100} {:.300}", name, text(&condition["message"]));
        problems.push(match (text(&condition["type"]), text(&condition["status"])) {
            // Unless the listener is refused, the Gateway has yet to see it.
            ("Accepted", "False") if PARENT_REASONS.contains(&reason) => {
                for parent in &route.parents {
                    problems.extend(parent.refusal(class.cx)?.map(Problem::Unattached));
                }
                continue;
            }
            // Of two equal policies for one Service, the older holds.
            ("Accepted", "False") if route.role == Role::Policy && reason == "Conflicted" => Problem::Harmless(note),
            ("Accepted", "False") | ("PartiallyInvalid", "True") => match route.role {
                _ if route.is_optional => Problem::Harmless(note),
                Role::Policy => Problem::Failing(note),
                _ => Problem::Refused(note),
            },
            ("ResolvedRefs", "False") if route.role == Role::Closed => continue,
            // nginx answers with an error too until the Service is there.
            ("ResolvedRefs", "False") if reason == "BackendNotFound" => Problem::Harmless(note),
            ("ResolvedRefs", "False") => Problem::Failing(note),
            _ => continue,
        });
    }
    Ok(problems)
}

/// Whether `stored` is `wanted`, but for fields that the server has added.
fn has_all(stored: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Object(fields) => fields.iter().all(|(name, value)| has_all(&stored[name], value)),
        Value::Array(all) => {
            all.len() == items(stored).len() && items(stored).iter().zip(all).all(|(a, b)| has_all(a, b))
        }
        _ => stored == wanted,
    }
}

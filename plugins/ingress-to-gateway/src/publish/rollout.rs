//! The order in which a wide host's rules and the rules that outrank them reach the Gateway.
//!
//! A wide host's route also matches the requests of narrower hosts, whose Ingresses each write their own routes. So:
//!
//! - An Ingress outranks both the wider rules that are wanted and those that are still stored.
//! - The last route that it writes for a host names, by their digests, the wanted rules that its routes outrank.
//! - A wide host gets a new match only when every narrower host's routes name its digest.

use std::collections::{BTreeMap, BTreeSet};

use oarlock_sdk::Kind;
use oarlock_sdk::prelude::*;
use serde::Deserialize;
use serde_json::Value;

use super::class::Class;
use super::routes::{Role, Route};
use crate::config::Config;
use crate::ingress::{Ingress, wider_hosts};
use crate::kinds::{self, if_served, items, text};
use crate::matching::Matcher;
use crate::names::{self, CLOSED_BACKEND, OUTRANKS_ANNOTATION};

pub const HOSTNAME_INDEX: &str = "spec.hostnames";
/// Every child of a plugin has this label.
const STAMP_LABEL: &str = "oarlock.dev/unit";
const OWNER_FIELD: &str = "metadata.ownerReferences.name";

/// One of the class's routes, as it is stored.
pub struct Stored {
    pub kind: Kind,
    pub name: String,
    pub is_own: bool,
    rules: Vec<Value>,
}

/// Whose routes a wide host's new match waits for.
#[derive(Clone, Copy, PartialEq)]
pub enum Wait {
    /// Only those that this reconcile writes, which do not run it again.
    Own,
    Others,
}

/// All of a class's routes are read into these, which take far less memory than JSON values.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Summary {
    metadata: Metadata,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    owner_references: Vec<Owner>,
    annotations: Annotations,
}

#[derive(Deserialize)]
struct Owner {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Annotations {
    #[serde(rename = "ingress-to-gateway.oarlock.dev/outranks")]
    outranks: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    hostnames: Vec<String>,
}

impl Stored {
    pub fn matchers(&self) -> impl Iterator<Item = Matcher> {
        matches(&self.rules).filter_map(|matching| {
            let value = text(&matching["path"]["value"]).into();
            match matching["path"]["type"].as_str()? {
                "Exact" => Some(Matcher::Exact(value)),
                "PathPrefix" => Some(Matcher::Prefix(value)),
                _ => Some(Matcher::Expression(value)),
            }
        })
    }
}

fn matches<'a>(rules: impl IntoIterator<Item = &'a Value>) -> impl Iterator<Item = &'a Value> {
    rules.into_iter().flat_map(|rule| items(&rule["matches"]))
}

/// The class's routes of this kind for a wide host.
pub fn stored(kind: &Kind, host: &str, cx: &Context<Config>) -> Result<Vec<Stored>> {
    let fields = [
        OWNER_FIELD,
        "spec.parentRefs.name",
        "spec.parentRefs.namespace",
        "spec.rules.backendRefs.name",
        "spec.rules.matches.path",
        "spec.rules.matches.method",
    ];
    let all = cx.objects_of::<Value>(kind.clone()).in_all_namespaces().matching(STAMP_LABEL).fields(fields);
    let all = if host.is_empty() { all.lacking(HOSTNAME_INDEX) } else { all.by_index(HOSTNAME_INDEX, host) };
    let first = names::first_gateway(cx.class().unwrap_or_default(), None);
    let is_of_class = |parent: &Value| {
        parent["namespace"] == cx.config().gateway.namespace && text(&parent["name"]).split("--").next() == Some(&first)
    };
    let mut stored = Vec::new();
    for route in if_served(all.list())?.unwrap_or_default() {
        let metadata = &route["metadata"];
        let is_own = metadata["namespace"] == cx.namespace() && metadata["ownerReferences"][0]["name"] == cx.name();
        if is_own || items(&route["spec"]["parentRefs"]).iter().any(is_of_class) {
            let (name, rules) = (text(&metadata["name"]).into(), items(&route["spec"]["rules"]).to_vec());
            stored.push(Stored { kind: kind.clone(), name, is_own, rules });
        }
    }
    Ok(stored)
}

/// This Ingress's routes for a wide host.
pub fn own(host: &str, cx: &Context<Config>) -> Result<Vec<Stored>> {
    let mut all = stored(&kinds::http_route(), host, cx)?;
    all.extend(stored(&kinds::grpc_route(), host, cx)?);
    all.retain(|route| route.is_own);
    Ok(all)
}

/// Whether the route has a match that none of the stored ones has, or opens one that is stored closed.
pub fn is_new(route: &Route, stored: &[Stored]) -> bool {
    let counts = |rule: &&Value| route.role == Role::Closed || rule["backendRefs"][0]["name"] != CLOSED_BACKEND;
    let is_stored = |wanted: &Value| {
        let mut all = matches(stored.iter().flat_map(|route| &route.rules).filter(counts));
        all.any(|it| it["path"] == wanted["path"] && it["method"] == wanted["method"])
    };
    !matches(items(&route.object["spec"]["rules"])).all(is_stored)
}

pub fn has_match(route: &Route, matcher: &Matcher) -> bool {
    matches(items(&route.object["spec"]["rules"])).any(|it| it["path"]["value"] == matcher.text())
}

/// None if the routes of every narrower host outrank the rules that this wide host is to have.
pub fn wait(host: &str, class: &Class) -> Result<Option<Wait>> {
    let (cx, Some(digest)) = (class.cx, class.digest(host)?) else { return Ok(None) };
    let annotation = format!("metadata.annotations[{OUTRANKS_ANNOTATION}]");
    let mut is_ready: BTreeMap<(String, String), bool> = BTreeMap::new();
    for kind in [kinds::http_route(), kinds::grpc_route()] {
        let all = cx.objects_of::<Summary>(kind).in_all_namespaces().matching(STAMP_LABEL);
        let all = if_served(all.fields([OWNER_FIELD, HOSTNAME_INDEX, &annotation]).list())?;
        for Summary { metadata, mut spec } in all.into_iter().flatten() {
            let narrower = spec.hostnames.pop().filter(|other| wider_hosts(other).iter().any(|wider| wider == host));
            if let Some((narrower, owner)) = narrower.zip(metadata.owner_references.first()) {
                *is_ready.entry((format!("{}/{}", metadata.namespace, owner.name), narrower)).or_default() |=
                    metadata.annotations.outranks.split(',').any(|named| named == digest);
            }
        }
    }
    let late: BTreeSet<String> =
        is_ready.into_iter().filter(|(_, is_ready)| !is_ready).map(|((id, _), _)| id).collect();
    if late.is_empty() {
        return Ok(None);
    }
    // Routes whose Ingress is not of this class will never name the digest.
    let members = cx.objects::<Ingress>().in_all_namespaces().taken_by(crate::ROUTES).fields([]).list()?;
    let late: Vec<String> = members.iter().map(Ingress::id).filter(|id| late.contains(id)).collect();
    Ok((!late.is_empty()).then(|| if late == [class.own.ingress.id()] { Wait::Own } else { Wait::Others }))
}

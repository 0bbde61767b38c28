//! Asks the API server whether the host has the rights that a plugin needs.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures::{StreamExt as _, TryStreamExt as _};
use oarlock_core::object::error::{CallError, Reason};
use oarlock_core::object::kind::{Resource, qualified};
use oarlock_core::plugin::access::{Loss, Lost};
use oarlock_core::plugin::descriptor::KindUse;
use oarlock_core::plugin::grants::{Rule, Verb, regrant};
use oarlock_core::plugin::manifest::Spec;
use oarlock_core::plugin::rights::{ClusterScoped, Right, Rights, essential, rules_by_namespace};
use oarlock_core::plugin::status::NotReadyReason;
use oarlock_core::plugin::unit_spec::UnitSpec;
use oarlock_core::plugin::webhook::regrant_webhooks;
use oarlock_core::write::Request;
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::loader::{self, Refusal};
use crate::reconcile::Services;

const MAX_CONCURRENT_REVIEWS: usize = 16;
const TIMEOUT: Duration = Duration::from_secs(10);

/// The namespaces among `suspects` in which the host may no longer watch what `units` need, for example because the
/// namespace was deleted with its Role.
///
/// If that holds for every namespace, the plugin's RBAC is missing as a whole, and the result is empty.
pub async fn lost_namespaces(
    services: &Services,
    spec: &Spec,
    units: &[UnitSpec],
    suspects: impl Fn(&str) -> bool,
) -> Result<Lost, CallError> {
    let (cluster, mut watched) = (&services.cluster, BTreeMap::<String, Vec<Right>>::new());
    if super::namespaces::named(spec).is_empty() || is_admin(cluster).await? {
        return Ok(Lost::new());
    }
    for right in needed(services, spec, units).await? {
        if right.verb == Verb::Watch && !right.namespace.is_empty() {
            watched.entry(right.namespace.clone()).or_default().push(right);
        }
    }
    let count = watched.len() + usize::from(spec.namespaces.is_none());

    let check = async |(namespace, rights): (String, Vec<Right>)| {
        for right in &rights {
            if is_denied(cluster, attributes(right)).await? {
                let loss = deletion(cluster, &namespace).await?.unwrap_or(Loss::Forbidden);
                return Ok::<_, CallError>(Some((namespace, loss)));
            }
        }
        Ok(None)
    };
    let checks: Vec<_> = watched.into_iter().filter(|(namespace, _)| suspects(namespace)).map(check).collect();
    let losses: Vec<_> = futures::stream::iter(checks).buffer_unordered(MAX_CONCURRENT_REVIEWS).try_collect().await?;
    let lost: Lost = losses.into_iter().flatten().collect();
    Ok(if lost.len() < count { lost } else { Lost::new() })
}

/// Finds out whether a namespace is deleted or terminating. The host may not read namespaces, so it dry-runs an Event
/// there.
async fn deletion(cluster: &Cluster, namespace: &str) -> Result<Option<Loss>, CallError> {
    let path = Resource::regular("events.k8s.io/v1", "Event", true).collection_path(namespace);
    let probe = Request::json("POST", path, &json!({"metadata": {"name": "oarlock-probe"}})).dry_run();
    match cluster.send(probe).await {
        Err(error) if error.code == 404 && error.names_an_object() => Ok(Some(Loss::Deleted)),
        Err(error) if error.detail("causes")[0]["reason"] == "NamespaceTerminating" => Ok(Some(Loss::Terminating)),
        Err(error) if error.reason == Reason::Unavailable => Err(error),
        _ => Ok(None),
    }
}

/// Refuses only if the server denies a right, not if a review fails. This check is for a clear message; the server
/// enforces RBAC.
pub async fn check(services: &Services, spec: &Spec, units: &[UnitSpec], lost: &Lost) -> Result<(), Refusal> {
    let mut missing = tokio::time::timeout(TIMEOUT, missing(services, spec, units)).await.unwrap_or_default();
    missing.retain(|right| !lost.contains_key(&right.namespace));
    if missing.is_empty() {
        return Ok(());
    }
    let place = |(namespace, rules): (&str, Vec<Rule>)| {
        let rules = rules.iter().map(Rule::to_string).collect::<Vec<_>>().join(", ");
        if namespace.is_empty() {
            format!("cluster-wide: {rules}")
        } else {
            format!("in the namespace {namespace}: {rules}")
        }
    };
    let places: Vec<String> = rules_by_namespace(&missing).into_iter().map(place).collect();
    let message = format!(
        "the host lacks rights; apply what `oarlock rbac` prints, or grant its account these rules {}",
        places.join("; ")
    );
    Err(Refusal::transient(NotReadyReason::MissingRights, message))
}

async fn missing(services: &Services, spec: &Spec, units: &[UnitSpec]) -> Rights {
    let cluster = &services.cluster;
    if is_admin(cluster).await.unwrap_or(true) {
        return Rights::new();
    }
    let review = async |right: Right| is_denied(cluster, attributes(&right)).await.ok()?.then_some(right);
    let reviews: Vec<_> = needed(services, spec, units).await.into_iter().flatten().map(review).collect();
    futures::stream::iter(reviews)
        .buffer_unordered(MAX_CONCURRENT_REVIEWS)
        .filter_map(std::future::ready)
        .collect()
        .await
}

/// The rights for those of the grants that `units` use.
async fn needed(services: &Services, spec: &Spec, units: &[UnitSpec]) -> Result<Rights, CallError> {
    let (mut asked, mut needs, mut cluster_scoped) =
        (Vec::<&KindUse>::new(), BTreeSet::new(), ClusterScoped::default());
    for usage in units.iter().flat_map(|unit| &unit.kinds) {
        if asked.contains(&usage) {
            continue;
        }
        asked.push(usage);
        // The scope of a kind that is not served is unknown. Its rights are checked later, if its watch is refused.
        let found = services.cluster.discover(&usage.kind()).await;
        if let Some(resource) = if usage.optional { found.unwrap_or_default() } else { found? } {
            needs.extend(usage.needs());
            cluster_scoped.0.extend((!resource.namespaced).then(|| qualified(&usage.plural, resource.kind.group())));
        }
    }
    let webhooks = regrant_webhooks(&spec.webhooks, loader::webhooks(units));
    Ok(essential(
        &Spec { grants: regrant(&spec.grants, &needs), webhooks, ..spec.clone() },
        &services.namespace,
        &cluster_scoped,
    ))
}

fn attributes(Right { namespace, group, plural, subresource, name, verb }: &Right) -> Value {
    json!({
        "namespace": namespace, "group": group, "resource": plural, "subresource": subresource, "name": name, "verb": verb.as_str(),
    })
}

async fn is_admin(cluster: &Cluster) -> Result<bool, CallError> {
    Ok(!is_denied(cluster, json!({"group": "*", "resource": "*", "verb": "*"})).await?)
}

async fn is_denied(cluster: &Cluster, attributes: Value) -> Result<bool, CallError> {
    let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews".into();
    let review =
        cluster.value(Request::json("POST", path, &json!({"spec": {"resourceAttributes": attributes}}))).await?;
    Ok(review["status"]["allowed"] == false)
}

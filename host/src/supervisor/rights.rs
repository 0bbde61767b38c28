//! Asks the API server whether the host has the rights that a plugin needs.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::StreamExt as _;
use oarlock_core::blueprint::Blueprint;
use oarlock_core::descriptor::KindUse;
use oarlock_core::grants::{Rule, regrant};
use oarlock_core::kind::qualified;
use oarlock_core::manifest::Spec;
use oarlock_core::plugin_status::Obstacle;
use oarlock_core::rights::{ClusterScoped, Right, Rights, essential, rules_by_namespace};
use oarlock_core::write::Request;
use serde_json::{Value, json};

use crate::cluster::Cluster;
use crate::loader::Refusal;
use crate::unit::Services;

const AT_ONCE: usize = 16;
const PATIENCE: Duration = Duration::from_secs(10);

/// Only a clear no is a refusal. This check explains; it is the API server that guards.
pub async fn check(services: &Services, spec: &Spec, units: &[Blueprint]) -> Result<(), Refusal> {
    let missing = tokio::time::timeout(PATIENCE, missing(services, spec, units)).await.unwrap_or_default();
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
    Err(Refusal::passing(Obstacle::MissingRights, message))
}

async fn missing(services: &Services, spec: &Spec, units: &[Blueprint]) -> Rights {
    let cluster = &services.cluster;
    if !is_denied(cluster, json!({"group": "*", "resource": "*", "verb": "*"})).await {
        return Rights::new();
    }
    let (mut asked, mut needs, mut cluster_scoped) =
        (Vec::<&KindUse>::new(), BTreeSet::new(), ClusterScoped::default());
    for usage in units.iter().flat_map(|unit| &unit.kinds) {
        if asked.contains(&usage) {
            continue;
        }
        asked.push(usage);
        // A kind that is not served has no scope yet. Its turn comes when its watch is refused.
        if let Ok(Some(resource)) = cluster.discover(&usage.kind()).await {
            needs.extend(usage.needs());
            cluster_scoped.0.extend((!resource.namespaced).then(|| qualified(&usage.plural, resource.kind.group())));
        }
    }
    let review = async |right: Right| {
        let Right { namespace, group, plural, subresource, name, verb } = &right;
        let attributes = json!({
            "namespace": namespace, "group": group, "resource": plural, "subresource": subresource, "name": name, "verb": verb.as_str(),
        });
        is_denied(cluster, attributes).await.then_some(right)
    };
    let rights = essential(
        &Spec { grants: regrant(&spec.grants, &needs), ..spec.clone() },
        &services.namespace,
        &cluster_scoped,
    );
    let reviews: Vec<_> = rights.into_iter().map(review).collect();
    futures::stream::iter(reviews).buffer_unordered(AT_ONCE).filter_map(std::future::ready).collect().await
}

async fn is_denied(cluster: &Cluster, attributes: Value) -> bool {
    let path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews".into();
    let review = cluster.value(Request::json("POST", path, &json!({"spec": {"resourceAttributes": attributes}}))).await;
    review.is_ok_and(|review| review["status"]["allowed"] == false)
}

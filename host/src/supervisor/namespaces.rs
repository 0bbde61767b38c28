//! The namespaces that a manifest names, and warnings about them.

use std::collections::BTreeSet;

use oarlock_core::object::names::Namespace;
use oarlock_core::plugin::access::Access;
use oarlock_core::plugin::grants::{Need, Verb};
use oarlock_core::plugin::manifest::Spec;

use crate::reconcile::Services;

pub fn named(spec: &Spec) -> BTreeSet<&str> {
    let own = spec.namespaces.iter().flatten().map(Namespace::as_str);
    let granted = spec.grants.iter().flat_map(|rule| rule.namespaces.iter().flatten()).map(String::as_str);
    own.chain(granted).filter(|name| *name != "*").collect()
}

pub async fn warn_of_traps(services: &Services, spec: &Spec) {
    let host = &services.namespace;
    let need = Need { group: "", plural: "configmaps", subresource: "", verb: Verb::Patch };
    if Access::new(spec, host).allows_in(need, host.as_str()) {
        tracing::warn!(
            "{host} is the host's own namespace, where no plugin may write ConfigMaps; give the host another"
        );
    }
    // A watch of a namespace that does not exist just stays empty, so a mistyped name would go unnoticed.
    for name in named(spec).into_iter().filter(|name| *name != host.as_str()) {
        if services.cluster.lacks_namespace(name).await {
            tracing::warn!("the namespace {name} does not exist; the plugin will work there once it does");
        }
    }
}

/// A step with a mistyped namespace would pass without a key.
pub async fn warn_of_empty_steps(services: &Services, spec: &Spec) {
    let names: Vec<_> = spec.rollout.steps.iter().flatten().flat_map(|step| &step.namespaces).flatten().collect();
    for name in names {
        if services.cluster.lacks_namespace(name.as_str()).await {
            tracing::warn!("spec.rollout names the namespace {name}, which does not exist");
        }
    }
}

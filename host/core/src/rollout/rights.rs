//! What the old version may do until a rollout ends.

use std::collections::BTreeSet;

use crate::plugin::grants::{Need, regrant, uncovered};
use crate::plugin::manifest::Spec;
use crate::plugin::network::Destination;
use crate::plugin::webhook::WebhookGrant;

/// `new`, with each of the old version's `needs`, destinations and webhooks that it has dropped altogether. Whatever
/// it still has keeps its narrower namespaces, names and ports, because nobody narrows those by accident.
pub fn with_kept_rights(new: &Spec, old: &Spec, needs: &BTreeSet<Need>) -> Spec {
    let (mut kept, never_had) = (new.clone(), uncovered(&old.grants, needs));
    let dropped = uncovered(&new.grants, needs).into_iter().filter(|need| !never_had.contains(need));
    kept.grants.extend(regrant(&old.grants, &dropped.collect()));

    let is_listed = |old: &&Destination| {
        new.network.iter().any(|new| (&new.origin, &new.pods, &new.services) == (&old.origin, &old.pods, &old.services))
    };
    kept.network.extend(old.network.iter().filter(|old| !is_listed(old)).cloned());

    for grant in &old.webhooks {
        let still_granted = new.webhooks.iter().filter(|new| new.resource == grant.resource);
        let types = &grant.types - &still_granted.flat_map(|new| new.types.iter().copied()).collect();
        kept.webhooks.extend((!types.is_empty()).then(|| WebhookGrant { types, ..grant.clone() }));
    }
    kept
}

/// Whether `new` gives its module other work than `old`, as opposed to other rights or limits.
pub fn is_reconfigured(new: &Spec, old: &Spec) -> bool {
    (&new.config, &new.classes) != (&old.config, &old.classes)
}

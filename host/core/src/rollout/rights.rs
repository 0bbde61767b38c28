//! What the old version may do until a rollout ends.

use std::collections::BTreeSet;

use crate::plugin::grants::{Need, Rule, Verb, regrant, uncovered};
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

/// All that a module under these rules may need. A `*` for a group or a resource stays one.
pub fn granted_needs(rules: &[Rule]) -> BTreeSet<Need<'_>> {
    let mut needs = BTreeSet::new();
    for rule in rules {
        for (group, resource) in
            rule.api_groups.iter().flat_map(|group| rule.resources.iter().map(move |it| (group, it)))
        {
            let (plural, subresource) = resource.split_once('/').unwrap_or((resource, ""));
            let each = Verb::ALL.map(|verb| Need { group, plural, subresource, verb });
            needs.extend(each.into_iter().filter(|need| rule.covers(*need)));
        }
    }
    needs
}

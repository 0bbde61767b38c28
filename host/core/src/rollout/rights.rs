//! What the old version may do until a rollout ends.

use std::collections::BTreeSet;

use crate::plugin::grants::{Need, Rule, regrant};
use crate::plugin::manifest::Spec;
use crate::plugin::network::Destination;
use crate::plugin::webhook::WebhookGrant;

/// `new`, with each of the old version's `needs`, destinations and webhooks that it has dropped, or has moved to other
/// namespaces, names or ports. What it has only narrowed stays narrow, because nobody does that by accident.
pub fn with_kept_rights(new: &Spec, old: &Spec, needs: &BTreeSet<Need>) -> Spec {
    let (mut kept, new_spec, old_spec) = (new.clone(), new, old);
    let is_within = |new: &Rule, old: &Rule| {
        let places = |rule: &Rule, spec: &Spec| {
            rule.namespaces
                .clone()
                .or_else(|| Some(spec.namespaces.as_ref()?.iter().map(ToString::to_string).collect()))
        };
        let names = |rule: &Rule| Some(rule.resource_names.clone()).filter(|names| !names.is_empty());
        is_subset(places(new, new_spec), places(old, old_spec)) && is_subset(names(new), names(old))
    };
    let is_narrowed = |need: Need| {
        let mut rules = new.grants.iter().filter(|rule| rule.covers(need)).peekable();
        rules.peek().is_some() && rules.all(|new| old.grants.iter().any(|old| old.covers(need) && is_within(new, old)))
    };
    let was_granted = |need: Need| old.grants.iter().any(|rule| rule.covers(need));
    let lost = needs.iter().copied().filter(|need| was_granted(*need) && !is_narrowed(*need));
    kept.grants.extend(regrant(&old.grants, &lost.collect()).into_iter().filter(|rule| !new.grants.contains(rule)));

    let is_narrowed = |old: &&Destination| {
        new.network.iter().any(|new| {
            (&new.origin, &new.pods, &new.services) == (&old.origin, &old.pods, &old.services)
                && new.ports.iter().all(|port| old.ports.contains(port))
                && (new.namespaces.is_none() || is_subset(new.namespaces.clone(), old.namespaces.clone()))
        })
    };
    kept.network.extend(old.network.iter().filter(|old| !is_narrowed(old)).cloned());

    for grant in &old.webhooks {
        let still_granted = new.webhooks.iter().filter(|new| new.resource == grant.resource);
        let types = &grant.types - &still_granted.flat_map(|new| new.types.iter().copied()).collect();
        kept.webhooks.extend((!types.is_empty()).then(|| WebhookGrant { types, ..grant.clone() }));
    }
    kept
}

/// None and `*` stand for all.
fn is_subset(part: Option<Vec<String>>, whole: Option<Vec<String>>) -> bool {
    let [part, whole] = [part, whole].map(|names| names.filter(|names| !names.iter().any(|name| name == "*")));
    whole.is_none_or(|whole| part.is_some_and(|part| part.iter().all(|name| whole.contains(name))))
}

/// Whether the version of `old` keeps its rights under `new`. If the module and the config stay, any grant that is
/// missing was taken away on purpose.
pub fn replaces(new: &Spec, old: &Spec, has_other_module: bool) -> bool {
    new.rollout.is_enabled() && (has_other_module || (&new.config, &new.classes) != (&old.config, &old.classes))
}

//! Tells whether a write would change nothing, and so can be skipped. When in doubt, the write is sent.
//!
//! No schema is needed for an apply: the object's `managedFields` show which fields the manager last applied, and
//! how the server keys each list.

use serde_json::{Map, Value};

use crate::base::fields::{Fields, Levels, Text};
use crate::base::text;
use crate::object::field_set::{descend, is_empty, members, owned_items, project};
use crate::object::managed_fields::Entry;
use crate::object::{Manager, Object};

/// Metadata that names an object or that the server sets; no manager owns it.
const UNOWNED_METADATA: [&str; 8] =
    ["name", "namespace", "uid", "resourceVersion", "creationTimestamp", "generation", "selfLink", "managedFields"];

/// An object, as one manager's apply would meet it. It holds only the top-level fields that the apply concerns.
pub struct Applied {
    pub(crate) live: Value,
    pub(crate) own: Value,
    pub(crate) others: Vec<Value>,
}

impl Applied {
    /// None if the object is too deep to examine, tracks no fields, or was applied by the manager at another version.
    pub fn new(object: &Object, manager: &str, subresource: &str, body: &Value) -> Option<Self> {
        let (managed_fields, Levels { top, metadata }) = (object.managed_fields(), object.levels()?);
        let entries = serde_json::from_str::<Vec<Entry>>(&managed_fields).ok().filter(|all| !all.is_empty())?;
        let (own, others): (Vec<_>, Vec<_>) = entries.iter().partition(|entry| {
            entry.manager.0 == manager && entry.operation.0 == "Apply" && text::eq(&entry.subresource.0, subresource)
        });
        let api_version = top.read::<Text>("apiVersion").ok()?.0;
        if own.iter().any(|entry| entry.api_version.0 != api_version) {
            return None;
        }
        let own: Value = serde_json::from_str(own.last().map_or("{}", |entry| entry.fields())).ok()?;
        let names: Vec<&str> = (members(&own).filter_map(|(member, _)| member.strip_prefix("f:")))
            .chain(claimed(body).map(|(name, _)| name))
            .collect();
        let part = |fields: &Fields, is_concerned: &dyn Fn(&str) -> bool| -> Option<Value> {
            let concerned = fields.iter().filter(|(name, _)| is_concerned(name));
            concerned.map(|(name, json)| Some((name, serde_json::from_str::<Value>(json).ok()?))).collect()
        };
        let is_concerned = |member: &str| member.strip_prefix("f:").is_some_and(|name| names.contains(&name));
        let others = others.iter().map(|entry| part(&serde_json::from_str(entry.fields()).ok()?, &is_concerned));
        let others = others.collect::<Option<_>>()?;
        // If the manager owns no fields, the whole object is compared.
        if members(&own).next().is_none() {
            return Some(Self { live: object.value()?, own, others });
        }
        let mut live = part(&top, &|name| names.contains(&name))?;
        if names.contains(&"metadata") {
            live["metadata"] = part(&metadata, &|name| !UNOWNED_METADATA.contains(&name))?;
        }
        Some(Self { live, own, others })
    }

    /// Whether the manager owns exactly the fields of `body`, and they already have its values.
    pub fn already_has(&self, body: &Value) -> bool {
        let others: Vec<_> = self.others.iter().collect();
        body.is_object()
            && same_fields(
                claimed(body),
                &self.live,
                &self.own,
                &others,
                |name, wanted, live, own, others| match wanted.as_object().filter(|_| name == "metadata") {
                    Some(metadata) => same_fields(ownable(metadata), live, own, others, same_field),
                    None => same(wanted, live, own, others),
                },
            )
    }

    /// The manager's fields and their values. While this stays as the apply of `body` left it, repeating that apply
    /// changes nothing, even where the server rewrote what was sent.
    pub fn owned_state(&self, body: &Value) -> String {
        format!("{}{}{:?}", self.own, project(&self.live, &self.own), self.has_empties(body))
    }

    /// For each empty list or map in `body`, whether the object has that field. Nobody owns an empty keyed list, so
    /// only this shows that one is gone.
    pub fn has_empties(&self, body: &Value) -> Vec<bool> {
        let mut found = Vec::new();
        find_empties(body, &self.live, &self.own, &mut found);
        found
    }
}

/// Whether `body` claims fields of an object in which `manager` has none. It can tell only for the host's own managers,
/// because [`Object::managers`] has no others.
pub fn is_first_apply(object: &Object, manager: &str, body: &Value) -> bool {
    manager.starts_with(Manager::OWN_PREFIX)
        && object.managers.iter().all(|entry| *entry.manager != *manager)
        && claimed(body).next().is_some()
}

fn ownable(metadata: &Map<String, Value>) -> impl Iterator<Item = (&str, &Value)> + Clone {
    metadata.iter().map(|(name, value)| (name.as_str(), value)).filter(|(name, _)| !UNOWNED_METADATA.contains(name))
}

/// The top-level fields in which an apply of `body` claims something.
fn claimed(body: &Value) -> impl Iterator<Item = (&str, &Value)> + Clone {
    let fields = body.as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), value));
    fields.filter(|(name, value)| match (*name, value.as_object()) {
        ("metadata", Some(metadata)) => ownable(metadata).next().is_some(),
        (name, _) => name != "apiVersion" && name != "kind",
    })
}

fn same(wanted: &Value, live: &Value, own: &Value, others: &[&Value]) -> bool {
    match wanted {
        // The manager owns this field as a whole, unless others own parts of it. In that case it had applied the field
        // empty, and owns none of the parts yet.
        _ if members(own).next().is_none() => {
            wanted == live && (is_empty(wanted) || others.iter().all(|set| members(set).next().is_none()))
        }
        Value::Object(wanted) => {
            same_fields(wanted.iter().map(|(name, value)| (name.as_str(), value)), live, own, others, same_field)
        }
        Value::Array(wanted) => same_list(wanted, live, own, others),
        _ => false,
    }
}

fn same_field(_: &str, wanted: &Value, live: &Value, own: &Value, others: &[&Value]) -> bool {
    same(wanted, live, own, others)
}

fn same_fields<'a>(
    mut wanted: impl Iterator<Item = (&'a str, &'a Value)> + Clone,
    live: &Value,
    own: &Value,
    others: &[&Value],
    same: fn(&str, &Value, &Value, &Value, &[&Value]) -> bool,
) -> bool {
    wanted.clone().count() == members(own).count()
        && wanted.all(|(name, wanted)| {
            let member = ["f:", name].concat();
            let pair = live.get(name).zip(own.get(&member));
            pair.is_some_and(|(live, own)| same(name, wanted, live, own, &descend(others, &member)))
        })
}

fn same_list(wanted: &[Value], live: &Value, own: &Value, others: &[&Value]) -> bool {
    let items = owned_items(live, own);
    // The owned items are in the live order, which an apply would change to the wanted one.
    wanted.len() == members(own).count()
        && wanted.len() == items.len()
        && wanted
            .iter()
            .zip(items)
            .all(|(wanted, (live, member, own))| same(wanted, live, own, &descend(others, member)))
}

fn find_empties(wanted: &Value, live: &Value, own: &Value, found: &mut Vec<bool>) {
    match wanted {
        _ if is_empty(wanted) => found.push(!live.is_null()),
        Value::Object(fields) => {
            for (name, wanted) in fields {
                find_empties(wanted, &live[name], &own[format!("f:{name}")], found);
            }
        }
        Value::Array(items) => {
            for (wanted, (live, _, own)) in items.iter().zip(owned_items(live, own)) {
                find_empties(wanted, live, own, found);
            }
        }
        _ => {}
    }
}

/// Whether an update to `body` would leave `live` as it is.
pub fn update_changes_nothing(live: &Value, body: &Value) -> bool {
    let comparable = |value: &Value| {
        let mut value = value.clone();
        if let Some(metadata) = value.get_mut("metadata").and_then(Value::as_object_mut) {
            metadata.retain(|name, _| name == "managedFields" || !UNOWNED_METADATA.contains(&name.as_str()));
        }
        value
    };
    comparable(live) == comparable(body)
}

/// Whether a merge patch would leave `live` as it is. This also holds for a strategic one: it changes no more than
/// a merge patch would, except through directives, which count here as new fields.
pub fn merge_changes_nothing(live: &Value, patch: &Value) -> bool {
    let mut patched = live.clone();
    json_patch::merge(&mut patched, patch);
    patched == *live && patch.pointer("/metadata/managedFields").is_none()
}

/// Whether a JSON patch would succeed and leave `live` as it is.
pub fn json_patch_changes_nothing(live: &Value, patch: &Value) -> bool {
    let mut patched = live.clone();
    serde_json::from_value::<json_patch::Patch>(patch.clone())
        .is_ok_and(|patch| is_safe_to_run(&patch) && json_patch::patch(&mut patched, &patch).is_ok())
        && patched == *live
}

/// A few `copy` operations can double a document again and again, so only the server gets to run them.
pub(crate) fn is_safe_to_run(patch: &json_patch::Patch) -> bool {
    use json_patch::PatchOperation::{Copy, Move};
    patch.len() <= 64 && !patch.iter().any(|operation| matches!(operation, Copy(_) | Move(_)))
}

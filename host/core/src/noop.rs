//! Tells whether a write would change nothing. In doubt, it would.
//!
//! No schema is needed for an apply: the object's `managedFields` show which fields the manager last applied, and
//! how the server keys each list.

use serde_json::{Map, Value};

use crate::object::Object;

/// Metadata that names an object or that the server sets; no manager owns it.
const UNOWNED_METADATA: [&str; 8] =
    ["name", "namespace", "uid", "resourceVersion", "creationTimestamp", "generation", "selfLink", "managedFields"];

/// An object, as one manager's apply would meet it.
pub struct Applied {
    live: Value,
    own: Value,
    others: Vec<Value>,
}

impl Applied {
    /// None if the object is too deep to examine, tracks no fields, or was applied by the manager at another version.
    pub fn new(object: &Object, manager: &str, subresource: &str) -> Option<Self> {
        let mut applied = Self { live: object.value()?, own: Value::Object(Map::new()), others: Vec::new() };
        for mut entry in object.managed_fields().filter(|entries| !entries.is_empty())? {
            let is_own = entry["manager"] == manager
                && entry["operation"] == "Apply"
                && entry["subresource"].as_str().unwrap_or_default() == subresource;
            let fields = entry.get_mut("fieldsV1").map(Value::take).unwrap_or_default();
            if !is_own {
                applied.others.push(fields);
            } else if entry["apiVersion"] == applied.live["apiVersion"] {
                applied.own = fields;
            } else {
                return None;
            }
        }
        Some(applied)
    }

    /// Whether the manager owns exactly the fields of `body`, and they already have its values.
    pub fn already_has(&self, body: &Value) -> bool {
        let Some(mut wanted) = body.as_object().cloned() else { return false };
        wanted.retain(|name, value| {
            if let ("metadata", Some(metadata)) = (name.as_str(), value.as_object_mut()) {
                metadata.retain(|name, _| !UNOWNED_METADATA.contains(&name.as_str()));
                return !metadata.is_empty();
            }
            name != "apiVersion" && name != "kind"
        });
        same_map(&wanted, &self.live, &self.own, &self.others.iter().collect::<Vec<_>>())
    }

    /// The manager's fields and their values. While this stays as the apply of `body` left it, repeating that apply
    /// changes nothing, even where the server rewrote what was sent.
    pub fn footprint(&self, body: &Value) -> String {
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

/// The members of a field set, without the `.` that stands for the parent itself.
fn members(fields: &Value) -> impl Iterator<Item = (&String, &Value)> {
    fields.as_object().into_iter().flatten().filter(|(name, _)| *name != ".")
}

fn descend<'a>(sets: &[&'a Value], member: &str) -> Vec<&'a Value> {
    sets.iter().filter_map(|set| set.get(member)).collect()
}

fn same(wanted: &Value, live: &Value, own: &Value, others: &[&Value]) -> bool {
    match wanted {
        // Owned as a whole. But if others own parts of it, it was only applied empty, and its parts are not ours yet.
        _ if members(own).next().is_none() => {
            wanted == live && (is_empty(wanted) || others.iter().all(|set| members(set).next().is_none()))
        }
        Value::Object(wanted) => same_map(wanted, live, own, others),
        Value::Array(wanted) => same_list(wanted, live, own, others),
        _ => false,
    }
}

fn same_map(wanted: &Map<String, Value>, live: &Value, own: &Value, others: &[&Value]) -> bool {
    wanted.len() == members(own).count()
        && wanted.iter().all(|(name, wanted)| {
            let member = format!("f:{name}");
            let pair = live.get(name).zip(own.get(&member));
            pair.is_some_and(|(live, own)| same(wanted, live, own, &descend(others, &member)))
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

/// The items of a live list that a field set owns, in order, each with its member's name and set.
fn owned_items<'a>(live: &'a Value, own: &'a Value) -> Vec<(&'a Value, &'a str, &'a Value)> {
    let keys: Vec<(&str, Value, &Value)> = members(own)
        .filter_map(|(member, set)| Some((member.as_str(), serde_json::from_str(member.get(2..)?).ok()?, set)))
        .collect();
    let names = |member: &str, key: &Value, item: &Value| match (member.starts_with("k:"), key) {
        (true, Value::Object(key)) => key.iter().all(|(name, value)| item.get(name) == Some(value)),
        _ => member.starts_with("v:") && key == item,
    };
    let owned = |item| {
        keys.iter().find(|(member, key, _)| names(member, key, item)).map(|(member, _, set)| (item, *member, *set))
    };
    live.as_array().into_iter().flatten().filter_map(owned).collect()
}

fn project(live: &Value, own: &Value) -> Value {
    match live {
        _ if members(own).next().is_none() && own.get(".").is_none() => live.clone(),
        Value::Object(_) => members(own)
            .filter_map(|(member, own)| Some((member.clone(), project(live.get(member.strip_prefix("f:")?)?, own))))
            .collect(),
        Value::Array(_) => owned_items(live, own).into_iter().map(|(live, _, own)| project(live, own)).collect(),
        _ => live.clone(),
    }
}

fn is_empty(value: &Value) -> bool {
    value.as_object().is_some_and(Map::is_empty) || value.as_array().is_some_and(Vec::is_empty)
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
    // A few `copy` operations can double a document again and again, so only the server gets to run them.
    let is_copy = |operation: &json_patch::PatchOperation| {
        matches!(operation, json_patch::PatchOperation::Copy(_) | json_patch::PatchOperation::Move(_))
    };
    let mut patched = live.clone();
    serde_json::from_value::<json_patch::Patch>(patch.clone()).is_ok_and(|patch| {
        patch.len() <= 64 && !patch.iter().any(is_copy) && json_patch::patch(&mut patched, &patch).is_ok()
    }) && patched == *live
}

//! Carries a module's change over to the object that it was made on, so that fields which the module's types lack
//! survive.
//!
//! There are three states: the `original` as the API server sent it, `before` as the module's type holds it, and `after`.

use std::collections::{HashMap, HashSet, VecDeque};

use serde_json::{Map, Value};

use crate::object::kind::Kind;

/// How many of a list's unpaired items a changed one is compared with. It keeps the work linear.
const MAX_CANDIDATES: usize = 16;

/// What becomes of a value that the module's type filled in by itself, and that the module did not change.
#[derive(Clone, Copy, PartialEq)]
enum Defaults {
    Omit,
    Keep,
}

struct Rules<'a> {
    defaults: Defaults,
    /// The names of the fields that are null in the original. A type writes null for an absent field too, so only these
    /// nulls mean something in a part that the module has moved.
    nullable: HashSet<&'a str>,
}

impl<'a> Rules<'a> {
    fn new(original: &'a Value, defaults: Defaults) -> Self {
        let (mut nullable, mut pending) = (HashSet::new(), vec![original]);
        while let Some(value) = pending.pop() {
            pending.extend(value.as_array().into_iter().flatten());
            for (name, field) in value.as_object().into_iter().flatten() {
                nullable.extend(field.is_null().then_some(name.as_str()));
                pending.push(field);
            }
        }
        Self { defaults, nullable }
    }
}

/// `original` with just what differs between `before` and `after`.
pub fn mutated(original: &Value, before: &Value, after: &Value) -> Value {
    merge(Some(original), before, after, &Rules::new(original, Defaults::Omit)).unwrap_or_default()
}

/// `after`, with the fields of `original` that `before` lacks. Of the metadata, only labels and annotations can change.
pub fn converted(original: &Value, before: &Value, after: &Value, desired: &Kind) -> Result<Value, &'static str> {
    let Some(Value::Object(mut object)) = merge(Some(original), before, after, &Rules::new(original, Defaults::Keep))
    else {
        return Err("the module converted an object to something that is no object");
    };
    let mut metadata = original["metadata"].as_object().cloned().unwrap_or_default();
    // A type that has no metadata at all has not dropped any.
    for field in ["labels", "annotations"].into_iter().filter(|_| after["metadata"].is_object()) {
        match object.get("metadata").and_then(|merged| merged.get(field)) {
            Some(value) => metadata.insert(field.into(), value.clone()),
            None => metadata.remove(field),
        };
    }
    object.insert("metadata".into(), metadata.into());
    object.insert("apiVersion".into(), desired.api_version.as_str().into());
    object.insert("kind".into(), desired.kind.as_str().into());
    Ok(object.into())
}

/// None for an absent field. A null in `before` or `after` is how a type writes an absent one.
fn merge(original: Option<&Value>, before: &Value, after: &Value, rules: &Rules) -> Option<Value> {
    if before == after
        && (rules.defaults == Defaults::Omit || (original.is_some() && !after.is_object() && !after.is_array()))
    {
        return original.cloned();
    }
    match (original, before, after) {
        (_, _, Value::Null) => None,
        (None | Some(Value::Object(_) | Value::Null), Value::Object(before), Value::Object(after)) => {
            let mut merged = original.and_then(Value::as_object).cloned().unwrap_or_default();
            for name in before.keys().filter(|name| !after.contains_key(*name)).chain(after.keys()) {
                let [before, after] = [before, after].map(|fields| fields.get(name).unwrap_or(&Value::Null));
                match merge(original.and_then(|original| original.get(name)), before, after, rules) {
                    Some(value) => merged.insert(name.clone(), value),
                    None => merged.remove(name),
                };
            }
            Some(merged.into())
        }
        // The type saw nothing here, so whatever the original has is unknown to it.
        (Some(Value::Object(_)), Value::Null, Value::Object(_)) => merge(original, &Map::new().into(), after, rules),
        (Some(Value::Array(original)), Value::Array(before), Value::Array(after)) if original.len() == before.len() => {
            let item = |(item, source): (&Value, Option<usize>)| match source
                .filter(|_| item.is_object() || item.is_array())
            {
                Some(place) => merge(Some(&original[place]), &before[place], item, rules).unwrap_or_default(),
                None => without_nulls(item, &rules.nullable),
            };
            Some(after.iter().zip(sources(before, after)).map(item).collect())
        }
        _ => Some(without_nulls(after, &rules.nullable)),
    }
}

/// Leaves out the fields that are null, unless their names are in `kept`.
pub fn without_nulls(value: &Value, kept: &HashSet<&str>) -> Value {
    match value {
        Value::Object(fields) => {
            let stated = fields.iter().filter(|(name, value)| !value.is_null() || kept.contains(name.as_str()));
            stated.map(|(name, value)| (name.clone(), without_nulls(value, kept))).collect()
        }
        Value::Array(items) => items.iter().map(|item| without_nulls(item, kept)).collect(),
        _ => value.clone(),
    }
}

/// For each item of `after`, the place in `before` of the item that it was: an equal one, else one of the same name,
/// else one that it resembles.
fn sources(before: &[Value], after: &[Value]) -> Vec<Option<usize>> {
    let (mut sources, mut is_free) = (vec![None; after.len()], vec![true; before.len()]);
    let identities: [fn(&Value) -> Option<String>; 2] =
        [|item| Some(item.to_string()), |item| item["name"].as_str().map(Into::into)];
    for identity in identities {
        let mut free = HashMap::<String, VecDeque<usize>>::new();
        for place in (0..before.len()).filter(|place| is_free[*place]) {
            if let Some(key) = identity(&before[place]) {
                free.entry(key).or_default().push_back(place);
            }
        }
        for (item, source) in after.iter().zip(&mut sources).filter(|(_, source)| source.is_none()) {
            *source = identity(item).and_then(|key| free.get_mut(&key)?.pop_front());
            source.inspect(|place| is_free[*place] = false);
        }
    }
    let mut free: VecDeque<usize> = (0..before.len()).filter(|place| is_free[*place]).collect();
    for (index, (item, source)) in after.iter().zip(&mut sources).enumerate().filter(|(_, (_, it))| it.is_none()) {
        let is_in_place = |place: usize| place == index && before.len() == after.len();
        let found =
            free.iter().take(MAX_CANDIDATES).position(|place| resembles(&before[*place], item, is_in_place(*place)));
        *source = found.and_then(|found| free.remove(found));
    }
    sources
}

/// An item with another name is a new one, unless only its name differs. An item without a name is the old one if it
/// stands in its place, or has kept half of its fields.
fn resembles(old: &Value, new: &Value, is_in_place: bool) -> bool {
    let stated = || old.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    let (all, kept) = (stated().count(), stated().filter(|(name, value)| new[name.as_str()] == **value).count());
    if old["name"].is_string() {
        kept + 1 == all && (kept > 0 || is_in_place)
    } else {
        is_in_place || (kept > 0 && 2 * kept >= all)
    }
}

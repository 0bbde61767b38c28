//! Carries a module's change over to the object that it was made on, so that fields which the module's types lack
//! survive.
//!
//! There are three states: the `original` as the API server sent it, `before` as the module's type holds it, and `after`.

use std::collections::HashSet;

use serde_json::{Map, Value};

use super::pairing::{Ambiguous, Lists};
use crate::object::kind::Kind;

const AMBIGUOUS: &str = "it changed a list so that the host can't tell which item is which, and the items have fields \
                         that the module's type lacks; give that type a field `#[serde(flatten)] rest: serde_json::Map<String, Value>`";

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

    fn without_nulls(&self, value: &Value) -> Value {
        match value {
            Value::Object(fields) => {
                let stated =
                    fields.iter().filter(|(name, value)| !value.is_null() || self.nullable.contains(name.as_str()));
                stated.map(|(name, value)| (name.clone(), self.without_nulls(value))).collect()
            }
            Value::Array(items) => items.iter().map(|item| self.without_nulls(item)).collect(),
            _ => value.clone(),
        }
    }
}

/// `original` with just what differs between `before` and `after`.
pub fn mutated(original: &Value, before: &Value, after: &Value) -> Result<Value, &'static str> {
    let merged = merge(Some(original), before, after, &Rules::new(original, Defaults::Omit));
    merged.map(Option::unwrap_or_default).map_err(|Ambiguous| AMBIGUOUS)
}

/// `after`, with the fields of `original` that `before` lacks. Of the metadata, only labels and annotations can change.
pub fn converted(original: &Value, before: &Value, after: &Value, desired: &Kind) -> Result<Value, &'static str> {
    let merged = merge(Some(original), before, after, &Rules::new(original, Defaults::Keep));
    let Some(Value::Object(mut object)) = merged.map_err(|Ambiguous| AMBIGUOUS)? else {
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
fn merge(original: Option<&Value>, before: &Value, after: &Value, rules: &Rules) -> Result<Option<Value>, Ambiguous> {
    if before == after
        && (rules.defaults == Defaults::Omit || (original.is_some() && !after.is_object() && !after.is_array()))
    {
        return Ok(original.cloned());
    }
    Ok(match (original, before, after) {
        (_, _, Value::Null) => None,
        (None | Some(Value::Object(_) | Value::Null), Value::Object(before), Value::Object(after)) => {
            let mut merged = original.and_then(Value::as_object).cloned().unwrap_or_default();
            for name in before.keys().filter(|name| !after.contains_key(*name)).chain(after.keys()) {
                let [before, after] = [before, after].map(|fields| fields.get(name).unwrap_or(&Value::Null));
                match merge(original.and_then(|original| original.get(name)), before, after, rules)? {
                    Some(value) => merged.insert(name.clone(), value),
                    None => merged.remove(name),
                };
            }
            Some(merged.into())
        }
        // The type saw nothing here, so whatever the original has is unknown to it.
        (Some(Value::Object(_)), Value::Null, Value::Object(_)) => merge(original, &Map::new().into(), after, rules)?,
        (Some(Value::Array(original)), Value::Array(before), Value::Array(after)) if original.len() == before.len() => {
            let item = |(item, source): (&Value, Option<usize>)| match source
                .filter(|_| item.is_object() || item.is_array())
            {
                Some(place) => {
                    merge(Some(&original[place]), &before[place], item, rules).map(Option::unwrap_or_default)
                }
                None => Ok(rules.without_nulls(item)),
            };
            let sources = Lists { original, before, after }.sources(rules.defaults == Defaults::Keep)?;
            Some(after.iter().zip(sources).map(item).collect::<Result<_, _>>()?)
        }
        _ => Some(rules.without_nulls(after)),
    })
}

pub fn without_nulls(value: &Value) -> Value {
    Rules::new(&Value::Null, Defaults::Omit).without_nulls(value)
}

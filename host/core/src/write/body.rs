//! Reads, edits and serialises the JSON body of a write.

use std::collections::BTreeMap;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};

use crate::object::error::{CallError, Reason};

/// The most bytes in a body: the API server's own limit.
pub const MAX_BODY: usize = 3 << 20;

const MAX_WEIGHT: usize = 500_000;

/// Reads a body from a module.
pub fn parse_body(json: &str) -> Result<Value, CallError> {
    if json.len() > MAX_BODY {
        return Err(Reason::Invalid.error(format!("the body has {} bytes; the limit is {MAX_BODY}", json.len())));
    }
    if weight(json) > MAX_WEIGHT {
        return Err(
            Reason::Invalid.error("the body has too many parts; the limit is about 50,000 objects or 500,000 values")
        );
    }
    serde_json::from_str(json).map_err(|error| Reason::Invalid.error(format!("the body is not valid JSON: {error}")))
}

/// Roughly how much memory `json` takes once parsed, counted in values. A small JSON object takes a hundred times as
/// much as its text.
fn weight(json: &str) -> usize {
    let (mut weight, mut in_string, mut escaped) = (0, false, false);
    for byte in json.bytes() {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => in_string = !in_string,
            b'{' if !in_string => weight += 9,
            b'[' | b',' if !in_string => weight += 1,
            _ => {}
        }
    }
    weight
}

/// The JSON object at `path` in `value`, made where it is missing or null.
pub(crate) fn map_at<'a>(value: &'a mut Value, path: &[&str]) -> Result<&'a mut Map<String, Value>, CallError> {
    let not_a_map = || Reason::Invalid.error(format!("{} must be a JSON object", [&["body"], path].concat().join(".")));
    path.iter().try_fold(value.as_object_mut().ok_or_else(not_a_map)?, |map, name| {
        let inner = map.entry(*name).or_insert(Value::Null);
        if inner.is_null() {
            *inner = Value::Object(Map::new());
        }
        inner.as_object_mut().ok_or_else(not_a_map)
    })
}

/// Sets a field that the target decides, and refuses a body that says otherwise.
pub(super) fn set_from_target(map: &mut Map<String, Value>, name: &str, value: &str) -> Result<(), CallError> {
    match map.insert(name.into(), value.into()) {
        Some(stated) if stated != value && stated != "" && !stated.is_null() => {
            Err(Reason::Invalid.error(format!("the body's {name} is {stated}, but the call's target has {value:?}")))
        }
        _ => Ok(()),
    }
}

/// Quicker than `to_string`, which goes through a formatter. A tree can't fail to serialise.
pub(super) fn text(tree: &impl Serialize) -> String {
    let mut bytes = Vec::with_capacity(1024);
    _ = serde_json::to_writer(&mut bytes, tree);
    String::from_utf8(bytes).unwrap_or_default()
}

/// The server reads an apply as YAML, which rejects or folds some characters that JSON leaves unescaped.
pub(super) fn escape_for_yaml(json: String) -> String {
    use std::fmt::Write as _;
    if json.is_ascii() && !json.contains('\u{7f}') {
        return json;
    }
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        match c {
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
                _ = write!(escaped, "\\u{:04x}", u32::from(c));
            }
            _ => escaped.push(c),
        }
    }
    escaped
}

/// The server tracks `stringData` apart from `data`, so a key dropped from it would stay.
pub fn fold_string_data(secret: &mut Value) -> Result<(), CallError> {
    let Some(Value::Object(texts)) = map_at(secret, &[])?.remove("stringData") else { return Ok(()) };
    for (name, text) in texts {
        let invalid = || Reason::Invalid.error(format!("stringData.{name} must be a string"));
        let encoded = BASE64_STANDARD.encode(text.as_str().ok_or_else(invalid)?);
        map_at(secret, &["data"])?.insert(name, encoded.into());
    }
    Ok(())
}

/// A body with these fields of its metadata set. It serialises without a copy of the body.
pub(super) struct Pinned<'a> {
    pub body: &'a Value,
    pub pins: &'a [(&'a str, &'a str)],
}

#[derive(Serialize)]
#[serde(untagged)]
enum Part<'a> {
    Kept(&'a Value),
    Pin(&'a str),
    Map(BTreeMap<&'a str, Self>),
}

impl<'a> Part<'a> {
    fn all(map: &'a Value) -> BTreeMap<&'a str, Self> {
        map.as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), Self::Kept(value))).collect()
    }
}

impl Serialize for Pinned<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { body, pins } = *self;
        if let Some(operations) = body.as_array() {
            let add = |(name, value): &_| json!({"op": "add", "path": format!("/metadata/{name}"), "value": value});
            let added: Vec<Value> = pins.iter().map(add).collect();
            return serializer.collect_seq(operations.iter().chain(&added));
        }
        if pins.is_empty() {
            return body.serialize(serializer);
        }
        let (mut top, mut metadata) = (Part::all(body), Part::all(&body["metadata"]));
        metadata.extend(pins.iter().map(|&(name, value)| (name, Part::Pin(value))));
        top.insert("metadata", Part::Map(metadata));
        top.serialize(serializer)
    }
}

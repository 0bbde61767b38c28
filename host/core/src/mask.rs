//! Prepares two states of an object to be compared in public.

use serde_json::Value;

use crate::kind::Kind;
use crate::object::{LAST_APPLIED, Object};

/// Set by the server, and different in each dry run.
const VOLATILE: [&str; 4] = ["creationTimestamp", "generation", "resourceVersion", "uid"];

/// Both states without the server's own metadata; null for one that is absent. A Secret's data is masked, and with
/// `whole`, every value but the object's names. A mask shows only whether its value changes.
pub fn comparable(kind: &Kind, states: [Option<&Object>; 2], whole: bool) -> [Value; 2] {
    let tree = |object: &Object| {
        object.value().unwrap_or_else(|| format!("too deeply nested, at version {}", object.version.as_str()).into())
    };
    let mut trees = states.map(|state| state.map(tree).unwrap_or_default());
    for metadata in trees.iter_mut().filter_map(|tree| tree.get_mut("metadata")?.as_object_mut()) {
        metadata.retain(|name, _| !VOLATILE.contains(&name.as_str()));
    }
    let is_hidden = |path: &[&str]| match path {
        ["apiVersion" | "kind"] | ["metadata", "name" | "namespace"] => false,
        ["data" | "stringData", ..] | ["metadata", "annotations", LAST_APPLIED] => whole || kind.is_secret(),
        _ => whole,
    };
    let [before, after] = &trees;
    [(before, after, "*** (before)"), (after, before, "*** (after)")]
        .map(|(own, other, changed)| masked(own, other, changed, &mut Vec::new(), &is_hidden))
}

fn masked<'a>(
    own: &'a Value,
    other: &Value,
    changed: &str,
    path: &mut Vec<&'a str>,
    is_hidden: &dyn Fn(&[&str]) -> bool,
) -> Value {
    match own {
        Value::Object(fields) => (fields.iter())
            .map(|(name, own)| {
                path.push(name);
                let shown = masked(own, &other[name], changed, path, is_hidden);
                path.pop();
                (name.clone(), shown)
            })
            .collect(),
        Value::Array(items) => {
            items.iter().enumerate().map(|(place, own)| masked(own, &other[place], changed, path, is_hidden)).collect()
        }
        _ if own.is_null() || !is_hidden(path) => own.clone(),
        _ => (if own == other || other.is_null() { "***" } else { changed }).into(),
    }
}

//! Copies Secrets and config maps between namespaces, by the annotations of mittwald/kubernetes-replicator.

mod pull;
mod push;
#[cfg(test)]
mod tests;

use oarlock_sdk::Kind;
use oarlock_sdk::prelude::*;
use serde_json::Value;

const TO: &str = "replicator.v1.mittwald.de/replicate-to";
const TO_MATCHING: &str = "replicator.v1.mittwald.de/replicate-to-matching";
const FROM: &str = "replicator.v1.mittwald.de/replicate-from";
/// The keys that were copied into an object, with commas.
const KEYS: &str = "replicator.v1.mittwald.de/replicated-keys";
/// The fields that hold an object's content.
const CONTENT: [&str; 2] = ["data", "binaryData"];

oarlock_sdk::export!(describe);

fn describe(_: Option<&NoConfig>) -> Module {
    let module = Module::new().uses(Use::kind(Kind::new("v1", "Namespace")).read().metadata_only());
    [("secrets", "Secret"), ("config-maps", "ConfigMap")].into_iter().fold(module, |module, (name, kind)| {
        let kind = Kind::new("v1", kind);
        module
            .uses(Use::kind(kind.clone()).children().metadata_only().index("metadata.name"))
            .controller(Controller::of_kind(name, kind, reconcile).annotated([TO, TO_MATCHING, FROM]))
    })
}

fn reconcile(object: &Value, cx: &Context) -> Result<Outcome> {
    let kind = Kind::new("v1", text(&object["kind"]));
    // Read first, so that a malformed annotation of either sort changes nothing.
    let targets = push::Targets::of(object, cx)?;
    let pulled = pull::fill(object, &kind, cx)?;
    targets.push(pulled.as_ref().unwrap_or(object), &kind, cx)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn keys(map: &Value) -> impl Iterator<Item = &str> {
    map.as_object().into_iter().flat_map(|map| map.keys().map(String::as_str))
}

fn content_keys(object: &Value) -> impl Iterator<Item = &str> {
    CONTENT.into_iter().flat_map(|field| keys(&object[field]))
}

fn copied_keys(object: &Value) -> Vec<&str> {
    text(&object["metadata"]["annotations"][KEYS]).split(',').filter(|key| !key.is_empty()).collect()
}

//! Objects that ask for a source's content.
//!
//! They are patched, not applied to: they belong to someone else, and keep their content when they stop asking.

use annotations::Annotations;
use oarlock_sdk::prelude::*;
use oarlock_sdk::{Kind, Patch, Reason};
use serde_json::{Value, json};

use crate::{CONTENT, FROM, KEYS, content_keys, copied_keys, keys, text};

const ALLOWED: &str = "replicator.v1.mittwald.de/replication-allowed";
const ALLOWED_NAMESPACES: &str = "replicator.v1.mittwald.de/replication-allowed-namespaces";

/// On a target while it holds what this plugin copied.
const FILLED: &str = "replicator.oarlock.dev/filled";
const STAMP: &str = "oarlock.dev/stamp";

/// Returns the object as it is now, if it was written to.
pub fn fill(target: &Value, kind: &Kind, cx: &Context) -> Result<Option<Value>> {
    let is_name = |name: &str| {
        !name.is_empty() && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c))
    };
    let other = |text: &'_ str| {
        let (namespace, name) = text.split_once('/')?;
        (is_name(namespace) && is_name(name) && (namespace, name) != (cx.namespace(), cx.name()))
            .then(|| (namespace.to_owned(), name.to_owned()))
    };
    let Some((namespace, name)) =
        Annotations::of(&target["metadata"]).parsed(FROM, "NAMESPACE/NAME of another object", other)?
    else {
        return Ok(None);
    };
    let there = || cx.objects_of::<Value>(kind.clone()).in_namespace(&namespace);
    let annotations = Annotations::of(&target["metadata"]);
    if annotations.text(STAMP).is_some() {
        cx.warning(
            "NotReplicated",
            "another controller keeps this object, or it is a pushed copy, so it can't also pull",
        );
        return Ok(None);
    }
    // One text for every cause, so that asking tells nothing about another namespace.
    let refusal = format!("{namespace}/{name} does not exist, or does not allow replication to {}", cx.namespace());
    let source = match there().get(&name) {
        Err(error) if error.reason() == Some(Reason::Forbidden) && error.code().is_none() => {
            cx.warning("NotReplicated", &format!("the plugin's manifest leaves out the namespace {namespace}"));
            return Ok(None);
        }
        source => source?,
    };
    let source = match source.as_ref().map(|source| consents(source, cx.namespace())).transpose() {
        Ok(Some(true)) => source,
        Ok(_) => {
            cx.warning("NotReplicated", &refusal);
            None
        }
        Err(malformed) => {
            there().warning(&name, "MalformedAnnotation", &malformed.to_string());
            cx.warning("NotReplicated", &refusal);
            return Ok(None);
        }
    };
    // kubernetes-replicator can be told to copy without consent, and what it copied is not this plugin's to take away.
    let (has_source, was_filled) = (source.is_some(), annotations.text(FILLED).is_some());
    let mut patch = if has_source || was_filled { changes(target, &source.unwrap_or_default()) } else { json!({}) };
    if has_source != was_filled {
        patch["metadata"]["annotations"][FILLED] = has_source.then_some("true").into();
    }
    (patch != json!({})).then(|| cx.objects_of(kind.clone()).patch(cx.name(), &Patch::Merge(patch))).transpose()
}

fn consents(source: &Value, namespace: &str) -> Result<bool> {
    let annotations = Annotations::of(&source["metadata"]);
    Ok(annotations.is_set(ALLOWED)? && annotations.patterns(ALLOWED_NAMESPACES)?.matches(namespace))
}

/// The patch that gives `target` the content of `source`, and takes away what was copied before and is no more.
fn changes(target: &Value, source: &Value) -> Value {
    let (mut patch, copied) = (json!({}), copied_keys(target));
    for field in CONTENT {
        for key in
            keys(&target[field]).filter(|key| copied.contains(key) || content_keys(source).any(|own| own == *key))
        {
            if source[field].get(key).is_none() {
                patch[field][key] = placeholder(text(&target["type"]), key).into();
            }
        }
        for key in keys(&source[field]).filter(|key| target[field][key] != source[field][key]) {
            patch[field][key] = source[field][key].clone();
        }
    }
    let mut now: Vec<&str> = content_keys(source).collect();
    now.sort_unstable();
    if now != copied {
        patch["metadata"]["annotations"][KEYS] = (!now.is_empty()).then(|| now.join(",")).into();
    }
    patch
}

/// In base64, the emptiest value of a key that a Secret's type does not let go missing.
fn placeholder(secret_type: &str, key: &str) -> Option<&'static str> {
    match (secret_type.strip_prefix("kubernetes.io/")?, key) {
        ("tls", "tls.crt" | "tls.key") | ("basic-auth", "username" | "password") => Some(""),
        ("dockerconfigjson", ".dockerconfigjson") | ("dockercfg", ".dockercfg") => Some("e30="),
        ("ssh-auth", "ssh-privatekey") => Some("Cg=="),
        _ => None,
    }
}

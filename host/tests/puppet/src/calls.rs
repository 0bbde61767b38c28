//! The steps that call the cluster through the SDK.

use oarlock_sdk::prelude::*;
use oarlock_sdk::{Deletion, Objects, Patch, Propagation};
use serde_json::{Value, json};

use crate::Config;

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn run(action: &str, step: &Value, cx: &Context<Config>) -> Result<Value> {
    let (name, body) = (text(&step["name"]), &step["body"]);
    if action == "ready" {
        let ready: Value = cx.condition("Ready", body.as_bool(), "Told", text(&step["text"]))?;
        return cx.apply_status(&json!({"conditions": [ready]})).map(|()| Value::Null);
    }
    if action == "status" {
        return cx.apply_status(body).map(|()| Value::Null);
    }
    let objects = with_options(cx.objects_of(serde_json::from_value(step["kind"].clone())?), step);
    let mut named = body.clone();
    if !name.is_empty() && !named.is_array() {
        named["metadata"]["name"] = name.into();
    }
    match action {
        "get" => objects.get(name).map(Option::unwrap_or_default),
        "list" => objects.list().map(Value::Array),
        "warn" => {
            objects.warning(name, "Puppet", text(&step["text"]));
            Ok(Value::Null)
        }
        "create" => objects.create(&named),
        "update" => objects.update(&named),
        "apply" => objects.apply(&named),
        "child" => objects.apply_child(&named),
        "adopt" => objects.adopt_child(&named),
        "keep" => objects.keep_child(name).map(|()| Value::Null),
        "free" => objects.free_child(name).map(|()| Value::Null),
        "merge" => objects.patch(name, &Patch::Merge(body.clone())),
        "strategic" => objects.patch(name, &Patch::Strategic(body.clone())),
        "jsonPatch" => objects.patch(name, &Patch::Json(body.clone())),
        "delete" => objects.delete(name).map(|it| json!(if it == Deletion::Gone { "gone" } else { "terminating" })),
        "decodeEach" => {
            let all = cx.objects_of::<Sized>(serde_json::from_value(step["kind"].clone())?).list_each()?;
            Ok(all
                .iter()
                .map(|item| item.as_ref().map_or_else(|error| json!(error.to_string()), |it| json!(it.spec.size)))
                .collect())
        }
        "decodeAll" => {
            cx.objects_of::<Sized>(serde_json::from_value(step["kind"].clone())?).list().map(|all| json!(all.len()))
        }
        _ => Err(Error::stalled(format!("the puppet can't {action}"))),
    }
}

#[derive(serde::Deserialize)]
struct Sized {
    spec: Size,
}

#[derive(serde::Deserialize)]
struct Size {
    size: u32,
}

fn with_options(objects: Objects<Value>, step: &Value) -> Objects<Value> {
    step.as_object().into_iter().flatten().fold(objects, |objects, (option, value)| match option.as_str() {
        "namespace" => objects.in_namespace(text(value)),
        "selector" => objects.matching(text(value)),
        "index" => objects.by_index(text(&value[0]), text(&value[1])),
        "lacking" => objects.lacking(text(value)),
        "fields" => objects.fields(value.as_array().into_iter().flatten().map(text)),
        "takenBy" => objects.taken_by(text(value)),
        "owner" => objects.owned_by(text(value)),
        "live" => objects.live(),
        "cached" => objects.cached(),
        "managedFields" => objects.with_managed_fields(),
        "subresource" => objects.subresource(text(value)),
        "manager" => objects.manager(text(value)),
        "unpinned" => objects.unpinned(),
        "once" => objects.once(),
        "remake" => objects.remake(if value == "orphan" { Propagation::Orphan } else { Propagation::Background }),
        "unforced" => objects.unforced(),
        "uid" => objects.only_uid(text(value)),
        "orphan" => objects.propagation(Propagation::Orphan),
        _ => objects,
    })
}

/// What tests need of an object, small enough for a log line.
pub fn summary(value: &Value) -> Value {
    match value {
        Value::Array(items) if items.len() > 10 => json!(items.len()),
        Value::Array(items) => items.iter().map(summary).collect(),
        Value::Object(_) => json!({
            "kind": format!("{}/{}", text(&value["apiVersion"]), text(&value["kind"])),
            "name": value["metadata"]["name"],
            "version": value["metadata"]["resourceVersion"],
            "managed": value["metadata"]["managedFields"].is_array(),
            "lastApplied": value["metadata"]["annotations"]["kubectl.kubernetes.io/last-applied-configuration"].is_string(),
            "v": value["data"].get("v").or(value["spec"].get("v")).or(value["spec"].get("replicas")),
        }),
        other => other.clone(),
    }
}

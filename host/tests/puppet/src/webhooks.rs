//! The puppet's webhooks. Each runs the steps that the object has as JSON text in `data.mutating` or `data.validating`,
//! or else those in its config.

use std::hint::black_box;

use oarlock_sdk::http::Request;
use oarlock_sdk::prelude::*;
use oarlock_sdk::{Kind, Operation, log};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Config;
use crate::calls::text;
use crate::mischief::give_up;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Declared {
    /// `mutating`, `validating`, or `narrow` for a mutation through a type that lacks most fields.
    r#type: String,
    kind: Kind,
    #[serde(default)]
    operations: Vec<Operation>,
    #[serde(default)]
    subresource: String,
    #[serde(default)]
    selector: String,
    #[serde(default)]
    steps: Vec<Value>,
}

#[derive(Serialize, Deserialize)]
struct Narrow {
    spec: NarrowSpec,
}

#[derive(Serialize, Deserialize)]
struct NarrowSpec {
    items: Vec<Item>,
    #[serde(default)]
    untouched: u32,
}

#[derive(Serialize, Deserialize)]
struct Item {
    name: String,
    size: Option<u32>,
}

pub fn webhook(declared: &Declared) -> Webhook<Config> {
    let Declared { r#type, kind, operations, subresource, selector, steps } = declared.clone();
    let webhook = match r#type.as_str() {
        "mutating" => Webhook::mutating_kind(kind, move |object, request| run("mutating", &steps, object, request)),
        "narrow" => Webhook::mutating_kind(kind, |Narrow { spec }, _| {
            spec.items.iter_mut().for_each(|item| _ = item.size.get_or_insert(1));
            spec.items.insert(0, Item { name: "first".into(), size: None });
            Ok(Verdict::allow())
        }),
        _ => Webhook::validating_kind(kind, move |object: &Value, request| {
            run("validating", &steps, &mut object.clone(), request)
        }),
    };
    webhook.operations(operations).subresource(&subresource).selector(&selector)
}

/// What a step finds comes back as a warning.
fn run(phase: &str, configured: &[Value], object: &mut Value, request: &Admission<Value, Config>) -> Result<Verdict> {
    let own: Option<Vec<Value>> = object["data"][phase].as_str().and_then(|steps| serde_json::from_str(steps).ok());
    let mut verdict = Verdict::allow();
    for step in own.as_deref().unwrap_or(configured) {
        let (words, objects) = (text(&step["text"]), || {
            Ok::<_, Error>(request.objects_of::<Value>(serde_json::from_value(step["kind"].clone())?))
        });
        let mut tell = |found: Result<Value>| verdict.warning(found.unwrap_or_else(|error| error.to_string().into()));
        match text(&step["do"]) {
            "set" => object["data"][text(&step["key"])] = step["text"].clone(),
            "echo" => tell(Ok(json!([
                request.operation(),
                request.namespace(),
                request.name(),
                request.user().username,
                request.is_dry_run(),
                object["data"]["v"],
                request.old()?.unwrap_or_default()["data"]["v"],
                request.config().tag,
            ]))),
            "get" => tell(objects()?.get(text(&step["name"])).map(|found| found.unwrap_or_default()["data"].take())),
            "getElsewhere" => {
                tell(objects()?.in_namespace(words).get(text(&step["name"])).map(|found| json!(found.is_some())));
            }
            "live" => tell(objects()?.live().get(text(&step["name"])).map(|found| json!(found))),
            "list" => tell(objects()?.list().map(|all| all.len().into())),
            "create" => tell(objects()?.create(&json!({"metadata": {"name": step["name"]}}))),
            "http" => tell(Request::new("GET", words).send().map(|response| response.status.into())),
            "deny" => verdict.error(text(&step["field"]), words),
            "leak" => {
                log::error!("log {}", object["data"]);
                give_up(&object["data"].to_string());
            }
            "fail" => return Err(Error::retry(words)),
            "panic" => give_up(words),
            "spin" => loop {
                black_box(());
            },
            _ => verdict.warning(words),
        }
    }
    Ok(verdict)
}

oarlock_sdk::kind!(V1Kind, "test.oarlock.dev/v1", "Timer");
oarlock_sdk::kind!(V2Kind, "test.oarlock.dev/v2", "Timer");

#[derive(Default, Serialize, Deserialize)]
pub struct V1 {
    #[serde(flatten)]
    kind: V1Kind,
    seconds: Option<u32>,
}

#[derive(Default, Serialize, Deserialize)]
struct V2 {
    #[serde(flatten)]
    kind: V2Kind,
    duration: Option<u32>,
}

pub fn conversion() -> Conversion<V1> {
    let from_hub = |old: V1| match old.seconds {
        Some(13) => Err(Error::retry("13 has no duration")),
        duration => Ok(V2 { kind: V2Kind, duration }),
    };
    Conversion::new().version(|new: V2| Ok(V1 { kind: V1Kind, seconds: new.duration }), from_hub)
}

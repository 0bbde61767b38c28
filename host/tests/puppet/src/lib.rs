//! A module for tests: its config says what it declares, and a script says what it does.
//!
//! Each phase runs the steps under its name (`apply`, `finalize`, `letGo`) in the primary's spec, or else in the
//! config. It then logs `ran` and a JSON record of what each step returned. A step with `only` is for the primaries
//! whose names end in that.

mod calls;
mod mischief;
mod outside;
mod tcp;
#[cfg(target_arch = "wasm32")]
mod wasi_http;
mod webhooks;

use std::collections::BTreeMap;
use std::time::Duration;

use oarlock_sdk::prelude::*;
use oarlock_sdk::{Kind, log};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[allow(clippy::struct_excessive_bools)]
pub struct Config {
    /// The controller's name. Left out: `puppet`.
    controller: Option<String>,
    /// Left out: a Script.
    primary: Option<Kind>,
    /// The primary of a second controller.
    second: Option<Kind>,
    singleton: bool,
    selector: String,
    finalizer: bool,
    ignore_status: bool,
    failure_condition: Option<String>,
    /// `usual` or `rival`.
    metrics: String,
    uses: Vec<Usage>,
    webhooks: Vec<webhooks::Declared>,
    /// It converts Timers.
    converts: bool,
    /// It has webhooks and no controller.
    no_controller: bool,
    /// Shows in each record which config ran.
    tag: Value,
    apply: Value,
    finalize: Value,
    let_go: Value,
}

#[derive(Clone, Deserialize)]
struct Usage {
    kind: Kind,
    /// Verbs, as `patch` or `status:patch`, and the flags `read`, `children`, `holdsData`, `optional` and `metadataOnly`.
    how: Vec<String>,
    #[serde(default)]
    with: BTreeMap<String, String>,
}

oarlock_sdk::export!(describe);

pub fn describe(config: Option<&Config>) -> Module<Config> {
    let config = config.cloned().unwrap_or_default();
    if config.tag == "never describes itself" {
        std::thread::sleep(Duration::from_hours(1));
    }
    let module = config.uses.iter().map(usage).fold(Module::new().crd(crd), Module::uses);
    let module = config.webhooks.iter().map(webhooks::webhook).fold(module, Module::webhook);
    let module = if config.converts { module.conversion(webhooks::conversion()) } else { module };
    let module = match config.metrics.as_str() {
        "usual" => module.metric(&outside::COUNTER).metric(&outside::GAUGE).metric(&outside::HISTOGRAM),
        "rival" => module.metric(&outside::RIVAL),
        _ => module,
    };
    if config.no_controller {
        return module;
    }
    let second = |kind| Controller::of_kind("second", kind, |object: &Value, cx| run("apply", Some(object), cx));
    let module = config.second.into_iter().map(second).fold(module, Module::controller);
    let name = config.controller.as_deref().unwrap_or("puppet");
    if config.singleton {
        return module.controller(Controller::singleton(name, |cx| run("apply", None, cx)));
    }
    let primary = config.primary.unwrap_or_else(|| Kind::new("test.oarlock.dev/v1", "Script"));
    let mut controller = Controller::of_kind(name, primary, |object: &Value, cx| run("apply", Some(object), cx))
        .selector(&config.selector)
        .let_go(|object, cx| run("letGo", object, cx));
    if cfg!(feature = "classes") {
        controller = controller.class_field("spec.class").class_annotation("test.oarlock.dev/class");
    }
    if config.finalizer {
        controller = controller.finalize(|object, cx| run("finalize", Some(object), cx));
    }
    if config.ignore_status {
        controller = controller.ignore_status_changes();
    }
    if let Some(name) = &config.failure_condition {
        controller = controller.failure_condition(name);
    }
    module.controller(controller)
}

/// With an owner that does not exist, for which the garbage collector would delete it.
fn crd() -> Value {
    let owner = json!({"apiVersion": "v1", "kind": "Namespace", "name": "absent", "uid": "absent"});
    let version =
        json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "props.test.oarlock.dev", "ownerReferences": [owner]},
        "spec": {"group": "test.oarlock.dev", "scope": "Cluster", "names": {"kind": "Prop", "plural": "props"}, "versions": [version]},
    })
}

fn usage(Usage { kind, how, with }: &Usage) -> Use {
    let verb = |name: &str| {
        let verbs = [Verb::Get, Verb::List, Verb::Watch, Verb::Create, Verb::Update, Verb::Patch, Verb::Delete];
        verbs.into_iter().find(|verb| json!(verb) == name)
    };
    let usage = how.iter().fold(Use::kind(kind.clone()), |usage, word| match (word.as_str(), word.split_once(':')) {
        ("read", _) => usage.read(),
        ("children", _) => usage.children(),
        ("holdsData", _) => usage.holds_data(),
        ("optional", _) => usage.optional(),
        ("metadataOnly", _) => usage.metadata_only(),
        (_, Some((subresource, name))) => usage.subresource(subresource, verb(name)),
        (name, None) => usage.verbs(verb(name)),
    });
    with.iter().fold(usage, |usage, (option, value)| match option.as_str() {
        "selector" => usage.selector(value),
        "plural" => usage.plural(value),
        _ => usage.index(value),
    })
}

fn run(phase: &str, primary: Option<&Value>, cx: &Context<Config>) -> Result<Outcome> {
    let config = cx.config();
    let configured = match phase {
        "apply" => &config.apply,
        "finalize" => &config.finalize,
        _ => &config.let_go,
    };
    let script = primary.and_then(|primary| primary["spec"].get(phase)).unwrap_or(configured).to_string();
    let uid = primary.and_then(|primary| primary["metadata"]["uid"].as_str()).unwrap_or_default();
    let script =
        script.replace("$name", cx.name()).replace("$class", cx.class().unwrap_or_default()).replace("$uid", uid);
    let (mut results, mut outcome) = (Vec::new(), Ok(Outcome::Done));
    for step in serde_json::from_str::<Option<Vec<Value>>>(&script)?.unwrap_or_default() {
        if !cx.name().ends_with(step["only"].as_str().unwrap_or_default()) {
            continue;
        }
        let step: Value = serde_json::from_str(&step.to_string().replace("$now", &mischief::nanos().to_string()))?;
        let result = match step["do"].as_str().unwrap_or_default() {
            "again" => {
                outcome = Ok(Outcome::Again(Duration::from_millis(step["ms"].as_u64().unwrap_or_default())));
                Ok(Value::Null)
            }
            "resync" => {
                outcome = Ok(Outcome::Resync(Duration::from_millis(step["ms"].as_u64().unwrap_or_default())));
                Ok(Value::Null)
            }
            "wantNone" => cx.want_no_children().map(|()| Value::Null),
            "keepAll" => cx.keep_all_children().map(|()| Value::Null),
            "fail" => Err(Error::retry(step["text"].as_str().unwrap_or_default())),
            "stall" => Err(Error::stalled(step["text"].as_str().unwrap_or_default())),
            "http" | "request" => outside::http(&step),
            "tcp" => Ok(tcp::run(&step)),
            "pod" => outside::pod(&step, cx),
            "sample" => outside::sample(&step),
            "stash" => outside::stash(&step, cx),
            action => mischief::run(action, &step, cx).unwrap_or_else(|| {
                calls::run(action, &step, cx).map(|it| if step["verbatim"] == true { it } else { calls::summary(&it) })
            }),
        };
        match result {
            Ok(value) => results.push(value),
            Err(error) => {
                let message: String = error.to_string().chars().take(300).collect();
                results.push(json!({"error": error.reason().map(|reason| format!("{reason:?}").replace("Reason::", "")), "message": message}));
                if step["try"] != true {
                    outcome = Err(error);
                    break;
                }
            }
        }
    }
    let primary = primary.map(calls::summary);
    log::info!(
        "ran {}",
        json!({"phase": phase, "name": cx.name(), "class": cx.class(), "tag": config.tag, "primary": primary, "results": results})
    );
    outcome
}

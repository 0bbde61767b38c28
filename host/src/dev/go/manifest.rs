//! The manifest that `init` writes, from how the project deploys its native manager.

use std::fmt::Write as _;

use oarlock_core::plugin::manifest::API_VERSION;
use serde_json::{Map, Value, json};

use super::GoProject;
use super::config::{self, list};

/// How a scaffold's flags for the host's own work begin.
const HOST_FLAGS: [&str; 5] = ["leader-elect", "health-probe-", "metrics-", "webhook-", "zap-"];

fn flag(argument: &str) -> &str {
    argument.trim_start_matches('-').split('=').next().unwrap_or_default()
}

pub struct Drafted {
    pub text: String,
    /// What the manifest could not take over.
    pub notes: Vec<String>,
}

/// `main` and `entry_point` are the texts of the two main files.
pub fn draft(project: &GoProject, main: &str, entry_point: &str) -> anyhow::Result<Drafted> {
    let (name, folder, mut notes) = (&project.name, &project.folder, Vec::new());
    let read = |ending| config::find(folder, ending).map_or(Ok(Vec::new()), |file| config::objects(&file));
    let namespace = read("default/kustomization.yaml")?.pop().unwrap_or_default()["namespace"].take();
    let deployment = read("manager/manager.yaml")?.into_iter().find(|object| object["kind"] == "Deployment");
    let container = deployment.unwrap_or_default()["spec"]["template"]["spec"]["containers"][0].clone();

    let mut env = Map::new();
    for variable in list(&container["env"]) {
        let name = variable["name"].as_str().unwrap_or_default();
        let is_namespace = variable["valueFrom"]["fieldRef"]["fieldPath"] == "metadata.namespace";
        match if is_namespace { &namespace } else { &variable["value"] } {
            Value::String(value) => _ = env.insert(name.into(), value.clone().into()),
            _ => notes.push(format!("the manager's variable {name} has no fixed value; set it in spec.config.env")),
        }
    }
    if container.get("envFrom").is_some() {
        notes.push("the manager has envFrom; set those variables in spec.config.env".into());
    }
    let given = list(&container["args"]).filter_map(Value::as_str);
    let (args, mut dropped): (Vec<_>, Vec<_>) =
        given.partition(|arg| entry_point.contains(&json!(flag(arg)).to_string()));
    dropped.retain(|arg| !HOST_FLAGS.iter().any(|start| flag(arg).starts_with(start)));
    if !dropped.is_empty() {
        notes.push(format!("the entry point has no flag for these of the manager's arguments: {}", json!(dropped)));
    }

    let mut text = format!(
        "apiVersion: {API_VERSION}\nkind: Plugin\nmetadata:\n  name: \"{name}\"\nspec:\n  module:\n    path: {name}.wasm\n  \
         config:\n    env: {}\n    args: {}\n  limits:\n    memory: 128Mi\n",
        json!(env),
        json!(args),
    );
    let option = |name: &str| Some(main.split_once(name)?.1.trim_start().strip_prefix('"')?.split_once('"')?.0);
    let namespace = option("LeaderElectionNamespace:").map_or(namespace, Value::from);
    if let Some(id) = option("LeaderElectionID:").filter(|_| namespace.is_string()) {
        writeln!(text, "  nativeLease: {{namespace: {namespace}, name: {}}}", json!(id))?;
    } else {
        notes.push("before you replace a native manager, name its Lease in spec.nativeLease".into());
    }
    let verbs = read("rbac/role.yaml")?
        .iter()
        .flat_map(|role| list(&role["rules"]))
        .flat_map(|rule| list(&rule["verbs"]))
        .cloned()
        .collect::<Vec<_>>();
    for verb in ["bind", "escalate", "impersonate"].into_iter().filter(|verb| verbs.contains(&json!(verb))) {
        notes.push(format!(
            "no plugin has the verb {verb}; it may act only as the host, and hand out only what its grants have"
        ));
    }
    text += "  grants:\n";
    for rule in config::rules(folder)? {
        writeln!(text, "    - {rule}")?;
    }
    for (place, grant) in super::webhooks::grants(folder)?.iter().enumerate() {
        writeln!(text, "{}    - {grant}", if place == 0 { "  webhooks:\n" } else { "" })?;
    }
    Ok(Drafted { text, notes })
}

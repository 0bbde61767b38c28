//! What a module takes from the project's generated `config/`: the manager's roles, its webhooks and the CRDs.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, anyhow};
use oarlock_core::object::kind::{cluster_scoped_kinds, qualified};
use oarlock_core::plugin::grants::{Rule, Verb};
use oarlock_core::webhook::storage::versions;
use serde_json::{Value, json};

use super::webhooks::routes;
use crate::source::read_listed_objects;

const ROLES: &str = "rbac/role.yaml";
const CRDS: &str = "crd/bases";

/// Some projects have these one folder further down.
pub fn find(project: &Path, name: &str) -> Option<PathBuf> {
    ["config", "config/components"].iter().map(|folder| project.join(folder).join(name)).find(|path| path.exists())
}

pub fn objects(path: &Path) -> anyhow::Result<Vec<Value>> {
    read_listed_objects(path).map_err(|problem| anyhow!("{}: {problem}", path.display()))
}

/// Without what the host does for every plugin, and without the verbs that no plugin has.
pub fn rules(project: &Path) -> anyhow::Result<Vec<Rule>> {
    let mut all = Vec::new();
    let file = find(project, ROLES).with_context(|| {
        format!("there is no config/{ROLES}; run `make manifests`, or put the manager's Roles and ClusterRoles there")
    })?;
    for role in objects(&file)? {
        for stated in list(&role["rules"]).filter(|rule| rule.get("nonResourceURLs").is_none()) {
            let mut rule: Rule =
                serde_json::from_value(stated.clone()).with_context(|| format!("{}: {stated}", file.display()))?;
            rule.namespaces = role["metadata"]["namespace"].as_str().map(|namespace| vec![namespace.into()]);
            // The host records Events itself. The plugin may still need to hand that right out in a role.
            let lists = rule.verbs.iter().any(|verb| verb == "list" || verb == "*");
            if !lists && rule.resources == ["events"] {
                rule.verbs.retain(|verb| verb == "create");
            }
            rule.resources.retain(|resource| !resource.ends_with("/finalizers"));
            rule.verbs.retain(|verb| verb == "*" || Verb::ALL.iter().any(|own| own.as_str() == verb));
            all.extend((!rule.resources.is_empty() && !rule.verbs.is_empty()).then_some(rule));
        }
    }
    Ok(all)
}

pub fn list(value: &Value) -> impl Iterator<Item = &Value> + Clone {
    value.as_array().into_iter().flatten()
}

pub fn crds(project: &Path) -> anyhow::Result<Vec<Value>> {
    let entries = find(project, CRDS).into_iter().flat_map(|folder| folder.read_dir()).flatten().flatten();
    let mut files: Vec<_> = entries.map(|entry| entry.path()).collect();
    files.retain(|file| file.extension().is_some_and(|extension| extension == "yaml"));
    files.sort();
    Ok(files.iter().map(|file| objects(file)).collect::<anyhow::Result<Vec<_>>>()?.concat())
}

/// A Go file that gives the SDK all three.
pub fn source(project: &Path) -> anyhow::Result<String> {
    let crds = crds(project)?;
    let defined = crds.iter().map(|crd| {
        let (spec, mut served) = (&crd["spec"], versions(crd, "served").collect::<Vec<_>>());
        served.sort_by_key(|version| versions(crd, "storage").all(|stored| stored != *version));
        json!({
            "group": spec["group"], "kind": spec["names"]["kind"], "plural": spec["names"]["plural"],
            "versions": served, "namespaced": spec["scope"] == "Namespaced",
        })
    });
    let cluster_scoped: Vec<_> = cluster_scoped_kinds().map(|(group, kind)| qualified(kind, group)).collect();
    let summary = json!({"rules": rules(project)?, "routes": routes(project)?, "defined": defined.collect::<Value>(), "clusterScoped": cluster_scoped});
    // JSON's strings are Go's too, but for a byte-order mark.
    let [summary, crds] =
        [summary, crds.into()].map(|value| json!(value.to_string()).to_string().replace('\u{feff}', r"\ufeff"));
    Ok(format!("package oarlock\n\nfunc init() {{\n\tprojectJSON = {summary}\n\tcrdsJSON = {crds}\n}}\n"))
}

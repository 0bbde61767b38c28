//! What a module takes from the project's generated `config/`: the manager's roles, its webhooks and the CRDs.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, anyhow, bail};
use oarlock_core::object::kind::{cluster_scoped_kinds, qualified};
use oarlock_core::plugin::grants::{Rule, Verb};
use oarlock_core::plugin::webhook::{FailurePolicy, WebhookGrant, WebhookType};
use oarlock_core::webhook::storage::versions;
use serde::Serialize;
use serde_json::{Value, json};

use crate::source::read_listed_objects;

const ROLES: &str = "rbac/role.yaml";
const WEBHOOKS: &str = "webhook/manifests.yaml";
const CRDS: &str = "crd/bases";

/// Some projects have these one folder further down.
pub fn find(project: &Path, name: &str) -> Option<PathBuf> {
    ["config", "config/components"].iter().map(|folder| project.join(folder).join(name)).find(|path| path.exists())
}

fn objects(path: &Path) -> anyhow::Result<Vec<Value>> {
    read_listed_objects(path).map_err(|problem| anyhow!("{}: {problem}; `make manifests` writes it", path.display()))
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
            let lists = rule.verbs.iter().any(|verb| verb == "list" || verb == "*");
            rule.resources.retain(|resource| !resource.ends_with("/finalizers") && (resource != "events" || lists));
            rule.verbs.retain(|verb| verb == "*" || Verb::ALL.iter().any(|own| own.as_str() == verb));
            all.extend((!rule.resources.is_empty() && !rule.verbs.is_empty()).then_some(rule));
        }
    }
    Ok(all)
}

/// One resource of one admission webhook.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Route {
    path: Value,
    r#type: WebhookType,
    group: String,
    version: String,
    plural: String,
    subresource: String,
    operations: Value,
    object_selector: Value,
    failure_policy: Option<FailurePolicy>,
}

pub fn list(value: &Value) -> impl Iterator<Item = &Value> + Clone {
    value.as_array().into_iter().flatten()
}

fn routes(project: &Path) -> anyhow::Result<Vec<Route>> {
    let mut all = Vec::new();
    for configuration in find(project, WEBHOOKS).map(|file| objects(&file)).transpose()?.unwrap_or_default() {
        let is_mutating = configuration["kind"] == "MutatingWebhookConfiguration";
        for (hook, rule) in
            list(&configuration["webhooks"]).flat_map(|hook| list(&hook["rules"]).map(move |rule| (hook, rule)))
        {
            if let Some(field) = ["namespaceSelector", "matchConditions"].into_iter().find(|it| hook.get(it).is_some())
            {
                bail!(
                    "the webhook {} has {field}, which a module can't; check that in the webhook itself",
                    hook["name"]
                );
            }
            let texts = |field: &str| list(&rule[field]).filter_map(Value::as_str);
            let versions =
                texts("apiGroups").flat_map(|group| texts("apiVersions").map(move |version| (group, version)));
            for ((group, version), resource) in
                versions.flat_map(|it| texts("resources").map(move |resource| (it, resource)))
            {
                let (plural, subresource) = resource.split_once('/').unwrap_or((resource, ""));
                all.push(Route {
                    path: hook["clientConfig"]["service"]["path"].clone(),
                    r#type: if is_mutating { WebhookType::Mutating } else { WebhookType::Validating },
                    group: group.into(),
                    version: version.into(),
                    plural: plural.into(),
                    subresource: subresource.into(),
                    operations: rule["operations"].clone(),
                    object_selector: hook["objectSelector"].clone(),
                    failure_policy: serde_json::from_value(hook["failurePolicy"].clone())?,
                });
            }
        }
    }
    Ok(all)
}

pub fn webhook_grants(project: &Path) -> anyhow::Result<Vec<WebhookGrant>> {
    let grant = |route: Route| WebhookGrant {
        resource: [qualified(&route.plural, &route.group), route.subresource].join("/").trim_end_matches('/').into(),
        types: [route.r#type].into(),
        failure_policy: route.failure_policy,
    };
    let mut grants = Vec::<WebhookGrant>::new();
    for next in routes(project)?.into_iter().map(grant) {
        if grants.iter().all(|known| (&known.resource, &known.types) != (&next.resource, &next.types)) {
            grants.push(next);
        }
    }
    let patches = find(project, "crd/patches").into_iter().flat_map(|folder| folder.read_dir()).flatten().flatten();
    let patches = patches.flat_map(|entry| objects(&entry.path())).flatten();
    let mut defined = crds(project)?;
    defined.retain(|crd| versions(crd, "served").count() > 1);
    let has_versions = |patch: &Value| defined.iter().any(|crd| crd["metadata"]["name"] == patch["metadata"]["name"]);
    for crd in patches.filter(|patch| patch["spec"]["conversion"]["strategy"] == "Webhook" && has_versions(patch)) {
        let resource = crd["metadata"]["name"].as_str().unwrap_or_default().into();
        grants.push(WebhookGrant { resource, types: [WebhookType::Conversion].into(), failure_policy: None });
    }
    Ok(grants)
}

fn crds(project: &Path) -> anyhow::Result<Vec<Value>> {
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

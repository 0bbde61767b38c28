//! The webhooks in a project's `config/`.

use std::path::Path;

use anyhow::{Context as _, bail};
use oarlock_core::object::kind::qualified;
use oarlock_core::plugin::webhook::{FailurePolicy, WebhookGrant, WebhookType};
use oarlock_core::webhook::storage::versions;
use serde::Serialize;
use serde_json::Value;

use super::config::{crds, find, list, objects};
use crate::source::read_manifest_text;

/// With the patches of the kustomization beside them, because that is where projects put their selectors.
fn configurations(project: &Path) -> anyhow::Result<Vec<Value>> {
    let Some(file) = find(project, "webhook/manifests.yaml") else { return Ok(Vec::new()) };
    let (mut all, settings) = (objects(&file)?, file.with_file_name("kustomization.yaml"));
    let settings = if settings.exists() { objects(&settings)?.pop().unwrap_or_default() } else { Value::Null };
    for entry in list(&settings["patches"])
        .chain(list(&settings["patchesJson6902"]))
        .chain(list(&settings["patchesStrategicMerge"]))
    {
        let text = match entry.as_str().or(entry["path"].as_str()) {
            Some(path) => read_manifest_text(&file.with_file_name(path)).map_err(anyhow::Error::msg),
            None => Ok(entry["patch"].as_str().unwrap_or_default().into()),
        };
        let applied = text.and_then(|text| {
            let patches: Vec<Value> = serde_saphyr::from_multiple(&text)?;
            patches.iter().try_for_each(|patch| {
                let kind = entry["target"].get("kind").unwrap_or(&patch["kind"]);
                all.iter_mut()
                    .filter(|it| it["kind"] == *kind)
                    .try_for_each(|configuration| apply(patch, configuration))
            })
        });
        applied.with_context(|| format!("can't apply the webhooks' patch {entry}"))?;
    }
    Ok(all)
}

fn apply(patch: &Value, configuration: &mut Value) -> anyhow::Result<()> {
    if patch.is_array() {
        return Ok(json_patch::patch(configuration, &serde_json::from_value::<json_patch::Patch>(patch.clone())?)?);
    }
    for hook in configuration["webhooks"].as_array_mut().into_iter().flatten() {
        if let Some(changes) = list(&patch["webhooks"]).find(|changes| changes["name"] == hook["name"]) {
            json_patch::merge(hook, changes);
        }
    }
    Ok(())
}

/// One resource of one admission webhook.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Route {
    path: Value,
    r#type: WebhookType,
    group: String,
    version: String,
    plural: String,
    subresource: String,
    operations: Value,
    object_selector: Value,
    namespace_selector: Value,
    failure_policy: Option<FailurePolicy>,
}

pub fn routes(project: &Path) -> anyhow::Result<Vec<Route>> {
    let mut all = Vec::new();
    for configuration in configurations(project)? {
        let is_mutating = configuration["kind"] == "MutatingWebhookConfiguration";
        for (hook, rule) in
            list(&configuration["webhooks"]).flat_map(|hook| list(&hook["rules"]).map(move |rule| (hook, rule)))
        {
            if hook.get("matchConditions").is_some() {
                bail!(
                    "the webhook {} has matchConditions, which a module can't; check them in the webhook itself",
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
                    namespace_selector: hook["namespaceSelector"].clone(),
                    failure_policy: serde_json::from_value(hook["failurePolicy"].clone())?,
                });
            }
        }
    }
    Ok(all)
}

pub fn grants(project: &Path) -> anyhow::Result<Vec<WebhookGrant>> {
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

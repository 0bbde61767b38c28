//! Writes a bundle to a cluster, in place of the plugin's earlier one.

use std::sync::Arc;

use anyhow::{Context as _, bail};
use oarlock_core::object::error::{CallError, Reason};
use oarlock_core::object::kind::Resource;
use oarlock_core::object::names::{Namespace, PLUGIN_LABEL, PluginName};
use oarlock_core::object::{Extent, Id, Object};
use oarlock_core::plugin::access::Access;
use oarlock_core::plugin::manifest::NativeLease;
use oarlock_core::plugin::status::Status;
use oarlock_core::rollout::replaces;
use oarlock_core::write::Request;
use serde::Deserialize as _;
use serde_json::{Value, json};

use super::bundle::Bundle;
use super::rollout_end;
use crate::cli::flags::{Account, RBAC, add_rules};
use crate::cli::{note, show};
use crate::cluster::{Cluster, Query};
use crate::source::config_map;

const FOR_REAL: &str = "fieldManager=oarlock-add";
const DRY_RUN: &str = "fieldManager=oarlock-add&dryRun=All";

pub struct Installation<'a> {
    pub cluster: &'a Cluster,
    /// The host's.
    pub namespace: &'a Namespace,
    /// None if the bundle has no RBAC.
    pub account: Option<&'a Account>,
    pub bundle: &'a Bundle,
    /// The Plugin, if the cluster has it already.
    pub before: Option<&'a Value>,
    /// See [`dependents`].
    pub earlier: &'a [(Resource, Arc<Object>)],
}

/// The RBAC that carries the plugin's label, and its modules in `namespace`, as far as the user may see them.
pub async fn dependents(
    cluster: &Cluster,
    plugin: &PluginName,
    namespace: Option<&Namespace>,
) -> Vec<(Resource, Arc<Object>)> {
    let roles = ["RoleBinding", "Role", "ClusterRoleBinding", "ClusterRole"]
        .map(|kind| Query::all(&Resource::regular(&format!("{RBAC}/v1"), kind, !kind.starts_with("Cluster")), ""));
    let modules =
        namespace.map(|it| Query { extent: Extent::Metadata, ..Query::all(&config_map::resource(), it.as_str()) });
    let mut found = Vec::new();
    for mut query in roles.into_iter().chain(modules) {
        // A plugin's name is always a label value.
        let Ok(selector) = format!("{PLUGIN_LABEL}={plugin}").parse() else { break };
        query.selector = selector;
        match cluster.list(&query, |object| Ok(Some(object))).await {
            Ok((_, objects)) => found.extend(objects.into_iter().map(|object| (query.resource.clone(), object))),
            Err(error) => note(&format!("what earlier versions needed may stay: {error}")),
        }
    }
    found
}

impl Installation<'_> {
    /// Tries every write as a dry run.
    pub async fn check(&self) -> anyhow::Result<()> {
        let dry_run = async {
            self.check_account()?;
            self.check_native_lease().await?;
            self.write(&self.bundle.dependents, DRY_RUN).await
        };
        dry_run.await.map(drop).context("nothing was changed")
    }

    pub async fn run(&self) -> anyhow::Result<()> {
        let (dependents, interim) = (&self.bundle.dependents, self.with_old_rights());
        let plugin = self.write(interim.as_ref().unwrap_or(dependents), FOR_REAL).await?;
        self.bundle.objects().for_each(|object| show(&format!("applied {}", title(object))));
        let keeps_rights = interim.is_some() && !rollout_end::wait(self.cluster, &path_of(&plugin)).await;
        if keeps_rights {
            note(
                "the host keeps the old version's RBAC, which that needs until the rollout ends; to take it away then, \
                 run `oarlock add --cluster` for this version",
            );
        } else if self.before.is_none() || interim.is_some() {
            self.apply_dependents(dependents, Some(&plugin), FOR_REAL).await?;
        }
        self.remove_leftovers(keeps_rights).await
    }

    /// The dependents, with the rules that only the present roles have. None if the old version needs no more than
    /// the new one, or is not to run any longer.
    fn with_old_rights(&self) -> Option<Vec<Value>> {
        let (good, new) = (Status::deserialize(&self.before?["status"]).ok()?.last_good?, &self.bundle.manifest.spec);
        let old = good.manifest(self.bundle.manifest.metadata.name.as_str()).ok()?.spec;
        if !replaces(new, &old, new.module.digest.as_ref().map_or(new.module != old.module, |it| *it != good.digest)) {
            return None;
        }
        let (mut dependents, mut has_other_role) = (self.bundle.dependents.clone(), false);
        for role in self.earlier.iter().filter_map(|(_, object)| object.value()).filter(|it| it["rules"].is_array()) {
            has_other_role |= !dependents.iter_mut().any(|own| add_rules(own, &role));
        }
        let host = self.namespace;
        let is_covered = Access::new(new, host).covers(&Access::new(&old, host)) && old.webhooks == new.webhooks;
        (!is_covered && (has_other_role || dependents != self.bundle.dependents)).then_some(dependents)
    }

    /// Under a wrong name, the Lease would keep the plugin from nothing.
    async fn check_native_lease(&self) -> anyhow::Result<()> {
        let Some(NativeLease { namespace, name }) = &self.bundle.manifest.spec.native_lease else { return Ok(()) };
        let path = format!("/apis/coordination.k8s.io/v1/leases?fieldSelector=metadata.name%3D{name}");
        // Whoever may not list them has only the manual's word.
        let Ok(list) = self.cluster.get(path).await else { return Ok(()) };
        let list: Value = serde_json::from_str(&list)?;
        let found: Vec<_> = list["items"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|it| it["metadata"]["namespace"].as_str())
            .collect();
        match found[..] {
            [] => note(&format!(
                "there is no Lease {name}; if a native manager runs, give spec.nativeLease its Lease, or both will work"
            )),
            [other, ..] if !found.contains(&namespace.as_str()) => {
                bail!("spec.nativeLease names the namespace {namespace}, but the Lease {name} is in {other}; change it")
            }
            _ => {}
        }
        Ok(())
    }

    /// Fails if the existing bindings name another account. A mistyped --namespace would take a running host's rights
    /// away.
    fn check_account(&self) -> anyhow::Result<()> {
        let Some(Account { namespace, service_account, .. }) = self.account else { return Ok(()) };
        for binding in self.earlier.iter().filter_map(|(_, object)| object.value()) {
            let bound = id_in(&binding["subjects"][0]);
            if binding["subjects"].is_array() && bound != Id::new(namespace.as_str(), service_account.as_str()) {
                bail!(
                    "the plugin's rights go to the host {bound}, not {namespace}/{service_account}; name that one with \
                     --namespace and --service-account, or first delete {}",
                    title(&binding),
                );
            }
        }
        Ok(())
    }

    /// Returns the stored Plugin.
    async fn write(&self, dependents: &[Value], options: &str) -> anyhow::Result<Value> {
        for crd in &self.bundle.crds {
            self.apply(crd, options).await?;
        }
        self.apply_dependents(dependents, self.before, options).await?;
        let Some(before) = self.before else { return self.apply(&self.bundle.plugin, options).await };
        // An apply would keep the fields that others have set, such as a module source that this one replaces.
        let patch = json!([
            {"op": "test", "path": "/metadata/generation", "value": before["metadata"]["generation"]},
            {"op": "replace", "path": "/spec", "value": self.bundle.plugin["spec"]},
        ]);
        let request = Request::json_patch(format!("{}?{options}", path_of(before)), &patch);
        self.cluster.value(request).await.with_context(|| format!("can't update {}", title(before)))
    }

    /// With an `owner`, they are garbage-collected when it is deleted.
    async fn apply_dependents(&self, dependents: &[Value], owner: Option<&Value>, options: &str) -> anyhow::Result<()> {
        for mut object in dependents.iter().cloned() {
            if let Some(owner) = owner {
                let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
                object["metadata"]["ownerReferences"] =
                    json!([{"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid}]);
            }
            self.apply(&object, options).await?;
        }
        Ok(())
    }

    async fn apply(&self, object: &Value, options: &str) -> anyhow::Result<Value> {
        match self.cluster.value(apply_request(object, options)).await {
            // The server checks a binding against its role, which a dry run has not made.
            Err(error) if error.reason == Reason::NotFound && options == DRY_RUN && object["roleRef"].is_object() => {
                Ok(Value::Null)
            }
            Err(error) if error.reason == Reason::NotFound && error.detail("kind") == "namespaces" => {
                anyhow::bail!("can't apply {}: create its namespace, or take that out of the manifest", title(object))
            }
            stored => stored.with_context(|| format!("can't apply {}", title(object))),
        }
    }

    /// Deletes what the new bundle no longer has, except the modules that a host or `undo` may go back to.
    async fn remove_leftovers(&self, keeps_rights: bool) -> anyhow::Result<()> {
        let (before, digest) = (self.before.unwrap_or(&Value::Null), json!(self.bundle.manifest.spec.module.digest));
        let (good, previous) = (&before["status"]["lastGood"], &before["status"]["previous"]["spec"]);
        let fallbacks =
            [&before["spec"], &good["spec"]].into_iter().chain((good["digest"] == digest).then_some(previous));
        let sources = fallbacks.map(|spec| &spec["module"]["configMap"]);
        let fallbacks = sources.flat_map(|it| it["rest"].as_array().into_iter().flatten().chain([&it["name"]]));
        let fallbacks = fallbacks.filter_map(Value::as_str);
        let fallbacks =
            fallbacks.map(|name| config_map::resource().object_path(&Id::new(self.namespace.as_str(), name), ""));
        let wanted: Vec<String> = self.bundle.dependents.iter().map(path_of).chain(fallbacks).collect();
        for (resource, object) in self.earlier.iter().filter(|(it, _)| !keeps_rights || it.kind.group() != RBAC) {
            let (path, what) = (resource.object_path(&object.id, ""), format!("{} {}", resource.kind.kind, object.id));
            if !wanted.contains(&path) {
                match self
                    .cluster
                    .send(Request::json("DELETE", path, &json!({"preconditions": {"uid": object.uid}})))
                    .await
                {
                    Err(error) if error.reason != Reason::NotFound => {
                        bail!("the plugin is in place, but its earlier {what} stays: {error}")
                    }
                    _ => show(&format!("deleted {what}")),
                }
            }
        }
        Ok(())
    }
}

/// The object as the server would store it.
pub async fn dry_run_apply(cluster: &Cluster, object: &Value) -> Result<Value, CallError> {
    cluster.value(apply_request(object, DRY_RUN)).await
}

fn apply_request(object: &Value, options: &str) -> Request {
    let request = Request::json("PATCH", format!("{}?force=true&{options}", path_of(object)), object);
    Request { content_type: "application/apply-patch+yaml", ..request }
}

fn id_in(names: &Value) -> Id {
    let field = |name: &str| names[name].as_str().unwrap_or_default();
    Id::new(field("namespace"), field("name"))
}

/// For the kinds in a bundle, whose plurals are all regular.
pub fn path_of(object: &Value) -> String {
    let (id, field) = (id_in(&object["metadata"]), |name: &str| object[name].as_str().unwrap_or_default());
    Resource::regular(field("apiVersion"), field("kind"), !id.namespace.is_empty()).object_path(&id, "")
}

pub fn title(object: &Value) -> String {
    format!("{} {}", object["kind"].as_str().unwrap_or_default(), id_in(&object["metadata"]))
}

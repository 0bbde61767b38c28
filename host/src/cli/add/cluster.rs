//! Adds a module to a cluster, or prints the objects that would.

use anyhow::{Context as _, anyhow, ensure};
use oarlock_core::descriptor::KindUse;
use oarlock_core::kind::{Resource, qualified};
use oarlock_core::manifest::Manifest;
use oarlock_core::names::PLUGIN_LABEL;
use oarlock_core::object::{Extent, Id};
use oarlock_core::rights::ClusterScoped;
use oarlock_core::write::Request;
use serde_json::{Value, json};

use super::shipment::Shipment;
use super::{Add, Addition, difference};
use crate::cli::rbac::RBAC;
use crate::cli::{note, show, show_objects};
use crate::cluster::{Cluster, Query, Settings};
use crate::loader;
use crate::source::{parse_manifest, read_manifest_text, resources};

const MANAGER: &str = "fieldManager=oarlock-add";

pub async fn add(command: &Add, addition: &Addition) -> anyhow::Result<()> {
    if command.print {
        let manifest = revised(command, addition, None).await?;
        let shipment = Shipment::new(command, addition, manifest, ClusterScoped::default()).await?;
        show("# For `kubectl apply --server-side`, in any order.");
        shipment.allowance().lines().for_each(|line| show(&format!("# {line}")));
        return show_objects(shipment.objects());
    }
    let cluster = Settings::find(command.context.as_deref()).await?.connect()?;
    check_installation(&cluster, command).await?;
    let before = cluster.find(resources::resource().object_path(&Id::new("", addition.name.as_str()), "")).await?;
    let manifest = revised(command, addition, before.as_ref()).await?;
    let scopes = served_scopes(&cluster, addition, &manifest).await?;
    let shipment = Shipment::new(command, addition, manifest, scopes).await?;
    show(&shipment.allowance());
    if let Some(before) = before.as_ref().filter(|before| before["spec"] != shipment.plugin["spec"]) {
        let [old, new] =
            [&before["spec"], &shipment.plugin["spec"]].map(|spec| serde_saphyr::to_string(spec).unwrap_or_default());
        show(&format!("Its spec changes:\n{}", difference(&old, &new)));
    }

    Delivery { cluster: &cluster, options: "&dryRun=All" }
        .deliver(&shipment, before.as_ref())
        .await
        .context("nothing was changed")?;
    let delivery = Delivery { cluster: &cluster, options: "" };
    let plugin = delivery.deliver(&shipment, before.as_ref()).await?;
    shipment.objects().for_each(|object| show(&format!("applied {}", title(object))));
    if before.is_none() {
        delivery.apply_belongings(&shipment, Some(&plugin)).await?;
    }
    if let Err(error) = remove_leftovers(&cluster, command, &shipment, before.as_ref()).await {
        note(&format!("what earlier versions needed may still be there: {error:#}"));
    }
    show(&format!("To wait for it: kubectl wait --for=condition=Ready plugin/{}", addition.name));
    Ok(())
}

/// Starts from the manifest in a folder that was named, else from the cluster's, else from one beside the module.
async fn revised(command: &Add, addition: &Addition, stored: Option<&Value>) -> anyhow::Result<Manifest> {
    let Addition { name, path, .. } = addition;
    ensure!(command.plugins.is_none() || path.exists(), "there is no {} to start from", path.display());
    let old = match stored.filter(|_| command.plugins.is_none()) {
        Some(plugin) => Manifest::from_parts(name.as_str(), &plugin["spec"])
            .map_err(|problem| anyhow!("the cluster's Plugin {name}: {problem}"))?,
        None if path.exists() => {
            note(&format!("starting from {}", path.display()));
            let manifest = read_manifest_text(path).and_then(|text| parse_manifest(&text, path));
            manifest.map_err(|problem| anyhow!("{}: {problem}", path.display()))?
        }
        None => Manifest::from_parts(name.as_str(), &json!({"module": {"path": ""}})).map_err(anyhow::Error::msg)?,
    };
    command.revise(addition, &old, stored.is_none()).await
}

async fn check_installation(cluster: &Cluster, command: &Add) -> anyhow::Result<()> {
    let (namespace, account) = (&command.account.namespace, &command.account.service_account);
    let is_served = cluster.discover(&resources::resource().kind).await?.is_some();
    ensure!(is_served, "the cluster does not serve Plugin resources; install oarlock there first");
    // Only a clear answer counts: the user need not have the right to ask.
    let is_absent =
        async |path: String| cluster.find(format!("/api/v1/namespaces/{namespace}{path}")).await == Ok(None);
    ensure!(!is_absent(String::new()).await, "there is no namespace {namespace}; name the host's with --namespace");
    if is_absent(format!("/serviceaccounts/{account}")).await {
        note(&format!(
            "there is no service account {namespace}/{account}; if the host has another, name it with --service-account"
        ));
    }
    Ok(())
}

async fn served_scopes(cluster: &Cluster, addition: &Addition, manifest: &Manifest) -> anyhow::Result<ClusterScoped> {
    let units = loader::blueprints(&addition.engine, &addition.module, manifest).await.map_err(anyhow::Error::msg)?;
    let kinds: std::collections::BTreeSet<_> = units.iter().flat_map(|unit| &unit.kinds).map(KindUse::kind).collect();
    let mut scopes = ClusterScoped::default();
    for kind in kinds {
        let global = cluster.discover(&kind).await?.filter(|resource| !resource.namespaced);
        scopes.0.extend(global.map(|resource| qualified(&resource.plural, kind.group())));
    }
    Ok(scopes)
}

struct Delivery<'a> {
    cluster: &'a Cluster,
    options: &'static str,
}

impl Delivery<'_> {
    /// Returns the stored Plugin.
    async fn deliver(&self, shipment: &Shipment, before: Option<&Value>) -> anyhow::Result<Value> {
        for crd in &shipment.crds {
            // Unforced, so that a module can't rewrite a definition that someone else keeps.
            self.apply(crd, false).await?;
        }
        self.apply_belongings(shipment, before).await?;
        let Some(before) = before else { return self.apply(&shipment.plugin, true).await };
        // An apply would keep the fields that others have set, such as a module source that this one replaces.
        let patch = json!([
            {"op": "test", "path": "/metadata/generation", "value": before["metadata"]["generation"]},
            {"op": "replace", "path": "/spec", "value": shipment.plugin["spec"]},
        ]);
        let request = Request::json_patch(format!("{}?{MANAGER}{}", path_of(before), self.options), &patch);
        self.cluster.value(request).await.with_context(|| format!("can't update {}", title(before)))
    }

    /// With an owner, they go when it is deleted.
    async fn apply_belongings(&self, shipment: &Shipment, owner: Option<&Value>) -> anyhow::Result<()> {
        for mut object in shipment.belongings.iter().cloned() {
            if let Some(Value::Object(owner)) = owner {
                let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
                object["metadata"]["ownerReferences"] =
                    json!([{"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid}]);
            }
            // The server checks a binding against its role, which a dry run has not made.
            if self.options.is_empty() || object.get("roleRef").is_none() {
                self.apply(&object, true).await?;
            }
        }
        Ok(())
    }

    async fn apply(&self, object: &Value, force: bool) -> anyhow::Result<Value> {
        let request =
            Request::json("PATCH", format!("{}?{MANAGER}&force={force}{}", path_of(object), self.options), object);
        let stored = self.cluster.value(Request { content_type: "application/apply-patch+yaml", ..request }).await;
        stored.with_context(|| format!("can't apply {}", title(object)))
    }
}

/// Deletes the modules and RBAC that earlier runs made for this plugin, but for the modules that a host may fall back to.
async fn remove_leftovers(
    cluster: &Cluster,
    command: &Add,
    shipment: &Shipment,
    before: Option<&Value>,
) -> anyhow::Result<()> {
    let Some(before) = before else { return Ok(()) };
    let (name, namespace) = (&shipment.manifest.metadata.name, command.account.namespace.as_str());
    let config_maps = Resource::regular("v1", "ConfigMap", true);
    let fallbacks = [&before["spec"], &before["status"]["lastGood"]["spec"]].into_iter();
    let fallbacks = fallbacks.filter_map(|spec| spec["module"]["configMap"]["name"].as_str());
    let fallbacks = fallbacks.map(|name| config_maps.object_path(&Id::new(namespace, name), ""));
    let wanted: Vec<String> = shipment.belongings.iter().map(path_of).chain(fallbacks).collect();

    let roles = ["RoleBinding", "Role", "ClusterRoleBinding", "ClusterRole"]
        .map(|kind| Query::all(&Resource::regular(&format!("{RBAC}/v1"), kind, !kind.starts_with("Cluster")), ""));
    for query in roles.into_iter().chain([Query::all(&config_maps, namespace)]) {
        let selector = format!("{PLUGIN_LABEL}={name}").parse().map_err(anyhow::Error::msg)?;
        let query = Query { selector, extent: Extent::Metadata, ..query };
        for object in cluster.list(&query, |object| Ok(Some(object))).await?.1 {
            let path = query.resource.object_path(&object.id, "");
            if !wanted.contains(&path) && object.owners.iter().any(|owner| before["metadata"]["uid"] == *owner.uid) {
                cluster.send(Request::json("DELETE", path, &json!({"preconditions": {"uid": object.uid}}))).await?;
                show(&format!("deleted {} {}", query.resource.kind.kind, object.id));
            }
        }
    }
    Ok(())
}

fn id_of(object: &Value) -> Id {
    let field = |name: &str| object["metadata"][name].as_str().unwrap_or_default();
    Id::new(field("namespace"), field("name"))
}

/// For the kinds in a shipment, whose plurals are all regular.
fn path_of(object: &Value) -> String {
    let (id, field) = (id_of(object), |name: &str| object[name].as_str().unwrap_or_default());
    Resource::regular(field("apiVersion"), field("kind"), !id.namespace.is_empty()).object_path(&id, "")
}

fn title(object: &Value) -> String {
    format!("{} {}", object["kind"].as_str().unwrap_or_default(), id_of(object))
}

//! The versions at which a CRD's objects are stored, and what must hold before one of them can go.

use std::collections::BTreeSet;

use serde_json::Value;

use super::endpoint::Endpoint;
use crate::object::kind::{Kind, Resource};
use crate::plugin::webhook::{Webhook, WebhookType};

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The CRD's versions that have `role`, which is `served` or `storage`.
pub fn versions<'a>(crd: &'a Value, role: &'a str) -> impl Iterator<Item = &'a str> {
    list(&crd["spec"]["versions"]).iter().filter(move |it| it[role] == true).filter_map(|it| it["name"].as_str())
}

/// The versions at which objects may be stored, by the CRD's status.
pub fn stored_versions(crd: &Value) -> impl Iterator<Item = &str> {
    list(&crd["status"]["storedVersions"]).iter().filter_map(Value::as_str)
}

/// The versions at which objects are stored or can be asked for.
fn versions_in_use(crd: &Value) -> BTreeSet<&str> {
    stored_versions(crd).chain(versions(crd, "storage")).chain(versions(crd, "served")).collect()
}

/// Whether the API server should call a webhook that converts this CRD. One with a single version left needs none.
pub fn needs_conversion(crd: &Value) -> bool {
    is_converted_by_webhook(crd) || versions_in_use(crd).len() > 1
}

/// The CRD's objects at the storage version if that is served, and otherwise at the first version that is.
pub fn preferred_resource(crd: &Value) -> Option<Resource> {
    let is_stored = |version: &&str| versions(crd, "storage").any(|stored| stored == *version);
    let (spec, version) = (&crd["spec"], versions(crd, "served").find(is_stored).or(versions(crd, "served").next())?);
    let kind = Kind::new(&format!("{}/{version}", spec["group"].as_str()?), spec["names"]["kind"].as_str()?);
    Some(Resource { kind, plural: spec["names"]["plural"].as_str()?.into(), namespaced: spec["scope"] == "Namespaced" })
}

pub fn is_converted_by_webhook(crd: &Value) -> bool {
    crd["spec"]["conversion"]["strategy"] == "Webhook"
}

fn conversion_of<'a>(crd: &Value, webhooks: &'a [Webhook]) -> Option<&'a Webhook> {
    webhooks
        .iter()
        .find(|webhook| webhook.r#type == WebhookType::Conversion && crd["metadata"]["name"] == webhook.resource())
}

/// Makes a CRD that one of `webhooks` converts say so from its first moment. Until a host answers, a request for
/// another version then fails, where otherwise the API server would store the object unconverted and prune it.
///
/// What the cluster's `stored` CRD says of its webhook stays, because a host keeps that up to date.
pub fn add_conversion(crd: &mut Value, webhooks: &[Webhook], endpoint: &Endpoint, stored: Option<&Value>) {
    if conversion_of(crd, webhooks).is_some() && crd["spec"].is_object() {
        let kept =
            stored.filter(|stored| is_converted_by_webhook(stored)).map(|stored| stored["spec"]["conversion"].clone());
        crd["spec"]["conversion"] = kept.unwrap_or_else(|| endpoint.conversion());
    }
}

/// Refuses `webhooks` if they can't convert a version that objects of `crd` are stored at. With `is_swap`, they must
/// also convert every version that it serves, since clients can use those now.
pub fn check_conversion(crd: &Value, webhooks: &[Webhook], is_swap: bool) -> Result<(), String> {
    let stored: BTreeSet<&str> = stored_versions(crd).chain(versions(crd, "storage")).collect();
    let (in_use, conversion) = (versions_in_use(crd), conversion_of(crd, webhooks));
    if in_use.len() < 2 || !(conversion.is_some() || is_converted_by_webhook(crd)) {
        return Ok(());
    }
    let is_dropped = |version: &&&str| !conversion.is_some_and(|webhook| webhook.converts(version));
    let name = crd["metadata"]["name"].as_str().unwrap_or_default();
    match (conversion, stored.iter().find(is_dropped), in_use.iter().find(is_dropped)) {
        (None, ..) => Err(format!(
            "the module does not convert {name}, whose objects are stored at {} and need that; keep the conversion, or \
             first run `oarlock migrate {name} --drop-conversion`",
            stored.into_iter().collect::<Vec<_>>().join(" and "),
        )),
        (_, Some(version), _) => Err(format!(
            "the module does not convert {version} of {name}, at which objects are stored; keep that conversion, or first \
             change the storage version and run `oarlock migrate {name}`"
        )),
        (_, _, Some(version)) if is_swap => Err(format!(
            "the module does not convert {version} of {name}, which the cluster serves; keep that conversion, or first \
             stop serving that version"
        )),
        _ => Ok(()),
    }
}

/// The name of a webhook in a list of `configurations` that takes the CRD's objects only at a version other than `kept`.
/// Without a conversion, the API server would send it objects of `kept` under the other version's name.
pub fn webhook_at_other_version<'a>(crd: &Value, kept: &str, configurations: &'a Value) -> Option<&'a str> {
    let names = |list_of: &Value, name: &Value| list(list_of).iter().any(|it| it == name);
    let is_at_other_version = |rule: &Value| {
        let mut resources = list(&rule["resources"]).iter().filter_map(|it| it.as_str()?.split('/').next());
        names(&rule["apiGroups"], &crd["spec"]["group"])
            && resources.any(|plural| crd["spec"]["names"]["plural"] == plural)
            && ![kept, "*"].iter().any(|version| names(&rule["apiVersions"], &(*version).into()))
    };
    let mut webhooks = list(&configurations["items"]).iter().flat_map(|configuration| list(&configuration["webhooks"]));
    webhooks.find(|webhook| list(&webhook["rules"]).iter().any(is_at_other_version))?["name"].as_str()
}

/// An object's `managedFields` with each entry that is not at one of the `kept` versions moved to `api_version`. None
/// if there is no such entry.
///
/// The API server converts an object to the version of each entry whenever it is applied, and fails if that version is
/// gone. Each manager keeps the fields whose paths are the same in both versions.
pub fn managed_fields_at(object: &Value, api_version: &str, kept: &[String]) -> Option<Vec<Value>> {
    let entries = list(&object["metadata"]["managedFields"]);
    let must_move = |entry: &Value| !kept.iter().any(|version| entry["apiVersion"] == **version);
    entries.iter().find(|entry| must_move(entry))?;
    let mut moved = Vec::<Value>::new();
    for mut entry in entries.iter().cloned() {
        if must_move(&entry) {
            entry["apiVersion"] = api_version.into();
        }
        let is_same = |other: &&mut Value| {
            ["manager", "operation", "subresource", "apiVersion"].iter().all(|it| other[it] == entry[it])
        };
        match moved.iter_mut().find(is_same) {
            Some(same) => json_patch::merge(&mut same["fieldsV1"], &entry["fieldsV1"]),
            None => moved.push(entry),
        }
    }
    Some(moved)
}

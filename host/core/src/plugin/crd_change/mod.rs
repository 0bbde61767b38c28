//! What replacing a CRD would do to the objects that are stored under it.
//!
//! The answer follows from the two definitions and the stored versions, so it holds for objects that are yet to be written. Where two
//! rules can't be compared, such as two patterns, the new one counts as stricter.

mod schema;
#[cfg(test)]
mod tests;

use std::fmt;

use serde_json::Value;

/// One way in which the API server would prune, hide or refuse what the old definition let it store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loss {
    pub version: String,
    /// As `.spec.ports[*].name`. Empty for the whole object.
    pub field: String,
    pub cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    #[error("is removed")]
    Removed,
    #[error("is no longer served")]
    NotServed,
    #[error("is no longer converted by a webhook")]
    NotConverted,
    #[error("no longer keeps unknown fields")]
    PrunesUnknown,
    #[error("no longer keeps null")]
    PrunesNull,
    #[error("changes its type from {from} to {to}")]
    Retyped { from: String, to: String },
    #[error("becomes required")]
    Required,
    #[error("may refuse stored values, by its {0}")]
    Stricter(&'static str),
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { version, field, cause } = self;
        if field.is_empty() { write!(f, "version {version} {cause}") } else { write!(f, "{version}: {field} {cause}") }
    }
}

/// Empty if `new` keeps and accepts all that `old` does.
pub fn losses(old: &Value, new: &Value) -> Vec<Loss> {
    // A version that holds no objects, and that is unserved or was only ever converted to, can go without a loss.
    let stored_versions = old["status"]["storedVersions"].as_array();
    let is_spare = |version: &Value| {
        stored_versions.is_some_and(|stored| !stored.contains(&version["name"]))
            && (version["served"] != true || old["spec"]["conversion"]["strategy"] == "Webhook")
    };
    let (old, new, mut losses) = (&old["spec"], &new["spec"], Vec::new());
    let mut add = |version: &Value, found: Vec<(String, Cause)>| {
        for (field, cause) in found {
            let loss = Loss { version: version["name"].as_str().unwrap_or_default().into(), field, cause };
            if !losses.contains(&loss) {
                losses.push(loss);
            }
        }
    };
    let whole = |cause| vec![(String::new(), cause)];
    let compare = |before: &Value, after: &Value| {
        schema::compare(&before["schema"]["openAPIV3Schema"], &after["schema"]["openAPIV3Schema"])
    };
    for before in list(&old["versions"]) {
        match namesake(new, before) {
            after if is_spare(before) && after.is_none_or(|after| after["served"] != true) => {}
            None => add(before, whole(Cause::Removed)),
            Some(after) if before["served"] == true && after["served"] != true => add(before, whole(Cause::NotServed)),
            Some(after) => add(before, compare(before, after)),
        }
    }
    let Some(stored) = list(&old["versions"]).iter().find(|version| version["storage"] == true) else { return losses };
    if old["preserveUnknownFields"] == true && new["preserveUnknownFields"] != true {
        add(stored, whole(Cause::PrunesUnknown));
    }
    let has_webhook = |spec: &Value| spec["conversion"]["strategy"] == "Webhook";
    if !has_webhook(new) {
        if has_webhook(old) {
            add(stored, whole(Cause::NotConverted));
        }
        // Without a webhook, an object is pruned by the schema of each version that it is written through or stored at.
        for after in list(&new["versions"]) {
            let gains =
                |role: &str| after[role] == true && namesake(old, after).is_none_or(|before| before[role] != true);
            if gains("storage") || gains("served") {
                add(after, compare(stored, after));
            }
        }
    }
    losses
}

fn namesake<'a>(spec: &'a Value, version: &Value) -> Option<&'a Value> {
    list(&spec["versions"]).iter().find(|other| other["name"] == version["name"])
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

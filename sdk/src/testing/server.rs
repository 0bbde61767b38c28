//! Objects in memory, with as much of the API server's behaviour as reconcilers usually meet.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use oarlock_core::object::error::{CallError, Reason};
use oarlock_core::object::kind::{Kind, cluster_scoped_kinds};
use oarlock_core::object::{Extent, Id, Object};
use oarlock_core::write::{Operation, Write, fold_string_data};
use serde_json::{Value, json};

#[derive(Clone, Default, PartialEq)]
struct Stored {
    value: Value,
    /// What each manager last applied, by manager and subresource.
    applied: BTreeMap<(String, String), Value>,
}

#[derive(Default)]
pub struct Server {
    objects: BTreeMap<(Kind, Id), Stored>,
    pub cluster_scoped: Vec<String>,
    without_status: Vec<String>,
    version: u64,
    /// Where the test has stopped the clock, if it has.
    pub time: Option<SystemTime>,
}

impl Server {
    pub fn now(&self) -> SystemTime {
        self.time.unwrap_or_else(SystemTime::now)
    }

    fn timestamp(&self) -> Value {
        humantime::format_rfc3339_seconds(self.now()).to_string().into()
    }

    pub fn learn(&mut self, crd: &Value) {
        let has_status = |version: &Value| version["subresources"]["status"].is_object();
        let lacks_status = !crd["spec"]["versions"].as_array().into_iter().flatten().any(has_status);
        self.without_status.extend(crd["spec"]["names"]["kind"].as_str().filter(|_| lacks_status).map(Into::into));
        let kind = crd["spec"]["names"]["kind"].as_str().filter(|_| crd["spec"]["scope"] == "Cluster");
        self.cluster_scoped.extend(kind.map(Into::into));
    }

    pub fn has_status(&self, kind: &Kind) -> bool {
        !self.without_status.contains(&kind.kind)
    }

    pub fn is_namespaced(&self, kind: &str) -> bool {
        !cluster_scoped_kinds()
            .map(|(_, kind)| kind)
            .chain(self.cluster_scoped.iter().map(String::as_str))
            .any(|known| known == kind)
    }

    pub fn get(&self, kind: &Kind, id: &Id) -> Option<Arc<Object>> {
        self.objects.get(&(kind.clone(), id.clone())).map(|stored| stored.to_object(kind))
    }

    pub fn list(&self, kind: &Kind) -> Vec<Arc<Object>> {
        self.objects.iter().filter(|((own, _), _)| own == kind).map(|(_, stored)| stored.to_object(kind)).collect()
    }

    pub fn put(&mut self, kind: &Kind, id: &Id, mut value: Value) {
        let old = self.objects.get(&(kind.clone(), id.clone())).cloned().unwrap_or_default();
        if kind.is_secret() {
            fold_string_data(&mut value).expect("stringData holds strings");
        }
        keep(&mut value, &old.value, "status", false);
        keep(&mut value["metadata"], &old.value["metadata"], "finalizers", false);
        self.store(kind, id, Stored { value, ..old });
    }

    pub fn delete(&mut self, kind: &Kind, id: &Id) {
        let now = self.timestamp();
        if let Some(stored) = self.objects.get_mut(&(kind.clone(), id.clone())) {
            stored.value["metadata"]["deletionTimestamp"] = now;
            let stored = stored.clone();
            self.store(kind, id, stored);
        }
    }

    /// Takes every reference to this owner off, as the garbage collector does for an orphaning delete.
    pub fn disown(&mut self, uid: &str) {
        for ((kind, id), mut stored) in self.objects.clone() {
            let Some(owners) = stored.value["metadata"].get_mut("ownerReferences").and_then(Value::as_array_mut) else {
                continue;
            };
            if owners.extract_if(.., |owner| owner["uid"] == uid).count() > 0 {
                if owners.is_empty() {
                    remove(&mut stored.value, &["metadata", "ownerReferences"]);
                }
                self.store(&kind, &id, stored);
            }
        }
    }

    pub fn generated_name(&self, prefix: &str) -> String {
        format!("{prefix}{:05}", self.version)
    }

    /// Returns the stored object, or none if the write would change nothing.
    pub fn write(&mut self, write: &Write) -> Result<Option<Arc<Object>>, CallError> {
        let (kind, id) = (&write.resource.kind, &write.id);
        let has_status = self.has_status(kind);
        match write.subresource.as_str() {
            "status" if !has_status => return Err(write.explain(CallError::from_status(404, b""))),
            "" | "status" => {}
            other => return Err(no_subresource(other)),
        }
        let old = self.objects.get(&(kind.clone(), id.clone()));
        let mut new = old.cloned().unwrap_or_default();
        match write.operation {
            Operation::Create if old.is_some() => {
                return Err(Reason::AlreadyExists.error(format!("{} {id} already exists", kind.kind)));
            }
            Operation::Create | Operation::Update => new.value = write.body.clone(),
            Operation::MergePatch | Operation::StrategicPatch => json_patch::merge(&mut new.value, &write.body),
            Operation::JsonPatch => {
                let invalid = |error: &dyn std::error::Error| Reason::Invalid.error(error.to_string());
                let patch: json_patch::Patch =
                    serde_json::from_value(write.body.clone()).map_err(|error| invalid(&error))?;
                json_patch::patch(&mut new.value, &patch).map_err(|error| invalid(&error))?;
            }
            Operation::Apply { force } => new.apply(write, force)?,
        }
        let before = old.map(|old| old.value.clone()).unwrap_or_default();
        if write.subresource == "status" {
            let changed = std::mem::replace(&mut new.value, before);
            keep(&mut new.value, &changed, "status", true);
        } else if has_status {
            keep(&mut new.value, &before, "status", true);
        }
        if let Some(old) = old {
            new.keep_identity(&old.value);
            if new == *old {
                return Ok(None);
            }
        }
        Ok(Some(self.store(kind, id, new)))
    }

    fn store(&mut self, kind: &Kind, id: &Id, mut stored: Stored) -> Arc<Object> {
        let place = (kind.clone(), id.clone());
        let old = self.objects.remove(&place).unwrap_or_default().value;
        stored.keep_identity(&old);
        let content = |value: &Value| {
            value.as_object().map(|all| {
                all.iter()
                    .filter(|(name, _)| !["metadata", "status"].contains(&name.as_str()))
                    .map(|(_, it)| it.clone())
                    .collect::<Vec<_>>()
            })
        };
        let generation =
            old["metadata"]["generation"].as_u64().unwrap_or(0) + u64::from(content(&old) != content(&stored.value));
        self.version += 1;
        let identity = json!({"metadata": {
            "name": id.name, "namespace": Some(&id.namespace).filter(|namespace| !namespace.is_empty()),
            "uid": stored.value["metadata"]["uid"].as_str().map_or_else(|| format!("uid-{}", self.version), Into::into),
            "resourceVersion": self.version.to_string(), "generation": generation,
        }});
        json_patch::merge(&mut stored.value, &identity);
        keep(
            &mut stored.value["metadata"],
            &json!({"creationTimestamp": self.timestamp()}),
            "creationTimestamp",
            false,
        );
        let object = stored.to_object(kind);
        if !object.terminating || !object.finalizers.is_empty() {
            self.objects.insert(place, stored);
        }
        object
    }
}

pub fn no_subresource(name: &str) -> CallError {
    Reason::Other.error(format!("the test harness has no subresource {name}"))
}

/// Gives `value` the field that `source` has. Unless `always`, only where it has none of its own.
fn keep(value: &mut Value, source: &Value, field: &str, always: bool) {
    let Some(fields) = value.as_object_mut().filter(|fields| always || fields.get(field).is_none_or(Value::is_null))
    else {
        return;
    };
    fields.remove(field);
    fields.extend(source.get(field).map(|kept| (field.to_owned(), kept.clone())));
}

/// The path to each field of `value` that is not a map, apart from those that name the object.
fn leaves(value: &Value) -> Vec<Vec<&str>> {
    fn walk(value: &Value) -> Vec<Vec<&str>> {
        let Some(fields) = value.as_object() else { return vec![Vec::new()] };
        fields
            .iter()
            .flat_map(|(name, inner)| walk(inner).into_iter().map(|path| [vec![name.as_str()], path].concat()))
            .collect()
    }
    let is_name = |path: &[&str]| matches!(path, [] | ["apiVersion" | "kind"] | ["metadata", "name" | "namespace"]);
    walk(value).into_iter().filter(|path| !is_name(path)).collect()
}

fn at<'a>(value: &'a Value, path: &[&str]) -> &'a Value {
    path.iter().fold(value, |value, name| &value[name])
}

/// Removes a field, and the maps that this leaves empty.
fn remove(value: &mut Value, path: &[&str]) {
    let (Some(fields), [name, rest @ ..]) = (value.as_object_mut(), path) else { return };
    if let Some(inner) = fields.get_mut(*name) {
        remove(inner, rest);
        if rest.is_empty() || *inner == json!({}) {
            fields.remove(*name);
        }
    }
}

impl Stored {
    fn keep_identity(&mut self, old: &Value) {
        for field in ["name", "namespace", "uid", "resourceVersion", "generation", "deletionTimestamp"] {
            keep(&mut self.value["metadata"], &old["metadata"], field, !old.is_null());
        }
        // A test may state an object's age.
        keep(&mut self.value["metadata"], &old["metadata"], "creationTimestamp", false);
    }

    fn apply(&mut self, write: &Write, force: bool) -> Result<(), CallError> {
        let manager = (write.manager.clone(), write.subresource.clone());
        let before = self.applied.remove(&manager).unwrap_or_default();
        let is_contested = |path: &&Vec<&str>| {
            ![&Value::Null, at(&write.body, path), at(&before, path)].contains(&at(&self.value, path))
        };
        if let Some(path) = leaves(&write.body).iter().find(is_contested).filter(|_| !force) {
            return Err(Reason::FieldConflict.error(format!("another manager has set .{}", path.join("."))));
        }
        for path in leaves(&before) {
            let is_wanted = self.applied.values().chain([&write.body]).any(|body| !at(body, &path).is_null());
            // A field that someone else has changed since is theirs.
            if !is_wanted && at(&self.value, &path) == at(&before, &path) {
                remove(&mut self.value, &path);
            }
        }
        json_patch::merge(&mut self.value, &write.body);
        self.applied.extend((!leaves(&write.body).is_empty()).then(|| (manager, write.body.clone())));
        Ok(())
    }

    fn to_object(&self, kind: &Kind) -> Arc<Object> {
        let mut value = self.value.clone();
        let entry = |((manager, subresource), body): (&(String, String), &Value)| {
            let mut fields = json!({});
            for path in leaves(body).iter().filter(|path| !at(&self.value, path).is_null()) {
                *path.iter().fold(&mut fields, |set, name| &mut set[format!("f:{name}")]) = json!({});
            }
            json!({
                "manager": manager, "operation": "Apply", "subresource": subresource, "apiVersion": kind.api_version,
                "fieldsV1": fields,
            })
        };
        value["metadata"]["managedFields"] = self.applied.iter().map(entry).collect();
        Arc::new(Object::parse(&value.to_string(), kind, Extent::Whole).expect("the object's metadata is well formed"))
    }
}

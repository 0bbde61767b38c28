//! An object as the host keeps it: compact JSON, with the few fields that the host needs parsed beside it.
//!
//! Only the top two levels are ever taken apart, so no content, however deep, can make an object unreadable.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use crate::child::Stamp;
use crate::kind::Kind;

/// On a Secret, this annotation repeats the data.
pub(crate) const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Names an object within its kind. `namespace` is empty for a cluster-scoped one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Id {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl Id {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace.is_empty() { self.name.fmt(f) } else { write!(f, "{}/{}", self.namespace, self.name) }
    }
}

/// A resourceVersion. Versions are ordered only within one resource.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
pub struct Version(Box<str>);

impl Version {
    pub fn new(text: &str) -> Self {
        Self(text.into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Ord for Version {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.0.len(), &self.0).cmp(&(other.0.len(), &other.0))
    }
}

impl PartialOrd for Version {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// An owner reference.
#[derive(Clone, Debug, Deserialize)]
pub struct Owner {
    pub uid: Box<str>,
    #[serde(default)]
    pub controller: bool,
}

/// An entry of `managedFields`, without the fields.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Manager {
    pub manager: Box<str>,
    pub operation: Box<str>,
    pub subresource: Box<str>,
}

impl Manager {
    pub fn applied(&self) -> bool {
        &*self.operation == "Apply"
    }
}

/// How much of an object is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Extent {
    Whole,
    Metadata,
}

#[derive(Debug)]
pub struct Object {
    pub id: Id,
    pub uid: Box<str>,
    pub version: Version,
    pub extent: Extent,
    pub terminating: bool,
    pub finalizers: Box<[Box<str>]>,
    pub owners: Box<[Owner]>,
    /// Set only if the stamp names this very object.
    pub stamp: Option<Box<Stamp>>,
    /// Only oarlock's own field managers.
    pub managers: Box<[Manager]>,
    labels: Box<[(Box<str>, Box<str>)]>,
    json: Box<str>,
    managed_fields: Option<Box<RawValue>>,
}

/// One level of a JSON object.
pub(crate) type Fields<'a> = BTreeMap<Cow<'a, str>, &'a RawValue>;

fn field<'a, T: Deserialize<'a> + Default>(fields: &Fields<'a>, name: &str) -> serde_json::Result<T> {
    let value = fields.get(name).map(|raw| serde_json::from_str::<Option<T>>(raw.get())).transpose()?;
    Ok(value.flatten().unwrap_or_default())
}

impl Object {
    /// Reads what the API server sent. The result names `kind`, which list items and metadata replies don't.
    pub fn parse(json: &str, kind: &Kind, extent: Extent) -> serde_json::Result<Self> {
        let mut top: Fields = serde_json::from_str(json)?;
        let mut metadata: Fields = field(&top, "metadata")?;
        let mut annotations: Fields = field(&metadata, "annotations")?;
        let managed_fields = metadata.remove("managedFields").map(ToOwned::to_owned);

        let kept_annotations;
        if extent == Extent::Metadata {
            top.clear();
            if annotations.remove(LAST_APPLIED).is_some() {
                kept_annotations = to_raw_value(&annotations)?;
                metadata.insert("annotations".into(), &kept_annotations);
            }
        }
        let replaced = [
            ("apiVersion", to_raw_value(&kind.api_version)?),
            ("kind", to_raw_value(&kind.kind)?),
            ("metadata", to_raw_value(&metadata)?),
        ];
        top.extend(replaced.iter().map(|(name, raw)| (Cow::from(*name), &**raw)));

        let id = Id { namespace: field(&metadata, "namespace")?, name: field(&metadata, "name")? };
        let managers: Vec<Manager> = match &managed_fields {
            Some(raw) => serde_json::from_str::<Option<_>>(raw.get())?.unwrap_or_default(),
            None => Vec::new(),
        };
        Ok(Self {
            uid: field(&metadata, "uid")?,
            version: field(&metadata, "resourceVersion")?,
            extent,
            terminating: field::<Option<String>>(&metadata, "deletionTimestamp")?.is_some(),
            finalizers: field(&metadata, "finalizers")?,
            owners: field(&metadata, "ownerReferences")?,
            stamp: Stamp::read(&field::<String>(&annotations, Stamp::ANNOTATION)?, kind, &id).map(Box::new),
            managers: managers.into_iter().filter(|entry| entry.manager.starts_with("oarlock.dev/")).collect(),
            labels: field::<BTreeMap<_, _>>(&metadata, "labels")?.into_iter().collect(),
            json: serde_json::to_string(&top)?.into(),
            managed_fields,
            id,
        })
    }

    /// The object without `managedFields`.
    pub fn json(&self) -> &str {
        &self.json
    }

    /// The object as a module gets it.
    pub fn text(&self, managed_fields: bool) -> String {
        if managed_fields { self.json_with_managed_fields() } else { self.json().to_owned() }
    }

    /// The object with its `managedFields`.
    pub fn json_with_managed_fields(&self) -> String {
        self.with_managed_fields().unwrap_or_else(|| self.json.to_string())
    }

    fn with_managed_fields(&self) -> Option<String> {
        let mut top: Fields = serde_json::from_str(&self.json).ok()?;
        let mut metadata: Fields = field(&top, "metadata").ok()?;
        metadata.insert("managedFields".into(), self.managed_fields.as_ref()?);
        let metadata = to_raw_value(&metadata).ok()?;
        top.insert("metadata".into(), &metadata);
        serde_json::to_string(&top).ok()
    }

    /// The object as a tree, without `managedFields`; none if it is nested too deeply.
    pub fn value(&self) -> Option<Value> {
        serde_json::from_str(&self.json).ok()
    }

    /// The entries of `managedFields`; none if they are nested too deeply.
    pub(crate) fn managed_fields(&self) -> Option<Vec<Value>> {
        self.managed_fields.as_ref().map_or(Some(Vec::new()), |raw| serde_json::from_str(raw.get()).ok())
    }

    /// The same object with only its metadata.
    pub fn to_metadata(&self, kind: &Kind) -> serde_json::Result<Self> {
        Self::parse(&self.json_with_managed_fields(), kind, Extent::Metadata)
    }

    pub fn label(&self, name: &str) -> Option<&str> {
        self.labels.iter().find(|(key, _)| &**key == name).map(|(_, value)| &**value)
    }

    pub fn has_any_annotation(&self, names: &[String]) -> bool {
        let annotations =
            || field::<Fields>(&field(&serde_json::from_str(&self.json).ok()?, "metadata").ok()?, "annotations").ok();
        annotations().is_some_and(|all| names.iter().any(|name| all.contains_key(name.as_str())))
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers.iter().any(|finalizer| &**finalizer == name)
    }

    /// Whether both are one state of one object. A version alone can repeat after etcd is restored.
    pub fn is_same(&self, other: &Self) -> bool {
        self.version == other.version && self.json == other.json
    }

    /// Whether the two differ in nothing but their status and version.
    pub fn differs_only_in_status(&self, other: &Self) -> bool {
        fn outside_status(object: &Object) -> Option<Vec<(Cow<'_, str>, &str)>> {
            let mut top: Fields = serde_json::from_str(&object.json).ok()?;
            let mut metadata: Fields = field(&top, "metadata").ok()?;
            top.retain(|name, _| name != "status" && name != "metadata");
            metadata.remove("resourceVersion");
            Some(top.into_iter().chain(metadata).map(|(name, raw)| (name, raw.get())).collect())
        }
        self.extent == Extent::Whole && outside_status(self).is_some_and(|rest| Some(rest) == outside_status(other))
    }
}

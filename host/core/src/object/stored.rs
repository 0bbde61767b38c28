//! An object as the host keeps it: compact JSON, with the few fields that the host needs parsed beside it.
//!
//! Only the top two levels are ever taken apart, so no content, however deep, can make an object unreadable.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use serde::Deserialize;
use serde_json::Value;

use crate::base::fields::{Fields, Levels, Text};
use crate::base::fingerprint::Fingerprint;
use crate::base::shared::{self, shared};
use crate::object::kind::Kind;
use crate::object::managed_fields::pieces;
use crate::object::projection::ProjectionCache;
use crate::object::stamp::Stamp;

/// On a Secret, this annotation repeats the data.
pub(crate) const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Names an object within its kind. `namespace` is empty for a cluster-scoped one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Id {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl Id {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: shared(namespace), name: shared(name) }
    }
}

/// Orders by namespace and then name. Equal names mostly share one allocation, so their bytes need not be compared.
impl Ord for Id {
    fn cmp(&self, other: &Self) -> Ordering {
        let order = |a: &Arc<str>, b: &Arc<str>| if Arc::ptr_eq(a, b) { Ordering::Equal } else { a.cmp(b) };
        order(&self.namespace, &other.namespace).then_with(|| order(&self.name, &other.name))
    }
}

impl PartialOrd for Id {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace.is_empty() { self.name.fmt(f) } else { write!(f, "{}/{}", self.namespace, self.name) }
    }
}

/// A resourceVersion. Versions are ordered only within one resource.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, Deserialize)]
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
    #[serde(deserialize_with = "shared::text")]
    pub uid: Arc<str>,
    #[serde(default)]
    pub controller: bool,
}

/// An entry of `managedFields`, without the fields.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Manager {
    #[serde(deserialize_with = "shared::text")]
    pub manager: Arc<str>,
    #[serde(deserialize_with = "shared::text")]
    pub operation: Arc<str>,
    #[serde(deserialize_with = "shared::text")]
    pub subresource: Arc<str>,
}

impl Manager {
    pub(crate) const OWN_PREFIX: &str = "oarlock.dev/";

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
    pub uid: Arc<str>,
    pub version: Version,
    pub extent: Extent,
    pub terminating: bool,
    pub finalizers: Box<[Box<str>]>,
    pub owners: Box<[Owner]>,
    /// Set only if the stamp names this very object.
    pub stamp: Option<Box<Stamp>>,
    /// Only oarlock's own field managers.
    pub managers: Box<[Manager]>,
    labels: Box<[(Arc<str>, Arc<str>)]>,
    json: Box<str>,
    /// Cut into [`pieces`]. Empty if the object has no `managedFields`.
    managed_fields: Box<[Arc<str>]>,
    pub(crate) projections: ProjectionCache,
}

impl Object {
    /// Reads what the API server sent. The result names `kind`, which list items and metadata replies don't.
    pub fn parse(json: &str, kind: &Kind, extent: Extent) -> serde_json::Result<Self> {
        let Levels { mut top, mut metadata } = serde_json::from_str(json)?;
        let mut annotations: Fields = metadata.read("annotations")?;
        let mut managers: Vec<Manager> = metadata.read("managedFields")?;
        managers.retain(|entry| entry.manager.starts_with(Manager::OWN_PREFIX));
        let managed_fields = metadata.remove("managedFields").map(pieces).unwrap_or_default();

        let kept_annotations;
        if extent == Extent::Metadata {
            top = Fields::default();
            if annotations.remove(LAST_APPLIED).is_some() {
                kept_annotations = annotations.to_json();
                metadata.set("annotations", &kept_annotations);
            }
        }
        let texts = [serde_json::to_string(&kind.api_version)?, serde_json::to_string(&kind.kind)?, metadata.to_json()];
        for (name, json) in ["apiVersion", "kind", "metadata"].into_iter().zip(&texts) {
            top.set(name, json);
        }

        let text = |fields: &Fields, name| fields.read(name).map(|Text(text)| shared(&text));
        let id = Id { namespace: text(&metadata, "namespace")?, name: text(&metadata, "name")? };
        let label = |(name, json)| Ok((shared(name), shared(&serde_json::from_str::<Text>(json)?.0)));
        let labels: Vec<_> = metadata.read::<Fields>("labels")?.iter().map(label).collect::<serde_json::Result<_>>()?;
        Ok(Self {
            uid: text(&metadata, "uid")?,
            version: metadata.read("resourceVersion")?,
            extent,
            terminating: metadata.read::<Option<Text>>("deletionTimestamp")?.is_some(),
            finalizers: metadata.read("finalizers")?,
            // A copy takes only the memory that it needs, whereas a vector that is shrunk may keep its old allocation.
            owners: metadata.read::<Vec<Owner>>("ownerReferences")?.as_slice().into(),
            managers: managers.as_slice().into(),
            labels: labels.as_slice().into(),
            stamp: Stamp::read(&annotations.read::<Text>(Stamp::ANNOTATION)?.0, kind, &id).map(Box::new),
            json: top.to_json().into(),
            managed_fields,
            projections: ProjectionCache::default(),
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
        let (Levels { mut top, mut metadata }, managed_fields) = (self.levels()?, self.managed_fields());
        metadata.set("managedFields", Some(&managed_fields).filter(|text| !text.is_empty())?);
        let metadata = metadata.to_json();
        top.set("metadata", &metadata);
        Some(top.to_json())
    }

    pub(crate) fn levels(&self) -> Option<Levels<'_>> {
        serde_json::from_str(&self.json).ok()
    }

    /// The object as a tree, without `managedFields`; none if it is nested too deeply.
    pub fn value(&self) -> Option<Value> {
        serde_json::from_str(&self.json).ok()
    }

    /// The `managedFields` as JSON, or `""` if there are none.
    pub(crate) fn managed_fields(&self) -> String {
        self.managed_fields.concat()
    }

    /// The same object with only its metadata.
    pub fn to_metadata(&self, kind: &Kind) -> serde_json::Result<Self> {
        Self::parse(&self.json_with_managed_fields(), kind, Extent::Metadata)
    }

    pub fn label(&self, name: &str) -> Option<&str> {
        self.labels().find(|(key, _)| *key == name).map(|(_, value)| value)
    }

    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.labels.iter().map(|(name, value)| (&**name, &**value))
    }

    pub fn has_any_annotation(&self, names: &[String]) -> bool {
        let annotations = self.levels().and_then(|levels| levels.metadata.read::<Fields>("annotations").ok());
        annotations.is_some_and(|all| names.iter().any(|name| all.get(name).is_some()))
    }

    pub fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers.iter().any(|finalizer| &**finalizer == name)
    }

    /// Whether it is being deleted in a way that sets its dependents free.
    pub fn is_orphaning(&self) -> bool {
        self.terminating && self.has_finalizer("orphan")
    }

    pub fn created(&self) -> Option<SystemTime> {
        humantime::parse_rfc3339(&self.levels()?.metadata.read::<Text>("creationTimestamp").ok()?.0).ok()
    }

    /// 0 for a kind that has none.
    pub fn generation(&self) -> i64 {
        self.levels().and_then(|levels| levels.metadata.read("generation").ok()).unwrap_or_default()
    }

    /// Changes when someone edits the spec, the labels or the annotations. For a kind with no generation, all content
    /// counts as spec.
    pub fn spec_fingerprint(&self) -> Fingerprint {
        let levels = self.levels();
        let part = |name| levels.as_ref().and_then(|levels| levels.metadata.get(name)).unwrap_or_default();
        let top = levels.iter().filter(|_| part("generation").is_empty()).flat_map(|levels| levels.top.iter());
        let content = top.filter(|(name, _)| !["metadata", "status"].contains(name)).map(|(_, json)| json);
        Fingerprint::of(["generation", "labels", "annotations"].map(part).into_iter().chain(content))
    }

    /// Whether both are one state of one object. A version alone can repeat after etcd is restored.
    pub fn is_same(&self, other: &Self) -> bool {
        self.version == other.version && self.json == other.json
    }

    /// Whether the two differ in nothing but their status and version.
    pub fn differs_only_in_status(&self, other: &Self) -> bool {
        fn outside_status(object: &Object) -> Option<[Fields<'_>; 2]> {
            let Levels { mut top, mut metadata } = object.levels()?;
            top.remove("status");
            metadata.remove("resourceVersion");
            Some([top, metadata])
        }
        self.extent == Extent::Whole && outside_status(self).is_some_and(|rest| Some(rest) == outside_status(other))
    }
}

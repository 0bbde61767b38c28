//! What an admission webhook is told, and what it answers.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::marker::PhantomData;
use std::time::SystemTime;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::kind::{Kind, Resource, decode_object};
use crate::module::NoConfig;
use crate::objects::Objects;

/// What a request does. A patch or an apply is `Create` or `Update`, by its effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Operation {
    Create,
    Update,
    Delete,
    /// A stream to a pod or the like, as for `kubectl exec`.
    Connect,
}

/// Who sent a request, as the API server has authenticated them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct User {
    pub username: String,
    pub uid: String,
    pub groups: Vec<String>,
    pub extra: BTreeMap<String, Vec<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Attributes {
    operation: Operation,
    namespace: String,
    name: String,
    user: User,
    dry_run: bool,
}

/// One request for an object of type `T`, in a module whose config is `C`.
///
/// A webhook can read from the host's caches what the module declares. It can't write, send HTTP or use the stash. The
/// caches may be a moment behind, and two requests at once don't see each other.
pub struct Admission<T, C = NoConfig> {
    pub(crate) attributes: Attributes,
    pub(crate) config: C,
    pub(crate) object: Option<String>,
    pub(crate) old: Option<String>,
    pub(crate) decodes: PhantomData<T>,
}

impl<T: DeserializeOwned, C> Admission<T, C> {
    pub fn operation(&self) -> Operation {
        self.attributes.operation
    }

    /// The object's name. A mutation sees none while the object has only a `generateName`.
    pub fn name(&self) -> &str {
        &self.attributes.name
    }

    /// The object's namespace; empty if it has none.
    pub fn namespace(&self) -> &str {
        &self.attributes.namespace
    }

    pub fn user(&self) -> &User {
        &self.attributes.user
    }

    /// Whether the API server will store nothing, as for `kubectl --dry-run=server`.
    pub fn is_dry_run(&self) -> bool {
        self.attributes.dry_run
    }

    /// The plugin's config. No class's config is merged over it.
    pub fn config(&self) -> &C {
        &self.config
    }

    /// The time of day. In the test harness, it is the [harness's clock](crate::testing::Cluster::set_time).
    pub fn now(&self) -> SystemTime {
        crate::host::now()
    }

    /// The stored object, for an update or a delete.
    pub fn old(&self) -> Result<Option<T>> {
        self.old.as_deref().map(decode_object).transpose()
    }

    /// The object as the API server sent it, with the fields that your type leaves out. None for a delete.
    pub fn object_json(&self) -> Option<&str> {
        self.object.as_deref()
    }

    /// The cached object of that name in the request's namespace, if there is one.
    pub fn get<R: Resource>(&self, name: &str) -> Result<Option<R>> {
        self.objects().get(name)
    }

    /// The cached objects in the request's namespace, or in all if it has none.
    pub fn list<R: Resource>(&self) -> Result<Vec<R>> {
        self.objects().list()
    }

    /// Every option for reading `R`'s kind. Of a [metadata-only](crate::Use::metadata_only) kind, a webhook gets only
    /// the metadata.
    pub fn objects<R: Resource>(&self) -> Objects<R> {
        self.objects_of(Kind::of::<R>())
    }

    /// Like [`Admission::objects`], for a type that does not name its kind, such as `serde_json::Value`.
    pub fn objects_of<R: DeserializeOwned>(&self, kind: Kind) -> Objects<R> {
        Objects::new(kind).cached()
    }
}

/// A webhook's answer. The request is allowed unless it has an error.
///
/// ```
/// # use oarlock_sdk::Verdict;
/// # let (replicas, image) = (12, "shop:latest");
/// let mut verdict = Verdict::allow();
/// if replicas > 9 {
///     verdict.error("spec.replicas", "must be at most 9");
/// }
/// if image.ends_with(":latest") {
///     verdict.warning("spec.image: the tag latest can change at any time");
/// }
/// ```
#[derive(Clone, Debug, Default, Serialize)]
pub struct Verdict {
    errors: Vec<FieldError>,
    warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
struct FieldError {
    field: String,
    message: String,
}

impl Verdict {
    pub fn allow() -> Self {
        Self::default()
    }

    /// Refuses the request as a whole, as when this user may not make it.
    pub fn forbid(message: impl Display) -> Self {
        let mut verdict = Self::allow();
        verdict.error("", message);
        verdict
    }

    /// Refuses the request because of a field, such as `spec.ports[0].name`. The user sees every error.
    pub fn error(&mut self, field: &str, message: impl Display) {
        self.errors.push(FieldError { field: field.into(), message: message.to_string() });
    }

    /// Adds a line that `kubectl` shows, whether or not the request is allowed.
    pub fn warning(&mut self, message: impl Display) {
        self.warnings.push(message.to_string());
    }
}

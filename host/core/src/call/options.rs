//! The targets and options of a module's calls.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::base::text::shorten;
use crate::object::Id;
use crate::object::error::{CallError, Reason};
use crate::object::field_path::FieldPath;
use crate::object::filter::{Filter, Index};
use crate::object::kind::{Kind, Resource};
use crate::object::names::{ControllerName, FieldManager, ManagerSuffix, Namespace, Role};
use crate::object::projection::{MAX_PATHS, Projection};
use crate::object::selector::Selector;
use crate::plugin::descriptor::KindUse;
use crate::write::deletion::Propagation;
use crate::write::{FieldValidation, Operation};

/// The most bytes of a call's options.
const MAX_OPTIONS: usize = 16 * 1024;

/// One object, as a module names it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    #[serde(flatten)]
    pub kind: Kind,
    pub namespace: Option<String>,
    pub name: String,
}

impl Target {
    /// Checks the names, so that they can only ever be one path segment each.
    pub fn id(&self, resource: &Resource, key: &Id, may_be_unnamed: bool) -> Result<Id, CallError> {
        let name = &self.name;
        if name.is_empty() && !may_be_unnamed {
            return Err(Reason::Invalid.error(format!("the {} has no name", self.kind.kind)));
        }
        if name.len() > 253
            || name == "."
            || name == ".."
            || name.contains(|c: char| "/%".contains(c) || c.is_control())
        {
            return Err(Reason::Invalid.error(format!("{:?} is not the name of an object", shorten(name, 300))));
        }
        match self.namespace.as_deref().unwrap_or(&key.namespace) {
            _ if !resource.namespaced => Ok(Id::new("", name)),
            "" => Err(Reason::Invalid.error(format!("{} {name:?} needs a namespace", self.kind.kind))),
            namespace => {
                namespace.parse::<Namespace>().map_err(|problem| Reason::Invalid.error(problem))?;
                Ok(Id::new(namespace, name))
            }
        }
    }
}

/// Reads a call's options.
pub fn options<T: DeserializeOwned>(json: &str) -> Result<T, CallError> {
    if json.len() > MAX_OPTIONS {
        return Err(Reason::Invalid.error(format!("the call's options are over the limit of {MAX_OPTIONS} bytes")));
    }
    serde_json::from_str(json)
        .map_err(|error| Reason::Invalid.error(format!("the call's options are invalid: {error}")))
}

/// The options of a call that has none yet.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoOptions {}

/// The options of `get`.
#[derive(Debug, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct GetOptions {
    pub from: Source,
    /// Keep `metadata.managedFields` in the object.
    pub managed_fields: bool,
    /// Read this subresource, such as `scale`, from the API server.
    pub subresource: String,
    /// Read and watch only these fields, at most 64, in the cache. Left out: the whole object.
    pub fields: Option<Vec<FieldPath>>,
}

impl GetOptions {
    pub fn projection(&self, usage: &KindUse) -> Result<Option<Arc<Projection>>, CallError> {
        let needs_more = self.from == Source::Live || self.managed_fields || !self.subresource.is_empty();
        self.fields.as_deref().map(|paths| projection(paths, usage, needs_more)).transpose()
    }
}

/// Refuses fields that the cache does not hold, which would look missing and never wake the key.
fn projection(paths: &[FieldPath], usage: &KindUse, needs_more: bool) -> Result<Arc<Projection>, CallError> {
    let is_managed_fields = |path: &FieldPath| path.steps().take(2).eq(["metadata", "managedFields"]);
    let problem = if paths.len() > MAX_PATHS {
        format!("a read may name at most {MAX_PATHS} fields")
    } else if needs_more || paths.iter().any(is_managed_fields) {
        "a read that names fields comes from the cache, so it can't be live, of a subresource or of managedFields"
            .into()
    } else if let Some(path) = paths.iter().find(|path| usage.metadata_only && !path.is_in_metadata()) {
        format!("only the metadata of {} is cached, so a read can't name the field {path}", usage.kind())
    } else {
        return Ok(Arc::new(Projection::new(paths)));
    };
    Err(Reason::Invalid.error(problem))
}

/// Where a read looks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub enum Source {
    /// The cache, or the API server for a kind of which only metadata is cached.
    #[default]
    Default,
    /// The API server.
    Live,
    /// The cache, even if it holds only metadata.
    Cache,
}

/// The options of `list`.
#[derive(Debug, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ListOptions {
    pub from: Source,
    /// Keep `metadata.managedFields` in the objects.
    pub managed_fields: bool,
    /// Left out: the key's namespace, or all if it has none. `*`: all that are granted.
    pub namespace: Option<String>,
    pub selector: Selector,
    /// Left out: no lookup.
    pub by: Option<Lookup>,
    /// Only the primaries of this controller of the unit: those in its class, selector and annotations.
    pub taken_by: Option<ControllerName>,
    /// Read and watch only these fields, at most 64, in the cache. Left out: whole objects.
    pub fields: Option<Vec<FieldPath>>,
}

impl ListOptions {
    /// What a list of `usage`'s kind asks for, in a reconcile of `key`.
    pub fn filter(&self, usage: &KindUse, resource: &Resource, key: &Id) -> Result<Filter, CallError> {
        let namespace = match self.namespace.as_deref().unwrap_or(&key.namespace) {
            _ if !resource.namespaced => Some(""),
            "" | "*" => None,
            name => name.parse::<Namespace>().map(|_| Some(name)).map_err(|problem| Reason::Invalid.error(problem))?,
        };
        let index = match &self.by {
            Some(Lookup::Index { field, .. } | Lookup::Lacking(field)) if !usage.indexes.contains(field) => {
                return Err(Reason::Forbidden
                    .error(format!("the module did not declare the index {field} on {}", resource.kind)));
            }
            Some(Lookup::Index { field, value }) => Some((Index::Field(field.clone()), value.clone())),
            Some(Lookup::Lacking(field)) => Some((Index::Lacking(field.clone()), String::new())),
            Some(Lookup::Owner(uid)) => Some((Index::Owner, uid.clone())),
            Some(Lookup::Term(_)) if !usage.has_terms => {
                return Err(Reason::Forbidden.error(format!("the module did not declare terms on {}", resource.kind)));
            }
            Some(Lookup::Term(_)) | None => None,
        };
        let needs_more = self.from == Source::Live || self.managed_fields;
        let projection = self.fields.as_deref().map(|paths| projection(paths, usage, needs_more)).transpose()?;
        Ok(Filter {
            namespace: namespace.map(Into::into),
            selector: self.selector.clone(),
            index,
            taken_by: None,
            projection,
        })
    }
}

/// Narrows a list through an index.
#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub enum Lookup {
    /// The objects with this value in a field that the module declared as an index.
    Index { field: FieldPath, value: String },
    /// The objects in which a field that the module declared as an index is missing or empty, in any item of a list on
    /// its way.
    Lacking(FieldPath),
    /// The objects that have an owner with this uid.
    Owner(String),
    /// The objects to which `map-events` gave this term, and all that it has not seen in their newest state.
    Term(String),
}

/// The options of `create`, `update`, `apply` and `patch`.
#[derive(Clone, Debug, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[allow(clippy::struct_excessive_bools)]
pub struct WriteOptions {
    /// Write this subresource, such as `status`.
    pub subresource: String,
    /// A suffix for the field manager, so that this apply keeps its own set of fields.
    pub manager: Option<ManagerSuffix>,
    /// The field manager's whole name, in place of the host's. Not for a child.
    pub field_manager: Option<FieldManager>,
    /// What the API server does with an unknown field. Left out: `Warn`. An apply always fails.
    pub field_validation: Option<FieldValidation>,
    /// Have the API server answer, and store nothing. Not for a child.
    pub dry_run: bool,
    /// Keep `metadata.managedFields` in the returned object.
    pub managed_fields: bool,
    /// Let the write land on a newer version than this reconcile saw. If it changes the object, it runs the key again.
    pub unpinned: bool,
    /// For `apply`: fail with `field-conflict` rather than take a field from another manager.
    pub unforced: bool,
    /// For `apply`: keep the object as a child of this key.
    pub child: Option<ChildMode>,
    /// For the apply of a child: make it only if it is missing, and else return it as it is. It is never pruned.
    pub once: bool,
    /// For the apply of a child: if the server refuses the change but would take the child as a new object, delete it
    /// with this propagation and make it again.
    pub remake: Option<Propagation>,
}

impl WriteOptions {
    /// The operation that a call with these options is, and what its object is to the key.
    pub fn resolve(&self, operation: Operation, is_primary: bool) -> Result<(Operation, Role), CallError> {
        let invalid = |why: &str| Err(Reason::Invalid.error(why));
        let operation = match (operation.is_apply(), self.unforced, self.child) {
            (true, unforced, _) => Operation::Apply { force: !unforced },
            (false, false, None) => operation,
            _ => return invalid("only an apply takes the options unforced and child"),
        };
        match (is_primary, self.child) {
            (_, None) if self.once => invalid("only the apply of a child takes the option once"),
            _ if self.remake.is_some() && (self.child.is_none() || self.once || self.manager.is_some()) => {
                invalid("only the apply of a whole child takes the option remake, so not with once or manager")
            }
            (_, Some(_)) if self.dry_run || self.field_manager.is_some() => {
                invalid("the apply of a child takes neither dryRun nor fieldManager")
            }
            (true, Some(_)) => invalid("the primary can't be its own child"),
            (false, Some(_)) if self.unpinned || !self.subresource.is_empty() => {
                invalid("a child is applied pinned and whole; leave out unpinned and subresource")
            }
            (false, Some(_)) => Ok((operation, Role::Child)),
            (true, None) => Ok((operation, Role::Primary)),
            (false, None) => Ok((operation, Role::Other)),
        }
    }
}

/// Which existing objects an apply may make a child.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub enum ChildMode {
    /// Only this primary's own.
    Own,
    /// Also one that has no controller.
    Adopt,
}

/// The options of `on-done`. What is left out stays as an earlier call set it.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct DoneOptions {
    /// False: keep every child, whether or not this reconcile named it.
    pub prune: Option<bool>,
    /// True: prune even if this reconcile applied or kept no child. Left out: as the controller declared.
    pub allow_empty: Option<bool>,
    /// In the phase `apply`: also run again after this many milliseconds.
    pub resync_after_ms: Option<u64>,
    /// True, in the phase `apply`: this reconcile has named every child that it wants, so prune even if it goes on to
    /// end with `retry` or `stalled`.
    pub prune_on_failure: Option<bool>,
}

impl DoneOptions {
    pub fn or(self, earlier: Self) -> Self {
        Self {
            prune: self.prune.or(earlier.prune),
            allow_empty: self.allow_empty.or(earlier.allow_empty),
            resync_after_ms: self.resync_after_ms.or(earlier.resync_after_ms),
            prune_on_failure: self.prune_on_failure.or(earlier.prune_on_failure),
        }
    }
}

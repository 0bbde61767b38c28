//! How a module asks for a deletion, and what becomes of the object.

use serde::{Deserialize, Serialize};

use crate::write::pin::Preconditions;

/// The options of `delete`.
#[derive(Clone, Debug, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct DeleteOptions {
    /// Delete the object even if it has changed since this reconcile saw it.
    pub unpinned: bool,
    /// Fail with `conflict` unless the object has this uid.
    pub uid: Option<String>,
    /// Fail with `conflict` unless the object has this version.
    pub resource_version: Option<String>,
    pub propagation: Propagation,
    /// Left out: the kind's default.
    pub grace_period_seconds: Option<u32>,
    /// Have the API server answer, and delete nothing. The result is then `terminating`.
    pub dry_run: bool,
}

impl DeleteOptions {
    pub fn preconditions(&self) -> Preconditions {
        Preconditions { unpinned: self.unpinned, uid: self.uid.clone(), version: self.resource_version.clone() }
    }
}

/// What becomes of the objects that a deleted one owns.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub enum Propagation {
    #[default]
    Background,
    Foreground,
    Orphan,
}

/// What became of a deleted object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Deletion {
    Gone,
    Terminating,
}

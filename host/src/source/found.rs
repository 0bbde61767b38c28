//! A plugin as it was read from a folder or a Plugin resource, before it is loaded.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt as _;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use oarlock_core::object::names::Digest;
use oarlock_core::plugin::manifest::Manifest;
use oarlock_core::plugin::status::LastGood;

use super::signature::bundle_path;

/// By the name of the resource, or of the file without its extension.
pub type Plugins = BTreeMap<String, Found>;

#[derive(Clone, Debug)]
pub struct Found {
    pub origin: Origin,
    pub manifest: Result<Arc<Manifest>, String>,
    /// False for a `.wasm` file without a manifest. That is reported, but does not run and claims no class.
    pub has_manifest: bool,
    /// The manifest's grants, namespaces, network and webhooks, if those are valid. They apply even if the rest is not.
    pub bounds: Option<Arc<Manifest>>,
    /// What to run if this version is refused.
    pub last_good: Option<LastGood>,
}

/// Two are equal if loading them would give the same result.
impl PartialEq for Found {
    fn eq(&self, other: &Self) -> bool {
        // When the current version becomes the last good one, nothing needs to be loaded again.
        let is_good =
            |found: &Self| found.last_good.as_ref().is_some_and(|good| good.generation == found.origin.generation());
        (&self.origin, &self.manifest, self.has_manifest) == (&other.origin, &other.manifest, other.has_manifest)
            && (self.last_good == other.last_good || is_good(self) || is_good(other))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    /// The manifest, or a module that has none.
    File { path: PathBuf, module: Option<ModuleFiles> },
    /// A Plugin resource. `pin` is the digest that `status.resolved` gives for its OCI reference.
    Resource { revision: Revision, pin: Option<Digest> },
}

/// One state of a Plugin resource's spec.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Revision {
    pub uid: Arc<str>,
    pub generation: i64,
}

/// A module's file, and the bundle beside it.
#[derive(Clone, Debug, PartialEq)]
pub struct ModuleFiles {
    module: FileState,
    bundle: Option<FileState>,
}

impl ModuleFiles {
    pub(super) fn of(module: &Path) -> Option<Self> {
        Some(Self { module: FileState::of(module)?, bundle: FileState::of(&bundle_path(module)) })
    }
}

/// Changes whenever a file is written or replaced, also behind a link.
#[derive(Clone, Debug, PartialEq)]
pub struct FileState {
    pub(super) identity: (u64, u64),
    length: u64,
    changed: (i64, i64),
}

impl FileState {
    pub(super) fn of(path: &Path) -> Option<Self> {
        let file = path.metadata().ok()?;
        Some(Self {
            identity: (file.dev(), file.ino()),
            length: file.len(),
            changed: (file.ctime(), file.ctime_nsec()),
        })
    }
}

impl Origin {
    pub fn revision(&self) -> Option<&Revision> {
        match self {
            Self::File { .. } => None,
            Self::Resource { revision, .. } => Some(revision),
        }
    }

    /// 0 for a file.
    pub fn generation(&self) -> i64 {
        self.revision().map_or(0, |revision| revision.generation)
    }

    /// Prefixes `problem` with the manifest's path, if it is a file.
    pub fn locate(&self, problem: &str) -> String {
        match self {
            Self::File { path, .. } => format!("{}: {problem}", path.display()),
            Self::Resource { .. } => problem.into(),
        }
    }

    pub(super) fn module_file(&self) -> Option<&FileState> {
        match self {
            Self::File { module, .. } => module.as_ref().map(|files| &files.module),
            Self::Resource { .. } => None,
        }
    }
}

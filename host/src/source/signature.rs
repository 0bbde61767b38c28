//! A module's signature as a source holds it, before anything has verified it.

use std::path::{Path, PathBuf};

use oarlock_core::base::size::Size;
use serde::{Deserialize, Serialize};

use super::manifest_file::read_text;

/// A signature with its certificate, log entry and timestamp has about 10 KiB.
pub const MAX_BUNDLE: Size = Size(64 * 1024);
/// The type of the statement that `cosign sign` makes.
pub const COSIGN_PREDICATE: &str = "https://sigstore.dev/cosign/sign/v1";
pub(super) const BUNDLE_SUFFIX: &str = ".sigstore.json";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Signature {
    /// A Sigstore bundle.
    pub bundle: String,
    /// In a registry, the manifests that lead from the one that the bundle refers to down to the module.
    pub manifests: Vec<String>,
}

impl Signature {
    pub fn of_file(bundle: String) -> Self {
        Self { bundle, manifests: Vec::new() }
    }
}

/// Where the bundle of the module at this path is.
pub fn bundle_path(module: &Path) -> PathBuf {
    let mut path = module.as_os_str().to_owned();
    path.push(BUNDLE_SUFFIX);
    path.into()
}

/// The bundle beside a module, if there is one. An error starts with the bundle's path.
pub fn read_bundle(module: &Path) -> Result<Option<String>, String> {
    let path = bundle_path(module);
    let text = path.exists().then(|| read_text(&path, MAX_BUNDLE)).transpose();
    text.map_err(|problem| format!("{}: {problem}", path.display()))
}

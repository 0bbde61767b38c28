//! The signature that `add` and `push` carry along with a module.

use std::path::Path;

use anyhow::{Context as _, bail};

use crate::loader::trust::{Rejection, check_subject};
use crate::source::read_module;
use crate::source::signature::{bundle_path, read_bundle};

/// The bundle beside a module. One that no host could accept is an error, as when the module was built again since.
pub fn beside(module: &Path) -> anyhow::Result<Option<String>> {
    let Some(bundle) = read_bundle(module).map_err(anyhow::Error::msg)? else { return Ok(None) };
    let bytes = read_module(module).with_context(|| format!("can't read {}", module.display()))?;
    let path = bundle_path(module);
    match check_subject(&bundle, &bytes) {
        Ok(()) => Ok(Some(bundle)),
        Err(rejection @ Rejection::Attestation(_)) => {
            super::note(&format!("{} is left out: {rejection}", path.display()));
            Ok(None)
        }
        Err(rejection) => {
            bail!("{}: {rejection}; sign the module again with `cosign sign-blob`, or remove that file", path.display())
        }
    }
}

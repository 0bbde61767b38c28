//! Adds a module, its signature and its manifest to a plugin folder.

use std::io::Write as _;
use std::os::unix::fs::PermissionsExt as _;
use std::path::Path;

use anyhow::{Context as _, anyhow};
use oarlock_core::plugin::manifest::API_VERSION;
use serde_json::json;

use super::manifest_edit::{flow, rewrite};
use super::{Add, Addition, difference};
use crate::cli::{note, show};
use crate::loader::trust::{Rejection, check_subject};
use crate::source::signature::{bundle_path, read_bundle};
use crate::source::{parse_manifest, read_manifest_text, read_module};

pub(super) async fn add(command: &Add, addition: &Addition) -> anyhow::Result<()> {
    let Addition { module, folder, path, .. } = addition;
    let in_manifest = |problem: String| anyhow!("{}: {problem}", path.display());
    let old_text = path.exists().then(|| read_manifest_text(path)).transpose().map_err(in_manifest)?;
    let text = old_text.clone().unwrap_or_else(|| skeleton(&command.file, addition));
    let old = parse_manifest(&text, path).map_err(in_manifest)?;
    let mut new = command.revise(addition, &old, old_text.is_none()).await?;
    new.spec.module.digest = old.spec.module.digest.as_ref().map(|_| module.digest.clone());
    let new_text = rewrite(&text, path, &old, &new).map_err(in_manifest)?;

    if let Some(installed) = new.spec.module.path.as_ref().map(|relative| folder.join(relative)) {
        let bytes = read_module(&command.file)?;
        install_signature(addition.signature.as_deref(), &installed, &bytes)?;
        if read_module(&installed).ok().as_ref() != Some(&bytes) {
            replace_file(&installed, &bytes)?;
            show(&format!("copied the module to {}", installed.display()));
        }
    } else {
        note(&format!(
            "the manifest takes its module from {}, so put this one there",
            new.spec.module.place().map_err(in_manifest)?
        ));
    }
    if old_text.as_ref() == Some(&new_text) {
        show(&format!("{} already grants just what the module asks for", path.display()));
        return Ok(());
    }
    replace_file(path, new_text.as_bytes())?;
    show(&match old_text {
        Some(old_text) => format!("updated {}:\n{}", path.display(), difference(&old_text, &new_text)),
        None => format!("wrote {}:\n{new_text}", path.display()),
    });
    Ok(())
}

/// Leaves the signature of the module `bytes` beside `installed`, and never that of the module before.
pub fn install_signature(signature: Option<&str>, installed: &Path, bytes: &[u8]) -> anyhow::Result<()> {
    let (path, old) = (bundle_path(installed), read_bundle(installed).ok().flatten());
    match (signature, old) {
        (Some(new), old) if old.as_deref() != Some(new) => {
            replace_file(&path, new.as_bytes())?;
            show(&format!("copied its signature to {}", path.display()));
        }
        (None, Some(old)) if check_subject(&old, bytes) == Err(Rejection::OtherModule) => {
            std::fs::remove_file(&path).with_context(|| format!("can't remove {}", path.display()))?;
            note(&format!("this module is not signed; removed {}, the signature of the one before", path.display()));
        }
        _ => {}
    }
    Ok(())
}

fn skeleton(module: &Path, Addition { name, folder, .. }: &Addition) -> String {
    let canonical = |folder: &Path| Path::new(".").join(folder).canonicalize().ok();
    let is_in_place = canonical(folder) == canonical(&module.with_file_name(""));
    let own_name = module.file_name().map(|name| name.to_string_lossy().into_owned());
    let file = own_name.filter(|_| is_in_place).unwrap_or_else(|| format!("{name}.wasm"));
    let (name, file) = (flow(&json!(name)), flow(&json!(file)));
    format!("apiVersion: {API_VERSION}\nkind: Plugin\nmetadata:\n  name: {name}\nspec:\n  module:\n    path: {file}\n")
}

/// A running host sees the old file or the new one, never half of one. A link stays a link.
pub fn replace_file(path: &Path, contents: &[u8]) -> anyhow::Result<()> {
    let write = || {
        let path = path.canonicalize().unwrap_or_else(|_| Path::new(".").join(path));
        let folder = path.with_file_name("");
        std::fs::create_dir_all(&folder)?;
        let permissions = path.metadata().map_or(std::fs::Permissions::from_mode(0o644), |old| old.permissions());
        let mut file = tempfile::Builder::new().permissions(permissions).tempfile_in(folder)?;
        file.write_all(contents)?;
        file.persist(path).map(drop).map_err(std::io::Error::from)
    };
    write().with_context(|| format!("can't write {}", path.display()))
}

//! Adds a module, its signature and its manifest to a plugin folder.

use std::path::Path;

use anyhow::anyhow;
use oarlock_core::plugin::manifest::API_VERSION;
use serde_json::json;

use super::{Add, Addition};
use crate::cli::install::{difference, flow, install_signature, replace_file, rewrite};
use crate::cli::{note, show};
use crate::source::{parse_manifest, read_manifest_text, read_module};

pub async fn add(command: &Add, addition: &Addition) -> anyhow::Result<()> {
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

fn skeleton(module: &Path, Addition { name, folder, .. }: &Addition) -> String {
    let canonical = |folder: &Path| Path::new(".").join(folder).canonicalize().ok();
    let is_in_place = canonical(folder) == canonical(&module.with_file_name(""));
    let own_name = module.file_name().map(|name| name.to_string_lossy().into_owned());
    let file = own_name.filter(|_| is_in_place).unwrap_or_else(|| format!("{name}.wasm"));
    let (name, file) = (flow(&json!(name)), flow(&json!(file)));
    format!("apiVersion: {API_VERSION}\nkind: Plugin\nmetadata:\n  name: {name}\nspec:\n  module:\n    path: {file}\n")
}

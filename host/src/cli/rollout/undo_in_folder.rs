//! Puts a plugin's earlier manifest and module back into its folder, from the host's cache.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, anyhow};
use oarlock_core::object::names::Digest;
use oarlock_core::plugin::manifest::{API_VERSION, Manifest};
use oarlock_core::plugin::status::LastGood;
use oarlock_core::rollout::RolloutRecord;
use serde_json::json;

use super::request;
use crate::base::tasks::Tasks;
use crate::cli::flags::PluginLeases;
use crate::cli::install::{difference, install_signature, replace_file, rewrite};
use crate::cli::show;
use crate::loader;
use crate::source::{manifest_paths, parse_manifest, read_manifest_text, read_module};
use crate::wasm::{CacheOptions, Engine, EngineOptions};

pub async fn run(target: &PluginLeases, folder: &Path, cache: Option<PathBuf>) -> anyhow::Result<()> {
    let (name, (cluster, leases)) = (&target.plugin, target.find().await?);
    let path = manifest_paths(folder, name).into_iter().find(|path| path.exists());
    let path = path.with_context(|| format!("there is no {name}.yaml in {}", folder.display()))?;
    let text = read_manifest_text(&path).map_err(|problem| anyhow!("{}: {problem}", path.display()))?;
    let current = parse_manifest(&text, &path).ok();
    let options =
        EngineOptions { cache: CacheOptions { folder: cache, ..CacheOptions::default() }, ..Default::default() };
    let engine = Engine::new(options, &Tasks::default())?;

    let records: Vec<&RolloutRecord> = leases.iter().filter_map(|lease| lease.status.rollout.as_deref()).collect();
    let record = records.iter().find(|record| record.running() != Some(&record.version)).or(records.first());
    let none = || format!("the plugin \"{name}\" has had no version before this one");
    let gone =
        "the version before is not in this cache; name the host's with --cache-dir, or put that version back yourself";
    let (record, running) = record.and_then(|record| Some((record, record.running()?))).with_context(none)?;
    let mut good = engine.cache.version(running).await.context(gone)?;
    if current.as_ref().is_some_and(|current| is_in_folder(&good, current, folder)) {
        let earlier = record.history.iter().find(|id| *id != running).with_context(none)?;
        good = engine.cache.version(earlier).await.context(gone)?;
    }

    let mut manifest = good.manifest(name.as_str()).map_err(|problem| anyhow!("the version before: {problem}"))?;
    if let Some(current) = &current {
        manifest.spec.keep_rollout_and_shards_of(&current.spec);
    }
    let module = match &manifest.spec.module.path {
        Some(relative) => Some((folder.join(relative), engine.cache.module(&good.digest).await.context(gone)?)),
        None => None,
    };
    if module.is_none() {
        manifest.spec.module.digest = Some(good.digest.clone());
    }
    request::skip_steps(&cluster, &leases, manifest.spec.rollout_id(&good.digest)).await?;
    if let Some((file, bytes)) = module.filter(|(file, bytes)| read_module(file).ok().as_ref() != Some(bytes)) {
        keep_copy(&file)?;
        keep_copy(&crate::source::signature::bundle_path(&file))?;
        install_signature(loader::cached_bundle(&engine, &good.digest).await.as_deref(), &file, &bytes)?;
        replace_file(&file, &bytes)?;
        show(&format!("put {} back at {}", good.digest, file.display()));
    }
    if current.as_ref() != Some(&manifest) {
        let whole =
            json!({"apiVersion": API_VERSION, "kind": "Plugin", "metadata": {"name": name}, "spec": manifest.spec});
        let edited = current.and_then(|current| rewrite(&text, &path, &current, &manifest).ok());
        let is_json = path.extension().is_some_and(|extension| extension == "json");
        let new_text = match edited {
            Some(edited) => edited,
            None if is_json => format!("{whole:#}\n"),
            None => serde_saphyr::to_string(&whole)?,
        };
        keep_copy(&path)?;
        replace_file(&path, new_text.as_bytes())?;
        show(&format!("updated {}:\n{}", path.display(), difference(&text, &new_text)));
    }
    Ok(())
}

fn is_in_folder(version: &LastGood, manifest: &Manifest, folder: &Path) -> bool {
    let (spec, source) = (&manifest.spec, &manifest.spec.module);
    let digest = match &source.path {
        Some(relative) => read_module(&folder.join(relative)).ok().map(|bytes| Digest::of(&bytes)),
        None => (version.spec.get("module") == Some(&json!(source))).then(|| version.digest.clone()),
    };
    digest.map(|digest| spec.rollout_id(&digest)) == version.rollout_id()
}

/// The host ignores the copy, for its extension. Its name has a hash, so that it replaces no other.
fn keep_copy(file: &Path) -> anyhow::Result<()> {
    if file.exists() {
        let contents = std::fs::read(file).with_context(|| format!("can't read {}", file.display()))?;
        let copy = file.with_added_extension(format!("{}.undone", Digest::of(&contents).short()));
        replace_file(&copy, &contents)?;
        show(&format!("kept what {} had in {}", file.display(), copy.display()));
    }
    Ok(())
}

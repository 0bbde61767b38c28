//! `oarlock add`

use std::io::Write as _;
use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, anyhow, bail};
use oarlock_core::descriptor::KindUse;
use oarlock_core::grants::regrant;
use oarlock_core::manifest::{API_VERSION, ClassSpec, Config, Manifest, Spec};
use oarlock_core::names::{Class, PluginName};
use serde_json::{Value, json};

use super::manifest_edit::rewrite;
use crate::loader;
use crate::source::{manifest_paths, parse_manifest, plugin_of, read_manifest_text, read_module, suggested_name};
use crate::tasks::Tasks;
use crate::wasm::{Engine, EngineOptions};

/// Write a module's manifest with just the grants that it asks for, or update the grants of an existing one.
///
/// Namespaces and names to which grants were narrowed by hand are kept.
/// Needs no cluster.
#[derive(clap::Args)]
pub struct Add {
    /// A .wasm module
    file: PathBuf,
    /// The plugin folder; the module is copied into it [default: the module's own folder]
    #[arg(long, value_name = "DIR")]
    plugins: Option<PathBuf>,
    /// The plugin's name [default: that of the manifest which uses the module, else the module's]
    #[arg(long)]
    name: Option<PluginName>,
    /// A class to run for; repeat it for several
    #[arg(long, value_name = "CLASS")]
    class: Vec<Class>,
    /// KEY=VALUE for each class that lacks its own, CLASS:KEY=VALUE for one, or a whole map as {KEY: VALUE}; may be repeated.
    /// A value that reads as JSON is JSON, and any other is text
    #[arg(long, value_name = "SETTING")]
    config: Vec<String>,
}

impl Add {
    pub async fn run(self) -> anyhow::Result<()> {
        let engine = Engine::new(EngineOptions::default(), &Tasks::default())?;
        let module = loader::open(&engine, &self.file, None).await?;
        let folder = self.plugins.clone().unwrap_or_else(|| self.file.with_file_name(""));
        let name = self.name.clone().or_else(|| plugin_of(&folder, &self.file)).or_else(|| suggested_name(&self.file));
        let name = name.context("no plugin can be named after this file; give it a --name")?;
        let [usual, others @ ..] = manifest_paths(&folder, &name);
        let path = others.into_iter().find(|other| other.exists() && !usual.exists()).unwrap_or(usual);
        let in_manifest = |problem: String| anyhow!("{}: {problem}", path.display());

        let old_text = path.exists().then(|| read_manifest_text(&path)).transpose().map_err(in_manifest)?;
        let text = old_text.clone().unwrap_or_else(|| self.skeleton(&name, &folder));
        let old = parse_manifest(&text, &path).map_err(in_manifest)?;
        let mut new = old.clone();
        self.configure(&mut new.spec)?;
        new.spec.module.digest = old.spec.module.digest.as_ref().map(|_| module.digest.clone());
        let units = loader::blueprints(&engine, &module, &new).await.map_err(|problem| {
            let intent = if old_text.is_some() { "can't update the plugin" } else { "can't add the new plugin" };
            explain(&problem, &new).context(format!("{intent} \"{name}\""))
        })?;
        new.spec.grants =
            regrant(&old.spec.grants, &units.iter().flat_map(|unit| &unit.kinds).flat_map(KindUse::needs).collect());
        let new_text = rewrite(&text, &path, &old, &new).map_err(in_manifest)?;

        let installed = folder.join(&new.spec.module.path);
        let bytes = read_module(&self.file)?;
        if read_module(&installed).ok().as_ref() != Some(&bytes) {
            replace_file(&installed, &bytes)?;
            super::show(&format!("copied the module to {}", installed.display()));
        }
        if old_text.as_ref() == Some(&new_text) {
            super::show(&format!("{} already grants just what the module asks for", path.display()));
            return Ok(());
        }
        replace_file(&path, new_text.as_bytes())?;
        super::show(&match old_text {
            Some(old_text) => {
                let difference = similar::TextDiff::from_lines(&old_text, &new_text).unified_diff().to_string();
                format!("updated {}:\n{difference}", path.display())
            }
            None => format!("wrote {}:\n{new_text}", path.display()),
        });
        Ok(())
    }

    fn skeleton(&self, name: &PluginName, folder: &Path) -> String {
        let canonical = |folder: &Path| Path::new(".").join(folder).canonicalize().ok();
        let is_in_place = canonical(folder) == canonical(&self.file.with_file_name(""));
        let own_name = self.file.file_name().map(|name| name.to_string_lossy().into_owned());
        let file = own_name.filter(|_| is_in_place).unwrap_or_else(|| format!("{name}.wasm"));
        let (name, file) = (super::manifest_edit::flow(&json!(name)), super::manifest_edit::flow(&json!(file)));
        format!(
            "apiVersion: {API_VERSION}\nkind: Plugin\nmetadata:\n  name: {name}\nspec:\n  module:\n    path: {file}\n"
        )
    }

    fn configure(&self, spec: &mut Spec) -> anyhow::Result<()> {
        for name in &self.class {
            if !spec.classes.iter().any(|class| class.name == *name) {
                spec.classes.push(ClassSpec { name: name.clone(), config: Config::new(), default: false });
            }
        }
        for setting in &self.config {
            let (class, values) = parse_setting(setting).with_context(|| format!("--config {setting}"))?;
            let config = match class {
                None => &mut spec.config,
                Some(name) => match spec.classes.iter_mut().find(|class| class.name.as_str() == name) {
                    Some(class) => &mut class.config,
                    None => bail!("--config {setting}: the plugin has no class {name:?}; add --class {name}"),
                },
            };
            let keys: Vec<String> = values.keys().filter(|_| class.is_none()).cloned().collect();
            config.extend(values);
            for (class, key) in spec.classes.iter().flat_map(|class| keys.iter().map(move |key| (class, key))) {
                if class.config.contains_key(key) {
                    super::show(&format!(
                        "note: class {0} keeps its own {key}; change that with --config {0}:{key}=VALUE",
                        class.name
                    ));
                }
            }
        }
        Ok(())
    }
}

fn parse_setting(setting: &str) -> anyhow::Result<(Option<&str>, Config)> {
    if setting.trim_start().starts_with('{') {
        return Ok((None, serde_saphyr::from_str(setting).map_err(|error| anyhow!("{}", error.without_snippet()))?));
    }
    let (key, text) = setting.split_once('=').context("write KEY=VALUE, CLASS:KEY=VALUE or {KEY: VALUE}")?;
    let (class, key) = key.rsplit_once(':').map_or((None, key), |(class, key)| (Some(class), key));
    let value = serde_json::from_str(text).unwrap_or_else(|_| Value::from(text));
    Ok((class, Config::from_iter([(key.to_owned(), value)])))
}

/// Restates a refusal, whose cure is an edit of the manifest, in terms of this command's options.
fn explain(problem: &str, manifest: &Manifest) -> anyhow::Error {
    if problem.starts_with("spec.classes:") && manifest.spec.classes.is_empty() {
        anyhow!("the module runs per class; name each class with --class NAME")
    } else if problem.starts_with("spec.classes:") {
        anyhow!("the module has no controller that runs per class; leave out --class, and any classes in its manifest")
    } else if problem.contains("rejects this config") {
        anyhow!("{problem}; set it with --config KEY=VALUE, or CLASS:KEY=VALUE for one class")
    } else {
        anyhow!("{problem}")
    }
}

/// A running host sees the old file or the new one, never half of one. A link stays a link.
fn replace_file(path: &Path, contents: &[u8]) -> anyhow::Result<()> {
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

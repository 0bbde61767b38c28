//! A plugin author's project: making one, building it, and finding its files.

mod cargo;
mod rustflags;
mod template;

use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::Context as _;
use oarlock_core::object::names::PluginName;
pub use template::create;

use self::cargo::Incremental;
use super::go::GoProject;
use crate::wasm::Compiler;

pub struct Project {
    pub folder: PathBuf,
    pub name: PluginName,
    pub source: Source,
}

pub enum Source {
    Rust(cargo::Package),
    Go(GoProject),
}

impl Project {
    /// The nearest Cargo package or Go module that the current folder is in.
    pub async fn find() -> anyhow::Result<Self> {
        let here = std::env::current_dir()?;
        let folder = here.ancestors().find(|folder| ["Cargo.toml", "go.mod"].iter().any(|it| folder.join(it).exists()));
        let folder = folder.context(
            "there is no Cargo.toml or go.mod here; go to a plugin's folder, or make one with `oarlock new NAME`",
        )?;
        let (name, source) = if folder.join("Cargo.toml").exists() {
            cargo::Package::open(folder).map(|package| (package.name.clone(), Source::Rust(package)))?
        } else {
            GoProject::open(folder).await.map(|project| (project.name.clone(), Source::Go(project)))?
        };
        Ok(Self { folder: folder.into(), name, source })
    }

    /// Builds the module, with the compiler's messages on standard error. Dropping the future stops the build.
    pub async fn build(&self) -> anyhow::Result<PathBuf> {
        self.build_with(Incremental::AsConfigured).await
    }

    /// Like [`Project::build`], and the same source gives the same bytes, wherever and by whomever it is built.
    pub async fn build_reproducibly(&self) -> anyhow::Result<PathBuf> {
        self.build_with(Incremental::Never).await
    }

    async fn build_with(&self, incremental: Incremental) -> anyhow::Result<PathBuf> {
        match &self.source {
            Source::Rust(package) => package.build(incremental).await,
            Source::Go(project) => project.build().await,
        }
    }

    /// Fails if no save could make a build work.
    pub fn check_tools(&self) -> anyhow::Result<()> {
        match &self.source {
            Source::Rust(package) => package.check_target(),
            Source::Go(_) => Ok(()),
        }
    }

    /// For `dev`. A Go module takes too long to optimise after each save.
    pub fn compiler(&self) -> Compiler {
        if matches!(self.source, Source::Go(_)) { Compiler::Winch } else { Compiler::Cranelift }
    }

    pub fn samples(&self) -> Vec<PathBuf> {
        let folder = self.folder.join(if matches!(self.source, Source::Go(_)) { "config/samples" } else { "samples" });
        let files = self.files().into_iter().map(|(file, _)| file);
        files.filter(|file| file.starts_with(&folder) && !file.ends_with("kustomization.yaml")).collect()
    }

    /// Each file that an author edits, with the time of its last change.
    pub fn files(&self) -> Vec<(PathBuf, SystemTime)> {
        let (mut files, mut folders) = (Vec::new(), vec![self.folder.clone()]);
        while let Some(folder) = folders.pop() {
            for entry in folder.read_dir().into_iter().flatten().flatten() {
                let (path, name) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
                let is_source = ["rs", "toml", "go", "mod", "yaml", "yml", "json"]
                    .iter()
                    .any(|known| path.extension().is_some_and(|own| own == *known));
                match entry.file_type() {
                    _ if name.starts_with(['.', '#']) || name == "target" || folder.join("modules.txt").exists() => {}
                    Ok(kind) if kind.is_dir() => folders.push(path),
                    _ if is_source => {
                        files.extend(path.metadata().and_then(|file| file.modified()).map(|time| (path, time)));
                    }
                    _ => {}
                }
            }
        }
        files.sort();
        files
    }
}

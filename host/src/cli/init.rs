//! `oarlock init`

use std::fmt::Write as _;
use std::path::PathBuf;

use anyhow::Context as _;
use oarlock_core::plugin::manifest::API_VERSION;

use super::show;
use crate::dev::go::{ENTRY_POINT, GoProject, SDK, config};

/// Add a module to the Go operator in this folder, which kubebuilder or operator-sdk has laid out.
///
/// It writes an entry point, a copy of the SDK and a manifest, and changes no other file. Run again, it renews only the SDK.
#[derive(clap::Args)]
pub struct Init {
    /// The native manager's main file, from the top of the project
    #[arg(long, value_name = "FILE", default_value = "cmd/main.go")]
    main: PathBuf,
}

impl Init {
    pub fn run(self) -> anyhow::Result<()> {
        let project = GoProject::find()?.context("there is no go.mod here; go to an operator's folder")?;
        let is_missing = |path: &String| !project.folder.join(path).exists();
        let mut files = Vec::new();
        if let Some(path) = Some(ENTRY_POINT.to_owned()).filter(is_missing) {
            files.push((path, project.entry_point(&project.folder.join(&self.main))?));
        }
        if let Some(path) = Some(format!("{}.yaml", project.name)).filter(is_missing) {
            files.push((path, manifest(&project)?));
        }
        project.write_sdk()?;
        show(&format!("wrote {SDK}"));
        for (path, text) in files {
            std::fs::write(project.folder.join(&path), text)?;
            show(&format!("wrote {path}"));
        }
        show("Next, run `oarlock build`.");
        Ok(())
    }
}

fn manifest(project: &GoProject) -> anyhow::Result<String> {
    let name = &project.name;
    let mut text = format!(
        "apiVersion: {API_VERSION}\nkind: Plugin\nmetadata:\n  name: \"{name}\"\nspec:\n  module:\n    path: {name}.wasm\n  \
         config:\n    env: {{}}\n    args: []\n  limits:\n    memory: 128Mi\n    workers: 1\n  grants:\n"
    );
    for rule in config::rules(&project.folder)? {
        writeln!(text, "    - {rule}")?;
    }
    for (place, grant) in config::webhook_grants(&project.folder)?.iter().enumerate() {
        writeln!(text, "{}    - {grant}", if place == 0 { "  webhooks:\n" } else { "" })?;
    }
    Ok(text)
}

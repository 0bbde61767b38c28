//! `oarlock init`

use std::path::{Path, PathBuf};

use anyhow::{Context as _, bail};

use super::show;
use crate::dev::go::{ENTRY_POINT, GoProject, SDK, manifest};
use crate::dev::project::{Project, Source};

const USUAL_MAINS: [&str; 2] = ["cmd/main.go", "main.go"];

/// Add a module to the Go operator in this folder, which kubebuilder or operator-sdk has laid out.
///
/// It writes an entry point, a copy of the SDK and a manifest, and changes no other file. Run again, it writes only what is missing.
#[derive(clap::Args)]
pub struct Init {
    /// The native manager's main file, from the top of the project [default: cmd/main.go, or main.go]
    #[arg(long, value_name = "FILE")]
    main: Option<PathBuf>,
}

impl Init {
    pub async fn run(self) -> anyhow::Result<()> {
        let Source::Go(project) = Project::find().await?.source else {
            bail!("this is a Cargo package, which needs no `init`; run `oarlock build`")
        };
        add_module(&project, self.main.as_deref()).await?;
        show("Next, run `oarlock dev` or `oarlock build`.");
        Ok(())
    }
}

pub async fn add_module(project: &GoProject, main: Option<&Path>) -> anyhow::Result<()> {
    let (folder, manifest_name) = (&project.folder, format!("{}.yaml", project.name));
    let main = main.or_else(|| USUAL_MAINS.iter().map(Path::new).find(|file| folder.join(file).exists()));
    let main = main.context("there is no cmd/main.go or main.go; name the manager's main file with --main")?;
    let native =
        std::fs::read_to_string(folder.join(main)).with_context(|| format!("can't read {}", main.display()))?;
    let entry_point = match std::fs::read_to_string(folder.join(ENTRY_POINT)) {
        Ok(own) => own,
        Err(_) => project.entry_point(main).await?,
    };
    let drafted = manifest::draft(project, &native, &entry_point)?;
    project.write_sdk()?;
    show(&format!("wrote {SDK}"));
    for (path, text, notes) in [(ENTRY_POINT, entry_point, Vec::new()), (&manifest_name, drafted.text, drafted.notes)] {
        if !folder.join(path).exists() {
            std::fs::write(folder.join(path), text)?;
            show(&format!("wrote {path}"));
            for note in notes {
                show(&format!("note: {note}"));
            }
        }
    }
    Ok(())
}

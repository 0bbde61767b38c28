//! `oarlock new`

use std::path::Path;

use anyhow::{Context as _, ensure};
use oarlock_core::object::names::{PluginName, slug};

use crate::dev::go::{GoProject, scaffold};
use crate::dev::project;

/// Start a plugin from the template: a CRD, a reconciler, tests, a manifest and a sample object.
#[derive(clap::Args)]
pub struct New {
    /// The name of the plugin, and of the folder to make
    name: PluginName,
    /// The language. For Go, it fetches kubebuilder, and has that lay the project out
    #[arg(long, value_enum, default_value_t)]
    lang: Language,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Language {
    #[default]
    Rust,
    Go,
}

impl New {
    pub async fn run(self) -> anyhow::Result<()> {
        let (name, folder) = (self.name.as_str(), Path::new(self.name.as_str()));
        let suits_cargo = name.starts_with(|c: char| c.is_ascii_lowercase()) && slug(name, 63) == name;
        ensure!(suits_cargo, "use a name that starts with a letter, and has only single dashes between its words");
        let is_vacant = !folder.exists() || folder.read_dir().is_ok_and(|mut entries| entries.next().is_none());
        ensure!(is_vacant, "{name} already exists; choose another name");
        let first_step = match self.lang {
            Language::Rust => {
                project::create(folder, &self.name).with_context(|| format!("can't write the folder {name}"))?;
                "cargo test     # runs the reconciler natively\n  "
            }
            Language::Go => {
                scaffold::create(folder, &self.name).await?;
                super::init::add_module(&GoProject::open(&folder.canonicalize()?).await?, None).await?;
                ""
            }
        };
        super::show(&format!(
            "Made the plugin {name}. Next:\n\n  cd {name}\n  {first_step}\
             oarlock dev    # runs it on a throwaway control plane, and rebuilds on every save"
        ));
        Ok(())
    }
}

//! `oarlock build`

use crate::dev::project::Project;

/// Build the plugin in this folder, and print the module's path last.
///
/// The same source and toolchain give the same module in any folder.
#[derive(clap::Args)]
pub struct Build {}

impl Build {
    pub async fn run(self) -> anyhow::Result<()> {
        let module = Project::find().await?.build_reproducibly().await?;
        super::show(&module.to_string_lossy());
        Ok(())
    }
}

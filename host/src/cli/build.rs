//! `oarlock build`

use crate::dev::go::GoProject;
use crate::dev::project::Project;

/// Build the plugin in this folder, and print the module's path last.
#[derive(clap::Args)]
pub struct Build {}

impl Build {
    pub async fn run(self) -> anyhow::Result<()> {
        let module = match GoProject::find()? {
            Some(project) => project.build()?,
            None => Project::find()?.build().await?,
        };
        super::show(&module.to_string_lossy());
        Ok(())
    }
}

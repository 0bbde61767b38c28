//! `oarlock rollout`

mod request;
mod undo_in_cluster;
mod undo_in_folder;

use std::path::PathBuf;

use super::flags::PluginLeases;
use crate::wasm::CACHE_DIR_VARIABLE;

/// Promote, abort or undo the rollout of a plugin's new version, with your own rights.
#[derive(clap::Subcommand)]
pub enum Rollout {
    /// End a rollout's pause, or try a version again that was rolled back.
    Promote {
        /// Give the version all keys now, even if they fail on it
        #[arg(long)]
        full: bool,
        #[command(flatten)]
        target: PluginLeases,
    },
    /// Give all keys back to the old version. The manifest stays as it is.
    Abort {
        #[command(flatten)]
        target: PluginLeases,
    },
    /// Put the version before back into the Plugin or the folder. It takes all keys in one step.
    Undo {
        /// The folder that has the plugin [default: it is a Plugin resource]
        #[arg(long, value_name = "DIR")]
        plugins: Option<PathBuf>,
        /// With --plugins, the host's cache, which has the version before [default: as for `oarlock run`]
        #[arg(long, value_name = "DIR", env = CACHE_DIR_VARIABLE, hide_env_values = true)]
        cache_dir: Option<PathBuf>,
        #[command(flatten)]
        target: PluginLeases,
    },
}

impl Rollout {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Promote { full, target } => request::promote(&target, full).await,
            Self::Abort { target } => request::abort(&target).await,
            Self::Undo { plugins: Some(folder), cache_dir, target } => {
                undo_in_folder::run(&target, &folder, cache_dir).await
            }
            Self::Undo { target, .. } => undo_in_cluster::run(&target).await,
        }
    }
}

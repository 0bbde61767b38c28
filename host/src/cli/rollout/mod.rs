//! `oarlock rollout`

mod request;

use super::plugin_leases::PluginLeases;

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
}

impl Rollout {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Promote { full, target } => request::promote(&target, full).await,
            Self::Abort { target } => request::abort(&target).await,
        }
    }
}

//! `oarlock approve`

use anyhow::Context as _;

use super::flags::PluginLeases;
use super::{show, unit_name};

/// Let the host delete the children that a plugin's new module or manifest no longer wants, and that it holds back.
///
/// The approval is for that one version. It is written to the plugin's Leases, with your own rights.
#[derive(clap::Args)]
pub struct Approve {
    /// Show what is held, and approve nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    target: PluginLeases,
}

impl Approve {
    pub async fn run(self) -> anyhow::Result<()> {
        let (plugin, (cluster, leases)) = (&self.target.plugin, self.target.find().await?);
        let mut count = 0;
        for lease in &leases {
            let Some((record, unit)) = lease.held().zip(lease.unit.as_ref()) else { continue };
            if !self.dry_run {
                cluster.send(lease.approval(&record.version)).await.context("can't write the approval")?;
            }
            let name = unit_name(plugin.as_str(), unit.class_text());
            show(&format!("{name}: {}", record.unwanted.describe(&record.children)));
            count += record.held();
        }
        show(&match (count, self.dry_run) {
            (0, _) => format!("no deletions of \"{plugin}\" are held"),
            (_, true) => format!("would approve {count} deletions; `oarlock diff` names the objects"),
            (_, false) => format!("approved {count} deletions"),
        });
        Ok(())
    }
}

//! `oarlock approve`

use std::collections::BTreeSet;

use anyhow::Context as _;

use super::flags::PluginLeases;
use super::{show, unit_name};
use crate::leader::Lease;

/// Let the host delete the children that a plugin's new module or manifest no longer wants, and that it holds back.
///
/// The approval ends when another version runs. It is written to the plugin's Leases, with your own rights.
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
        let held_versions: BTreeSet<_> = leases.iter().filter_map(|lease| Some(&lease.held()?.version)).collect();
        for lease in leases.iter().filter(|_| !self.dry_run) {
            if let Some(approval) = held_versions.iter().find_map(|version| lease.approval(version)) {
                cluster.send_unless_gone(approval).await.context("can't write the approval")?;
            }
        }
        let mut count = 0;
        let units: BTreeSet<_> = leases.iter().filter_map(|lease| lease.unit.as_ref()).collect();
        for unit in units {
            let shards = leases.iter().filter(|lease| lease.unit.as_ref() == Some(unit));
            let Some((held, children)) = Lease::held_in(shards) else { continue };
            show(&format!("{}: {}", unit_name(plugin.as_str(), unit.class_text()), held.describe(&children)));
            count += held.total();
        }
        show(&match (count, self.dry_run) {
            (0, _) => format!("no deletions of \"{plugin}\" are held"),
            (_, true) => format!("would approve {count} deletions; `oarlock diff` names the objects"),
            (_, false) => format!("approved {count} deletions"),
        });
        Ok(())
    }
}

//! Shows what a running plugin's new version would do, and asks before it deletes anything.

use std::io::IsTerminal as _;

use anyhow::ensure;
use oarlock_core::plugin::manifest::Manifest;

use super::Add;
use crate::cli::diff::preview::{self, Preview};
use crate::cli::{note, show};
use crate::cluster::Settings;
use crate::loader;

pub async fn obtain(command: &Add, settings: &Settings, manifest: &Manifest) -> anyhow::Result<()> {
    let preview = async {
        let services = preview::connect(settings, command.account.namespace.clone(), None).await?;
        let (bar, module) = (preview::spinner(), loader::open(&services.engine, &command.file, None).await?);
        Preview { services: &services, manifest, module: &module, show_values: false }.run(bar, |_| Ok(())).await
    };
    show("A dry run of the new version:");
    let summary = match preview.await {
        Ok(summary) => summary,
        // As when the version needs a CRD that is yet to be applied.
        Err(error) => {
            note(&format!("there is none, so only the host will review what it deletes: {error:#}"));
            return Ok(());
        }
    };
    summary.show_briefly();
    let count = summary.deletions();
    if count == 0 || command.yes {
        return Ok(());
    }
    let objects = if count == 1 { "1 object".into() } else { format!("{count} objects") };
    ensure!(std::io::stdin().is_terminal(), "this version would delete {objects}; to ship it, add --yes");
    eprint!("Ship it, and so delete {objects}? [y/N] ");
    let answer =
        tokio::task::spawn_blocking(|| std::io::stdin().lines().next()).await?.transpose()?.unwrap_or_default();
    ensure!(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()), "you did not agree");
    Ok(())
}

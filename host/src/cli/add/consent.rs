//! Shows what a running plugin's new version would do, and asks before it deletes anything.

use std::collections::BTreeSet;
use std::io::IsTerminal as _;

use anyhow::ensure;
use oarlock_core::base::text::printable;
use oarlock_core::plugin::manifest::Manifest;
use oarlock_core::plugin::unit_spec::UnitSpec;

use super::Add;
use crate::cli::diff::preview::{self, CannotStart, Preview};
use crate::cli::{note, show};
use crate::cluster::Settings;
use crate::leader::leases_of;
use crate::loader;
use crate::reconcile::Services;

pub async fn obtain(command: &Add, settings: &Settings, manifest: &Manifest) -> anyhow::Result<()> {
    let preview = async {
        let services = preview::connect(settings, command.account.namespace.clone(), None).await?;
        let (bar, module) = (preview::spinner(), loader::open(&services.engine, &command.file, None).await?);
        let preview = Preview { services: &services, manifest, module: &module, show_values: false };
        let summary = preview.run(bar, |_| Ok(())).await?;
        let units = loader::unit_specs(&services.engine, &module, manifest).await?;
        anyhow::Ok((summary, dropped(&services, manifest, &units).await))
    };
    show("A dry run of the new version:");
    let risk = match preview.await {
        Ok((summary, dropped)) => {
            summary.show_briefly();
            for what in dropped {
                note(&format!("this version lacks {what}, so nothing will look after its objects"));
            }
            match summary.deletions() {
                0 => return Ok(()),
                1 => "this version would delete 1 object".into(),
                count => format!("this version would delete {count} objects"),
            }
        }
        // Its CRD is yet to be applied.
        Err(error) if error.downcast_ref().is_some_and(|it: &CannotStart| it.is_missing_kind) => {
            note(&format!("there is none, so only the host will review what it deletes: {error:#}"));
            return Ok(());
        }
        Err(error) => format!("the dry run failed ({error:#}), so this version may delete objects"),
    };
    if command.yes {
        note(&risk);
        return Ok(());
    }
    ensure!(std::io::stdin().is_terminal(), "{risk}; to ship it, add --yes");
    eprint!("{}; ship it? [y/N] ", printable(&risk));
    let answer =
        tokio::task::spawn_blocking(|| std::io::stdin().lines().next()).await?.transpose()?.unwrap_or_default();
    ensure!(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()), "you did not agree");
    Ok(())
}

/// The classes and controllers that the plugin's Leases show, and that `units` lack.
async fn dropped(services: &Services, manifest: &Manifest, units: &[UnitSpec]) -> BTreeSet<String> {
    let leases = leases_of(&services.cluster, &manifest.metadata.name, &services.namespace, false).await;
    let mut dropped = BTreeSet::new();
    for lease in leases.iter().flatten().filter(|lease| lease.status.installed.is_some()) {
        let Some(id) = &lease.unit else { continue };
        let unit = units.iter().find(|unit| unit.id == *id);
        if let (None, Some(class)) = (unit, &id.class) {
            dropped.insert(format!("the class {class}"));
            continue;
        }
        let is_kept = |name: &&_| unit.iter().flat_map(|it| &it.controllers).any(|it| it.controller.name == **name);
        let controllers = lease.status.pruning.iter().flat_map(|record| record.controllers());
        dropped.extend(controllers.filter(|name| !is_kept(name)).map(|name| format!("the controller {name}")));
    }
    dropped
}

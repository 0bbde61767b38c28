//! Asks a plugin's leaders for something, on its Leases.

use std::time::Duration;

use anyhow::{Context as _, bail, ensure};
use oarlock_core::rollout::{RolloutPhase, RolloutRecord, RolloutRequest};

use crate::cli::flags::PluginLeases;
use crate::cli::{note, show};
use crate::cluster::Cluster;
use crate::leader::{Lease, leases_of};

const PATIENCE: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The newest request for the rollout that has not ended well, and its units' records.
fn open_rollout(leases: &[Lease]) -> Option<(RolloutRequest, Vec<&RolloutRecord>)> {
    let records = || leases.iter().filter_map(|lease| lease.status.rollout.as_deref());
    let version = &records().filter(|record| record.phase != RolloutPhase::Done).min_by_key(|it| it.is_back())?.version;
    let request = RolloutRequest::newest(version, leases.iter().filter_map(|lease| lease.rollout_request.as_ref()));
    let records = records().filter(|record| record.answers(&request)).collect();
    Some((request, records))
}

pub async fn promote(target: &PluginLeases, full: bool) -> anyhow::Result<()> {
    let (plugin, (cluster, leases)) = (&target.plugin, target.find().await?);
    let (last, records) = open_rollout(&leases).with_context(|| format!("no rollout of \"{plugin}\" is under way"))?;
    let paused = records.iter().find(|record| record.phase == RolloutPhase::Paused);
    let (request, outcome) = if full {
        (RolloutRequest { full, ..last }, "takes all keys")
    } else if last.abort || records.iter().any(|record| record.is_back()) {
        let (version, attempt) = (last.version, last.attempt + 1);
        (RolloutRequest { version, attempt, ..RolloutRequest::default() }, "is tried again, from the first step")
    } else if let Some(paused) = paused {
        (RolloutRequest { promoted_to: paused.step + 1, ..last }, "goes on to its next step")
    } else {
        bail!("the rollout of \"{plugin}\" is not paused; its status says what it waits for, and --full ends it");
    };
    send(&cluster, &leases, &request).await?;
    let has_gone_on = |record: &RolloutRecord| {
        record.phase == RolloutPhase::Done || (!full && record.answers(&request) && record.step >= request.promoted_to)
    };
    until_taken_up(&cluster, target, &leases, &request, has_gone_on).await?;
    show(&format!("the new version of \"{plugin}\" {outcome}"));
    Ok(())
}

pub async fn abort(target: &PluginLeases) -> anyhow::Result<()> {
    let (plugin, (cluster, leases)) = (&target.plugin, target.find().await?);
    let undo = format!("to go back to the version before, run `oarlock rollout undo {plugin}`");
    let (last, _) =
        open_rollout(&leases).with_context(|| format!("no rollout of \"{plugin}\" is under way; {undo}"))?;
    let request = RolloutRequest { abort: true, ..last };
    send(&cluster, &leases, &request).await?;
    let has_ended = |record: &RolloutRecord| record.is_back() || record.phase == RolloutPhase::Done;
    let leases = until_taken_up(&cluster, target, &leases, &request, has_ended).await?;
    ensure!(open_rollout(&leases).is_some(), "the rollout of \"{plugin}\" has just ended; {undo}");
    show(&format!("all keys of \"{plugin}\" go back to the old version"));
    Ok(())
}

/// Has `version` begin with its last step. Call it before that version is shipped.
pub(super) async fn skip_steps(cluster: &Cluster, leases: &[Lease], version: String) -> anyhow::Result<()> {
    let records = || leases.iter().filter_map(|lease| lease.status.rollout.as_deref());
    if records().all(|record| record.running() == Some(&version)) {
        return Ok(());
    }
    let attempt = records().filter(|record| record.version == version).map(|record| record.attempt + 1).max();
    let request =
        RolloutRequest { version, attempt: attempt.unwrap_or_default(), skip_steps: true, ..Default::default() };
    send(cluster, leases, &request).await
}

/// Any one Lease would do, but a unit may be removed.
async fn send(cluster: &Cluster, leases: &[Lease], request: &RolloutRequest) -> anyhow::Result<()> {
    for lease in leases.iter().filter(|lease| lease.status.rollout.is_some()) {
        cluster
            .send_unless_gone(lease.ask(request))
            .await
            .with_context(|| format!("can't write to the Lease {}", lease.id))?;
    }
    Ok(())
}

/// Waits a little for the leaders, so that a script's next look at the status sees the result. Returns the Leases.
async fn until_taken_up(
    cluster: &Cluster,
    target: &PluginLeases,
    leases: &[Lease],
    request: &RolloutRequest,
    is_taken_up: impl Fn(&RolloutRecord) -> bool,
) -> anyhow::Result<Vec<Lease>> {
    let namespace = leases[0].id.namespace.parse().map_err(anyhow::Error::msg)?;
    let end = tokio::time::Instant::now() + PATIENCE;
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        let leases = leases_of(cluster, &target.plugin, &namespace, false).await?;
        let records = leases.iter().filter_map(|lease| lease.status.rollout.as_deref());
        if records.filter(|record| record.version == request.version).all(&is_taken_up) {
            return Ok(leases);
        }
        if tokio::time::Instant::now() > end {
            note("the request is stored, but no leader has taken it up yet");
            return Ok(leases);
        }
    }
}

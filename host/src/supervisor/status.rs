//! The JSON that `/status` returns.

use std::collections::BTreeMap;
use std::sync::Arc;

use oarlock_core::base::text::printable;
use oarlock_core::object::names::Digest;
use oarlock_core::plugin::status::RolloutProgress;
use oarlock_core::schedule::scheduler::Failing;
use serde::Serialize;

use crate::reconcile::Blocker;
use crate::unit::UnitState;
use crate::webhook::WebhookStatus;

/// The body of `/status`.
#[derive(Serialize)]
pub struct Status {
    pub plugins: Vec<PluginStatus>,
    /// When the webhooks' certificate expires, in seconds since 1970.
    #[serde(skip)]
    pub certificate_expiry: Option<u64>,
    /// Webhook requests that no plugin could answer.
    #[serde(skip)]
    pub unanswered: prometheus_client::metrics::counter::Counter,
}

impl Status {
    /// Leaves out the units of which this replica has nothing to tell.
    pub fn without_standbys(mut self) -> Self {
        for plugin in &mut self.plugins {
            plugin.units.retain(|unit| unit.leader || unit.problem.is_some());
        }
        self
    }
}

#[derive(Serialize)]
pub struct PluginStatus {
    pub name: String,
    pub digest: Option<Digest>,
    pub error: Option<String>,
    pub units: Vec<UnitStatus>,
    /// For each class that is split, into how many.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub shards: BTreeMap<String, u16>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<RolloutStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub webhooks: Option<WebhookStatus>,
}

#[derive(Serialize)]
pub struct RolloutStatus {
    /// Of the new module.
    pub digest: Digest,
    #[serde(flatten)]
    pub progress: RolloutProgress,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct UnitStatus {
    pub class: String,
    /// None if the unit is not split.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shard: Option<u16>,
    pub leader: bool,
    lease: String,
    state: &'static str,
    pub(super) problem: Option<String>,
    pub queued: usize,
    pub running: usize,
    unsettled: Vec<String>,
    pub held_deletions: usize,
    pub failing: Option<Failing>,
    #[serde(skip)]
    pub(super) blocker: Option<Blocker>,
    #[serde(skip)]
    pub handle: Arc<UnitState>,
}

impl UnitStatus {
    const CATCHING_UP: &str = "catching-up";

    /// It leads, but has not queued its keys yet.
    pub fn is_catching_up(&self) -> bool {
        self.state == Self::CATCHING_UP
    }

    pub(super) fn of(state: &Arc<UnitState>) -> Self {
        let report = state.report();
        Self {
            class: state.id().class_text().into(),
            shard: state.shard().number(),
            leader: report.leader,
            lease: state.shard_id.lease_name(),
            state: match report.blocker {
                None if report.leader && report.is_working => "leading",
                None if report.leader => Self::CATCHING_UP,
                None => "standby",
                Some(Blocker::Syncing) => "syncing",
                Some(Blocker::Waiting(_)) => "waiting",
                Some(Blocker::Refused(_)) => "refused",
                Some(Blocker::Stopped(_)) => "stopped",
            },
            problem: report.blocker.as_ref().and_then(Blocker::reason).or(report.problem).as_deref().map(printable),
            queued: report.queued,
            running: report.running,
            unsettled: report.unsettled,
            held_deletions: state.context.held_deletions(),
            failing: report.failing,
            blocker: report.blocker,
            handle: state.clone(),
        }
    }
}

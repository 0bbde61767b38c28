//! What the host can say about its plugins.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use oarlock_core::names::Digest;
use oarlock_core::plugin_status::Failing;
use oarlock_core::text::printable;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::watch;

use super::entry::Entry;
use crate::unit::{Core, Hindrance};

/// The body of `/status`.
#[derive(Serialize)]
pub struct Status {
    pub plugins: Vec<PluginStatus>,
}

#[derive(Serialize)]
pub struct PluginStatus {
    pub name: String,
    pub digest: Option<Digest>,
    pub error: Option<String>,
    pub units: Vec<UnitStatus>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct UnitStatus {
    pub class: String,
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
    pub(super) hindrance: Option<Hindrance>,
    #[serde(skip)]
    pub core: Arc<Core>,
}

impl UnitStatus {
    pub(super) fn of(core: &Arc<Core>) -> Self {
        let report = core.report();
        Self {
            class: core.id.class_text().into(),
            leader: report.leader,
            lease: core.id.name(),
            state: match report.hindrance {
                None if report.leader && report.is_working => "leading",
                None if report.leader => "catching-up",
                None => "standby",
                Some(Hindrance::Syncing) => "syncing",
                Some(Hindrance::Waiting(_)) => "waiting",
                Some(Hindrance::Refused(_)) => "refused",
                Some(Hindrance::Stopped(_)) => "stopped",
            },
            problem: report.hindrance.as_ref().and_then(Hindrance::reason).or(report.trouble.as_deref()).map(printable),
            queued: report.queued,
            running: report.running,
            unsettled: report.unsettled,
            held_deletions: core.held_deletions(),
            failing: report.failing,
            hindrance: report.hindrance,
            core: core.clone(),
        }
    }
}

/// Every plugin that the supervisor has a task for.
#[derive(Default)]
pub struct Overview {
    entries: Mutex<BTreeMap<String, Weak<Entry>>>,
    found_at_start: OnceLock<Vec<Weak<Entry>>>,
    was_ready: AtomicBool,
    /// Signals when an entry changes.
    pub(super) news: watch::Sender<()>,
}

impl Overview {
    pub(super) fn add(&self, name: &str) -> Arc<Entry> {
        let entry = Arc::new(Entry::new(name, self.news.clone()));
        let mut entries = self.entries.lock();
        entries.retain(|_, entry| entry.strong_count() > 0);
        entries.insert(name.into(), Arc::downgrade(&entry));
        entry
    }

    pub(super) fn entry(&self, name: &str) -> Option<Arc<Entry>> {
        self.entries.lock().get(name)?.upgrade()
    }

    /// Readiness waits for the plugins that had been added at the first call.
    pub(super) fn started(&self) {
        self.found_at_start.get_or_init(|| self.entries.lock().values().cloned().collect());
    }

    pub fn status(&self) -> Status {
        let entries: Vec<_> = self.entries.lock().values().filter_map(Weak::upgrade).collect();
        Status { plugins: entries.iter().map(|entry| entry.status()).collect() }
    }

    /// Whether every plugin found at start has synced or shows why not. Once true, it stays so.
    pub fn is_ready(&self) -> bool {
        let is_settled = |PluginStatus { error, units, .. }| {
            (error.is_some() || !units.is_empty())
                && units.iter().all(|unit| unit.hindrance != Some(Hindrance::Syncing))
        };
        let all_settled = |entries: &Vec<Weak<Entry>>| {
            entries.iter().filter_map(Weak::upgrade).all(|entry| is_settled(entry.status()))
        };
        if !self.was_ready.load(Ordering::Relaxed) && self.found_at_start.get().is_some_and(all_settled) {
            self.was_ready.store(true, Ordering::Relaxed);
        }
        self.was_ready.load(Ordering::Relaxed)
    }
}

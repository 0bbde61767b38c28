//! The list of all plugins on this host, from which `/status` and `/readyz` are answered.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use oarlock_core::base::text::printable;
use oarlock_core::election::shards::ShardId;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::entry::Entry;
use super::status::{PluginStatus, Status};
use crate::leader::Elections;
use crate::reconcile::Blocker;
use crate::webhook::Webhooks;

const POLL_WHILE_UNREADY: Duration = Duration::from_millis(250);

/// Every plugin that the supervisor has a task for.
#[derive(Default)]
pub struct Overview {
    entries: Mutex<BTreeMap<String, Weak<Entry>>>,
    found_at_start: OnceLock<BTreeSet<String>>,
    was_ready: AtomicBool,
    /// Signals when an entry changes.
    pub(super) changes: watch::Sender<()>,
    pub webhooks: Arc<Webhooks>,
}

impl Overview {
    pub fn new(webhooks: Webhooks) -> Self {
        Self { webhooks: Arc::new(webhooks), ..Self::default() }
    }

    pub(super) fn add(&self, name: &str) -> Arc<Entry> {
        let entry = Arc::new(Entry::new(name, self.changes.clone(), self.webhooks.clone()));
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
        self.found_at_start.get_or_init(|| self.entries.lock().keys().cloned().collect());
    }

    pub fn status(&self) -> Status {
        let entries: Vec<_> = self.entries.lock().values().filter_map(Weak::upgrade).collect();
        Status {
            plugins: entries.iter().map(|entry| entry.status()).collect(),
            certificate_expiry: self.webhooks.certificate_expiry(),
            unanswered: self.webhooks.unanswered.clone(),
        }
    }

    /// Whether another replica could stop without any plugin stopping, and this one can answer the webhooks. If not,
    /// a reason for each plugin.
    ///
    /// Only the first answer waits for plugins to load, so that a new plugin does not make every replica unready.
    pub fn readiness(&self, elections: &Elections) -> Result<(), Vec<String>> {
        let Some(found_at_start) = self.found_at_start.get() else { return Err(vec!["looking for plugins".into()]) };
        let is_starting = !self.was_ready.load(Ordering::Relaxed);
        let reason = |plugin: &PluginStatus| {
            let problem = if is_starting && plugin.is_loading() && found_at_start.contains(&plugin.name) {
                "is loading".into()
            } else if is_starting || !plugin.is_loading() {
                plugin.takeover_problem(elections)?
            } else {
                return None;
            };
            Some(format!("plugin \"{}\" {problem}", printable(&plugin.name)))
        };
        let mut reasons = self.webhooks.obstacles(is_starting);
        // Caches may wait for a conversion, and the API server can reach that only on a ready replica.
        let is_only_converter = self.webhooks.is_only_converter();
        let plugins = self.status().plugins;
        reasons.extend(plugins.iter().filter(|it| !is_only_converter || it.units.is_empty()).filter_map(reason));
        self.was_ready.fetch_or(reasons.is_empty(), Ordering::Relaxed);
        if reasons.is_empty() { Ok(()) } else { Err(reasons) }
    }

    /// Keeps the other replicas told of whether this one is ready. Nothing signals that.
    pub async fn announce_readiness(self: Arc<Self>, elections: Arc<Elections>) {
        loop {
            let is_ready = self.readiness(&elections).is_ok();
            elections.replicas.note_readiness(is_ready);
            tokio::time::sleep(if is_ready { elections.timings.retry } else { POLL_WHILE_UNREADY }).await;
        }
    }
}

impl PluginStatus {
    /// Whether the plugin has no error yet, and has no units or is still filling its caches.
    fn is_loading(&self) -> bool {
        (self.error.is_none() && self.units.is_empty())
            || self.units.iter().any(|unit| unit.blocker == Some(Blocker::Syncing))
    }

    /// Why this replica could not take the plugin over from another that runs it.
    fn takeover_problem(&self, elections: &Elections) -> Option<String> {
        let blocked: Vec<_> = self.units.iter().filter(|unit| unit.blocker.is_some()).collect();
        if blocked.is_empty() && !self.units.is_empty() {
            return None;
        }
        let why = self.error.as_deref().unwrap_or("it is loading");
        let Some(leaders) = elections.lease_view.leaders(&self.name).filter(|_| elections.lease_view.is_readable())
        else {
            return Some(format!("can't run here, and the Leases that show who else runs it can't be read yet: {why}"));
        };
        // Ignore classes that this replica's manifest does not list, because those are meant to stop.
        let is_lacking =
            |id: &ShardId| self.units.is_empty() || blocked.iter().any(|unit| *unit.handle.id() == id.unit);
        let (_, leader) = leaders.into_iter().find(|(id, leader)| *leader != elections.identity && is_lacking(id))?;
        Some(format!("runs on {}, but can't run here: {why}", printable(&leader)))
    }
}

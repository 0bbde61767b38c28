//! What the host can say about its plugins.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use oarlock_core::names::Digest;
use oarlock_core::text::printable;
use parking_lot::Mutex;
use serde::Serialize;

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
pub struct UnitStatus {
    pub class: String,
    pub leader: bool,
    lease: String,
    state: &'static str,
    problem: Option<String>,
    pub queued: usize,
    pub running: usize,
    unsettled: Vec<String>,
    #[serde(skip)]
    pub core: Arc<Core>,
}

/// Every plugin that the supervisor has a task for.
#[derive(Default)]
pub struct Overview {
    entries: Mutex<BTreeMap<String, Weak<Entry>>>,
    found_at_start: OnceLock<Vec<Weak<Entry>>>,
    was_ready: AtomicBool,
}

/// One plugin's part of the overview.
pub struct Entry {
    pub name: String,
    state: Mutex<State>,
}

#[derive(Clone, Default)]
struct State {
    running: Option<(PathBuf, Digest)>,
    refusal: Option<String>,
    units: Vec<Arc<Core>>,
}

impl Overview {
    pub(super) fn add(&self, name: &str) -> Arc<Entry> {
        let entry = Arc::new(Entry { name: name.into(), state: Mutex::default() });
        let mut entries = self.entries.lock();
        entries.retain(|_, entry| entry.strong_count() > 0);
        entries.insert(name.into(), Arc::downgrade(&entry));
        entry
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
            error.is_some() || (!units.is_empty() && units.iter().all(|unit| unit.state != SYNCING))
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

const SYNCING: &str = "syncing";
const STOPPED: &str = "stopped";

impl Entry {
    pub(super) fn digest(&self) -> Option<Digest> {
        self.state.lock().running.as_ref().map(|(_, digest)| digest.clone())
    }

    pub(super) fn running(&self, file: &Path, digest: Digest, units: Vec<Arc<Core>>) {
        *self.state.lock() = State { running: Some((file.into(), digest)), refusal: None, units };
    }

    pub(super) fn removed(&self) {
        *self.state.lock() = State::default();
    }

    /// Returns whether this is news.
    pub(super) fn refused(&self, message: &str) -> bool {
        self.state.lock().refusal.replace(message.into()).is_none_or(|before| before != message)
    }

    fn status(&self) -> PluginStatus {
        let State { running, mut refusal, units } = self.state.lock().clone();
        let unit = |core: Arc<Core>| {
            let report = core.report();
            let reason = report.hindrance.as_ref().and_then(Hindrance::reason).map(printable);
            if let (None, Some(reason), Some((file, _))) = (&refusal, &reason, &running) {
                refusal = Some(format!("{}: {reason}", printable(&file.to_string_lossy())));
            }
            UnitStatus {
                class: core.id.class_text().into(),
                leader: report.leader,
                lease: core.id.name(),
                state: match report.hindrance {
                    None if report.leader && report.is_working => "leading",
                    None if report.leader => "catching-up",
                    None => "standby",
                    Some(Hindrance::Syncing) => SYNCING,
                    Some(Hindrance::Waiting(_)) => "waiting",
                    Some(Hindrance::Refused(_)) => "refused",
                    Some(Hindrance::Stopped(_)) => STOPPED,
                },
                problem: reason.or(report.trouble.as_deref().map(printable)),
                queued: report.queued,
                running: report.running,
                unsettled: report.unsettled,
                core,
            }
        };
        let units: Vec<UnitStatus> = units.into_iter().map(unit).collect();
        let digest = running.map(|(_, digest)| digest).filter(|_| units.iter().any(|unit| unit.state != STOPPED));
        PluginStatus { name: self.name.clone(), digest, error: refusal, units }
    }
}

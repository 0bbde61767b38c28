//! What a unit keeps between its reconciles.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use oarlock_core::call::stash::Stash;
use oarlock_core::metrics::series::SeriesStore;
use oarlock_core::object::names::UnitId;
use oarlock_core::plugin::access::Access;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, watch};
use tokio_util::task::TaskTracker;

use super::Services;
use super::Stats;
use super::reporter::Reporter;
use super::throttle::Throttle;
use crate::network::{MAX_UNIT_CONNECTIONS, Outbound};
use crate::wasm::CpuShare;

/// What all of a unit's reconciles share. It outlasts the unit's programs and terms.
pub struct UnitContext {
    pub id: UnitId,
    pub stats: Stats,
    /// What the plugin's newest manifest allows. This restricts a running program at once, even if the new version is
    /// refused.
    pub newest: watch::Receiver<Arc<Access>>,
    /// Notified when the API server has refused the unit something.
    pub may_lack_rights: Arc<Notify>,
    pub reporter: Reporter,
    pub stash: Mutex<Stash>,
    pub waiting_for_memory: TaskTracker,
    pub cpu_share: CpuShare,
    pub series: Mutex<SeriesStore>,
    /// Why the module has failed to map the newest events, if it has.
    pub mapping_error: Mutex<Option<String>>,
    pub(super) outbound: Outbound,
    pub(super) connections: Arc<Semaphore>,
    pub(super) throttle: Throttle,
    /// How many deletions wait for an approval, while this host leads.
    held_deletions: AtomicUsize,
}

impl UnitContext {
    pub fn new(
        services: &Services,
        id: UnitId,
        newest: watch::Receiver<Arc<Access>>,
        may_lack_rights: Arc<Notify>,
    ) -> Arc<Self> {
        Arc::new(Self {
            throttle: Throttle::new(id.clone(), services.demand.clone()),
            id,
            stats: Stats::default(),
            newest,
            may_lack_rights,
            held_deletions: AtomicUsize::new(0),
            reporter: Reporter::default(),
            outbound: Outbound::default(),
            series: Mutex::default(),
            mapping_error: Mutex::default(),
            connections: Arc::new(Semaphore::new(MAX_UNIT_CONNECTIONS)),
            stash: Mutex::default(),
            waiting_for_memory: TaskTracker::new(),
            cpu_share: services.engine.cpu_share(),
        })
    }

    pub fn held_deletions(&self) -> usize {
        self.held_deletions.load(Ordering::Relaxed)
    }

    pub fn set_held_deletions(&self, count: usize) {
        self.held_deletions.store(count, Ordering::Relaxed);
    }
}

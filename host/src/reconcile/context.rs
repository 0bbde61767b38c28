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
    /// One for each set of grants, because a stash may hold what only those grants let the plugin read.
    stashes: Mutex<Vec<(Arc<Access>, Stash)>>,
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
            stashes: Mutex::default(),
            waiting_for_memory: TaskTracker::new(),
            cpu_share: services.engine.cpu_share(),
        })
    }

    pub fn with_stash<T>(&self, access: &Arc<Access>, work: impl FnOnce(&mut Stash) -> T) -> T {
        let mut stashes = self.stashes.lock();
        let place = stashes.iter().position(|(own, _)| own.is_of_same_manifest(access)).unwrap_or_else(|| {
            stashes.push((access.clone(), Stash::default()));
            stashes.len() - 1
        });
        work(&mut stashes[place].1)
    }

    pub fn keep_stashes(&self, is_kept: impl Fn(&Access) -> bool) {
        self.stashes.lock().retain(|(access, _)| is_kept(access));
    }

    pub fn held_deletions(&self) -> usize {
        self.held_deletions.load(Ordering::Relaxed)
    }

    pub fn set_held_deletions(&self, count: usize) {
        self.held_deletions.store(count, Ordering::Relaxed);
    }
}

//! One term's scheduler, shared by the driver, the reconciles and the caches' listener.

use oarlock_core::election::shards::Shard;
use oarlock_core::schedule::foreign::ForeignKeys;
use oarlock_core::schedule::scheduler;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use crate::base::clock;

const MAX_UNSETTLED_SHOWN: usize = 20;

pub struct SharedScheduler {
    pub shard: Shard,
    pub foreign_keys: Mutex<ForeignKeys>,
    state: Mutex<scheduler::Scheduler>,
    /// Notified when a key may have become ready.
    pub key_ready: Notify,
}

impl SharedScheduler {
    pub fn new(shard: Shard) -> Self {
        let state = Mutex::new(scheduler::Scheduler::new(shard));
        Self { shard, foreign_keys: Mutex::default(), state, key_ready: Notify::new() }
    }

    /// Never read a cache while holding this: caches lock it to report their changes.
    pub fn lock(&self) -> MutexGuard<'_, scheduler::Scheduler> {
        self.state.lock()
    }

    /// How many keys are queued and running, and which won't settle.
    pub fn load(&self) -> (usize, usize, Vec<String>) {
        let state = self.lock();
        let unsettled = state.unsettled(clock::now()).take(MAX_UNSETTLED_SHOWN).map(ToString::to_string).collect();
        (state.queued(), state.running(), unsettled)
    }
}

//! One term's ledger, shared by the driver, the reconciles and the caches' listener.

use oarlock_core::ledger;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use crate::clock;

const MOST_UNSETTLED_SHOWN: usize = 20;

#[derive(Default)]
pub struct SharedLedger {
    state: Mutex<ledger::Ledger>,
    /// Rung when a key may have become ready.
    pub bell: Notify,
}

impl SharedLedger {
    /// Never read a cache while holding this: caches lock it to report their changes.
    pub fn lock(&self) -> MutexGuard<'_, ledger::Ledger> {
        self.state.lock()
    }

    /// How many keys are queued and running, and which won't settle.
    pub fn load(&self) -> (usize, usize, Vec<String>) {
        let state = self.lock();
        let unsettled = state.unsettled(clock::now()).take(MOST_UNSETTLED_SHOWN).map(ToString::to_string).collect();
        (state.queued(), state.running(), unsettled)
    }
}

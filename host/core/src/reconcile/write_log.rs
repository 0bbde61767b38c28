//! The writes that one reconcile has sent, and the [receipts](crate::schedule::receipts) that let it skip others.

use foldhash::HashSet;

use crate::Moment;
use crate::base::fingerprint::{Checksum, Fingerprint};
use crate::base::guarded::Guarded;
use crate::schedule::receipts::{LIFETIME, Receipts};

/// Without this limit, a key that always fails after new writes would collect receipts for ever.
const MAX_CARRIED_RECEIPTS: usize = 1000;

#[derive(Default)]
pub(super) struct WriteLog(Guarded<State>);

#[derive(Default)]
struct State {
    sent: HashSet<Checksum>,
    receipts: HashSet<Fingerprint>,
    /// The receipts of the key's last reconcile, and when they expire.
    earlier: HashSet<Fingerprint>,
    until: Option<Moment>,
}

impl WriteLog {
    /// Starts from the receipts of the key's last reconcile, which must still be valid.
    pub fn resume(&self, earlier: &Receipts) {
        let mut state = self.0.lock();
        (state.earlier, state.until) = (earlier.all.iter().copied().collect(), Some(earlier.until));
    }

    pub fn forget_sent(&self, write: Checksum) {
        self.0.lock().sent.remove(&write);
    }

    pub fn note_sent(&self, write: Checksum) {
        self.0.lock().sent.insert(write);
    }

    pub fn take_sent(&self) -> Box<[Checksum]> {
        self.0.lock().sent.drain().collect()
    }

    pub fn add_receipt(&self, receipt: Option<Fingerprint>) {
        self.0.lock().receipts.extend(receipt);
    }

    /// Returns whether the key has this receipt, and if so keeps it for the next reconcile. A receipt is costly to
    /// compute, so `receipt` is only called if the key has any.
    pub fn renew_receipt(&self, receipt: impl FnOnce() -> Option<Fingerprint>) -> bool {
        let mut state = self.0.lock();
        if state.earlier.is_empty() && state.receipts.is_empty() {
            return false;
        }
        let known = receipt().filter(|receipt| state.earlier.contains(receipt) || state.receipts.contains(receipt));
        state.receipts.extend(known);
        known.is_some()
    }

    /// The receipts for the next reconcile. A reconcile that failed may not have reached every write, so it also passes on
    /// the receipts that it did not use.
    pub fn take_receipts(
        &self,
        succeeded: bool,
        now: Moment,
        basis: impl FnOnce() -> Fingerprint,
    ) -> Option<Box<Receipts>> {
        let mut state = self.0.lock();
        let mut all = std::mem::take(&mut state.receipts);
        if !succeeded {
            all.extend(state.earlier.iter().take(MAX_CARRIED_RECEIPTS));
        }
        let until = state.until.unwrap_or(now + LIFETIME);
        drop(state);
        (!all.is_empty()).then(|| Box::new(Receipts { all: all.into_iter().collect(), basis: basis(), until }))
    }
}

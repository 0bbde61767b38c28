//! A term: the time from when a host starts to lead a unit until it stops.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use oarlock_core::Moment;
use oarlock_core::election::shards::Sharding;
use oarlock_core::lifecycle::hold::PruneRecord;
use oarlock_core::rollout::RolloutRecord;
use oarlock_core::schedule::scheduler::Failing;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::lease::{Installed, LeaderStatus};
use crate::base::clock;
use crate::cache::{Barrier, Watch, Watermarks};

/// A term ends by its own clock when its Lease is not renewed, even if the elector is stuck.
pub struct Term {
    pub sharding: Sharding,
    /// Set once no earlier leader of its keys can write.
    pub(super) barrier: OnceLock<Barrier>,
    /// The caches that it reads, once they have passed the barrier.
    caches: Mutex<Vec<Weak<Watch>>>,
    /// How many of its writes may be stored, and yet missing from those caches.
    pub unrecorded_writes: AtomicUsize,
    /// None once the term has been ended.
    deadline: Mutex<Option<Moment>>,
    writes: TaskTracker,
    /// Starts as the Lease had it. Each renewal writes it back.
    status: Mutex<LeaderStatus>,
    /// Notified when the status has a change that should not wait for the next renewal.
    pub(super) renew_now: Notify,
    /// The review as the Lease last had it.
    stored_pruning: Mutex<Option<Arc<PruneRecord>>>,
    pub renewed: Notify,
}

impl PartialEq for Term {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Term {
    pub(super) fn new(deadline: Moment, sharding: Sharding, status: LeaderStatus) -> Self {
        let stored_pruning = Mutex::new(status.pruning.clone());
        let (deadline, status) = (Mutex::new(Some(deadline)), Mutex::new(status));
        let (barrier, caches, unrecorded_writes, writes, renew_now, renewed) = Default::default();
        Self {
            sharding,
            barrier,
            caches,
            unrecorded_writes,
            deadline,
            writes,
            status,
            renew_now,
            stored_pruning,
            renewed,
        }
    }

    /// None while an earlier leader may still write.
    pub fn barrier(&self) -> Option<&Barrier> {
        self.barrier.get()
    }

    pub fn set_caches(&self, watches: impl Iterator<Item = Arc<Watch>>) {
        *self.caches.lock() = watches.map(|watch| Arc::downgrade(&watch)).collect();
    }

    /// For the next leader. Call it once the term has drained.
    pub(super) fn watermarks(&self) -> Option<Watermarks> {
        let watches: Vec<_> = self.caches.lock().iter().filter_map(Weak::upgrade).collect();
        (self.unrecorded_writes.load(Ordering::SeqCst) == 0 && !watches.is_empty()).then(|| Watermarks::of(&watches))
    }

    pub(super) fn status(&self) -> LeaderStatus {
        self.status.lock().clone()
    }

    pub fn pruning(&self) -> Option<Arc<PruneRecord>> {
        self.status.lock().pruning.clone()
    }

    /// The Lease is written at once, unless only the record's counts have changed.
    pub fn set_pruning(&self, record: PruneRecord) {
        let summary = |record: &PruneRecord| {
            (record.version.clone(), record.id.clone(), record.superseded, record.verdict, record.held() > 0)
        };
        let new = summary(&record);
        if self.status.lock().pruning.replace(Arc::new(record)).is_none_or(|old| summary(&old) != new) {
            self.renew_now.notify_one();
        }
    }

    pub(super) fn note_renewal(&self, stored: &LeaderStatus) {
        self.stored_pruning.lock().clone_from(&stored.pruning);
        self.renewed.notify_one();
    }

    /// False while the Lease has a review that this term has ended or superseded.
    pub fn is_review_stored(&self) -> bool {
        let both = self.pruning().zip(self.stored_pruning.lock().clone());
        both.is_none_or(|(own, stored)| (&own.id, own.superseded) == (&stored.id, stored.superseded))
    }

    pub fn rollout(&self) -> Option<Arc<RolloutRecord>> {
        self.status.lock().rollout.clone()
    }

    /// The Lease is written at once, unless only the record's counts have changed.
    pub fn set_rollout(&self, record: &RolloutRecord) {
        let stored = &mut self.status.lock().rollout;
        if stored.as_deref() != Some(record)
            && stored.replace(Arc::new(record.clone())).is_none_or(|old| record.is_news(&old))
        {
            self.renew_now.notify_one();
        }
    }

    pub fn set_revoked(&self, version: Option<&str>) {
        if std::mem::replace(&mut self.status.lock().revoked, version.map(Into::into)).as_deref() != version {
            self.renew_now.notify_one();
        }
    }

    pub fn failing(&self) -> Option<Failing> {
        self.status.lock().failing.clone()
    }

    pub fn set_failing(&self, failing: Option<Failing>) {
        self.status.lock().failing = failing;
    }

    pub fn set_installed(&self, installed: Installed) {
        let has_finalizers = !installed.finalizers.is_empty();
        if self.status.lock().installed.replace(installed.clone()) != Some(installed) && has_finalizers {
            self.renew_now.notify_one();
        }
    }

    pub fn is_open(&self) -> bool {
        self.deadline.lock().is_some_and(|deadline| clock::now() < deadline)
    }

    /// Lets one write start. The Lease is not released while the token lives.
    pub fn admit(&self) -> Option<TaskTrackerToken> {
        // The token comes first, so that whoever ends the term meanwhile waits for it.
        Some(self.writes.token()).filter(|_| self.is_open())
    }

    /// Moves the deadline of a term that is still open, and says whether it was.
    pub(super) fn extend(&self, to: Moment) -> bool {
        let mut deadline = self.deadline.lock();
        *deadline = deadline.filter(|deadline| clock::now() < *deadline).map(|_| to);
        deadline.is_some()
    }

    pub(super) fn end(&self) {
        self.writes.close();
        *self.deadline.lock() = None;
    }

    /// Whether it was ended on purpose, as opposed to running out.
    pub(super) fn was_ended(&self) -> bool {
        self.writes.is_closed()
    }

    pub(super) fn has_writes(&self) -> bool {
        !self.writes.is_empty()
    }

    /// Waits until the term has ended and every admitted write has had its reply.
    pub(super) async fn drained(&self) {
        self.writes.wait().await;
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_term_admits_no_write_past_its_deadline_even_if_nobody_ends_it() {
        let later = clock::now() + Duration::from_hours(1);
        assert!(Term::new(later, Sharding::default(), LeaderStatus::default()).admit().is_some());
        let expired = Term::new(clock::now(), Sharding::default(), LeaderStatus::default());
        assert!(expired.admit().is_none() && !expired.extend(later) && expired.admit().is_none());
    }
}

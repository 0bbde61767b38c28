//! Keeps one unit's requests to the API server from starving the other units.

use std::sync::Arc;
use std::time::Duration;

use oarlock_core::base::rate::Rate;
use oarlock_core::object::names::UnitId;
use oarlock_core::schedule::demand::Demand;
use oarlock_core::schedule::scheduler::Cause;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::base::clock;

/// After this many writes in one reconcile, further writes are rate-limited.
const UNPACED_WRITES: u32 = 50;

pub struct Throttle {
    unit: UnitId,
    /// Which units are busy. All units share it.
    demand: Arc<Mutex<Demand>>,
    /// Requests within this rate never wait.
    unqueued: Mutex<Rate>,
    queue: Semaphore,
    pace: Mutex<Rate>,
}

impl Throttle {
    pub fn new(unit: UnitId, demand: Arc<Mutex<Demand>>) -> Self {
        Self {
            unit,
            demand,
            unqueued: Mutex::new(Rate::new(200, Duration::from_millis(20))),
            queue: Semaphore::new(1),
            pace: Mutex::new(Rate::new(1, Duration::from_millis(20))),
        }
    }

    /// Call when a reconcile starts. It may mark this unit as busy, which slows the others down.
    pub fn starts(&self, cause: &Cause, has_backlog: bool) {
        self.demand.lock().note(&self.unit, cause, has_backlog, clock::now());
    }

    /// Whether another unit is busy.
    pub fn is_crowded(&self) -> bool {
        self.demand.lock().has_busy_neighbour(&self.unit, clock::now())
    }

    /// Hold the result until the request ends. While another unit is busy, requests above this unit's rate go one at a
    /// time, so this unit slows down as much as the server does.
    pub async fn acquire(&self) -> Option<SemaphorePermit<'_>> {
        let skips_queue = self.unqueued.lock().admit(clock::now()) || !self.is_crowded();
        if skips_queue { None } else { self.queue.acquire().await.ok() }
    }

    /// Call before each write. `write` counts the reconcile's writes from 1.
    pub async fn pace(&self, write: u32) {
        if write > UNPACED_WRITES {
            let wait = self.pace.lock().reserve(clock::now());
            tokio::time::sleep(wait).await;
        }
    }
}

//! Keeps one unit from crowding the others out of the API server.

use std::time::Duration;

use oarlock_core::rate::Rate;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::clock;

/// A reconcile sends this many writes before its further ones share the unit's steady pace.
const UNPACED_WRITES: u32 = 50;

pub struct Throttle {
    /// For requests that need not queue.
    unhindered: Mutex<Rate>,
    queue: Semaphore,
    pace: Mutex<Rate>,
}

impl Default for Throttle {
    fn default() -> Self {
        Self {
            unhindered: Mutex::new(Rate::new(200, Duration::from_millis(20))),
            queue: Semaphore::new(1),
            pace: Mutex::new(Rate::new(1, Duration::from_millis(20))),
        }
    }
}

impl Throttle {
    /// Hold this for the length of a request. Those past the unit's rate go one at a time, which leaves a busy unit
    /// fast on an idle server, and slows it by as much as it slows that server.
    pub async fn turn(&self) -> Option<SemaphorePermit<'_>> {
        let is_unhindered = self.unhindered.lock().admit(clock::now());
        if is_unhindered { None } else { self.queue.acquire().await.ok() }
    }

    /// Call before a reconcile's write of that number.
    pub async fn pace(&self, write: u32) {
        if write > UNPACED_WRITES {
            let wait = self.pace.lock().reserve(clock::now());
            tokio::time::sleep(wait).await;
        }
    }
}

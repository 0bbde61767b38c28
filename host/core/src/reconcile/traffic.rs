//! The time and the bytes that one reconcile has for HTTP, TCP, commands and logs.

use std::time::Duration;

use crate::Moment;
use crate::base::guarded::Guarded;
use crate::base::size::Size;

/// For the body of one response, the output of one command, or one log.
pub const MAX_RESPONSE: Size = Size::mebibytes(8);
/// Requests, connections, commands and logs together.
const MAX_EXCHANGES: u32 = 10_000;

#[derive(Default)]
pub(super) struct Traffic(Guarded<Usage>);

#[derive(Default)]
struct Usage {
    deadline: Moment,
    memory: usize,
    exchanges: u32,
    received_bytes: usize,
}

impl Traffic {
    /// Call when the module starts, with the moment at which its time is up.
    pub fn start(&self, deadline: Moment, memory: Size) {
        let mut usage = self.0.lock();
        (usage.deadline, usage.memory) = (deadline, memory.as_usize());
    }

    pub fn time_left(&self, now: Moment, timeout_ms: Option<u64>) -> Duration {
        self.0.lock().deadline.saturating_sub(now).min(timeout_ms.map_or(Duration::MAX, Duration::from_millis))
    }

    pub fn add_exchange(&self) -> Result<(), String> {
        let mut usage = self.0.lock();
        usage.exchanges += 1;
        if usage.exchanges > MAX_EXCHANGES {
            return Err(format!("one reconcile may start at most {MAX_EXCHANGES} requests, connections and commands"));
        }
        Ok(())
    }

    /// Returns whether the bytes fit. The host holds them until the module reads them, so together they count against
    /// the module's memory.
    pub fn add_received(&self, bytes: usize) -> bool {
        let mut usage = self.0.lock();
        usage.received_bytes += bytes;
        usage.received_bytes <= usage.memory
    }
}

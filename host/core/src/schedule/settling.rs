//! Notices a key that keeps writing without settling, and gives it a cooldown in which it may not run.

use std::time::Duration;

use crate::Moment;
use crate::base::backoff::Backoff;

/// If a key must make the same write again and again, someone else is undoing it.
const MAX_REPEATS: u32 = 8;
const REPEAT_GAP: Duration = Duration::from_secs(5);
const REPEAT_COOLDOWN: Backoff = Backoff { first: Duration::from_secs(1), max: Duration::from_secs(30) };

/// A key whose writes differ each time may just be busy, so it gets a far higher limit and only a short cooldown.
const MAX_CHURN: u32 = 100;
pub(crate) const CHURN_GAP: Duration = Duration::from_millis(250);
const CHURN_COOLDOWN: Duration = Duration::from_secs(1);

/// What a reconcile sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WritePattern {
    Nothing,
    SomethingNew,
    /// A write that the key's previous writing reconcile also sent.
    TheSameAgain,
}

#[derive(Clone, Debug, Default)]
pub struct Settling {
    repeats: u32,
    churn: u32,
    /// When the last reconcile that wrote ended, plus its cooldown.
    free_at: Moment,
}

impl Settling {
    /// The key may not start before this.
    pub fn free_at(&self) -> Moment {
        self.free_at
    }

    /// Takes a finished reconcile, and returns the key's cooldown, if it gets one.
    pub fn record(&mut self, wrote: WritePattern, started: Moment, now: Moment) -> Option<Duration> {
        if wrote == WritePattern::Nothing {
            return None;
        }
        let gap = started.saturating_sub(self.free_at);
        let repeated = wrote == WritePattern::TheSameAgain && gap <= REPEAT_GAP;
        self.repeats = if repeated { self.repeats.saturating_add(1) } else { 0 };
        self.churn = if gap <= CHURN_GAP { self.churn.saturating_add(1) } else { 0 };
        let cooldown = if self.repeats > MAX_REPEATS {
            Some(REPEAT_COOLDOWN.delay(self.repeats - MAX_REPEATS, 0))
        } else {
            (self.churn > MAX_CHURN).then_some(CHURN_COOLDOWN)
        };
        self.free_at = now + cooldown.unwrap_or_default();
        cooldown
    }
}

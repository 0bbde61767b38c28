//! One host's part in the election for one Lease.
//!
//! Every write of the Lease is conditional on the version last seen, so two hosts can't both win. A holder leads
//! until the renew deadline after it *sent* its last successful write; others wait the longer lease duration after
//! they *saw* that write. No host reads another's clock.

use std::time::Duration;

use crate::Moment;
use crate::object::Version;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timings {
    /// How long others wait after a Lease last changed.
    pub lease: Duration,
    /// How long a holder leads without a successful renewal.
    pub renew_deadline: Duration,
    /// The time between renewals.
    pub retry: Duration,
}

impl Timings {
    /// Refuses timings under which two hosts could lead at once, or one slow renewal would end a term.
    pub fn check(&self) -> Result<(), String> {
        let Self { lease, renew_deadline, retry } = *self;
        if retry < Duration::from_millis(100) {
            Err("--retry-period must be at least 100ms".into())
        } else if lease.subsec_nanos() != 0 || lease > Duration::from_hours(1) {
            Err("--lease-duration must be whole seconds, and at most 1h".into())
        } else if renew_deadline / 3 < retry {
            Err(format!("--renew-deadline ({renew_deadline:?}) must be at least 3 times --retry-period ({retry:?})"))
        } else if lease.saturating_sub(renew_deadline) < retry {
            Err(format!(
                "--lease-duration ({lease:?}) must exceed --renew-deadline ({renew_deadline:?}) by at least \
                 --retry-period ({retry:?})"
            ))
        } else {
            Ok(())
        }
    }
}

/// What an election needs of a Lease.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeaseRecord {
    /// Empty if the Lease was released.
    pub holder: String,
    pub duration: Duration,
    pub version: Version,
}

impl LeaseRecord {
    /// When it has no holder any more, for a host that saw it change at `changed_at`.
    pub fn free_at(&self, changed_at: Moment) -> Moment {
        if self.holder.is_empty() { changed_at } else { changed_at + self.duration }
    }
}

#[derive(Debug)]
pub struct Election {
    identity: String,
    timings: Timings,
    record: Option<LeaseRecord>,
    /// When the Lease expires, if another host holds it.
    free_at: Moment,
    next_attempt: Moment,
    leads_until: Option<Moment>,
}

impl Election {
    pub fn new(identity: &str, timings: Timings) -> Self {
        let (free_at, next_attempt) = Default::default();
        Self { identity: identity.into(), timings, record: None, free_at, next_attempt, leads_until: None }
    }

    /// Takes the state of the Lease, or its absence, as first seen at `seen_at`.
    pub fn observe(&mut self, record: Option<LeaseRecord>, seen_at: Moment) {
        if record == self.record {
            return;
        }
        match &record {
            Some(record) if record.holder == self.identity || record.holder.is_empty() => self.free_at = Moment::ZERO,
            Some(record) => self.free_at = seen_at + record.duration,
            // Whoever held a Lease that was deleted may not know yet.
            None => {}
        }
        self.record = record;
        self.next_attempt = self.next_attempt.min(seen_at);
        if !self.is_named() {
            self.leads_until = None;
        }
    }

    /// When to write the Lease next, to take or to keep it.
    pub fn next_write(&self) -> Moment {
        self.next_attempt.max(self.free_at)
    }

    /// Since when nobody has held the Lease, or when its holder's time will be up.
    pub fn free_at(&self) -> Moment {
        self.free_at
    }

    /// Call when a write is sent.
    pub fn attempt(&mut self, now: Moment) {
        self.next_attempt = now + self.timings.retry;
    }

    /// Makes the next write due at once, unless another host holds the Lease.
    pub fn hurry(&mut self) {
        self.next_attempt = Moment::ZERO;
    }

    /// Takes the reply to a successful write that was sent at `sent_at`.
    pub fn won(&mut self, record: LeaseRecord, sent_at: Moment) {
        self.record = Some(record);
        self.leads_until = Some(sent_at + self.timings.renew_deadline);
    }

    /// The end of this host's leadership, if it leads at `now`.
    pub fn leads_until(&self, now: Moment) -> Option<Moment> {
        self.leads_until.filter(|deadline| now < *deadline)
    }

    /// Whether the Lease, as last seen, names this host.
    pub fn is_named(&self) -> bool {
        self.record.as_ref().is_some_and(|record| record.holder == self.identity)
    }
}

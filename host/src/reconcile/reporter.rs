//! The limits on how much a unit logs and reports.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use oarlock_core::Moment;
use oarlock_core::base::fingerprint::Fingerprint;
use oarlock_core::base::rate::Rate;
use oarlock_core::object::names::Key;
use oarlock_core::schedule::event_limit::EventLimit;
use oarlock_core::schedule::queue::Requeue;
use parking_lot::Mutex;

use crate::base::clock;
use crate::cluster::EventRequest;

const MAX_LEFT_OVER: usize = 100_000;
const REPEAT_AFTER: Duration = Duration::from_mins(10);

/// Calls one of `tracing`'s macros for a module's line. They need each level at compile time.
macro_rules! at_level {
    ($level:expr, $macro:ident $(, $argument:expr)*) => {
        match $level {
            Level::Error => tracing::$macro!(target: "plugin", tracing::Level::ERROR $(, $argument)*),
            Level::Warn => tracing::$macro!(target: "plugin", tracing::Level::WARN $(, $argument)*),
            Level::Info => tracing::$macro!(target: "plugin", tracing::Level::INFO $(, $argument)*),
            Level::Debug => tracing::$macro!(target: "plugin", tracing::Level::DEBUG $(, $argument)*),
            Level::Trace => tracing::$macro!(target: "plugin", tracing::Level::TRACE $(, $argument)*),
        }
    };
}

pub(crate) use at_level;

pub struct Reporter {
    /// For the module's own lines.
    pub logs: Mutex<Rate>,
    /// For the host's lines about failures, so that a module's flood can't hide them.
    failures: Mutex<Rate>,
    pub events: Mutex<EventLimit<Key>>,
    warnings: Mutex<HashMap<Fingerprint, Moment>>,
    /// The uids of the children that have been reported as left over. These Events have a pace of their own.
    left_over: Mutex<(Rate, HashSet<Arc<str>>)>,
}

impl Default for Reporter {
    fn default() -> Self {
        Self {
            logs: Mutex::new(Rate::new(500, Duration::from_millis(20))),
            failures: Mutex::new(Rate::new(100, Duration::from_millis(200))),
            warnings: Mutex::default(),
            left_over: Mutex::new((Rate::new(20, Duration::from_millis(100)), HashSet::new())),
            events: Mutex::default(),
        }
    }
}

impl Reporter {
    /// Whether the host may log one more line about a reconcile.
    pub fn admit_failure(&self) -> bool {
        self.failures.lock().admit(clock::now())
    }
    /// Whether to log a warning of the API server's. All of a unit's keys tend to get the same one.
    pub fn admit_warning(&self, line: &str) -> bool {
        let (now, fingerprint, mut recent) = (clock::now(), Fingerprint::of([line]), self.warnings.lock());
        if recent.get(&fingerprint).is_some_and(|logged| now < *logged + REPEAT_AFTER) || !self.admit_failure() {
            return false;
        }
        recent.retain(|_, logged| now < *logged + REPEAT_AFTER);
        recent.insert(fingerprint, now);
        true
    }

    /// How long to delay the Event about this left-over child. None if it has already been reported.
    pub fn queue_left_over(&self, uid: &Arc<str>) -> Option<Duration> {
        let (rate, reported) = &mut *self.left_over.lock();
        if reported.len() >= MAX_LEFT_OVER {
            reported.clear();
        }
        reported.insert(uid.clone()).then(|| rate.reserve(clock::now()))
    }

    pub fn forget_left_over(&self, uid: &str) {
        self.left_over.lock().1.remove(uid);
    }

    /// Whether to send this Event of `key`'s: not if it is a repeat, or one too many.
    pub fn admit_event(&self, key: &Key, event: &EventRequest) -> bool {
        let ((reason, note), is_warning) = (event.texts(), event.0.is_warning);
        let severity = if is_warning { "Warning" } else { "Normal" };
        let fingerprint = Fingerprint::of([&event.0.regarding.uid, severity, reason.as_str(), note.as_str()]);
        self.events.lock().admit(key, is_warning, fingerprint, clock::now())
    }

    /// Call when a reconcile has ended. If its Warnings were dropped, returns when to rerun the key so that it can send
    /// them.
    pub fn finish(&self, key: &Key, requeue: Requeue) -> Option<Duration> {
        let mut events = self.events.lock();
        if requeue == Requeue::Gone {
            events.cancel(key);
        }
        events.finish(key, clock::now())
    }
}

//! What a unit counts.

use oarlock_core::names::ControllerName;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use std::collections::BTreeMap;

pub struct Stats {
    /// By controller and result.
    pub reconciles: Mutex<BTreeMap<(ControllerName, &'static str), Counter>>,
    pub seconds: Histogram,
    pub writes_sent: Counter,
    pub writes_skipped: Counter,
    pub holds: Counter,
    pub logs_dropped: Counter,
    pub events_dropped: Counter,
}

impl Default for Stats {
    fn default() -> Self {
        Self {
            reconciles: Mutex::default(),
            seconds: Histogram::new(exponential_buckets(0.000_25, 4.0, 10)),
            writes_sent: Counter::default(),
            writes_skipped: Counter::default(),
            holds: Counter::default(),
            logs_dropped: Counter::default(),
            events_dropped: Counter::default(),
        }
    }
}

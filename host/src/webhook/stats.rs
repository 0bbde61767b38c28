//! What is counted of one plugin's webhooks.

use std::collections::BTreeMap;
use std::time::Duration;

use oarlock_core::plugin::webhook::{Webhook, WebhookType};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

const RESULTS: [&str; 3] = ["allowed", "refused", "failed"];

#[derive(Clone, Copy)]
pub enum RequestResult {
    Allowed,
    Refused,
    Failed,
}

/// By type and resource.
#[derive(Default)]
pub struct WebhookStats(Mutex<BTreeMap<(WebhookType, String), Series>>);

#[derive(Clone)]
pub struct Series {
    requests: [Counter; 3],
    pub seconds: Histogram,
}

impl Default for Series {
    fn default() -> Self {
        Self { requests: Default::default(), seconds: Histogram::new(exponential_buckets(0.000_25, 4.0, 9)) }
    }
}

impl Series {
    pub fn requests(&self) -> impl Iterator<Item = (&'static str, Counter)> + use<> {
        RESULTS.into_iter().zip(self.requests.clone())
    }
}

impl WebhookStats {
    pub fn count(&self, webhook: &Webhook, result: RequestResult, took: Duration) {
        let mut all = self.0.lock();
        let series = all.entry((webhook.r#type, webhook.resource())).or_default();
        series.requests[result as usize].inc();
        series.seconds.observe(took.as_secs_f64());
    }

    /// Keeps the series of just these webhooks, and starts the new ones at 0, so that a first failure shows as a rise.
    pub fn keep(&self, webhooks: &[Webhook]) {
        let mut all = self.0.lock();
        let mut old = std::mem::take(&mut *all);
        for key in webhooks.iter().map(|webhook| (webhook.r#type, webhook.resource())) {
            all.entry(key).or_insert_with_key(|key| old.remove(key).unwrap_or_default());
        }
    }

    pub fn series(&self) -> BTreeMap<(WebhookType, String), Series> {
        self.0.lock().clone()
    }
}

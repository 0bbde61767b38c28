//! The series of one unit's metrics.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::declaration::{Metric, MetricType};
use crate::object::names::Key;

/// Per unit. Each bucket of a histogram counts as one.
const MAX_SERIES: usize = 50_000;
/// Per unit, for the names and labels of all series in a scrape.
const MAX_BYTES: usize = 16 << 20;

/// In the order of the metric's label names.
pub type LabelValues = Arc<[String]>;

#[derive(Clone, Debug, Default)]
pub struct Series {
    /// For a histogram, the sum.
    pub value: f64,
    /// For a histogram, how many samples fell into each bucket and into none before it. The last has no upper bound.
    pub counts: Vec<u64>,
    /// For a gauge, the key that set it last.
    key: Option<Key>,
}

#[derive(Clone, Debug)]
pub struct Family {
    pub metric: Metric,
    pub series: BTreeMap<LabelValues, Series>,
}

#[derive(Default)]
pub struct SeriesStore {
    families: BTreeMap<String, Family>,
    /// The gauges that each key has set, by metric.
    gauges: HashMap<Key, BTreeMap<String, BTreeSet<LabelValues>>>,
    count: usize,
    bytes: usize,
    /// How many samples found no room for a new series.
    pub dropped: u64,
}

fn weight(metric: &Metric) -> usize {
    metric.buckets.len() + 1
}

/// What the names and labels of one series take up in a scrape.
pub fn exposed_bytes(metric: &Metric, values: &[String]) -> usize {
    weight(metric) * (metric.name.len() + metric.labels.iter().chain(values).map(String::len).sum::<usize>())
}

impl SeriesStore {
    /// Keeps the series of just these metrics, unless their types, labels or buckets have changed.
    pub fn declare(&mut self, metrics: &[Metric]) {
        let is_declared = |metric: &Metric| self.families.get(&metric.name).is_some_and(|it| it.metric == *metric);
        if metrics.len() == self.families.len() && metrics.iter().all(is_declared) {
            return;
        }
        let mut old = std::mem::take(&mut self.families);
        for metric in metrics {
            let is_same = |old: &Family| Metric { help: metric.help.clone(), ..old.metric.clone() } == *metric;
            let series = old.remove(&metric.name).filter(is_same).map(|old| old.series).unwrap_or_default();
            self.families.insert(metric.name.clone(), Family { metric: metric.clone(), series });
        }
        self.count = self.families.values().map(|family| family.series.len() * weight(&family.metric)).sum();
        self.bytes =
            self.families().flat_map(|it| it.series.keys().map(|labels| exposed_bytes(&it.metric, labels))).sum();
        // A series that starts at 0 shows its first sample as a rise.
        for metric in metrics.iter().filter(|it| it.labels.is_empty() && it.r#type != MetricType::Gauge) {
            self.series(metric, &LabelValues::default());
        }
    }

    /// Adds to a counter, or adds a sample to a histogram.
    pub fn add(&mut self, metric: &Metric, labels: &LabelValues, value: f64) {
        if let Some(series) = self.series(metric, labels) {
            series.value += value;
            if let Some(count) = series.counts.get_mut(metric.buckets.partition_point(|bound| *bound < value)) {
                *count += 1;
            }
        }
    }

    /// Replaces all that `key` has set of this gauge.
    pub fn set(&mut self, key: &Key, metric: &Metric, values: BTreeMap<LabelValues, f64>) {
        let earlier = self.gauges.get_mut(key).and_then(|gauges| gauges.remove(&metric.name));
        self.remove(key, &metric.name, earlier.unwrap_or_default());
        let mut set = BTreeSet::new();
        for (labels, value) in values {
            let Some(series) = self.series(metric, &labels) else { continue };
            series.value = value;
            if let Some(other) = series.key.replace(key.clone()) {
                self.gauges.get_mut(&other).and_then(|it| it.get_mut(&metric.name)).map(|it| it.remove(&labels));
            }
            set.insert(labels);
        }
        self.gauges.entry(key.clone()).or_default().insert(metric.name.clone(), set);
    }

    /// Removes the gauges of a key that is gone.
    pub fn forget(&mut self, key: &Key) {
        for (name, labels) in self.gauges.remove(key).unwrap_or_default() {
            self.remove(key, &name, labels);
        }
    }

    /// Call when a term ends, because the next leader reports the gauges.
    pub fn forget_all_keys(&mut self) {
        for key in self.gauges.keys().cloned().collect::<Vec<_>>() {
            self.forget(&key);
        }
    }

    pub fn families(&self) -> impl Iterator<Item = &Family> {
        self.families.values()
    }

    fn remove(&mut self, key: &Key, name: &str, all: BTreeSet<LabelValues>) {
        let Some(family) = self.families.get_mut(name) else { return };
        for labels in all {
            if family.series.get(&labels).is_some_and(|series| series.key.as_ref() == Some(key)) {
                family.series.remove(&labels);
                self.count -= 1;
                self.bytes -= exposed_bytes(&family.metric, &labels);
            }
        }
    }

    /// None if there is no room, or if a newer version has declared the metric differently.
    fn series(&mut self, metric: &Metric, labels: &LabelValues) -> Option<&mut Series> {
        let family = self.families.get_mut(&metric.name).filter(|family| family.metric == *metric)?;
        if !family.series.contains_key(labels) {
            let bytes = exposed_bytes(metric, labels);
            if self.count + weight(metric) > MAX_SERIES || self.bytes + bytes > MAX_BYTES {
                self.dropped += 1;
                return None;
            }
            (self.count, self.bytes) = (self.count + weight(metric), self.bytes + bytes);
            let counts = if metric.r#type == MetricType::Histogram { vec![0; weight(metric)] } else { Vec::new() };
            family.series.insert(labels.clone(), Series { counts, ..Series::default() });
        }
        family.series.get_mut(labels)
    }
}

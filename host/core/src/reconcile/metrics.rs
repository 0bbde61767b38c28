//! The samples that the module records.

use std::collections::BTreeMap;

use super::Backend;
use super::context::Context;
use super::report::Reporter;
use crate::base::guarded::Guarded;
use crate::base::text::line;
use crate::metrics::declaration::MetricType;
use crate::metrics::series::{LabelValues, exposed_bytes};
use crate::object::Id;
use crate::object::error::{CallError, Reason};
use crate::object::names::Key;

/// For the values of one series' labels together.
const MAX_LABEL_BYTES: usize = 1024;
/// For the gauges that one reconcile sets, as a scrape shows them.
const MAX_GAUGE_BYTES: usize = 4 << 20;

/// The gauges that the reconcile has set, by the place of their metric. They replace the key's earlier ones at its end.
#[derive(Default)]
pub(super) struct Gauges(Guarded<Pending>);

#[derive(Default)]
struct Pending {
    values: BTreeMap<usize, BTreeMap<LabelValues, f64>>,
    bytes: usize,
}

pub(super) struct Metrics<'a, B> {
    pub cx: &'a Context<B>,
    pub gauges: &'a Gauges,
}

impl<B: Backend> Metrics<'_, B> {
    pub fn add_sample(&self, name: &str, value: &str, labels: &[(String, String)]) -> Result<(), CallError> {
        let invalid = |problem: &str| Reason::Invalid.error(format!("the metric {} {problem}", line(name, 200)));
        let mut declared = self.cx.backend.unit_spec().metrics.iter().enumerate();
        let found = declared.find(|(_, metric)| metric.name == name);
        let (place, metric) = found.ok_or_else(|| invalid("is not declared; add it to the module's describe"))?;
        let is_valid = |value: &f64| value.is_finite() && (metric.r#type != MetricType::Counter || *value >= 0.0);
        let value = value.parse().ok().filter(is_valid);
        let value = value.ok_or_else(|| invalid("needs a finite value, and a counter one that is not negative"))?;
        let too_long = || invalid(&format!("may have at most {MAX_LABEL_BYTES} bytes in the values of its labels"));
        if labels.iter().map(|(_, value)| value.len()).sum::<usize>() > MAX_LABEL_BYTES {
            return Err(too_long());
        }
        let value_of = |wanted: &String| Some(self.shown(&labels.iter().find(|(name, _)| name == wanted)?.1));
        let values: Option<LabelValues> = metric.labels.iter().map(value_of).collect();
        let values = values.filter(|values| values.len() == labels.len());
        let values = values.ok_or_else(|| invalid(&format!("has exactly the labels {:?}", metric.labels)))?;
        if values.iter().map(String::len).sum::<usize>() > MAX_LABEL_BYTES {
            return Err(too_long());
        }
        if metric.r#type == MetricType::Gauge {
            let pending = &mut *self.gauges.0.lock();
            pending.bytes += exposed_bytes(metric, &values);
            if pending.bytes > MAX_GAUGE_BYTES {
                return Err(invalid("can't be set, because one reconcile may set at most 4Mi of gauges"));
            }
            pending.values.entry(place).or_default().insert(values, value);
        } else {
            self.cx.backend.with_series(|series| series.add(metric, &values, value));
        }
        Ok(())
    }

    /// The key's own names are no secret, even if a Secret holds them too. Without them, keys would share a series.
    fn shown(&self, value: &str) -> String {
        let id = &self.cx.key.id;
        if [&*id.namespace, &*id.name].contains(&value) {
            line(value, MAX_LABEL_BYTES)
        } else {
            Reporter(self.cx).line(value)
        }
    }

    /// Call when the reconcile has ended.
    pub fn finish(&self, is_key_gone: bool) {
        let (metrics, key) = (&self.cx.backend.unit_spec().metrics, &self.cx.key);
        let gauges = std::mem::take(&mut self.gauges.0.lock().values);
        if is_key_gone {
            self.cx.backend.with_series(|series| series.forget(key));
        }
        // A module's own keys need no object. All such keys share one place, so that they leave nothing behind.
        let shared = Key { controller: key.controller.clone(), id: Id::default() };
        let key = if is_key_gone { &shared } else { key };
        if !gauges.is_empty() && (!is_key_gone || self.cx.bound().controller.maps_events()) {
            self.cx.backend.with_series(|series| {
                for (place, values) in gauges {
                    series.set(key, &metrics[place], values);
                }
            });
        }
    }
}

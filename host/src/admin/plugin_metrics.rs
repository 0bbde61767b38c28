//! The metrics that plugins declare themselves, under their own names.

use std::collections::{HashMap, HashSet};
use std::fmt;

use oarlock_core::metrics::declaration::{Metric, MetricType};
use oarlock_core::metrics::series::Family;
use oarlock_core::object::names::UnitId;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType as Exposed;

use crate::supervisor::Status;

/// Each metric under the name that it has in the scrape, with the series of the units and shards that have it.
#[derive(Debug, Default)]
pub struct PluginMetrics(Vec<(Metric, Vec<UnitFamily>)>);

/// With the number of the shard, if the unit is split.
type UnitFamily = (UnitId, Option<String>, Family);

impl PluginMetrics {
    /// Plugins can share a name if they give it the same type. Otherwise one scrape would be invalid as a whole, so the
    /// later plugin's metric gets that plugin's name in front.
    pub fn of(status: &Status) -> Self {
        let (mut all, mut places, mut taken) = (Self::default(), HashMap::new(), HashSet::new());
        for unit in status.plugins.iter().flat_map(|plugin| &plugin.units).map(|unit| &unit.handle) {
            for family in unit.context.series.lock().families() {
                let mut metric = family.metric.clone();
                let known = |metric: &Metric| places.get(&(metric.name.clone(), metric.r#type as u8)).copied();
                while known(&metric).is_none() && metric.exposed_names().any(|name| taken.contains(&name)) {
                    metric.name =
                        format!("plugin_{}_{}", unit.id().plugin.as_str().replace(['-', '.'], "_"), metric.name);
                }
                let place = known(&metric).unwrap_or(all.0.len());
                if place == all.0.len() {
                    taken.extend(metric.exposed_names());
                    places.insert((metric.name.clone(), metric.r#type as u8), place);
                    all.0.push((metric, Vec::new()));
                }
                all.0[place].1.push((
                    unit.id().clone(),
                    unit.shard().number().map(|it| it.to_string()),
                    family.clone(),
                ));
            }
        }
        all
    }
}

impl Collector for PluginMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for (exposed, families) in &self.0 {
            let r#type = [Exposed::Counter, Exposed::Gauge, Exposed::Histogram][exposed.r#type as usize];
            let mut out = encoder.encode_descriptor(exposed.family(), &exposed.help, None, r#type)?;
            for (unit, shard, Family { metric, series }) in families {
                for (values, series) in series {
                    let own = metric.labels.iter().zip(&**values).map(|(name, value)| (name.as_str(), value.as_str()));
                    let labels: Vec<_> = [("plugin", unit.plugin.as_str()), ("class", unit.class_text())]
                        .into_iter()
                        .chain(shard.as_deref().map(|shard| ("oarlock_shard", shard)))
                        .chain(own)
                        .collect();
                    let mut out = out.encode_family(&labels)?;
                    match metric.r#type {
                        MetricType::Counter => out.encode_counter::<NoLabelSet, _, f64>(&series.value, None)?,
                        MetricType::Gauge => out.encode_gauge(&series.value)?,
                        MetricType::Histogram => {
                            let bounds = metric.buckets.iter().copied().chain([f64::INFINITY]);
                            let buckets: Vec<_> = bounds.zip(series.counts.iter().copied()).collect();
                            out.encode_histogram::<NoLabelSet>(
                                series.value,
                                series.counts.iter().sum(),
                                &buckets,
                                None,
                            )?;
                        }
                    }
                }
            }
        }
        Ok(())
    }
}

//! Metrics. They are collected from the live units at each scrape, so a removed plugin leaves no series behind.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::TypedMetric;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;

use oarlock_core::plugin::status::RolloutProgress;

use super::plugin_metrics::PluginMetrics;
use crate::reconcile::Stats;
use crate::supervisor::{Status, UnitStatus};

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels = Vec<(&'static str, String)>;

pub fn render(status: Status) -> String {
    let mut root = Registry::default();
    let registry = root.sub_registry_with_prefix("oarlock");
    let own = PluginMetrics::of(&status);
    registry.register_collector(Box::new(Scrape(status)));
    registry.register("build", "The host's version", Info::new([("version", env!("CARGO_PKG_VERSION"))]));
    root.register_collector(Box::new(own));
    let mut text = String::new();
    // Writing to a string can't fail.
    _ = prometheus_client::encoding::text::encode(&mut text, &root);
    text
}

struct Scrape(Status);

impl fmt::Debug for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Scrape")
    }
}

fn labels(unit: &UnitStatus, more: &[(&'static str, &str)]) -> Labels {
    let own = [("plugin", unit.handle.id().plugin.as_str()), ("class", &unit.class)];
    let labels = own.iter().chain(more).map(|(name, value)| (*name, (*value).to_owned()));
    labels.chain(unit.shard.map(|shard| ("shard", shard.to_string()))).collect()
}

fn family<M: EncodeMetric + TypedMetric>(
    encoder: &mut DescriptorEncoder,
    name: &str,
    help: &str,
    mut series: impl Iterator<Item = (Labels, M)>,
) -> fmt::Result {
    let mut family = encoder.encode_descriptor(name, help, None, M::TYPE)?;
    series.try_for_each(|(labels, metric)| metric.encode(family.encode_family(&labels)?))
}

/// `ConstGauge` does not say its type, which a family needs even when it is empty.
struct Gauge(usize);

impl TypedMetric for Gauge {
    const TYPE: prometheus_client::metrics::MetricType = prometheus_client::metrics::MetricType::Gauge;
}

impl EncodeMetric for Gauge {
    fn encode(&self, encoder: prometheus_client::encoding::MetricEncoder) -> fmt::Result {
        ConstGauge::new(self.0 as u64).encode(encoder)
    }

    fn metric_type(&self) -> prometheus_client::metrics::MetricType {
        Self::TYPE
    }
}

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let out = &mut encoder;
        let units = || self.0.plugins.iter().flat_map(|plugin| &plugin.units);
        let gauges = |value: fn(&UnitStatus) -> usize| units().map(move |unit| (labels(unit, &[]), Gauge(value(unit))));
        let counters = |more: &'static [(&'static str, &str)], counter: fn(&Stats) -> &Counter| {
            units().map(move |unit| (labels(unit, more), counter(&unit.handle.context.stats).clone()))
        };

        let reconciles = units().flat_map(|unit| {
            let counts = unit.handle.context.stats.reconciles.lock().clone().into_iter();
            counts.map(|((controller, result), count)| {
                (labels(unit, &[("controller", controller.as_str()), ("result", result)]), count)
            })
        });
        family(out, "reconcile", "Reconciles, by how they ended.", reconciles)?;
        let pruned = units().flat_map(|unit| {
            let counts = unit.handle.context.stats.pruned.lock().clone().into_iter();
            counts.map(|(kind, count)| (labels(unit, &[("kind", &kind)]), count))
        });
        family(out, "pruned", "Children that the host has deleted because their key no longer wanted them.", pruned)?;
        family(
            out,
            "deletions_held",
            "Children whose pruning waits for an approval.",
            gauges(|unit| unit.held_deletions),
        )?;
        let histograms = |histogram: fn(&Stats) -> &Histogram| {
            units().map(move |unit| (labels(unit, &[]), histogram(&unit.handle.context.stats).clone()))
        };
        family(out, "reconcile_duration_seconds", "How long reconciles took.", histograms(|stats| &stats.seconds))?;
        family(
            out,
            "queue_wait_seconds",
            "How long keys waited for a worker and memory.",
            histograms(|stats| &stats.queue_seconds),
        )?;
        family(
            out,
            "guest_memory_bytes",
            "The most memory that each reconcile's instance had.",
            histograms(|stats| &stats.guest_bytes),
        )?;
        let cpu = units().map(|unit| {
            let seconds = Counter::<f64>::default();
            seconds.inc_by(unit.handle.cpu_used().as_secs_f64());
            (labels(unit, &[]), seconds)
        });
        family(out, "guest_cpu_seconds", "Processor time of reconciles, with the host's work on their calls.", cpu)?;
        family(
            out,
            "swaps",
            "Times that the unit took a new module or manifest.",
            counters(&[], |stats| &stats.swaps),
        )?;
        family(out, "terms", "Times that this host began to lead the unit.", counters(&[], |stats| &stats.terms))?;
        let writes = counters(&[("result", "sent")], |stats| &stats.writes_sent)
            .chain(counters(&[("result", "skipped")], |stats| &stats.writes_skipped));
        family(out, "writes", "Writes that were sent, or skipped because they would change nothing.", writes)?;
        let dropped = counters(&[("what", "log")], |stats| &stats.logs_dropped)
            .chain(counters(&[("what", "event")], |stats| &stats.events_dropped))
            .chain(units().map(|unit| {
                let samples = Counter::default();
                samples.inc_by(unit.handle.context.series.lock().dropped);
                (labels(unit, &[("what", "sample")]), samples)
            }));
        family(
            out,
            "dropped",
            "Log lines, Events and samples that were dropped as floods or repeats, or failed.",
            dropped,
        )?;
        family(
            out,
            "unsettled",
            "Times that a key was held back because it kept writing.",
            counters(&[], |stats| &stats.cooldowns),
        )?;
        let failing = gauges(|unit| unit.failing.as_ref().map_or(0, |failing| failing.count));
        family(out, "keys_failing", "Keys that keep failing, or are stalled.", failing)?;
        family(out, "leader", "Whether this host leads the unit.", gauges(|unit| unit.leader.into()))?;
        family(out, "queue_depth", "Keys that wait for a worker.", gauges(|unit| unit.queued))?;
        family(out, "reconciles_running", "Keys that have a worker.", gauges(|unit| unit.running))?;
        let errors = self
            .0
            .plugins
            .iter()
            .map(|plugin| (vec![("plugin", plugin.name.clone())], Gauge(plugin.error.is_some().into())));
        family(out, "plugin_error", "Whether /status shows an error for the plugin.", errors)?;
        let of_rollouts = |value: fn(&RolloutProgress) -> usize| {
            self.0.plugins.iter().map(move |plugin| {
                (
                    vec![("plugin", plugin.name.clone())],
                    Gauge(plugin.rollout.as_ref().map_or(0, |it| value(&it.progress))),
                )
            })
        };
        family(out, "rollout_active", "Whether a new version is being rolled out.", of_rollouts(|_| 1))?;
        let left = of_rollouts(|it| it.keys.saturating_sub(it.moved));
        family(out, "rollout_keys_left", "Keys that a rollout has yet to move.", left)?;
        family(out, "rollout_paused", "Whether a rollout waits at a pause.", of_rollouts(|it| it.is_paused.into()))?;
        self.encode_webhooks(out)
    }
}

impl Scrape {
    fn encode_webhooks(&self, out: &mut DescriptorEncoder) -> fmt::Result {
        let mut webhooks = Vec::new();
        for (plugin, status) in self.0.plugins.iter().filter_map(|plugin| Some((plugin, plugin.webhooks.as_ref()?))) {
            for ((r#type, resource), series) in status.context.stats.series() {
                webhooks.push((
                    vec![("plugin", plugin.name.clone()), ("type", r#type.to_string()), ("resource", resource)],
                    series,
                ));
            }
        }
        let requests = webhooks.iter().flat_map(|(labels, series)| {
            series.requests().map(|(result, count)| ([&labels[..], &[("result", result.into())]].concat(), count))
        });
        family(out, "webhook_requests", "Admission and conversion requests, by how they ended.", requests)?;
        let seconds = webhooks.iter().map(|(labels, series)| (labels.clone(), series.seconds.clone()));
        family(out, "webhook_duration_seconds", "How long webhook requests took in the host.", seconds)?;
        let unanswered = [(Vec::new(), self.0.unanswered.clone())].into_iter();
        family(out, "webhook_unanswered", "Webhook requests for a plugin that does not run here.", unanswered)?;
        let expiry =
            self.0.certificate_expiry.map(|expiry| (Vec::new(), Gauge(expiry.try_into().unwrap_or(usize::MAX))));
        family(
            out,
            "webhook_certificate_expiry_seconds",
            "When the webhooks' certificate expires, since 1970.",
            expiry.into_iter(),
        )
    }
}

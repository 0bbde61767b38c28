//! What a module says about its metrics.

use std::collections::HashSet;

use serde::Deserialize;

use crate::base::text::{line, shorten};

const MAX_METRICS: usize = 256;
const MAX_LABELS: usize = 16;
const MAX_BUCKETS: usize = 64;
const MAX_NAME: usize = 200;
const MAX_HELP: usize = 500;
/// Prometheus' own, for seconds.
const USUAL_BUCKETS: [f64; 11] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];
/// The host adds these.
const RESERVED_LABELS: [&str; 4] = ["plugin", "class", "oarlock_shard", "le"];

/// One metric on the host's `/metrics`, which adds the labels `plugin` and `class`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Metric {
    /// A counter's ends in `_total`.
    pub name: String,
    pub r#type: MetricType,
    #[serde(default)]
    pub help: String,
    /// The names of its labels.
    #[serde(default)]
    pub labels: Vec<String>,
    /// A histogram's upper bounds, from the lowest. Left out: from 0.005 to 10.
    #[serde(default)]
    pub buckets: Vec<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub enum MetricType {
    Counter,
    Gauge,
    Histogram,
}

impl Metric {
    /// The name without a counter's suffix.
    pub fn family(&self) -> &str {
        self.name.strip_suffix("_total").filter(|_| self.r#type == MetricType::Counter).unwrap_or(&self.name)
    }

    /// The names that it takes up in a scrape.
    pub fn exposed_names(&self) -> impl Iterator<Item = String> {
        let suffixes: &[&str] = match self.r#type {
            MetricType::Counter => &["", "_total"],
            MetricType::Gauge => &[""],
            MetricType::Histogram => &["", "_bucket", "_count", "_sum"],
        };
        suffixes.iter().map(|suffix| [self.family(), suffix].concat())
    }

    fn complete(&mut self) -> Result<(), String> {
        if !is_name(&self.name) || self.name.starts_with("oarlock_") {
            return Err("needs a name of letters, digits and _, that starts with a letter and not with oarlock_".into());
        }
        if self.r#type == MetricType::Counter && !self.name.ends_with("_total") {
            return Err("is a counter, so its name must end in _total".into());
        }
        let mut taken = HashSet::from(RESERVED_LABELS);
        if let Some(label) = self.labels.iter().find(|label| !is_name(label) || !taken.insert(label)) {
            return Err(format!(
                "can't have the label {label:?}, which is no name, is repeated or is one of the host's"
            ));
        }
        if self.labels.len() > MAX_LABELS || self.buckets.len() > MAX_BUCKETS {
            return Err(format!("has more than {MAX_LABELS} labels or {MAX_BUCKETS} buckets"));
        }
        match (self.r#type, self.buckets.is_empty()) {
            (MetricType::Histogram, true) => self.buckets = USUAL_BUCKETS.into(),
            (MetricType::Histogram, _) if self.buckets.is_sorted_by(|a, b| a < b) => {}
            (_, true) => {}
            _ => return Err("has buckets, so it must be a histogram, and they must rise".into()),
        }
        // The formats differ in how they escape these.
        let words = self.help.replace('"', "'").replace('\\', "/");
        self.help = shorten(&words.split(char::is_control).collect::<Vec<_>>().join(" "), MAX_HELP).into_owned();
        Ok(())
    }
}

fn is_name(text: &str) -> bool {
    text.len() <= MAX_NAME
        && text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Checks a module's metrics, and fills in their defaults.
pub fn complete_metrics(metrics: &mut [Metric]) -> Result<(), String> {
    if metrics.len() > MAX_METRICS {
        return Err(format!("it has more than {MAX_METRICS} metrics"));
    }
    let mut names = HashSet::new();
    for metric in metrics {
        let name = line(&metric.name, MAX_NAME);
        metric.complete().map_err(|problem| format!("the metric {name:?} {problem}"))?;
        if !metric.exposed_names().all(|name| names.insert(name)) {
            return Err(format!("the metric {name:?} clashes with the name of another"));
        }
    }
    Ok(())
}

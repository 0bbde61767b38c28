//! The metrics of a module's own.

use serde::Serialize;

use crate::error::{Error, Result};
use crate::host::metrics;

/// A metric on the host's `/metrics`, which adds the labels `plugin` and `class`. It has `N` labels of its own.
///
/// ```no_run
/// # use oarlock_sdk::prelude::*;
/// const LAG: Metric<2> = Metric::gauge("db_lag_seconds", "How far the replicas are behind.", ["namespace", "name"]);
///
/// # let module: Module = Module::new();
/// let module = module.metric(&LAG);
/// # fn reconcile(cx: &Context) -> Result<Outcome> {
/// LAG.record([cx.namespace(), cx.name()], 0.25)?;
/// # Ok(Outcome::Done) }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Metric<const N: usize = 0> {
    name: &'static str,
    r#type: &'static str,
    help: &'static str,
    labels: [&'static str; N],
    buckets: &'static [f64],
}

#[derive(Serialize)]
pub(crate) struct Declaration {
    name: &'static str,
    r#type: &'static str,
    help: &'static str,
    labels: Vec<&'static str>,
    buckets: &'static [f64],
}

impl<const N: usize> Metric<N> {
    /// Its name ends in `_total`. It starts from 0 when the host does.
    pub const fn counter(name: &'static str, help: &'static str, labels: [&'static str; N]) -> Self {
        Self { name, r#type: "counter", help, labels, buckets: &[] }
    }

    /// The series that a reconcile sets replace those that its key set before, and they go when the key does.
    pub const fn gauge(name: &'static str, help: &'static str, labels: [&'static str; N]) -> Self {
        Self { name, r#type: "gauge", help, labels, buckets: &[] }
    }

    /// Its buckets go from 0.005 to 10, unless you give [others](Self::buckets).
    pub const fn histogram(name: &'static str, help: &'static str, labels: [&'static str; N]) -> Self {
        Self { name, r#type: "histogram", help, labels, buckets: &[] }
    }

    /// A histogram's upper bounds, from the lowest.
    pub const fn buckets(self, buckets: &'static [f64]) -> Self {
        Self { buckets, ..self }
    }

    /// Adds to a counter, sets a gauge, or adds a sample to a histogram. It counts even if the reconcile then fails.
    pub fn record(&self, labels: [&str; N], value: f64) -> Result<()> {
        let labels: Vec<_> =
            self.labels.iter().zip(labels).map(|(name, value)| ((*name).into(), value.into())).collect();
        metrics::add_sample(self.name, value, &labels, "{}").map_err(Error::from_host)
    }

    pub(crate) fn declaration(&self) -> Declaration {
        let Self { name, r#type, help, labels, buckets } = *self;
        Declaration { name, r#type, help, labels: labels.into(), buckets }
    }
}

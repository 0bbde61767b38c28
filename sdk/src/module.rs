//! A module's controllers, webhooks and kinds, put together.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::controller::{Controller, Reconciler};
use crate::conversion::Conversion;
use crate::kind::Resource;
use crate::metric::{self, Metric};
use crate::pod::pod_kind;
use crate::review::Reviewer;
use crate::usage::{Use, Verb};
use crate::webhook::Webhook;

/// The config of a module that takes none. It rejects every field.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoConfig {}

/// What a module holds and uses. `C` is its config: give it `#[serde(deny_unknown_fields)]`, so that a typing
/// mistake in a manifest is refused.
pub struct Module<C = NoConfig> {
    pub(crate) controllers: Vec<Box<dyn Reconciler<C>>>,
    pub(crate) webhooks: Vec<Reviewer<C>>,
    kinds: Vec<Use>,
    metrics: Vec<metric::Declaration>,
    crds: Vec<Box<dyn Fn() -> Value>>,
}

impl<C> Default for Module<C> {
    fn default() -> Self {
        Self { controllers: Vec::new(), webhooks: Vec::new(), kinds: Vec::new(), metrics: Vec::new(), crds: Vec::new() }
    }
}

impl<C: 'static> Module<C> {
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a controller, which may read its primary kind.
    pub fn controller<T: DeserializeOwned + 'static>(mut self, controller: Controller<T, C>) -> Self {
        let declaration = &controller.declaration;
        if let Some(kind) = declaration.primary.clone().filter(|_| declaration.writes_status) {
            self = self.uses(Use::kind(kind).subresource("status", [Verb::Patch]));
        }
        self.controllers.push(Box::new(controller));
        self
    }

    /// Adds an admission webhook. A kind's version can have one that mutates and one that validates.
    pub fn webhook(mut self, webhook: Webhook<C>) -> Self {
        self.webhooks.push(webhook.0);
        self
    }

    /// Adds the conversion webhook of a custom resource. Leave `conversion` out of its CRD; the tools fill that in.
    pub fn conversion<H: Resource>(mut self, conversion: Conversion<H>) -> Self {
        self.webhooks.push(conversion.into_reviewer());
        self
    }

    /// The module gets and lists `T`.
    pub fn reads<T: Resource>(self) -> Self {
        self.uses(Use::of::<T>().read())
    }

    /// The module keeps children of `T`'s kind.
    pub fn children<T: Resource>(self) -> Self {
        self.uses(Use::of::<T>().children())
    }

    /// The module runs commands in pods, through [`Context::pod`](crate::Context::pod).
    pub fn execs_in_pods(self) -> Self {
        self.uses(Use::kind(pod_kind()).subresource("exec", [Verb::Create]))
    }

    /// The module reads the logs of pods, through [`Context::pod`](crate::Context::pod).
    pub fn reads_pod_logs(self) -> Self {
        self.uses(Use::kind(pod_kind()).subresource("log", [Verb::Get]))
    }

    /// The module's reconciles record this metric.
    pub fn metric<const N: usize>(mut self, metric: &Metric<N>) -> Self {
        self.metrics.push(metric.declaration());
        self
    }

    /// Any other use of a kind. Declarations of one kind add up.
    pub fn uses(mut self, usage: Use) -> Self {
        match self.kinds.iter_mut().find(|known| known.kind == usage.kind) {
            Some(known) => known.merge(usage),
            None => self.kinds.push(usage),
        }
        self
    }

    /// The module carries a CRD, which `oarlock inspect --crds` prints and `oarlock dev` applies. The host itself
    /// installs none. With `kube`'s derive, this is `.crd(Widget::crd)`.
    pub fn crd<T: Serialize>(mut self, make: impl Fn() -> T + 'static) -> Self {
        self.crds.push(Box::new(move || json!(make())));
        self
    }

    pub(crate) fn descriptor(&self, with_crds: bool) -> String {
        let controllers: Vec<_> = self.controllers.iter().map(|controller| controller.declaration()).collect();
        let crds: Vec<_> = self.crds.iter().filter(|_| with_crds).map(|make| make()).collect();
        let mut descriptor = json!({"controllers": controllers, "kinds": self.kinds, "crds": crds});
        // An older host refuses these fields.
        if !self.webhooks.is_empty() {
            descriptor["webhooks"] = self.webhooks.iter().map(|webhook| json!(webhook.declaration)).collect();
        }
        if !self.metrics.is_empty() {
            descriptor["metrics"] = json!(self.metrics);
        }
        descriptor.to_string()
    }
}

//! A module's controllers and kinds, put together.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::controller::{Controller, Reconciler};
use crate::kind::Resource;
use crate::usage::{Use, Verb};

/// The config of a module that takes none. It rejects every field.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoConfig {}

/// What a module holds and uses. `C` is its config: give it `#[serde(deny_unknown_fields)]`, so that a typing
/// mistake in a manifest is refused.
pub struct Module<C = NoConfig> {
    pub(crate) controllers: Vec<Box<dyn Reconciler<C>>>,
    kinds: Vec<Use>,
    crds: Vec<Box<dyn Fn() -> Value>>,
}

impl<C> Default for Module<C> {
    fn default() -> Self {
        Self { controllers: Vec::new(), kinds: Vec::new(), crds: Vec::new() }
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

    /// The module gets and lists `T`.
    pub fn reads<T: Resource>(self) -> Self {
        self.uses(Use::of::<T>().read())
    }

    /// The module keeps children of `T`'s kind.
    pub fn children<T: Resource>(self) -> Self {
        self.uses(Use::of::<T>().children())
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
        json!({"controllers": controllers, "kinds": self.kinds, "crds": crds}).to_string()
    }
}

//! Runs a module's controllers natively, on objects in memory, under plain `cargo test`.
//!
//! ```
//! use k8s_openapi::api::core::v1::{ConfigMap, Service};
//! use oarlock_sdk::prelude::*;
//! use oarlock_sdk::testing::{Cluster, object};
//! use oarlock_sdk::Reason;
//!
//! fn describe(_: Option<&NoConfig>) -> Module {
//!     let reconcile = |_: &Service, cx: &Context| {
//!         cx.apply_child(&object::<ConfigMap>(serde_json::json!({"metadata": {"name": cx.name()}})))?;
//!         Ok(Outcome::Done)
//!     };
//!     Module::new().controller(Controller::new("copy", reconcile)).children::<ConfigMap>()
//! }
//!
//! let cluster = Cluster::new(describe);
//! cluster.put(&object::<Service>(serde_json::json!({"metadata": {"name": "web"}})));
//!
//! cluster.fail_next::<ConfigMap>(Verb::Patch, Reason::Unavailable);
//! assert!(cluster.reconcile::<Service>("web").outcome.is_err());
//!
//! let run = cluster.reconcile::<Service>("web");
//! assert_eq!(run.outcome, Ok(Outcome::Done));
//! assert_eq!(run.writes, ["apply ConfigMap default/web"]);
//! cluster.assert_settled::<Service>("web");
//! ```
//!
//! An object is named `NAMESPACE/NAME`, or just `NAME` in `default` or if it is cluster-scoped.
//!
//! The harness runs the host's own code for every step of a reconcile. It is not an API server:
//! it validates and defaults nothing, an apply or a strategic patch replaces a list whole, `status` is the only
//! subresource, every kind has a `generation`, and nothing is garbage-collected.
//! It has no manifest, so all that is declared is granted. A `TcpStream` is a real one, so point it at a server of your own.
//!
//! [`Cluster::admit`] and [`Cluster::assert_round_trips`] run its webhooks. [`replay`] runs a reconcile or a call of a
//! webhook that a host has recorded.

mod backend;
pub(crate) mod imports;
mod outside;
mod replay;
mod server;
mod webhooks;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, SystemTime};

use oarlock_core::call;
use oarlock_core::object::Id;
use oarlock_core::object::names::Key;
use oarlock_core::plugin::bound_controller::BoundController;
use oarlock_core::plugin::descriptor::{DescribeRequest, Descriptor};
use oarlock_core::plugin::manifest::{API_VERSION, Manifest};
use oarlock_core::plugin::unit_spec::{UnitSpec, unit_configs};
use oarlock_core::reconcile::{Attempt, Pass, ReconcileError, ReconcileResult, Success};
use oarlock_core::schedule::queue::Requeue;
use oarlock_core::schedule::scheduler::KeyState;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use self::backend::{InMemory, Shared};
use self::imports::{hosted, with_clock};
pub use self::outside::Exec;
pub use self::replay::{Replay, replay};
pub use self::webhooks::{Admitted, RequestOptions};
use crate::entry::{self, Description};
use crate::host::bindings::exports::oarlock::reconcile::controllers as exported;

use crate::{Kind, Outcome, Reason, Resource, Verb};

/// Makes a `T` from JSON that may leave out its `apiVersion` and `kind`.
#[track_caller]
pub fn object<T: Resource>(mut json: Value) -> T {
    let Kind { api_version, kind } = Kind::of::<T>();
    (json["apiVersion"], json["kind"]) = (api_version.into(), kind.into());
    crate::kind::decode(&json.to_string()).unwrap_or_else(|problem| panic!("not a valid object: {problem}"))
}

/// What one reconcile did.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Run {
    /// `apply`, `finalize` or `let go`; none if the host would not have called the module.
    pub phase: Option<&'static str>,
    pub outcome: Result<Outcome, Failure>,
    /// The writes that the host would have sent, its own included, as `apply ConfigMap default/web`,
    /// `apply Ingress default/shop status` or `delete Pod default/a`.
    pub writes: Vec<String>,
    /// The module's own Events, and the host's about a child that is left over, as `Normal Scaled: the note`.
    pub events: Vec<String>,
    /// What it logged through the `log` macros, unless the test has installed a logger of its own.
    pub logs: Vec<String>,
    /// Its HTTP requests and commands, as `PUT https://example.com/a` or `exec default/db-0 ls /data`.
    pub requests: Vec<String>,
    /// What the host would warn of in its log: that children stay because the run applied and kept none.
    pub warnings: Vec<String>,
}

/// A failed reconcile, with its message.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Failure {
    Retry(String),
    Stalled(String),
}

/// One unit of a module, and the objects around it.
#[allow(clippy::type_complexity)]
pub struct Cluster {
    exports: Box<dyn Fn(&str, Option<String>) -> exported::Outcome>,
    review: Box<dyn Fn(&str, &str) -> Result<String, String>>,
    unit_spec: UnitSpec,
    states: RefCell<HashMap<Key, KeyState>>,
    shared: Rc<RefCell<Shared>>,
}

impl Run {
    /// Whether the module ran, succeeded, wrote nothing and left no doubt about its children.
    pub fn is_settled(&self) -> bool {
        self.phase.is_some() && self.outcome.is_ok() && self.writes.is_empty() && self.warnings.is_empty()
    }
}

impl Cluster {
    /// For a module that needs no config and no class. `describe` is the function given to [`export!`](crate::export).
    #[track_caller]
    pub fn new<C: DeserializeOwned + 'static, D: Description<C> + 'static>(describe: fn(Option<&C>) -> D) -> Self {
        Self::configured(describe, None, &json!({}))
            .unwrap_or_else(|refusal| panic!("the host would refuse the module: {refusal}"))
    }

    /// With config, and for the controllers of a class if one is named. Fails where the host would refuse the plugin.
    pub fn configured<C: DeserializeOwned + 'static, D: Description<C> + 'static>(
        describe: fn(Option<&C>) -> D,
        class: Option<&str>,
        config: &Value,
    ) -> Result<Self, String> {
        let ask =
            |request: DescribeRequest| Descriptor::parse(&entry::describe(describe, &json!(request).to_string())?);
        let bare = ask(DescribeRequest::new(None, None))?;
        let has_others =
            !bare.webhooks.is_empty() || bare.controllers.iter().any(|controller| controller.per_class.is_none());
        let needs_class = bare.controllers.iter().any(|controller| controller.per_class.is_some());
        let classes =
            Vec::from_iter(class.or((needs_class && has_others).then_some("unused")).map(|name| json!({"name": name})));
        let spec = json!({"module": {"path": ""}, "config": config, "classes": classes});
        let manifest = json!({"apiVersion": API_VERSION, "kind": "Plugin", "metadata": {"name": "test"}, "spec": spec});
        let manifest: Manifest = serde_json::from_value(manifest).map_err(|error| error.to_string())?;
        let units = unit_configs(&manifest, &bare).map_err(|error| error.to_string())?;
        let unit = units.into_iter().find(|unit| unit.id.class.is_some() == class.is_some());
        let unit = unit.ok_or("the module has no such unit")?;
        let descriptor = ask(DescribeRequest::new(Some(&unit.config), unit.id.class.as_ref()))?;
        let mut shared = Shared::default();
        shared.series.declare(&descriptor.metrics);
        bare.crds.iter().for_each(|crd| shared.server.learn(crd));
        let exports = Box::new(move |request: &str, object| entry::reconcile(describe, request, object));
        Ok(Self {
            exports,
            review: Box::new(move |request, objects| entry::review(describe, request, objects)),
            unit_spec: unit.complete(descriptor)?,
            states: RefCell::default(),
            shared: Rc::new(shared.into()),
        })
    }

    /// Makes the class the default one, which also takes the objects that name none.
    pub fn default_class(mut self) -> Self {
        self.unit_spec.controllers.iter_mut().for_each(BoundController::take_classless);
        self
    }

    /// Says that a kind has no namespaces. Kubernetes' own kinds and the module's CRDs are known already.
    pub fn cluster_scoped(self, kind: &Kind) -> Self {
        self.shared.borrow_mut().server.cluster_scoped.push(kind.kind.clone());
        self
    }

    /// Creates or replaces an object, as `kubectl` would. Without a status or finalizers, it keeps those that it had.
    #[track_caller]
    pub fn put(&self, object: &impl Serialize) {
        let object = serde_json::to_value(object).expect("an object serialises as JSON");
        let (kind, id) = self.identify(&object);
        self.shared.borrow_mut().server.put(&core_kind(&kind), &id, object);
    }

    pub fn get<T: Resource>(&self, name: &str) -> Option<T> {
        self.get_json(&Kind::of::<T>(), name).map(object)
    }

    /// Like [`Cluster::get`], for a kind that has no type.
    pub fn get_json(&self, kind: &Kind, name: &str) -> Option<Value> {
        let id = self.id(kind, name);
        self.shared.borrow().server.get(&core_kind(kind), &id)?.value()
    }

    /// All objects of a kind, by namespace and then name.
    pub fn list_json(&self, kind: &Kind) -> Vec<Value> {
        self.shared.borrow().server.list(&core_kind(kind)).iter().filter_map(|object| object.value()).collect()
    }

    /// Deletes an object. One that has finalizers stays, terminating, until they are gone.
    pub fn delete<T: Resource>(&self, name: &str) {
        self.delete_of(&Kind::of::<T>(), name);
    }

    /// Like [`Cluster::delete`], for a kind that has no type.
    pub fn delete_of(&self, kind: &Kind, name: &str) {
        let id = self.id(kind, name);
        self.shared.borrow_mut().server.delete(&core_kind(kind), &id);
    }

    /// Deletes an object and sets its children free, as `kubectl delete --cascade=orphan` does.
    pub fn orphan(&self, kind: &Kind, name: &str) {
        let id = self.id(kind, name);
        let shared = &mut *self.shared.borrow_mut();
        let Some(object) = shared.server.get(&core_kind(kind), &id) else { return };
        shared.server.disown(&object.uid);
        shared.server.delete(&core_kind(kind), &id);
        shared.orphaned.insert(id, object.uid.clone());
    }

    /// Makes the next call with this verb on `T`'s kind fail, even one that the host would have skipped. An apply is [`Verb::Patch`].
    pub fn fail_next<T: Resource>(&self, verb: Verb, reason: Reason) {
        self.shared.borrow_mut().failures.push((Kind::of::<T>().kind, json!(verb), reason));
    }

    /// The value of a counter or a gauge, or the sum of a histogram, if it has a series with these label values.
    pub fn metric(&self, name: &str, labels: &[&str]) -> Option<f64> {
        let shared = self.shared.borrow();
        let family = shared.series.families().find(|family| family.metric.name == name)?;
        family.series.iter().find(|(own, _)| own[..] == *labels).map(|(_, series)| series.value)
    }

    /// Stops the clock at `time`. Until then, it is the machine's. [`Context::now`](crate::Context::now), the stash's
    /// expiry and the timestamps of objects follow it.
    pub fn set_time(&self, time: SystemTime) {
        self.shared.borrow_mut().server.time = Some(time);
    }

    /// Moves the clock forward, and stops it there. No reconcile runs by itself.
    pub fn advance(&self, duration: Duration) {
        let now = self.shared.borrow().server.now();
        self.set_time(now + duration);
    }

    /// Runs the module's code on this cluster's clock.
    fn on_clock<T>(&self, module: impl FnOnce() -> T) -> T {
        let shared = self.shared.clone();
        with_clock(move || shared.borrow().server.now(), module)
    }

    /// Runs the controller for `T` once on that object, in the phase that the host would choose.
    #[track_caller]
    pub fn reconcile<T: Resource>(&self, name: &str) -> Run {
        let kind = core_kind(&Kind::of::<T>());
        let mut controllers = self.unit_spec.controllers.iter().filter(|bound| bound.controller.is_for(&kind));
        match (controllers.next(), controllers.next()) {
            (Some(bound), None) => self.run(bound.controller.name.as_str(), name),
            _ => panic!("there is not exactly one controller for {kind}; name one with Cluster::run"),
        }
    }

    /// Runs a controller by its name. For a singleton, `name` is `""`.
    #[track_caller]
    pub fn run(&self, controller: &str, name: &str) -> Run {
        let bound = self.unit_spec.controllers.iter().find(|bound| bound.controller.name.as_str() == controller);
        let bound = bound.unwrap_or_else(|| panic!("this unit has no controller {controller}"));
        let id = bound.controller.primary_kind().map(|kind| self.id(&Kind::new(&kind.api_version, &kind.kind), name));
        let key = bound.key(id.unwrap_or_default());
        let state = self.states.borrow_mut().remove(&key).unwrap_or_default();
        let backend = InMemory::new(self.unit_spec.clone(), self.shared.clone(), key.id.clone());
        let pass = Rc::new(Pass::new(backend, key.clone(), state).expect("the controller is the unit's"));
        let module = |request: String, object| {
            let host = pass.clone();
            let reconcile = || self.on_clock(|| (self.exports)(&request, object));
            let outcome = hosted(Rc::new(move |call| at_once(host.answer(call))), reconcile);
            std::future::ready(match outcome {
                exported::Outcome::Done => call::Outcome::Done,
                exported::Outcome::Again(after_ms) => call::Outcome::Again { after_ms },
                exported::Outcome::Retry(message) => call::Outcome::Retry { message },
                exported::Outcome::Stalled(message) => call::Outcome::Stalled { message },
            })
        };
        let ReconcileResult { requeue, state, attempt } = at_once(pass.run(module));
        if requeue == Requeue::Gone {
            self.shared.borrow_mut().orphaned.remove(&key.id);
        } else {
            self.states.borrow_mut().insert(key, state);
        }

        let mut run = pass.backend().run.borrow().clone();
        if let Some(Attempt { phase, calls_module, result, .. }) = attempt {
            run.phase = calls_module.then(|| phase.name());
            run.outcome = match result {
                Ok(Success::Done | Success::Deferred) => Ok(Outcome::Done),
                Ok(Success::Resync(delay)) => Ok(Outcome::Resync(delay)),
                Ok(Success::Again(delay)) => Ok(Outcome::Again(delay)),
                Err(ReconcileError::Stalled(message)) => Err(Failure::Stalled(message)),
                Err(error) => Err(Failure::Retry(error.message().into())),
            };
        }
        run
    }

    /// Runs the controller once more, and panics unless that succeeds and writes nothing.
    #[track_caller]
    pub fn assert_settled<T: Resource>(&self, name: &str) {
        let Run { phase, outcome, writes, warnings, .. } = self.reconcile::<T>(name);
        assert!(warnings.is_empty(), "{name} has not settled: {}", warnings.join("; "));
        assert!(
            phase.is_some(),
            "the controller does not run for {name}: it is absent, or outside the class or selector"
        );
        assert!(
            outcome.is_ok() && writes.is_empty(),
            "{name} has not settled: a further pass gave {outcome:?} and wrote {writes:?}"
        );
    }

    #[track_caller]
    fn identify(&self, object: &Value) -> (Kind, Id) {
        let kind: Kind = serde_json::from_value(object.clone()).expect("an object has apiVersion and kind");
        let name = |field: &str| object["metadata"][field].as_str();
        let id =
            self.id(&kind, &format!("{}/{}", name("namespace").unwrap_or("default"), name("name").unwrap_or_default()));
        (kind, id)
    }

    fn id(&self, kind: &Kind, name: &str) -> Id {
        let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
        Id::new(if self.shared.borrow().server.is_namespaced(&kind.kind) { namespace } else { "" }, name)
    }
}

/// Nothing in the harness waits, so its futures are ready when first asked.
fn at_once<T>(future: impl Future<Output = T>) -> T {
    match std::pin::pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => output,
        Poll::Pending => unreachable!("the harness has nothing to wait for"),
    }
}

fn core_kind(kind: &Kind) -> oarlock_core::object::kind::Kind {
    oarlock_core::object::kind::Kind::new(&kind.api_version, &kind.kind)
}

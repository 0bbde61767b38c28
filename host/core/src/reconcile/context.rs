//! What every step of a reconcile needs: the backend, the key, and the objects as the reconcile has seen them.

use std::sync::{Arc, MutexGuard};

use serde_json::Value;

use super::ReadBackend;
use super::secrets::Secrets;
use crate::base::guarded::Guarded;
use crate::base::shared::shared;
use crate::lifecycle::hold::ChildId;
use crate::object::error::CallError;
use crate::object::kind::{Kind, Resource};
use crate::object::names::Key;
use crate::object::{Id, Object};
use crate::plugin::access::Access;
use crate::plugin::bound_controller::BoundController;
use crate::plugin::descriptor::KindUse;
use crate::reconcile::trace::{Action, Step, StepResult, Steps};
use crate::schedule::reads::Read;
use crate::write::pin::{Observations, Observed, Preconditions, Staleness};
use crate::write::{Operation, Write};

pub(super) struct Context<B> {
    pub backend: B,
    pub key: Key,
    pub secrets: Secrets,
    /// The index of the key's controller in the unit spec. None in a webhook.
    bound: Option<usize>,
    observations: Guarded<Observations>,
    initial_primary: Guarded<Option<Arc<Object>>>,
    steps: Guarded<Steps>,
}

impl<B: ReadBackend> Context<B> {
    /// None if the unit does not have the key's controller.
    pub fn new(backend: B, key: Key) -> Option<Self> {
        let bound = backend.unit_spec().controllers.iter().position(|bound| bound.controller.name == key.controller)?;
        let cx = Self::with_key(backend, key, Some(bound));
        if cx.is_for_secrets() {
            cx.secrets.set_confidential();
        }
        Some(cx)
    }

    /// For a webhook, which only reads.
    pub fn without_controller(backend: B, id: Id) -> Self {
        Self::with_key(backend, Key { controller: "webhook".parse().expect("a valid name"), id }, None)
    }

    fn with_key(backend: B, key: Key, bound: Option<usize>) -> Self {
        let (secrets, observations, initial_primary, steps) = Default::default();
        Self { backend, key, secrets, bound, observations, initial_primary, steps }
    }

    /// Release this before calling another method of the context, which may lock it too.
    pub fn observations(&self) -> MutexGuard<'_, Observations> {
        self.observations.lock()
    }

    pub fn seen(&self, kind: &Kind, id: &Id) -> Observed {
        self.observations().of(kind, id)
    }

    /// Pins later writes of the object to this state.
    pub fn saw(&self, kind: &Kind, id: &Id, object: Option<Arc<Object>>) {
        self.secrets.note_objects(kind, object.iter());
        self.observations().replace(kind, id, object);
    }

    /// The primary before any write of this reconcile.
    pub fn initial_primary(&self) -> Option<Arc<Object>> {
        self.initial_primary.lock().clone()
    }

    pub fn set_initial_primary(&self, primary: Option<Arc<Object>>) {
        *self.initial_primary.lock() = primary;
    }

    /// Adds a step to the trace that `oarlock why` shows.
    pub fn note(&self, step: Step) {
        self.steps.lock().push(step);
    }

    pub fn take_steps(&self) -> Steps {
        std::mem::take(&mut self.steps.lock())
    }

    pub fn bound(&self) -> &BoundController {
        &self.backend.unit_spec().controllers[self.bound.expect("only a reconcile asks for its controller")]
    }

    /// The primary, as the reconcile last saw it.
    pub fn primary(&self) -> Option<Arc<Object>> {
        self.observations().find(|kind| self.bound().controller.is_for(kind), &self.key.id).object()
    }

    pub fn is_for_secrets(&self) -> bool {
        self.bound().controller.primary_kind().is_some_and(|kind| kind.is_secret())
    }

    pub fn is_primary(&self, subject: &Subject) -> bool {
        self.bound.is_some() && subject.id == self.key.id && self.bound().controller.is_for(subject.kind())
    }

    pub fn is_stale(&self, subject: &Subject, current: Option<&Object>) -> bool {
        self.staleness(subject, &Preconditions::default(), current) == Staleness::Stale
    }

    pub fn staleness(&self, subject: &Subject, preconditions: &Preconditions, current: Option<&Object>) -> Staleness {
        preconditions.staleness(&self.seen(subject.kind(), &subject.id), current, &subject.usage.selector)
    }

    /// Whether both the running version's manifest and the newest one say yes.
    pub fn granted(&self, allows: impl Fn(&Access) -> bool) -> bool {
        allows(self.backend.access()) && self.backend.newer_access().is_none_or(|newer| allows(&newer))
    }

    /// For an object that the host found itself, as opposed to one that the module named.
    pub fn own_subject<'a>(&self, usage: &'a KindUse, id: &Id) -> Result<Subject<'a>, CallError> {
        Ok(Subject { usage, resource: self.backend.resource(usage)?, id: id.clone() })
    }

    pub fn watch_object(&self, subject: &Subject) {
        self.backend.watch(subject.kind(), Read::Object(subject.id.clone()));
    }

    pub fn cached(&self, subject: &Subject) -> Option<Arc<Object>> {
        self.backend.cached(subject.usage, &subject.id).filter(|object| subject.usage.selector.matches(object))
    }

    /// The object as the API server has it now.
    pub async fn refresh(&self, subject: &Subject<'_>) -> Result<Option<Arc<Object>>, CallError> {
        Box::pin(self.backend.get(&subject.resource, &subject.id)).await
    }

    /// What a subresource returned, which names its own kind.
    pub fn subresource_text(&self, subject: &Subject, reply: &str) -> Result<String, CallError> {
        let mut value: serde_json::Value = serde_json::from_str(reply).map_err(|error| CallError::malformed(&error))?;
        if let Some(metadata) = value.get_mut("metadata").and_then(|metadata| metadata.as_object_mut()) {
            metadata.remove("managedFields");
        }
        if let Some(token) = value["status"]["token"].as_str().filter(|_| subject.kind().kind == "ServiceAccount") {
            self.secrets.learn_bytes(token.as_bytes());
        }
        Ok(value.to_string())
    }
}

/// An object of a declared kind that the cluster serves.
#[derive(Clone)]
pub(super) struct Subject<'a> {
    pub usage: &'a KindUse,
    pub resource: Arc<Resource>,
    pub id: Id,
}

impl Subject<'_> {
    pub fn kind(&self) -> &Kind {
        &self.resource.kind
    }

    pub fn child_id(&self) -> ChildId {
        (shared(&self.kind().unversioned()), self.id.clone())
    }

    pub fn step(&self, action: Action, subresource: &str, result: StepResult) -> Step {
        Step::new(action, self.kind(), &self.id, subresource, result)
    }

    pub fn write(&self, operation: Operation, subresource: &str, manager: String, body: Value) -> Write {
        let (resource, id) = (self.resource.clone(), self.id.clone());
        Write { operation, resource, id, subresource: subresource.into(), manager, validation: None, body }
    }
}

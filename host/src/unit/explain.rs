//! What one unit knows of an object, for `oarlock why`.

use std::sync::Arc;

use oarlock_core::debug::explanation::{KeyName, Wait};
use oarlock_core::debug::history::Run;
use oarlock_core::object::kind::Kind;
use oarlock_core::object::names::Key;
use oarlock_core::object::primary_filter::{Skip, SkipReason};
use oarlock_core::object::store::Change;
use oarlock_core::object::{Id, Object};
use oarlock_core::plugin::bound_controller::BoundController;
use oarlock_core::plugin::grants::Verb;
use oarlock_core::reconcile::trace::StepResult;
use oarlock_core::schedule::queue::Pending;

use super::UnitState;
use crate::base::clock;
use crate::cache::Condition;
use crate::reconcile::Declared;

const MAX_MISSING: usize = 20;

impl UnitState {
    pub fn key_name(&self, key: &Key) -> KeyName {
        KeyName { plugin: self.id().plugin.to_string(), class: self.id().class_text().into(), key: key.to_string() }
    }

    /// None unless this host leads a rollout of the unit.
    pub fn has_moved(&self, key: &Key) -> Option<bool> {
        let rollout = self.rollout.lock().clone()?;
        Some(rollout.lock().has_moved(key))
    }

    /// Why a controller skips an object of its primary kind. This does not consider who holds the Lease.
    pub fn passes_over(&self, bound: &BoundController, id: &Id, object: Option<&Object>) -> Option<Skip> {
        let (program, newest) = (self.program(), self.context.newest.borrow().clone());
        let usage = program.primary_kind(bound)?.usage;
        let accesses = [&program.access, &newest];
        if !accesses.iter().all(|access| access.has_primaries_in(&id.namespace)) {
            let is_hosts = *id.namespace == *self.services.namespace.as_str();
            let why = if is_hosts { "the host's own, which must be named in" } else { "not in" };
            return Some(
                SkipReason::Namespace.because(format!("the namespace {} is {why} spec.namespaces", id.namespace)),
            );
        }
        if !accesses.iter().all(|access| access.allows(usage.need(Verb::Get, ""), id)) {
            return Some(SkipReason::Namespace.because("spec.grants leave out its namespace or its name"));
        }
        match object.filter(|object| usage.selector.matches(object)) {
            Some(object) => bound.primary_filter.skip_reason(object),
            None if usage.selector.is_empty() => Some(SkipReason::Absent.because("it does not exist")),
            None => {
                Some(SkipReason::Selector.because(format!("no such object has labels that match {}", usage.selector)))
            }
        }
    }

    /// `last` is the key's newest reconcile, if that is remembered.
    pub fn waits(&self, key: &Key, last: Option<&Run>) -> Vec<Wait> {
        let Some(scheduler) = self.scheduler.lock().clone() else { return Vec::new() };
        let scheduler = scheduler.lock();
        let (pending, memory) = (scheduler.pending(key), scheduler.state(key).cloned().unwrap_or_default());
        let mut reads: Vec<_> =
            scheduler.reads().objects_of(key).map(|(kind, id)| (kind.clone(), id.clone())).collect();
        drop(scheduler);
        let seconds = |at: oarlock_core::Moment| at.saturating_sub(clock::now()).as_secs_f64();
        let mut waits = Vec::from_iter(match pending {
            Some(Pending::Running) => return vec![Wait::Running],
            Some(Pending::Ready) => Some(Wait::Worker),
            Some(Pending::Timer(at)) => Some(Wait::Timer { seconds: seconds(at) }),
            Some(Pending::Backoff(at)) => Some(Wait::Backoff { seconds: seconds(at) }),
            Some(Pending::Cooldown(at)) => Some(Wait::Hold { seconds: seconds(at) }),
            None => memory.is_stalled.then_some(Wait::Change),
        });
        let (program, steps) = (self.program(), || last.into_iter().flat_map(|run| &run.steps.kept));
        reads.retain(|(kind, id)| {
            let Some(Declared { usage, view }) = program.kind(kind) else { return false };
            // A read set also holds objects that the key deleted or failed to create, and names that may come from a
            // Secret.
            // Where that is possible, show only objects that the last reconcile's steps record as not found.
            let needs_proof =
                memory.is_confidential || [Verb::Create, Verb::Delete].iter().any(|verb| usage.declares(*verb, ""));
            let was_missed =
                steps().any(|step| step.result == StepResult::Found(0) && step.is_on(&kind.unversioned(), id));
            view.get(id).is_none() && (was_missed || !needs_proof)
        });
        reads.sort();
        waits.extend(reads.into_iter().take(MAX_MISSING).map(|(kind, id)| Wait::Object {
            kind: kind.kind,
            namespace: id.namespace.to_string(),
            name: id.name.to_string(),
        }));
        let was_asked = |kind: &Kind| {
            steps().any(|step| matches!(step.result, StepResult::Failed(_)) && *step.kind == kind.unversioned())
        };
        let unserved = program.kinds().filter(|it| it.view.condition() == Condition::Missing).map(|it| it.usage.kind());
        waits.extend(unserved.filter(was_asked).map(|kind| Wait::Kind { kind: kind.unversioned() }));
        waits
    }

    /// The keys that read the object or some of its fields, which a change to it can wake.
    pub fn readers(&self, kind: &str, id: &Id, object: Option<&Arc<Object>>) -> Vec<Key> {
        let (Some(scheduler), program) = (self.scheduler.lock().clone(), self.program()) else { return Vec::new() };
        let change = Change { id: id.clone(), old: None, new: object.cloned() };
        let kinds = program.kinds().map(|declared| declared.usage.kind()).filter(|own| own.unversioned() == kind);
        kinds.flat_map(|kind| scheduler.lock().reads().woken_by(&kind, &change)).collect()
    }
}

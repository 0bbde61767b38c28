//! One reconcile's dealings with the cluster: the module's calls, and the host's own work before and after.

mod child;
mod delete;
mod imports;
mod outside;
mod permit;
mod read;
mod report;
mod route;
mod tidy;
mod write;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use oarlock_core::Moment;
use oarlock_core::blueprint::Duty;
use oarlock_core::grants::Verb;
use oarlock_core::history::{Action, Fate, Step, Steps};
use oarlock_core::kind::{Kind, Resource};
use oarlock_core::ledger::Memory;
use oarlock_core::names::Fingerprint;
use oarlock_core::object::{Extent, Id, Object, Version};
use oarlock_core::phase::Phase;
use oarlock_core::pin::{Footing, Sighting, Sightings, Terms};
use oarlock_core::redact::Redactor;
use parking_lot::Mutex;

use super::program::Declared;
use super::reconcile::Job;
use crate::clock;

/// Keeps a key that fails for ever, with new writes each time, from growing.
const MOST_CARRIED_RECEIPTS: usize = 1000;

pub struct Pass {
    pub job: Job,
    /// The key's place among the blueprint's duties.
    duty: usize,
    earlier_receipts: HashSet<Fingerprint>,
    notes: Mutex<Notes>,
}

#[derive(Default)]
struct Notes {
    phase: Option<Phase>,
    /// When the module's time is up.
    deadline: Moment,
    seen: Sightings,
    /// The children to spare from pruning, by their kind at any version.
    kept: HashSet<(String, Id)>,
    receipts: HashSet<Fingerprint>,
    sent: HashSet<Fingerprint>,
    writes: u32,
    steps: Steps,
    /// The module has had a Secret or the like in its hands.
    is_confidential: bool,
    /// The bytes of all HTTP responses.
    received: usize,
    calls: u32,
    owes_events: bool,
    /// The newest conflict that the module was told of, and whether it has made no call since.
    conflict: Option<(String, bool)>,
    /// Secrets that the pass has seen and `redactor` has not yet learned. Most passes never report anything.
    secrets: HashMap<(Id, Version, Extent), Arc<Object>>,
    redactor: Redactor,
}

/// An object of a declared kind that the cluster serves.
#[derive(Clone)]
struct Subject<'a> {
    declared: Declared<'a>,
    resource: Arc<Resource>,
    id: Id,
}

impl Subject<'_> {
    fn kind(&self) -> &Kind {
        &self.resource.kind
    }

    fn step(&self, action: Action, subresource: &str, fate: Fate) -> Step {
        Step::new(action, self.kind(), &self.id, subresource, fate)
    }
}

impl Pass {
    /// None if the key is not this program's: its controller, kind or namespace has been taken away.
    pub fn begin(job: Job, memory: Memory) -> Option<Self> {
        let duty = job.program.blueprint.duties.iter().position(|duty| duty.controller.name == job.key.controller)?;
        let pass = Self { job, duty, earlier_receipts: memory.receipts.into_iter().collect(), notes: Mutex::default() };
        pass.notes.lock().is_confidential = pass.is_for_secrets();
        let id = &pass.job.key.id;
        let Some(Declared { usage, view }) = pass.job.program.primary_kind(pass.duty()) else {
            return id.name.is_empty().then_some(pass);
        };
        let in_scope = pass
            .granted(|access| access.has_primaries_in(&id.namespace) && access.allows(usage.need(Verb::Get, ""), id));
        // The primary is read first: a cache that can't be read would show it as gone, and its children would be pruned.
        let primary = pass.overlaid(&usage.kind(), id, view.get(id));
        if !in_scope || id.name.is_empty() || view.resource().is_err() {
            return None;
        }
        pass.saw(&usage.kind(), id, primary);
        Some(pass)
    }

    pub fn duty(&self) -> &Duty {
        &self.job.program.blueprint.duties[self.duty]
    }

    /// The primary, as the pass last saw it.
    pub fn primary(&self) -> Option<Arc<Object>> {
        self.seen(&self.duty().controller.primary_kind()?, &self.job.key.id).object()
    }

    pub fn enter(&self, phase: Phase) {
        let mut notes = self.notes.lock();
        (notes.phase, notes.deadline) = (Some(phase), clock::now() + self.job.program.blueprint.limits.timeout);
    }

    /// Whether the module's failure is a conflict that it passed on, and not one that it had dealt with.
    pub fn is_conflict(&self, failure: &str) -> bool {
        self.notes.lock().conflict.as_ref().is_some_and(|(message, was_last)| *was_last || failure.contains(message))
    }

    /// What the key's next pass should know. A pass that failed may not have come to every write.
    pub fn memory(&self, held: Option<Arc<str>>, succeeded: bool) -> Memory {
        let mut notes = self.notes.lock();
        let mut receipts = std::mem::take(&mut notes.receipts);
        if !succeeded {
            receipts.extend(self.earlier_receipts.iter().take(MOST_CARRIED_RECEIPTS));
        }
        Memory {
            held,
            receipts: receipts.into_iter().collect(),
            sent: notes.sent.drain().collect(),
            is_confidential: notes.is_confidential,
            ..Memory::default()
        }
    }

    pub fn is_for_secrets(&self) -> bool {
        self.duty().controller.primary_kind().is_some_and(|kind| kind.is_secret())
    }

    fn note(&self, step: Step) {
        self.notes.lock().steps.push(step);
    }

    /// What the pass did. The name of an object that exists is no secret, but any other may spell one.
    pub fn take_steps(&self) -> Steps {
        let mut notes = self.notes.lock();
        let (mut steps, is_confidential) = (std::mem::take(&mut notes.steps), notes.is_confidential);
        drop(notes);
        for step in steps.kept.iter_mut().filter(|_| is_confidential) {
            let is_doubtful = step.action == Action::List || matches!(step.fate, Fate::Found(0) | Fate::Failed(_));
            let is_foreign = step.id.namespace != self.job.key.id.namespace;
            let names = [(&mut step.id.namespace, is_foreign), (&mut step.id.name, true), (&mut step.part, true)];
            let names = names.into_iter().filter(|(name, is_chosen)| is_doubtful && *is_chosen && !name.is_empty());
            for text in names.map(|(name, _)| name).chain(step.takeover.as_mut().map(|taken| &mut taken.fields)) {
                *text = self.redact(text).into();
            }
        }
        steps
    }

    fn is_primary(&self, subject: &Subject) -> bool {
        subject.id == self.job.key.id && self.duty().controller.is_for(subject.kind())
    }

    fn seen(&self, kind: &Kind, id: &Id) -> Sighting {
        self.notes.lock().seen.of(kind, id)
    }

    fn saw(&self, kind: &Kind, id: &Id, object: Option<Arc<Object>>) {
        let mut notes = self.notes.lock();
        notes.handled(kind, object.iter());
        notes.seen.replace(kind, id, object);
    }

    fn is_stale(&self, subject: &Subject, current: Option<&Object>) -> bool {
        self.footing(subject, &Terms::default(), current) == Footing::Stale
    }

    fn footing(&self, subject: &Subject, terms: &Terms, current: Option<&Object>) -> Footing {
        terms.footing(&self.seen(subject.kind(), &subject.id), current, &subject.declared.usage.selector)
    }
}

impl Notes {
    /// Call for each object that the module may learn of.
    fn handled<'a>(&mut self, kind: &Kind, objects: impl Iterator<Item = &'a Arc<Object>>) {
        if kind.is_secret() {
            self.secrets.extend(
                objects.map(|object| ((object.id.clone(), object.version.clone(), object.extent), object.clone())),
            );
        }
    }

    fn learn_secrets(&mut self) {
        for (_, secret) in self.secrets.drain() {
            self.redactor.learn(&secret.value().unwrap_or_default());
        }
    }
}

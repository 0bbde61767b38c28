//! One reconcile's dealings with the cluster: the module's calls, and the host's own work before and after.

mod delete;
mod imports;
mod permit;
mod read;
mod report;
mod tidy;
mod write;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use oarlock_core::blueprint::Duty;
use oarlock_core::grants::Verb;
use oarlock_core::kind::{Kind, Resource};
use oarlock_core::ledger::Memory;
use oarlock_core::names::Fingerprint;
use oarlock_core::object::{Id, Object};
use oarlock_core::phase::Phase;
use oarlock_core::redact::Redactor;
use parking_lot::Mutex;

use super::program::Declared;
use super::reconcile::Job;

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
    /// The state in which the pass saw each object, or that it was absent. Writes are pinned to it.
    seen: HashMap<(Kind, Id), Option<Arc<Object>>>,
    /// The children to spare from pruning, by their kind at any version.
    kept: HashSet<(String, Id)>,
    receipts: HashSet<Fingerprint>,
    sent: HashSet<Fingerprint>,
    writes: u32,
    calls: u32,
    /// Whether the module's last failed call met a conflict.
    conflicted: bool,
    /// Secrets that the pass has seen and `redactor` has not yet learned. Most passes never report anything.
    secrets: Vec<Arc<Object>>,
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

    fn place(&self) -> (Kind, Id) {
        (self.kind().clone(), self.id.clone())
    }
}

impl Pass {
    /// None if the key is not this program's: its controller, kind or namespace has been taken away.
    pub fn begin(job: Job, memory: Memory) -> Option<Self> {
        let duty = job.program.blueprint.duties.iter().position(|duty| duty.controller.name == job.key.controller)?;
        let pass = Self { job, duty, earlier_receipts: memory.receipts, notes: Mutex::default() };
        let id = &pass.job.key.id;
        let Some(Declared { usage, view }) = pass.job.program.primary_kind(pass.duty()) else {
            return id.name.is_empty().then_some(pass);
        };
        let in_scope = pass
            .granted(|access| access.has_primaries_in(&id.namespace) && access.allows(usage.need(Verb::Get, ""), id));
        // The primary is read first: a cache that can't be read would show it as gone, and its children would be pruned.
        let primary = view.get(id);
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
        self.seen(&(self.duty().controller.primary_kind()?, self.job.key.id.clone()))?
    }

    pub fn enter(&self, phase: Phase) {
        self.notes.lock().phase = Some(phase);
    }

    pub fn ended_on_conflict(&self) -> bool {
        self.notes.lock().conflicted
    }

    /// What the key's next pass should know. A pass that failed may not have come to every write.
    pub fn memory(&self, held: Option<Box<str>>, succeeded: bool) -> Memory {
        let mut notes = self.notes.lock();
        let mut receipts = std::mem::take(&mut notes.receipts);
        if !succeeded {
            receipts.extend(self.earlier_receipts.iter().take(oarlock_core::reads::MOST_READS));
        }
        Memory { held, receipts, sent: std::mem::take(&mut notes.sent) }
    }

    fn is_primary(&self, subject: &Subject) -> bool {
        subject.id == self.job.key.id && self.duty().controller.is_for(subject.kind())
    }

    /// None if the pass has not seen the object; then none if it saw that it was absent.
    #[allow(clippy::option_option)]
    fn seen(&self, place: &(Kind, Id)) -> Option<Option<Arc<Object>>> {
        self.notes.lock().seen.get(place).cloned()
    }

    fn saw(&self, kind: &Kind, id: &Id, object: Option<Arc<Object>>) {
        let mut notes = self.notes.lock();
        notes.handled(kind, object.iter());
        notes.seen.insert((kind.clone(), id.clone()), object);
    }
}

impl Notes {
    fn handled<'a>(&mut self, kind: &Kind, objects: impl Iterator<Item = &'a Arc<Object>>) {
        if kind.is_secret() {
            let is_new = |object: &&Arc<Object>| {
                let before = self.seen.get(&(kind.clone(), object.id.clone())).and_then(Option::as_ref);
                before.is_none_or(|before| before.extent != object.extent || before.version != object.version)
            };
            let new: Vec<_> = objects.filter(is_new).cloned().collect();
            self.secrets.extend(new);
        }
    }
}

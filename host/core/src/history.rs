//! The last few reconciles of each key, within one bound for the whole host. It holds names, never contents.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Moment;
use crate::call::Reason;
use crate::kind::Kind;
use crate::ledger::Cause;
use crate::names::{Digest, Key, UnitId};
use crate::object::Id;
use crate::phase::Phase;
use crate::shared::shared;
use crate::takeover::Takeover;
use crate::write::Operation;

pub const MOST_RUNS: usize = 5;
pub const MOST_BYTES: usize = 4 << 20;
/// Of reads, and again of all else.
const MOST_STEPS: usize = 12;
const LONGEST_NAME: usize = 253;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    Get,
    List,
    Create,
    Update,
    Apply,
    Patch,
    Delete,
    Http,
}

impl Action {
    pub fn is_read(self) -> bool {
        matches!(self, Self::Get | Self::List)
    }
}

impl From<Operation> for Action {
    fn from(operation: Operation) -> Self {
        match operation {
            Operation::Create => Self::Create,
            Operation::Update => Self::Update,
            Operation::Apply { .. } => Self::Apply,
            _ => Self::Patch,
        }
    }
}

/// What came of a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// This many objects.
    Found(u32),
    Sent,
    /// It would have changed nothing.
    Skipped,
    /// A pruning that waits for the verdict on a new version, or for an approval.
    Deferred,
    Failed(Reason),
}

/// One read or write.
#[derive(Clone, Debug)]
pub struct Step {
    pub action: Action,
    pub fate: Fate,
    /// At any version. Empty for HTTP.
    pub kind: Arc<str>,
    /// A list has no name.
    pub id: Id,
    /// A subresource, a list's selector, or the method and origin of an HTTP request.
    pub part: Arc<str>,
    pub takeover: Option<Box<Takeover>>,
}

impl Step {
    /// A call that was refused may have names of any length. The start of one could be the start of a Secret's value,
    /// which would not be recognised, so none of it is kept.
    pub fn new(action: Action, kind: &Kind, id: &Id, part: &str, fate: Fate) -> Self {
        let short = |text: &str| shared(if text.len() > LONGEST_NAME { "…" } else { text });
        let name = |name: &Arc<str>| if name.len() > LONGEST_NAME { short(name) } else { name.clone() };
        let id = Id { namespace: name(&id.namespace), name: name(&id.name) };
        Self { action, fate, kind: short(&kind.unversioned()), id, part: short(part), takeover: None }
    }

    pub fn is_on(&self, kind: &str, id: &Id) -> bool {
        *self.kind == *kind && self.id == *id
    }

    fn bytes(&self) -> usize {
        let takeover =
            self.takeover.as_ref().map_or(0, |it| size_of::<Takeover>() + it.manager.len() + it.fields.len());
        size_of::<Self>() + self.id.name.len() + self.part.len() + takeover
    }
}

/// Its object, as `Ingress shop/web status`.
impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, id) = (self.kind.split('.').next().unwrap_or_default(), self.id.to_string());
        let words = [kind, id.trim_end_matches('/'), &self.part];
        f.write_str(&words.into_iter().filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" "))
    }
}

/// The first steps of a reconcile.
#[derive(Clone, Debug, Default)]
pub struct Steps {
    pub kept: Vec<Step>,
    pub left_out: u32,
}

impl Steps {
    pub fn push(&mut self, step: Step) {
        let is_alike = |other: &Step| other.action.is_read() == step.action.is_read();
        if self.kept.iter().filter(|other| is_alike(other)).count() < MOST_STEPS {
            return self.kept.push(step);
        }
        self.left_out = self.left_out.saturating_add(1);
        // A step that did or refused something says more than one that found all in order.
        let is_dull = |step: &Step| matches!(step.fate, Fate::Skipped | Fate::Found(1..));
        if let Some(place) =
            self.kept.iter().rposition(|other| is_alike(other) && is_dull(other)).filter(|_| !is_dull(&step))
        {
            self.kept.remove(place);
            self.kept.push(step);
        }
    }
}

/// One reconcile.
#[derive(Clone, Debug)]
pub struct Run {
    pub began: Moment,
    pub took: Duration,
    pub cause: Cause,
    pub digest: Digest,
    pub phase: Phase,
    /// As in metrics.
    pub result: &'static str,
    /// Of a failure, as it was logged.
    pub message: Option<Box<str>>,
    pub steps: Steps,
}

impl Run {
    fn bytes(&self) -> usize {
        let message = self.message.as_ref().map_or(0, |message| message.len());
        size_of::<Self>() + message + self.steps.kept.iter().map(Step::bytes).sum::<usize>()
    }
}

type Shelf = HashMap<(UnitId, Key), Box<[Run]>>;

/// When `recent` holds half of the bound, the keys that have not run since it last did are forgotten.
#[derive(Default)]
pub struct History {
    recent: Shelf,
    recent_bytes: usize,
    earlier: Shelf,
}

impl History {
    pub fn add(&mut self, unit: &UnitId, key: &Key, mut run: Run) {
        // A map has up to twice the room that it uses.
        let bytes =
            |runs: &[Run]| 2 * size_of::<(UnitId, Key, Box<[Run]>)>() + runs.iter().map(Run::bytes).sum::<usize>();
        let place = (unit.clone(), key.clone());
        let recent = self.recent.remove(&place).inspect(|runs| self.recent_bytes -= bytes(runs));
        let past = recent.or_else(|| self.earlier.remove(&place)).unwrap_or_default();
        run.steps.kept.shrink_to_fit();
        let runs: Box<[Run]> = [run].into_iter().chain(past).take(MOST_RUNS).collect();
        if self.recent_bytes + bytes(&runs) > MOST_BYTES / 2 {
            (self.earlier, self.recent_bytes) = (std::mem::take(&mut self.recent), 0);
        }
        self.recent_bytes += bytes(&runs);
        self.recent.insert(place, runs);
    }

    /// The newest first.
    pub fn of(&self, unit: &UnitId, key: &Key) -> &[Run] {
        let place = (unit.clone(), key.clone());
        self.recent.get(&place).or_else(|| self.earlier.get(&place)).map_or(&[], |runs| runs)
    }

    /// The keys that have written an object, or tried to, or found no need.
    pub fn writers(&self, kind: &str, id: &Id) -> impl Iterator<Item = &(UnitId, Key)> {
        let wrote = move |run: &Run| run.steps.kept.iter().any(|step| !step.action.is_read() && step.is_on(kind, id));
        self.recent.iter().chain(&self.earlier).filter(move |(_, runs)| runs.iter().any(wrote)).map(|(place, _)| place)
    }
}

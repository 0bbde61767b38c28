//! The reads and writes of one reconcile, as `oarlock why` shows them. It holds names, never contents.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::base::shared::shared;
use crate::object::Id;
use crate::object::error::Reason;
use crate::object::kind::Kind;
use crate::object::takeover::Takeover;
use crate::write::Operation;

/// A trace keeps this many reads, and as many other steps.
const MAX_STEPS: usize = 12;

const MAX_NAME_LENGTH: usize = 253;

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
    Tcp,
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
pub enum StepResult {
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
    pub result: StepResult,
    /// The kind without its version. Empty for HTTP.
    pub kind: Arc<str>,
    /// A list has no name.
    pub id: Id,
    /// A subresource, a list's selector, the method and origin of an HTTP request, or a connection's address.
    pub part: Arc<str>,
    pub takeover: Option<Box<Takeover>>,
}

impl Step {
    /// A refused call may have names of any length. A long name is dropped and not cut, because a cut Secret value
    /// would not be recognised and redacted.
    pub fn new(action: Action, kind: &Kind, id: &Id, part: &str, result: StepResult) -> Self {
        let short = |text: &str| shared(if text.len() > MAX_NAME_LENGTH { "…" } else { text });
        let name = |name: &Arc<str>| if name.len() > MAX_NAME_LENGTH { short(name) } else { name.clone() };
        let id = Id { namespace: name(&id.namespace), name: name(&id.name) };
        Self { action, result, kind: short(&kind.unversioned()), id, part: short(part), takeover: None }
    }

    pub fn is_on(&self, kind: &str, id: &Id) -> bool {
        *self.kind == *kind && self.id == *id
    }

    pub(crate) fn bytes(&self) -> usize {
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
        if self.kept.iter().filter(|other| is_alike(other)).count() < MAX_STEPS {
            return self.kept.push(step);
        }
        self.left_out = self.left_out.saturating_add(1);
        // A step that did or refused something says more than one that found all in order.
        let is_routine = |step: &Step| matches!(step.result, StepResult::Skipped | StepResult::Found(1..));
        if let Some(place) =
            self.kept.iter().rposition(|other| is_alike(other) && is_routine(other)).filter(|_| !is_routine(&step))
        {
            self.kept.remove(place);
            self.kept.push(step);
        }
    }
}

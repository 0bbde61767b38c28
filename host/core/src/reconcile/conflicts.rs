//! The conflicts that one reconcile has met, and whether they explain its failure.
//!
//! A module returns a failure as plain text, so the host goes by what it answered to the module's calls.

use super::Backend;
use super::context::{Context, Subject};
use crate::base::guarded::Guarded;
use crate::call::exchange::Call;
use crate::object::Object;
use crate::object::error::{CallError, Reason};

#[derive(Default)]
pub(super) struct Conflicts {
    /// The key's last reconcile ended on a conflict.
    follows_conflict: bool,
    state: Guarded<State>,
}

#[derive(Default)]
struct State {
    last_call: Option<Cause>,
    /// The cause of the conflict that the current call is about to return, where that is known.
    current_call: Option<Cause>,
    has_lost_race: bool,
    has_partial_read: bool,
    has_unwatched: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Cause {
    /// Someone else changed an object during the reconcile.
    Race,
    /// The module named a uid or version that the object, as the reconcile saw it, does not have.
    WrongPrecondition,
}

impl Conflicts {
    pub fn new(follows_conflict: bool) -> Self {
        Self { follows_conflict, ..Self::default() }
    }

    /// Whether a failure that the module returns now counts as a conflict.
    ///
    /// It does if the module's last call to the cluster met one. After a lost race it does even if the module went on,
    /// because the module acted on old objects. That holds for only one reconcile in a row, so that a conflict which
    /// recurs can't hide another failure.
    pub fn explains_failure(&self) -> bool {
        let state = self.state.lock();
        state.last_call.is_some() || (state.has_lost_race && !self.follows_conflict)
    }

    /// Call after each of the module's calls, with the reason if it failed.
    pub fn note_call(&self, call: &Call, failure: Option<Reason>) {
        let mut state = self.state.lock();
        let cause = state.current_call.take().unwrap_or(Cause::Race);
        let reaches_cluster = match call {
            Call::Get { .. }
            | Call::List { .. }
            | Call::Write { .. }
            | Call::Delete { .. }
            | Call::FreeChild { .. } => true,
            Call::KeepChild { .. }
            | Call::Discover { .. }
            | Call::OnDone { .. }
            | Call::Http { .. }
            | Call::Resolve { .. }
            | Call::Connect { .. }
            | Call::Send { .. }
            | Call::Receive { .. }
            | Call::Close { .. }
            | Call::Exec { .. }
            | Call::PodLog { .. }
            | Call::Sample { .. }
            | Call::StashGet { .. }
            | Call::StashSet { .. }
            | Call::StashDelete { .. }
            | Call::Log { .. }
            | Call::Event { .. } => false,
        };
        if failure == Some(Reason::Conflict) {
            state.last_call = Some(cause);
            state.has_lost_race |= cause == Cause::Race;
        } else if reaches_cluster {
            state.last_call = None;
        }
    }

    /// The error for a write that names a uid or version which `current` does not have.
    pub fn wrong_object<B: Backend>(&self, cx: &Context<B>, subject: &Subject, current: Option<&Object>) -> CallError {
        let cause = if cx.is_stale(subject, current) { Cause::Race } else { Cause::WrongPrecondition };
        self.state.lock().current_call = Some(cause);
        CallError::other_object(subject.kind(), &subject.id)
    }

    /// Call when the module reads only some fields of an object.
    pub fn note_partial_read(&self) {
        self.state.lock().has_partial_read = true;
    }

    /// Call when a write or a delete of the module's fails.
    pub fn note_refusal<B: Backend>(&self, cx: &Context<B>, subject: &Subject, error: &CallError) {
        let may_miss = self.state.lock().has_partial_read || cx.bound().controller.ignore_status;
        if may_miss && error.reason == Reason::Conflict && cx.is_stale(subject, cx.cached(subject).as_deref()) {
            self.state.lock().has_unwatched = true;
        }
    }

    /// Whether a write failed on a change that may not wake the key, such as one to a field that it did not read.
    /// The key must then run again even if the module ignores the conflict.
    pub fn has_unwatched(&self) -> bool {
        self.state.lock().has_unwatched
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::object::kind::Kind;

    fn call() -> Call {
        Call::List { kind: Kind::new("v1", "Pod"), options: "{}".into() }
    }

    #[test]
    fn a_lost_race_explains_a_failure_whatever_the_module_does_next() {
        let conflicts = Conflicts::default();
        conflicts.note_call(&call(), Some(Reason::Forbidden));
        assert!(!conflicts.explains_failure());
        conflicts.note_call(&call(), Some(Reason::Conflict));
        conflicts.note_call(&call(), None);
        assert!(conflicts.explains_failure());
    }

    #[test]
    fn a_conflict_that_recurs_hides_another_failure_only_once() {
        let conflicts = Conflicts::new(true);
        conflicts.note_call(&call(), Some(Reason::Conflict));
        assert!(conflicts.explains_failure());
        conflicts.note_call(&call(), None);
        assert!(!conflicts.explains_failure());
    }

    #[test]
    fn a_wrong_precondition_explains_a_failure_only_until_the_next_call_to_the_cluster() {
        let conflicts = Conflicts::default();
        conflicts.state.lock().current_call = Some(Cause::WrongPrecondition);
        conflicts.note_call(&call(), Some(Reason::Conflict));
        conflicts.note_call(&Call::StashGet { key: "token".into() }, None);
        assert!(conflicts.explains_failure());
        conflicts.note_call(&call(), None);
        assert!(!conflicts.explains_failure());
    }
}

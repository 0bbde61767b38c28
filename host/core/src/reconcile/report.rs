//! Logs and Events. All text that may come from a module goes through [`Reporter::redact`].

use super::context::Context;
use super::{Backend, Event, ReadBackend};
use crate::base::text::line;
use crate::call::Target;
use crate::call::exchange::Level;
use crate::object::Id;
use crate::object::kind::Kind;
use crate::reconcile::trace::{Action, StepResult, Steps};

const MAX_LINE: usize = 4096;

pub(super) struct Reporter<'a, B>(pub &'a Context<B>);

impl<B: ReadBackend> Reporter<'_, B> {
    /// Call this before shortening: half a value would not be recognised.
    pub fn redact(&self, text: &str) -> String {
        self.0.secrets.redact(text)
    }

    pub fn line(&self, text: &str) -> String {
        line(&self.redact(text), MAX_LINE)
    }

    /// The reconcile's reads and writes. The name of an existing object is no secret, but the module may have built any
    /// other name from one, so those are redacted.
    pub fn take_steps(&self) -> Steps {
        let (mut steps, is_confidential) = (self.0.take_steps(), self.0.secrets.is_confidential());
        for step in steps.kept.iter_mut().filter(|_| is_confidential) {
            let is_doubtful = matches!(step.action, Action::List | Action::Http)
                || matches!(step.result, StepResult::Found(0) | StepResult::Failed(_));
            let is_foreign = step.id.namespace != self.0.key.id.namespace;
            let names = [(&mut step.id.namespace, is_foreign), (&mut step.id.name, true), (&mut step.part, true)];
            let names = names.into_iter().filter(|(name, is_chosen)| is_doubtful && *is_chosen && !name.is_empty());
            for text in names.map(|(name, _)| name).chain(step.takeover.as_mut().map(|taken| &mut taken.fields)) {
                *text = self.redact(text).into();
            }
        }
        steps
    }

    pub(super) fn log_line(&self, level: Level, message: &str) {
        if self.0.backend.admits_log(level) {
            self.0.backend.log(level, &self.line(message));
        }
    }
}

impl<B: Backend> Reporter<'_, B> {
    /// Records an Event on the primary, if there is one.
    pub fn event_on_primary(&self, is_warning: bool, reason: &str, note: &str) {
        if let Some(kind) = self.0.bound().controller.primary_kind() {
            self.event_on(is_warning, reason, note, &kind, &self.0.key.id);
        }
    }

    pub(super) fn record_event(&self, is_warning: bool, reason: &str, note: &str, regarding: Option<&Target>) {
        match regarding {
            None if self.0.primary().is_some() => self.event_on_primary(is_warning, reason, note),
            None => self.log_line(if is_warning { Level::Warn } else { Level::Info }, &format!("{reason}: {note}")),
            Some(target) => {
                if let Some(id) = self.id_of(target) {
                    self.event_on(is_warning, reason, note, &target.kind, &id);
                }
            }
        }
    }

    /// Does nothing unless the reconcile has seen that object.
    pub(super) fn event_on(&self, is_warning: bool, reason: &str, note: &str, kind: &Kind, id: &Id) {
        let Some(object) = self.0.seen(kind, id).object() else { return };
        if self.0.backend.admits_event(is_warning) {
            let (reason, note) = (&self.redact(reason), &self.redact(note));
            self.0.backend.event(&Event { is_warning, reason, note, kind, regarding: &object });
        }
    }

    fn id_of(&self, target: &Target) -> Option<Id> {
        let usage = self.0.backend.unit_spec().kinds.iter().find(|usage| usage.is(&target.kind))?;
        target.id(&*self.0.backend.resource(usage).ok()?, &self.0.key.id, false).ok()
    }
}

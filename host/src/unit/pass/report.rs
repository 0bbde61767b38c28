//! Logs and Events. All text that a module had a hand in leaves through [`Pass::redact`].

use std::fmt::Write as _;
use std::path::Path;

use oarlock_core::call::Target;
use oarlock_core::phase::Phase;
use oarlock_core::text::{line, printable};
use tracing::Level;

use super::Pass;
use crate::clock;
use crate::cluster::Notice;
use crate::unit::outlet::Outlet;

const MOST_LINE: usize = 4096;
const MOST_FRAME: usize = 200;

/// `tracing` needs each level at compile time.
macro_rules! at_level {
    ($level:expr, $macro:ident $(, $argument:expr)*) => {
        match $level {
            Level::ERROR => tracing::$macro!(target: "plugin", Level::ERROR $(, $argument)*),
            Level::WARN => tracing::$macro!(target: "plugin", Level::WARN $(, $argument)*),
            Level::INFO => tracing::$macro!(target: "plugin", Level::INFO $(, $argument)*),
            Level::DEBUG => tracing::$macro!(target: "plugin", Level::DEBUG $(, $argument)*),
            _ => tracing::$macro!(target: "plugin", Level::TRACE $(, $argument)*),
        }
    };
}

impl Pass {
    /// Call this before shortening: half a value would not be recognised.
    pub fn redact(&self, text: &str) -> String {
        let notes = &mut *self.notes.lock();
        notes.learn_secrets();
        notes.redactor.redact(text)
    }

    pub fn line(&self, text: &str) -> String {
        line(&self.redact(text), MOST_LINE)
    }

    /// Whether an Event was dropped because the unit had sent too many.
    pub fn owes_events(&self) -> bool {
        self.notes.lock().owes_events
    }

    pub fn report_recording(&self, path: &Path) {
        if self.job.core.reporter.failures.lock().admit(clock::now()) {
            tracing::info!("recorded in {}", printable(&path.to_string_lossy()));
        }
    }

    pub fn report_lost_recording(&self, error: &std::io::Error) {
        let message = format!("can't save the recording: {error}");
        match &self.job.outlet {
            Outlet::Trial(trial) => trial.fail(message),
            Outlet::Gate(_) if self.job.core.reporter.failures.lock().admit(clock::now()) => {
                tracing::warn!("{message}");
            }
            Outlet::Gate(_) => {}
        }
    }

    pub(super) fn log_line(&self, level: Level, message: &str) {
        if !at_level!(level, enabled) {
            return;
        }
        if self.job.core.reporter.logs.lock().admit(clock::now()) {
            at_level!(level, event, "{}", self.line(message));
        } else {
            self.job.core.stats.logs_dropped.inc();
        }
    }

    pub fn report_failure(&self, message: &str, backtrace: &[String]) {
        let is_finalizing = self.notes.lock().phase == Some(Phase::Finalize);
        let message = &if is_finalizing {
            format!("the deletion waits until this is mended: {message}")
        } else {
            message.to_owned()
        };
        if self.job.core.reporter.failures.lock().admit(clock::now()) {
            let mut text = self.line(message);
            for function in backtrace {
                _ = write!(text, "\n    in {}", line(function, MOST_FRAME));
            }
            tracing::error!("reconcile failed: {text}");
        } else {
            self.job.core.stats.logs_dropped.inc();
        }
        if self.primary().is_some() {
            self.record_event(true, "ReconcileFailed", message, None);
        }
    }

    pub(super) fn record_event(&self, is_warning: bool, reason: &str, note: &str, regarding: Option<&Target>) {
        if regarding.is_none() && self.primary().is_none() {
            return self.log_line(if is_warning { Level::WARN } else { Level::INFO }, &format!("{reason}: {note}"));
        }
        let (core, Outlet::Gate(gate)) = (&self.job.core, &self.job.outlet) else { return };
        let request = || {
            let (kind, id) = match regarding {
                None => (self.duty().controller.primary_kind()?, self.job.key.id.clone()),
                Some(target) => {
                    let resource = self.job.program.kind(&target.kind)?.view.resource().ok()?;
                    (target.kind.clone(), target.id(&resource, &self.job.key.id, false).ok()?)
                }
            };
            let object = self.seen(&kind, &id).object()?;
            let event = Notice {
                is_warning,
                reason: &self.redact(reason),
                note: &self.redact(note),
                kind: &kind,
                regarding: &object,
            };
            let (action, instance) = (self.job.key.controller.as_str(), &core.services.identity);
            core.reporter.admit_event(&event).then(|| event.request(core.id.plugin.as_str(), action, instance))
        };
        let has_room = core.reporter.has_room_for_event();
        self.notes.lock().owes_events |= !has_room;
        let Some(request) = has_room.then(request).flatten() else {
            core.stats.events_dropped.inc();
            return;
        };
        let (gate, core) = (gate.clone(), core.clone());
        self.job.core.services.cluster.home().spawn(tracing::Instrument::in_current_span(async move {
            if let Err(error) = gate.send(request).await {
                core.stats.events_dropped.inc();
                let level = if error.code == 403 && core.reporter.failures.lock().admit(clock::now()) {
                    Level::WARN
                } else {
                    Level::DEBUG
                };
                at_level!(level, event, "can't record an Event: {}", printable(&error.message));
            }
        }));
    }
}

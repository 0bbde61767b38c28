//! Shows a failed reconcile in the conditions of its primary.

use serde_json::{Value, json};

use super::context::Context;
use super::report::Reporter;
use super::send::Sender;
use super::{Backend, ReconcileError};
use crate::base::text::abridge;
use crate::lifecycle::phase::Phase;
use crate::object::Object;
use crate::object::error::CallError;
use crate::object::names::Role;
use crate::write::Operation;

/// The host knows its own condition by this.
const REASON: &str = "ReconcileFailed";
const MAX_MESSAGE: usize = 1024;

pub(super) struct FailureCondition<'a, B> {
    pub cx: &'a Context<B>,
    pub sender: Sender<'a, B>,
}

fn conditions(object: &Object) -> Vec<Value> {
    object.value().and_then(|it| it["status"]["conditions"].as_array().cloned()).unwrap_or_default()
}

fn has_patched_status(object: &Object, manager: &str) -> bool {
    let whole: Value = serde_json::from_str(&object.json_with_managed_fields()).unwrap_or_default();
    let mut entries = whole["metadata"]["managedFields"].as_array().into_iter().flatten();
    entries
        .any(|entry| entry["manager"] == manager && entry["operation"] == "Update" && entry["subresource"] == "status")
}

impl<B: Backend> FailureCondition<'_, B> {
    /// Sets the condition after a failure. After a success it takes it away, unless the module has set it itself.
    pub async fn update(&self, phase: Phase, failure: Option<&ReconcileError>) -> Result<(), CallError> {
        let (bound, backend) = (self.cx.bound(), &self.cx.backend);
        let (Some(name), Some(primary), Some(usage)) =
            (&bound.controller.failure_condition, self.cx.primary(), backend.unit_spec().primary_use(bound))
        else {
            return Ok(());
        };
        let manager = bound.names.manager(Role::Primary, None);
        // A primary that is let go may be another class's by now, and the condition too.
        if phase == Phase::LetGo && (failure.is_some() || !has_patched_status(&primary, &manager)) {
            return Ok(());
        }
        let (stored, is_named) = (conditions(&primary), |condition: &Value| condition["type"] == **name);
        let mut wanted = stored.clone();
        if let Some(failure) = failure {
            let initial = self.cx.initial_primary().map(|it| conditions(&it)).unwrap_or_default();
            let unchanged = stored.iter().chain(&initial).find(|it| is_named(it) && it["status"] == "False");
            let now = || humantime::format_rfc3339_seconds(backend.time_of_day()).to_string().into();
            let mut condition = json!({
                "type": name, "status": "False", "reason": REASON,
                "message": abridge(&Reporter(self.cx).line(failure.message()), MAX_MESSAGE),
                "lastTransitionTime": unchanged.map_or_else(now, |it| it["lastTransitionTime"].clone()),
            });
            if let Some(generation) = primary.value().unwrap_or_default()["metadata"].get("generation") {
                condition["observedGeneration"] = generation.clone();
            }
            match wanted.iter().position(is_named) {
                Some(place) => wanted[place] = condition,
                None => wanted.push(condition),
            }
        } else {
            wanted.retain(|it| !(is_named(it) && it["reason"] == REASON));
        }
        if wanted == stored {
            return Ok(());
        }
        let subject = self.cx.own_subject(usage, &self.cx.key.id)?;
        let patch = json!({"status": {"conditions": wanted}});
        self.sender.own_write(&subject, subject.write(Operation::MergePatch, "status", manager, patch)).await.map(drop)
    }
}

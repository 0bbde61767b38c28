//! The confidential values that one reconcile has handled, so that they can be kept out of all that it reports.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

use crate::base::guarded::Guarded;
use crate::object::kind::Kind;
use crate::object::redact::Redactor;
use crate::object::{Extent, Id, Object, Version};

#[derive(Default)]
pub(super) struct Secrets(Guarded<State>);

#[derive(Default)]
struct State {
    redactor: Redactor,
    /// Secrets that the redactor has not parsed yet. Most reconciles report nothing, so that work is put off.
    pending: HashMap<(Id, Version, Extent), Arc<Object>>,
    is_confidential: bool,
}

impl Secrets {
    /// Call for each object that the module may get to see. Only Secrets are kept.
    pub fn note_objects<'a>(&self, kind: &Kind, objects: impl Iterator<Item = &'a Arc<Object>>) {
        if kind.is_secret() {
            let entries = objects.map(|it| ((it.id.clone(), it.version.clone(), it.extent), it.clone()));
            self.0.lock().pending.extend(entries);
        }
    }

    /// Learns the values in a Secret, or in a patch of one.
    pub fn learn(&self, secret: &Value) {
        self.0.lock().redactor.learn(secret);
    }

    pub fn learn_bytes(&self, value: &[u8]) {
        self.0.lock().redactor.learn_bytes(value);
    }

    pub fn learn_pending(&self) {
        let State { redactor, pending, .. } = &mut *self.0.lock();
        for (_, secret) in pending.drain() {
            redactor.learn(&secret.value().unwrap_or_default());
        }
    }

    pub fn redact(&self, text: &str) -> String {
        self.learn_pending();
        self.0.lock().redactor.redact(text)
    }

    /// Whether the module has handled a Secret, a token, the stash, or anything from outside the API server.
    pub fn is_confidential(&self) -> bool {
        self.0.lock().is_confidential
    }

    pub fn set_confidential(&self) {
        self.0.lock().is_confidential = true;
    }
}

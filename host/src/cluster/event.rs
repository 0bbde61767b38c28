//! Kubernetes Events.

use oarlock_core::kind::Kind;
use oarlock_core::object::Object;
use oarlock_core::text::{line, shorten};
use oarlock_core::write::Request;
use serde_json::json;

use crate::clock;

const MOST_NOTE: usize = 1024;
const MOST_WORD: usize = 128;

/// What an Event says.
pub struct Notice<'a> {
    pub is_warning: bool,
    pub reason: &'a str,
    pub note: &'a str,
    pub kind: &'a Kind,
    pub regarding: &'a Object,
}

impl Notice<'_> {
    /// The reason and the note, as the API server takes them.
    pub fn texts(&self) -> (String, String) {
        (line(if self.reason.is_empty() { "Unknown" } else { self.reason }, MOST_WORD), line(self.note, MOST_NOTE))
    }

    /// The request that records it. `reporter` fits a label value, and `instance` is the host's identity.
    pub fn request(&self, reporter: &str, action: &str, instance: &str) -> Request {
        let (Self { kind, regarding, .. }, (reason, note)) = (self, self.texts());
        let namespace = if regarding.id.namespace.is_empty() { "default" } else { &regarding.id.namespace };
        let body = json!({
            "metadata": {"name": format!("{reporter}.{:016x}", fastrand::u64(..))},
            "eventTime": clock::timestamp(),
            "type": if self.is_warning { "Warning" } else { "Normal" },
            "reason": reason,
            "note": note,
            "action": action,
            "reportingController": format!("oarlock.dev/{reporter}"),
            "reportingInstance": shorten(instance, MOST_WORD),
            "regarding": {
                "apiVersion": kind.api_version, "kind": kind.kind, "uid": regarding.uid,
                "namespace": regarding.id.namespace, "name": regarding.id.name,
            },
        });
        Request::json("POST", format!("/apis/events.k8s.io/v1/namespaces/{namespace}/events"), &body)
    }
}

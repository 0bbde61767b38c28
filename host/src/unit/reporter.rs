//! The limits on how much a unit logs and reports, and the making of its Events.

use std::collections::HashMap;
use std::time::Duration;

use oarlock_core::Moment;
use oarlock_core::kind::Kind;
use oarlock_core::names::{Fingerprint, Key, UnitId};
use oarlock_core::object::Object;
use oarlock_core::rate::Rate;
use oarlock_core::text::{line, shorten};
use oarlock_core::write::Request;
use parking_lot::Mutex;
use serde_json::json;

use crate::clock;

const REPEAT_AFTER: Duration = Duration::from_mins(10);
const MOST_NOTE: usize = 1024;
const MOST_WORD: usize = 128;

pub struct Reporter {
    /// For the module's own lines.
    pub logs: Mutex<Rate>,
    /// For the host's lines about failures, so that a module's flood can't hide them.
    pub failures: Mutex<Rate>,
    events: Mutex<(Rate, HashMap<Fingerprint, Moment>)>,
}

pub struct Notice<'a> {
    pub is_warning: bool,
    pub reason: &'a str,
    pub note: &'a str,
    pub kind: &'a Kind,
    pub regarding: &'a Object,
}

impl Default for Reporter {
    fn default() -> Self {
        Self {
            logs: Mutex::new(Rate::new(500, Duration::from_millis(20))),
            failures: Mutex::new(Rate::new(100, Duration::from_millis(200))),
            events: Mutex::new((Rate::new(100, Duration::from_millis(500)), HashMap::new())),
        }
    }
}

impl Reporter {
    /// Whether an Event could be sent now, which is cheaper to ask than to make one.
    pub fn has_room_for_event(&self) -> bool {
        self.events.lock().0.clone().admit(clock::now())
    }

    /// The request that records `event`, unless it is a repeat or one too many.
    pub fn event(&self, unit: &UnitId, key: &Key, instance: &str, event: &Notice) -> Option<Request> {
        let Notice { is_warning, reason, note, kind, regarding } = *event;
        let (reason, note) =
            (line(if reason.is_empty() { "Unknown" } else { reason }, MOST_WORD), line(note, MOST_NOTE));
        let (now, fingerprint) = (clock::now(), Fingerprint::of([&regarding.uid, reason.as_str(), note.as_str()]));
        {
            let (rate, recent) = &mut *self.events.lock();
            if recent.get(&fingerprint).is_some_and(|sent| now < *sent + REPEAT_AFTER) || !rate.admit(now) {
                return None;
            }
            recent.retain(|_, sent| now < *sent + REPEAT_AFTER);
            recent.insert(fingerprint, now);
        }
        let namespace = if regarding.id.namespace.is_empty() { "default" } else { &regarding.id.namespace };
        let body = json!({
            "metadata": {"name": format!("{}.{:016x}", unit.plugin, fastrand::u64(..))},
            "eventTime": clock::timestamp(),
            "type": if is_warning { "Warning" } else { "Normal" },
            "reason": reason,
            "note": note,
            "action": key.controller,
            "reportingController": format!("oarlock.dev/{}", unit.plugin),
            "reportingInstance": shorten(instance, MOST_WORD),
            "regarding": {
                "apiVersion": kind.api_version, "kind": kind.kind, "uid": regarding.uid,
                "namespace": regarding.id.namespace, "name": regarding.id.name,
            },
        });
        Some(Request::json("POST", format!("/apis/events.k8s.io/v1/namespaces/{namespace}/events"), &body))
    }
}

//! Stands in for the generated bindings, with the same signatures.

use oarlock_core::call::{self, CallError};

use super::session::with;
use crate::Reason;
use crate::host::bindings::oarlock::reconcile as generated;
use crate::http::{DENIED, Request, Response};

const REASONS: [(Reason, call::Reason); 10] = [
    (Reason::NotFound, call::Reason::NotFound),
    (Reason::AlreadyExists, call::Reason::AlreadyExists),
    (Reason::Conflict, call::Reason::Conflict),
    (Reason::FieldConflict, call::Reason::FieldConflict),
    (Reason::NotOwned, call::Reason::NotOwned),
    (Reason::Forbidden, call::Reason::Forbidden),
    (Reason::Invalid, call::Reason::Invalid),
    (Reason::NotServed, call::Reason::NotServed),
    (Reason::Unavailable, call::Reason::Unavailable),
    (Reason::Other, call::Reason::Other),
];

pub fn from_sdk(reason: Reason) -> call::Reason {
    REASONS.into_iter().find(|(own, _)| *own == reason).map_or(call::Reason::Other, |(_, core)| core)
}

fn to_sdk(error: CallError) -> generated::cluster::Error {
    let reason = REASONS.into_iter().find(|(_, core)| *core == error.reason).map_or(Reason::Other, |(own, _)| own);
    generated::cluster::Error { reason, code: error.code, message: error.message, details: "null".into() }
}

pub fn send_http(request: &Request) -> Result<Response, String> {
    with(|session| {
        session.run.requests.push(format!("{} {}", request.method, request.url));
        let shared = &mut *session.shared.borrow_mut();
        if let Some(left) = shared.http_failures.checked_sub(1) {
            shared.http_failures = left;
            return Err("the test broke the connection".into());
        }
        shared.http.as_mut().map(|answer| answer(request)).ok_or(DENIED.into())
    })
}

pub mod cluster {
    use oarlock_core::call::{self, options};
    use oarlock_core::write::{Operation, parse_body};

    pub use super::generated::cluster::{Deletion, Error, Kind, PatchType, Target};
    use super::{to_sdk, with};

    fn core_kind(kind: &Kind) -> oarlock_core::kind::Kind {
        oarlock_core::kind::Kind::new(&kind.api_version, &kind.kind)
    }

    fn core_target(target: &Target) -> call::Target {
        call::Target { kind: core_kind(&target.kind), namespace: target.namespace.clone(), name: target.name.clone() }
    }

    fn write(operation: Operation, target: &Target, body: &str, json: &str) -> Result<String, Error> {
        with(|session| session.write(operation, &core_target(target), parse_body(body)?, &options(json)?))
            .map_err(to_sdk)
    }

    pub fn get(target: &Target, json: &str) -> Result<Option<String>, Error> {
        with(|session| session.get(&core_target(target), &options(json)?)).map_err(to_sdk)
    }

    pub fn list(kind: &Kind, json: &str) -> Result<Vec<String>, Error> {
        with(|session| session.list(&core_kind(kind), &options(json)?)).map_err(to_sdk)
    }

    pub fn create(target: &Target, body: &str, json: &str) -> Result<String, Error> {
        write(Operation::Create, target, body, json)
    }

    pub fn update(target: &Target, body: &str, json: &str) -> Result<String, Error> {
        write(Operation::Update, target, body, json)
    }

    pub fn apply(target: &Target, body: &str, json: &str) -> Result<String, Error> {
        write(Operation::Apply { force: true }, target, body, json)
    }

    pub fn patch(target: &Target, how: PatchType, body: &str, json: &str) -> Result<String, Error> {
        write(if how == PatchType::Json { Operation::JsonPatch } else { Operation::MergePatch }, target, body, json)
    }

    pub fn delete(target: &Target, json: &str) -> Result<Deletion, Error> {
        let deletion = with(|session| session.delete(&core_target(target), &options(json)?)).map_err(to_sdk)?;
        Ok(if deletion == call::Deletion::Gone { Deletion::Gone } else { Deletion::Terminating })
    }

    pub fn keep_child(target: &Target, json: &str) -> Result<(), Error> {
        with(|session| options::<call::NoOptions>(json).and_then(|_| session.keep_child(&core_target(target))))
            .map_err(to_sdk)
    }
}

pub mod report {
    pub use super::generated::report::{Level, Severity};
    use crate::testing::session::{try_with, with};

    pub fn log(level: Level, message: &str) {
        // The test harness shows this if the test fails.
        eprintln!("{}: {message}", format!("{level:?}").trim_start_matches("Level::"));
        try_with(|session| session.run.logs.push(message.into()));
    }

    pub fn event(severity: Severity, reason: &str, note: &str, regarding: Option<&super::cluster::Target>, _: &str) {
        if regarding.is_none() && with(|session| session.primary().is_none()) {
            return log(Level::Info, &format!("{reason}: {note}"));
        }
        let severity = if severity == Severity::Warning { "Warning" } else { "Normal" };
        with(|session| session.run.events.push(format!("{severity} {reason}: {note}")));
    }
}

pub mod stash {
    use std::time::{Duration, SystemTime, UNIX_EPOCH};

    use super::{to_sdk, with};

    fn now() -> Duration {
        SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
    }

    pub fn get(key: &str) -> Option<Vec<u8>> {
        with(|session| session.shared.borrow().stash.get(key, now()).map(<[u8]>::to_vec))
    }

    pub fn set(key: &str, value: &[u8], lifetime: u64, _: &str) -> Result<(), super::cluster::Error> {
        with(|session| session.shared.borrow_mut().stash.set(key, value.into(), Duration::from_millis(lifetime), now()))
            .map_err(to_sdk)
    }

    pub fn delete(key: &str) {
        with(|session| session.shared.borrow_mut().stash.delete(key));
    }
}

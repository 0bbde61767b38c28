//! Stands in for the generated bindings, with the same signatures, and hands each call to whoever plays the host.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::SystemTime;

use oarlock_core::call::exchange::{Answer, Call};
use oarlock_core::call::payload::Blob;
use oarlock_core::call::{self};
use oarlock_core::object::error;
use oarlock_core::object::error::CallError;

use crate::Reason;
use crate::host::bindings::oarlock::reconcile as generated;

type Host = Rc<dyn Fn(Call) -> Answer>;
type Clock = Box<dyn Fn() -> SystemTime>;

thread_local! {
    static HOST: RefCell<Option<Host>> = const { RefCell::new(None) };
    static CLOCK: RefCell<Option<Clock>> = const { RefCell::new(None) };
}

/// Runs `module` with `clock` answering [`now`].
pub fn with_clock<T>(clock: impl Fn() -> SystemTime + 'static, module: impl FnOnce() -> T) -> T {
    CLOCK.set(Some(Box::new(clock)));
    let output = module();
    CLOCK.set(None);
    output
}

pub fn now() -> SystemTime {
    CLOCK.with_borrow(|clock| clock.as_ref().map_or_else(SystemTime::now, |clock| clock()))
}

/// Runs `reconcile` with `host` answering its calls.
pub fn hosted<T>(host: Host, reconcile: impl FnOnce() -> T) -> T {
    HOST.set(Some(host));
    let output = reconcile();
    HOST.set(None);
    output
}

fn try_ask(call: Call) -> Option<Answer> {
    HOST.with_borrow(Clone::clone).map(|host| host(call))
}

fn ask(call: Call) -> Answer {
    try_ask(call).expect("in a native build, the host can only be called within a reconcile that `testing` runs")
}

const REASONS: [(Reason, error::Reason); 10] = [
    (Reason::NotFound, error::Reason::NotFound),
    (Reason::AlreadyExists, error::Reason::AlreadyExists),
    (Reason::Conflict, error::Reason::Conflict),
    (Reason::FieldConflict, error::Reason::FieldConflict),
    (Reason::NotOwned, error::Reason::NotOwned),
    (Reason::Forbidden, error::Reason::Forbidden),
    (Reason::Invalid, error::Reason::Invalid),
    (Reason::NotServed, error::Reason::NotServed),
    (Reason::Unavailable, error::Reason::Unavailable),
    (Reason::Other, error::Reason::Other),
];

pub fn from_sdk(reason: Reason) -> error::Reason {
    REASONS.into_iter().find(|(own, _)| *own == reason).map_or(error::Reason::Other, |(_, core)| core)
}

fn to_sdk(error: CallError) -> generated::cluster::Error {
    let reason = REASONS.into_iter().find(|(_, core)| *core == error.reason).map_or(Reason::Other, |(own, _)| own);
    let details = error.details.map_or("null".into(), Into::into);
    generated::cluster::Error { reason, code: error.code, message: error.message, details }
}

fn core_kind(kind: &cluster::Kind) -> oarlock_core::object::kind::Kind {
    oarlock_core::object::kind::Kind::new(&kind.api_version, &kind.kind)
}

fn core_target(target: &cluster::Target) -> call::Target {
    call::Target { kind: core_kind(&target.kind), namespace: target.namespace.clone(), name: target.name.clone() }
}

pub mod cluster {
    use oarlock_core::call::exchange::WriteMethod;

    pub use super::generated::cluster::{Deletion, Error, Kind, PatchType, Target};
    use super::{Call, ask, core_kind, core_target, to_sdk};

    fn write(how: WriteMethod, target: &Target, body: &str, json: &str) -> Result<String, Error> {
        ask(Call::Write { how, target: core_target(target), body: body.into(), options: json.into() })
            .object()
            .map_err(to_sdk)
    }

    pub fn get(target: &Target, json: &str) -> Result<Option<String>, Error> {
        ask(Call::Get { target: core_target(target), options: json.into() }).found().map_err(to_sdk)
    }

    pub fn list(kind: &Kind, json: &str) -> Result<Vec<String>, Error> {
        ask(Call::List { kind: core_kind(kind), options: json.into() }).objects().map_err(to_sdk)
    }

    pub fn create(target: &Target, body: &str, json: &str) -> Result<String, Error> {
        write(WriteMethod::Create, target, body, json)
    }

    pub fn update(target: &Target, body: &str, json: &str) -> Result<String, Error> {
        write(WriteMethod::Update, target, body, json)
    }

    pub fn apply(target: &Target, body: &str, json: &str) -> Result<String, Error> {
        write(WriteMethod::Apply, target, body, json)
    }

    pub fn patch(target: &Target, how: PatchType, body: &str, json: &str) -> Result<String, Error> {
        write(
            [WriteMethod::MergePatch, WriteMethod::StrategicPatch, WriteMethod::JsonPatch][how as usize],
            target,
            body,
            json,
        )
    }

    pub fn delete(target: &Target, json: &str) -> Result<Deletion, Error> {
        let deletion =
            ask(Call::Delete { target: core_target(target), options: json.into() }).deletion().map_err(to_sdk)?;
        Ok(if deletion == oarlock_core::write::deletion::Deletion::Gone {
            Deletion::Gone
        } else {
            Deletion::Terminating
        })
    }

    pub fn keep_child(target: &Target, json: &str) -> Result<(), Error> {
        ask(Call::KeepChild { target: core_target(target), options: json.into() }).done().map_err(to_sdk)
    }

    pub fn free_child(target: &Target, json: &str) -> Result<(), Error> {
        ask(Call::FreeChild { target: core_target(target), options: json.into() }).done().map_err(to_sdk)
    }

    pub fn on_done(json: &str) -> Result<(), Error> {
        ask(Call::OnDone { options: json.into() }).done().map_err(to_sdk)
    }
}

pub mod report {
    use oarlock_core::call::exchange::Level as Own;

    pub use super::generated::report::{Level, Severity};
    use super::{Call, ask, core_target, try_ask};

    pub fn log(level: Level, message: &str) {
        let level = [Own::Trace, Own::Debug, Own::Info, Own::Warn, Own::Error][level as usize];
        // The test harness shows this if the test fails.
        eprintln!("{level:?}: {message}");
        try_ask(Call::Log { level, message: message.into() });
    }

    pub fn event(severity: Severity, reason: &str, note: &str, regarding: Option<&super::cluster::Target>, json: &str) {
        let (warning, regarding) = (severity == Severity::Warning, regarding.map(core_target));
        ask(Call::Event { warning, reason: reason.into(), note: note.into(), regarding, options: json.into() });
    }
}

pub mod stash {
    use super::{Blob, Call, ask, to_sdk};

    pub fn get(key: &str) -> Option<Vec<u8>> {
        ask(Call::StashGet { key: key.into() }).stashed()
    }

    pub fn set(key: &str, value: &[u8], lifetime_ms: u64, json: &str) -> Result<(), super::cluster::Error> {
        ask(Call::StashSet { key: key.into(), value: Blob(value.into()), lifetime_ms, options: json.into() })
            .done()
            .map_err(to_sdk)
    }

    pub fn delete(key: &str) {
        ask(Call::StashDelete { key: key.into() });
    }
}

pub mod network {
    pub use super::generated::network::{Error, Response};
    use super::{Blob, Call, ask, to_sdk};

    pub fn send_http(
        method: &str,
        url: &str,
        headers: &[(String, Vec<u8>)],
        body: &[u8],
        json: &str,
    ) -> Result<Response, Error> {
        let headers = headers.iter().map(|(name, value)| (name.clone(), Blob(value.clone()))).collect();
        let call = Call::Http {
            method: method.into(),
            url: url.into(),
            headers,
            body: Blob(body.into()),
            options: Some(json.into()),
        };
        let response = ask(call).response().map_err(to_sdk)?;
        let headers = response.headers.into_iter().map(|(name, value)| (name, value.0)).collect();
        Ok(Response { status: response.status, headers, body: response.body.0 })
    }
}

pub mod pods {
    use super::cluster::{Error, Target};
    pub use super::generated::pods::Output;
    use super::{Blob, Call, ask, core_target, to_sdk};

    pub fn exec(pod: &Target, command: &[String], stdin: &[u8], json: &str) -> Result<Output, Error> {
        let call = Call::Exec {
            target: core_target(pod),
            command: command.into(),
            stdin: Blob(stdin.into()),
            options: json.into(),
        };
        let output = ask(call).output().map_err(to_sdk)?;
        Ok(Output { exit_code: output.exit_code, stdout: output.stdout.0, stderr: output.stderr.0 })
    }

    pub fn log(pod: &Target, json: &str) -> Result<Vec<u8>, Error> {
        ask(Call::PodLog { target: core_target(pod), options: json.into() }).bytes().map_err(to_sdk)
    }
}

pub mod metrics {
    use super::{Call, ask, to_sdk};

    pub fn add_sample(
        metric: &str,
        value: f64,
        labels: &[(String, String)],
        json: &str,
    ) -> Result<(), super::cluster::Error> {
        let call = Call::Sample {
            metric: metric.into(),
            value: value.to_string(),
            labels: labels.into(),
            options: json.into(),
        };
        ask(call).done().map_err(to_sdk)
    }
}

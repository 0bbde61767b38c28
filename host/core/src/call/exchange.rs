//! A module's calls and their answers, as data: `wit/reconcile.wit` without its bindings.
//!
//! Recordings store these, so a name here may not change.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use crate::call::payload::{Blob, Json};
use crate::call::{GetOptions, Target, WriteOptions, options};
use crate::network::origin::Origin;
use crate::object::error::{CallError, Reason};
use crate::object::kind::Kind;
use crate::write::Operation;
use crate::write::deletion::Deletion;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "call", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Call {
    Get {
        target: Target,
        options: Json,
    },
    List {
        kind: Kind,
        options: Json,
    },
    Discover {
        kind: Kind,
    },
    Write {
        how: WriteMethod,
        target: Target,
        body: Json,
        options: Json,
    },
    Delete {
        target: Target,
        options: Json,
    },
    KeepChild {
        target: Target,
        options: Json,
    },
    FreeChild {
        target: Target,
        options: Json,
    },
    OnDone {
        options: Json,
    },
    Http {
        method: String,
        url: String,
        headers: Headers,
        body: Blob,
        /// None for a request through `wasi:http`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        options: Option<Json>,
    },
    Resolve {
        name: String,
    },
    Connect {
        address: SocketAddr,
    },
    Send {
        connection: u32,
        bytes: Blob,
    },
    Receive {
        connection: u32,
    },
    Close {
        connection: u32,
        only_sending: bool,
    },
    Exec {
        target: Target,
        command: Vec<String>,
        stdin: Blob,
        options: Json,
    },
    PodLog {
        target: Target,
        options: Json,
    },
    /// The value is text, because JSON lacks some of the numbers that a module can pass.
    Sample {
        metric: String,
        value: String,
        labels: Vec<(String, String)>,
        options: Json,
    },
    StashGet {
        key: String,
    },
    StashSet {
        key: String,
        value: Blob,
        lifetime_ms: u64,
        options: Json,
    },
    StashDelete {
        key: String,
    },
    Log {
        level: Level,
        message: String,
    },
    Event {
        warning: bool,
        reason: String,
        note: String,
        regarding: Option<Target>,
        options: Json,
    },
}

impl Call {
    /// The subresource that the call names. Empty if it names none, or its options are invalid.
    pub fn subresource(&self) -> String {
        match self {
            Self::Get { options: json, .. } => {
                options::<GetOptions>(&json.0).map(|it| it.subresource).unwrap_or_default()
            }
            Self::Write { options: json, .. } => {
                options::<WriteOptions>(&json.0).map(|it| it.subresource).unwrap_or_default()
            }
            Self::Exec { .. } => "exec".into(),
            Self::PodLog { .. } => "log".into(),
            _ => String::new(),
        }
    }

    /// Whether the call gives the module something confidential, or shows that it has some.
    pub fn secret_use(&self) -> Option<SecretUse> {
        let (why, only_if_found) = match self {
            Self::Get { target: Target { kind, .. }, .. } | Self::List { kind, .. } if kind.is_secret() => {
                ("read a Secret", true)
            }
            Self::Write { target, .. } if target.kind.is_secret() => ("wrote a Secret", false),
            Self::Write { target, .. }
                if target.kind.kind == "TokenReview"
                    || (target.kind.kind == "ServiceAccount" && self.subresource() == "token") =>
            {
                ("handled a token", false)
            }
            Self::StashGet { .. } => ("read the stash", true),
            Self::StashSet { .. } => ("wrote the stash", false),
            Self::Http { .. } => ("sent HTTP", false),
            Self::Connect { .. } | Self::Send { .. } | Self::Receive { .. } => ("used TCP", false),
            Self::Exec { .. } => ("ran a command in a pod", false),
            Self::PodLog { .. } => ("read a pod's log", false),
            Self::Get { .. }
            | Self::List { .. }
            | Self::Discover { .. }
            | Self::Write { .. }
            | Self::Delete { .. }
            | Self::KeepChild { .. }
            | Self::FreeChild { .. }
            | Self::OnDone { .. }
            | Self::StashDelete { .. }
            | Self::Resolve { .. }
            | Self::Close { .. }
            | Self::Sample { .. }
            | Self::Log { .. }
            | Self::Event { .. } => return None,
        };
        Some(SecretUse { why, only_if_found })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct SecretUse {
    why: &'static str,
    only_if_found: bool,
}

impl SecretUse {
    /// If the call with this answer was confidential, says what it did, as in "read a Secret". Ask before the call too,
    /// with `Answer::Nothing`, because a call may never be answered.
    pub fn given(self, answer: &Answer) -> Option<&'static str> {
        let is_empty = matches!(answer, Answer::Nothing | Answer::Error(_))
            || matches!(answer, Answer::Objects(all) if all.is_empty());
        (!(self.only_if_found && is_empty)).then_some(self.why)
    }
}

/// Shows the call's verb and target, and never its payload.
impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (verb, Target { kind, namespace, name }) = match self {
            Self::Get { target, .. } | Self::PodLog { target, .. } => ("get", target),
            Self::Write { how, target, .. } => (how.operation().name(), target),
            Self::Delete { target, .. } => ("delete", target),
            Self::KeepChild { target, .. } => ("keep", target),
            Self::FreeChild { target, .. } => ("free", target),
            Self::Exec { target, .. } => ("create", target),

            Self::Resolve { name } => return write!(f, "resolve {name}"),
            Self::Connect { address } => return write!(f, "connect to {address}"),
            Self::Send { connection, .. } => return write!(f, "send on connection {connection}"),
            Self::Receive { connection } => return write!(f, "receive on connection {connection}"),
            Self::Close { connection, .. } => return write!(f, "close connection {connection}"),
            Self::Sample { metric, .. } => return write!(f, "record {metric}"),
            Self::OnDone { .. } => return f.write_str("say what follows done"),
            Self::List { kind, .. } => return write!(f, "list {}", kind.kind),
            Self::Discover { kind } => return write!(f, "discover {kind}"),
            Self::Http { method, url, .. } => {
                let origin = url.parse().ok().and_then(|url| Origin::of(&url));
                return write!(f, "{method} {}", origin.map(|origin| origin.to_string()).unwrap_or_default());
            }
            Self::StashGet { .. } => return f.write_str("read the stash"),
            Self::StashSet { .. } | Self::StashDelete { .. } => return f.write_str("write the stash"),
            Self::Log { .. } => return f.write_str("log"),
            Self::Event { .. } => return f.write_str("record an Event"),
        };
        write!(f, "{verb} {} {}{name}", kind.kind, namespace.as_ref().map(|it| format!("{it}/")).unwrap_or_default())?;
        Some(self.subresource())
            .filter(|name| !name.is_empty())
            .map_or(Ok(()), |subresource| write!(f, " {subresource}"))
    }
}

pub type Headers = Vec<(String, Blob)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum WriteMethod {
    Create,
    Update,
    Apply,
    MergePatch,
    StrategicPatch,
    JsonPatch,
}

impl WriteMethod {
    pub fn operation(self) -> Operation {
        match self {
            Self::Create => Operation::Create,
            Self::Update => Operation::Update,
            Self::Apply => Operation::Apply { force: true },
            Self::MergePatch => Operation::MergePatch,
            Self::StrategicPatch => Operation::StrategicPatch,
            Self::JsonPatch => Operation::JsonPatch,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Level {
    Trace,
    Debug,
    Info,
    Warn,
    Error,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Answer {
    /// There is no such thing, or the call returns nothing.
    Nothing,
    Object(Json),
    Objects(Vec<Json>),
    Deleted(Deletion),
    Stashed(Blob),
    Response(Response),
    NoResponse(NetworkError),
    Addresses(Vec<IpAddr>),
    Connected(u32),
    /// A pod's log, or what a connection has received. Nothing is received only at its end.
    Bytes(Blob),
    Exited(Output),
    Error(CallError),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Response {
    pub status: u16,
    pub headers: Headers,
    pub body: Blob,
}

/// What a command in a pod has left.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Output {
    pub exit_code: i32,
    pub stdout: Blob,
    pub stderr: Blob,
}

/// No text here holds any part of a request but its origin.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "camelCase")]
pub enum NetworkError {
    #[error("{0}")]
    Denied(String),
    #[error("the response is too large")]
    TooLarge,
    #[error("{0}")]
    Failed(String),
}

impl NetworkError {
    pub fn closed() -> Self {
        Self::Failed("the connection is closed".into())
    }
}

impl From<NetworkError> for CallError {
    fn from(error: NetworkError) -> Self {
        let reason = match error {
            NetworkError::Denied(_) => Reason::Forbidden,
            NetworkError::TooLarge => Reason::Invalid,
            NetworkError::Failed(_) => Reason::Unavailable,
        };
        reason.error(error.to_string())
    }
}

/// Each method converts the answer to the return type of one kind of call.
impl Answer {
    pub fn done(self) -> Result<(), CallError> {
        if self == Self::Nothing { Ok(()) } else { Err(self.failure()) }
    }

    pub fn found(self) -> Result<Option<String>, CallError> {
        if self == Self::Nothing { Ok(None) } else { self.object().map(Some) }
    }

    pub fn object(self) -> Result<String, CallError> {
        if let Self::Object(Json(object)) = self { Ok(object) } else { Err(self.failure()) }
    }

    pub fn objects(self) -> Result<Vec<String>, CallError> {
        if let Self::Objects(all) = self {
            Ok(all.into_iter().map(|json| json.0).collect())
        } else {
            Err(self.failure())
        }
    }

    pub fn deletion(self) -> Result<Deletion, CallError> {
        if let Self::Deleted(deletion) = self { Ok(deletion) } else { Err(self.failure()) }
    }

    pub fn stashed(self) -> Option<Vec<u8>> {
        if let Self::Stashed(Blob(value)) = self { Some(value) } else { None }
    }

    pub fn response(self) -> Result<Response, CallError> {
        if let Self::Response(response) = self { Ok(response) } else { Err(self.failure()) }
    }

    pub fn bytes(self) -> Result<Vec<u8>, CallError> {
        if let Self::Bytes(Blob(bytes)) = self { Ok(bytes) } else { Err(self.failure()) }
    }

    pub fn output(self) -> Result<Output, CallError> {
        if let Self::Exited(output) = self { Ok(output) } else { Err(self.failure()) }
    }

    pub fn network_failure(self) -> NetworkError {
        match self {
            Self::NoResponse(error) => error,
            other => match other.failure() {
                CallError { reason: Reason::Forbidden, message, .. } => NetworkError::Denied(message),
                CallError { message, .. } => NetworkError::Failed(message),
            },
        }
    }

    /// Only an edited recording gives a call the answer of another.
    fn failure(self) -> CallError {
        match self {
            Self::Error(error) => error,
            Self::NoResponse(error) => error.into(),
            _ => Reason::Other.error("the answer does not fit the call"),
        }
    }
}

impl From<Option<String>> for Answer {
    fn from(object: Option<String>) -> Self {
        object.map_or(Self::Nothing, |object| Self::Object(Json(object)))
    }
}

impl From<Vec<String>> for Answer {
    fn from(objects: Vec<String>) -> Self {
        Self::Objects(objects.into_iter().map(Json).collect())
    }
}

//! A module's calls and their answers, as data: `wit/reconcile.wit` without its bindings.
//!
//! Recordings store these, so a name here may not change.

use serde::{Deserialize, Serialize};

use crate::call::{CallError, Deletion, Reason, Target};
use crate::kind::Kind;
use crate::payload::{Blob, Json};
use crate::write::Operation;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "call", rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Call {
    Get { target: Target, options: Json },
    List { kind: Kind, options: Json },
    Write { how: How, target: Target, body: Json, options: Json },
    Delete { target: Target, options: Json },
    KeepChild { target: Target, options: Json },
    Http { method: String, url: String, headers: Headers, body: Blob },
    StashGet { key: String },
    StashSet { key: String, value: Blob, lifetime_ms: u64, options: Json },
    StashDelete { key: String },
    Log { level: Level, message: String },
    Event { warning: bool, reason: String, note: String, regarding: Option<Target>, options: Json },
}

pub type Headers = Vec<(String, Blob)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum How {
    Create,
    Update,
    Apply,
    MergePatch,
    StrategicPatch,
    JsonPatch,
}

impl How {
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
    NoResponse(HttpError),
    Error(CallError),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Response {
    pub status: u16,
    pub headers: Headers,
    pub body: Blob,
}

/// No text here holds any part of a request but its origin.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "camelCase")]
pub enum HttpError {
    #[error("{0}")]
    Denied(String),
    #[error("the body is too large")]
    TooLarge,
    #[error("{0}")]
    Failed(String),
}

/// Each reads the answer as one call returns it.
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

    pub fn response(self) -> Result<Response, HttpError> {
        match self {
            Self::Response(response) => Ok(response),
            Self::NoResponse(error) => Err(error),
            other => Err(HttpError::Failed(other.failure().message)),
        }
    }

    /// Only an edited recording gives a call the answer of another.
    fn failure(self) -> CallError {
        if let Self::Error(error) = self { error } else { Reason::Other.error("the answer does not fit the call") }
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

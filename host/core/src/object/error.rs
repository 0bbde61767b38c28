//! Why a request to the API server, or a call of a module, failed.

use serde::{Deserialize, Serialize};

use crate::object::Id;
use crate::object::kind::Kind;

/// Why a call failed; `wit/reconcile.wit` says what each means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Reason {
    NotFound,
    AlreadyExists,
    Conflict,
    FieldConflict,
    NotOwned,
    Forbidden,
    Invalid,
    NotServed,
    Unavailable,
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct CallError {
    pub reason: Reason,
    /// The API server's HTTP status, or 0 if it gave none.
    pub code: u16,
    pub message: String,
    /// The `details` of the API server's `Status`, as JSON.
    pub details: Option<Box<str>>,
}

impl Reason {
    pub fn error(self, message: impl Into<String>) -> CallError {
        CallError { reason: self, code: 0, message: message.into(), details: None }
    }
}

impl CallError {
    /// Reads a failure from the API server, whose body is usually a `Status`.
    pub fn from_status(code: u16, body: &[u8]) -> Self {
        let status: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
        let causes = status["details"]["causes"].as_array();
        // The server gives an apply that does not fit the schema the status 500, although only its body is at fault.
        let is_misfit =
            status["message"].as_str().is_some_and(|it| it.starts_with("failed to create typed patch object"));
        let reason = match code {
            500 if is_misfit => Reason::Invalid,
            404 => Reason::NotFound,
            409 if status["reason"] == "AlreadyExists" => Reason::AlreadyExists,
            409 if causes.into_iter().flatten().any(|cause| cause["reason"] == "FieldManagerConflict") => {
                Reason::FieldConflict
            }
            409 => Reason::Conflict,
            401 | 403 => Reason::Forbidden,
            400 | 413 | 415 | 422 => Reason::Invalid,
            429 | 500.. => Reason::Unavailable,
            _ => Reason::Other,
        };
        let message = status["message"].as_str().map_or_else(|| format!("the API server answered {code}"), Into::into);
        Self { reason, code, message, details: status.get("details").map(|details| details.to_string().into()) }
    }

    /// Whether the server's details name the object that the error is about.
    pub fn names_an_object(&self) -> bool {
        self.detail("name").is_string()
    }

    pub fn detail(&self, name: &str) -> serde_json::Value {
        self.all_details().remove(name).unwrap_or_default()
    }

    pub fn all_details(&self) -> serde_json::Map<String, serde_json::Value> {
        self.details.as_deref().and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default()
    }

    /// For a reply that is not what the API promises.
    pub fn malformed(error: &dyn std::error::Error) -> Self {
        Reason::Other.error(format!("can't read the API server's reply: {error}"))
    }

    pub fn conflict(kind: &Kind, id: &Id) -> Self {
        Reason::Conflict.error(format!("{} {id} has changed since this reconcile saw it", kind.kind))
    }

    pub fn other_object(kind: &Kind, id: &Id) -> Self {
        Reason::Conflict
            .error(format!("{} {id} does not have the uid or resourceVersion that the write names", kind.kind))
    }

    pub fn not_found(kind: &Kind, id: &Id) -> Self {
        Reason::NotFound.error(format!("{} {id} does not exist", kind.kind))
    }
}

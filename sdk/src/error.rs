//! Why a reconcile failed.

use std::fmt;

use crate::host::{Reason, cluster};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure. `?` makes one from any standard error.
///
/// Returned from a reconcile, it is logged, shown as an Event on the primary, and retried with backoff. A
/// [`Reason::Conflict`] is routine: the key just runs again.
#[derive(Debug)]
pub struct Error {
    message: String,
    reason: Option<Reason>,
    /// The API server's HTTP status, and its `details`.
    answer: Option<(u16, String)>,
    stalled: bool,
}

impl Error {
    /// A failure that may pass, so the key is retried with backoff.
    pub fn retry(message: impl fmt::Display) -> Self {
        Self { message: message.to_string(), reason: None, answer: None, stalled: false }
    }

    /// A failure that only an edit can cure, such as an invalid spec. The key waits for something that it read to
    /// change.
    pub fn stalled(message: impl fmt::Display) -> Self {
        Self { stalled: true, ..Self::retry(message) }
    }

    /// Why a call to the cluster failed, if that is what this is.
    pub fn reason(&self) -> Option<Reason> {
        self.reason
    }

    /// The API server's HTTP status, if it was the one that refused.
    pub fn code(&self) -> Option<u16> {
        self.answer.as_ref().map(|(code, _)| *code)
    }

    /// The `details` of the API server's `Status`, such as the fields at fault; null if there are none.
    pub fn details(&self) -> serde_json::Value {
        self.answer.as_ref().and_then(|(_, details)| serde_json::from_str(details).ok()).unwrap_or_default()
    }

    pub fn is_stalled(&self) -> bool {
        self.stalled
    }

    pub(crate) fn from_host(error: cluster::Error) -> Self {
        Self {
            message: error.message,
            reason: Some(error.reason),
            answer: (error.code != 0).then_some((error.code, error.details)),
            stalled: false,
        }
    }
}

impl<E: std::error::Error> From<E> for Error {
    fn from(error: E) -> Self {
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        Self::retry(causes.map(ToString::to_string).collect::<Vec<_>>().join(": "))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

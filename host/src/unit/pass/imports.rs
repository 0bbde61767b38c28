//! The one entrance for a module's calls.

use std::time::Duration;

use bytes::Bytes;
use oarlock_core::call::{CallError, Deletion, NoOptions, Reason, Target, options};
use oarlock_core::grants::Verb;
use oarlock_core::kind::Kind;
use oarlock_core::write::Operation;
use tracing::Level;

use super::Pass;
use crate::outbound::HttpError;
use crate::wasm::Imports;

/// Bounds what the host remembers for one reconcile.
const MOST_CALLS: u32 = 50_000;

impl Pass {
    fn count_call(&self) -> Result<(), CallError> {
        let mut notes = self.notes.lock();
        notes.calls = notes.calls.saturating_add(1);
        if notes.calls > MOST_CALLS {
            return Err(Reason::Invalid.error(format!("one reconcile may make at most {MOST_CALLS} calls")));
        }
        Ok(())
    }

    async fn call<T>(&self, call: impl Future<Output = Result<T, CallError>>) -> Result<T, CallError> {
        self.count_call()?;
        let result = call.await;
        let conflict = &mut self.notes.lock().conflict;
        *conflict = match &result {
            Err(error) if error.reason == Reason::Conflict => Some((error.message.clone(), true)),
            _ => conflict.take().map(|(message, _)| (message, false)),
        };
        result
    }
}

#[async_trait::async_trait]
impl Imports for Pass {
    async fn get(&self, target: Target, json: &str) -> Result<Option<String>, CallError> {
        self.call(self.get_object(&target, &options(json)?)).await
    }

    async fn list(&self, kind: Kind, json: &str) -> Result<Vec<String>, CallError> {
        self.call(self.list_objects(&kind, &options(json)?)).await
    }

    async fn write(&self, operation: Operation, target: Target, body: &str, json: &str) -> Result<String, CallError> {
        self.call(self.write_object(operation, &target, body, &options(json)?)).await
    }

    async fn delete(&self, target: Target, json: &str) -> Result<Deletion, CallError> {
        self.call(self.delete_object(&self.subject(&target, Verb::Delete, "")?, &options(json)?)).await
    }

    fn keep_child(&self, target: Target, json: &str) -> Result<(), CallError> {
        options::<NoOptions>(json)?;
        self.count_call()?;
        let subject = self.subject(&target, Verb::Get, "")?;
        self.watch_object(&subject);
        self.keep(&subject)
    }

    async fn http(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>, HttpError> {
        self.count_call().map_err(|error| HttpError::Failed(error.message))?;
        self.send_http(request).await
    }

    fn recall(&self, key: &str) -> Option<Vec<u8>> {
        self.stash_get(key)
    }

    fn stash(&self, key: &str, value: &[u8], lifetime: Duration, json: &str) -> Result<(), CallError> {
        self.count_call()?;
        options::<NoOptions>(json)?;
        self.stash_set(key, value, lifetime)
    }

    fn unstash(&self, key: &str) {
        self.job.core.stash.lock().delete(key);
    }

    fn log(&self, level: Level, message: &str) {
        self.log_line(level, message);
    }

    fn event(&self, is_warning: bool, reason: &str, note: &str, regarding: Option<Target>, json: &str) {
        match options::<NoOptions>(json) {
            Ok(_) => self.record_event(is_warning, reason, note, regarding.as_ref()),
            Err(error) => self.log_line(Level::WARN, &format!("an Event was dropped: {error}")),
        }
    }
}

//! What a module may call, translated from the generated bindings.

use std::time::Duration;

use bytes::Bytes;
use oarlock_core::call::{CallError, Deletion, Reason, Target};
use oarlock_core::kind::Kind;
use oarlock_core::text::{printable, shorten};
use oarlock_core::write::Operation;
use tracing::Level;

use super::bindings::oarlock::reconcile::{cluster, report, stash};
use super::sandbox::Sandbox;
use crate::outbound::HttpError;

/// The host's side of `wit/reconcile.wit`. Bodies and options are JSON that nobody has checked yet.
#[async_trait::async_trait]
pub trait Imports: Send + Sync {
    async fn get(&self, target: Target, options: &str) -> Result<Option<String>, CallError>;
    async fn list(&self, kind: Kind, options: &str) -> Result<Vec<String>, CallError>;
    async fn write(&self, operation: Operation, target: Target, body: &str, options: &str)
    -> Result<String, CallError>;
    async fn delete(&self, target: Target, options: &str) -> Result<Deletion, CallError>;
    fn keep_child(&self, target: Target, options: &str) -> Result<(), CallError>;
    async fn http(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>, HttpError>;
    fn recall(&self, key: &str) -> Option<Vec<u8>>;
    fn stash(&self, key: &str, value: &[u8], lifetime: Duration, options: &str) -> Result<(), CallError>;
    fn unstash(&self, key: &str);
    fn log(&self, level: Level, message: &str);
    fn event(&self, is_warning: bool, reason: &str, note: &str, regarding: Option<Target>, options: &str);
}

/// The imports during `describe`.
pub struct NoCluster;

fn no_cluster<T>() -> Result<T, CallError> {
    Err(Reason::Forbidden.error("describe can make no calls"))
}

#[async_trait::async_trait]
impl Imports for NoCluster {
    async fn get(&self, _: Target, _: &str) -> Result<Option<String>, CallError> {
        no_cluster()
    }

    async fn list(&self, _: Kind, _: &str) -> Result<Vec<String>, CallError> {
        no_cluster()
    }

    async fn write(&self, _: Operation, _: Target, _: &str, _: &str) -> Result<String, CallError> {
        no_cluster()
    }

    async fn delete(&self, _: Target, _: &str) -> Result<Deletion, CallError> {
        no_cluster()
    }

    fn keep_child(&self, _: Target, _: &str) -> Result<(), CallError> {
        no_cluster()
    }

    async fn http(&self, _: http::Request<Bytes>) -> Result<http::Response<Bytes>, HttpError> {
        Err(HttpError::Denied("describe has no network".into()))
    }

    fn recall(&self, _: &str) -> Option<Vec<u8>> {
        None
    }

    fn stash(&self, _: &str, _: &[u8], _: Duration, _: &str) -> Result<(), CallError> {
        no_cluster()
    }

    fn unstash(&self, _: &str) {}

    fn log(&self, _: Level, message: &str) {
        tracing::debug!(target: "plugin", "describe: {}", printable(&shorten(message, 1024)));
    }

    fn event(&self, _: bool, _: &str, _: &str, _: Option<Target>, _: &str) {}
}

impl From<cluster::Kind> for Kind {
    fn from(cluster::Kind { api_version, kind }: cluster::Kind) -> Self {
        Self { api_version, kind }
    }
}

impl From<cluster::Target> for Target {
    fn from(cluster::Target { kind, namespace, name }: cluster::Target) -> Self {
        Self { kind: kind.into(), namespace, name }
    }
}

impl From<CallError> for cluster::Error {
    fn from(CallError { reason, code, message, details }: CallError) -> Self {
        let reason = match reason {
            Reason::NotFound => cluster::Reason::NotFound,
            Reason::AlreadyExists => cluster::Reason::AlreadyExists,
            Reason::Conflict => cluster::Reason::Conflict,
            Reason::FieldConflict => cluster::Reason::FieldConflict,
            Reason::NotOwned => cluster::Reason::NotOwned,
            Reason::Forbidden => cluster::Reason::Forbidden,
            Reason::Invalid => cluster::Reason::Invalid,
            Reason::NotServed => cluster::Reason::NotServed,
            Reason::Unavailable => cluster::Reason::Unavailable,
            Reason::Other => cluster::Reason::Other,
        };
        Self { reason, code, message, details: details.map_or("null".into(), Into::into) }
    }
}

type Reply<T> = Result<T, cluster::Error>;

impl cluster::Host for Sandbox {
    async fn get(&mut self, target: cluster::Target, options: String) -> Reply<Option<String>> {
        Ok(self.imports.get(target.into(), &options).await?)
    }

    async fn list(&mut self, kind: cluster::Kind, options: String) -> Reply<Vec<String>> {
        Ok(self.imports.list(kind.into(), &options).await?)
    }

    async fn create(&mut self, target: cluster::Target, body: String, options: String) -> Reply<String> {
        Ok(self.imports.write(Operation::Create, target.into(), &body, &options).await?)
    }

    async fn update(&mut self, target: cluster::Target, body: String, options: String) -> Reply<String> {
        Ok(self.imports.write(Operation::Update, target.into(), &body, &options).await?)
    }

    async fn apply(&mut self, target: cluster::Target, body: String, options: String) -> Reply<String> {
        Ok(self.imports.write(Operation::Apply { force: true }, target.into(), &body, &options).await?)
    }

    async fn patch(
        &mut self,
        target: cluster::Target,
        how: cluster::PatchType,
        body: String,
        options: String,
    ) -> Reply<String> {
        let operation = match how {
            cluster::PatchType::Merge => Operation::MergePatch,
            cluster::PatchType::Strategic => Operation::StrategicPatch,
            cluster::PatchType::Json => Operation::JsonPatch,
        };
        Ok(self.imports.write(operation, target.into(), &body, &options).await?)
    }

    async fn delete(&mut self, target: cluster::Target, options: String) -> Reply<cluster::Deletion> {
        Ok(match self.imports.delete(target.into(), &options).await? {
            Deletion::Gone => cluster::Deletion::Gone,
            Deletion::Terminating => cluster::Deletion::Terminating,
        })
    }

    async fn keep_child(&mut self, target: cluster::Target, options: String) -> Reply<()> {
        Ok(self.imports.keep_child(target.into(), &options)?)
    }
}

impl stash::Host for Sandbox {
    async fn get(&mut self, key: String) -> Option<Vec<u8>> {
        self.imports.recall(&key)
    }

    async fn set(&mut self, key: String, value: Vec<u8>, lifetime: u64, options: String) -> Reply<()> {
        Ok(self.imports.stash(&key, &value, Duration::from_millis(lifetime), &options)?)
    }

    async fn delete(&mut self, key: String) {
        self.imports.unstash(&key);
    }
}

impl report::Host for Sandbox {
    async fn log(&mut self, level: report::Level, message: String) {
        let level = match level {
            report::Level::Trace => Level::TRACE,
            report::Level::Debug => Level::DEBUG,
            report::Level::Info => Level::INFO,
            report::Level::Warn => Level::WARN,
            report::Level::Error => Level::ERROR,
        };
        self.imports.log(level, &message);
    }

    async fn event(
        &mut self,
        severity: report::Severity,
        reason: String,
        note: String,
        regarding: Option<cluster::Target>,
        options: String,
    ) {
        self.imports.event(severity == report::Severity::Warning, &reason, &note, regarding.map(Into::into), &options);
    }
}

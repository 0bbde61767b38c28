//! What a module may call, translated from the generated bindings.

use oarlock_core::base::text::{printable, shorten};
use oarlock_core::call::Target;
use oarlock_core::call::exchange::{Answer, Call, Level, Output, Response, WriteMethod};
use oarlock_core::call::payload::{Blob, Json};
use oarlock_core::debug::recording::{Clock, Random};
use oarlock_core::object::error::{CallError, Reason};
use oarlock_core::object::kind::Kind;
use oarlock_core::write::deletion::Deletion;

use super::bindings::oarlock::reconcile::{cluster, discovery, metrics, network, pods, report, stash};
use super::sandbox::Sandbox;

/// The host's side of `wit/reconcile.wit`.
#[async_trait::async_trait]
pub trait Imports: Send + Sync {
    async fn answer(&self, call: Call) -> Answer;

    /// What the module reads from a clock that shows `nanos`.
    fn clock(&self, _: Clock, nanos: u64) -> u64 {
        nanos
    }

    /// May replace random bytes before the module gets them.
    fn random(&self, _: Random, _: &mut [u8]) {}
}

/// The imports during `describe` and `prepare`.
pub struct NoCluster;

#[async_trait::async_trait]
impl Imports for NoCluster {
    async fn answer(&self, call: Call) -> Answer {
        if let Call::Log { message, .. } = call {
            tracing::debug!(target: "plugin", "describe: {}", printable(&shorten(&message, 1024)));
        }
        Answer::Error(Reason::Forbidden.error("describe can make no calls"))
    }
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

impl Sandbox {
    // `&mut`, because a sandbox can't be shared between threads.
    async fn write(
        &mut self,
        how: WriteMethod,
        target: cluster::Target,
        body: String,
        options: String,
    ) -> Reply<String> {
        let call = Call::Write { how, target: target.into(), body: Json(body), options: Json(options) };
        Ok(self.imports.answer(call).await.object()?)
    }
}

impl cluster::Host for Sandbox {
    async fn get(&mut self, target: cluster::Target, options: String) -> Reply<Option<String>> {
        Ok(self.imports.answer(Call::Get { target: target.into(), options: Json(options) }).await.found()?)
    }

    async fn list(&mut self, kind: cluster::Kind, options: String) -> Reply<Vec<String>> {
        Ok(self.imports.answer(Call::List { kind: kind.into(), options: Json(options) }).await.objects()?)
    }

    async fn create(&mut self, target: cluster::Target, body: String, options: String) -> Reply<String> {
        self.write(WriteMethod::Create, target, body, options).await
    }

    async fn update(&mut self, target: cluster::Target, body: String, options: String) -> Reply<String> {
        self.write(WriteMethod::Update, target, body, options).await
    }

    async fn apply(&mut self, target: cluster::Target, body: String, options: String) -> Reply<String> {
        self.write(WriteMethod::Apply, target, body, options).await
    }

    async fn patch(
        &mut self,
        target: cluster::Target,
        how: cluster::PatchType,
        body: String,
        options: String,
    ) -> Reply<String> {
        let how = match how {
            cluster::PatchType::Merge => WriteMethod::MergePatch,
            cluster::PatchType::Strategic => WriteMethod::StrategicPatch,
            cluster::PatchType::Json => WriteMethod::JsonPatch,
        };
        self.write(how, target, body, options).await
    }

    async fn delete(&mut self, target: cluster::Target, options: String) -> Reply<cluster::Deletion> {
        Ok(
            match self
                .imports
                .answer(Call::Delete { target: target.into(), options: Json(options) })
                .await
                .deletion()?
            {
                Deletion::Gone => cluster::Deletion::Gone,
                Deletion::Terminating => cluster::Deletion::Terminating,
            },
        )
    }

    async fn keep_child(&mut self, target: cluster::Target, options: String) -> Reply<()> {
        Ok(self.imports.answer(Call::KeepChild { target: target.into(), options: Json(options) }).await.done()?)
    }

    async fn free_child(&mut self, target: cluster::Target, options: String) -> Reply<()> {
        Ok(self.imports.answer(Call::FreeChild { target: target.into(), options: Json(options) }).await.done()?)
    }

    async fn on_done(&mut self, options: String) -> Reply<()> {
        Ok(self.imports.answer(Call::OnDone { options: Json(options) }).await.done()?)
    }
}

impl discovery::Host for Sandbox {
    async fn discover(&mut self, kind: cluster::Kind) -> Reply<String> {
        Ok(self.imports.answer(Call::Discover { kind: kind.into() }).await.object()?)
    }
}

impl network::Host for Sandbox {
    async fn send_http(
        &mut self,
        method: String,
        url: String,
        headers: Vec<(String, Vec<u8>)>,
        body: Vec<u8>,
        options: String,
    ) -> Reply<network::Response> {
        let headers = headers.into_iter().map(|(name, value)| (name, Blob(value))).collect();
        let call = Call::Http { method, url, headers, body: Blob(body), options: Some(Json(options)) };
        let Response { status, headers, body } = self.imports.answer(call).await.response()?;
        let headers = headers.into_iter().map(|(name, value)| (name, value.0)).collect();
        Ok(network::Response { status, headers, body: body.0 })
    }
}

impl pods::Host for Sandbox {
    async fn exec(
        &mut self,
        pod: cluster::Target,
        command: Vec<String>,
        stdin: Vec<u8>,
        options: String,
    ) -> Reply<pods::Output> {
        let call = Call::Exec { target: pod.into(), command, stdin: Blob(stdin), options: Json(options) };
        let Output { exit_code, stdout, stderr } = self.imports.answer(call).await.output()?;
        Ok(pods::Output { exit_code, stdout: stdout.0, stderr: stderr.0 })
    }

    async fn log(&mut self, pod: cluster::Target, options: String) -> Reply<Vec<u8>> {
        Ok(self.imports.answer(Call::PodLog { target: pod.into(), options: Json(options) }).await.bytes()?)
    }
}

impl metrics::Host for Sandbox {
    async fn add_sample(
        &mut self,
        metric: String,
        value: f64,
        labels: Vec<(String, String)>,
        options: String,
    ) -> Reply<()> {
        let call = Call::Sample { metric, value: value.to_string(), labels, options: Json(options) };
        Ok(self.imports.answer(call).await.done()?)
    }
}

impl stash::Host for Sandbox {
    async fn get(&mut self, key: String) -> Option<Vec<u8>> {
        self.imports.answer(Call::StashGet { key }).await.stashed()
    }

    async fn set(&mut self, key: String, value: Vec<u8>, lifetime_ms: u64, options: String) -> Reply<()> {
        let call = Call::StashSet { key, value: Blob(value), lifetime_ms, options: Json(options) };
        Ok(self.imports.answer(call).await.done()?)
    }

    async fn delete(&mut self, key: String) {
        self.imports.answer(Call::StashDelete { key }).await;
    }
}

impl report::Host for Sandbox {
    async fn log(&mut self, level: report::Level, message: String) {
        let level = match level {
            report::Level::Trace => Level::Trace,
            report::Level::Debug => Level::Debug,
            report::Level::Info => Level::Info,
            report::Level::Warn => Level::Warn,
            report::Level::Error => Level::Error,
        };
        self.imports.answer(Call::Log { level, message }).await;
    }

    async fn event(
        &mut self,
        severity: report::Severity,
        reason: String,
        note: String,
        regarding: Option<cluster::Target>,
        options: String,
    ) {
        let (warning, regarding) = (severity == report::Severity::Warning, regarding.map(Into::into));
        self.imports.answer(Call::Event { warning, reason, note, regarding, options: Json(options) }).await;
    }
}

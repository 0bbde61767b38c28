//! The single entry point for a module's calls.

use std::mem::take;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use super::Backend;
use super::children::Children;
use super::conflicts::Conflicts;
use super::context::Context;
use super::delete::Deleter;
use super::http::Http;
use super::metrics::Metrics;
use super::permit::Authorizer;
use super::pods::Pods;
use super::read::Reader;
use super::report::Reporter;
use super::stash::{stash_get, stash_set};
use super::tcp::Tcp;
use super::wanted::WantedChildren;
use super::write::Writer;
use crate::call::exchange::{Answer, Call, Level};
use crate::call::payload::Blob;
use crate::call::{DoneOptions, HttpOptions, NoOptions, Target, options};
use crate::object::Id;
use crate::object::error::{CallError, Reason};
use crate::plugin::grants::Verb;
use crate::reconcile::trace::{Action, Step, StepResult};

/// Bounds what the host remembers for one reconcile.
const MAX_CALLS: u32 = 50_000;

/// How many calls the module has made.
#[derive(Default)]
pub(super) struct CallCount(AtomicU32);

impl CallCount {
    pub fn add(&self) -> Result<(), CallError> {
        let add = |count: u32| (count < MAX_CALLS).then_some(count + 1);
        let counted = self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add);
        counted
            .map(drop)
            .map_err(|_| Reason::Invalid.error(format!("one reconcile may make at most {MAX_CALLS} calls")))
    }
}

/// Passes each call to the step that carries it out.
pub(super) struct Dispatcher<'a, B> {
    pub cx: &'a Context<B>,
    pub auth: Authorizer<'a, B>,
    pub reader: Reader<'a, B>,
    pub writer: Writer<'a, B>,
    pub deleter: Deleter<'a, B>,
    pub children: Children<'a, B>,
    pub http: Http<'a, B>,
    pub tcp: Tcp<'a, B>,
    pub pods: Pods<'a, B>,
    pub metrics: Metrics<'a, B>,
    pub wanted: &'a WantedChildren,
    pub conflicts: &'a Conflicts,
    pub calls: &'a CallCount,
}

impl<B: Backend> Dispatcher<'_, B> {
    pub async fn answer(&self, mut call: Call) -> Answer {
        let secret_use = call.secret_use();
        let note_secrets = |answer: &Answer| {
            if secret_use.is_some_and(|secret_use| secret_use.given(answer).is_some()) {
                self.cx.secrets.set_confidential();
            }
        };
        note_secrets(&Answer::Nothing);
        let result = self.dispatch(&mut call).await;
        let reason = result.as_ref().err().map(|error| error.reason);
        if let Some(step) = reason.and_then(|reason| self.failed_step(&call, reason)) {
            self.cx.note(step);
        }
        self.conflicts.note_call(&call, reason);
        let answer = result.unwrap_or_else(Answer::Error);
        note_secrets(&answer);
        answer
    }

    /// The step of a call that failed, perhaps before its names were checked.
    fn failed_step(&self, call: &Call, reason: Reason) -> Option<Step> {
        let step =
            |action, kind, id| Some(Step::new(action, kind, &id, &call.subresource(), StepResult::Failed(reason)));
        let (action, Target { kind, namespace, name }) = match call {
            Call::Get { target, .. } | Call::PodLog { target, .. } => (Action::Get, target),
            Call::Exec { target, .. } => (Action::Create, target),
            Call::Write { how, target, .. } => (how.operation().into(), target),
            Call::Delete { target, .. } => (Action::Delete, target),
            Call::List { kind, .. } => return step(Action::List, kind, Id::default()),
            Call::Discover { .. }
            | Call::KeepChild { .. }
            | Call::FreeChild { .. }
            | Call::OnDone { .. }
            | Call::Http { .. }
            | Call::Resolve { .. }
            | Call::Connect { .. }
            | Call::Send { .. }
            | Call::Receive { .. }
            | Call::Close { .. }
            | Call::Sample { .. }
            | Call::StashGet { .. }
            | Call::StashSet { .. }
            | Call::StashDelete { .. }
            | Call::Log { .. }
            | Call::Event { .. } => return None,
        };
        let usage = self.cx.backend.unit_spec().kinds.iter().find(|usage| usage.is(kind));
        let is_global = usage.is_some_and(|usage| self.cx.backend.resource(usage).is_ok_and(|it| !it.namespaced));
        let namespace = if is_global { "" } else { namespace.as_deref().unwrap_or(&self.cx.key.id.namespace) };
        step(action, kind, Id::new(namespace, name))
    }

    /// Passes a call to the step that answers it. It takes the payload out of a call that sends one outside.
    async fn dispatch(&self, call: &mut Call) -> Result<Answer, CallError> {
        let is_report = matches!(call, Call::Log { .. } | Call::Event { .. });
        let is_on_connection = matches!(call, Call::Send { .. } | Call::Receive { .. } | Call::Close { .. });
        if !(is_report || is_on_connection || matches!(call, Call::StashGet { .. } | Call::StashDelete { .. })) {
            self.calls.add()?;
        }
        Ok(match call {
            Call::Get { target, options: json } => self.reader.get_object(target, &options(&json.0)?).await?.into(),
            Call::List { kind, options: json } => self.reader.list_objects(kind, &options(&json.0)?).await?.into(),
            Call::Discover { kind } => Some(self.reader.discover(kind)?).into(),
            Call::Write { how, target, body, options: json } => {
                Some(self.writer.write_object(how.operation(), target, &body.0, &options(&json.0)?).await?).into()
            }
            Call::Delete { target, options: json } => {
                let subject = self.auth.subject(target, Verb::Delete, "")?;
                if !self.cx.is_primary(&subject) {
                    self.cx.watch_object(&subject);
                }
                let deleted = self.deleter.delete_object(&subject, &options(&json.0)?).await;
                Answer::Deleted(
                    deleted.inspect_err(|error| self.conflicts.note_refusal(self.cx, &subject, error))?.state,
                )
            }
            Call::KeepChild { target, options: json } => {
                options::<NoOptions>(&json.0)?;
                self.children.keep_child(&self.auth.subject(target, Verb::Get, "")?).await.map(|()| Answer::Nothing)?
            }
            Call::FreeChild { target, options: json } => {
                options::<NoOptions>(&json.0)?;
                self.children
                    .free_child(&self.auth.subject(target, Verb::Patch, "")?)
                    .await
                    .map(|()| Answer::Nothing)?
            }
            Call::OnDone { options: json } => {
                self.wanted.set_options(options::<DoneOptions>(&json.0)?);
                Answer::Nothing
            }
            Call::Http { method, url, headers, body, options: json } => {
                let options: HttpOptions = json.as_ref().map(|json| options(&json.0)).transpose()?.unwrap_or_default();
                let tls = self.http.tls(&options).await?;
                let sent = self.http.send_http(method, url, headers, take(&mut body.0), tls, options.timeout_ms);
                // These futures are large, and most calls are reads.
                Box::pin(sent).await.map_or_else(Answer::NoResponse, Answer::Response)
            }
            Call::Resolve { name } => self.tcp.resolve(name).map_or_else(Answer::NoResponse, Answer::Addresses),
            Call::Connect { address } => {
                self.tcp.connect(*address).await.map_or_else(Answer::NoResponse, Answer::Connected)
            }
            Call::Send { connection, bytes } => self
                .tcp
                .send(*connection, take(&mut bytes.0))
                .await
                .map_or_else(Answer::NoResponse, |()| Answer::Nothing),
            Call::Receive { connection } => {
                self.tcp.receive(*connection).await.map(Blob).map_or_else(Answer::NoResponse, Answer::Bytes)
            }
            Call::Close { connection, only_sending } => {
                self.tcp.close(*connection, *only_sending);
                Answer::Nothing
            }
            Call::Exec { target, command, stdin, options: json } => {
                Answer::Exited(Box::pin(self.pods.exec(target, command, take(&mut stdin.0), &options(&json.0)?)).await?)
            }
            Call::PodLog { target, options: json } => {
                Answer::Bytes(Blob(Box::pin(self.pods.log(target, &options(&json.0)?)).await?))
            }
            Call::Sample { metric, value, labels, options: json } => {
                options::<NoOptions>(&json.0)?;
                self.metrics.add_sample(metric, value, labels).map(|()| Answer::Nothing)?
            }
            Call::StashGet { key } => stash_get(self.cx, key).map(Blob).map_or(Answer::Nothing, Answer::Stashed),
            Call::StashSet { key, value, lifetime_ms, options: json } => {
                options::<NoOptions>(&json.0)?;
                stash_set(self.cx, key, &value.0, Duration::from_millis(*lifetime_ms)).map(|()| Answer::Nothing)?
            }
            Call::StashDelete { key } => {
                self.cx.backend.with_stash(|stash| stash.delete(key));
                Answer::Nothing
            }
            Call::Log { level, message } => {
                Reporter(self.cx).log_line(*level, message);
                Answer::Nothing
            }
            Call::Event { warning, reason, note, regarding, options: json } => {
                match options::<NoOptions>(&json.0) {
                    Ok(_) => Reporter(self.cx).record_event(*warning, reason, note, regarding.as_ref()),
                    Err(error) => Reporter(self.cx).log_line(Level::Warn, &format!("an Event was dropped: {error}")),
                }
                Answer::Nothing
            }
        })
    }
}

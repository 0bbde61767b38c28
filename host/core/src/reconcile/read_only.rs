//! Answers the calls of a webhook or an event handler, which may log and at most read the caches.

use serde_json::Value;

use super::ReadBackend;
use super::calls::CallCount;
use super::conflicts::Conflicts;
use super::context::Context;
use super::permit::{Authorizer, Narrowing};
use super::read::Reader;
use super::report::Reporter;
use crate::call::exchange::{Answer, Call};
use crate::call::options;
use crate::object::Id;
use crate::object::error::{CallError, Reason};
use crate::plugin::webhook::WebhookType;

/// Like [`Pass`](super::Pass), for one call of a webhook or of `map-events`. Its reads pass the same checks as a reconcile's.
pub struct ReadOnlyPass<B> {
    cx: Context<B>,
    may_read: bool,
    narrowing: Narrowing,
    conflicts: Conflicts,
    calls: CallCount,
}

impl<B: ReadBackend> ReadOnlyPass<B> {
    /// A read that names no namespace looks in that of `id`.
    pub fn new(backend: B, r#type: WebhookType, id: Id) -> Self {
        Self::with(backend, r#type != WebhookType::Conversion, id)
    }

    /// For mapping events to keys.
    pub fn for_events(backend: B) -> Self {
        Self::with(backend, true, Id::default())
    }

    fn with(backend: B, may_read: bool, id: Id) -> Self {
        let (narrowing, conflicts, calls) = Default::default();
        Self { cx: Context::without_controller(backend, id), may_read, narrowing, conflicts, calls }
    }

    /// Call for each Secret that the module is given.
    pub fn learn_secret(&self, secret: &Value) {
        self.cx.secrets.learn(secret);
    }

    pub async fn answer(&self, call: Call) -> Answer {
        self.dispatch(call).await.unwrap_or_else(Answer::Error)
    }

    async fn dispatch(&self, call: Call) -> Result<Answer, CallError> {
        let Self { cx, narrowing, conflicts, .. } = self;
        if let Call::Log { level, message } = &call {
            Reporter(cx).log_line(*level, message);
            return Ok(Answer::Nothing);
        }
        self.calls.add()?;
        let reader = Reader { cx, auth: Authorizer { cx, narrowing }, conflicts };
        match call {
            _ if !self.may_read => Err(Reason::Forbidden.error("a conversion can make no calls")),
            Call::Get { target, options: json } => Ok(reader.get_object(&target, &options(&json.0)?).await?.into()),
            Call::List { kind, options: json } => Ok(reader.list_objects(&kind, &options(&json.0)?).await?.into()),
            Call::Discover { kind } => Ok(Some(reader.discover(&kind)?).into()),
            _ => Err(Reason::Forbidden
                .error(format!("a webhook or an event handler can only read from the caches, so it can't {call}"))),
        }
    }

    pub fn backend(&self) -> &B {
        &self.cx.backend
    }

    /// `text` without the values of the Secrets that the module has seen.
    pub fn redact(&self, text: &str) -> String {
        Reporter(&self.cx).redact(text)
    }
}

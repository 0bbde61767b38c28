//! One reconcile of one key: it owns the state, and lends each step the parts that it needs.

use super::calls::{CallCount, Dispatcher};
use super::children::Children;
use super::condition::FailureCondition;
use super::conflicts::Conflicts;
use super::context::Context;
use super::delete::Deleter;
use super::guard::Guard;
use super::http::Http;
use super::metrics::{Gauges, Metrics};
use super::permit::{Authorizer, Narrowing};
use super::pods::Pods;
use super::primary::Primary;
use super::prune::Pruner;
use super::read::Reader;
use super::remake::Remaker;
use super::report::Reporter;
use super::run::Runner;
use super::send::Sender;
use super::tcp::{Connections, Tcp};
use super::trace::Steps;
use super::traffic::Traffic;
use super::wanted::WantedChildren;
use super::write::Writer;
use super::write_log::WriteLog;
use super::{Backend, ReconcileResult};
use crate::call::Outcome;
use crate::call::exchange::{Answer, Call};
use crate::object::names::Key;
use crate::schedule::queue::Requeue;
use crate::schedule::scheduler::KeyState;

/// The module's calls arrive through [`Pass::answer`] while [`Pass::run`] waits for the module.
pub struct Pass<B> {
    cx: Context<B>,
    /// What the key's last reconcile left.
    state: KeyState,
    wanted: WantedChildren,
    log: WriteLog,
    conflicts: Conflicts,
    narrowing: Narrowing,
    traffic: Traffic,
    connections: Connections,
    gauges: Gauges,
    calls: CallCount,
}

impl<B: Backend> Pass<B> {
    /// None if the unit does not have the key's controller.
    pub fn new(backend: B, key: Key, state: KeyState) -> Option<Self> {
        let (wanted, log, narrowing, traffic, connections, gauges, calls) = Default::default();
        let conflicts = Conflicts::new(state.conflicts > 0);
        Some(Self {
            cx: Context::new(backend, key)?,
            state,
            wanted,
            log,
            conflicts,
            narrowing,
            traffic,
            connections,
            gauges,
            calls,
        })
    }

    /// `module` takes the request and the primary, and passes the module's calls to [`Pass::answer`].
    pub async fn run<M>(&self, module: impl FnOnce(String, Option<String>) -> M) -> ReconcileResult
    where
        M: Future<Output = Outcome>,
    {
        let Self { cx, state, wanted, log, conflicts, traffic, gauges, .. } = self;
        let primary = Primary { cx, auth: self.auth(), sender: self.sender() };
        let pruner =
            Pruner { cx, auth: self.auth(), children: self.children(), deleter: self.deleter(), wanted, state };
        let (auth, children, condition) =
            (self.auth(), self.children(), FailureCondition { cx, sender: self.sender() });
        let runner = Runner { cx, auth, primary, children, pruner, wanted, log, conflicts, condition, traffic, state };
        let result = runner.run(module).await;
        Metrics { cx, gauges }.finish(result.requeue == Requeue::Gone);
        result
    }

    /// Answers one of the module's calls.
    pub async fn answer(&self, call: Call) -> Answer {
        let Self { cx, wanted, conflicts, traffic, connections, gauges, calls, .. } = self;
        let reader = || Reader { cx, auth: self.auth(), conflicts };
        let dispatcher = Dispatcher {
            auth: self.auth(),
            reader: reader(),
            writer: self.writer(),
            deleter: self.deleter(),
            children: self.children(),
            http: Http { cx, reader: reader(), traffic },
            tcp: Tcp { cx, traffic, connections },
            pods: Pods { cx, auth: self.auth(), traffic },
            metrics: Metrics { cx, gauges },
            cx,
            wanted,
            conflicts,
            calls,
        };
        dispatcher.answer(call).await
    }

    pub fn backend(&self) -> &B {
        &self.cx.backend
    }

    /// Whether the module's outcome is a failure that counts as a conflict.
    pub fn is_conflict(&self, outcome: &Outcome) -> bool {
        matches!(outcome, Outcome::Retry { .. } | Outcome::Stalled { .. }) && self.conflicts.explains_failure()
    }

    /// Whether the primary is a Secret.
    pub fn is_for_secrets(&self) -> bool {
        self.cx.is_for_secrets()
    }

    /// `text` without the confidential values that the reconcile has handled. Redact first and shorten afterwards,
    /// because half a value would not be recognised.
    pub fn redact(&self, text: &str) -> String {
        Reporter(&self.cx).redact(text)
    }

    /// `text`, redacted, as one line for the log.
    pub fn line(&self, text: &str) -> String {
        Reporter(&self.cx).line(text)
    }

    /// The reconcile's reads and writes, redacted.
    pub fn take_steps(&self) -> Steps {
        Reporter(&self.cx).take_steps()
    }

    /// Records an Event on the primary, if there is one.
    pub fn event_on_primary(&self, is_warning: bool, reason: &str, note: &str) {
        Reporter(&self.cx).event_on_primary(is_warning, reason, note);
    }

    fn auth(&self) -> Authorizer<'_, B> {
        Authorizer { cx: &self.cx, narrowing: &self.narrowing }
    }

    fn sender(&self) -> Sender<'_, B> {
        Sender { cx: &self.cx, auth: self.auth(), log: &self.log }
    }

    fn deleter(&self) -> Deleter<'_, B> {
        Deleter { cx: &self.cx, sender: self.sender(), log: &self.log, conflicts: &self.conflicts }
    }

    fn children(&self) -> Children<'_, B> {
        Children { cx: &self.cx, auth: self.auth(), sender: self.sender(), wanted: &self.wanted }
    }

    fn writer(&self) -> Writer<'_, B> {
        let Self { cx, wanted, conflicts, .. } = self;
        let guard = Guard { cx, auth: self.auth() };
        let remaker = Remaker { cx, auth: self.auth(), deleter: self.deleter() };
        Writer {
            cx,
            auth: self.auth(),
            guard,
            remaker,
            sender: self.sender(),
            children: self.children(),
            wanted,
            conflicts,
        }
    }
}

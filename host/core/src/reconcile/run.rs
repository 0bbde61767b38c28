//! The order of one reconcile: choose the phase, prepare the primary, call the module, prune, and remove the finalizer.

use std::sync::Arc;
use std::time::Duration;

use super::children::Children;
use super::condition::FailureCondition;
use super::conflicts::Conflicts;
use super::context::Context;
use super::orphans::Orphans;
use super::permit::Authorizer;
use super::primary::Primary;
use super::prune::{PruneResult, Pruner};
use super::stamped::stamped_uid;
use super::traffic::Traffic;
use super::wanted::WantedChildren;
use super::write_log::WriteLog;
use super::{Attempt, ReconcileError, ReconcileResult, Success};
use super::{Backend, PruneSkipReason};
use crate::base::fingerprint::Fingerprint;
use crate::call::Outcome;
use crate::lifecycle::phase::{Phase, ReconcileRequest, Work};
use crate::plugin::access::Access;
use crate::plugin::grants::Verb;
use crate::schedule::queue::Requeue;
use crate::schedule::scheduler::KeyState;

/// Runs the module for one phase, with the host's own steps before and after.
pub(super) struct Runner<'a, B> {
    pub cx: &'a Context<B>,
    pub auth: Authorizer<'a, B>,
    pub primary: Primary<'a, B>,
    pub children: Children<'a, B>,
    pub pruner: Pruner<'a, B>,
    pub wanted: &'a WantedChildren,
    pub log: &'a WriteLog,
    pub conflicts: &'a Conflicts,
    pub condition: FailureCondition<'a, B>,
    pub traffic: &'a Traffic,
    pub state: &'a KeyState,
}

impl<B: Backend> Runner<'_, B> {
    pub async fn run<M>(&self, module: impl FnOnce(String, Option<String>) -> M) -> ReconcileResult
    where
        M: Future<Output = Outcome>,
    {
        if self.cx.bound().controller.maps_events() {
            return self.run_mapped(module).await;
        }
        if let Some(result) = self.read_primary() {
            return result;
        }
        self.primary.report_stale_finalizer();
        if let Some(earlier) =
            self.state.receipts.as_ref().filter(|it| it.are_valid(self.receipt_basis(), self.cx.backend.now()))
        {
            self.log.resume(earlier);
        }
        let primary = self.cx.primary();
        let uid = primary.as_ref().map(|primary| primary.uid.clone());
        let applied_uid = self
            .state
            .applied_uid
            .clone()
            .or_else(|| stamped_uid(&self.auth).filter(|_| self.state.let_go_at.is_none()));
        // In a deleted namespace the module could read nothing, so it is not called. The key's children elsewhere are
        // still pruned.
        let applied_uid = applied_uid.filter(|_| !self.cx.backend.access().is_deleted(&self.cx.key.id.namespace));
        let work = Work::of(self.cx.bound(), primary.as_deref(), applied_uid.as_deref());

        let records = self.orphans().records();
        let (phase, result) = match work {
            Work::Wait => {
                // The finalizer is gone, so `finalize` has already run.
                let applied_uid = applied_uid.or(uid).filter(|_| !self.cx.bound().controller.finalizer);
                let owner_record = self.state.owner_record.clone();
                let state = KeyState { owner_record, ..self.next_state(applied_uid, true) };
                return ReconcileResult { requeue: Requeue::Done, state, attempt: None };
            }
            Work::Nothing => (Phase::LetGo, self.prune_only().await),
            Work::Run(phase) => (phase, self.run_phase(phase, uid.as_deref().or(applied_uid.as_deref()), module).await),
            Work::LetGoOfPredecessor => {
                let again = self.call(Phase::LetGo, applied_uid.as_deref(), None, module).await;
                (Phase::LetGo, again.map(|again| (again.map_or(Success::Done, Success::Again), PruneResult::default())))
            }
        };
        let mut pruned = result.as_ref().map(|(_, pruned)| *pruned).unwrap_or_default();
        let mut result = result.map(|(finish, _)| finish);
        if matches!(work, Work::Run(_)) {
            result = self.show_in_condition(phase, result).await;
        }

        let is_done = matches!(result, Ok(Success::Done | Success::Resync(_)));
        let has_successor = is_done && work == Work::LetGoOfPredecessor;
        if has_successor {
            self.cx.backend.requeue();
        }
        let mut state = self.next_state(work.applied_uid_after(is_done, uid, applied_uid), result.is_ok());
        state.owner_record = self.orphans().update(records, self.state.owner_record.as_deref()).await.map(Box::new);
        if let Some(receipts) = state.receipts.as_ref().filter(|_| phase == Phase::Apply && is_done) {
            pruned.wait(Some(receipts.until.saturating_sub(self.cx.backend.now())));
        }
        let requeue = requeue_for(&result, phase == Phase::Apply || has_successor, pruned);
        if requeue != Requeue::Conflict && self.conflicts.has_unwatched() {
            self.cx.backend.requeue();
        }
        state.has_skipped_pruning = pruned.has_skipped_pruning;
        if phase != Phase::Apply && !has_successor {
            state.let_go_at = self.state.let_go_at.or(is_done.then(|| self.cx.backend.now()));
        }
        let calls_module = work != Work::Nothing && result != Ok(Success::Deferred);
        let had_work = calls_module || result != Ok(Success::Done) || !state.sent.is_empty();
        ReconcileResult {
            requeue,
            state,
            attempt: had_work.then_some(Attempt { phase, calls_module, has_successor, result }),
        }
    }

    /// Runs a key that the module itself has named. The host does nothing before or after.
    async fn run_mapped<M>(&self, module: impl FnOnce(String, Option<String>) -> M) -> ReconcileResult
    where
        M: Future<Output = Outcome>,
    {
        let (id, usage) = (&self.cx.key.id, self.cx.backend.unit_spec().primary_use(self.cx.bound()));
        if let Some(usage) =
            usage.filter(|usage| self.cx.granted(|access| access.allows(usage.need(Verb::Get, ""), id)))
        {
            self.cx.saw(&usage.kind(), id, self.cx.backend.cached(usage, id));
        }
        if self.cx.primary().is_some_and(|primary| !self.cx.bound().takes(&primary)) {
            return ReconcileResult::gone();
        }
        let uid = self.cx.primary().map(|primary| primary.uid.clone());
        let ended = self.call(Phase::Apply, uid.as_deref(), None, module).await;
        let result = ended.map(|delay| delay.map_or(Success::Done, Success::Again));
        ReconcileResult {
            requeue: requeue_for(&result, self.cx.primary().is_some(), PruneResult::default()),
            state: self.next_state(None, result.is_ok()),
            attempt: Some(Attempt { phase: Phase::Apply, calls_module: true, has_successor: false, result }),
        }
    }

    /// If the condition can't be written, the key runs again.
    async fn show_in_condition(
        &self,
        phase: Phase,
        result: Result<Success, ReconcileError>,
    ) -> Result<Success, ReconcileError> {
        if matches!(result, Ok(Success::Deferred) | Err(ReconcileError::Conflict(_))) {
            return result;
        }
        match (self.condition.update(phase, result.as_ref().err()).await, result) {
            (Err(error), Ok(_)) => Err(error.into()),
            (Err(error), Err(ReconcileError::Stalled(message) | ReconcileError::Retry(message))) => {
                Err(ReconcileError::Retry(format!("{message} (and the condition can't be set: {error})")))
            }
            (_, result) => result,
        }
    }

    /// Returns how the run ends if the key can't run: its kind or namespace has been taken away.
    fn read_primary(&self) -> Option<ReconcileResult> {
        let id = &self.cx.key.id;
        let Some(usage) = self.cx.backend.unit_spec().primary_use(self.cx.bound()) else {
            return (!id.name.is_empty()).then(ReconcileResult::gone);
        };
        if self.cx.backend.access().is_deleted(&id.namespace) {
            return None;
        }
        let covers =
            |access: &Access| access.has_primaries_in(&id.namespace) && access.allows(usage.need(Verb::Get, ""), id);
        if id.name.is_empty() || !covers(self.cx.backend.access()) {
            return Some(ReconcileResult::gone());
        }
        // Read the primary before checking access. If access were lost in between, the primary would look deleted, and
        // its children would be pruned.
        let primary = self.cx.backend.cached(usage, id);
        if !self.cx.granted(covers) || self.cx.backend.resource(usage).is_err() {
            // Access may come back, and then every key runs again. Until then, the key keeps its state.
            return Some(ReconcileResult { requeue: Requeue::Done, state: self.state.clone(), attempt: None });
        }
        self.cx.set_initial_primary(primary.clone());
        self.cx.saw(&usage.kind(), id, primary);
        None
    }

    async fn run_phase<M>(
        &self,
        phase: Phase,
        uid: Option<&str>,
        module: impl FnOnce(String, Option<String>) -> M,
    ) -> Result<(Success, PruneResult), ReconcileError>
    where
        M: Future<Output = Outcome>,
    {
        if phase == Phase::LetGo && self.pruner.must_defer_let_go() {
            return Ok((Success::Deferred, PruneResult { is_waiting: true, ..PruneResult::default() }));
        }
        self.primary.prepare_primary(phase).await?;
        if phase == Phase::Apply {
            // Otherwise a primary would take over, or prune, the orphans of an earlier one of its name.
            self.orphans().free().await?;
            self.children.relink_restored().await?;
        }
        let object = self.cx.primary().map(|primary| primary.json().to_owned());
        let ended = self.call(phase, uid, object, module).await;
        let is_reported = matches!(ended, Err(ReconcileError::Retry(_) | ReconcileError::Stalled(_)));
        if is_reported && phase == Phase::Apply && self.wanted.options().prune_on_failure == Some(true) {
            self.pruner.prune(phase).await?;
        }
        if let Some(delay) = ended? {
            let is_empty = self.wanted.is_empty();
            let pruned =
                if is_empty { PruneResult::default() } else { self.pruner.skip_pruning(PruneSkipReason::Unfinished) };
            return Ok((Success::Again(delay), pruned));
        }
        if phase != Phase::Apply {
            self.orphans().free().await?;
        }
        let pruned = self.pruner.prune(phase).await?;
        // The finalizer goes last, so that a crash before then loses nothing.
        self.primary.release_primary(phase).await?;
        let resync = self.wanted.options().resync_after_ms.filter(|_| phase == Phase::Apply);
        Ok((resync.map_or(Success::Done, |millis| Success::Resync(Duration::from_millis(millis))), pruned))
    }

    /// Prunes the children of a key for which the module need not be called.
    async fn prune_only(&self) -> Result<(Success, PruneResult), ReconcileError> {
        self.orphans().free().await?;
        Ok((Success::Done, self.pruner.prune(Phase::LetGo).await?))
    }

    fn orphans(&self) -> Orphans<'_, B> {
        Orphans { cx: self.cx, auth: &self.auth, children: &self.children }
    }

    /// Returns the delay after which the module wants to go on, if it is not done.
    async fn call<M>(
        &self,
        phase: Phase,
        uid: Option<&str>,
        object: Option<String>,
        module: impl FnOnce(String, Option<String>) -> M,
    ) -> Result<Option<Duration>, ReconcileError>
    where
        M: Future<Output = Outcome>,
    {
        let unit_spec = self.cx.backend.unit_spec();
        self.wanted.set_phase(phase);
        self.traffic.start(self.cx.backend.now() + unit_spec.limits.timeout, unit_spec.limits.memory);
        match module(ReconcileRequest::text(unit_spec, &self.cx.key, uid, phase), object).await {
            Outcome::Done => Ok(None),
            Outcome::Again { after_ms } => Ok(Some(Duration::from_millis(after_ms))),
            Outcome::Stalled { message } if self.cx.bound().controller.maps_events() => {
                Err(ReconcileError::Stalled(message))
            }
            Outcome::Retry { message } | Outcome::Stalled { message } if self.conflicts.explains_failure() => {
                Err(ReconcileError::Conflict(message))
            }
            Outcome::Retry { message } => Err(ReconcileError::Retry(message)),
            Outcome::Stalled { message } => Err(ReconcileError::Stalled(message)),
            Outcome::Fault { message, backtrace } => Err(ReconcileError::Fault { message, backtrace }),
        }
    }

    /// Receipts are valid only while this stays the same.
    fn receipt_basis(&self) -> Fingerprint {
        let version = self.cx.backend.version();
        self.cx.primary().map_or_else(|| Fingerprint::of([version]), |primary| primary.spec_fingerprint().with(version))
    }

    fn next_state(&self, applied_uid: Option<Arc<str>>, succeeded: bool) -> KeyState {
        let receipts = self.log.take_receipts(succeeded, self.cx.backend.now(), || self.receipt_basis());
        let (sent, is_confidential) = (self.log.take_sent(), self.cx.secrets.is_confidential());
        KeyState { applied_uid, receipts, sent, is_confidential, ..KeyState::default() }
    }
}

fn requeue_for(result: &Result<Success, ReconcileError>, has_primary: bool, pruned: PruneResult) -> Requeue {
    let (delay, otherwise) = match result {
        Ok(Success::Again(delay)) => return Requeue::Again(*delay),
        Ok(Success::Resync(delay)) => (Some(*delay), Requeue::Done),
        Ok(_) if has_primary || pruned.is_waiting => (None, Requeue::Done),
        Ok(_) => (None, Requeue::Gone),
        Err(ReconcileError::Conflict(_)) => return Requeue::Conflict,
        Err(ReconcileError::Retry(_) | ReconcileError::Fault { .. }) => return Requeue::Retry,
        Err(ReconcileError::Stalled(_)) => (None, Requeue::Stalled),
    };
    [delay, pruned.again_after].into_iter().flatten().min().map_or(otherwise, Requeue::Again)
}

//! Runs a key's reconcile on the real module, and tells the queue, the history, the metrics and the log of it.

use std::fmt::Write as _;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures::FutureExt as _;
use oarlock_core::base::text::{abridge, line, printable};
use oarlock_core::call::exchange::{Answer, Call};
use oarlock_core::debug::history::Run;
use oarlock_core::lifecycle::phase::Phase;
use oarlock_core::object::names::UnitId;
use oarlock_core::reconcile::trace::{Action, StepResult};
use oarlock_core::reconcile::{Attempt, Backend, Pass, ReconcileError, ReconcileResult, Success};
use oarlock_core::rollout::{self, RunResult};
use oarlock_core::schedule::queue::Requeue;
use oarlock_core::schedule::scheduler::{Cause, KeyState};
use tracing::Instrument as _;

use super::job::Job;
use super::live::backend::LiveBackend;
use super::live::rollout::Trial;
use super::recorder::{Arguments, Recorder};
use crate::base::clock;
use crate::wasm::{Imports, Reservation};

/// Conflicts are reported after this many in a row. By then the likely cause is a wrong uid or version, not a race.
const ROUTINE_CONFLICTS: u32 = 10;
const LET_GO_DEFERRED: &str =
    "this version may not prune yet; `oarlock status` says whether it waits for a rollout or for `oarlock approve`";
const MAX_MESSAGE: usize = 500;
const MAX_FRAME: usize = 200;

#[async_trait::async_trait]
impl<B: Backend + Send + Sync> Imports for Pass<B> {
    async fn answer(&self, call: Call) -> Answer {
        Pass::answer(self, call).await
    }
}

/// Runs one key, and returns it to the scheduler. Its memory counts against the budget of `charged_to`.
pub async fn reconcile(backend: LiveBackend, charged_to: UnitId, state: KeyState, cause: Cause, trial: Option<Trial>) {
    let (Job { services, unit, program, key }, scheduler, review) =
        (backend.job.clone(), backend.scheduler.clone(), backend.review.clone());
    let has_backlog = scheduler.lock().queued() > program.unit_spec.limits.workers;
    unit.throttle.starts(&cause, has_backlog);
    let reservation = {
        let _waiting = unit.waiting_for_memory.token();
        services.engine.reserve(&charged_to, program.unit_spec.limits.memory).await
    };
    unit.stats.queue_seconds.observe(scheduler.lock().waited(&key, clock::now()).as_secs_f64());
    let was_deleted = matches!(&cause, Cause::Deleted(_, id) if *id == key.id);
    let work = Box::pin(run_and_report(backend, state.clone(), cause, reservation)).in_current_span();
    let work = unit.cpu_share.run(unit.throttle.is_crowded(), work);
    let (ReconcileResult { requeue, state, attempt }, run) =
        AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|_| {
            tracing::error!("the host panicked in this reconcile, which will be retried");
            (ReconcileResult { requeue: Requeue::Retry, state, attempt: None }, RunResult::Conflict.into())
        });
    if attempt.as_ref().is_some_and(|attempt| attempt.calls_module && attempt.result.is_ok()) {
        program.has_worked.store(true, Ordering::Relaxed);
    }

    if let Some((rollout, _)) = trial.as_ref().filter(|_| was_deleted && requeue == Requeue::Gone) {
        rollout.forget(&key);
    }
    let was_taken = attempt.is_some_and(|attempt| attempt.phase == Phase::Apply);
    review.lock().note_run(&key, was_taken, requeue == Requeue::Gone, clock::now());
    let turn = unit.reporter.finish(&key, requeue);
    let cooldown = {
        // Held throughout, so that the key's next run starts only once the rollout knows of this one.
        let trial = trial.as_ref().map(|(rollout, side)| (rollout.lock(), *side));
        let mut scheduler = scheduler.lock();
        let cooldown = scheduler.finish(&key, requeue, state, fastrand::u8(..), clock::now());
        if let Some(delay) = turn {
            scheduler.push_after(&key, delay, clock::now());
        }
        if let Some((mut rollout, side)) = trial {
            rollout.finish(&key, side, run.with_cooldown(cooldown.is_some()), clock::now());
        }
        cooldown
    };
    if let Some(cooldown) = cooldown {
        unit.stats.cooldowns.inc();
        if unit.reporter.admit_failure() {
            tracing::warn!(
                "the key keeps writing without settling, so it waits {cooldown:?}; is another controller undoing its writes?"
            );
        }
    }
}

/// Runs a pass on the job's module. Also returns why its recording could not be saved, if it was to be.
pub async fn run<B: Backend + Send + Sync + 'static>(
    job: &Job,
    pass: &Arc<Pass<B>>,
    reservation: &Reservation,
) -> (ReconcileResult, Option<String>) {
    let mut unsaved = None;
    let ran = pass.run(|request, object| async {
        let arguments = Arguments {
            request: &request,
            object: object.as_deref(),
            is_secret: pass.is_for_secrets(),
            is_webhook: false,
        };
        let recorder = Recorder::start(&job.services, &job.program, &job.key, &arguments, pass.clone());
        let imports = recorder.clone().map_or(pass.clone() as Arc<dyn Imports>, |recorder| recorder);
        let timeout = job.program.unit_spec.limits.timeout;
        let result = Box::pin(job.program.module.reconcile(request, object, imports, reservation, timeout)).await;
        let outcome = result.unwrap_or_else(Into::into);
        if let Some(recorder) = recorder {
            let is_failure = !outcome.is_success() && !pass.is_conflict(&outcome);
            match Box::pin(recorder.finish(outcome.clone(), is_failure, |text| pass.redact(text))).await {
                Ok(Some(path)) if job.unit.reporter.admit_failure() => {
                    tracing::info!("recorded in {}", printable(&path.to_string_lossy()));
                }
                Ok(_) => {}
                Err(error) => unsaved = Some(format!("can't save the recording: {error}")),
            }
        }
        outcome
    });
    (ran.await, unsaved)
}

/// A failure's message, as the history and `diff` show it.
pub fn brief<B: Backend>(pass: &Pass<B>, failure: &ReconcileError) -> String {
    abridge(&pass.redact(failure.message()), MAX_MESSAGE).into_owned()
}

async fn run_and_report(
    backend: LiveBackend,
    state: KeyState,
    cause: Cause,
    reservation: Reservation,
) -> (ReconcileResult, rollout::Observation) {
    let (job, conflicts, began) = (backend.job.clone(), state.conflicts, clock::now());
    let Some(pass) = Pass::new(backend, job.key.clone(), state).map(Arc::new) else {
        return (ReconcileResult::gone(), RunResult::NoWork.into());
    };
    let (ran, unsaved) = run(&job, &pass, &reservation).await;
    let (Job { services, unit, program, key }, Some(attempt)) = (&job, &ran.attempt) else {
        return (ran, RunResult::NoWork.into());
    };
    if let Some(message) = unsaved.filter(|_| unit.reporter.admit_failure()) {
        tracing::warn!("{message}");
    }
    let failure = attempt.result.as_ref().err();
    let is_routine = |failure: &&ReconcileError| failure.is_conflict() && conflicts < ROUTINE_CONFLICTS;
    if let Some(failure) = failure.filter(|failure| !is_routine(failure) && pass.backend().gate.term.is_open()) {
        // The first failure has shown its backtrace.
        report_failure(&pass, attempt, failure, cause != Cause::After(Requeue::Retry));
    }

    let (took, result, phase) = (clock::now().saturating_sub(began), attempt.label(), attempt.phase);
    let (digest, message) = (program.module.digest.clone(), failure.map(|failure| brief(&pass, failure).into()));
    let replies = &pass.backend().replies;
    let judged = match (&attempt.result, message.as_deref().map(str::to_owned)) {
        (Err(failure), _) if is_routine(&failure) => RunResult::Conflict,
        (Err(failure), message) => RunResult::Failed(replies.classify(failure), message.unwrap_or_default()),
        (Ok(Success::Again(delay)), _) => {
            RunResult::Succeeded { wrote: !ran.state.sent.is_empty(), again_after: Some(*delay) }
        }
        (Ok(_), _) if phase == Phase::LetGo => RunResult::NoWork,
        (Ok(_), _) => RunResult::Succeeded { wrote: !ran.state.sent.is_empty(), again_after: None },
    };
    let judged = rollout::Observation { result: judged, took, changed_objects: replies.changed_objects() };
    let message = message.or_else(|| (attempt.result == Ok(Success::Deferred)).then(|| LET_GO_DEFERRED.into()));
    let run = Run { began, took, cause, digest, phase, result, message, steps: pass.take_steps() };
    tracing::debug!(
        target: "reconciled",
        phase = phase.name(), why = printable(&run.cause.to_string()), result, wrote = pass.line(&written(&run)),
        took = format!("{took:.1?}"),
        "reconciled",
    );
    unit.stats.seconds.observe(took.as_secs_f64());
    unit.stats.guest_bytes.observe(u32::try_from(reservation.peak()).unwrap_or(u32::MAX).into());
    services.history.lock().add(&unit.id, key, run);
    // Last, so that whoever sees it counted finds all else about it.
    unit.stats.reconciles.lock().entry((key.controller.clone(), result)).or_default().inc();
    (ran, judged)
}

fn written(run: &Run) -> String {
    let sent = run.steps.kept.iter().filter(|step| step.result == StepResult::Sent);
    let words = sent
        .map(|step| if step.action == Action::Delete { format!("the deletion of {step}") } else { step.to_string() });
    let words = words.collect::<Vec<_>>().join(" + ");
    if words.is_empty() { "nothing".into() } else { words }
}

fn report_failure(pass: &Pass<LiveBackend>, attempt: &Attempt, failure: &ReconcileError, with_backtrace: bool) {
    let (unit, backtrace, message) = (&pass.backend().job.unit, failure.backtrace(), attempt.describe(failure));
    if unit.reporter.admit_failure() {
        let mut text = pass.line(&message);
        for function in backtrace.iter().filter(|_| with_backtrace) {
            _ = write!(text, "\n    in {}", line(function, MAX_FRAME));
        }
        tracing::error!("reconcile failed: {text}");
    } else {
        unit.stats.logs_dropped.inc();
    }
    // A reconcile that did not call the module was woken by a stamp, which may be from another namespace. It gets no
    // Event.
    if attempt.calls_module {
        pass.event_on_primary(true, "ReconcileFailed", &message);
    }
}

//! One run of one key, from choosing its phase to telling the ledger how it ended.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt as _;
use oarlock_core::call::{CallError, Outcome, Reason};
use oarlock_core::history::{Action, Fate, Run};
use oarlock_core::ledger::{Cause, Memory};
use oarlock_core::names::Key;
use oarlock_core::phase::{Phase, ReconcileRequest, Work};
use oarlock_core::queue::{Ending, Lane};
use oarlock_core::text::{printable, shorten};
use tracing::Instrument as _;

use super::ledger::SharedLedger;
use super::outlet::Outlet;
use super::pass::Pass;
use super::recorder::Recorder;
use super::{Core, Program};
use crate::clock;
use crate::wasm::{Fault, Imports, Reservation};

/// More conflicts in a row than this are no race, but most likely a write that names the wrong uid or version.
const ROUTINE_CONFLICTS: u32 = 10;

/// Many keys can each have something to report at once, as when a plugin is installed.
const EVENTS_AGAIN_AFTER: Duration = Duration::from_secs(30);

const MOST_MESSAGE: usize = 500;

/// A started key, and all that it runs with. It keeps its program to the end, whatever is swapped in meanwhile.
#[derive(Clone)]
pub struct Job {
    pub core: Arc<Core>,
    pub program: Arc<Program>,
    pub ledger: Arc<SharedLedger>,
    pub outlet: Outlet,
    pub key: Key,
}

/// What came of running a key.
pub struct Ran {
    pub ending: Ending,
    pub memory: Memory,
    /// None if the key had no work.
    pub run: Option<Run>,
}

impl Ran {
    fn idle(ending: Ending, memory: Memory) -> Self {
        Self { ending, memory, run: None }
    }
}

enum Failure {
    /// The host's own call failed.
    Call(CallError),
    /// The module did not return.
    Fault(Fault),
    Retry(String),
    Stalled(String),
}

pub async fn reconcile(job: Job, memory: Memory, cause: Cause) {
    job.core.throttle.starts(&cause);
    let reservation = {
        let _waiting = job.core.waiting_for_memory.token();
        job.core.services.engine.reserve(&job.core.id, job.program.blueprint.limits.memory).await
    };
    job.core.stats.queue_seconds.observe(job.ledger.lock().waited(&job.key, clock::now()).as_secs_f64());
    let work = job
        .core
        .cpu_share
        .run(job.core.throttle.is_crowded(), run(job.clone(), memory.clone(), cause, reservation).in_current_span());
    let conflicts = memory.conflicts;
    let Ran { ending, mut memory, run, .. } = AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|_| {
        tracing::error!("the host panicked in this reconcile, which will be retried");
        Ran::idle(Ending::Retry, memory)
    });
    if let Some(run) = run {
        job.core.services.history.lock().add(&job.core.id, &job.key, run);
    }
    memory.conflicts = if ending == Ending::Conflict { conflicts.saturating_add(1) } else { 0 };
    memory.is_stalled = ending == Ending::Stalled;
    let hold = job.ledger.lock().finish(&job.key, ending, memory, fastrand::u8(..), clock::now());
    if let Some(hold) = hold {
        job.core.stats.holds.inc();
        if job.core.reporter.failures.lock().admit(clock::now()) {
            tracing::warn!(
                "the key keeps writing without settling, so it waits {hold:?}; is another controller undoing its writes?"
            );
        }
    }
}

pub async fn run(job: Job, memory: Memory, cause: Cause, reservation: Reservation) -> Ran {
    let (earlier, conflicts, began) = (memory.held.clone(), memory.conflicts, clock::now());
    let Some(pass) = Pass::begin(job, memory) else { return Ran::idle(Ending::Gone, Memory::default()) };
    let pass = Arc::new(pass);
    let held = earlier.or_else(|| pass.stamped_uid());
    let primary = pass.primary();
    let uid = primary.as_ref().map(|primary| primary.uid.clone());
    let work = pass.duty().work(primary.as_deref(), held.as_deref());
    let result = match work {
        Work::Nothing => return Ran::idle(Ending::Gone, Memory::default()),
        // A finalizer that is already off means that the key has had its last word.
        Work::Wait => {
            return Ran::idle(
                Ending::Done,
                pass.memory(held.or(uid).filter(|_| !pass.duty().controller.finalizer), true),
            );
        }
        Work::Run(phase) => run_phase(&pass, phase, uid.as_deref().or(held.as_deref()), &reservation).await,
        Work::LetGoOfPredecessor => call_module(&pass, Phase::LetGo, held.as_deref(), None, &reservation).await,
    };
    let (ending, label, message) = match result {
        Ok(None) => (Ending::Done, "done", None),
        Ok(Some(delay)) => (Ending::Again(delay), "again", None),
        // The first failure has shown its backtrace.
        Err(Failure::Fault(fault)) if cause == Cause::After(Ending::Retry) => {
            report(&pass, Failure::Fault(Fault { backtrace: Vec::new(), ..fault }), conflicts)
        }
        Err(failure) => report(&pass, failure, conflicts),
    };
    let took = clock::now().saturating_sub(began);
    let Job { core, program, key, ledger, .. } = &pass.job;
    let phase = if let Work::Run(phase) = work { phase } else { Phase::LetGo };
    let digest = program.module.digest.clone();
    let run = Run { began, took, cause, digest, phase, result: label, message, steps: pass.take_steps() };
    tracing::debug!(
        target: "reconciled",
        phase = phase.name(), why = printable(&run.cause.to_string()), result = label, wrote = pass.line(&written(&run)),
        took = format!("{took:.1?}"),
        "reconciled",
    );
    core.stats.reconciles.lock().entry((key.controller.clone(), label)).or_default().inc();
    core.stats.seconds.observe(took.as_secs_f64());
    core.stats.guest_bytes.observe(u32::try_from(reservation.peak()).unwrap_or(u32::MAX).into());

    let succeeded = matches!(ending, Ending::Done | Ending::Again(_));
    let held = work.held_after(ending == Ending::Done, uid, held);
    let ending = match (work, ending) {
        (Work::LetGoOfPredecessor, Ending::Done) => {
            ledger.lock().push(key, Lane::Fresh, clock::now());
            ending
        }
        (Work::Run(Phase::Finalize | Phase::LetGo), Ending::Done) => Ending::Gone,
        (Work::Run(Phase::Apply), Ending::Done | Ending::Stalled) if pass.owes_events() => {
            Ending::Again(EVENTS_AGAIN_AFTER)
        }
        _ => ending,
    };
    Ran { ending, memory: pass.memory(held, succeeded), run: Some(run) }
}

fn written(run: &Run) -> String {
    let sent = run.steps.kept.iter().filter(|step| step.fate == Fate::Sent);
    let words = sent
        .map(|step| if step.action == Action::Delete { format!("the deletion of {step}") } else { step.to_string() });
    let words = words.collect::<Vec<_>>().join(" + ");
    if words.is_empty() { "nothing".into() } else { words }
}

/// Returns the delay after which the module wants to run again, if it does.
async fn run_phase(
    pass: &Arc<Pass>,
    phase: Phase,
    uid: Option<&str>,
    reservation: &Reservation,
) -> Result<Option<Duration>, Failure> {
    pass.prepare(phase).await.map_err(Failure::Call)?;
    let object = pass.primary().map(|primary| primary.json().to_owned());
    let again = call_module(pass, phase, uid, object, reservation).await?;
    if phase == Phase::Apply || again.is_none() {
        pass.tidy(phase).await.map_err(Failure::Call)?;
    }
    Ok(again)
}

async fn call_module(
    pass: &Arc<Pass>,
    phase: Phase,
    uid: Option<&str>,
    object: Option<String>,
    reservation: &Reservation,
) -> Result<Option<Duration>, Failure> {
    let Job { program, key, .. } = &pass.job;
    let Program { module, blueprint, .. } = &**program;
    let request = ReconcileRequest::text(blueprint, key, uid, phase);
    pass.enter(phase);
    let recorder = Recorder::start(pass, &request, object.as_deref());
    let imports = recorder.clone().map_or(pass.clone() as Arc<dyn Imports>, |recorder| recorder);
    let result = module.reconcile(request, object, imports, reservation, blueprint.limits.timeout).await;
    if let Some(recorder) = recorder
        && let Err(error) = recorder.finish(result.clone().map_or_else(Into::into, Into::into)).await
    {
        pass.report_lost_recording(&error);
    }
    match result {
        Ok(Outcome::Done) => Ok(None),
        Ok(Outcome::Again(delay)) => Ok(Some(delay)),
        Ok(Outcome::Retry(message)) => Err(Failure::Retry(message)),
        Ok(Outcome::Stalled(message)) => Err(Failure::Stalled(message)),
        Err(fault) => Err(Failure::Fault(fault)),
    }
}

/// Tells people of a failure that is not routine. Returns the ending, its name in metrics, and its message for the history.
fn report(pass: &Pass, failure: Failure, earlier_conflicts: u32) -> (Ending, &'static str, Option<Box<str>>) {
    let (ending, label, message, backtrace) = match failure {
        Failure::Call(error) if error.reason == Reason::Conflict => {
            (Ending::Conflict, "conflict", error.message, Vec::new())
        }
        Failure::Retry(message) | Failure::Stalled(message) if pass.is_conflict(&message) => {
            (Ending::Conflict, "conflict", message, Vec::new())
        }
        Failure::Call(error) => (Ending::Retry, "retry", error.message, Vec::new()),
        Failure::Retry(message) => (Ending::Retry, "retry", message, Vec::new()),
        Failure::Stalled(message) => (Ending::Stalled, "stalled", message, Vec::new()),
        Failure::Fault(fault) => (Ending::Retry, "fault", fault.summary, fault.backtrace),
    };
    let is_routine = ending == Ending::Conflict && earlier_conflicts < ROUTINE_CONFLICTS;
    if !is_routine && pass.job.outlet.is_open() {
        pass.report_failure(&message, &backtrace);
    }
    (ending, label, Some(shorten(&pass.redact(&message), MOST_MESSAGE).into()))
}

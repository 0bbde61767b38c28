//! Runs a unit's keys as dry runs, for `oarlock diff`. It has no Lease and no queue, and stores nothing.

mod backend;

use std::collections::BTreeSet;
use std::sync::Arc;

use oarlock_core::debug::mask::{Mask, comparable};
use oarlock_core::debug::overlay::Layer;
use oarlock_core::election::shards::Shard;
use oarlock_core::lifecycle::events::MappedKey;
use oarlock_core::object::Id;
use oarlock_core::object::kind::Kind;
use oarlock_core::object::names::{Key, UnitId};
use oarlock_core::reconcile::{Pass, ReconcileError, ReconcileResult};
use oarlock_core::schedule::queue::Requeue;
use oarlock_core::schedule::scheduler::KeyState;
use serde_json::Value;
use tokio::sync::watch;

use self::backend::DryRunBackend;
pub use self::backend::UnsentEvent;
use super::job::Job;
use super::mapper::Mapper;
use super::run::{brief, run};
use super::{Program, Services, UnitContext};

/// A dry run is repeated after a conflict, up to this many runs in all.
const MAX_ATTEMPTS: usize = 5;

#[derive(Clone)]
pub struct DryRun {
    services: Arc<Services>,
    unit: Arc<UnitContext>,
    program: Arc<Program>,
    /// Only the data of Secrets is masked.
    shows_values: bool,
}

/// What one reconcile of a key would do.
pub struct DryRunResult {
    pub unit: UnitId,
    pub key: Key,
    pub status: DryRunStatus,
    pub mask: Mask,
    /// The API server's warnings.
    pub warnings: Vec<String>,
    pub changes: Vec<Difference>,
    pub events: BTreeSet<UnsentEvent>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DryRunStatus {
    Succeeded,
    /// The module finds fault with the object.
    Stalled(String),
    Failed(String),
    /// It needs what a dry run can't give.
    Unjudged(String),
}

pub struct Difference {
    pub kind: Kind,
    pub id: Id,
    /// Before and after, masked where need be. Null where the object is absent.
    pub states: [Value; 2],
    /// It would be gone, or wait for its finalizers.
    pub is_deletion: bool,
}

impl DryRun {
    pub fn new(services: &Arc<Services>, program: Arc<Program>, shows_values: bool) -> Self {
        let unit = UnitContext::new(
            services,
            program.unit_spec.id.clone(),
            watch::channel(program.access.clone()).1,
            Arc::default(),
        );
        Self { services: services.clone(), unit, program, shows_values }
    }

    pub fn id(&self) -> &UnitId {
        &self.unit.id
    }

    pub async fn keys(&self) -> Result<BTreeSet<Key>, String> {
        let mapper = Mapper { services: self.services.clone(), unit: self.unit.clone(), program: self.program.clone() };
        let mut keys = self.program.keys(Shard::default());
        for events in mapper.initial_batches(false) {
            keys.extend(mapper.map(&events, false).await?.keys.iter().map(MappedKey::key));
        }
        Ok(keys)
    }

    /// None if the key has no work, and no Event.
    pub async fn run(self, key: Key) -> Option<DryRunResult> {
        let mut attempts = 1..MAX_ATTEMPTS;
        loop {
            let backend = DryRunBackend::new(Job {
                services: self.services.clone(),
                unit: self.unit.clone(),
                program: self.program.clone(),
                key: key.clone(),
            });
            let (mut ran, mut status) = try_once(&backend, KeyState::default()).await?;
            if ran.attempt.is_none() && backend.events.lock().is_empty() {
                return None;
            }
            if ran.attempt.as_ref().is_some_and(|attempt| attempt.has_successor) {
                let was_confidential = ran.state.is_confidential;
                (ran, status) = try_once(&backend, ran.state).await?;
                ran.state.is_confidential |= was_confidential;
            }
            if ran.requeue != Requeue::Conflict || attempts.next().is_none() {
                return Some(self.result(key, &backend, &ran, status));
            }
        }
    }

    fn result(&self, key: Key, backend: &DryRunBackend, ran: &ReconcileResult, status: DryRunStatus) -> DryRunResult {
        let mask = if self.shows_values {
            Mask::Nothing
        } else if ran.state.is_confidential {
            Mask::All
        } else if self.program.kinds().any(|declared| declared.usage.kind().is_secret()) {
            // An earlier reconcile may have copied from a Secret what this one takes away.
            Mask::Stored
        } else {
            Mask::Nothing
        };
        let change = |((kind, id), Layer { live, now, .. }): ((Kind, Id), Layer)| {
            let is_deletion =
                live.as_ref().is_some_and(|live| now.as_ref().is_none_or(|now| now.terminating && !live.terminating));
            let states = comparable(&kind, [live.as_deref(), now.as_deref()], mask);
            (states[0] != states[1]).then_some(Difference { kind, id, states, is_deletion })
        };
        let layers = std::mem::take(&mut *backend.overlay()).into_layers();
        // After a call that a dry run can't make, the rest of the reconcile would be misleading.
        let is_judged = !matches!(status, DryRunStatus::Unjudged(_));
        let changes = layers.filter(|_| is_judged).filter_map(change).collect();
        let events = if is_judged { std::mem::take(&mut *backend.events.lock()) } else { BTreeSet::new() };
        DryRunResult {
            unit: self.unit.id.clone(),
            key,
            status,
            mask,
            warnings: backend.warnings.lock().clone(),
            changes,
            events,
        }
    }
}

async fn try_once(backend: &DryRunBackend, memory: KeyState) -> Option<(ReconcileResult, DryRunStatus)> {
    let job @ Job { services, unit, program, key } = &backend.job;
    let reservation = services.engine.reserve(&unit.id, program.unit_spec.limits.memory).await;
    let pass = Arc::new(Pass::new(backend.clone(), key.clone(), memory)?);
    let (ran, unsaved) = run(job, &pass, &reservation).await;
    if let Some(attempt) = ran.attempt.as_ref().filter(|attempt| attempt.calls_module)
        && let Err(failure) = &attempt.result
        && !failure.is_conflict()
    {
        pass.event_on_primary(true, "ReconcileFailed", &attempt.describe(failure));
    }
    let status = match ran.attempt.as_ref().and_then(|attempt| attempt.result.as_ref().err()) {
        None => DryRunStatus::Succeeded,
        Some(failure @ ReconcileError::Stalled(_)) => DryRunStatus::Stalled(brief(&pass, failure)),
        Some(failure) => DryRunStatus::Failed(brief(&pass, failure)),
    };
    let unjudged = backend.unjudged.lock().clone().map(DryRunStatus::Unjudged);
    Some((ran, unsaved.map(DryRunStatus::Failed).or(unjudged).unwrap_or(status)))
}

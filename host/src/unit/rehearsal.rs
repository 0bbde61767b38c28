//! A unit that only tries its keys out: it has no Lease and no queue, and stores nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use oarlock_core::kind::Kind;
use oarlock_core::ledger::{Cause, Memory};
use oarlock_core::mask::{Mask, comparable};
use oarlock_core::names::{Key, UnitId};
use oarlock_core::object::Id;
use oarlock_core::overlay::Layer;
use oarlock_core::phase::Phase;
use oarlock_core::queue::Ending;
use serde_json::Value;
use tokio::sync::watch;

use super::outlet::Outlet;
use super::reconcile::{Job, Ran, run};
use super::trial::Trial;
use super::{Core, Program, Services};
use crate::leader::Standing;

/// For a key whose objects change under it.
const ATTEMPTS: usize = 5;

#[derive(Clone)]
pub struct Rehearsal(Arc<Core>);

/// What one reconcile of a key would do.
pub struct Finding {
    pub unit: UnitId,
    pub key: Key,
    pub judgement: Judgement,
    pub mask: Mask,
    pub changes: Vec<Difference>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Judgement {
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

impl Rehearsal {
    pub fn new(services: &Arc<Services>, program: Arc<Program>) -> Self {
        let (access, standing) = (watch::channel(program.access.clone()).1, watch::channel(Standing::default()).1);
        Self(Core::new(services, program, access, standing, Arc::default()))
    }

    pub fn id(&self) -> &UnitId {
        &self.0.id
    }

    pub fn keys(&self) -> BTreeSet<Key> {
        self.0.program().keys()
    }

    /// None if the key has no work.
    pub async fn judge(self, key: Key) -> Option<Finding> {
        let mut attempts = 1..ATTEMPTS;
        loop {
            let trial = Trial::new(self.0.services.cluster.clone());
            let mut ran = self.run(&key, &trial, Memory::default()).await;
            let phase = ran.run.as_ref()?.phase;
            // The object that it held has a successor, which is applied next.
            if ran.ending == Ending::Done && phase == Phase::LetGo {
                let was_confidential = ran.memory.is_confidential;
                ran = self.run(&key, &trial, ran.memory).await;
                ran.memory.is_confidential |= was_confidential;
            }
            if ran.ending != Ending::Conflict || attempts.next().is_none() {
                return Some(self.finding(key, &trial, ran));
            }
        }
    }

    async fn run(&self, key: &Key, trial: &Arc<Trial>, memory: Memory) -> Ran {
        let (core, program) = (self.0.clone(), self.0.program());
        let reservation = core.services.engine.reserve(&core.id, program.blueprint.limits.memory).await;
        let job = Job { core, program, ledger: Arc::default(), outlet: Outlet::Trial(trial.clone()), key: key.clone() };
        run(job, memory, Cause::Rerun, reservation).await
    }

    fn finding(&self, key: Key, trial: &Trial, ran: Ran) -> Finding {
        let message = ran.run.and_then(|run| run.message).map(String::from);
        let judgement = trial.upset.lock().take().unwrap_or(match message {
            None => Judgement::Succeeded,
            Some(message) if ran.ending == Ending::Stalled => Judgement::Stalled(message),
            Some(message) => Judgement::Failed(message),
        });
        let mask = if ran.memory.is_confidential {
            Mask::All
        } else if self.0.program().kinds().any(|declared| declared.usage.kind().is_secret()) {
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
        let layers = std::mem::take(&mut *trial.overlay()).into_layers();
        let changes = layers.filter(|_| !matches!(judgement, Judgement::Unjudged(_))).filter_map(change).collect();
        Finding { unit: self.0.id.clone(), key, judgement, mask, changes }
    }
}

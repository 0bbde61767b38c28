//! A unit that only tries its keys out: it has no Lease and no queue, and stores nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use oarlock_core::kind::Kind;
use oarlock_core::ledger::{Cause, Memory};
use oarlock_core::mask::comparable;
use oarlock_core::names::{Key, UnitId};
use oarlock_core::object::Id;
use oarlock_core::overlay::Layer;
use oarlock_core::phase::Phase;
use oarlock_core::queue::Ending;
use serde_json::Value;
use tokio::sync::watch;

use super::reconcile::{Job, Outlet, Ran, run};
use super::trial::Trial;
use super::{Core, Program, Services};
use crate::leader::Standing;

/// For a key whose objects change under it.
const ATTEMPTS: usize = 5;

#[derive(Clone)]
pub struct Rehearsal(Arc<Core>);

/// What one reconcile of a key would do.
pub struct Verdict {
    pub unit: UnitId,
    pub key: Key,
    pub judgement: Judgement,
    pub changes: Vec<Change>,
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

pub struct Change {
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

    pub fn keys(&self) -> BTreeSet<Key> {
        self.0.program().keys()
    }

    pub async fn judge(self, key: Key) -> Verdict {
        let mut attempts = 1..ATTEMPTS;
        loop {
            let trial = Trial::new(self.0.services.cluster.clone());
            let mut ran = self.run(&key, &trial, Memory::default()).await;
            // The object that it held has a successor, which is applied next.
            if ran.ending == Ending::Done && ran.run.as_ref().is_some_and(|run| run.phase == Phase::LetGo) {
                let next = self.run(&key, &trial, ran.memory).await;
                ran = Ran { is_confidential: ran.is_confidential || next.is_confidential, ..next };
            }
            if ran.ending != Ending::Conflict || attempts.next().is_none() {
                return self.verdict(key, &trial, ran);
            }
        }
    }

    async fn run(&self, key: &Key, trial: &Arc<Trial>, memory: Memory) -> Ran {
        let (core, program) = (self.0.clone(), self.0.program());
        let reservation = core.services.engine.reserve(&core.id, program.blueprint.limits.memory).await;
        let job = Job { core, program, ledger: Arc::default(), outlet: Outlet::Trial(trial.clone()), key: key.clone() };
        run(job, memory, Cause::Rerun, reservation).await
    }

    fn verdict(&self, key: Key, trial: &Trial, ran: Ran) -> Verdict {
        let message = ran.run.and_then(|run| run.message).map(String::from);
        let judgement = trial.upset.lock().take().unwrap_or(match message {
            None => Judgement::Succeeded,
            Some(message) if ran.ending == Ending::Stalled => Judgement::Stalled(message),
            Some(message) => Judgement::Failed(message),
        });
        // What an earlier reconcile copied from a Secret is in the objects that this one takes away.
        let may_have_copied = self.0.program().kinds().any(|declared| declared.usage.kind().is_secret());
        let change = |((kind, id), Layer { live, now, .. }): ((Kind, Id), Layer)| {
            let is_deletion =
                live.as_ref().is_some_and(|live| now.as_ref().is_none_or(|now| now.terminating && !live.terminating));
            let whole = ran.is_confidential || (may_have_copied && is_deletion);
            let states = comparable(&kind, [live.as_deref(), now.as_deref()], whole);
            (states[0] != states[1]).then_some(Change { kind, id, states, is_deletion })
        };
        let layers = std::mem::take(&mut *trial.overlay()).into_layers();
        let changes = layers.filter(|_| !matches!(judgement, Judgement::Unjudged(_))).filter_map(change).collect();
        Verdict { unit: self.0.id.clone(), key, judgement, changes }
    }
}

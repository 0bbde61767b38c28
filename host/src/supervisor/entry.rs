//! What the host knows of one plugin: what runs, and what became of its newest version.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use oarlock_core::base::text::printable;
use oarlock_core::election::shards::ShardId;
use oarlock_core::lifecycle::hold::advice;
use oarlock_core::object::names::{Digest, UnitId};
use oarlock_core::plugin::access::{Loss, describe_lost};
use oarlock_core::plugin::manifest::Spec;
use oarlock_core::plugin::status::{LastGood, LocalStatus, NotReadyReason, Readiness, RolloutProgress, UnitLeader};
use oarlock_core::rollout::has_worked;
use oarlock_core::schedule::scheduler::Failing;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::status::{PluginStatus, RolloutStatus, UnitStatus};
use crate::leader::LeaseView;
use crate::loader::Refusal;
use crate::reconcile::Blocker;
use crate::source::{Origin, Revision};
use crate::unit::UnitState;
use crate::webhook::{WebhookStatus, Webhooks};

pub struct Entry {
    pub name: String,
    state: Mutex<State>,
    changes: watch::Sender<()>,
    pub(super) webhooks: Arc<Webhooks>,
}

#[derive(Clone, Default)]
struct State {
    running: Option<Arc<Running>>,
    /// The newest version whose load has finished, with the refusal if it failed.
    tried: Option<(Origin, Option<Refusal>)>,
    /// The version that is being rolled out, with its module's digest.
    rollout: Option<(Origin, Digest, RolloutProgress)>,
    /// The digest to which this replica would pin that revision's OCI reference.
    proposal: Option<(Revision, Digest)>,
}

pub struct Running {
    pub origin: Origin,
    pub spec: Spec,
    /// As the status has it once it has worked.
    pub version: LastGood,
    pub units: Vec<Arc<UnitState>>,
}

impl Entry {
    pub(super) fn new(name: &str, changes: watch::Sender<()>, webhooks: Arc<Webhooks>) -> Self {
        Self { name: name.into(), state: Mutex::default(), changes, webhooks }
    }

    /// Returns the digest of what ran before.
    pub(super) fn running(&self, running: Running) -> Option<Digest> {
        self.edit(|state| {
            (state.tried, state.rollout) = (None, None);
            state.running.replace(Arc::new(running)).map(|before| before.version.digest.clone())
        })
    }

    pub(super) fn rolling_out(&self, rollout: Option<(Origin, Digest, RolloutProgress)>) {
        if self.state.lock().rollout != rollout {
            self.edit(|state| {
                state.tried.take_if(|_| rollout.is_some());
                state.rollout = rollout;
            });
        }
    }

    pub(super) fn accepted(&self, origin: &Origin) {
        self.edit(|state| state.tried = Some((origin.clone(), None)));
    }

    /// Returns whether the message differs from the last one, and so should be logged.
    pub(super) fn refused(&self, origin: &Origin, refusal: &Refusal) -> bool {
        let before = self.edit(|state| state.tried.replace((origin.clone(), Some(refusal.clone()))));
        // Each unit adds its counts to the message of a rollback.
        let is_same_rollback = before.as_ref().is_some_and(|(own, before)| {
            own == origin
                && [before.as_ref(), Some(refusal)]
                    .iter()
                    .all(|it| it.is_some_and(|it| it.reason == NotReadyReason::RolledBack))
        });
        !is_same_rollback
            && before.and_then(|(_, refusal)| refusal).is_none_or(|before| before.message != refusal.message)
    }

    pub(super) fn running_spec(&self) -> Option<Spec> {
        self.state.lock().running.as_ref().map(|running| running.spec.clone())
    }

    pub(super) fn propose(&self, revision: &Revision, digest: Digest) {
        self.edit(|state| state.proposal = Some((revision.clone(), digest)));
    }

    pub(super) fn proposal(&self, revision: &Revision) -> Option<Digest> {
        self.state.lock().proposal.clone().filter(|(own, _)| own == revision).map(|(_, digest)| digest)
    }

    pub(super) fn removed(&self) {
        self.edit(|state| *state = State::default());
    }

    fn edit<T>(&self, edit: impl FnOnce(&mut State) -> T) -> T {
        let result = edit(&mut self.state.lock());
        self.changes.send_replace(());
        result
    }

    /// The state, the units' status, and the module's digest. There is no digest if narrower grants have stopped every
    /// unit.
    fn snapshot(&self) -> (State, Vec<UnitStatus>, Option<Digest>) {
        let state = self.state.lock().clone();
        let units: Vec<UnitStatus> =
            state.running.iter().flat_map(|running| &running.units).map(UnitStatus::of).collect();
        let can_run = units.iter().any(|unit| !matches!(unit.blocker, Some(Blocker::Stopped(_))));
        let digest = state.running.as_ref().filter(|_| can_run).map(|running| running.version.digest.clone());
        (state, units, digest)
    }

    /// The plugin as `/status` shows it.
    pub(super) fn status(&self) -> PluginStatus {
        let (State { running, tried, rollout, .. }, units, digest) = self.snapshot();
        let blocked =
            || Some(running.as_ref()?.origin.locate(&units.iter().find_map(|unit| unit.blocker.as_ref()?.reason())?));
        let refused = tried.and_then(|(origin, refusal)| Some(origin.locate(&refusal?.message)));
        let webhooks = self.webhook_status();
        let unregistered = || webhooks.clone().filter(|webhooks| webhooks.is_blocked)?.problem;
        let error = refused.or_else(blocked).or_else(unregistered).as_deref().map(printable);
        let rollout = rollout.map(|(_, digest, progress)| RolloutStatus { digest, progress });
        let split = units.iter().filter(|unit| unit.shard.is_some());
        let shards = split.map(|unit| (unit.class.clone(), unit.handle.shard().count)).collect();
        PluginStatus { name: self.name.clone(), digest, error, units, shards, rollout, webhooks }
    }

    fn webhook_status(&self) -> Option<WebhookStatus> {
        self.webhooks.status(&self.name.parse().ok()?)
    }

    /// The plugin as its resource's status should show it at `revision`.
    pub(super) fn local_status(
        &self,
        revision: &Revision,
        leaders: &BTreeMap<ShardId, String>,
        lease_view: &LeaseView,
    ) -> LocalStatus {
        let (State { running, tried, rollout, .. }, mut units, mut digest) = self.snapshot();
        // Ignore the units of a deleted Plugin with the same name, which are about to stop.
        let running = running.filter(|running| running.origin.revision().is_some_and(|own| own.uid == revision.uid));
        if running.is_none() {
            (units, digest) = (Vec::new(), None);
        }
        let first_shards = || units.iter().filter(|unit| unit.handle.shard_id.index == 0);
        let ids: Vec<UnitId> = first_shards().map(|unit| unit.handle.id().clone()).collect();
        let has_split = |unit: &UnitStatus| lease_view.sharding(unit.handle.id()).count == unit.handle.shard().count;
        let leader = |unit: &UnitStatus| leaders.get(&unit.handle.shard_id).filter(|_| has_split(unit)).cloned();
        let failing: Vec<_> =
            first_shards().filter_map(|unit| Some((unit, lease_view.failing(unit.handle.id())?))).collect();
        let line = |(unit, failing): &(&UnitStatus, Failing)| format!("{}{failing}", of_class(unit));
        let blocker = units.iter().filter_map(|unit| unit.blocker.as_ref()).max();
        let mut leaderless = units.iter().filter(|unit| leader(unit).is_none()).peekable();
        let blocked = |refusal: Refusal| Readiness::Blocked(refusal.reason, printable(&refusal.message));
        let readiness = match (tried.filter(|(origin, _)| origin.revision() == Some(revision)), blocker) {
            (None, _) => match rollout.filter(|(origin, ..)| origin.revision() == Some(revision)) {
                Some((.., progress)) => no_leader(leaderless).unwrap_or(Readiness::RollingOut(progress)),
                None => Readiness::Pending,
            },
            (Some((_, Some(refusal))), _) => blocked(refusal),
            (_, Some(blocker)) => blocker.refusal().map_or(Readiness::Pending, blocked),
            _ if let Some(webhooks) = self.webhook_status().filter(|webhooks| !webhooks.registered) => {
                let problem = webhooks.problem.filter(|_| webhooks.is_blocked);
                problem.map_or(Readiness::Pending, |it| Readiness::Blocked(NotReadyReason::WebhooksUnavailable, it))
            }
            _ if leaderless.peek().is_none() => readiness_when_led(&units, &failing),
            _ => no_leader(leaderless).unwrap_or(Readiness::Pending),
        };
        let is_good = |_: &&Arc<Running>| {
            let programs: Vec<_> = units.iter().map(|unit| unit.handle.program()).collect();
            let Some(id) = programs.first().map(|program| program.rollout_id.clone()) else { return false };
            let (records, _) = lease_view.rollout(&ids, &id);
            blocker.is_none()
                && (programs.iter().any(|program| program.has_worked.load(Ordering::Relaxed))
                    || has_worked(&id, &records.iter().map(Option::as_deref).collect::<Vec<_>>()))
        };
        let unit =
            |unit: &UnitStatus| UnitLeader { class: unit.class.clone(), shard: unit.shard, leader: leader(unit) };
        let holds = lease_view.holds(&ids);
        LocalStatus {
            failing: (!failing.is_empty()).then(|| printable(&failing.iter().map(line).collect::<Vec<_>>().join("; "))),
            held: (holds.held.total() > 0).then(|| advice(&self.name, &holds.held, &holds.children)),
            is_recounting: holds.is_recounting || !first_shards().all(has_split),
            generation: revision.generation,
            readiness,
            digest,
            units: units.iter().map(unit).collect(),
            good: running.as_ref().filter(is_good).map(|running| running.version.clone()),
        }
    }
}

fn of_class(unit: &UnitStatus) -> String {
    if unit.class.is_empty() { String::new() } else { format!("in the class {}, ", unit.class) }
}

fn no_leader<'a>(mut leaderless: impl Iterator<Item = &'a UnitStatus>) -> Option<Readiness> {
    leaderless
        .find_map(|unit| unit.problem.clone())
        .map(|problem| Readiness::Blocked(NotReadyReason::NoLeader, problem))
}

/// For a version that runs, and all of whose units have a leader.
fn readiness_when_led(units: &[UnitStatus], failing: &[(&UnitStatus, Failing)]) -> Readiness {
    let lost = units.first().map(|unit| unit.handle.program().access.lost().clone()).unwrap_or_default();
    match (describe_lost(&lost), failing.iter().find(|(_, failing)| failing.is_total)) {
        (Some(lack), _) if lost.values().any(|loss| *loss == Loss::Forbidden) => {
            Readiness::Blocked(NotReadyReason::MissingRights, format!("it runs in its other namespaces, but {lack}"))
        }
        (_, Some((unit, _))) => {
            let message = format!("{}every key fails; their Events and `oarlock why` say how", of_class(unit));
            Readiness::Blocked(NotReadyReason::AllKeysFailing, printable(&message))
        }
        (lack, None) => Readiness::Ready(lack),
    }
}

//! The status of a Plugin resource, and which replica writes it.
//!
//! Clusters store this, so a later release must read all that this one writes.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::base::defaults::is_default;
use crate::base::text::shorten;
use crate::object::names::Digest;
use crate::plugin::manifest::{Manifest, Spec};
use crate::schedule::scheduler::Failing;

const MAX_MESSAGE: usize = 4096;
const HELD: &str = "DeletionsHeld";
const FAILING: &str = "KeysFailing";
const ROLLING_OUT: &str = "RollingOut";
const PAUSED: &str = "Paused";
const ROLLED_BACK: &str = "RolledBack";

/// What the host has made of the spec.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    /// The generation that the conditions are about.
    pub observed_generation: i64,
    /// Ready is true while that generation has all keys and each of its units has a leader. `DeletionsHeld` is true while pruning
    /// waits for an approval, and `KeysFailing` while keys fail or are stalled.
    #[cfg_attr(test, schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"])))]
    pub conditions: Vec<Condition>,
    /// Of the module that is running.
    #[serde(skip_serializing_if = "is_default")]
    pub digest: Option<Digest>,
    /// Each class that is running, and "" for the controllers that have none. Each shard has an entry of its own.
    #[serde(skip_serializing_if = "is_default")]
    pub units: Vec<UnitLeader>,
    pub columns: Columns,
    #[serde(skip_serializing_if = "is_default")]
    pub resolved: Option<Resolved>,
    #[serde(skip_serializing_if = "is_default")]
    pub last_good: Option<LastGood>,
    /// The good version before that, to which `oarlock rollout undo` goes back.
    #[serde(skip_serializing_if = "is_default")]
    pub previous: Option<LastGood>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub observed_generation: i64,
    pub last_transition_time: String,
}

impl Condition {
    /// For `Ready`: whether the version is being loaded or rolled out, and waits for nobody.
    pub fn is_under_way(&self) -> bool {
        self.status == "Unknown" && self.reason != PAUSED
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct UnitLeader {
    pub class: String,
    /// From 0. Left out if the unit is not split.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shard: Option<u16>,
    /// The holder of its Lease.
    #[serde(skip_serializing_if = "is_default")]
    pub leader: Option<String>,
}

/// Short forms, for kubectl get.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Columns {
    /// How many of the Leases have a leader.
    pub led: String,
    /// The start of the digest.
    pub module: String,
    /// How many of the keys have moved to the new version, during a rollout.
    #[serde(skip_serializing_if = "is_default")]
    pub moved: String,
}

/// The module to which spec.module.oci led. Every replica runs these bytes until the spec changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Resolved {
    pub generation: i64,
    #[serde(rename = "ref")]
    pub reference: String,
    pub digest: Digest,
}

/// The newest version that has had all keys, and has worked. While the spec is refused or rolled back, every replica
/// runs this one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct LastGood {
    pub generation: i64,
    pub spec: Map<String, Value>,
    pub digest: Digest,
}

impl std::fmt::Display for Failing {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let more = if self.count > self.keys.len() { ", …" } else { "" };
        write!(f, "{} of {} keys are failing: {}{more}", self.count, self.of, self.keys.join(", "))
    }
}

/// Why a plugin is not ready. Its name is the condition's reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NotReadyReason {
    InvalidSpec,
    ModuleUnavailable,
    DigestMismatch,
    InvalidModule,
    UntrustedModule,
    NotGranted,
    MissingRights,
    KindUnavailable,
    ClassTaken,
    NoLeader,
    WebhooksUnavailable,
    ConversionNeeded,
    AllKeysFailing,
    RolledBack,
}

/// How far a rollout has come, in all units together.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RolloutProgress {
    pub moved: usize,
    pub keys: usize,
    #[serde(rename = "paused")]
    pub is_paused: bool,
    #[serde(rename = "failing")]
    pub is_failing: bool,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Readiness {
    /// It is loading or syncing, or an election is under way.
    Pending,
    RollingOut(RolloutProgress),
    /// The text says what the plugin has to run without, if anything.
    Ready(Option<String>),
    Blocked(NotReadyReason, String),
}

/// A plugin as one replica sees it.
#[derive(Clone, Debug, PartialEq)]
pub struct LocalStatus {
    pub generation: i64,
    pub readiness: Readiness,
    pub digest: Option<Digest>,
    pub units: Vec<UnitLeader>,
    /// The version that runs here, if it has worked and nothing hinders it.
    pub good: Option<LastGood>,
    /// What to tell people, while deletions wait for an approval.
    pub held: Option<String>,
    /// Some shards have yet to reach a verdict, as after a change of their number, so `held` may be too low.
    pub is_recounting: bool,
    /// What to tell people while keys are failing.
    pub failing: Option<String>,
}

/// An Event that a change of status calls for.
#[derive(Clone, Debug, PartialEq)]
pub struct StatusEvent {
    pub is_warning: bool,
    pub reason: &'static str,
    pub note: String,
}

impl LastGood {
    pub fn new(generation: i64, spec: &Spec, digest: &Digest) -> Self {
        let spec = serde_json::json!(spec).as_object().cloned().unwrap_or_default();
        Self { generation, spec, digest: digest.clone() }
    }

    pub fn manifest(&self, name: &str) -> Result<Manifest, String> {
        Manifest::from_parts(name, &self.spec.clone().into())
    }

    /// See [`Spec::rollout_id`]. None if the spec is invalid.
    pub fn rollout_id(&self) -> Option<String> {
        Some(Spec::deserialize(&self.spec).ok()?.rollout_id(&self.digest))
    }

    /// Whether it is newer than the generation `running`, of a Plugin that is at `newest`.
    pub fn follows(&self, running: i64, newest: i64) -> bool {
        running < self.generation && self.generation <= newest
    }
}

impl Status {
    pub fn ready(&self) -> Option<&Condition> {
        self.condition("Ready")
    }

    fn condition(&self, name: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.r#type == name)
    }

    /// The good version before the spec of `generation`, whether or not that spec has become good itself.
    pub fn before(&self, generation: i64) -> Option<&LastGood> {
        // An edit of a module's ConfigMap brings a new version without a new generation.
        let is_pending =
            self.ready().is_some_and(|it| [ROLLING_OUT, PAUSED, ROLLED_BACK].contains(&it.reason.as_str()));
        self.last_good.as_ref().filter(|good| good.generation != generation || is_pending).or(self.previous.as_ref())
    }

    /// The digest to which this generation's reference is pinned. Generations start again when a backup is restored.
    pub fn pin(&self, generation: i64, reference: &str) -> Option<&Digest> {
        let resolved = self.resolved.as_ref()?;
        (resolved.generation == generation && resolved.reference == reference).then_some(&resolved.digest)
    }

    /// This status, brought in line with `local_status` at the time `now`.
    pub fn showing(&self, local_status: &LocalStatus, now: &str) -> Self {
        let LocalStatus { generation, readiness, digest, units, good, held, is_recounting, failing } =
            local_status.clone();
        let moved = match &readiness {
            Readiness::RollingOut(RolloutProgress { moved, keys, .. }) => format!("{moved}/{keys}"),
            _ => String::new(),
        };
        let (status, reason, message) = match readiness {
            // The old condition stays, so that a restart or a change of leader does not make Ready flicker.
            Readiness::Pending if self.observed_generation == generation => return self.clone(),
            Readiness::Pending => ("Unknown", "Loading".into(), "the host is loading this version".into()),
            Readiness::RollingOut(RolloutProgress { is_paused, message, .. }) => {
                ("Unknown", if is_paused { PAUSED } else { ROLLING_OUT }.into(), message)
            }
            Readiness::Ready(lack) => {
                let lack = lack.map(|lack| format!(", but {lack}")).unwrap_or_default();
                ("True", "Running".into(), format!("this version runs, and each unit has a leader{lack}"))
            }
            Readiness::Blocked(reason, message) => ("False", format!("{reason:?}"), message),
        };
        let since = self.ready().filter(|old| old.status == status).map_or(now, |old| &old.last_transition_time);
        let ready = Condition {
            r#type: "Ready".into(),
            status: status.into(),
            reason,
            message: shorten(&message, MAX_MESSAGE).into_owned(),
            observed_generation: generation,
            last_transition_time: since.into(),
        };
        let still_held = self.condition(HELD).filter(|old| is_recounting && old.status == "True");
        let held = still_held.map(|old| old.message.clone()).or(held);
        let alarms =
            [(HELD, held), (FAILING, failing)].map(|(name, message)| self.alarm(name, message, generation, now));
        let others =
            self.conditions.iter().filter(|other| !["Ready", HELD, FAILING].contains(&other.r#type.as_str())).cloned();
        let columns = Columns {
            led: format!("{}/{}", units.iter().filter(|unit| unit.leader.is_some()).count(), units.len()),
            module: digest.as_ref().map(Digest::short).unwrap_or_default().into(),
            moved,
        };
        let good =
            good.filter(|good| !self.last_good.as_ref().is_some_and(|it| it.follows(good.generation, generation)));
        let is_replaced =
            |old: &LastGood| good.as_ref().is_some_and(|new| new != old && new.rollout_id() != old.rollout_id());
        Self {
            observed_generation: generation,
            conditions: [ready].into_iter().chain(alarms.into_iter().flatten()).chain(others).collect(),
            digest,
            units,
            columns,
            resolved: self.resolved.clone().filter(|resolved| resolved.generation == generation),
            previous: self.last_good.clone().filter(is_replaced).or_else(|| self.previous.clone()),
            last_good: good.or_else(|| self.last_good.clone()),
        }
    }

    /// A condition that is true while there is a `message`. A plugin for which it has never been true does not have it.
    fn alarm(&self, name: &str, message: Option<String>, generation: i64, now: &str) -> Option<Condition> {
        let [raised, lowered, all_clear] = match name {
            HELD => ["AwaitingApproval", "NothingHeld", "no deletion waits for an approval"],
            _ => ["ReconcilesFail", "NoneFailing", "no key is failing"],
        };
        let (status, reason, message) = match message {
            Some(message) => ("True", raised, message),
            None => self.condition(name).map(|_| ("False", lowered, all_clear.into()))?,
        };
        let since =
            self.condition(name).filter(|old| old.status == status).map_or(now, |old| &old.last_transition_time);
        Some(Condition {
            r#type: name.into(),
            status: status.into(),
            reason: reason.into(),
            message: shorten(&message, MAX_MESSAGE).into_owned(),
            observed_generation: generation,
            last_transition_time: since.into(),
        })
    }

    /// What happened between this status and `next`.
    pub fn status_events(&self, next: &Self) -> Vec<StatusEvent> {
        let goods = self.last_good.as_ref().zip(next.last_good.as_ref());
        let has_new_spec = goods.is_some_and(|(old, new)| old.digest == new.digest && old.spec != new.spec);
        let progress = match (&self.digest, &next.digest) {
            (None, Some(new)) => Some(("Loaded", format!("loaded {new}"))),
            (Some(old), Some(new)) if old != new => Some(("Swapped", format!("swapped {old} for {new}"))),
            (_, Some(same)) if has_new_spec => Some(("Swapped", format!("swapped in a new spec for {same}"))),
            _ => None,
        };
        let holds =
            |status: &Self| status.condition(HELD).filter(|it| it.status == "True").map(|it| it.message.clone());
        let held = holds(next).filter(|_| holds(self).is_none());
        let is_news = |new: &&Condition| {
            self.ready()
                .is_none_or(|old| (old.observed_generation, &old.message) != (new.observed_generation, &new.message))
        };
        // Each unit adds its counts to the message of a rollback.
        let is_same_rollback = |new: &Condition| {
            let is_same =
                |old: &Condition| (old.observed_generation, &old.reason) == (new.observed_generation, &new.reason);
            new.reason == ROLLED_BACK && self.ready().is_some_and(is_same)
        };
        let refusal = next.ready().filter(|new| new.status == "False" && !is_same_rollback(new)).filter(is_news);
        let refusal = refusal.map(|new| {
            let is_running = new.reason == format!("{:?}", NotReadyReason::AllKeysFailing);
            let reason = if new.reason == ROLLED_BACK {
                ROLLED_BACK
            } else if is_running {
                FAILING
            } else {
                "Refused"
            };
            StatusEvent { is_warning: true, reason, note: new.message.clone() }
        });
        let pause = |status: &Self| status.ready().filter(|it| it.reason == PAUSED).map(|it| it.message.clone());
        let progress = progress.or(pause(next).filter(|_| pause(self).is_none()).map(|note| (PAUSED, note)));
        progress
            .map(|(reason, note)| StatusEvent { is_warning: false, reason, note })
            .into_iter()
            .chain(refusal)
            .chain(held.map(|note| StatusEvent { is_warning: true, reason: HELD, note }))
            .collect()
    }
}

/// Who leads a plugin's first unit that has a leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StatusLeader {
    ThisReplica,
    Another,
    Nobody,
}

/// One replica's part in writing one plugin's status.
///
/// The replica that leads the plugin keeps the status equal to its own view. If none leads, as when every replica has
/// refused the plugin, each replica writes its view once, and again only when that view changes. So replicas that
/// disagree can't overwrite each other for ever.
#[derive(Debug, Default)]
pub struct StatusWriter {
    stated: Option<LocalStatus>,
}

impl StatusWriter {
    /// The status to write, if any. Call [`StatusWriter::wrote`] once it is stored.
    pub fn next(
        &mut self,
        stored: &Status,
        local_status: &LocalStatus,
        speaker: StatusLeader,
        now: &str,
    ) -> Option<Status> {
        let may_speak = match speaker {
            StatusLeader::ThisReplica => true,
            StatusLeader::Another => false,
            StatusLeader::Nobody => self.stated.as_ref() != Some(local_status) || stored.ready().is_none(),
        };
        let next = Some(stored.showing(local_status, now)).filter(|next| may_speak && next != stored);
        self.stated = (speaker == StatusLeader::Nobody && next.is_none()).then(|| local_status.clone());
        next
    }

    pub fn wrote(&mut self, local_status: LocalStatus) {
        self.stated = Some(local_status);
    }
}

//! The answer to `oarlock why`, as it is sent and as `--json` prints it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Moment;
use crate::debug::history::Run;
use crate::object::Id;
use crate::object::names::Digest;
use crate::object::primary_filter::Skip;
use crate::object::takeover::Takeover;
use crate::reconcile::trace::{Action, Step, StepResult};

/// Two managers no longer count as fighting if neither has taken a field back for this long.
const MAX_FIGHT_PAUSE: Duration = Duration::from_mins(5);
pub const MAX_DEPENDENTS: usize = 100;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    /// `None` if the host does not watch this object, and so can't tell.
    pub exists: Option<bool>,
    /// Those that handle it come first.
    pub keys: Vec<RelatedKey>,
    pub fights: Vec<Fight>,
    /// The first of the keys that a change to it would wake, and how many there are.
    pub dependents: Vec<KeyName>,
    pub dependent_count: usize,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct KeyName {
    pub plugin: String,
    /// Empty for a unit without one.
    pub class: String,
    pub key: String,
}

/// A key that has to do with the object, or could have.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RelatedKey {
    #[serde(flatten)]
    pub name: KeyName,
    /// None if the unit is not split.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<u16>,
    pub relation: Relation,
    /// None if it handles the object.
    pub passed_over: Option<Skip>,
    /// The identity of the host that holds the unit's Lease.
    pub leader: Option<String>,
    pub leads_here: bool,
    pub waits_for: Vec<Wait>,
    /// The newest first.
    pub reconciles: Vec<Reconcile>,
}

/// What the object is to a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Relation {
    Primary,
    Child,
    Written,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "what", rename_all = "camelCase")]
pub enum Wait {
    /// It is running now.
    Running,
    Worker,
    Timer {
        seconds: f64,
    },
    Backoff {
        seconds: f64,
    },
    /// It keeps writing without settling.
    Hold {
        seconds: f64,
    },
    /// It has stalled.
    Change,
    /// It looked for this, which is not there.
    Object {
        kind: String,
        namespace: String,
        name: String,
    },
    /// It asked for an optional kind that the cluster does not serve.
    Kind {
        kind: String,
    },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reconcile {
    pub seconds_ago: f64,
    pub took_seconds: f64,
    pub cause: String,
    pub digest: Digest,
    pub phase: String,
    pub result: String,
    pub message: Option<String>,
    pub steps: Vec<ShownStep>,
    pub steps_left_out: u32,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ShownStep {
    pub action: Action,
    pub object: String,
    pub result: String,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Fight {
    /// Each is a plugin's controller, or else a field manager.
    pub between: [String; 2],
    pub fields: String,
}

impl Explanation {
    /// For an explanation that another replica has given.
    pub fn seen_from_elsewhere(mut self) -> Self {
        self.keys.iter_mut().for_each(|key| key.leads_here = false);
        self
    }

    /// Adds what `replica` knows. Of a key that it leads, its word counts.
    pub fn merge(&mut self, other: Self, replica: &str) {
        for mut theirs in other.keys {
            let Some(own) = self.keys.iter_mut().find(|own| own.name == theirs.name) else {
                self.keys.push(theirs);
                continue;
            };
            if theirs.leader.as_deref() == Some(replica) {
                std::mem::swap(own, &mut theirs);
            }
            own.reconciles.append(&mut theirs.reconciles);
            own.reconciles.sort_by(|a, b| a.seconds_ago.total_cmp(&b.seconds_ago));
        }
        self.keys.sort_by_key(|key| (key.passed_over.is_some(), key.relation));
        self.exists = self.exists.or(other.exists);
        self.dependent_count += other.dependent_count;
        unite(&mut self.fights, other.fights);
        unite(&mut self.notes, other.notes);
        unite(&mut self.dependents, other.dependents);
        self.dependents.sort();
        self.dependents.truncate(MAX_DEPENDENTS);
    }
}

fn unite<T: PartialEq>(own: &mut Vec<T>, mut more: Vec<T>) {
    more.retain(|item| !own.contains(item));
    own.append(&mut more);
}

impl Reconcile {
    pub fn of(run: &Run, now: Moment) -> Self {
        Self {
            seconds_ago: now.saturating_sub(run.began).as_secs_f64(),
            took_seconds: run.took.as_secs_f64(),
            cause: run.cause.to_string(),
            digest: run.digest.clone(),
            phase: run.phase.name().into(),
            result: run.result.into(),
            message: run.message.as_deref().map(Into::into),
            steps: run.steps.kept.iter().map(ShownStep::of).collect(),
            steps_left_out: run.steps.left_out,
        }
    }
}

impl ShownStep {
    fn of(step: &Step) -> Self {
        let result = match (step.result, step.action, &step.takeover) {
            (StepResult::Found(count), Action::List, _) => format!("{count} found"),
            (StepResult::Found(0), ..) => "absent".into(),
            (StepResult::Found(_), ..) => "found".into(),
            (StepResult::Sent, _, Some(taken)) => format!("sent, taking {} from {}", taken.fields, taken.manager),
            (StepResult::Sent, ..) => "sent".into(),
            (StepResult::Skipped, ..) => "skipped".into(),
            (StepResult::Deferred, ..) => "held back, as this version is new; see `oarlock status`".into(),
            (StepResult::Failed(reason), ..) => format!("failed: {reason:?}"),
        };
        Self { action: step.action, object: step.to_string(), result }
    }
}

/// What a key's `runs` have taken from another manager on one object, again and again.
pub fn repeated_takeovers<'a>(runs: &'a [Run], kind: &str, id: &Id, now: Moment) -> Vec<&'a Takeover> {
    let mut counts = BTreeMap::new();
    let steps = runs.iter().filter(|run| now < run.began + MAX_FIGHT_PAUSE).flat_map(|run| &run.steps.kept);
    for taken in steps.filter(|step| step.is_on(kind, id)).filter_map(|step| step.takeover.as_deref()) {
        counts.entry((&taken.manager, &taken.fields)).or_insert((taken, 0)).1 += 1;
    }
    counts.into_values().filter(|(_, count)| *count > 1).map(|(taken, _)| taken).collect()
}

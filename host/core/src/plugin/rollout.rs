//! `spec.rollout`: the steps in which a new version takes a plugin's keys.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::base::defaults::{is_default, stated};
use crate::base::duration;
use crate::base::size::scalar_text;
use crate::object::names::Namespace;

pub(crate) const MAX_STEPS: usize = 20;
/// The namespaces of all steps are written to each unit's Lease.
const MAX_NAMESPACES: usize = 200;
const MAX_PAUSE: Duration = Duration::from_hours(24 * 30);
const MANUAL: &str = "manual";

/// How a new module or config takes over from the one that runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, default, expecting = "a map, as in {enabled: false}")]
pub struct RolloutSpec {
    /// With false, a new version takes every key at once, and is never rolled back. Left out: true.
    #[serde(skip_serializing_if = "is_default")]
    pub enabled: Option<bool>,
    /// A last step with all other keys follows these. Left out: 1 and 30 percent, with no pause.
    #[serde(skip_serializing_if = "is_default")]
    pub steps: Option<Vec<Step>>,
}

/// The keys that move, beside those of the earlier steps. It has one of percent and namespaces.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, default, expecting = "a map, as in {percent: 10}")]
pub struct Step {
    /// This share of each class's keys, rounded up.
    #[serde(deserialize_with = "percent", skip_serializing_if = "is_default")]
    #[cfg_attr(test, schemars(range(max = 100)))]
    pub percent: Option<u8>,
    /// The keys in these namespaces.
    #[serde(deserialize_with = "stated", skip_serializing_if = "is_default")]
    pub namespaces: Option<BTreeSet<Namespace>>,
    /// How long to wait once they have run, as in 10m; or manual, to wait for `oarlock rollout promote`.
    #[serde(skip_serializing_if = "is_default")]
    #[cfg_attr(test, schemars(with = "Option<String>"))]
    pub pause: Option<Pause>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pause {
    For(Duration),
    Manual,
}

impl Serialize for Pause {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::For(time) => duration::serialize(time, serializer),
            Self::Manual => serializer.serialize_str(MANUAL),
        }
    }
}

impl<'de> Deserialize<'de> for Pause {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = scalar_text(deserializer)?;
        let timed = duration::parse(&text).filter(|time| *time <= MAX_PAUSE).map(Self::For);
        timed.or((text == MANUAL).then_some(Self::Manual)).ok_or_else(|| {
            D::Error::custom(format!("{text:?} is not a pause; write {MANUAL}, or a time of up to 720h, as in 10m"))
        })
    }
}

fn percent<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u8>, D::Error> {
    let text = scalar_text(deserializer)?;
    let percent = text.parse().ok().filter(|percent| *percent <= 100);
    percent.map(Some).ok_or_else(|| D::Error::custom(format!("{text:?} is not a whole number from 0 to 100")))
}

impl RolloutSpec {
    pub fn is_enabled(&self) -> bool {
        self.enabled != Some(false)
    }

    /// An error starts with the field that it is about.
    pub(crate) fn check(&self) -> Result<(), String> {
        let (steps, mut reached) = (self.steps.as_deref().unwrap_or_default(), None);
        if steps.len() > MAX_STEPS {
            return Err(format!("steps: there are {}, and the limit is {MAX_STEPS}", steps.len()));
        }
        let count = steps.iter().flat_map(|step| &step.namespaces).flatten().count();
        if count > MAX_NAMESPACES {
            return Err(format!("steps: they name {count} namespaces, and the limit is {MAX_NAMESPACES}"));
        }
        for (place, step) in steps.iter().enumerate() {
            let problem = match (step.percent, &step.namespaces) {
                (Some(percent), None) if reached >= Some(percent) => {
                    format!(".percent: {percent} is no more than an earlier step's; each counts the earlier ones too")
                }
                (None, Some(names)) if names.is_empty() => ".namespaces: the list is empty; name a namespace".into(),
                (Some(_), Some(_)) | (None, None) => ": give exactly one of percent and namespaces".into(),
                _ => {
                    reached = reached.max(step.percent);
                    continue;
                }
            };
            return Err(format!("steps[{place}]{problem}"));
        }
        Ok(())
    }
}

//! The Jobs of a `CronJob`, with just the fields that the controller reads.

use jiff::Timestamp;
use oarlock_sdk::Objects;
use oarlock_sdk::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::api::Metadata;

/// Has the `CronJob`'s name. The host caches no other Jobs.
pub const LABEL: &str = "examples.oarlock.dev/cronjob";
pub const SCHEDULED_AT: &str = "examples.oarlock.dev/scheduled-at";

oarlock_sdk::kind!(Kind, "batch/v1", "Job");

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Job {
    #[serde(flatten)]
    kind: Kind,
    pub metadata: Metadata,
    status: Value,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    Active,
    Complete,
    Failed,
}

impl Job {
    pub fn state(&self) -> State {
        let conditions = self.status["conditions"].as_array().map_or(&[][..], Vec::as_slice);
        let is = |name: &str| conditions.iter().any(|it| it["type"] == name && it["status"] == "True");
        match (is("Complete"), is("Failed")) {
            (true, _) => State::Complete,
            (_, true) => State::Failed,
            _ => State::Active,
        }
    }

    pub fn scheduled_at(&self) -> Option<Timestamp> {
        self.metadata.annotations.get(SCHEDULED_AT)?.parse().ok()
    }
}

/// This `CronJob`'s Jobs, oldest first.
pub fn list(from: Objects<Job>, cx: &Context) -> Result<Vec<Job>> {
    let mut jobs = from.matching(&format!("{LABEL}={}", cx.name())).owned_by(cx.uid().unwrap_or_default()).list()?;
    jobs.sort_by_cached_key(|job| (job.scheduled_at(), job.metadata.creation_timestamp.clone()));
    Ok(jobs)
}

pub fn create(template: &Value, time: Timestamp, cx: &Context) -> Result<Job> {
    let mut metadata = json!({
        "generateName": format!("{}-", cx.name()),
        "labels": template["metadata"]["labels"],
        "annotations": template["metadata"]["annotations"],
    });
    metadata["labels"][LABEL] = cx.name().into();
    metadata["annotations"][SCHEDULED_AT] = time.to_string().into();
    cx.objects().apply_child(&json!({"metadata": metadata, "spec": template["spec"]}))
}

pub fn delete(job: &Job, cx: &Context) -> Result<()> {
    cx.objects::<Job>().delete(&job.metadata.name).map(drop)
}

//! Converts between the versions, and loses nothing on the way there and back.
//!
//! Each version can spell a schedule in ways that the other can't: `@hourly` in v1, or an explicit `*` in v2. The
//! converted object then has the original in an annotation. That counts only while it still converts to the object's
//! schedule, so it never undoes an edit.

use std::collections::BTreeMap;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::v2::Fields;
use super::{CronJob, Spec, v1, v2};

type Annotations = BTreeMap<String, String>;

/// One version's schedule.
pub trait Schedule: Default + PartialEq + Serialize + DeserializeOwned {
    type Other: Schedule<Other = Self>;

    /// Holds this version's schedule, as JSON, on an object of the other version.
    const ANNOTATION: &str;

    /// The same times in the other version. An invalid schedule stays invalid.
    fn to_other(&self) -> Self::Other;
}

impl Schedule for String {
    type Other = Fields;
    const ANNOTATION: &str = "examples.oarlock.dev/v1-schedule";

    fn to_other(&self) -> Fields {
        let text = match self.trim().to_uppercase().as_str() {
            "@YEARLY" | "@ANNUALLY" => "0 0 1 1 *",
            "@MONTHLY" => "0 0 1 * *",
            "@WEEKLY" => "0 0 * * 0",
            "@DAILY" | "@MIDNIGHT" => "0 0 * * *",
            "@HOURLY" => "0 * * * *",
            _ => self,
        };
        let parts: Vec<_> = text.split_whitespace().map(|part| (part != "*").then(|| part.to_owned())).collect();
        match <[_; 5]>::try_from(parts) {
            Ok([minute, hour, day_of_month, month, day_of_week]) => {
                Fields { minute, hour, day_of_month, month, day_of_week }
            }
            Err(_) => Fields { minute: Some(quoted(self)), ..Fields::default() },
        }
    }
}

impl Schedule for Fields {
    type Other = String;
    const ANNOTATION: &str = "examples.oarlock.dev/v2-schedule";

    fn to_other(&self) -> String {
        let parts = [&self.minute, &self.hour, &self.day_of_month, &self.month, &self.day_of_week];
        let parts = parts.map(|part| match part.as_deref().unwrap_or("*") {
            // Otherwise the minute "1 2" and an empty hour would make a valid text.
            part if part.is_empty() || part.contains(char::is_whitespace) => quoted(part),
            part => part.to_owned(),
        });
        parts.join(" ")
    }
}

/// No valid schedule has a quotation mark.
fn quoted(text: &str) -> String {
    format!("'{text}'")
}

pub fn to_v2(cronjob: v1::CronJob) -> v2::CronJob {
    convert(cronjob)
}

pub fn to_v1(cronjob: v2::CronJob) -> v1::CronJob {
    convert(cronjob)
}

fn convert<From, To: Default, S: Schedule>(cronjob: CronJob<From, S>) -> CronJob<To, S::Other> {
    let CronJob { mut metadata, spec, status, .. } = cronjob;
    let spec = Spec {
        schedule: spec.schedule.map(|schedule| convert_schedule(&schedule, &mut metadata.annotations)),
        job_template: spec.job_template,
        concurrency_policy: spec.concurrency_policy,
        suspend: spec.suspend,
        time_zone: spec.time_zone,
        starting_deadline_seconds: spec.starting_deadline_seconds,
        successful_jobs_history_limit: spec.successful_jobs_history_limit,
        failed_jobs_history_limit: spec.failed_jobs_history_limit,
    };
    CronJob { kind: To::default(), metadata, spec, status }
}

fn convert_schedule<S: Schedule>(schedule: &S, annotations: &mut Annotations) -> S::Other {
    let restored = original(schedule, annotations);
    if restored.is_some() {
        annotations.remove(S::Other::ANNOTATION);
    }
    let converted = restored.unwrap_or_else(|| schedule.to_other());
    let back = original(&converted, annotations).unwrap_or_else(|| converted.to_other());
    if back != *schedule {
        annotations.insert(S::ANNOTATION.into(), json!(schedule).to_string());
    }
    converted
}

/// What `schedule` was converted from, if that was spelled in a special way and `schedule` has not been edited since.
fn original<S: Schedule>(schedule: &S, annotations: &Annotations) -> Option<S::Other> {
    let original: S::Other = serde_json::from_str(annotations.get(S::Other::ANNOTATION)?).ok()?;
    (original.to_other() == *schedule && original != schedule.to_other()).then_some(original)
}

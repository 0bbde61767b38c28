//! The defaults and checks of a `CronJob`. The API server converts a v2 object to v1 for them.

use oarlock_sdk::prelude::*;

use crate::api::{ConcurrencyPolicy, Schedule, v1};
use crate::timetable::{parse_schedule, parse_zone};

/// A Job's name has at most 63 characters. It is the `CronJob`'s, a dash and five more.
const MAX_NAME_LENGTH: usize = 57;

#[allow(clippy::unnecessary_wraps)]
pub fn mutate(cronjob: &mut v1::CronJob, _: &Admission<v1::CronJob>) -> Result<Verdict> {
    default(cronjob);
    Ok(Verdict::allow())
}

pub fn validate(cronjob: &v1::CronJob, request: &Admission<v1::CronJob>) -> Result<Verdict> {
    // An object that was stored before a rule existed must still be able to lose its finalizers, or be mended in steps.
    let known = request.old()?.as_ref().map(problems).unwrap_or_default();
    let mut verdict = Verdict::allow();
    for problem @ (field, message) in &problems(cronjob) {
        if known.contains(problem) {
            verdict.warning(format!("{field}: {message}"));
        } else {
            verdict.error(field, message);
        }
    }
    Ok(verdict)
}

pub fn default(cronjob: &mut v1::CronJob) {
    let spec = &mut cronjob.spec;
    spec.concurrency_policy.get_or_insert(ConcurrencyPolicy::Allow);
    spec.suspend.get_or_insert(false);
    spec.successful_jobs_history_limit.get_or_insert(3);
    spec.failed_jobs_history_limit.get_or_insert(1);
    // An edit in v2 leaves this behind. If it were stored, a later conversion could have to overwrite it.
    cronjob.metadata.annotations.remove(String::ANNOTATION);
}

/// Each field that is wrong, and why.
pub fn problems(v1::CronJob { metadata, spec, .. }: &v1::CronJob) -> Vec<(&'static str, String)> {
    let too_long = || format!("must have at most {MAX_NAME_LENGTH} characters, to leave room in the names of its Jobs");
    let negative = |number: Option<i64>| number.is_some_and(i64::is_negative).then(|| "must not be negative".into());
    let checks = [
        ("metadata.name", (metadata.name.len() > MAX_NAME_LENGTH).then(too_long)),
        ("spec.schedule", parse_schedule(spec.schedule.as_deref().unwrap_or_default()).err()),
        ("spec.timeZone", parse_zone(spec.time_zone.as_deref()).err()),
        ("spec.startingDeadlineSeconds", negative(spec.starting_deadline_seconds)),
        ("spec.successfulJobsHistoryLimit", negative(spec.successful_jobs_history_limit)),
        ("spec.failedJobsHistoryLimit", negative(spec.failed_jobs_history_limit)),
    ];
    checks.into_iter().filter_map(|(field, problem)| Some((field, problem?))).collect()
}

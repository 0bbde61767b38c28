//! Runs Jobs on a schedule. It shows a kind with two versions, webhooks, the clock, and children with generated names.
//!
//! If several times have passed with no Job, as after an outage or a suspension, only the latest gets one.

pub mod api;
mod job;
#[cfg(test)]
mod tests;
mod timetable;
mod webhooks;

use jiff::Timestamp;
use oarlock_sdk::prelude::*;

use crate::api::v1::CronJob;
use crate::api::{ConcurrencyPolicy, Status};
use crate::job::{Job, State};
use crate::timetable::{Timetable, parse_schedule, parse_zone};

oarlock_sdk::export!(describe);

fn describe(_: Option<&NoConfig>) -> Module {
    Module::new()
        .controller(Controller::new("cronjob", reconcile).with_status())
        .uses(Use::of::<Job>().children().selector(job::LABEL))
        .webhook(Webhook::mutating(webhooks::mutate))
        .webhook(Webhook::validating(webhooks::validate))
        .conversion(Conversion::new().version(|v2| Ok(api::to_v1(v2)), |v1| Ok(api::to_v2(v1))))
        .crd(api::crd)
}

fn reconcile(stored: &CronJob, cx: &Context) -> Result<Outcome> {
    // It may have been stored before the webhooks were installed.
    let mut cronjob = stored.clone();
    webhooks::default(&mut cronjob);
    if let Some((field, problem)) = webhooks::problems(&cronjob).first() {
        return Err(Error::stalled(format!("{field}: {problem}")));
    }
    let timetable = Timetable {
        cron: parse_schedule(cronjob.spec.schedule.as_deref().unwrap_or_default()).map_err(Error::stalled)?,
        zone: parse_zone(cronjob.spec.time_zone.as_deref()).map_err(Error::stalled)?,
    };

    // A Job goes only by the history limits or the policy.
    cx.keep_all_children()?;
    let jobs = job::list(cx.objects(), cx)?;
    // The status comes first, because it must remember the time of a Job that is deleted.
    apply_status(&cronjob, &jobs, cx)?;
    trim(&cronjob, &jobs, cx)?;
    delete_repeats(&jobs, cx)?;
    if cronjob.spec.suspend == Some(true) {
        return Ok(Outcome::Done);
    }

    let now = Timestamp::try_from(cx.now())?;
    let Some(next) = timetable.next(now) else { return Err(Error::stalled("spec.schedule: no such date exists")) };
    if let Some(time) = timetable.latest(now).filter(|&time| is_due(time, &cronjob, &jobs)) {
        if cronjob.spec.starting_deadline_seconds.is_some_and(|limit| now.duration_since(time).as_secs() > limit) {
            cx.warning("Missed", &format!("the deadline to start the Job for {time} has passed"));
        } else if !must_wait(&cronjob, &jobs) {
            start(time, &cronjob, cx)?;
        }
    }
    Ok(Outcome::Resync(next.duration_since(now).unsigned_abs()))
}

fn last_schedule_time(cronjob: &CronJob, jobs: &[Job]) -> Option<Timestamp> {
    let recorded = cronjob.status.as_ref().and_then(|status| status.last_schedule_time.as_ref()?.parse().ok());
    jobs.iter().filter_map(Job::scheduled_at).chain(recorded).max()
}

fn is_due(time: Timestamp, cronjob: &CronJob, jobs: &[Job]) -> bool {
    let created = || cronjob.metadata.creation_timestamp.as_ref()?.parse().ok();
    last_schedule_time(cronjob, jobs).or_else(created).is_some_and(|since| time > since)
}

/// There is no need to poll: the Jobs have been read, so the end of one runs the key again.
fn must_wait(cronjob: &CronJob, jobs: &[Job]) -> bool {
    cronjob.spec.concurrency_policy == Some(ConcurrencyPolicy::Forbid)
        && jobs.iter().any(|job| job.state() == State::Active)
}

fn start(time: Timestamp, cronjob: &CronJob, cx: &Context) -> Result<()> {
    // After a lost reply or a failover, the caches may not show that this time has had its Job. The Jobs are read
    // first: if that one is gone already, the status has its time.
    let mut jobs = job::list(cx.objects().live(), cx)?;
    let live = cx.objects::<CronJob>().live().get(cx.name())?;
    let Some(live) = live.filter(|live| is_due(time, live, &jobs) && !must_wait(cronjob, &jobs)) else { return Ok(()) };

    if cronjob.spec.concurrency_policy == Some(ConcurrencyPolicy::Replace) {
        jobs.extract_if(.., |job| job.state() == State::Active).try_for_each(|job| job::delete(&job, cx))?;
    }
    let job = job::create(&cronjob.spec.job_template, time, cx)?;
    cx.event("Started", &format!("created the Job {} for {time}", job.metadata.name));
    jobs.push(job);
    apply_status(&live, &jobs, cx)
}

fn apply_status(cronjob: &CronJob, jobs: &[Job], cx: &Context) -> Result<()> {
    let active = jobs.iter().filter(|job| job.state() == State::Active).map(|job| job.metadata.name.clone());
    cx.apply_status(&Status {
        active: Some(active.collect()),
        last_schedule_time: last_schedule_time(cronjob, jobs).map(|time| time.to_string()),
    })
}

/// Deletes the oldest finished Jobs that are over the limits.
fn trim(CronJob { spec, .. }: &CronJob, jobs: &[Job], cx: &Context) -> Result<()> {
    let limits =
        [(State::Complete, spec.successful_jobs_history_limit), (State::Failed, spec.failed_jobs_history_limit)];
    for (state, limit) in limits {
        let limit = limit.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX);
        jobs.iter().rev().filter(|job| job.state() == state).skip(limit).try_for_each(|job| job::delete(job, cx))?;
    }
    Ok(())
}

/// A request that the host gave up on can still create its Job, even after the retry has made another.
fn delete_repeats(jobs: &[Job], cx: &Context) -> Result<()> {
    let same_time = jobs.chunk_by(|a, b| a.scheduled_at().is_some() && a.scheduled_at() == b.scheduled_at());
    let mut repeats = same_time.flat_map(|jobs| &jobs[1..]).filter(|job| job.state() == State::Active);
    repeats.try_for_each(|job| job::delete(job, cx))
}

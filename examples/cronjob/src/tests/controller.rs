use std::time::Duration;

use jiff::Timestamp;
use oarlock_sdk::prelude::*;
use oarlock_sdk::testing::{Cluster, Failure, Run};
use oarlock_sdk::{Kind, Reason};
use serde_json::{Value, json};

use super::cronjob;
use crate::api::v1::CronJob;
use crate::job::{Job, SCHEDULED_AT};

const HOUR: Duration = Duration::from_hours(1);

fn created_at(time: &str, spec: Value) -> Cluster {
    let cluster = Cluster::new(crate::describe);
    cluster.set_time(time.parse::<Timestamp>().unwrap().try_into().unwrap());
    cluster.put(&cronjob::<CronJob>(spec));
    cluster
}

/// An hourly `CronJob`, created at 00:10.
fn hourly(mut spec: Value) -> Cluster {
    spec["schedule"] = "@hourly".into();
    created_at("2030-01-01T00:10:00Z", spec)
}

fn run_after(cluster: &Cluster, duration: Duration) -> Run {
    cluster.advance(duration);
    cluster.reconcile::<CronJob>("report")
}

fn jobs(cluster: &Cluster) -> Vec<Value> {
    let mut jobs = cluster.list_json(&Kind::of::<Job>());
    jobs.sort_by_key(|job| job["metadata"]["annotations"][SCHEDULED_AT].to_string());
    jobs
}

/// When each Job was due, as hours and minutes in UTC.
fn times(cluster: &Cluster) -> Vec<String> {
    jobs(cluster)
        .iter()
        .map(|job| job["metadata"]["annotations"][SCHEDULED_AT].as_str().unwrap()[11..16].into())
        .collect()
}

fn finish_newest(cluster: &Cluster, condition: &str) {
    let mut job = jobs(cluster).pop().unwrap();
    job["status"] = json!({"conditions": [{"type": condition, "status": "True"}]});
    cluster.put(&job);
}

#[test]
fn each_due_time_gets_one_job_from_the_template() {
    let cluster = hourly(json!({}));
    assert_eq!(run_after(&cluster, Duration::ZERO).outcome, Ok(Outcome::Resync(Duration::from_mins(50))));
    assert!(jobs(&cluster).is_empty());

    assert_eq!(run_after(&cluster, Duration::from_mins(50)).outcome, Ok(Outcome::Resync(HOUR)));
    cluster.assert_settled::<CronJob>("report");
    let job = &jobs(&cluster)[0];
    assert_eq!((&job["metadata"]["labels"]["team"], &job["spec"]), (&json!("a"), &json!({"fieldOfALaterRelease": 1})));
    let status = json!({"active": [job["metadata"]["name"]], "lastScheduleTime": "2030-01-01T01:00:00Z"});
    assert_eq!(json!(cluster.get::<CronJob>("report").unwrap().status), status);

    run_after(&cluster, HOUR + Duration::from_millis(300));
    run_after(&cluster, Duration::from_millis(300));
    assert_eq!(times(&cluster), ["01:00", "02:00"]);
}

#[test]
fn a_job_that_could_not_be_created_is_created_by_the_retry() {
    let cluster = hourly(json!({}));
    cluster.fail_next::<Job>(Verb::Patch, Reason::Unavailable);
    assert!(run_after(&cluster, HOUR).outcome.is_err());
    run_after(&cluster, Duration::ZERO);
    assert_eq!(times(&cluster), ["01:00"]);
}

#[test]
fn a_time_gets_no_second_job_when_its_status_was_not_written_and_no_history_is_kept() {
    let cluster = hourly(json!({"successfulJobsHistoryLimit": 0}));
    run_after(&cluster, HOUR);
    let mut unrecorded = cluster.get::<CronJob>("report").unwrap();
    unrecorded.status = Some(crate::api::Status::default());
    cluster.put(&unrecorded);
    finish_newest(&cluster, "Complete");

    cluster.fail_next::<CronJob>(Verb::Patch, Reason::Unavailable);
    assert!(run_after(&cluster, Duration::ZERO).outcome.is_err());
    assert_eq!(times(&cluster), ["01:00"]);
    run_after(&cluster, Duration::ZERO);
    cluster.assert_settled::<CronJob>("report");
    assert!(jobs(&cluster).is_empty());
}

#[test]
fn a_job_that_arrives_late_for_a_time_that_has_one_is_deleted() {
    let cluster = hourly(json!({}));
    run_after(&cluster, HOUR);
    let first = jobs(&cluster);
    let mut late = first[0].clone();
    for (field, value) in [("name", "report-aaaaa"), ("uid", "late"), ("creationTimestamp", "2030-01-01T01:11:00Z")] {
        late["metadata"][field] = value.into();
    }
    cluster.put(&late);
    run_after(&cluster, Duration::from_mins(2));
    assert_eq!(jobs(&cluster), first);
}

#[test]
fn forbid_waits_for_the_running_job_and_replace_deletes_it() {
    let [forbid, replace] = ["Forbid", "Replace"].map(|policy| hourly(json!({"concurrencyPolicy": policy})));
    for cluster in [&forbid, &replace, &forbid, &replace] {
        run_after(cluster, HOUR);
        cluster.assert_settled::<CronJob>("report");
    }
    assert_eq!([times(&forbid), times(&replace)], [["01:00"], ["02:00"]]);
    finish_newest(&forbid, "Failed");
    run_after(&forbid, Duration::ZERO);
    assert_eq!(times(&forbid), ["01:00", "02:00"]);
}

#[test]
fn a_time_that_is_past_its_deadline_is_missed() {
    let cluster = hourly(json!({"startingDeadlineSeconds": 600}));
    run_after(&cluster, HOUR);
    let run = run_after(&cluster, HOUR + Duration::from_secs(1));
    assert_eq!(times(&cluster), ["01:00"]);
    assert!(run.events[0].starts_with("Warning Missed"), "{run:?}");
}

#[test]
fn a_suspended_cronjob_starts_nothing_until_it_is_resumed() {
    let cluster = hourly(json!({"suspend": true}));
    assert_eq!(run_after(&cluster, 5 * HOUR).outcome, Ok(Outcome::Done));
    assert!(jobs(&cluster).is_empty());
    cluster.put(&cronjob::<CronJob>(json!({"schedule": "@hourly"})));
    run_after(&cluster, Duration::ZERO);
    assert_eq!(times(&cluster), ["05:00"]);
}

#[test]
fn after_a_century_only_the_latest_minute_gets_a_job() {
    let cluster = created_at("2030-01-01T00:00:00Z", json!({"schedule": "* * * * *"}));
    run_after(&cluster, 100 * 365 * 24 * HOUR + Duration::from_secs(150));
    assert_eq!(times(&cluster), ["00:02"]);
}

#[test]
fn the_newest_three_successes_and_the_newest_failure_stay() {
    let cluster = hourly(json!({}));
    run_after(&cluster, HOUR);
    for condition in ["Failed", "Complete", "Failed", "Complete", "Complete", "Complete"] {
        run_after(&cluster, HOUR);
        finish_newest(&cluster, condition);
    }
    run_after(&cluster, Duration::ZERO);
    assert_eq!(times(&cluster), ["01:00", "04:00", "05:00", "06:00", "07:00"]);
}

#[test]
fn a_change_of_the_clocks_neither_skips_nor_repeats_a_fixed_time() {
    // Paris goes from 02:00 to 03:00 on 31 March 2030, and from 03:00 to 02:00 on 27 October. Both are at 01:00 UTC.
    let cases: [(_, _, &[&str]); 5] = [
        ("2030-03-30T23:45:00Z", "30 2 * * *", &["01:00"]),
        ("2030-03-30T23:45:00Z", "30 * * * *", &["00:30", "01:30", "02:30"]),
        ("2030-10-26T23:45:00Z", "30 2 * * *", &["00:30"]),
        ("2030-10-26T23:45:00Z", "30 2,3 * * *", &["00:30", "02:30"]),
        ("2030-10-26T23:45:00Z", "30 * * * *", &["00:30", "01:30", "02:30"]),
    ];
    for (start, schedule, expected) in cases {
        let cluster = created_at(start, json!({"schedule": schedule, "timeZone": "Europe/Paris"}));
        for _ in 0..12 {
            run_after(&cluster, HOUR / 4 + Duration::from_millis(7));
        }
        assert_eq!(times(&cluster), expected, "{schedule} from {start}");
    }
}

#[test]
fn a_schedule_that_is_invalid_or_never_due_stalls() {
    for schedule in ["often", "0 0 30 2 *"] {
        let cluster = created_at("2030-01-01T00:00:00Z", json!({"schedule": schedule}));
        let outcome = run_after(&cluster, HOUR).outcome;
        assert!(matches!(&outcome, Err(Failure::Stalled(why)) if why.starts_with("spec.schedule")), "{outcome:?}");
    }
}

use oarlock_sdk::testing::object;
use serde_json::{Value, json};

use super::cronjob;
use crate::api::{to_v1, to_v2, v1, v2};
use crate::webhooks::{default, problems};

const VALID: [&str; 7] =
    ["0 * * * *", "@hourly", " @Weekly", "@daily", " 0  *\t* * * ", "5/15 6 ? jan MON-FRI", "* * * * *"];
const INVALID: [&str; 8] = ["", "5", "often", "61 * * * *", "0 0 * * * *", "@every 1h", "@hourly * * * *", "é * * * *"];

fn in_v1(text: &str) -> v1::CronJob {
    cronjob(json!({"schedule": text}))
}

fn in_v2(fields: &Value) -> v2::CronJob {
    cronjob(json!({"schedule": fields}))
}

fn wrong_fields(cronjob: &v1::CronJob) -> Vec<&'static str> {
    problems(cronjob).into_iter().map(|(field, _)| field).collect()
}

#[test]
fn defaults_fill_only_what_is_left_out() {
    let mut defaulted = cronjob(json!({"failedJobsHistoryLimit": 0}));
    default(&mut defaulted);
    let spec = json!({"concurrencyPolicy": "Allow", "suspend": false, "successfulJobsHistoryLimit": 3, "failedJobsHistoryLimit": 0});
    assert_eq!(defaulted, cronjob(spec));
}

#[test]
fn each_wrong_field_is_named() {
    let mut wrong: v1::CronJob = cronjob(json!({
        "schedule": format!("{:1001}", "@hourly"), "timeZone": "Mars/Olympus",
        "startingDeadlineSeconds": -1, "successfulJobsHistoryLimit": -1, "failedJobsHistoryLimit": -1,
    }));
    wrong.metadata.name = "n".repeat(58);
    let fields = "metadata.name spec.schedule spec.timeZone spec.startingDeadlineSeconds \
        spec.successfulJobsHistoryLimit spec.failedJobsHistoryLimit";
    assert_eq!(wrong_fields(&wrong).join(" "), fields);
    wrong.metadata.name.pop();
    assert_eq!(wrong_fields(&wrong)[0], "spec.schedule");
}

#[test]
fn a_plain_schedule_converts_with_no_annotation() {
    let fields = json!({"minute": "30", "dayOfWeek": "MON"});
    assert_eq!(to_v2(in_v1("30 * * * MON")), in_v2(&fields));
    assert_eq!(to_v1(in_v2(&fields)), in_v1("30 * * * MON"));
    assert_eq!(json!(to_v2(in_v1("@hourly")).spec.schedule), json!({"minute": "0"}));
}

#[test]
fn every_text_comes_back_and_is_as_valid_without_its_annotation() {
    for text in VALID.into_iter().chain(INVALID) {
        let mut converted = to_v2(in_v1(text));
        assert_eq!(to_v1(converted.clone()), in_v1(text));
        converted.metadata.annotations.clear();
        for cronjob in [in_v1(text), to_v1(converted)] {
            assert_eq!(wrong_fields(&cronjob).is_empty(), VALID.contains(&text), "{text:?}");
        }
    }
}

#[test]
fn all_fields_come_back_and_invalid_ones_make_an_invalid_text() {
    let valid = [None, Some("*"), Some("5")];
    let parts = [&valid[..], &[Some(""), Some(" "), Some("1 2"), Some(" 5"), Some("@hourly"), Some("'5'")]].concat();
    for minute in &parts {
        for hour in &parts {
            let original = in_v2(&json!({"minute": minute, "hour": hour}));
            let converted = to_v1(original.clone());
            assert_eq!(
                wrong_fields(&converted).is_empty(),
                valid.contains(minute) && valid.contains(hour),
                "{converted:?}"
            );
            assert_eq!(to_v2(converted), original);
        }
    }
}

#[test]
fn any_edits_in_either_version_win_and_what_they_store_comes_back() {
    let texts = ["@hourly", "@daily", "0 * * * *", "5 * * * *"].map(Value::from);
    let fields = [json!({"minute": "0"}), json!({"minute": "0", "hour": "*"}), json!({"minute": "5", "month": "*"})];
    let edits = [&texts[..], &fields].concat();
    let mut all = vec![in_v1("* * * * *")];
    for _ in 0..4 {
        all = all.iter().flat_map(|stored| edits.iter().map(|schedule| edited(stored.clone(), schedule))).collect();
    }
}

/// What is stored after the schedule is set in the version that it belongs to.
fn edited(mut stored: v1::CronJob, schedule: &Value) -> v1::CronJob {
    if let Some(text) = schedule.as_str() {
        stored.spec.schedule = Some(text.into());
    } else {
        let mut shown = to_v2(stored);
        shown.spec.schedule = serde_json::from_value(schedule.clone()).unwrap();
        stored = to_v1(shown);
    }
    default(&mut stored);
    let shown = to_v2(stored.clone());
    assert!([json!(stored.spec.schedule), json!(shown.spec.schedule)].contains(schedule), "{schedule}: {stored:?}");
    assert_eq!(to_v1(shown), stored);
    stored
}

#[test]
fn a_whole_object_and_a_part_of_one_keep_every_field() {
    let mut whole = json!(in_v1("@daily"));
    whole["metadata"]["finalizers"] = json!(["a"]);
    whole["status"] = json!({"active": [], "lastScheduleTime": "2030-01-01T01:00:00+01:00"});
    let part = json!({"apiVersion": "examples.oarlock.dev/v1", "kind": "CronJob", "metadata": {"name": "report"}});
    for original in [whole, part] {
        assert_eq!(json!(to_v1(to_v2(object(original.clone())))), original);
    }
}

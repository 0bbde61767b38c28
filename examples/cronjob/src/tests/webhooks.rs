use oarlock_sdk::testing::Cluster;
use serde_json::json;

use super::cronjob;
use crate::api::{v1, v2};
use crate::describe;

#[test]
fn a_cronjob_at_either_version_gets_its_defaults() {
    let cluster = Cluster::new(describe);
    let admitted = cluster.admit(&cronjob::<v2::CronJob>(json!({"schedule": {"hour": "6"}})));
    assert_eq!(admitted.errors, [""; 0]);
    assert_eq!(admitted.object["spec"]["concurrencyPolicy"], "Allow");
    assert_eq!(cluster.get::<v1::CronJob>("report").unwrap().spec.schedule.unwrap(), "* 6 * * *");
}

#[test]
fn a_wrong_field_is_refused_unless_it_was_stored_so() {
    let (cluster, wrong) =
        (Cluster::new(describe), cronjob::<v1::CronJob>(json!({"schedule": "@daily", "timeZone": "Mars"})));
    let errors = cluster.admit(&wrong).errors;
    assert!(errors.len() == 1 && errors[0].starts_with("spec.timeZone: "), "{errors:?}");
    assert_eq!(cluster.get::<v1::CronJob>("report"), None);

    cluster.put(&wrong);
    let admitted = cluster.admit(&wrong);
    assert_eq!((admitted.errors, admitted.warnings), (Vec::new(), errors));
}

#[test]
fn every_schedule_comes_back_from_the_other_version_as_it_was() {
    let cluster = Cluster::new(describe);
    for schedule in ["30 6 * * MON-FRI", "@hourly", " 1  2 * * *", "nonsense"] {
        cluster.assert_round_trips(&cronjob::<v1::CronJob>(json!({"schedule": schedule})));
    }
    for schedule in [json!({}), json!({"minute": "*", "hour": "6"})] {
        cluster.assert_round_trips(&cronjob::<v2::CronJob>(json!({"schedule": schedule})));
    }
}

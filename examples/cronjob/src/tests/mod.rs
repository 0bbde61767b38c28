mod controller;
mod versions;
mod webhooks;

use oarlock_sdk::Resource;
use oarlock_sdk::testing::object;
use serde_json::{Value, json};

/// A `CronJob` named `report`, with a template and these other fields in its spec.
fn cronjob<T: Resource>(mut spec: Value) -> T {
    spec["jobTemplate"] = json!({"metadata": {"labels": {"team": "a"}}, "spec": {"fieldOfALaterRelease": 1}});
    object(json!({"metadata": {"name": "report", "labels": {"team": "b"}}, "spec": spec}))
}

use k8s_openapi::api::core::v1::ConfigMap;
use oarlock_sdk::Reason;
use oarlock_sdk::prelude::*;
use oarlock_sdk::testing::{Cluster, object};
use serde_json::json;

use crate::api::Greeting;

fn cluster_with_a_greeting() -> Cluster {
    let cluster = Cluster::new(crate::describe);
    let greeting = json!({"metadata": {"name": "world"}, "spec": {"name": "World"}});
    cluster.put(&object::<Greeting>(greeting));
    cluster
}

#[test]
fn a_greeting_gets_its_config_map_and_becomes_ready() {
    let cluster = cluster_with_a_greeting();

    let run = cluster.reconcile::<Greeting>("world");

    assert_eq!(run.outcome, Ok(Outcome::Done));
    let data = cluster.get::<ConfigMap>("world").unwrap().data.unwrap();
    assert_eq!(data["message"], "Hello, World!");
    let status = cluster.get::<Greeting>("world").unwrap().status.unwrap();
    assert_eq!(status.conditions[0].status, "True");
    cluster.assert_settled::<Greeting>("world");
}

#[test]
fn a_greeting_is_not_ready_until_its_config_map_is_written() {
    let cluster = cluster_with_a_greeting();
    cluster.fail_next::<ConfigMap>(Verb::Patch, Reason::Unavailable);

    let run = cluster.reconcile::<Greeting>("world");

    assert!(run.outcome.is_err());
    assert!(run.writes.is_empty());
}

#[test]
fn the_config_map_goes_with_its_greeting() {
    let cluster = cluster_with_a_greeting();
    cluster.reconcile::<Greeting>("world");
    cluster.delete::<Greeting>("world");

    let run = cluster.reconcile::<Greeting>("world");

    assert_eq!(run.writes, ["delete ConfigMap default/world"]);
}

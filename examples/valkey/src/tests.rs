use oarlock_sdk::testing::Cluster;

use super::*;
use crate::api::Status;
use crate::server::Replication;

/// Each is a name, a state and an offset.
fn survey(pods: &[(&str, &str, u64)]) -> Survey {
    let mut survey = Survey::default();
    for &(name, state, offset) in pods {
        let replication = Replication {
            primary: (state != "primary").then(|| "127.0.0.1".into()),
            is_linked: state == "linked",
            seconds_cut_off: (state == "cut off").then_some(60),
            has_keys: state != "empty",
            offset,
        };
        match state {
            "silent" => survey.silent.push(name.into()),
            _ => survey.members.push(Member {
                name: name.into(),
                address: [127, 0, 0, 1].into(),
                replication,
                is_leaving: false,
            }),
        }
    }
    survey
}

/// After `a` was the primary.
fn winner(pods: &[(&str, &str, u64)], stale: &[&str]) -> String {
    let status = Status { primary: Some("a".into()), stale: stale.iter().map(ToString::to_string).collect() };
    survey(pods).elect(&status).map_or("none".into(), |member| member.name.clone())
}

#[test]
fn the_server_with_the_most_data_takes_over_and_an_empty_one_never_does() {
    assert_eq!(survey(&[("a", "empty", 0), ("b", "empty", 0)]).elect(&Status::default()).unwrap().name, "a");
    assert_eq!(winner(&[("a", "primary", 5), ("b", "primary", 9)], &[]), "a");
    assert_eq!(winner(&[("a", "silent", 0), ("b", "cut off", 5), ("c", "cut off", 7)], &[]), "c");
    assert_eq!(winner(&[("a", "empty", 0), ("b", "cut off", 0)], &[]), "b");
    assert_eq!(winner(&[("a", "restarted", 0), ("b", "cut off", 5)], &[]), "a");
    assert_eq!(winner(&[("a", "empty", 0), ("b", "restarted", 0)], &[]), "b");
    assert_eq!(winner(&[("b", "empty", 0), ("c", "primary", 9)], &[]), "none");
}

#[test]
fn nobody_takes_over_from_a_primary_that_may_run_or_before_a_replica_that_may_have_more() {
    assert_eq!(winner(&[("a", "silent", 0), ("b", "linked", 5)], &[]), "none");
    assert_eq!(winner(&[("b", "linked", 5)], &[]), "b");
    assert_eq!(winner(&[("b", "cut off", 5), ("c", "silent", 0)], &[]), "none");
    assert_eq!(winner(&[("b", "cut off", 5), ("c", "silent", 0)], &["c"]), "b");
    assert_eq!(winner(&[("b", "cut off", 5)], &["b"]), "none");
    let status = Status { primary: Some("a".into()), stale: Vec::new() };
    assert_eq!(survey(&[("a", "primary", 9), ("b", "cut off", 5), ("c", "silent", 0)]).stale(&status), ["b", "c"]);
    assert!(survey(&[("a", "silent", 0), ("b", "cut off", 5)]).stale(&status).is_empty());
}

#[test]
fn a_primary_that_is_scaled_away_stays_until_a_linked_replica_takes_over() {
    let status = Status { primary: Some("a".into()), stale: Vec::new() };
    for (state, winner) in [("cut off", "a"), ("linked", "b")] {
        let mut survey = survey(&[("a", "primary", 9), ("b", state, 9)]);
        survey.members[0].is_leaving = true;
        assert_eq!(survey.elect(&status).unwrap().name, winner);
    }
}

#[test]
fn the_password_is_made_once_and_the_gauge_goes_with_the_valkey() {
    let cluster = Cluster::new(describe);
    let valkey = json!({"apiVersion": "examples.oarlock.dev/v1", "kind": "Valkey", "metadata": {"name": "a"}, "spec": {"replicas": 2}});
    cluster.put(&valkey);
    assert_eq!(cluster.reconcile::<Valkey>("a").outcome, Ok(Outcome::Resync(POLL)));
    let password = || cluster.get::<Secret>("a-auth").unwrap().data;
    let first = password();
    cluster.assert_settled::<Valkey>("a");
    assert_eq!((password(), cluster.metric("valkey_replicas_linked", &["default", "a"])), (first, Some(0.0)));

    cluster.delete::<Valkey>("a");
    cluster.reconcile::<Valkey>("a");
    assert_eq!(cluster.metric("valkey_replicas_linked", &["default", "a"]), None);
}

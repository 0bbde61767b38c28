use oarlock_sdk::testing::Cluster;

use super::*;
use crate::server::Replication;

/// Each is a name, a state and an offset.
fn winner(members: &[(&str, &str, u64)], recorded: Option<&str>, is_running: bool) -> Option<String> {
    let member = |&(name, state, offset): &(&str, &str, u64)| {
        let (primary, is_linked) = ((state != "primary").then(String::new), state == "linked");
        let replication = Replication { primary, is_linked, was_linked: is_linked || state == "cut off", offset };
        Member { name: name.into(), address: [127, 0, 0, 1].into(), replication }
    };
    elect(members.iter().map(member).collect::<Vec<_>>().iter(), recorded, is_running).map(|it| it.name.clone())
}

#[test]
fn the_replica_with_the_most_data_takes_over_and_an_empty_server_never_does() {
    assert_eq!(winner(&[("a", "new", 0), ("b", "new", 0)], None, false).unwrap(), "a");
    assert_eq!(winner(&[("a", "primary", 9), ("b", "primary", 5)], Some("b"), true).unwrap(), "b");
    assert_eq!(winner(&[("b", "cut off", 5), ("c", "cut off", 7)], Some("a"), true).unwrap(), "c");
    assert_eq!(winner(&[("a", "new", 0), ("b", "cut off", 0)], Some("a"), true).unwrap(), "b");
    assert_eq!(winner(&[("a", "new", 0), ("b", "new", 0)], Some("b"), true).unwrap(), "b");
    assert_eq!(winner(&[("b", "new", 0), ("c", "primary", 9)], Some("a"), false), None);
}

#[test]
fn a_primary_that_its_replicas_still_reach_stays_while_its_pod_does() {
    assert_eq!(winner(&[("b", "linked", 5)], Some("a"), true), None);
    assert_eq!(winner(&[("b", "linked", 5)], Some("a"), false).unwrap(), "b");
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

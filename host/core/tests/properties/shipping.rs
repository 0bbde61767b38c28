use std::collections::BTreeSet;

use oarlock_core::object::names::Digest;
use oarlock_core::plugin::manifest::Manifest;
use oarlock_core::plugin::rights::{ClusterScoped, for_plugin};
use oarlock_core::plugin::status::{LocalStatus, NotReadyReason, Readiness, Status, StatusLeader, StatusWriter};
use proptest::prelude::*;
use serde_json::json;

use crate::fixtures::seeded;

fn local_status(number: u8) -> LocalStatus {
    let readiness = match number {
        0 => Readiness::Pending,
        1 => Readiness::Ready(None),
        _ => Readiness::Blocked(NotReadyReason::InvalidSpec, number.to_string()),
    };
    LocalStatus {
        held: None,
        is_recounting: false,
        failing: None,
        generation: 1,
        readiness,
        digest: (number == 1).then(|| Digest::of(b"")),
        units: Vec::new(),
        good: None,
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn replicas_stop_writing_status_whatever_each_of_them_sees(
        epochs in prop::collection::vec((prop::array::uniform3(0..5_u8), prop::option::of(0..3_usize)), 1..8),
        order in prop::collection::vec(0..3_usize, 12),
    ) {
        let (mut stored, mut voices) = (Status::default(), <[StatusWriter; 3]>::default());
        for (outlooks, leader) in epochs {
            let mut writes = [0; 3];
            for replica in order.iter().copied().chain(0..3) {
                let speaker = leader.map_or(StatusLeader::Nobody, |it| if it == replica { StatusLeader::ThisReplica } else { StatusLeader::Another });
                if let Some(next) = voices[replica].next(&stored, &local_status(outlooks[replica]), speaker, "now") {
                    voices[replica].wrote(local_status(outlooks[replica]));
                    (stored, writes[replica]) = (next, writes[replica] + 1);
                }
            }
            prop_assert!(writes.iter().all(|count| *count <= 1), "{:?}", writes);
            if let Some(leader) = leader {
                prop_assert_eq!(&stored.showing(&local_status(outlooks[leader]), "later"), &stored);
            }
        }
    }
}

fn full_spec() -> serde_json::Value {
    json!({
           "module": {"oci": {"ref": "example.com/a:1", "pullSecret": "login", "plainHttp": true}, "digest": Digest::of(b"")},
           "config": {"a": [1, null]},
           "classes": [{"name": "a", "config": {"a": null}, "default": true, "shards": 2}],
           "shards": 3,
           "namespaces": ["shop"],
           "grants": [{"apiGroups": [""], "resources": ["secrets"], "verbs": ["*"], "resourceNames": ["a"], "namespaces": ["*"]}],
           "network": [{"origin": "https://example.com:443", "caFrom": {"secret": {"namespace": "a", "name": "a", "key": "a"}}},
    {"origin": "http://*:*", "addresses": ["10.0.0.0/8"], "proxy": "http://a:1"}, {"pods": "a", "ports": [1], "namespaces": ["*"]}, {"services": "a", "ports": [1]}],
           "webhooks": [{"resource": "deployments.apps/scale", "types": ["mutating", "validating"], "failurePolicy": "Fail"}],
           "limits": {"memory": "3Mi", "timeout": "1m30s500ms", "workers": 2},
       })
}

#[test]
fn a_spec_is_written_as_it_was_read_and_without_defaults() {
    for spec in [full_spec(), json!({"module": {"configMap": {"name": "a", "key": "b"}}})] {
        assert_eq!(json!(Manifest::from_parts("a", &spec).unwrap().spec), spec);
    }
}

#[test]
fn a_star_among_the_verbs_never_gives_the_host_more_than_a_plugin_can_use() {
    let manifest = Manifest::from_parts("a", &full_spec()).unwrap();
    let rights = for_plugin(&manifest.spec, &"host".parse().unwrap(), &ClusterScoped::default()).unwrap();
    let on_any_secret: BTreeSet<_> = rights
        .iter()
        .filter(|it| it.plural == "secrets" && it.subresource.is_empty() && it.name.is_empty())
        .map(|it| it.verb.as_str())
        .collect();
    assert_eq!(on_any_secret, ["create", "get", "list", "watch"].into());
}

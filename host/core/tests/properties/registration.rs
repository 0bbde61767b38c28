//! Replicas that register webhooks with no leader.

use std::collections::BTreeMap;

use oarlock_core::object::names::{Namespace, PluginName};
use oarlock_core::plugin::access::Access;
use oarlock_core::plugin::descriptor::Descriptor;
use oarlock_core::plugin::manifest::Manifest;
use oarlock_core::plugin::webhook::WebhookType;
use oarlock_core::webhook::endpoint::Endpoint;
use oarlock_core::webhook::registration::{Plan, Planner, Progress, Registration};
use oarlock_core::webhook::replicas::{Replica, ReplicaState, Replicas, short_hash};
use oarlock_core::webhook::storage::{check_conversion, managed_fields_at};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::fixtures::{ms, seeded};

const KINDS: [(&str, &str); 2] = [("Pod", "pods"), ("Secret", "secrets")];

fn authority(number: usize) -> String {
    format!("-----BEGIN CERTIFICATE-----\n{number}\n-----END CERTIFICATE-----\n")
}

struct Model {
    endpoint: Endpoint,
    replica: Replica,
    registrations: BTreeMap<PluginName, Registration>,
    authority: String,
}

impl Model {
    /// For each plugin: 0 and 1 are versions, 2 is one that is loading, and 3 is none.
    fn new(place: usize, versions: &[usize], serves: usize) -> Self {
        let namespace: Namespace = "host".parse().unwrap();
        let (endpoint, mut registrations, mut plugins) =
            (Endpoint::Service(namespace.clone()), BTreeMap::new(), BTreeMap::new());
        for (number, &version) in versions.iter().enumerate().filter(|(_, version)| **version < 3) {
            let name: PluginName = format!("p{number}").parse().unwrap();
            if let Some((kind, resource)) = KINDS.get(version) {
                let spec =
                    json!({"module": {"path": ""}, "webhooks": [{"resource": resource, "types": ["validating"]}]});
                let access = Access::new(&Manifest::from_parts("p", &spec).unwrap().spec, &namespace);
                let descriptor =
                    json!({"controllers": [], "webhooks": [{"type": "validating", "apiVersion": "v1", "kind": kind}]});
                let webhooks = Descriptor::parse(&descriptor.to_string()).unwrap().webhooks;
                registrations.insert(name.clone(), Registration::new(&name, &webhooks, &access, &access, &endpoint));
            }
            plugins.insert(name.clone(), registrations.get(&name).map(Registration::offer));
        }
        let (identity, state, authority) = (place.to_string(), ReplicaState::Ready, authority(serves));
        let replica =
            Replica { identity, endpoint: endpoint.to_string(), state, authority: short_hash(&authority), plugins };
        Self { endpoint, replica, registrations, authority }
    }

    fn plan(&self, all: &[Self], stored: &Value) -> Plan {
        let others: Vec<Replica> = all.iter().map(|it| it.replica.clone()).filter(|it| *it != self.replica).collect();
        let (Self { endpoint, replica, registrations, .. }, newest) = (self, authority(2));
        let planner = Planner {
            endpoint,
            own: replica,
            registrations,
            others: Some(&others),
            authorities: [&newest, &self.authority],
        };
        planner.configuration(WebhookType::Validating, stored.as_array().unwrap())
    }
}

fn entries(stored: &Value, plugin: usize) -> Vec<&str> {
    let names = stored.as_array().unwrap().iter().map(|entry| entry["name"].as_str().unwrap());
    names
        .filter(|name| name.ends_with(&format!(".p{plugin}.oarlock.dev")))
        .map(|name| name.split('.').next().unwrap())
        .collect()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn replicas_come_to_rest_and_change_a_plugins_entries_only_when_all_agree(
        earlier in prop::collection::vec(0..4_usize, 2),
        replicas in prop::collection::vec((prop::collection::vec(0..4_usize, 2), 0..3_usize), 1..4),
    ) {
        let alone = [Model::new(0, &earlier, 0)];
        let before = alone[0].plan(&alone, &json!([])).change.unwrap_or(json!([]));
        let all: Vec<Model> = replicas.iter().enumerate().map(|(place, (versions, serves))| Model::new(place, versions, *serves)).collect();
        let stored = all.iter().fold(before.clone(), |stored, model| model.plan(&all, &stored).change.unwrap_or(stored));
        for model in &all {
            let plan = model.plan(&all, &stored);
            prop_assert_eq!(plan.change, None);
            prop_assert!(plan.trusted.is_none_or(|it| it.contains(&model.replica.authority) && it.contains(&short_hash(&authority(2)))));
            prop_assert!(model.registrations.keys().all(|plugin| plan.progress[plugin] != Progress::Pending));
        }
        for plugin in 0..2 {
            let expected = match replicas[0].0[plugin] {
                version if version == 2 || replicas.iter().any(|(own, _)| own[plugin] != version) => entries(&before, plugin),
                version => Vec::from_iter(KINDS.get(version).map(|(_, resource)| *resource)),
            };
            prop_assert_eq!(entries(&stored, plugin), expected);
        }
    }
}

#[test]
fn a_replica_is_gone_when_it_has_been_silent_while_this_one_could_listen() {
    let [own, other] = [0, 1].map(|place| Model::new(place, &[], 0).replica);
    let seen = |beat| [&own, &other].iter().map(|it| (it.annotation_name(), it.annotation(beat).into())).collect();
    let mut replicas = Replicas::new(&own, ms(15));
    for (beat, now) in [(1, 0), (2, 10), (2, 20)] {
        replicas.observe(&seen(beat), ms(now));
    }
    assert_eq!((replicas.live(ms(24)), replicas.live(ms(25))), (vec![other.clone()], Vec::new()));
    assert_eq!(replicas.expired(ms(25)).collect::<Vec<_>>(), [other.annotation_name()]);
    replicas.lose_sight(ms(24));
    assert_eq!(replicas.live(ms(38)), [other]);
}

#[test]
fn a_conversion_must_cover_the_stored_versions_and_in_a_swap_the_served_ones() {
    let crd = |stored: &[&str]| {
        let versions = ["v1", "v2", "v3"].map(|name| json!({"name": name, "served": true, "storage": name == "v2"}));
        let spec = json!({"versions": versions, "conversion": {"strategy": "Webhook"}});
        json!({"metadata": {"name": "things.a.dev"}, "spec": spec, "status": {"storedVersions": stored}})
    };
    let conversion = json!({"type": "conversion", "apiVersion": "a.dev/v2", "kind": "Thing", "versions": ["v3"]});
    let webhooks =
        Descriptor::parse(&json!({"controllers": [], "webhooks": [conversion]}).to_string()).unwrap().webhooks;
    assert!(
        check_conversion(&crd(&["v1", "v2"]), &webhooks, false)
            .unwrap_err()
            .contains("v1 of things.a.dev, at which objects are stored")
    );
    assert!(
        check_conversion(&crd(&["v2"]), &webhooks, true)
            .unwrap_err()
            .contains("v1 of things.a.dev, which the cluster serves")
    );
    assert_eq!(check_conversion(&crd(&["v2"]), &webhooks, false), Ok(()));
    assert!(check_conversion(&crd(&["v2"]), &[], false).unwrap_err().contains("--drop-conversion"));
}

#[test]
fn one_managers_entries_at_two_versions_become_one() {
    let entry = |version: &str, fields: Value| json!({"manager": "m", "operation": "Update", "apiVersion": version, "fieldsV1": fields});
    let object =
        json!({"metadata": {"managedFields": [entry("a/v1", json!({"f:a": {}})), entry("a/v2", json!({"f:b": {}}))]}});
    let moved = managed_fields_at(&object, "a/v2", &["a/v2".into()]).unwrap();
    assert_eq!(moved, [entry("a/v2", json!({"f:a": {}, "f:b": {}}))]);
    assert_eq!(managed_fields_at(&json!({"metadata": {"managedFields": moved}}), "a/v2", &["a/v2".into()]), None);
    assert_eq!(managed_fields_at(&object, "a/v2", &["a/v1".into(), "a/v2".into()]), None);
}

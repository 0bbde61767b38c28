use std::sync::Arc;

use oarlock_core::blueprint::{Duty, outline};
use oarlock_core::child::{Kinship, Leftover};
use oarlock_core::descriptor::Descriptor;
use oarlock_core::names::Role;
use oarlock_core::object::{Id, Object};
use oarlock_core::phase::{Phase, Work};
use proptest::option::of;
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Value, json};

use crate::fixtures::{kind, manifest, parse, seeded};

/// The duties of the classes `a`, which is the default, and `b`.
fn duties() -> Vec<Duty> {
    let controller =
        json!({"name": "c", "primary": {"apiVersion": "networking.k8s.io/v1", "kind": "Ingress"}, "perClass": {}});
    let descriptor = Descriptor::parse(&json!({"controllers": [controller]}).to_string()).unwrap();
    let units =
        outline(&manifest("p", json!({"classes": [{"name": "a", "default": true}, {"name": "b"}]})), &descriptor)
            .unwrap();
    units.into_iter().flat_map(|unit| unit.complete(descriptor.clone()).unwrap().duties).collect()
}

fn primary(name: &str, uid: &str) -> Arc<Object> {
    parse(&json!({"metadata": {"namespace": "ns", "name": name, "uid": uid}}))
}

fn child(duty: &Duty, primary: &Object, namespace: &str) -> Value {
    let mut body = json!({"metadata": {"namespace": namespace, "name": "child"}});
    duty.stamp(Some(primary), &kind(), &Id::new(namespace, "child"), &mut body).unwrap();
    body["metadata"]["managedFields"] =
        json!([{"manager": duty.marks.manager(Role::Child, None), "operation": "Apply"}]);
    body
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn an_object_has_one_class_and_the_field_wins(field in of(select(vec!["a", "b", "c"])), annotation in of(select(vec!["a", "b", "c"]))) {
        let mut ingress = json!({"metadata": {"name": "i"}, "spec": {"ingressClassName": field}});
        if let Some(annotation) = annotation {
            ingress["metadata"]["annotations"] = json!({"kubernetes.io/ingress.class": annotation});
        }
        let takers: Vec<bool> = duties().iter().map(|duty| duty.takes(&parse(&ingress))).collect();
        let class = field.or(annotation).unwrap_or("a");
        prop_assert_eq!(takers, [class == "a", class == "b"]);
    }

    #[test]
    fn only_a_live_primary_of_the_class_is_applied_and_whatever_is_held_is_let_go(
        exists: bool, in_class: bool, terminating: bool, finalizer: bool, applied: bool, held in of(select(vec!["u", "old"])),
    ) {
        let duty = &duties()[1];
        let object = parse(&json!({
            "metadata": {
                "name": "i", "uid": "u", "deletionTimestamp": terminating.then_some("2026-01-01T00:00:00Z"),
                "finalizers": Vec::from_iter(finalizer.then(|| duty.marks.finalizer())),
                "managedFields": [{"manager": duty.marks.manager(if applied { Role::Primary } else { Role::Child }, None), "operation": "Apply"}],
            },
            "spec": {"ingressClassName": if in_class { "b" } else { "c" }},
        }));
        let work = duty.work(exists.then_some(&*object), held);
        let is_wanted = exists && in_class && !terminating;
        prop_assert_eq!(work == Work::Run(Phase::Apply), is_wanted && held != Some("old"));
        prop_assert_eq!(work == Work::LetGoOfPredecessor, is_wanted && held == Some("old"));
        prop_assert_eq!(work == Work::Run(Phase::Finalize), exists && terminating && finalizer);
        prop_assert_eq!(work == Work::Nothing, !(is_wanted || held.is_some() || (exists && (finalizer || applied))));
    }

    #[test]
    fn only_a_child_that_is_still_the_keys_own_is_deleted(
        namespace in select(vec!["ns", "elsewhere"]), copied: bool, freed: bool, taken: bool, terminating: bool,
    ) {
        let (duty, parent) = (&duties()[0], primary("p", "u"));
        let mut body = child(duty, &parent, namespace);
        let is_owned = namespace == "ns";
        prop_assert_eq!(body["metadata"]["ownerReferences"].is_array(), is_owned);
        for (applies, field, value) in [
            (copied, "name", json!("copy")),
            (freed, "ownerReferences", json!([])),
            (taken, "ownerReferences", json!([{"uid": "stranger", "controller": true}])),
            (terminating, "deletionTimestamp", json!("2026-01-01T00:00:00Z")),
        ] {
            if applies {
                body["metadata"][field] = value;
            }
        }
        let (object, is_own) = (parse(&body), !(copied || taken || (freed && is_owned)));
        prop_assert_eq!(duty.leftover(&object), (is_own && !terminating).then_some(Leftover::Delete));
        prop_assert_eq!(duty.kinship(Some(&parent), &object) == Kinship::Own, is_own);
        prop_assert!(matches!(duty.kinship(Some(&primary("other", "v")), &object), Kinship::Foreign | Kinship::Unowned));
        prop_assert_eq!(duties()[1].leftover(&object), None);
    }
}

#[test]
fn the_old_class_only_withdraws_from_a_child_that_the_new_class_has_taken() {
    let (duties, parent) = (duties(), primary("p", "u"));
    let before = child(&duties[0], &parent, "ns");
    assert_eq!(duties[1].kinship(Some(&parent), &parse(&before)), Kinship::Reclaimable);
    let mut after = child(&duties[1], &parent, "ns");
    after["metadata"]["managedFields"] = before["metadata"]["managedFields"].clone();
    assert_eq!(duties[0].leftover(&parse(&after)), Some(Leftover::Withdraw));
}

#[test]
fn an_orphan_is_a_stranger_to_a_new_primary_of_the_same_name() {
    let duty = &duties()[0];
    let mut orphan = child(duty, &primary("p", "old"), "ns");
    orphan["metadata"]["ownerReferences"] = json!([]);
    assert_eq!(duty.kinship(Some(&primary("p", "new")), &parse(&orphan)), Kinship::Unowned);
}

//! Carrying a webhook's change over to the object that it was made on.

use oarlock_core::object::kind::Kind;
use oarlock_core::webhook::conversion::ConversionReview;
use oarlock_core::webhook::merge::{converted, mutated};
use proptest::prelude::*;
use serde_json::{Value, json};

use crate::fixtures::seeded;

fn tree() -> impl Strategy<Value = Value> {
    prop_oneof![(0..3).prop_map(Value::from), "[ab]".prop_map(Value::from)].prop_recursive(3, 24, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::btree_map("name|a|b", inner, 0..4).prop_map(|fields| json!(fields)),
        ]
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_module_that_sees_every_field_gets_just_what_it_returns(before in tree(), after in tree()) {
        prop_assert_eq!(mutated(&before, &before, &after), Ok(after));
    }

    #[test]
    fn a_module_that_changes_nothing_changes_nothing_whatever_its_type_makes_of_the_object(original in tree(), seen in tree()) {
        prop_assert_eq!(mutated(&original, &seen, &seen), Ok(original));
    }

    #[test]
    fn each_named_item_keeps_its_own_unknown_field_through_any_edit_of_the_list(
        count in 0..8_usize,
        kept in Just((0..12_usize).collect::<Vec<_>>()).prop_shuffle(),
        length in 0..12_usize,
        edits in any::<u16>(),
    ) {
        let seen = |number: usize| json!({"name": number.to_string(), "image": number, "size": null});
        let whole = |number: usize| json!({"name": number.to_string(), "image": number, "unknown": number});
        let edit = |number: usize, mut item: Value| {
            if edits >> number & 1 == 1 {
                item["size"] = 1.into();
            }
            item
        };
        let after: Value = kept[..length].iter().map(|&number| edit(number, seen(number))).collect();
        let new = |number: usize| json!({"name": number.to_string(), "image": number});
        let expected: Value = kept[..length].iter().map(|&it| edit(it, if it < count { whole(it) } else { new(it) })).collect();
        prop_assert_eq!(mutated(&(0..count).map(whole).collect(), &(0..count).map(seen).collect(), &after), Ok(expected));
    }
}

#[test]
fn items_without_names_are_followed_by_their_keys() {
    let original = json!([{"key": "a", "effect": "x", "newer": 1}, {"key": "b", "effect": "y", "newer": 2}]);
    let before = json!([{"key": "a", "effect": "x"}, {"key": "b", "effect": "y"}]);
    let after = json!([{"key": "c", "effect": "z"}, {"key": "a", "effect": "x"}, {"key": "b", "effect": "z"}]);
    let expected = json!([after[0], original[0], {"key": "b", "effect": "z", "newer": 2}]);
    assert_eq!(mutated(&original, &before, &after), Ok(expected));
}

#[test]
fn a_types_own_defaults_reach_a_converted_object_but_not_a_mutated_one() {
    let metadata = json!({"name": "a", "uid": "1", "labels": {"a": "b"}});
    let original = json!({"apiVersion": "a.b/v1", "kind": "K", "metadata": metadata, "spec": {"old": 1, "unknown": 2}});
    let before = json!({"metadata": {"name": "a"}, "spec": {"old": 1, "filled": 0}, "status": {"count": 0}});
    let after = json!({"metadata": {"name": "b", "annotations": {"c": "d"}}, "spec": {"new": 1, "filled": 0}, "status": {"count": 0}});
    let object = mutated(&original, &before, &after).unwrap();
    assert_eq!(json!([object["spec"], object["status"]]), json!([{"new": 1, "unknown": 2}, null]));
    assert_eq!(
        converted(&original, &before, &after, &Kind::new("a.b/v2", "K")).unwrap(),
        json!({
            "apiVersion": "a.b/v2", "kind": "K", "spec": {"new": 1, "filled": 0, "unknown": 2}, "status": {"count": 0},
            "metadata": {"name": "a", "uid": "1", "labels": {"a": "b"}, "annotations": {"c": "d"}},
        })
    );
}

#[test]
fn a_long_list_is_converted_in_batches_that_leave_out_what_is_at_the_desired_version() {
    let object = |number: usize| json!({"apiVersion": format!("a.b/v{}", number % 2), "kind": "K", "filler": "x".repeat(100 << 10)});
    let body = json!({"request": {"uid": "1", "desiredAPIVersion": "a.b/v0", "objects": (0..10).map(object).collect::<Value>()}});
    assert_eq!(ConversionReview::parse(body.to_string().as_bytes()).unwrap().batches(), [0..2, 2..4, 4..5]);
}

#[test]
fn a_conversion_keeps_the_nulls_of_a_part_that_it_moves_and_unknown_fields_in_lists_of_lists() {
    let original = json!({"values": {"limits": null}, "rows": [[{"a": 1, "unknown": 2}]]});
    let before = json!({"values": {"limits": null}, "rows": [[{"a": 1}]]});
    let after = json!({"helm": {"values": {"limits": null}, "unset": null}, "rows": [[{"a": 1}]]});
    let object = converted(&original, &before, &after, &Kind::new("a.b/v2", "K")).unwrap();
    assert_eq!(json!([object["helm"], object["rows"]]), json!([{"values": {"limits": null}}, original["rows"]]));
}

#[test]
fn items_that_share_a_name_keep_their_own_fields() {
    let seen = |path: &str| json!({"name": "config", "mountPath": path});
    let whole = |path: &str| json!({"name": "config", "mountPath": path, "subPath": path});
    let read_only = |mut mount: Value| {
        mount["readOnly"] = true.into();
        mount
    };
    let (all, kept) = (["/drop", "/a", "/b"], ["/a", "/b"]);
    let merged = mutated(&json!(all.map(whole)), &json!(all.map(seen)), &json!(kept.map(seen).map(read_only)));
    assert_eq!(merged, Ok(json!(kept.map(whole).map(read_only))));
}

#[test]
fn a_change_that_could_lose_or_misplace_unknown_fields_fails() {
    let rules = json!([{"host": "a", "http": 1}, {"host": "b", "http": 2}]);
    let cases = [
        [json!([{"name": "old", "hostPath": "/etc"}]), json!([{"name": "old"}]), json!([{"name": "new"}])],
        [rules.clone(), json!([{"host": "a"}, {"host": "b"}]), json!([{"host": "c"}])],
        [
            json!([{"name": "a", "path": 1}, {"name": "a", "path": 2}]),
            json!([{"name": "a"}, {"name": "a"}]),
            json!([{"name": "a"}]),
        ],
    ];
    for [original, before, after] in cases {
        assert!(mutated(&original, &before, &after).unwrap_err().contains("serde(flatten)"), "{after}");
    }
    let in_place = mutated(&rules, &json!([{"host": "a"}, {"host": "b"}]), &json!([{"host": "c"}, {"host": "d"}]));
    assert_eq!(in_place, Ok(json!([{"host": "c", "http": 1}, {"host": "d", "http": 2}])));
}

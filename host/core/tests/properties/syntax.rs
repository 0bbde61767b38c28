use std::collections::BTreeMap;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use oarlock_core::base::size::Size;
use oarlock_core::base::text::{printable, shorten};
use oarlock_core::call::Target;
use oarlock_core::object::field_path::FieldPath;
use oarlock_core::object::kind::{Kind, Resource};
use oarlock_core::object::redact::Redactor;
use oarlock_core::object::selector::Selector;
use oarlock_core::object::{Extent, Id, Object};
use proptest::prelude::*;
use serde_json::json;

use crate::fixtures::{kind, seeded};

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_selector_means_what_it_does_to_kubectl(
        parts in prop::collection::vec(("(a|x\\.io/b)", 0..7_u8, "[pq]?"), 0..4),
        labels in prop::collection::btree_map("(a|x\\.io/b)", "[pqr]?", 0..3),
    ) {
        let labels: BTreeMap<String, String> = labels;
        let (texts, verdicts): (Vec<String>, Vec<bool>) = parts.iter().map(|(key, form, value)| {
            let has = labels.get(key);
            let in_set = has.is_some_and(|has| has == value || has == "r");
            match form {
                0 => (key.clone(), has.is_some()),
                1 => (format!("!{key}"), has.is_none()),
                2 => (format!("{key}={value}"), has == Some(value)),
                3 => (format!("{key} == {value}"), has == Some(value)),
                4 => (format!("{key}!={value}"), has != Some(value)),
                5 => (format!("{key} in ({value}, r)"), in_set),
                _ => (format!("{key} notin(r,{value})"), !in_set),
            }
        }).unzip();
        let selector: Selector = texts.join(", ").parse().unwrap();
        prop_assert_eq!(selector.matches_labels(|key| labels.get(key).map(String::as_str)), !verdicts.contains(&false));
        prop_assert_eq!(selector.to_string().parse(), Ok(selector));
    }

    #[test]
    fn any_text_is_either_refused_as_a_selector_or_holds_only_label_syntax(text in "[a=!(), &%#\n]{0,8}( in \\([a,&]{0,3}\\))?") {
        if let Ok(selector) = text.parse::<Selector>() {
            prop_assert!(!selector.to_string().contains(['&', '%', '#', '\n']));
        }
    }

    #[test]
    fn a_name_can_never_leave_its_path_segment(namespace in "(ns|[a./%]{0,3})", name in "[a./%?#& \\\\é]{1,6}") {
        let resource = Resource { kind: kind(), plural: "configmaps".into(), namespaced: true };
        if let Ok(id) = (Target { kind: kind(), namespace: Some(namespace), name }).id(&resource, &Id::default(), false) {
            let path = resource.object_path(&id, "");
            let segments: Vec<&str> = path.split('/').collect();
            prop_assert_eq!((segments.len(), segments[5]), (7, "configmaps"));
            prop_assert!(!path.contains(['?', '#', ' ', '\\']) && !segments.contains(&"..") && !segments.contains(&"."));
        }
    }

    #[test]
    fn shown_text_is_one_line_within_its_limit(text in "(\\PC|[\n\r\u{1b}\u{9b}\u{202e}]){0,60}", max in 3..100_usize) {
        prop_assert!(shorten(&text, max).len() <= max && text.starts_with(shorten(&text, max).trim_end_matches('…')));
        let shown = printable(&text);
        prop_assert!(!shown.contains(['\n', '\r', '\u{1b}', '\u{9b}', '\u{202e}']), "{}", shown);
    }

    #[test]
    fn no_usual_spelling_of_a_secret_survives_redaction(values in prop::collection::vec("[A-Z]{4}[A-Z\"\n\\\\é]{0,20}", 1..4)) {
        let data: BTreeMap<usize, String> = values.iter().map(|value| BASE64_STANDARD.encode(value)).enumerate().collect();
        let mut redactor = Redactor::default();
        redactor.learn(&json!({"data": data}));
        for value in &values {
            let text = format!("<{value}|{value:?}|{}|{:?}|{}>", json!(value), value.as_bytes(), BASE64_STANDARD.encode(value));
            let text = format!("{text}{:#?}{}", value.as_bytes(), json!(value.as_bytes()));
                        let text = format!("{text}{}", json!(value.as_bytes()).to_string().replace(',', " "));
            let rest = redactor.redact(&text).replace("[secret]", "");
            prop_assert!(!rest.contains(char::is_alphanumeric), "{}", rest);
        }
    }

    #[test]
    fn a_size_reads_back_as_it_is_shown(count in 0..100_000_u64, shift in 0..31_u8) {
        prop_assert_eq!(Size(count << shift).to_string().parse(), Ok(Size(count << shift)));
    }
}

#[test]
fn a_field_path_goes_through_lists_and_into_dotted_keys() {
    let json =
        json!({"spec": {"rules": [{"host": "a"}, {}, {"host": ["b", 7]}]}, "metadata": {"labels": {"x.io/y": "z"}}});
    let values = |path: &str| FieldPath::try_from(path.to_owned()).map(|path| path.values(&json.to_string()));
    assert_eq!(values("spec.rules.host").unwrap(), ["a", "b", "7"]);
    assert_eq!(values("metadata.labels[x.io/y]").unwrap(), ["z"]);
    assert!(["", "spec..host", "spec[open", "spec.rules[*].host"].iter().all(|path| values(path).is_err()));
}

#[test]
fn an_object_nested_past_any_parsers_limit_is_still_cached_whole() {
    let deep = format!("{}{}", "[".repeat(5000), "]".repeat(5000));
    let json = format!(r#"{{"metadata":{{"name":"deep"}},"spec":{{"class":"a","deep":{deep}}}}}"#);
    let object = Object::parse(&json, &kind(), Extent::Whole).unwrap();
    assert!(object.json().contains(&deep) && object.json().contains(r#""kind":"ConfigMap""#));
    assert_eq!(FieldPath::try_from("spec.class".to_owned()).unwrap().values(object.json()), ["a"]);
}

#[test]
fn plurals_follow_english() {
    let plurals =
        ["Ingress", "Policy", "Gateway", "Endpoints", "Pod"].map(|kind| Kind::new("v1", kind).likely_plural());
    assert_eq!(plurals, ["ingresses", "policies", "gateways", "endpoints", "pods"]);
}

#[test]
fn an_origin_is_exactly_a_scheme_a_host_and_a_port() {
    let origin =
        |text: &str| text.parse::<oarlock_core::network::origin::Origin>().map(|origin| origin.to_string()).ok();
    for text in ["https://a.example", "https://A.Example:443/", "HTTPS://a.example"] {
        assert_eq!(origin(text).unwrap(), "https://a.example:443");
    }
    assert_eq!(origin("http://[::1]:8080").unwrap(), "http://[::1]:8080");
    let bad = [
        "a.example",
        "ftp://a.example",
        "https://*.example",
        "https://a.example/v1",
        "https://a.example@b.example",
        "https://a.example:99999",
    ];
    assert_eq!(bad.map(origin), [const { None }; 6]);
}

#[test]
fn a_text_that_would_take_too_long_to_check_is_withheld() {
    let lines: Vec<String> = (0..5000).map(|n| format!("{n:020}")).collect();
    let mut redactor = Redactor::default();
    redactor.learn_bytes(lines.join("\n").as_bytes());
    assert_eq!(redactor.redact(&format!("a {} b", lines[7])), "a [secret] b");
    assert!(redactor.redact(&"0".repeat(1 << 20)).starts_with("[withheld"));
    redactor.learn_bytes(&vec![0; 16 << 20]);
    assert!(redactor.redact("anything").starts_with("[withheld"));
}

#[test]
fn a_body_of_too_many_parts_is_refused_before_it_is_parsed() {
    let parse = |item: &str, count| oarlock_core::write::parse_body(&format!("[{}0]", item.repeat(count))).is_ok();
    assert!(parse(r#"{"":0},"#, 20_000) && parse(r#""{[\",,,","#, 100_000));
    assert!(!parse(r#"{"":0},"#, 60_000) && !parse("0,", 600_000));
}

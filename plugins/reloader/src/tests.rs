use oarlock_sdk::Kind;
use oarlock_sdk::testing::{Cluster, Failure};
use serde_json::{Value, json};

fn set(cluster: &Cluster, source: &str, value: &str, annotations: &Value) {
    let (kind, name) = source.split_once('/').unwrap();
    cluster.put(&json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "annotations": annotations}, "data": {"v": value}}));
}

const USED: [&str; 10] = [
    "ConfigMap/env",
    "ConfigMap/from",
    "ConfigMap/init",
    "ConfigMap/volume",
    "ConfigMap/projected",
    "Secret/env",
    "Secret/from",
    "Secret/init",
    "Secret/volume",
    "Secret/projected",
];

fn cluster_with(annotations: &Value) -> Cluster {
    let cluster = Cluster::new(crate::describe);
    let from = |name: &str| json!([{"configMapRef": {"name": name}}, {"secretRef": {"name": name}}]);
    let env = json!([{"value": "x"}, {"valueFrom": {"configMapKeyRef": {"name": "env"}}}, {"valueFrom": {"secretKeyRef": {"name": "env"}}}]);
    let projected = json!({"sources": [{"configMap": {"name": "projected"}}, {"secret": {"name": "projected"}}]});
    let pod = json!({
        "containers": [{"env": env, "envFrom": from("from")}], "initContainers": [{"envFrom": from("init")}],
        "volumes": [{"configMap": {"name": "volume"}}, {"secret": {"secretName": "volume"}}, {"projected": projected}],
    });
    let metadata = json!({"name": "web", "annotations": annotations});
    cluster.put(&json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": {"template": {"spec": pod}}}));
    cluster
}

/// Runs the controller, and says whether it changed the pod template.
fn rolls(cluster: &Cluster) -> bool {
    let template = || cluster.get_json(&Kind::new("apps/v1", "Deployment"), "web").unwrap()["spec"]["template"].take();
    let before = template();
    assert!(cluster.run("deployment", "web").outcome.is_ok());
    assert!(cluster.run("deployment", "web").writes.is_empty());
    template() != before
}

/// The sources whose change rolls a workload with these annotations.
fn rolled_for(annotations: &Value) -> Vec<&'static str> {
    let cluster = cluster_with(annotations);
    let marks = |source: &str| match source {
        "ConfigMap/from" | "Secret/unused" => json!({"reloader.stakater.com/match": "true"}),
        "Secret/ignored" => json!({"reloader.stakater.com/ignore": "true"}),
        _ => json!({}),
    };
    let all = || USED.into_iter().chain(["Secret/unused", "Secret/ignored"]);
    all().for_each(|source| set(&cluster, source, "YQ==", &marks(source)));
    assert!(!rolls(&cluster));
    let changed = |source: &&str| {
        set(&cluster, source, "Yg==", &marks(source));
        rolls(&cluster)
    };
    all().filter(changed).collect()
}

#[test]
fn each_annotation_rolls_for_just_its_sources() {
    for (annotations, expected) in [
        (json!({"reloader.stakater.com/auto": "true"}), &USED[..]),
        (json!({"configmap.reloader.stakater.com/auto": "true"}), &USED[..5]),
        (
            json!({"secret.reloader.stakater.com/auto": "true", "secrets.exclude.reloader.stakater.com/reload": "env"}),
            &USED[6..],
        ),
        (json!({"reloader.stakater.com/search": "true"}), &["ConfigMap/from"]),
        (json!({"secret.reloader.stakater.com/reload": "unused, ignored,vol.*"}), &["Secret/volume", "Secret/unused"]),
        (json!({"reloader.stakater.com/auto": "false", "secret.reloader.stakater.com/reload": "env"}), &[]),
    ] {
        assert_eq!(rolled_for(&annotations), expected, "{annotations}");
    }
}

#[test]
fn only_a_change_of_data_rolls() {
    let (cluster, secrets) = (cluster_with(&json!({"reloader.stakater.com/auto": "true"})), Kind::new("v1", "Secret"));
    assert!(!rolls(&cluster));
    for (value, note, expected) in
        [("YQ==", "new", false), ("YQ==", "noted", false), ("Yg==", "noted", true), ("YQ==", "back", true)]
    {
        set(&cluster, "Secret/env", value, &json!({"note": note}));
        assert_eq!(rolls(&cluster), expected, "{note}");
    }
    cluster.delete_of(&secrets, crate::digests::KEY_SECRET);
    assert!(!rolls(&cluster));
    cluster.delete_of(&secrets, "env");
    assert!(!rolls(&cluster));
    set(&cluster, "Secret/env", "Yw==", &json!({}));
    assert!(rolls(&cluster));
}

#[test]
fn a_malformed_annotation_is_named_and_changes_nothing() {
    let run = cluster_with(&json!({"reloader.stakater.com/auto": "yes"})).run("deployment", "web");
    assert!(
        matches!(&run.outcome, Err(Failure::Stalled(why)) if why.contains("stakater.com/auto"))
            && run.writes.is_empty()
    );

    let cluster = cluster_with(&json!({"reloader.stakater.com/auto": "true"}));
    set(&cluster, "ConfigMap/env", "a", &json!({}));
    rolls(&cluster);
    set(&cluster, "ConfigMap/env", "b", &json!({"reloader.stakater.com/ignore": "please"}));
    let run = cluster.run("deployment", "web");
    assert!(run.writes.is_empty() && run.events[0].contains("stakater.com/ignore"));
}

#[test]
fn a_replaced_source_that_an_expression_names_rolls_even_while_the_key_is_unusable() {
    let cluster = cluster_with(
        &json!({"configmap.reloader.stakater.com/reload": "app-.*", "secret.reloader.stakater.com/auto": "true"}),
    );
    set(&cluster, "ConfigMap/app-1", "a", &json!({}));
    rolls(&cluster);
    cluster.delete_of(&Kind::new("v1", "ConfigMap"), "app-1");
    assert!(!rolls(&cluster));

    let planted = json!({"metadata": {"name": crate::digests::KEY_SECRET}, "apiVersion": "v1", "kind": "Secret", "data": {"key": "A".repeat(44)}});
    cluster.put(&planted);
    set(&cluster, "Secret/env", "YQ==", &json!({}));
    set(&cluster, "ConfigMap/app-1", "b", &json!({}));
    let run = cluster.run("deployment", "web");
    assert!(run.outcome.is_err() && run.events[0].ends_with("a change of ConfigMap/app-1"), "{run:?}");
}

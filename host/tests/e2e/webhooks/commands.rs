//! What `inspect`, `add`, `rbac` and `diff` say of webhooks.

use super::*;

#[test]
fn inspect_add_and_rbac_show_and_derive_what_a_module_intercepts() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("cronjob.wasm"), module("cronjob")).unwrap();
    let run = |arguments: &str| {
        let (succeeded, said) = oarlock(folder.path(), None, &arguments.split(' ').collect::<Vec<_>>());
        assert!(succeeded, "{said}");
        said
    };
    insta::assert_snapshot!(run("inspect cronjob.wasm").split_once('\n').unwrap().1);
    run("add cronjob.wasm");
    let manifest = folder.path().join("cronjob.yaml");
    assert_eq!(
        std::fs::read_to_string(&manifest).unwrap(),
        std::fs::read_to_string(in_checkout("examples/cronjob/cronjob.yaml")).unwrap()
    );
    let edited = std::fs::read_to_string(&manifest)
        .unwrap()
        .replace("[mutating, validating, conversion]", "[validating], failurePolicy: Ignore");
    std::fs::write(&manifest, edited).unwrap();
    assert!(run("add cronjob.wasm").contains("+    - {resource: cronjobs.examples.oarlock.dev, types: [mutating, validating, conversion], failurePolicy: Ignore}"));

    let roles: Vec<Value> = serde_saphyr::from_str_multiple(&run("rbac cronjob.yaml --namespace platform")).unwrap();
    let is_sensitive =
        |rule: &&Value| ["admissionregistration.k8s.io", "apiextensions.k8s.io"].contains(&text(&rule["apiGroups"][0]));
    let rules = roles.iter().flat_map(|role| items(&role["rules"])).filter(is_sensitive);
    assert_eq!(
        json!(rules.map(|rule| [&rule["resources"][0], &rule["resourceNames"]]).collect::<Vec<_>>()),
        json!([
            [MUTATING.plural, ["platform.oarlock.dev"]],
            [VALIDATING.plural, ["platform.oarlock.dev"]],
            [CRD.plural, [CRONJOB.crd_name()]],
        ])
    );
    let crd: Value =
        serde_saphyr::from_str(&run("inspect cronjob.wasm --crds --webhook-url https://example.com")).unwrap();
    assert_eq!(
        crd["spec"]["conversion"]["webhook"]["clientConfig"],
        json!({"url": "https://example.com:443/conversion"})
    );
}

#[tokio::test]
async fn diff_lists_the_stored_objects_that_a_version_would_refuse() {
    let world = World::new().await;
    let deny = json!([{"do": "deny", "field": "data.v", "text": "is wrong"}]);
    world.create(CONFIG_MAP, "bad", steps(&deny)).await;
    world.create(CONFIG_MAP, "crashes", steps(&json!([{"do": "fail", "text": "no idea"}]))).await;
    world.another("other").await.create(CONFIG_MAP, "outside", steps(&deny)).await;
    let mends = json!([{"do": "set", "key": "validating", "text": "[]"}]).to_string();
    world.create(CONFIG_MAP, "mended", json!({"data": {"validating": deny.to_string(), "mutating": mends}})).await;
    world.set("good", "1").await;
    let diff = |operation: &str| {
        let webhooks = json!([{"type": "validating", "operations": [operation]}, {"type": "mutating"}]);
        world.plugin("puppet", "puppet", intercepting(CONFIG_MAP, &webhooks));
        let (succeeded, said) = oarlock(&world.plugins(), Some(&world.plane().kubeconfig()), &["diff", "puppet.yaml"]);
        (succeeded, said.replace(&format!("{}/", world.namespace), ""))
    };
    let expected = "refuse ConfigMap bad: on its next update: ConfigMap \"bad\" is invalid: data.v: is wrong\n\
        refuse ConfigMap crashes: on its next update: the plugin puppet failed: no idea\n\
        0 keys: 0 to create, 0 to change, 0 to delete, 2 to refuse\n";
    assert_eq!(diff("UPDATE"), (false, expected.into()));
    assert_eq!(diff("CREATE"), (false, expected.replace("on its next update", "if it were created again")));
    assert!(diff("DELETE").0);
}

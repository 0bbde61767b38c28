//! Making a child again when the API server refuses to change it.

use oarlock_core::write::Request;

use crate::harness::*;

fn frozen(value: &str, mut options: Value) -> Value {
    options["body"] = json!({"immutable": true, "data": {"v": value}});
    attempt(step("child", CONFIG_MAP, "frozen", options))
}

#[tokio::test]
async fn a_child_is_remade_only_if_the_module_asks_and_the_new_one_is_valid_and_no_data_is_lost() {
    let world = World::new().await;
    world.puppet(json!({"uses": [uses(CONFIG_MAP, "children"), uses(SECRET, "children holdsData")]}));
    let secret = |value: &str| {
        attempt(step(
            "child",
            SECRET,
            "data",
            json!({"remake": true, "body": {"immutable": true, "stringData": {"v": value}}}),
        ))
    };
    world.script("s", json!([frozen("1", json!({})), secret("1")])).await;
    let mut host = world.host().await;
    becomes!(world.value("frozen").await, "1");
    let uid = world.get(CONFIG_MAP, "frozen").await["metadata"]["uid"].take();

    let mut invalid = frozen("2", json!({"remake": true}));
    invalid["body"]["data"]["no spaces"] = "".into();
    world.patch(SCRIPT, "s", json!({"spec": {"apply": [frozen("2", json!({})), invalid, secret("2")]}})).await;
    eventually!(host.runs("s").pop().is_some_and(|run| items(&run["results"]).len() == 3));
    let results = host.runs("s").pop().unwrap()["results"].take();
    let reasons = ["field is immutable", "a new one would be refused too", "it holds data"];
    assert!(items(&results).iter().zip(reasons).all(|(it, reason)| text(&it["message"]).contains(reason)), "{results}");
    assert_eq!(world.get(CONFIG_MAP, "frozen").await["metadata"]["uid"], uid);

    host.stop().await;
    world.patch(SCRIPT, "s", json!({"spec": {"apply": [frozen("3", json!({"remake": true}))]}})).await;
    let (_, said) =
        oarlock(&world.plugins(), Some(&world.plane().kubeconfig()), &["diff", "puppet.yaml", "--show-values"]);
    assert!(said.contains("+  v: \"3\"") && said.contains("Remade") && world.value("frozen").await == "1", "{said}");
    let _host = world.host().await;
    settles!(world, world.value("frozen").await, "3");
    assert!(world.get(CONFIG_MAP, "frozen").await["metadata"]["ownerReferences"][0]["name"] == "s");
    assert!(world.notes().await.iter().any(|note| note.contains("to make it again")));
}

#[tokio::test]
async fn a_child_whose_change_a_policy_forbids_is_not_remade() {
    const POLICIES: &str = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies";
    let world = World::alone().await;
    world.puppet(json!({"uses": [uses(CONFIG_MAP, "children")]}));
    let child = |value: &str| {
        json!([attempt(step("child", CONFIG_MAP, "guarded", json!({"remake": true, "body": data(value)})))])
    };
    world.script("s", child("1")).await;
    let (host, name) = (world.host().await, &world.namespace);
    becomes!(world.value("guarded").await, "1");
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["configmaps"], "resourceNames": ["guarded"]});
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "false", "message": "frozen"}]});
    let binding = json!({"policyName": name, "validationActions": ["Deny"]});
    for (path, spec) in [(POLICIES.to_owned(), policy), (POLICIES.replace("policies", "policybindings"), binding)] {
        world.send(Request::json("POST", path, &json!({"metadata": {"name": name}, "spec": spec}))).await.unwrap();
    }
    let trial = || Request::merge_patch(world.path(CONFIG_MAP, "guarded"), &data("x")).dry_run();
    eventually!(world.send(trial()).await.is_err());
    world.patch(SCRIPT, "s", json!({"spec": {"apply": child("2")}})).await;
    eventually!(host.runs("s").iter().any(|run| text(&run["results"][0]["message"]).contains("frozen")));
    assert_eq!(world.value("guarded").await, "1");
}

#[tokio::test]
async fn a_service_is_remade_to_be_headless_but_not_for_an_address_that_may_be_taken() {
    let world = World::new().await;
    world.puppet(json!({"uses": [uses(SERVICE, "children")]}));
    let spec = |address: &Value| json!({"spec": {"ports": [{"port": 80}], "clusterIP": address}});
    let child = |address: &Value| {
        json!([attempt(step("child", SERVICE, "web", json!({"remake": true, "body": spec(address)})))])
    };
    let taken = world.create(SERVICE, "other", spec(&"".into())).await["spec"]["clusterIP"].take();
    world.script("s", child(&"".into())).await;
    let host = world.host().await;
    eventually!(world.has(SERVICE, "web").await);
    world.patch(SCRIPT, "s", json!({"spec": {"apply": child(&taken)}})).await;
    eventually!(host.runs("s").iter().any(|run| text(&run["results"][0]["message"]).contains("may be taken")));
    assert!(world.has(SERVICE, "web").await);
    world.patch(SCRIPT, "s", json!({"spec": {"apply": child(&"None".into())}})).await;
    becomes!(world.get(SERVICE, "web").await["spec"]["clusterIP"].take(), "None");
}

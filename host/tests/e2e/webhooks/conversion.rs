//! Conversion webhooks, and moving stored objects to another version.

use super::*;

const TIMER: Kind = kind("test.oarlock.dev/v1", "Timer", "timers");
const TIMER_V2: Kind = kind("test.oarlock.dev/v2", "Timer", "timers");
const TIMERS: &str = "timers.test.oarlock.dev";

fn timer_version(name: &str, is_storage: bool) -> Value {
    let field = if name == "v1" { "seconds" } else { "duration" };
    let schema = json!({"type": "object", "properties": {field: {"type": "integer"}, "note": {"type": "string"}}});
    json!({"name": name, "served": true, "storage": is_storage, "schema": {"openAPIV3Schema": schema}})
}

/// A world whose CRD of Timers says nothing of a conversion.
async fn with_timers() -> World {
    let world = World::alone().await;
    let (names, versions) =
        (json!({"kind": "Timer", "plural": "timers"}), [timer_version("v1", true), timer_version("v2", false)]);
    let spec = json!({"group": "test.oarlock.dev", "scope": "Namespaced", "names": names, "versions": versions});
    world.install(&json!({"metadata": {"name": TIMERS}, "spec": spec})).await;
    world
}

/// Its controller watches Timers at the version that is not stored.
fn converting() -> Value {
    let config = json!({"converts": true, "primary": TIMER_V2, "apply": [step("get", TIMER_V2, "$name", json!({"verbatim": true}))]});
    json!({"config": config, "webhooks": [{"resource": TIMERS, "types": ["conversion"]}]})
}

async fn apply(world: &World, kind: Kind, name: &str, manager: &str, mut body: Value) -> Result<Value, CallError> {
    (body["apiVersion"], body["kind"], body["metadata"]["name"]) =
        (json!(kind.api_version), json!(kind.name), json!(name));
    let request =
        Request::json("PATCH", format!("{}?fieldManager={manager}&force=true", world.path(kind, name)), &body);
    world.send(Request { content_type: "application/apply-patch+yaml", ..request }).await
}

#[tokio::test]
async fn a_cronjob_is_defaulted_refused_and_read_back_in_the_other_version() {
    let world = World::alone().await;
    install_cronjob(&world).await;
    // No object can be stored unconverted before a host answers.
    assert!(world.try_create(CRONJOB_V2, "early", cronjob(json!({"hour": "3"}))).await.is_err());
    let _host = world.launch().serving().leading().await;

    let stored = world.create(CRONJOB_V2, "new", cronjob(json!({"minute": "30", "month": "2"}))).await;
    assert_eq!(
        json!([stored["spec"]["schedule"], stored["spec"]["concurrencyPolicy"]]),
        json!([{"minute": "30", "month": "2"}, "Allow"])
    );
    assert_eq!(world.get(CRONJOB, "new").await["spec"]["schedule"], "30 * * 2 *");
    let error = world.try_create(CRONJOB_V2, "bad", cronjob(json!({"minute": "61"}))).await.unwrap_err();
    assert_eq!((error.code, error.detail("causes")[0]["field"].take()), (422, json!("spec.schedule")));
    let mut mistyped = cronjob("@daily".into());
    mistyped["spec"]["suspend"] = "no".into();
    let error = world.try_create(CRONJOB, "bad", mistyped).await.unwrap_err();
    assert!(error.code == 400 && error.message.contains("spec.suspend: invalid type"), "{error}");

    // Two managers share one object, each at its own version.
    apply(&world, CRONJOB, "both", "old", cronjob("@yearly".into())).await.unwrap();
    apply(&world, CRONJOB_V2, "both", "new", json!({"spec": {"timeZone": "Asia/Tokyo"}})).await.unwrap();
    let spec = apply(&world, CRONJOB, "both", "old", cronjob("@yearly".into())).await.unwrap()["spec"].take();
    assert_eq!(json!([spec["schedule"], spec["timeZone"]]), json!(["@yearly", "Asia/Tokyo"]));
}

#[tokio::test(flavor = "multi_thread")]
async fn hosts_that_watch_a_kind_which_they_convert_start_from_cold_and_never_see_it_unconverted() {
    let world = with_timers().await;
    world.create(TIMER, "a", json!({"seconds": 5, "note": "unknown to the module"})).await;
    world.plugin("puppet", "puppet", converting());
    let balancer = KubeProxy::start("127.0.0.1:0");
    let launch = || {
        world.launch().with(&format!(
            "--webhook-address 127.0.0.1:0 --webhook-url https://{} --webhook-drain 0s",
            balancer.address
        ))
    };
    for _ in 0..2 {
        let (mut first, mut second) = tokio::join!(launch().started(), launch().started());
        balancer.add(&first);
        balancer.add(&second);
        let runs = || [first.runs("a"), second.runs("a")].concat();
        eventually!(!runs().is_empty());
        let seen = &runs()[0]["results"][0];
        assert_eq!(json!([seen["duration"], seen["note"], seen["seconds"]]), json!([5, "unknown to the module", null]));
        becomes!(balancer.ready_pods(), 2);
        tokio::join!(first.stop(), second.stop());
        becomes!(balancer.ready_pods(), 0);
        // A change of the CRD makes the API server forget what it has converted.
        world.patch(CRD, TIMERS, json!({"spec": {"names": {"shortNames": [format!("t{}", fastrand::u32(..))]}}})).await;
    }
}

#[tokio::test]
async fn what_was_cached_before_the_conversion_was_registered_reaches_no_key() {
    let world = with_timers().await;
    world.create(TIMER, "a", json!({"seconds": 5})).await;
    world.plugin("puppet", "puppet", converting());
    let proxy = world.proxy().await;
    let registration = proxy.rule(Requests::Writes("customresourcedefinitions"), Fault::Hold);
    let host = world.launch().serving().through(&proxy).started().await;
    let is_cached = |cache: &Value| text(&cache["path"]).contains("/v2/") && cache["objects"] == 1;
    let caches = async || serde_json::from_str::<Value>(&host.ask("/activity").await.1).unwrap()["caches"].take();
    eventually!(items(&caches().await).iter().any(is_cached));

    let list = proxy.rule(Requests::Reads("/v2/namespaces"), Fault::Hold);
    drop(registration);
    eventually!(!host.said("loaded").is_empty());
    stays_a_while!(host.runs("a").len(), 0);
    drop(list);
    eventually!(!host.runs("a").is_empty());
    assert_eq!(host.runs("a")[0]["results"][0]["duration"], 5);
}

#[tokio::test]
async fn a_conversion_that_fails_fails_that_request_with_its_reason() {
    let world = with_timers().await;
    let mut spec = converting();
    spec["config"] = json!({"converts": true, "noController": true});
    world.plugin("puppet", "puppet", spec.clone());
    let host = world.launch().serving().leading().await;
    world.create(TIMER, "good", json!({"seconds": 1})).await;
    world.create(TIMER, "bad", json!({"seconds": 13})).await;
    let error = world.send(Request::get(world.path(TIMER_V2, "bad"))).await.unwrap_err();
    assert!(error.message.ends_with("the plugin puppet failed: 13 has no duration"), "{error}");
    assert_eq!(world.get(TIMER_V2, "good").await["duration"], 1);

    let (succeeded, said) = oarlock(&world.plugins(), Some(&world.plane().kubeconfig()), &["diff", "puppet.yaml"]);
    let line = format!(
        "refuse Timer {}/bad: when it is read as v2: the plugin puppet failed: 13 has no duration\n",
        world.namespace
    );
    assert!(!succeeded && said.contains(&line) && said.contains("1 to refuse"), "{said}");

    world.plugin("rival", "puppet", spec);
    eventually!(host.error("rival").await.contains("the plugin puppet already converts"));
}

#[tokio::test]
async fn a_conversion_can_go_only_after_a_migration_and_applies_then_keep_working() {
    let world = with_timers().await;
    world.plugin("puppet", "puppet", converting());
    let host = world.launch().serving().leading().await;
    for number in 20..60 {
        apply(&world, TIMER, &format!("t{number}"), "gitops", json!({"seconds": number, "note": "a"})).await.unwrap();
    }
    world
        .patch(CRD, TIMERS, json!({"spec": {"versions": [timer_version("v1", false), timer_version("v2", true)]}}))
        .await;

    world.configure("puppet", json!({"config": {"primary": TIMER_V2}}));
    eventually!(
        host.error("puppet").await.contains(&format!("first run `oarlock migrate {TIMERS} --drop-conversion`"))
    );
    eventually!(world.send(Request::get(world.path(TIMER_V2, "t20"))).await.is_ok_and(|timer| timer["duration"] == 20));

    let mut newcomer = world.launch().serving().started().await;
    eventually!(newcomer.error("puppet").await.contains("the module does not convert"));
    newcomer.stop().await;

    let migrate = |more: &[&str]| {
        oarlock("/".as_ref(), Some(&world.plane().kubeconfig()), &[&["migrate", TIMERS], more].concat())
    };
    assert_eq!(migrate(&[]), (true, format!("rewrote 40 objects; all of {TIMERS} is stored at v2\n")));
    assert_eq!(world.get(CRD, TIMERS).await["status"]["storedVersions"], json!(["v2"]));
    let (succeeded, said) = migrate(&["--drop-conversion"]);
    assert!(succeeded && said.starts_with("rewrote 40 objects") && said.contains("only v2 is served"), "{said}");
    becomes!(
        (host.error("puppet").await, host.plugin("puppet").await["webhooks"].take()),
        (String::new(), Value::Null)
    );
    world.patch(CRD, TIMERS, json!({"spec": {"versions": [timer_version("v2", true)]}})).await;
    eventually!(world.send(Request::get(world.path(TIMER, ""))).await.is_err_and(|error| error.code == 404));
    assert_eq!(world.get(CRD, TIMERS).await["spec"]["conversion"], json!({"strategy": "None"}));

    // With no webhook, these numbers can only come from objects that are stored at v2.
    let durations: Vec<Value> = world.list(TIMER_V2).await.iter().map(|timer| timer["duration"].clone()).collect();
    assert_eq!(json!(durations), json!((20..60).collect::<Vec<_>>()));
    apply(&world, TIMER_V2, "t20", "another", json!({"duration": 1})).await.unwrap();
    let timer = apply(&world, TIMER_V2, "t21", "gitops", json!({"duration": 2})).await.unwrap();
    assert_eq!(
        json!([timer["duration"], timer["note"]]),
        json!([2, null]),
        "its manager still owns the note, and so removes it"
    );
}

#[tokio::test]
async fn a_migration_that_cant_rewrite_an_object_names_it_and_keeps_the_stored_versions() {
    let world = with_timers().await;
    let mut spec = converting();
    let deny = json!([{"do": "deny", "text": "frozen"}]);
    spec["config"]["webhooks"] = json!([{"type": "validating", "kind": TIMER_V2, "operations": ["UPDATE"], "selector": "frozen", "steps": deny}]);
    spec["webhooks"][0]["types"] = json!(["conversion", "validating"]);
    world.plugin("puppet", "puppet", spec);
    let _host = world.launch().serving().leading().await;
    world.create(TIMER, "free", json!({"seconds": 1})).await;
    world.create(TIMER, "stuck", json!({"metadata": {"labels": {"frozen": ""}}, "seconds": 1})).await;
    world
        .patch(CRD, TIMERS, json!({"spec": {"versions": [timer_version("v1", false), timer_version("v2", true)]}}))
        .await;
    let migrate =
        |name| oarlock("/".as_ref(), Some(&world.plane().kubeconfig()), &["migrate", name, "--drop-conversion"]);
    let (succeeded, said) = migrate(TIMERS);
    assert!(!succeeded && said.contains("/stuck: admission webhook") && said.contains("1 of 2 objects"), "{said}");
    assert_eq!(world.get(CRD, TIMERS).await["status"]["storedVersions"], json!(["v1", "v2"]));
    world
        .patch(CRD, TIMERS, json!({"spec": {"versions": [timer_version("v1", true), timer_version("v2", false)]}}))
        .await;
    assert!(migrate(TIMERS).1.contains("first ship a module whose webhooks use v1"));
    assert!(migrate("timers").1.contains("there is no CRD timers"));
}

use std::collections::BTreeSet;

use base64::prelude::*;

use super::{assert_has, command};
use crate::harness::*;

/// The lines of the summary, but the last.
fn summary(output: &str) -> Vec<&str> {
    let is_listed = |line: &&str| ["create ", "change ", "delete "].iter().any(|verb| line.starts_with(verb));
    output.lines().filter(is_listed).collect()
}

/// Checks that the audit log's writes from `first` on are dry runs, and returns how many there are.
fn dry_runs(world: &World, first: usize) -> usize {
    let writes = &world.audit()[first..];
    assert!(writes.iter().all(|write| text(&write["requestURI"]).contains("dryRun=All")), "{writes:?}");
    writes.len()
}

#[tokio::test(flavor = "multi_thread")]
async fn diff_of_an_unchanged_plugin_is_empty_and_another_address_lists_just_that_class() {
    let world = World::new().await;
    let namespace = &world.namespace;
    world.ingress_routes();
    for (name, class) in [("a", "public"), ("b", "internal"), ("c", "internal"), ("d", "other")] {
        world.ingress(name, Some(class)).await;
    }
    let (code, output) = command(&world, "diff plugins/ingress-routes.yaml").await;
    assert_eq!((code, output.lines().last()), (1, Some("3 keys: 3 to create, 3 to change, 0 to delete")), "{output}");
    becomes!(dry_runs(&world, 0), 6);
    assert!(world.list(CONFIG_MAP).await.is_empty() && !world.has(NAMESPACE, "oarlock-system").await);

    let mut host = world.host().await;
    becomes!(host.reconciles().await, 3);
    host.stop().await;
    // Those of both units, and the replica's own.
    let is_release = |it: &&Value| it["requestObject"]["spec"].get("holderIdentity") == Some(&Value::Null);
    becomes!(world.audit().iter().filter(is_release).count(), 3);
    let (first, before) = (world.audit().len(), world.list(INGRESS).await);
    let unchanged = command(&world, "diff plugins/ingress-routes.yaml").await;
    assert_eq!(unchanged, (0, "3 keys: 0 to create, 0 to change, 0 to delete\n".into()));

    let manifest = std::fs::read_to_string(world.plugins().join("ingress-routes.yaml")).unwrap();
    world.write("next.txt", format!("\u{feff}---\r\n# moved\r\n{}\r\n", manifest.replace("192.0.2.20", "192.0.2.21")));
    let (code, output) = command(&world, "diff plugins/next.txt").await;
    assert_eq!(summary(&output), ["b", "c"].map(|name| format!("change Ingress {namespace}/{name}")));
    assert!(code == 1 && output.contains("192.0.2.20\"\n+") && !output.contains('\u{1b}'), "{output}");
    becomes!(dry_runs(&world, first), 2);
    assert_eq!(world.list(INGRESS).await, before);

    world.patch(INGRESS, "a", json!({"spec": {"ingressClassName": "other"}})).await;
    world.write("count.bin", module("ingress-routes-count"));
    let (_, output) = command(&world, "diff plugins/ingress-routes.yaml --module plugins/count.bin").await;
    let expected = [
        "change ConfigMap @/b-routes",
        "change ConfigMap @/c-routes",
        "change Ingress @/a",
        "delete ConfigMap @/a-routes",
    ];
    assert_eq!(summary(&output), expected.map(|line| line.replace('@', namespace)));
    becomes!(dry_runs(&world, first), 6);
    assert!(world.has(CONFIG_MAP, "a-routes").await);

    let bytes = json!({"m": BASE64_STANDARD.encode(module("ingress-routes"))});
    let shipped = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "module"}, "binaryData": bytes});
    let classes = ["other", "typo"].map(|name| json!({"name": name, "config": {"address": "192.0.2.9"}}));
    let spec = json!({"module": {"configMap": {"name": "module", "key": "m"}}, "classes": classes});
    world.write("printed.txt", format!("{shipped}\n---\n{}", world.manifest("fresh", &spec)));
    let (_, output) = command(&world, "diff plugins/printed.txt").await;
    assert_has(&output, &[&format!("create ConfigMap {namespace}/d-routes"), "fresh [typo] has no objects to handle"]);

    world.write("broken.yaml", manifest.replace("address", "adress"));
    let (code, output) = command(&world, "diff plugins/broken.yaml").await;
    assert!(code == 2 && output.contains("unknown field `adress`"), "{output}");
}

#[tokio::test(flavor = "multi_thread")]
async fn in_a_diff_later_calls_see_earlier_writes_and_end_as_they_would_in_a_host() {
    let world = World::new().await;
    world.puppet(json!({"finalizer": true, "uses": [uses(CONFIG_MAP, "read create patch update delete"), uses(SCRIPT, "patch status:patch")]}));
    for name in ["old", "doomed", "restored"] {
        world.set(name, "live").await;
    }
    let more = |action, name| step(action, CONFIG_MAP, name, json!({"body": {"data": {"more": "yes"}}}));
    let swap = json!([{"op": "test", "path": "/data/v", "value": "second"}, {"op": "replace", "path": "/data/v", "value": "third"}]);
    let steps = json!([
        put("create", "new", "first"), more("merge", "new"), get("new"), attempt(put("create", "new", "again")),
        put("merge", "old", "second"), more("apply", "old"), step("jsonPatch", CONFIG_MAP, "old", json!({"body": swap})),
        put("merge", "restored", "other"), put("merge", "restored", "live"),
        put("apply", "passing", "x"), step("delete", CONFIG_MAP, "passing", json!({})),
        step("delete", CONFIG_MAP, "doomed", json!({})), step("get", CONFIG_MAP, "doomed", json!({"live": true})),
        step("list", CONFIG_MAP, "", json!({})), step("merge", SCRIPT, "s", json!({"body": {"spec": {"v": "patched"}}})),
        step("merge", SCRIPT, "s", json!({"subresource": "status", "body": {"spec": {"v": "ignored"}, "status": {"w": 1}}})),
        {"do": "status", "body": {"v": 1}}, {"do": "event", "text": "unsent"},
    ]);
    world.script("s", steps).await;
    let (code, output) = command(&world, "diff plugins/puppet.yaml --record kept").await;
    let expected =
        ["create ConfigMap @/new", "change ConfigMap @/old", "change Script @/s", "delete ConfigMap @/doomed"];
    assert_eq!(summary(&output), expected.map(|line| line.replace('@', &world.namespace)), "{output}");
    assert_has(&output, &["+  more: ", "+  v: third", "+  finalizers:", "+status:"]);
    assert!(code == 1 && dry_runs(&world, 0) > 0 && world.notes().await.is_empty());
    assert_eq!(world.names(CONFIG_MAP).await, ["doomed", "old", "restored"]);

    // The puppet logs what each of its calls returned.
    let recording: Value =
        serde_json::from_slice(&std::fs::read(&super::replay::recordings(&world, "kept")[0]).unwrap()).unwrap();
    let told = text(&items(&recording["calls"]).last().unwrap()["message"]).strip_prefix("ran ").unwrap();
    let essence = |results: &Value| -> Vec<Value> {
        let part = |result: &Value| json!([result["name"], result["v"], result["error"], result.as_str()]);
        items(results)
            .iter()
            .flat_map(|result| result.as_array().cloned().unwrap_or(vec![result.clone()]))
            .map(|it| part(&it))
            .collect()
    };
    let real = world.host().await.first("s").await;
    assert_eq!(essence(&serde_json::from_str::<Value>(told).unwrap()["results"]), essence(&real));
}

#[tokio::test(flavor = "multi_thread")]
async fn diff_masks_secrets_sends_no_http_and_says_which_keys_failed() {
    let world = World::new().await;
    // Nothing accepts from it, so a connection would stay to be found.
    let service = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let origin = format!("http://{}", service.local_addr().unwrap());
    let config = json!({"uses": [uses(CONFIG_MAP, "read create patch"), uses(SECRET, "read create patch")]});
    world.plugin("puppet", "puppet", json!({"config": config, "network": [{"origin": origin}]}));
    world.create(SECRET, "key", json!({"stringData": {"v": "old-password", "same": "kept-password"}})).await;
    world.script("copies", json!([step("get", SECRET, "key", json!({})), put("apply", "copy", "derived-value")])).await;
    world
        .script(
            "rotates",
            json!([step("merge", SECRET, "key", json!({"body": {"stringData": {"v": "new-password"}}}))]),
        )
        .await;
    world.set("stale", "copied-password").await;
    world.script("forgets", json!([put("merge", "stale", "fallback-value")])).await;
    world.script("open", json!([put("apply", "open", "plain-value")])).await;
    world.script("calls", json!([put("apply", "unsure", "x"), attempt(json!({"do": "http", "url": origin}))])).await;
    let (code, output) = command(&world, "diff plugins/puppet.yaml").await;
    assert_has(
        &output,
        &[
            "plain-value",
            "fallback-value",
            "*** (before)",
            "*** (after)",
            &format!("create ConfigMap {}/copy", world.namespace),
            &format!("not judged: puppet puppet/{}/calls: it sends HTTP to {origin}", world.namespace),
            "5 keys, 1 not judged: 2 to create, 2 to change, 0 to delete",
        ],
    );
    // The passwords also as base64.
    let hidden = ["password", "b2xkLXBh", "bmV3LXBh", "a2VwdC1w", "derived-value", "unsure"];
    assert!(code == 1 && !hidden.iter().any(|part| output.contains(part)), "{output}");
    service.set_nonblocking(true).unwrap();
    assert!(service.accept().is_err());

    world.script("panics", json!([{"do": "panic", "text": "on purpose"}])).await;
    let (code, output) = command(&world, "diff plugins/puppet.yaml").await;
    assert!(
        code == 2 && output.contains("/panics: the module panicked at") && world.notes().await.is_empty(),
        "{output}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn diff_lists_each_event_under_its_note_and_exits_as_it_would_without_them() {
    let world = World::new().await;
    let namespace = &world.namespace;
    world.puppet(json!({"uses": [uses(CONFIG_MAP, "read")]}));
    world.set("other", "x").await;
    // More than a host sends in one burst.
    let names: Vec<String> = (0..150).map(|n| format!("s{n:03}")).collect();
    for name in &names {
        world.script(name, json!([{"do": "event", "text": "served"}, {"do": "event", "text": "served"}])).await;
    }
    world.script("odd", json!([{"do": "event", "text": "\u{1b}[2J\ndelete all $n", "count": 2}])).await;
    world.script("warns", json!([get("other"), step("warn", CONFIG_MAP, "other", json!({"text": "see to it"}))])).await;
    world.script("floods", json!([{"do": "event", "text": "$n", "count": 20_001}])).await;
    world.script("stalls", json!([{"do": "stall", "text": "no such port"}])).await;

    let (code, output) = command(&world, "diff plugins/puppet.yaml").await;
    let listed = output.lines().skip_while(|line| *line != "Normal Puppet: served").skip(1);
    let lines: Vec<&str> = listed.map_while(|line| line.strip_prefix("    Puppet: Script ")).collect();
    assert_eq!(lines.join(", ").replace(&format!("{namespace}/"), ""), names.join(", "), "{output}");
    let ending = [
        "Warning Puppet: see to it",
        "    Puppet: ConfigMap @/other",
        "Warning ReconcileFailed: no such port",
        "    ReconcileFailed: Script @/stalls",
        "stalled: puppet puppet/@/stalls: no such port",
        "not judged: puppet puppet/@/floods: it records more than 20000 Events",
        "152 Normal Puppet Events, on 151 objects",
        "1 Warning Puppet Event, on 1 object",
        "1 Warning ReconcileFailed Event, on 1 object",
        "154 keys, 1 stalled, 1 not judged: 0 to create, 0 to change, 0 to delete\n",
    ];
    assert!(output.ends_with(&ending.join("\n").replace('@', namespace)), "{output}");
    assert_has(&output, &[r"Normal Puppet: \u{1b}[2J\ndelete all 1"]);
    assert!(code == 0 && lines.len() < 20 && world.notes().await.is_empty(), "{output}");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_events_in_a_diff_are_those_that_a_host_records_and_hold_no_secret() {
    let world = World::new().await;
    world.puppet(json!({"uses": [uses(SECRET, "read")]}));
    world.create(SECRET, "key", json!({"stringData": {"v": "old-password"}})).await;
    world.script("leaks", json!([step("leak", SECRET, "key", json!({"text": "drowssap-dlo"}))])).await;
    let (_, output) = command(&world, "diff plugins/puppet.yaml").await;
    assert!(!output.contains("password") && !output.contains("b2xkLXBh"), "{output}");

    let _host = world.host().await;
    let recorded = async || {
        let heading = |it: &Value| format!("{} {}: {}", text(&it["type"]), text(&it["reason"]), text(&it["note"]));
        world.list(EVENT).await.iter().map(heading).collect::<BTreeSet<_>>()
    };
    let shown: BTreeSet<_> = output.lines().filter(|line| line.starts_with("Warning ")).map(String::from).collect();
    assert_eq!(shown.len(), 2, "{output}");
    becomes!(recorded().await, shown);
}

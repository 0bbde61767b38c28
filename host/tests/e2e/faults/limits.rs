//! The stated limits, from just past them.

use crate::harness::*;

#[tokio::test]
async fn a_module_or_manifest_that_is_too_large_is_refused() {
    let world = World::new().await;
    std::fs::File::create(world.plugins().join("vast.wasm")).unwrap().set_len((128 << 20) + 1).unwrap();
    world.configure("vast", json!({}));
    world.configure("wordy", json!({"config": {"text": "x".repeat(1 << 20)}}));
    let doubling = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]", n - 1)).collect::<Vec<_>>().join(", ");
    world.write(
        "bomb.yaml",
        world.manifest("bomb", &json!({"config": "HERE"})).replace("\"HERE\"", &format!("{{a0: &a0 x, {doubling}}}")),
    );
    world.plugin("greedy", "puppet", json!({"limits": {"memory": "3Gi"}}));
    let host = world.host().await;
    for (plugin, part) in [
        ("vast", "the limit is 128Mi"),
        ("wordy", "the limit is 1Mi"),
        ("bomb", "line 1"),
        ("greedy", "raise --guest-memory"),
    ] {
        let refusal = host.error(plugin).await;
        assert!(refusal.contains(part), "{refusal}");
    }
}

#[tokio::test]
async fn a_compile_that_takes_too_much_time_or_memory_is_refused() {
    let world = World::new().await;
    world.ingress_routes();
    let mut cases = vec![("--compile-timeout 5ms", "took over 5ms")];
    cases.extend(
        World::can(cfg!(target_os = "linux"), "a limit on a process's data")
            .then_some(("--compile-memory 8Mi", "its limit of 8Mi")),
    );
    for (flag, part) in cases {
        let host = world.launch().cold().with(flag).ready().await;
        let refusal = host.error("ingress-routes").await;
        assert!(refusal.contains(part) && refusal.contains(flag.split(' ').next().unwrap()), "{refusal}");
    }
}

#[tokio::test]
async fn a_call_that_is_too_large_or_one_too_many_is_refused() {
    let world = World::new().await;
    world.plugin(
        "puppet",
        "puppet",
        json!({"config": {"uses": [uses(CONFIG_MAP, "read create patch")]}, "limits": {"timeout": "5m"}}),
    );
    let host = world.host().await;
    world.script("body", json!([{"do": "raw", "text": " ", "count": (3 << 20) + 1}])).await;
    world.script("call", json!([{"do": "raw", "text": " ", "count": 20 << 20}])).await;
    world.script("count", json!([{"do": "repeat", "count": 50_001, "step": get("absent"), "try": true}])).await;
    assert_eq!(host.first("body").await[0]["message"], "the body has 3145729 bytes; the limit is 3145728");
    becomes!(world.notes().await, ["the module passed the host more than 4Mi in one call"]);
    assert_eq!(host.first("count").await[0]["message"], "one reconcile may make at most 50000 calls");
}

#[tokio::test]
async fn a_key_that_reads_over_a_thousand_objects_is_woken_by_those_alone() {
    let world = World::new().await;
    world.puppet(json!({"uses": [uses(CONFIG_MAP, "read")]}));
    let host = world.host().await;
    for (name, count) in [("within", 1000), ("past", 1100)] {
        world.script(name, json!([{"do": "repeat", "count": count, "step": get("read-$n")}])).await;
        host.first(name).await;
    }
    world.set("unread", "x").await;
    settles!(world, [host.runs("within").len(), host.runs("past").len()], [1, 1]);
    world.set("read-7", "x").await;
    becomes!([host.runs("within").len(), host.runs("past").len()], [2, 2]);
    world.set("read-1050", "x").await;
    becomes!([host.runs("within").len(), host.runs("past").len()], [2, 3]);
}

#[tokio::test]
async fn all_guests_together_stay_within_the_bound_and_a_hog_leaves_room() {
    let world = World::new().await;
    world.ingress_routes();
    let hog = json!([{"do": "hoard", "count": 50}, {"do": "log", "text": "holding"}, {"do": "sleep"}]);
    world.plugin("puppet", "puppet", json!({"config": {"apply": hog}, "limits": {"timeout": "1h"}}));
    let host = world.launch().with("--guest-memory 256Mi").leading().await;
    for n in 0..16 {
        world.create(SCRIPT, &format!("s{n}"), json!({})).await;
    }
    stays_a_while!(host.said("holding").len(), 2);
    world.ingress("a", None).await;
    becomes!(world.address("a").await, "192.0.2.10");
}

#[tokio::test]
async fn a_list_that_is_larger_than_the_modules_memory_is_refused() {
    let world = World::new().await;
    for n in 0..5 {
        world.create(CONFIG_MAP, &format!("m{n}"), data(&"x".repeat(900_000))).await;
    }
    world.plugin(
        "puppet",
        "puppet",
        json!({"config": {"uses": [uses(CONFIG_MAP, "read")]}, "limits": {"memory": "4Mi"}}),
    );
    let host = world.host().await;
    let lists = [json!({}), json!({"live": true})].map(|options| attempt(step("list", CONFIG_MAP, "", options)));
    world.script("s", json!(lists)).await;
    let refusal = "the list of ConfigMap (v1) is larger than the module's 4Mi; narrow it, or raise spec.limits.memory";
    assert_eq!(host.first("s").await, json!(vec![json!({"error": "Invalid", "message": refusal}); 2]));
}

#[tokio::test]
async fn a_module_that_never_finishes_describing_itself_is_refused() {
    let world = World::new().await;
    world.ingress_routes();
    world.puppet(json!({"tag": "never describes itself"}));
    let host = world.host().await;
    let refusal = host.error("puppet").await;
    assert!(refusal.ends_with("while describing itself, the module ran past the limit of 10s"), "{refusal}");
    assert_eq!(host.leads().await, ["internal", "public"]);
}

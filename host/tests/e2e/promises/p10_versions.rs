use crate::harness::*;

fn mentions(module: &[u8], text: &str) -> bool {
    module.windows(text.len()).any(|window| window == text.as_bytes())
}

#[tokio::test]
async fn versions_are_not_in_lock_step() {
    let lock = std::fs::read_to_string(in_checkout("Cargo.lock")).unwrap();
    let dependencies = |package: &str| {
        lock.split("[[package]]").find(|entry| entry.contains(&format!("name = \"{package}\""))).unwrap()
    };
    assert!(
        dependencies("ingress-routes").contains("k8s-openapi 0.29")
            && dependencies("lazy-policy").contains("k8s-openapi 0.26")
    );
    assert!(mentions(&module("lazy-policy"), "k8s_openapi") && !mentions(&module("puppet"), "k8s_openapi"));

    let world = World::new().await;
    world.ingress_routes();
    world.plugin("lazy-policy", "lazy-policy", World::example_spec("lazy-policy"));
    world.puppet(json!({"uses": [uses(CONFIG_MAP, "children")]}));
    world.write("future.wasm", edited(module("puppet"), "@0.1.0", "@0.7.0"));
    world.configure("future", json!({}));
    let host = world.host().await;

    world.ingress("a", None).await;
    world.create(DEPLOYMENT, "d", deployment("d")).await;
    world.create(POLICY, "p", json!({"spec": {"selector": {}}})).await;
    world.script("s", json!([put("child", "c", "x")])).await;
    becomes!(
        (world.address("a").await, world.has(BINDING, "d").await, world.value("c").await),
        (json!("192.0.2.10"), true, json!("x"))
    );

    let refusal = host.error("future").await;
    assert!(
        refusal.contains("built for oarlock:reconcile@0.7.0, and this host has oarlock:reconcile@0.1.0; rebuild it"),
        "{refusal}"
    );
    assert_eq!(host.plugin("future").await["digest"], Value::Null);
}

#[tokio::test]
async fn a_module_of_a_later_patch_version_runs_unless_it_needs_a_function_that_the_host_lacks() {
    let world = World::new().await;
    let later = edited(module("puppet"), "@0.1.0", "@0.1.4");
    world.write("needy.wasm", edited(later.clone(), "keep-child", "keep-other"));
    world.configure("needy", json!({}));
    world.write("modest.wasm", later);
    world.configure("modest", json!({}));
    let host = world.host().await;
    world.script("s", json!([])).await;
    host.first("s").await;
    let refusal = host.error("needy").await;
    assert!(["@0.1.4", "@0.1.0", "keep-other"].iter().all(|part| refusal.contains(part)), "{refusal}");
}

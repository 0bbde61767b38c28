//! A Go module is larger than one config map.

use super::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_go_module_ships_in_config_maps_and_through_a_registry() {
    let Some(world) = world().await else { return };
    let Some(shell) = Shell::new(&world, &["kubectl", "docker-registry"]) else { return };
    let (home, project) = (world.system().namespace, built("memcached"));
    shell.run("kubectl apply --server-side -f $CHECKOUT/deploy/crd.yaml && kubectl wait --for condition=established crd --all").await;
    shell
        .run(&format!(
            "kubectl get ns {home} || kubectl create ns {home}; kubectl -n {home} create serviceaccount oarlock"
        ))
        .await;
    let add = format!("oarlock add {}/memcached.wasm --cluster --namespace {home}", project.display());
    let lease = read(&project.join("memcached.yaml"))["spec"]["nativeLease"]["name"].take();
    world.create(LEASE, text(&lease), json!({})).await;
    let refusal = shell.fail(&add).await;
    assert!(refusal.contains(&format!("is in {}; change it", world.namespace)), "{refusal}");
    world.delete(LEASE, text(&lease)).await;
    assert!(shell.run(&add).await.contains("or both will work"));
    assert!(world.system().names(CONFIG_MAP).await.len() > 5);
    let host = world.launch().serving().on_resources().leading().await;
    shell.run("kubectl wait --for condition=Ready plugin/memcached --timeout 5m").await;
    world.create(MEMCACHED, "first", json!({"spec": {"size": 1}})).await;
    eventually!(world.has(DEPLOYMENT, "first").await);

    let registry = Registry::start(&world, false).await;
    let (image, other) = (format!("{}/older:1", registry.address), world.another("older").await);
    shell.run(&format!("oarlock push {}/older.wasm {image} --plain-http", built("older").display())).await;
    let mut spec = add_older(&world, &other);
    spec["module"] = json!({"oci": {"ref": image, "plainHttp": true}});
    shell.write("older.json", world.manifest("older", &spec));
    shell.run("kubectl delete plugin memcached && kubectl apply -f older.json").await;
    task(&other, "works", "other", json!({})).await;
    assert_eq!((result(&other, "works").await, host.error("older").await), ("woken".into(), String::new()));
}

//! A bundle beside the module, in a ConfigMap.

use super::*;

#[tokio::test]
async fn add_carries_a_signature_and_the_last_good_version_needs_one_that_is_trusted_now() {
    let world = world_with_plugins().await;
    let Some(signer) = Signer::new(&world, &["kubectl"]).await else { return };
    let (cache, system) = (cache_with_code(&signer, &["first.wasm", "second.wasm"]).await, world.system());
    let start =
        async |key: &str| world.launch().on_resources().caching_in(&cache).with(&signer.trusting(key)).ready().await;
    let add = async |file: &str| {
        let options = "--name routes --class public --config address=192.0.2.10";
        signer.run(&format!("oarlock add {file} --cluster --namespace {} {options}", system.namespace)).await;
        text(&world.get(PLUGIN, "routes").await["spec"]["module"]["configMap"]["name"]).to_owned()
    };
    let assert_works = async |name: &str| {
        world.ingress(name, Some("public")).await;
        becomes!(world.address(name).await, "192.0.2.10");
    };
    let mut host = start("ours").await;
    signer.sign_file("ours", "first.wasm").await;
    let signed = add("first.wasm").await;
    reason_becomes(&world, "Running").await;
    let unsigned = add("second.wasm").await;
    let message = reason_becomes(&world, "UntrustedModule").await;
    assert!(message.contains(NOT_SIGNED) && message.contains("module.wasm.sigstore.json"), "{message}");
    assert_works("a").await;
    host.stop().await;

    system.delete(CONFIG_MAP, &signed).await;
    let mut host = start("theirs").await;
    let refusal = refusal_becomes(&host, "routes", "The last good version can't run either").await;
    assert!(refusal.contains(OTHER_KEY), "{refusal}");
    assert_eq!(host.units().await, [Value::Null; 0]);
    host.stop().await;

    let host = start("ours").await;
    assert_works("b").await;
    assert_eq!(host.plugin("routes").await["digest"], digest(&first()));

    // As text, which is how `kubectl create configmap --from-file` stores it.
    let bundle = String::from_utf8(signer.sign_file("ours", "second.wasm").await).unwrap();
    system.patch(CONFIG_MAP, &unsigned, json!({"data": {"module.wasm.sigstore.json": bundle}})).await;
    reason_becomes(&world, "Running").await;
    assert_eq!(status(&world).await["digest"], digest(&second()));
}

#[tokio::test]
async fn a_module_that_fills_several_config_maps_leaves_room_for_its_signature() {
    let world = world_with_plugins().await;
    let Some(signer) = Signer::new(&world, &[]).await else { return };
    // A custom section of 2 MiB that does not zip, with its length in LEB128 and an empty name.
    let mut large = [first(), vec![0, 0x80, 0x80, 0x80, 1, 0]].concat();
    large.extend((1..2 << 20).map(|_| fastrand::u8(..)));
    signer.write("large.wasm", &large);
    signer.sign_file("ours", "large.wasm").await;
    let options = format!("--class public --config address=192.0.2.10 --namespace {}", world.system().namespace);
    signer.run(&format!("OARLOCK_CACHE_DIR=cache oarlock add large.wasm --cluster --name routes {options}")).await;
    assert!(world.system().names(CONFIG_MAP).await.len() > 2);
    let cache = world.folder.path().join("cache");
    runs(&world.launch().on_resources().caching_in(&cache).with(&signer.trusting("ours")).ready().await, &large).await;
}

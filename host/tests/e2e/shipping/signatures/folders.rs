//! A bundle beside the module, in a plugin folder.

use base64::prelude::BASE64_STANDARD;

use super::*;

const BUNDLE: &str = "routes.wasm.sigstore.json";

#[tokio::test]
async fn an_unsigned_altered_or_wrongly_signed_module_is_refused_uncompiled_while_the_old_one_keeps_running() {
    let world = World::new().await;
    let Some(signer) = Signer::new(&world, &[]).await else { return };
    let cache = cache_with_code(&signer, &["first.wasm"]).await;
    configure(&world, json!({"path": "routes.wasm"}));
    world.write("routes.wasm", first());
    let host = world.launch().caching_in(&cache).with(&signer.trusting("ours")).ready().await;
    let refusal = refusal_becomes(&host, "routes", NOT_SIGNED).await;
    assert!(refusal.contains("cosign sign-blob") && refusal.ends_with(BUNDLE), "{refusal}");
    assert_eq!(host.units().await, [Value::Null; 0]);
    world.write(BUNDLE, signer.sign_file("ours", "first.wasm").await);
    runs(&host, &first()).await;
    assert_eq!(host.plugins().await.len(), 1);

    world.write("routes.wasm", second());
    refusal_becomes(&host, "routes", OTHER_BYTES).await;
    std::fs::remove_file(world.plugins().join(BUNDLE)).unwrap();
    refusal_becomes(&host, "routes", NOT_SIGNED).await;

    // The hash that a bundle claims is not signed, so anyone can put another module's there.
    let parsed = |bundle: Vec<u8>| serde_json::from_slice::<Value>(&bundle).unwrap();
    let (theirs, mut forged) =
        (signer.sign_file("theirs", "second.wasm").await, parsed(signer.read("first.wasm.sigstore.json")));
    forged["messageSignature"]["messageDigest"] = parsed(theirs.clone())["messageSignature"]["messageDigest"].take();
    signer.write("scan.json", r#"{"passed": false}"#);
    let attest = "--key ours.key --type https://example.com/scan --predicate scan.json --bundle attestation";
    signer.cosign(&format!("attest-blob {OFFLINE} {attest} second.wasm")).await;
    signer
        .cosign(&format!("sign-blob {OFFLINE} --key ours.key --new-bundle-format=false --bundle old second.wasm"))
        .await;
    let mut relabelled = parsed(signer.read("attestation"));
    let statement = BASE64_STANDARD.decode(text(&relabelled["dsseEnvelope"]["payload"])).unwrap();
    let statement = String::from_utf8(statement).unwrap().replace("example.com/scan", "sigstore.dev/cosign/sign/v1");
    relabelled["dsseEnvelope"]["payload"] = json!(BASE64_STANDARD.encode(statement));
    let good = String::from_utf8(signer.sign_file("ours", "second.wasm").await).unwrap();
    let utf16 = "\u{feff}".encode_utf16().chain(good.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    for (bundle, cause) in [
        (theirs, OTHER_KEY),
        (signer.read("attestation"), "is an attestation of the type https://example.com/scan"),
        (forged.to_string().into(), OTHER_KEY),
        (signer.read("old"), "the format of cosign 2"),
        (relabelled.to_string().into(), OTHER_KEY),
        (good[..100].into(), "not a Sigstore bundle"),
        (utf16, "save it as UTF-8"),
        (vec![b' '; 65 << 10], "the limit is 64Ki"),
    ] {
        world.write(BUNDLE, bundle);
        refusal_becomes(&host, "routes", cause).await;
    }
    assert_serves(&world, "192.0.2.10").await;
    assert_eq!(host.plugin("routes").await["digest"], digest(&first()));
    assert!(!has_compiled(&cache, &second()));

    world.write(BUNDLE, format!("\u{feff}{:#}\n", parsed(good.into())).replace('\n', "\r\n"));
    runs(&host, &second()).await;
    assert!(has_compiled(&cache, &second()));

    // That the host runs these bytes for one plugin does not stand in for another's signature.
    world.write("copy.wasm", second());
    cache::configure(&world, "copy", json!({"path": "copy.wasm"}));
    refusal_becomes(&host, "copy", NOT_SIGNED).await;
}

#[tokio::test]
async fn add_keeps_the_signature_in_a_folder_in_step_with_the_module() {
    let world = World::new().await;
    let Some(signer) = Signer::new(&world, &[]).await else { return };
    configure(&world, json!({"path": "routes.wasm"}));
    let add = |file: &str| format!("oarlock add {file} --plugins plugins --name routes");
    signer.sign_file("ours", "first.wasm").await;
    assert!(signer.run(&add("first.wasm")).await.contains("copied its signature"));
    let host = world.launch().with(&signer.trusting("ours")).leading().await;
    runs(&host, &first()).await;

    signer.run("cp first.wasm.sigstore.json second.wasm.sigstore.json").await;
    let said = signer.fail(&add("second.wasm")).await;
    assert!(said.contains(&format!("second.wasm.sigstore.json: {OTHER_BYTES}")), "{said}");
    assert!(signer.read("plugins/routes.wasm") == first());

    let said = signer.run(&format!("rm second.wasm.sigstore.json; {}", add("second.wasm"))).await;
    assert!(said.contains("this module is not signed; removed"), "{said}");
    refusal_becomes(&host, "routes", NOT_SIGNED).await;
    signer.sign_file("ours", "second.wasm").await;
    signer.run(&add("second.wasm")).await;
    runs(&host, &second()).await;
}

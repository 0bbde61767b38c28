//! Signatures in a registry: under the fallback tag of a real one, and through the referrers API of a mock.

use super::*;
use crate::harness::hosted_registry::{HostedRegistry, PASSWORD, PUBLIC_REPOSITORY};

impl Signer {
    /// Returns the reference by digest.
    async fn push(&self, file: &str, reference: &str) -> String {
        self.run(&format!("oarlock push {file} {reference}")).await.lines().last().unwrap().into()
    }

    /// Signs as cosign 3 does by default, through a signing config. This one names no services.
    async fn sign_artifact(&self, key: &str, reference: &str) {
        self.cosign("signing-config create --out services.json").await;
        self.cosign("trusted-root create --out root.json").await;
        let offline = "--signing-config services.json --trusted-root root.json";
        self.cosign(&format!("sign --yes {offline} --allow-http-registry --key {key}.key {reference}")).await;
    }
}

#[tokio::test]
async fn what_cosign_signs_in_a_registry_runs_and_what_it_only_attests_does_not() {
    let world = World::new().await;
    let Some(signer) = Signer::new(&world, &["docker-registry", "oras"]).await else { return };
    let (registry, cache) = (Registry::start(&world, false).await, cache_with_code(&signer, &["first.wasm"]).await);
    let name = format!("{}/routes", registry.address);
    let (old, new) =
        (signer.push("first.wasm", &format!("{name}:1")).await, signer.push("second.wasm", &format!("{name}:2")).await);
    signer.sign_artifact("ours", &old).await;
    configure(&world, json!({"oci": {"ref": format!("{name}:1")}}));
    let host = world.launch().caching_in(&cache).with(&signer.trusting("ours")).leading().await;
    runs(&host, &first()).await;

    configure(&world, json!({"oci": {"ref": new}}));
    refusal_becomes(&host, "routes", NOT_SIGNED).await;
    signer.write("scan.json", r#"{"passed": false}"#);
    let attest = "--allow-http-registry --key ours.key --type https://example.com/scan --predicate scan.json";
    signer.cosign(&format!("attest {OFFLINE} {attest} {new}")).await;
    signer.sign_artifact("theirs", &new).await;
    // Whoever may push can also list a real signature for another artifact.
    let index = |exact: &str| format!("{name}:{}", exact.split_once('@').unwrap().1.replace(':', "-"));
    let fetch = async |exact: &str| -> Value {
        serde_json::from_str(&signer.run(&format!("oras manifest fetch --plain-http {}", index(exact))).await).unwrap()
    };
    let mut listed = fetch(&new).await;
    listed["manifests"].as_array_mut().unwrap().push(fetch(&old).await["manifests"][0].take());
    signer.write("index.json", listed.to_string());
    signer.run(&format!("oras manifest push --plain-http {} index.json", index(&new))).await;
    let refusal = refusal_becomes(&host, "routes", OTHER_BYTES).await;
    assert!(refusal.contains(ATTESTATION) && refusal.contains(OTHER_KEY), "{refusal}");
    assert_serves(&world, "192.0.2.10").await;
    assert_eq!(host.plugin("routes").await["digest"], digest(&first()));
    assert!(!has_compiled(&cache, &second()));

    signer.sign_artifact("ours", &new).await;
    runs(&host, &second()).await;
}

#[tokio::test]
async fn a_signed_index_vouches_for_the_module_that_it_lists() {
    let world = World::new().await;
    let Some(signer) = Signer::new(&world, &["docker-registry", "oras"]).await else { return };
    let (registry, cache) = (Registry::start(&world, false).await, cache_with_code(&signer, &["first.wasm"]).await);
    let name = format!("{}/routes", registry.address);
    signer.push("first.wasm", &format!("{name}:wasm")).await;
    let entry = signer.run(&format!("oras manifest fetch --plain-http --descriptor {name}:wasm")).await;
    let kind = "application/vnd.oci.image.index.v1+json";
    signer.write("index.json", format!(r#"{{"schemaVersion": 2, "mediaType": "{kind}", "manifests": [{entry}]}}"#));
    signer.run(&format!("oras manifest push --plain-http {name}:all index.json")).await;
    signer.sign_artifact("ours", &format!("{name}:all")).await;
    configure(&world, json!({"oci": {"ref": format!("{name}:all")}}));
    runs(&world.launch().caching_in(&cache).with(&signer.trusting("ours")).ready().await, &first()).await;
}

#[tokio::test]
async fn a_restart_verifies_the_cached_signature_again_and_needs_no_registry() {
    let world = world_with_plugins().await;
    let Some(signer) = Signer::new(&world, &["docker-registry"]).await else { return };
    let (mut registry, cache) = (Registry::start(&world, false).await, cache_with_code(&signer, &["first.wasm"]).await);
    let start = async |flags: &str| world.launch().on_resources().caching_in(&cache).with(flags).ready().await;
    let tag = format!("{}/routes:latest", registry.address);
    signer.sign_artifact("ours", &signer.push("first.wasm", &tag).await).await;
    add_routes(&world, json!({"oci": {"ref": tag}})).await;
    let mut lax = world.launch().on_resources().caching_in(&cache).ready().await;
    reason_becomes(&world, "Running").await;
    lax.stop().await;

    // A host that required no signature has left the module and its code, which prove nothing.
    registry.stop();
    let mut host = start(&signer.trusting("ours")).await;
    refusal_becomes(&host, "routes", "can't read its signature: no answer from the registry").await;
    assert_eq!(host.units().await, [Value::Null; 0]);
    host.stop().await;

    // The status still pins the first module, whose signature must be found although the tag has moved on.
    registry.resume().await;
    signer.push("second.wasm", &tag).await;
    let mut host = start(&signer.trusting("ours")).await;
    runs(&host, &first()).await;
    host.stop().await;

    registry.stop();
    let mut host = start(&signer.trusting("theirs")).await;
    assert!(reason_becomes(&world, "UntrustedModule").await.contains(OTHER_KEY));
    assert_eq!(host.units().await, [Value::Null; 0]);
    host.stop().await;

    let host = start(&format!("{} {}", signer.trusting("theirs"), signer.trusting("ours"))).await;
    assert_serves(&world, "192.0.2.10").await;
    assert_eq!(host.complaints(), [Value::Null; 0]);
}

#[tokio::test]
async fn push_adds_a_files_signature_to_those_that_the_artifact_has() {
    let world = World::new().await;
    let Some(signer) = Signer::new(&world, &["docker-registry", "oras"]).await else { return };
    let (registry, cache) = (Registry::start(&world, false).await, cache_with_code(&signer, &["first.wasm"]).await);
    let tag = format!("{}/routes:1", registry.address);
    let exact = signer.push("first.wasm", &tag).await;
    signer.sign_artifact("theirs", &exact).await;
    signer.sign_file("ours", "first.wasm").await;
    for _ in 0..2 {
        assert_eq!(signer.push("first.wasm", &tag).await, exact);
    }
    let found = signer.run(&format!("oras discover --plain-http --format json {tag}")).await;
    assert_eq!(found.matches("\"artifactType\"").count(), 2, "{found}");
    configure(&world, json!({"oci": {"ref": tag}}));
    runs(&world.launch().caching_in(&cache).with(&signer.trusting("ours")).ready().await, &first()).await;

    let said = signer.fail(&format!("cp second.wasm first.wasm; oarlock push first.wasm {tag}")).await;
    assert!(said.contains(OTHER_BYTES) && said.contains("sign the module again"), "{said}");
}

#[tokio::test]
async fn a_referrer_is_found_on_a_later_page_with_the_wrong_artifact_type_and_beside_broken_ones() {
    let (world, registry) = (World::new().await, HostedRegistry::start("http").await);
    let Some(signer) = Signer::new(&world, &[]).await else { return };
    let cache = cache_with_code(&signer, &["first.wasm"]).await;
    let login = json!({"auths": {&registry.address: {"username": "shipper", "password": PASSWORD}}});
    signer.run(&format!("mkdir .docker; echo '{login}' > .docker/config.json")).await;
    let tag = format!("{}/{PUBLIC_REPOSITORY}:1", registry.address);
    signer.sign_file("ours", "first.wasm").await;
    let exact = signer.push("first.wasm", &tag).await;
    let subject = exact.split_once('@').unwrap().1;
    let mut signature = registry.contents.lock().referrers.remove(subject).unwrap().remove(0);
    assert!(!registry.contents.lock().manifests.contains_key(&subject.replace(':', "-")));

    configure(&world, json!({"oci": {"ref": tag}}));
    let host = world.launch().caching_in(&cache).with(&signer.trusting("ours")).ready().await;
    refusal_becomes(&host, "routes", NOT_SIGNED).await;
    let [mut gone, mut malformed] = [signature.clone(), signature.clone()];
    (gone["digest"], malformed["digest"]) = (digest(b"gone"), json!("../../../elsewhere"));
    signature["artifactType"] = json!("application/vnd.oci.empty.v1+json");
    registry.contents.lock().referrers.insert(subject.into(), vec![gone, malformed, signature]);
    runs(&host, &first()).await;
    let downloads = registry.storage.requests().into_iter().filter(|it| it.contains(text(&digest(&first()))));
    assert_eq!(downloads.count(), 1);
    assert!(!registry.front.requests().iter().any(|request| request.contains("elsewhere")));
}

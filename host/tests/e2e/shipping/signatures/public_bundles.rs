//! Bundles that Sigstore's real services have issued. Their files are not modules, so one that passes verification is
//! refused by the compiler instead.

use super::*;

const VERIFIED: &str = "not a WebAssembly file";
const UNVERIFIED: &str = "does not verify against the trusted root";

/// Adds each file as the module of a plugin of its name. Returns their folder, and each keyless one's signer.
fn add_files(world: &World) -> Option<(PathBuf, Value)> {
    let data = World::outside_data("sigstore")?;
    let read = |name: &str| std::fs::read(data.join(name)).unwrap();
    for name in ["keyless", "staging", "logged", "attested"] {
        add(world, name, &read(name), &read(&format!("{name}.sigstore.json")));
    }
    let signers = serde_json::from_slice(&read("signers.json")).unwrap();
    Some((data, signers))
}

fn add(world: &World, name: &str, file: &[u8], bundle: &[u8]) {
    world.write(&format!("{name}.wasm"), file);
    world.write(&format!("{name}.wasm.sigstore.json"), bundle);
    world.configure(name, json!({}));
}

async fn assert_outcomes(world: &World, flags: &str, outcomes: &[(&str, &str)]) {
    let host = world.launch().cold().with(flags).ready().await;
    for (plugin, outcome) in outcomes {
        refusal_becomes(&host, plugin, outcome).await;
    }
}

#[tokio::test]
async fn a_keyless_signature_needs_its_issuer_its_subject_its_log_entry_and_its_root() {
    let world = World::new().await;
    let Some((data, signers)) = add_files(&world) else { return };
    let (public, staging) = (text(&signers["keyless"]), text(&signers["staging"]));
    let [file, bundle] = ["keyless", "keyless.sigstore.json"].map(|name| std::fs::read(data.join(name)).unwrap());
    add(&world, "altered", b"altered", &bundle);
    let mut unlogged: Value = serde_json::from_slice(&bundle).unwrap();
    unlogged["verificationMaterial"]["tlogEntries"] = json!([]);
    add(&world, "unlogged", &file, unlogged.to_string().as_bytes());

    let both = format!("--trusted-identity {public} --trusted-identity {staging}");
    let outcomes = [
        ("keyless", VERIFIED),
        ("altered", OTHER_BYTES),
        ("unlogged", UNVERIFIED),
        ("staging", UNVERIFIED),
        ("attested", ATTESTATION),
        ("logged", OTHER_KEY),
    ];
    assert_outcomes(&world, &both, &outcomes).await;
    let other_root = format!("{both} --trusted-root {}/staging-root.json", data.display());
    assert_outcomes(&world, &other_root, &[("staging", VERIFIED), ("keyless", UNVERIFIED)]).await;

    let (issuer, subject) = public.split_once('=').unwrap();
    let halves =
        format!("--trusted-identity {issuer}=other@example.com --trusted-identity https://example.com={subject}");
    assert_outcomes(&world, &halves, &[("keyless", &format!("is by {public}, which is not"))]).await;
}

#[tokio::test]
async fn a_key_verifies_a_bundle_with_a_log_entry_and_a_timestamp_and_admits_no_keyless_signer() {
    let world = World::new().await;
    let Some((data, _)) = add_files(&world) else { return };
    let flags = format!("--trusted-key {}/logged.pub", data.display());
    assert_outcomes(&world, &flags, &[("logged", VERIFIED), ("keyless", "not a --trusted-identity")]).await;
}

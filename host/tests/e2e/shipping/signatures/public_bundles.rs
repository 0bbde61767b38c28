//! Bundles that Sigstore's real services have issued, as the source of the crate `sigstore-verify` has them. Their files
//! are not modules, so one that passes verification is refused by the compiler instead.

use sigstore_verify::trust_root::SIGSTORE_STAGING_TRUSTED_ROOT;

use super::*;

const VERIFIED: &str = "not a WebAssembly file";
const UNVERIFIED: &str = "does not verify against the trusted root";

/// Each plugin's name, its file and its bundle.
const FILES: [[&str; 3]; 4] = [
    ["keyless", "bundles/cosign-v3-blob.txt", "bundles/cosign-v3-blob.sigstore.json"],
    [
        "staging",
        "upstream/sigstore-python/staging-rekor-v2.txt",
        "upstream/sigstore-python/staging-rekor-v2.txt.sigstore.json",
    ],
    ["logged", "managed-key/artifact.txt", "managed-key/bundle.sigstore.json"],
    ["attested", "bundles/signed-package-2.1.0-hb0f4dca_0.conda", "bundles/conda-attestation.sigstore.json"],
];

/// Adds each file as the module of a plugin. Returns their folder.
fn add_files(world: &World) -> PathBuf {
    let mut cargo = std::process::Command::new(env!("CARGO"));
    let output = cargo.args(["metadata", "--locked", "--format-version=1", "--filter-platform=host-tuple"]).output();
    let metadata: Value = serde_json::from_slice(&output.unwrap().stdout).unwrap();
    let package = items(&metadata["packages"]).iter().find(|package| package["name"] == "sigstore-verify").unwrap();
    let data = Path::new(text(&package["manifest_path"])).with_file_name("test_data");
    for [name, file, bundle] in FILES {
        add(world, name, &std::fs::read(data.join(file)).unwrap(), &std::fs::read(data.join(bundle)).unwrap());
    }
    data
}

/// As `--trusted-identity` takes it.
fn signer_of(world: &World, plugin: &str) -> String {
    let bundle = std::fs::read_to_string(world.plugins().join(format!("{plugin}.wasm.sigstore.json"))).unwrap();
    let bundle = sigstore_verify::types::Bundle::from_json(&bundle).unwrap();
    let certificate = sigstore_verify::crypto::parse_certificate_info(bundle.signing_certificate().unwrap()).unwrap();
    format!("{}={}", certificate.issuer.unwrap(), certificate.identity.unwrap())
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
    add_files(&world);
    let (public, staging) = (signer_of(&world, "keyless"), signer_of(&world, "staging"));
    let read = |name| std::fs::read(world.plugins().join(name)).unwrap();
    let [file, bundle] = ["keyless.wasm", "keyless.wasm.sigstore.json"].map(read);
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
    let root = world.folder.path().join("staging-root.json");
    std::fs::write(&root, SIGSTORE_STAGING_TRUSTED_ROOT).unwrap();
    let other_root = format!("{both} --trusted-root {}", root.display());
    assert_outcomes(&world, &other_root, &[("staging", VERIFIED), ("keyless", UNVERIFIED)]).await;

    let (issuer, subject) = public.split_once('=').unwrap();
    let halves =
        format!("--trusted-identity {issuer}=other@example.com --trusted-identity https://example.com={subject}");
    assert_outcomes(&world, &halves, &[("keyless", &format!("is by {public}, which is not"))]).await;
}

#[tokio::test]
async fn a_key_verifies_a_bundle_with_a_log_entry_and_a_timestamp_and_admits_no_keyless_signer() {
    let world = World::new().await;
    let flags = format!("--trusted-key {}/managed-key/key.pub", add_files(&world).display());
    assert_outcomes(&world, &flags, &[("logged", VERIFIED), ("keyless", "not a --trusted-identity")]).await;
}

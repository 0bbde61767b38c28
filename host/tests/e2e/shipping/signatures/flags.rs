//! The flags that name the trusted signers, and the files that they read.

use super::*;

#[tokio::test]
async fn a_bad_trust_flag_stops_the_host_at_start_and_names_the_cause() {
    let world = World::new().await;
    let Some(signer) = Signer::new(&world, &["openssl"]).await else { return };
    let key = String::from_utf8(signer.read("ours.pub")).unwrap();
    signer.write("empty", "");
    signer.write("cut", &key[..100]);
    signer.write("huge", key.repeat(1000));
    signer.write(
        "wide",
        "\u{feff}".encode_utf16().chain(key.encode_utf16()).flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    );
    signer.run("openssl genpkey -algorithm ed25519 | openssl pkey -pubout | cat ours.pub - > ed25519").await;
    signer.run("openssl genrsa 1024 | openssl pkey -pubout > weak").await;
    signer.cosign("trusted-root create --out bare").await;
    let identity = "--trusted-identity https://example.com=me@example.com";
    for (flags, cause) in [
        ("--trusted-key absent", "can't use --trusted-key absent: can't read the file"),
        ("--trusted-key ''", "a value is required"),
        ("--trusted-key empty", "it has no line -----BEGIN PUBLIC KEY-----"),
        ("--trusted-key ours.pub --trusted-key ours.key", "ours.key: it holds a private key"),
        ("--trusted-key cut", "its PEM is damaged"),
        ("--trusted-key huge", "the limit is 64Ki"),
        ("--trusted-key wide", "save it as UTF-8"),
        ("--trusted-key ed25519", "its key 2 can't be used (it is Ed25519)"),
        ("--trusted-key weak", "1024 bits"),
        ("--trusted-identity me@example.com", "write ISSUER=SUBJECT"),
        ("--trusted-identity 'https://example.com=*'", "a * may only end a workflow's URL"),
        ("--trusted-root bare", "--trusted-identity <ISSUER=SUBJECT>"),
        (&format!("{identity} --trusted-root ours.pub"), "--trusted-root ours.pub: it is not a trusted root"),
        (&format!("{identity} --trusted-root bare"), "it names no certificate authority"),
    ] {
        let said = signer.fail(&format!("KUBECONFIG=/dev/null oarlock run --plugins plugins {flags}")).await;
        assert!(said.contains(cause), "{flags}: {said}");
    }
}

#[tokio::test]
async fn each_kind_of_key_verifies_from_one_file_as_editors_save_it() {
    let world = World::new().await;
    let Some(signer) = Signer::new(&world, &["openssl"]).await else { return };
    for (name, kind) in [("p384", "EC -pkeyopt ec_paramgen_curve:P-384"), ("rsa", "RSA")] {
        signer.run(&format!("openssl genpkey -algorithm {kind} -out {name}.pem")).await;
        signer.cosign(&format!("import-key-pair --key {name}.pem --output-key-prefix {name}")).await;
    }
    let [ours, p384, rsa] =
        ["ours", "p384", "rsa"].map(|it| String::from_utf8(signer.read(&format!("{it}.pub"))).unwrap());
    let (windows, pasted) = (ours.replace('\n', "\r\n"), p384.replace('\n', " \n    "));
    signer.write("all.pub", format!("\u{feff}{windows}# The next one\n{pasted}\u{feff}{}", rsa.trim_end()));
    for key in ["ours", "p384", "rsa"] {
        world.write(&format!("{key}.wasm"), first());
        world.write(&format!("{key}.wasm.sigstore.json"), signer.sign_file(key, "first.wasm").await);
        cache::configure(&world, key, json!({"path": format!("{key}.wasm")}));
    }
    let host = world.launch().with(&signer.trusting("all")).leading().await;
    assert_eq!(host.leads().await, ["ours", "p384", "rsa"]);
}

//! Modules in a real registry, with oras as the other party.

use super::*;

fn shell_with_modules(world: &World) -> Option<Shell> {
    let shell = Shell::new(world, &["docker-registry", "oras", "kubectl"])?;
    shell.write("first.wasm", module("ingress-routes"));
    shell.write("second.wasm", module("ingress-routes-count"));
    Some(shell)
}

#[tokio::test]
async fn oras_reads_what_push_writes_and_the_host_reads_what_oras_writes() {
    let world = World::new().await;
    let Some(shell) = shell_with_modules(&world) else { return };
    let registry = Registry::start(&world, false).await;
    let (name, first) = (format!("{}/team/routes", registry.address), module("ingress-routes"));
    let pushed = shell.run(&format!("oarlock push first.wasm {name}:1")).await;
    let exact = pushed.lines().last().unwrap();
    assert!(shell.run(&format!("oarlock push first.wasm {name}:again")).await.ends_with(&format!("{exact}\n")));

    shell.run(&format!("oras pull --plain-http {exact} --output pulled")).await;
    assert_eq!(digest(&shell.read("pulled/first.wasm")), digest(&first));
    let fetch = async |what: &str| -> Value {
        serde_json::from_str(&shell.run(&format!("oras manifest {what} --plain-http {name}:1")).await).unwrap()
    };
    let (manifest, config) = (fetch("fetch").await, fetch("fetch-config").await);
    assert_eq!(
        [&manifest["mediaType"], &manifest["config"]["mediaType"], &manifest["layers"][0]["mediaType"]],
        ["application/vnd.oci.image.manifest.v1+json", "application/vnd.wasm.config.v0+json", "application/wasm"]
    );
    assert_eq!(
        json!([config["architecture"], config["os"], config["layerDigests"]]),
        json!(["wasm", "wasip2", [digest(&first)]])
    );
    assert_eq!(
        config["component"]["exports"],
        json!(["webhooks", "controllers"].map(|it| format!("oarlock:reconcile/{it}@0.1.0")))
    );

    shell.run(&format!("oras push --plain-http {name}:typed second.wasm:application/wasm; oras push --plain-http {name}:bare first.wasm")).await;
    shell.run(&format!("echo text > a.txt; oras push --plain-http {name}:text a.txt")).await;
    let host = world.launch().cold().leading().await;
    let configure = |reference: &str, pinned: Value| {
        let mut spec = World::example_spec("ingress-routes");
        spec["module"] = json!({"oci": {"ref": reference}, "digest": pinned});
        world.configure("routes", spec);
    };
    for (reference, expected) in [
        (format!("{name}:bare"), &first),
        (format!("{name}:typed"), &module("ingress-routes-count")),
        (exact.into(), &first),
    ] {
        configure(&reference, Value::Null);
        becomes!(host.plugin("routes").await["digest"].clone(), digest(expected));
    }
    for (tag, pinned, part) in [
        ("text", Value::Null, "it has 0 layers of the type application/wasm"),
        ("absent", Value::Null, "the registry does not have it"),
        ("typed", digest(&first), "not the pinned"),
    ] {
        configure(&format!("{name}:{tag}"), pinned);
        eventually!(host.error("routes").await.contains(part));
    }

    // A registry whose storage is damaged serves other bytes than it names.
    let third = respun(first, 3);
    shell.write("third.wasm", &third);
    shell.run(&format!("oarlock push third.wasm {name}:damaged")).await;
    let hex = text(&digest(&third))["sha256:".len()..].to_owned();
    let blob = registry.storage.join(format!("docker/registry/v2/blobs/sha256/{}/{hex}/data", &hex[..2]));
    std::fs::write(blob, respun(module("ingress-routes"), 4)).unwrap();
    configure(&format!("{name}:damaged"), Value::Null);
    eventually!(host.error("routes").await.contains("the download failed"));
    assert!(host.error("routes").await.to_lowercase().contains("digest"));
    assert_serves(&world, "192.0.2.10").await;

    assert!(shell.fail(&format!("oarlock push a.txt {name}:2")).await.contains("not a WebAssembly file"));
    assert!(shell.fail("oarlock push first.wasm routes:1").await.contains("write REGISTRY/NAME:TAG"));
}

#[tokio::test]
async fn a_tag_is_pinned_until_the_spec_changes_and_a_registry_that_is_down_stops_nothing() {
    let world = world_with_plugins().await;
    let Some(shell) = shell_with_modules(&world) else { return };
    let mut registry = Registry::start(&world, false).await;
    let tag = format!("{}/routes:latest", registry.address);
    let (first, second) = (digest(&module("ingress-routes")), digest(&module("ingress-routes-count")));
    shell.run(&format!("oarlock push first.wasm {tag}")).await;
    add_routes(&world, json!({"oci": {"ref": tag}})).await;
    let mut early = world.launch().on_resources().leading().await;
    reason_becomes(&world, "Running").await;
    assert_eq!(status(&world).await["resolved"], json!({"generation": 1, "ref": tag, "digest": first}));

    shell.run(&format!("oarlock push second.wasm {tag}")).await;
    let late = world.launch().on_resources().ready().await;
    early.stop().await;
    assert_serves(&world, "192.0.2.10").await;
    assert_eq!(late.plugin("routes").await["digest"], first);

    registry.stop();
    edit(&world, json!({"limits": {"workers": 2}})).await;
    assert!(reason_becomes(&world, "ModuleUnavailable").await.contains("no answer from the registry"));
    assert_serves(&world, "192.0.2.10").await;
    let newest = world.launch().on_resources().cold().started().await;
    eventually!(newest.error("routes").await.contains("are gone or out of reach"));

    registry.resume().await;
    reason_becomes(&world, "Running").await;
    for host in [&late, &newest] {
        becomes!(host.plugin("routes").await["digest"].clone(), second);
    }
}

#[tokio::test]
async fn a_password_comes_from_docker_or_a_pull_secret_and_is_never_shown() {
    let world = world_with_plugins().await;
    let Some(shell) = shell_with_modules(&world) else { return };
    let registry = Registry::start(&world, true).await;
    let (server, push) = (&registry.address, format!("oarlock push first.wasm {}/routes:1", registry.address));
    assert!(shell.fail(&push).await.contains("the registry refuses access"));
    shell.run(&format!("oras login --plain-http {server} --username shipper --password open-sesame; {push}")).await;

    let host = world.launch().on_resources().after("export RUST_LOG=trace").ready().await;
    add_routes(&world, json!({"oci": {"ref": format!("{server}/routes:1")}})).await;
    assert!(reason_becomes(&world, "ModuleUnavailable").await.contains("the registry refuses access"));
    edit(&world, json!({"module": {"oci": {"pullSecret": "login"}}})).await;
    assert!(reason_becomes(&world, "ModuleUnavailable").await.ends_with("login: it does not exist"));

    // A helper that a Secret names is not run.
    let helped = json!({".dockerconfigjson": json!({"credsStore": "absent"}).to_string()});
    world.system().create(SECRET, "login", json!({"stringData": helped})).await;
    eventually!(host.error("routes").await.ends_with(&format!("it has no login for {server}/routes")));
    for (password, part) in [("wrong-word", "the registry refuses access"), ("open-sesame", "")] {
        let namespace = &world.system().namespace;
        shell.run(&format!(
            "kubectl -n {namespace} delete secret login; kubectl -n {namespace} create secret docker-registry login \
             --docker-server {server} --docker-username shipper --docker-password {password}"
        )).await;
        eventually!(host.error("routes").await.contains(part));
    }
    reason_becomes(&world, "Running").await;
    assert_serves(&world, "192.0.2.10").await;
    let told =
        format!("{}{}", host.process.log(), json!([world.within("default").list(EVENT).await, status(&world).await]));
    for password in ["wrong-word", "open-sesame"] {
        let encoded = base64::prelude::BASE64_STANDARD.encode(format!("shipper:{password}"));
        assert_eq!(told.lines().find(|line| line.contains(password) || line.contains(&encoded)), None);
    }
}

#[tokio::test]
async fn a_pin_that_cant_be_written_is_a_refusal_and_leaves_the_host_ready() {
    let world = world_with_plugins().await;
    let Some(shell) = shell_with_modules(&world) else { return };
    let (registry, proxy) = (Registry::start(&world, false).await, world.proxy().await);
    shell.run(&format!("oarlock push first.wasm {}/routes:1", registry.address)).await;
    add_routes(&world, json!({"oci": {"ref": format!("{}/routes:1", registry.address)}})).await;
    let forbidden = proxy.rule(Requests::Writes("plugins/"), Fault::Status(403));
    let host = world.launch().on_resources().through(&proxy).ready().await;
    assert!(host.error("routes").await.contains("patch on plugins/status"));
    drop(forbidden);
    reason_becomes(&world, "Running").await;
}

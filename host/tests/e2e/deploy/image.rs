//! The image, built by buildah and run from its own root.

use std::process::Command;

use super::*;

#[tokio::test]
async fn the_image_runs_a_plugin_as_a_pod_would_with_a_read_only_root_and_no_privilege() {
    let world = World::alone().await;
    let Some(shell) = Shell::new(&world, &["buildah", "unshare", "helm", "kubectl"]) else { return };
    if !World::can(rustix::process::getuid().is_root(), "root, to enter the image") {
        return;
    }
    let buildah = "buildah --storage-driver vfs --root $PWD/images --runroot $PWD/running";
    let config = shell.run(&format!(
        "strip -o oarlock $(command -v oarlock); $CHECKOUT/deploy/image-root.sh oarlock built/image; mkdir empty
         {buildah} build --quiet --isolation chroot --build-context build=built -f $CHECKOUT/deploy/Containerfile -t oarlock empty >/dev/null
         cp -a $({buildah} mount $({buildah} from --pull-never oarlock)) root
         {buildah} inspect --type image oarlock"
    )).await;
    let config = serde_json::from_str::<Value>(&config[config.find('{').unwrap()..]).unwrap()["OCIv1"]["config"].take();
    assert_eq!(config["User"], "65532:65532");

    // What a kubelet would add.
    let (cluster, account) =
        (kubeconfig(&world)["clusters"][0]["cluster"].take(), "root/var/run/secrets/kubernetes.io/serviceaccount");
    shell
        .run(&format!(
            "{INSTALL} --create-namespace; mkdir -p root/proc {account}; cp {} {account}/ca.crt",
            text(&cluster["certificate-authority"])
        ))
        .await;
    shell.write(&format!("{account}/token"), token(&shell).await);
    shell.write(&format!("{account}/namespace"), super::NAMESPACE);
    let mounts = "mount --bind -o ro root root; mount -t proc proc root/proc; mount -t tmpfs tmp root/tmp";
    let mut command = Command::new("unshare");
    command.args([
        "--mount",
        "sh",
        "-ec",
        &format!("{mounts}; exec chroot --userspec {} root \"$@\"", text(&config["User"])),
        "sh",
    ]);
    command.args(items(&config["Entrypoint"]).iter().map(text)).args(pod_arguments(&world).await);
    command.current_dir(world.folder.path()).env_remove("KUBECONFIG").env_remove("TMPDIR").env("HOME", "/nonexistent");
    let pod = world.within(super::NAMESPACE).get(DEPLOYMENT, "oarlock").await["spec"]["template"]["spec"].take();
    let variables = items(&pod["containers"][0]["env"]).iter();
    command.env_remove(CACHE_DIR).envs(variables.map(|it| (text(&it["name"]), text(&it["value"]))));
    command
        .env("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        .env("KUBERNETES_SERVICE_PORT", text(&cluster["server"]).rsplit(':').next().unwrap());
    let mut host = Host::start(&mut command, &world.folder.path().join("pod.log"), "pod".into()).await;

    shell.run(
        "oarlock add $CHECKOUT/target/plugins/ingress-routes.wasm --cluster --class public --config address=192.0.2.10
         kubectl wait --for=condition=Ready plugin/ingress-routes --timeout 3m",
    ).await;
    world.ingress("a", Some("public")).await;
    becomes!(world.address("a").await, "192.0.2.10");
    assert_eq!(host.complaints(), [Value::Null; 0]);
    let kept = shell.run(&format!("ls /proc/{}/root/tmp/oarlock/modules", host.process.id())).await;
    assert!(kept.contains(".code") && kept.contains(".module"), "{kept}");
    host.stop().await;
}

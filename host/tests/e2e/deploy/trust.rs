//! The chart's values for signatures.

use super::{NAMESPACE, *};
use crate::shipping::signatures::Signer;

#[tokio::test]
async fn the_charts_host_runs_only_what_the_signers_in_its_values_have_signed() {
    let world = World::alone().await;
    let Some(signer) = Signer::new(&world, &["helm", "kubectl"]).await else { return };
    signer.write("root.json", sigstore_verify::trust_root::SIGSTORE_STAGING_TRUSTED_ROOT);
    let identity = "--set 'trust.identities[0].issuer=https://example.com,trust.identities[0].subject=me@example.com'";
    for (mistake, cause) in [
        ("--set 'trust.keys[0]=cosign.pub'", "schema"),
        ("--set trust.key=a", "schema"),
        ("--set 'trust.identities[0].subject=me@example.com'", "schema"),
        ("--set-file 'trust.keys[0]'=<(cat ours.pub ours.key)", "holds a private key"),
        ("--set trust.root=a", "only for keyless signers"),
    ] {
        let said = signer.fail(&format!("helm template $CHECKOUT/deploy/chart {mistake}")).await;
        assert!(said.contains(cause), "{said}");
    }
    let files = "'trust.keys[0]=theirs.pub,trust.keys[1]=ours.pub,trust.root=root.json'";
    signer.run(&format!("{INSTALL} --create-namespace --set podAnnotations.a=b {identity} --set-file {files}")).await;

    // The kubelet's part: each annotation that the volume names becomes a file.
    let pod = world.within(NAMESPACE).get(DEPLOYMENT, "oarlock").await["spec"]["template"].take();
    let named = |list: &Value| items(list).iter().find(|it| it["name"] == "trust").unwrap().clone();
    for item in items(&named(&pod["spec"]["volumes"])["downwardAPI"]["items"]) {
        let annotation = text(&item["fieldRef"]["fieldPath"]).split('\'').nth(1).unwrap();
        signer.write(text(&item["path"]), text(&pod["metadata"]["annotations"][annotation]));
    }
    assert_eq!(pod["metadata"]["annotations"]["a"], "b");
    let mount = format!("={}/", text(&named(&pod["spec"]["containers"][0]["volumeMounts"])["mountPath"]));
    let arguments = pod_arguments(&world).await.into_iter().filter(|argument| argument.starts_with("--trusted-"));
    let folder = format!("={}/", world.folder.path().display());
    let flags: Vec<String> = arguments.map(|argument| argument.replace(&mount, &folder)).collect();
    assert!(flags.len() == 3 && flags[2] == "--trusted-identity=https://example.com=me@example.com", "{flags:?}");

    world.ingress_routes();
    let host = world.launch().with(&flags.join(" ")).ready().await;
    assert!(host.error("ingress-routes").await.contains("it is not signed"));
    signer.sign_file("ours", "plugins/ingress-routes.wasm").await;
    becomes!(host.leads().await.len(), 2);
}

//! What is in `deploy/`. No kubelet runs here, so the pod's part is played by a process with its arguments and token.

mod chart;
mod image;
mod monitoring;
mod trust;
mod webhooks;

use crate::harness::*;

const NAMESPACE: &str = "oarlock-system";
const INSTALL: &str = "helm install oarlock $CHECKOUT/deploy/chart -n oarlock-system";

/// The installed pod's arguments. Only the ports differ, which stay on loopback.
async fn pod_arguments(world: &World) -> Vec<String> {
    let deployment = world.within(NAMESPACE).get(DEPLOYMENT, "oarlock").await;
    let arguments = items(&deployment["spec"]["template"]["spec"]["containers"][0]["args"]).iter();
    arguments
        .map(|argument| text(argument).replace("0.0.0.0:9780", "127.0.0.1:0").replace("0.0.0.0:9443", "127.0.0.1:0"))
        .collect()
}

async fn token(shell: &Shell) -> String {
    shell.run("kubectl -n oarlock-system create token oarlock").await.trim().into()
}

fn kubeconfig(world: &World) -> Value {
    serde_json::from_slice(&std::fs::read(world.plane().kubeconfig()).unwrap()).unwrap()
}

async fn start_pod(world: &World, shell: &Shell, name: &str) -> Host {
    let (mut config, file) = (kubeconfig(world), world.folder.path().join(name));
    config["users"][0]["user"] = json!({"token": token(shell).await});
    std::fs::write(&file, config.to_string()).unwrap();
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_oarlock"));
    command.args(pod_arguments(world).await).env("KUBECONFIG", &file);
    let host = Host::start(&mut command, &file.with_extension("log"), name.into()).await;
    eventually!(host.ask("/readyz").await.0 == 200);
    host
}

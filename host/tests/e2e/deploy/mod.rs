//! What is in `deploy/`. No kubelet runs here, so the pod's part is played by a process with its arguments and token.

mod chart;
mod image;
mod monitoring;

use crate::harness::*;

const NAMESPACE: &str = "oarlock-system";
const INSTALL: &str = "helm install oarlock $CHECKOUT/deploy/chart -n oarlock-system";

/// The installed pod's arguments. Only the admin port differs, which stays on loopback.
async fn pod_arguments(world: &World) -> Vec<String> {
    let deployment = world.within(NAMESPACE).get(DEPLOYMENT, "oarlock").await;
    let arguments = items(&deployment["spec"]["template"]["spec"]["containers"][0]["args"]).iter();
    arguments.map(|argument| text(argument).replace("0.0.0.0:9780", "127.0.0.1:0")).collect()
}

async fn token(shell: &Shell) -> String {
    shell.run("kubectl -n oarlock-system create token oarlock").await.trim().into()
}

fn kubeconfig(world: &World) -> Value {
    serde_json::from_slice(&std::fs::read(world.plane().kubeconfig()).unwrap()).unwrap()
}

//! Plugins as resources, and the ways in which their modules reach a cluster.

pub mod add;
mod cache;
mod config_maps;
mod crds;
mod failing;
mod hosted_registries;
mod namespaces;
mod readiness;
mod registries;
mod rights;
pub mod signatures;
mod status;

use base64::Engine as _;

use crate::harness::*;

/// Plugins have no namespace, so each of these tests has a control plane of its own.
pub async fn world_with_plugins() -> World {
    let world = World::with_crds(&[in_checkout("deploy/crd.yaml")]).await;
    world.create(NAMESPACE, &world.system().namespace, json!({})).await;
    world
}

/// Puts bytes under the key `module` of a ConfigMap in the hosts' namespace. Returns the `spec.module` for them.
pub async fn store(world: &World, name: &str, bytes: &[u8]) -> Value {
    let body = json!({"binaryData": {"module": base64::prelude::BASE64_STANDARD.encode(bytes)}});
    if world.system().try_create(CONFIG_MAP, name, body.clone()).await.is_err() {
        world.system().patch(CONFIG_MAP, name, body).await;
    }
    json!({"configMap": {"name": name, "key": "module"}})
}

/// Creates the Plugin `routes`, as the example's manifest has it.
async fn add_routes(world: &World, module: Value) {
    let mut spec = World::example_spec("ingress-routes");
    spec["module"] = module;
    world.create(PLUGIN, "routes", json!({"spec": spec})).await;
}

async fn edit(world: &World, spec: Value) {
    world.patch(PLUGIN, "routes", json!({"spec": spec})).await;
}

async fn status(world: &World) -> Value {
    world.get(PLUGIN, "routes").await["status"].take()
}

/// Waits until the Ready condition is about the present spec and has this reason. Returns its message.
async fn reason_becomes(world: &World, reason: &str) -> String {
    let mut patience = Patience::new();
    loop {
        let plugin = world.get(PLUGIN, "routes").await;
        let (generation, ready) = (&plugin["metadata"]["generation"], &plugin["status"]["conditions"][0]);
        if ready["reason"] == reason && ready["observedGeneration"] == *generation {
            assert_eq!(plugin["status"]["observedGeneration"], *generation);
            assert_eq!(ready["status"], if reason == "Running" { "True" } else { "False" });
            return text(&ready["message"]).into();
        }
        patience.wait(&format!("the reason {reason}"), &plugin["status"]).await;
    }
}

/// Checks that the plugin does its work, with this address for the default class.
async fn assert_serves(world: &World, address: &str) {
    let name = format!("probe{}", fastrand::u32(..));
    world.ingress(&name, None).await;
    becomes!(world.address(&name).await, address);
}

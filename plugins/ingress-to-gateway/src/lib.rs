//! Keeps Ingresses working on any implementation of Gateway API.
//!
//! Per class, a singleton keeps the Gateways, and each Ingress keeps its own routes and reference grants.

mod gateways;
mod ingress;
mod names;
mod nginx;
mod publish;
mod routes;
mod rules;
mod site;
#[cfg(test)]
mod tests;

use oarlock_sdk::Kind;
use oarlock_sdk::prelude::*;
use serde::Deserialize;

use crate::ingress::Ingress;

const GROUP: &str = "gateway.networking.k8s.io";
/// The controller of Ingresses.
const ROUTES: &str = "routes";
/// The reason of an Event about something that a route can't do.
const LOST: &str = "NotCarriedOver";
const HOST_INDEX: &str = "spec.rules.host";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    gateway: GatewayConfig,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct GatewayConfig {
    class_name: String,
    namespace: String,
    #[serde(default = "port::<80>")]
    http_port: u16,
    #[serde(default = "port::<443>")]
    https_port: u16,
}

fn port<const NUMBER: u16>() -> u16 {
    NUMBER
}

fn gateway_kind() -> Kind {
    Kind::new(&format!("{GROUP}/v1"), "Gateway")
}

fn route_kind() -> Kind {
    Kind::new(&format!("{GROUP}/v1"), "HTTPRoute")
}

fn grant_kind() -> Kind {
    Kind::new(&format!("{GROUP}/v1beta1"), "ReferenceGrant")
}

oarlock_sdk::export!(describe);

fn describe(config: Option<&Config>) -> Result<Module<Config>> {
    if let Some(GatewayConfig { class_name, namespace, http_port, https_port }) = config.map(|config| &config.gateway) {
        if !names::is_host(class_name) || !names::is_label(namespace) {
            return Err(Error::stalled("gateway: className must name a GatewayClass, and namespace a namespace"));
        }
        if http_port == https_port || [http_port, https_port].contains(&&0) {
            return Err(Error::stalled("gateway: httpPort and httpsPort must be two ports"));
        }
    }
    Ok(Module::new()
        .controller(Controller::new(ROUTES, publish::reconcile).per_class().with_status())
        .controller(Controller::singleton("gateways", gateways::reconcile).per_class())
        .uses(Use::of::<Ingress>().index(HOST_INDEX))
        .uses(Use::kind(Kind::new("v1", "Service")).read())
        .uses(Use::kind(gateway_kind()).children())
        .uses(Use::kind(route_kind()).children())
        .uses(Use::kind(grant_kind()).children()))
}

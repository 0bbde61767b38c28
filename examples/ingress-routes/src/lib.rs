//! For each Ingress of its class, keeps a ConfigMap of its routes and publishes the class's address.
//!
//! Note what is missing: no watches, no ownership checks and no clean-up. The Service lookup is watched because it
//! was read, and when an Ingress leaves the class the host prunes the ConfigMap and withdraws the address.

use std::collections::BTreeMap;
use std::net::IpAddr;

use k8s_openapi::api::core::v1::{ConfigMap, Service};
use k8s_openapi::api::networking::v1::{
    Ingress, IngressLoadBalancerIngress, IngressLoadBalancerStatus, IngressServiceBackend, IngressStatus,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oarlock_sdk::prelude::*;

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// An IP address or a host name.
    address: String,
}

oarlock_sdk::export!(describe);

pub fn describe(config: Option<&Config>) -> Result<Module<Config>> {
    if let Some(Config { address }) = config.filter(|config| status(&config.address).is_none()) {
        return Err(Error::stalled(format!("address: {address:?} is neither an IP address nor a host name")));
    }
    Ok(Module::new()
        .controller(Controller::new("routes", reconcile).per_class().with_status())
        .reads::<Service>()
        .children::<ConfigMap>())
}

fn reconcile(ingress: &Ingress, cx: &Context<Config>) -> Result<Outcome> {
    let mut routes = Vec::new();
    for rule in ingress.spec.iter().flat_map(|spec| spec.rules.iter().flatten()) {
        for path in rule.http.iter().flat_map(|http| &http.paths) {
            let Some(backend) = &path.backend.service else { continue };
            let Some(port) = port_number(backend, cx)? else { continue };
            let (host, path) = (rule.host.as_deref().unwrap_or("*"), path.path.as_deref().unwrap_or("/"));
            routes.push(format!("{host} {path} {}:{port}\n", backend.name));
        }
    }
    let mut data = BTreeMap::from([("routes".to_owned(), routes.concat())]);
    if cfg!(feature = "count") {
        data.insert("count".into(), routes.len().to_string());
    }
    cx.apply_child(&ConfigMap {
        metadata: ObjectMeta { name: Some(format!("{}-routes", cx.name())), ..Default::default() },
        data: Some(data),
        ..Default::default()
    })?;
    cx.apply_status(&status(&cx.config().address))?;
    Ok(Outcome::Done)
}

/// None while a named port is not in its Service, or there is no such Service.
fn port_number(backend: &IngressServiceBackend, cx: &Context<Config>) -> Result<Option<i32>> {
    let Some(wanted) = &backend.port else { return Ok(None) };
    if wanted.number.is_some() {
        return Ok(wanted.number);
    }
    let ports = cx.get::<Service>(&backend.name)?.and_then(|service| service.spec?.ports).unwrap_or_default();
    Ok(ports.iter().find(|port| port.name == wanted.name).map(|port| port.port))
}

fn status(address: &str) -> Option<IngressStatus> {
    let is_label = |label: &str| {
        !label.is_empty() && label.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
    };
    let entry = match address.parse::<IpAddr>() {
        Ok(ip) => IngressLoadBalancerIngress { ip: Some(ip.to_string()), ..Default::default() },
        Err(_) if address.split('.').all(is_label) && address.contains(char::is_alphabetic) => {
            IngressLoadBalancerIngress { hostname: Some(address.into()), ..Default::default() }
        }
        Err(_) => return None,
    };
    Some(IngressStatus { load_balancer: Some(IngressLoadBalancerStatus { ingress: Some(vec![entry]) }) })
}

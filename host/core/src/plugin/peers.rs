//! Finds the pod or Service that a name or an address stands for, among those that a manifest grants.
//!
//! Names are read as the cluster's DNS would read them, but the answer comes from the host's caches. So no name leaves
//! the host, and the address that is checked is the one that is dialled.

use std::net::IpAddr;
use std::sync::Arc;

use serde_json::Value;

use crate::network::address::HostPlace;
use crate::object::Object;
use crate::object::field_path::FieldPath;
use crate::object::filter::{Filter, Index};
use crate::object::kind::Kind;
use crate::object::selector::Selector;
use crate::plugin::access::Access;
use crate::plugin::network::Destination;

/// For the name of a headless Service.
const MAX_ADDRESSES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PeerKind {
    Pod,
    Service,
}

impl PeerKind {
    pub fn kind(self) -> Kind {
        Kind::new("v1", ["Pod", "Service"][self as usize])
    }

    pub fn plural(self) -> &'static str {
        ["pods", "services"][self as usize]
    }

    fn address_field(self) -> &'static str {
        ["status.podIPs.ip", "spec.clusterIPs"][self as usize]
    }
}

/// One address of a granted pod or Service.
#[derive(Clone, Debug)]
pub struct Peer<'a> {
    pub kind: PeerKind,
    pub object: Arc<Object>,
    pub address: IpAddr,
    /// The entry of the running version's manifest that grants it.
    pub destination: &'a Destination,
}

/// The pods and Services that one reconcile may reach.
pub struct Peers<'a> {
    pub access: &'a Access,
    /// What a newer manifest allows, if there is one. It binds the reconcile too.
    pub newer_access: Option<Arc<Access>>,
    pub host: &'a HostPlace,
    /// The primary's.
    pub namespace: &'a str,
    #[allow(clippy::type_complexity)]
    pub cached: Box<dyn Fn(PeerKind, &Filter) -> Vec<Arc<Object>> + 'a>,
}

fn path(field: &str) -> FieldPath {
    FieldPath::try_from(field.to_owned()).expect("a valid path")
}

fn has(object: &Object, field: &str, value: &str) -> bool {
    path(field).values(object.json()).iter().any(|own| own == value)
}

impl<'a> Peers<'a> {
    /// What `host`, a name or an address, stands for. With a port, only those that are granted on it.
    pub fn find(&self, host: &str, port: Option<u16>) -> Vec<Peer<'a>> {
        if let Ok(address) = host.parse::<IpAddr>() {
            return self.at(address.to_canonical(), port);
        }
        let name = host.trim_end_matches('.').to_ascii_lowercase();
        // Whatever follows `svc` or `pod` is the cluster's domain.
        match name.split('.').collect::<Vec<_>>()[..] {
            [service] => self.service(service, self.namespace, port),
            [first, second] => Some(self.pod(first, second, self.namespace, port))
                .filter(|found| !found.is_empty())
                .unwrap_or_else(|| self.service(first, second, port)),
            [service, namespace, "svc", ..] => self.service(service, namespace, port),
            [dashed, namespace, "pod", ..] => {
                let address = [".", ":"].into_iter().find_map(|separator| dashed.replace('-', separator).parse().ok());
                let found = address.into_iter().flat_map(|address| self.at(address, port));
                found.filter(|peer| peer.kind == PeerKind::Pod && *peer.object.id.namespace == *namespace).collect()
            }
            [hostname, subdomain, namespace] | [hostname, subdomain, namespace, "svc", ..] => {
                self.pod(hostname, subdomain, namespace, port)
            }
            _ => Vec::new(),
        }
    }

    fn at(&self, address: IpAddr, port: Option<u16>) -> Vec<Peer<'a>> {
        let of_kind = |kind: PeerKind| {
            let objects = self.lookup(kind, None, kind.address_field(), &address.to_string());
            objects.into_iter().flat_map(move |object| self.addresses(kind, &object, port))
        };
        [PeerKind::Pod, PeerKind::Service]
            .into_iter()
            .flat_map(of_kind)
            .filter(|it| it.address == address)
            .take(1)
            .collect()
    }

    fn pod(&self, hostname: &str, subdomain: &str, namespace: &str, port: Option<u16>) -> Vec<Peer<'a>> {
        let pods = self.lookup(PeerKind::Pod, Some(namespace), "spec.hostname", hostname);
        let named = pods.iter().filter(|pod| has(pod, "spec.subdomain", subdomain));
        named.flat_map(|pod| self.addresses(PeerKind::Pod, pod, port)).collect()
    }

    /// A headless Service stands for its ready pods, which must be granted themselves.
    fn service(&self, name: &str, namespace: &str, port: Option<u16>) -> Vec<Peer<'a>> {
        let Some(service) = self.lookup(PeerKind::Service, Some(namespace), "metadata.name", name).pop() else {
            return Vec::new();
        };
        if !has(&service, "spec.clusterIP", "None") {
            return self.addresses(PeerKind::Service, &service, port);
        }
        let spec = service.value().unwrap_or_default()["spec"].take();
        let Some(selector) = selector_of(&spec).filter(|_| self.grant(PeerKind::Service, &service, None).is_some())
        else {
            return Vec::new();
        };
        let pods =
            (self.cached)(PeerKind::Pod, &Filter { namespace: Some(namespace.into()), selector, ..Filter::default() });
        let published = pods.iter().filter(|pod| spec["publishNotReadyAddresses"] == true || is_ready(pod));
        published.flat_map(|pod| self.addresses(PeerKind::Pod, pod, port)).take(MAX_ADDRESSES).collect()
    }

    fn lookup(&self, kind: PeerKind, namespace: Option<&str>, field: &str, value: &str) -> Vec<Arc<Object>> {
        let index = Some((Index::Field(path(field)), value.into()));
        (self.cached)(kind, &Filter { namespace: namespace.map(Into::into), index, ..Filter::default() })
    }

    fn grant(&self, kind: PeerKind, object: &Object, port: Option<u16>) -> Option<&'a Destination> {
        let is_kept = |newer: &Arc<Access>| newer.peer_grant(kind, object, self.namespace, port).is_some();
        self.access
            .peer_grant(kind, object, self.namespace, port)
            .filter(|_| self.newer_access.as_ref().is_none_or(is_kept))
    }

    fn addresses(&self, kind: PeerKind, object: &Arc<Object>, port: Option<u16>) -> Vec<Peer<'a>> {
        // A pod that has ended keeps its address in its status, although another may have that now.
        let never = [
            ("spec.hostNetwork", "true"),
            ("status.phase", "Succeeded"),
            ("status.phase", "Failed"),
            ("spec.type", "ExternalName"),
        ];
        let is_barred = || never.iter().any(|(field, value)| has(object, field, value));
        let Some(destination) = self.grant(kind, object, port).filter(|_| !is_barred()) else { return Vec::new() };
        let addresses = path(kind.address_field()).values(object.json()).into_iter().filter_map(|it| it.parse().ok());
        let peer = |address| Peer { kind, object: object.clone(), address, destination };
        addresses.filter(|address| self.host.can_be_peer(*address)).map(peer).collect()
    }
}

fn selector_of(service_spec: &Value) -> Option<Selector> {
    let labels = service_spec["selector"].as_object().filter(|labels| !labels.is_empty())?;
    let pairs = labels.iter().map(|(name, value)| Some(format!("{name}={}", value.as_str()?)));
    pairs.collect::<Option<Vec<_>>>()?.join(",").parse().ok()
}

fn is_ready(pod: &Object) -> bool {
    let conditions = pod.value().unwrap_or_default()["status"]["conditions"].take();
    let is_met = |condition: &Value| condition["type"] == "Ready" && condition["status"] == "True";
    !pod.terminating && conditions.as_array().is_some_and(|all| all.iter().any(is_met))
}

//! A class's Gateways: one, and more when its hosts with TLS outnumber the listeners that one may have.

use std::collections::BTreeMap;

use oarlock_sdk::prelude::*;
use serde_json::{Value, json};

use crate::ingress::Ingress;
use crate::names::{self, CLASS_LABEL, HTTP_LISTENER};
use crate::{Config, GROUP, ROUTES, gateway_kind, nginx};

/// Of the 64 listeners, one is for HTTP.
const MOST_HOSTS: usize = 63;

/// The class's Gateways as they are stored, by their numbers.
pub struct Gateways<'a> {
    cx: &'a Context<Config>,
    stored: BTreeMap<usize, Value>,
}

impl<'a> Gateways<'a> {
    pub fn read(cx: &'a Context<Config>) -> Result<Self> {
        let selector = format!("{CLASS_LABEL}={}", name(cx, 1));
        let all = cx
            .objects_of::<Value>(gateway_kind())
            .in_namespace(&cx.config().gateway.namespace)
            .matching(&selector)
            .list()?;
        let numbered =
            |gateway: Value| (names::gateway_number(gateway["metadata"]["name"].as_str().unwrap_or_default()), gateway);
        Ok(Self { cx, stored: all.into_iter().map(numbered).collect() })
    }

    /// The Gateway that has the listener for just this host.
    fn holder(&self, host: &str) -> Option<usize> {
        let name = names::listener(host);
        let has = |gateway: &Value| {
            gateway["spec"]["listeners"].as_array().into_iter().flatten().any(|listener| listener["name"] == name)
        };
        self.stored.iter().find(|(_, gateway)| has(gateway)).map(|(number, _)| *number)
    }

    /// The Gateway to whose address a host's name must lead, and the host of the listener that takes its HTTPS.
    pub fn home(&self, host: &str) -> (usize, Option<String>) {
        let wider = host.match_indices('.').map(|(place, _)| format!("*{}", &host[place..]));
        let mut candidates = [host.to_owned()].into_iter().chain(wider).chain([String::new()]);
        candidates.find_map(|candidate| Some((self.holder(&candidate)?, Some(candidate)))).unwrap_or((1, None))
    }

    pub fn all(&self) -> Vec<usize> {
        self.serving("")
    }

    /// The Gateways at which requests for this host are meant to arrive.
    pub fn serving(&self, host: &str) -> Vec<usize> {
        let is_many = host.is_empty() || host.starts_with('*');
        let others = self.stored.keys().copied().filter(|number| is_many && *number != self.home(host).0);
        [self.home(host).0].into_iter().chain(others).collect()
    }

    /// With every default spelled out, so that the host can see when a write would change nothing.
    pub fn parent(&self, number: usize, listener: Option<&str>) -> Value {
        let mut parent = json!({"group": GROUP, "kind": "Gateway", "namespace": self.cx.config().gateway.namespace, "name": name(self.cx, number)});
        if let Some(listener) = listener {
            parent["sectionName"] = listener.into();
        }
        parent
    }

    /// As an Ingress's status has them.
    pub fn addresses(&self, number: usize) -> impl Iterator<Item = Value> {
        let addresses = self.stored.get(&number).and_then(|gateway| gateway["status"]["addresses"].as_array());
        addresses.into_iter().flatten().filter_map(|address| match address["type"].as_str() {
            None | Some("IPAddress") => Some(json!({"ip": address["value"]})),
            Some("Hostname") => Some(json!({"hostname": address["value"]})),
            Some(_) => None,
        })
    }
}

fn name(cx: &Context<Config>, number: usize) -> String {
    names::gateway(cx.class().unwrap_or_default(), number)
}

pub fn reconcile(cx: &Context<Config>) -> Result<Outcome> {
    let mut ingresses = cx.objects::<Ingress>().in_all_namespaces().taken_by(ROUTES).list()?;
    ingresses.retain(|ingress| !nginx::is_canary(ingress));
    ingresses.sort_by(|a, b| a.seniority().cmp(&b.seniority()));
    let mut certificates = BTreeMap::new();
    for ingress in &ingresses {
        for (host, secret) in ingress.certificates().into_iter().filter(|(_, secret)| names::is_object(secret)) {
            let wanted = (ingress.namespace(), secret);
            if *certificates.entry(host).or_insert(wanted) != wanted {
                let note = format!(
                    "spec.tls: an older Ingress has another certificate for the host {host:?}, and that one is served"
                );
                cx.objects::<Ingress>().in_namespace(ingress.namespace()).warning(ingress.name(), crate::LOST, &note);
            }
        }
    }

    // A host stays on its Gateway, because another has another address.
    let stored = Gateways::read(cx)?;
    let mut hosts: BTreeMap<usize, Vec<&str>> = [(1, Vec::new())].into();
    let mut placed: Vec<_> = certificates.keys().map(|host| (stored.holder(host), *host)).collect();
    placed.sort_by_key(|(holder, _)| holder.is_none());
    for (holder, host) in placed {
        let has_room = |number: &usize| hosts.get(number).is_none_or(|hosts| hosts.len() < MOST_HOSTS);
        let number = holder.into_iter().chain(1..=hosts.len() + 1).find(has_room).unwrap_or(1);
        hosts.entry(number).or_default().push(host);
    }

    let config = &cx.config().gateway;
    let listener = |name: &str, protocol: &str, port: u16| json!({"name": name, "protocol": protocol, "port": port, "allowedRoutes": {"namespaces": {"from": "All"}}});
    let secure = |host: &&str| {
        let ((namespace, secret), mut listener) =
            (certificates[host], listener(&names::listener(host), "HTTPS", config.https_port));
        let certificate = json!({"group": "", "kind": "Secret", "namespace": namespace, "name": secret});
        listener["tls"] = json!({"mode": "Terminate", "certificateRefs": [certificate]});
        if !host.is_empty() {
            listener["hostname"] = json!(host);
        }
        listener
    };
    for (number, mut hosts) in hosts {
        hosts.sort_unstable();
        let listeners: Vec<Value> =
            [listener(HTTP_LISTENER, "HTTP", config.http_port)].into_iter().chain(hosts.iter().map(secure)).collect();
        cx.objects_of::<Value>(gateway_kind()).apply_child(&json!({
            "metadata": {"namespace": config.namespace, "name": name(cx, number), "labels": {CLASS_LABEL: name(cx, 1)}},
            "spec": {"gatewayClassName": config.class_name, "listeners": listeners},
        }))?;
    }
    Ok(Outcome::Done)
}

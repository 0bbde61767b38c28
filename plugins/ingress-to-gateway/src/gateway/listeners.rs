//! The singleton that gives each host with TLS its listener and its certificate.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use oarlock_sdk::prelude::*;
use serde::de::IgnoredAny;
use serde_json::json;

use super::features::{Feature, Features};
use super::placement::{self, Listeners};
use super::secret_exists;
use crate::config::Config;
use crate::ingress::{self, Ingress, is_wide, wider_hosts, wildcard_of};
use crate::kinds::{self, GROUP};
use crate::names::{self, SecretName};
use crate::nginx::annotations::{self, Annotations};
use crate::nginx::body_size;
use crate::nginx::certificates::{self, Claim, ClientCheck, HostSettings};

/// The API server takes long over a full Gateway, and a large class has more than one reconcile has time to write.
const TIME_FOR_WRITES: Duration = Duration::from_secs(10);

/// What the class's Ingresses ask for, by host.
#[derive(Default)]
struct Wishes<'a> {
    /// Oldest first.
    claims: BTreeMap<String, Vec<(Claim, &'a Ingress)>>,
    /// Those that have a rule.
    served: BTreeSet<String>,
    passthrough: BTreeSet<&'a str>,
    /// None if no Gateway can check as asked.
    authorities: BTreeMap<&'a str, Option<SecretName>>,
}

pub fn reconcile(cx: &Context<Config>) -> Result<Outcome> {
    let (features, ingresses) = (Features::read(cx)?, read_ingresses(cx)?);
    let wishes = Wishes::of(&ingresses, cx.config());
    let mut listeners = choose_certificates(&wishes, cx)?;

    let mut guarded: BTreeMap<&SecretName, Listeners> = BTreeMap::new();
    if !wishes.authorities.is_empty() && features.has(Feature::ClientCertificates)? {
        for (host, authority) in
            wishes.authorities.iter().filter_map(|(host, authority)| Some((*host, authority.as_ref()?)))
        {
            let wider =
                wildcard_of(host).into_iter().chain([String::new()]).find_map(|wider| listeners.get(&wider).cloned());
            // Other hosts share a wide listener.
            let own = if is_wide(host) { listeners.get(host).cloned() } else { listeners.remove(host) };
            guarded.entry(authority).or_default().extend(own.or(wider).map(|certificate| (host.into(), certificate)));
        }
    }
    if !wishes.passthrough.is_empty() && features.has(Feature::TlsRoute)? {
        listeners.extend(wishes.passthrough.iter().map(|host| ((*host).into(), None)));
    }

    let deadline = Instant::now() + TIME_FOR_WRITES;
    let has_sets = features.has(Feature::ListenerSet)?;
    let granted = grant_default_certificate(has_sets, cx);
    let groups = [(None, &listeners)]
        .into_iter()
        .chain(guarded.iter().map(|(authority, listeners)| (Some(*authority), listeners)));
    groups
        .map(|(authority, listeners)| placement::apply(listeners, authority, has_sets, deadline, cx))
        .fold(granted, Result::and)?;
    warn_of_body_size(cx);
    Ok(if Instant::now() < deadline { Outcome::Done } else { Outcome::Again(Duration::ZERO) })
}

/// On the Gateway, because it holds for nearly every Ingress.
fn warn_of_body_size(cx: &Context<Config>) {
    let Some(size) = body_size::unanswered(cx.config()) else { return };
    let note = format!(
        "changed: nginx refuses a request whose body is larger than {size}, and no route can; name {} in the \
         configMapKeys of a stand-in, or of a waiver if your Gateway has a limit or you can do without",
        body_size::KEY
    );
    let gateways = cx.objects_of::<IgnoredAny>(kinds::gateway()).in_namespace(&cx.config().gateway.namespace);
    gateways.warning(&names::first_gateway(cx.class().unwrap_or_default(), None), crate::CHANGED, &note);
}

/// Oldest first, with only the fields that bear on listeners, so that no other edit runs this again.
fn read_ingresses(cx: &Context<Config>) -> Result<Vec<Ingress>> {
    let annotations = annotations::fields(&certificates::ANNOTATIONS, cx.config());
    let fields = ["metadata.creationTimestamp", "spec.tls", ingress::HOST_INDEX]
        .into_iter()
        .chain(annotations.iter().map(String::as_str));
    let mut ingresses = cx.objects::<Ingress>().in_all_namespaces().taken_by(crate::ROUTES).fields(fields).list()?;
    ingresses.sort_by_cached_key(Ingress::seniority);
    Ok(ingresses)
}

impl<'a> Wishes<'a> {
    fn of(ingresses: &'a [Ingress], config: &Config) -> Self {
        let mut wishes = Self::default();
        for ingress in ingresses {
            let settings = HostSettings::of(ingress, &Annotations::of(ingress, config));
            if let Some(check) = &settings.client_check {
                for host in ingress.hosts() {
                    let authority = if let ClientCheck::Required(secret) = check { Some(secret.clone()) } else { None };
                    wishes.authorities.entry(host).or_insert(authority);
                }
            }
            if settings.is_canary {
                continue;
            }
            let hosts = ingress.hosts();
            wishes.served.extend(hosts.iter().map(|host| (*host).to_owned()));
            if settings.is_passthrough {
                wishes.passthrough.extend(hosts.into_iter().filter(|host| !is_wide(host)));
            }
            for claim in certificates::claims(ingress, &settings) {
                wishes.claims.entry(claim.host.clone()).or_default().push((claim, ingress));
            }
        }
        wishes
    }
}

/// A host gets the oldest Secret that exists, or else is left to a wider listener.
fn choose_certificates(wishes: &Wishes, cx: &Context<Config>) -> Result<Listeners> {
    let default = cx.config().default_certificate();
    let mut listeners: Listeners = default.iter().map(|secret| (String::new(), Some(secret.clone()))).collect();
    // Wildcards sort before other hosts.
    for (host, claims) in wishes.claims.iter().filter(|(host, _)| default.is_none() || !host.is_empty()) {
        let has_wider = wider_hosts(host).iter().any(|wider| listeners.contains_key(wider));
        let mut claims: Vec<_> = claims.iter().filter(|(claim, _)| !(claim.is_guess && has_wider)).collect();
        // A certificate for a host that an Ingress does not serve must not displace that of one which does.
        let serves = |ingress: &Ingress| {
            ingress.hosts().iter().any(|own| own == host || wildcard_of(own).as_ref() == Some(host))
        };
        let is_served = wishes.served.contains(host) || claims.iter().any(|(_, ingress)| serves(ingress));
        claims.retain(|(_, ingress)| !is_served || serves(ingress));
        claims.sort_by_key(|(claim, _)| claim.is_guess);
        // The listener waits for its Secret if nothing else could serve the host.
        let fallback = claims.first().filter(|_| !has_wider && !is_wide(host));
        let mut existing = Vec::new();
        for entry in claims.iter().filter(|_| fallback.is_none() || claims.len() > 1) {
            existing.extend(secret_exists(&entry.0.secret, cx)?.then_some(entry));
        }
        let Some((chosen, owner)) = existing.first().copied().or(fallback) else { continue };
        listeners.insert(host.clone(), Some(chosen.secret.clone()));
        // Copies of one wildcard certificate in many namespaces are usual.
        let is_other = |claim: &Claim| {
            claim.secret != chosen.secret && !(is_wide(host) && claim.secret.name == chosen.secret.name)
        };
        for (_, ingress) in existing.iter().filter(|(claim, _)| !claim.is_guess && is_other(claim)) {
            let note = format!("changed: {host:?} is served with the certificate of the older Ingress {}", owner.id());
            cx.objects::<Ingress>().in_namespace(ingress.namespace()).warning(ingress.name(), crate::CHANGED, &note);
        }
    }
    Ok(listeners)
}

/// What lets the class's Gateways use these Secrets of another namespace.
pub fn grant_spec(secrets: &[&str], has_sets: bool, config: &Config) -> serde_json::Value {
    let kinds = ["Gateway"].into_iter().chain(has_sets.then_some("ListenerSet"));
    let from: Vec<_> =
        kinds.map(|kind| json!({"group": GROUP, "kind": kind, "namespace": config.gateway.namespace})).collect();
    let to: Vec<_> = secrets.iter().map(|name| json!({"group": "", "kind": "Secret", "name": name})).collect();
    json!({"from": from, "to": to})
}

fn grant_default_certificate(has_sets: bool, cx: &Context<Config>) -> Result<()> {
    let config = cx.config();
    let Some(secret) = config.default_certificate().filter(|it| it.namespace != config.gateway.namespace) else {
        return Ok(());
    };
    let name = names::child(cx.class().unwrap_or_default(), "", "default certificate", 0);
    let grant = json!({"metadata": {"namespace": secret.namespace, "name": name}, "spec": grant_spec(&[&secret.name], has_sets, config)});
    cx.objects_of::<IgnoredAny>(kinds::reference_grant()).apply_child(&grant).map(drop)
}

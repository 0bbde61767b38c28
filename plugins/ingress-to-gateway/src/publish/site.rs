//! One name under which an Ingress is reached: its rules, its listeners and its TLS.

use std::collections::BTreeSet;
use std::rc::Rc;

use oarlock_sdk::prelude::*;

use super::class::Class;
use super::report::Report;
use crate::gateway::features::Feature;
use crate::gateway::parents::{Gateways, Listener};
use crate::gateway::{secret_exists, secret_keys};
use crate::ingress::{is_wide, wider_hosts, wildcard_of};
use crate::matching::{Rule, Table};
use crate::names::{self, SecretName};
use crate::nginx::certificates::{Claim, ClientCheck, claim_for};
use crate::nginx::server::Server;

pub struct Site {
    /// The server's host, or another name for it.
    pub host: String,
    pub server: Rc<Server>,
    pub table: Table,
    /// The rules of wider hosts, which the table outranks.
    pub wider: Vec<Rule>,
    pub plain: BTreeSet<Listener>,
    /// For HTTPS, or with [`Https::Passthrough`] for TLS.
    pub secure: BTreeSet<Listener>,
    pub https: Https,
    /// nginx has a certificate for it, and so redirects to HTTPS unless told not to.
    pub is_certified: bool,
}

pub enum Https {
    None,
    Served,
    /// Only to clients with a certificate.
    Verified,
    Passthrough,
    /// For this Secret.
    Waiting(SecretName),
    /// Why the host's paths are closed. Challenges are not, because they come over HTTP.
    Closed(String),
}

/// The hosts of the Ingress's rules, with their aliases and `www` redirects.
pub fn all(class: &Class, report: &mut Report) -> Result<Vec<Site>> {
    let (mut sites, mut others) = (Vec::new(), BTreeSet::new());
    for host in class.own.ingress.hosts() {
        let server = class.own_server(host)?;
        sites.push(Site::new(host, server.clone(), class)?);
        if host.starts_with('*') {
            report.change(format!("{host} also matches names with more labels"));
        }
        // As in nginx, the oldest Ingress's aliases count, and a name that has rules of its own keeps them.
        let aliased = server.primaries().find(|member| !member.settings.host.aliases.is_empty());
        let aliased = aliased.filter(|member| !member.is_outside());
        for (member, alias) in
            aliased.iter().flat_map(|member| member.settings.host.aliases.iter().map(move |alias| (member, alias)))
        {
            if let Some(rival) = class.alias_holder(alias, host, &member.ingress)? {
                report.change(format!("server-alias: {alias} stays with {rival}, as in nginx"));
            } else if others.insert(alias.clone()) {
                sites.push(Site::new(alias, server.clone(), class)?);
            }
        }
        if let Some(twin) = class.own.settings.host.www_twin(host).filter(|_| !class.own.is_canary())
            && class.server(&twin)?.members.is_empty()
            && others.insert(twin.clone())
        {
            sites.push(Site::new(
                &twin,
                Rc::new(Server::redirecting(&twin, host, &class.own, class.cx.config())),
                class,
            )?);
        }
    }
    Ok(sites)
}

impl Site {
    fn new(host: &str, server: Rc<Server>, class: &Class) -> Result<Self> {
        let has_tls = |server: &Server| server.primaries().any(|member| !member.ingress.spec.tls.is_empty());
        let is_certified = match wildcard_of(host) {
            // nginx goes by the request's host, which a rule with no host does not know.
            _ if host.is_empty() => {
                server.primaries().any(|member| member.ingress.spec.tls.iter().any(|tls| tls.hosts.is_empty()))
            }
            Some(wildcard) if wildcard != host && !has_tls(&server) => has_tls(&*class.server(&wildcard)?),
            _ => has_tls(&server),
        };
        let wider = class.wider_rules(host)?;
        let table = Table::new(&server, host, &wider);
        let (plain, secure) = (BTreeSet::new(), BTreeSet::new());
        let mut site =
            Self { host: host.into(), server, table, wider, plain, secure, https: Https::None, is_certified };

        let gateways = Gateways::new(None, &class.features, class.cx)?;
        site.https = match site.obstacle(class)? {
            Some(why) => {
                site.secure.extend(gateways.secure(host)?);
                Https::Closed(why)
            }
            None => site.attach(&gateways, class)?,
        };
        site.plain = site.secure.iter().map(|listener| Listener::plain(&listener.gateway)).collect();
        // A name that has no listener of its own leads to the first Gateway until DNS has caught up.
        let own = [names::listener(host), names::passthrough_listener(host)];
        if site.secure.iter().all(|listener| !own.contains(&listener.name)) {
            site.plain.insert(Listener::plain(gateways.first()));
        }
        Ok(site)
    }

    /// Whether the Gateway ends its TLS.
    pub fn has_https(&self) -> bool {
        !self.secure.is_empty() && !matches!(self.https, Https::Passthrough)
    }

    /// The Gateways to whose addresses its name must lead.
    pub fn gateways(&self) -> impl Iterator<Item = &str> {
        let listeners = if self.secure.is_empty() { &self.plain } else { &self.secure };
        listeners.iter().map(|listener| listener.gateway.as_str())
    }

    /// Why the Gateway can't do what one of the host's Ingresses asks of its handshakes.
    fn obstacle(&self, class: &Class) -> Result<Option<String>> {
        let server = &self.server;
        let (member, why) = match (server.passthrough(), server.client_check()) {
            (None, None) => return Ok(None),
            (Some(member), _) | (_, Some((member, _))) if member.is_outside() => (
                member,
                Some("it has ssl-passthrough or clients' certificates, and is outside the plugin's namespaces".into()),
            ),
            (Some(member), _) | (_, Some((member, _))) if self.host != server.host => {
                (member, Some("server-alias can't go with ssl-passthrough or clients' certificates".into()))
            }
            (Some(member), check) if check.is_some() || server.has_restrictions() => {
                (member, Some("ssl-passthrough would get round the host's restrictions".into()))
            }
            (Some(member), _) if is_wide(&self.host) || server.root().is_none() => {
                (member, Some("ssl-passthrough needs a whole host name and the path /".into()))
            }
            (Some(member), _) => {
                (member, class.features.lack(Feature::TlsRoute)?.map(|lack| format!("ssl-passthrough: {lack}")))
            }
            (_, Some((member, ClientCheck::Impossible(why)))) => (member, Some(why.clone())),
            (_, Some((member, ClientCheck::Required(authority)))) => {
                let why = match class.features.lack(Feature::ClientCertificates)? {
                    None => {
                        let keys = secret_keys(authority, class.cx)?;
                        (!keys.contains(&"ca.crt".into()) || keys.contains(&"ca.crl".into())).then(|| {
                            format!(
                                "the Secret {} must have ca.crt, and no ca.crl, which a Gateway can't apply",
                                authority.name
                            )
                        })
                    }
                    lack => lack,
                };
                (member, why.map(|why| format!("auth-tls-secret: {why}")))
            }
        };
        let source = format!("the Ingress {} decides for all of {:?}: ", member.ingress.id(), server.host);
        Ok(why.map(|why| if class.is_own(member) { why } else { source + &why }))
    }

    fn attach(&mut self, gateways: &Gateways, class: &Class) -> Result<Https> {
        let (host, cx) = (self.host.as_str(), class.cx);
        if self.server.passthrough().is_some() {
            let name = names::passthrough_listener(host);
            self.secure.insert(gateways.find_or_expect(&name)?);
            return Ok(Https::Passthrough);
        }
        let served = || self.server.primaries().filter(|member| !member.is_outside());
        let claims: Vec<Claim> = served().filter_map(|member| claim_for(&member.ingress, host)).collect();
        let default =
            cx.config().default_certificate().map(|secret| Claim { host: String::new(), secret, is_guess: false });
        let mut existing =
            claims.iter().chain(&default).map(|claim| secret_exists(&claim.secret, cx).map(|it| it.then_some(claim)));
        let usable = existing.find_map(Result::transpose).transpose()?;
        let waiting = claims
            .first()
            .or(default.as_ref().filter(|_| self.is_certified))
            .map(|claim| Https::Waiting(claim.secret.clone()));

        if let Some((_, ClientCheck::Required(authority))) = self.server.client_check() {
            let (gateways, name) = (Gateways::new(Some(authority), &class.features, cx)?, names::listener(host));
            self.secure.insert(gateways.find_or_expect(&name)?);
            let none = || {
                Https::Closed(
                    "auth-tls-secret needs a certificate in spec.tls, or the class's defaultCertificate".into(),
                )
            };
            return Ok(usable.map_or_else(none, |_| Https::Verified));
        }
        let found = gateways.secure(host)?;
        let is_borrowed = found.as_ref().is_some_and(|found| {
            claims
                .iter()
                .chain(&default)
                .all(|claim| claim.host.starts_with('*') || found.name != names::listener(&claim.host))
        });
        self.secure.extend(found.or_else(|| usable.map(|claim| gateways.expected(&names::listener(&claim.host)))));

        // A wide rule also serves the hosts in `spec.tls` that have no rule.
        for listed in self
            .server
            .primaries()
            .filter(|_| is_wide(host))
            .flat_map(|member| &member.ingress.spec.tls)
            .flat_map(|tls| &tls.hosts)
        {
            if wider_hosts(listed).iter().any(|wider| wider == host) && class.server(listed)?.members.is_empty() {
                self.secure.extend(gateways.find(&names::listener(listed))?);
            }
        }
        Ok(match waiting {
            _ if usable.is_some() || is_borrowed => Https::Served,
            Some(waiting) if !is_wide(host) || self.secure.is_empty() => waiting,
            _ if self.secure.is_empty() => Https::None,
            _ => Https::Served,
        })
    }
}

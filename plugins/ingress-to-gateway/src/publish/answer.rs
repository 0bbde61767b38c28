//! What one location answers, as the parts of a route's rule. Defaults are spelled out, so that the host can see when a
//! write would change nothing.

use oarlock_sdk::prelude::*;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::backend::{self, Backend, Found};
use super::class::Class;
use super::grpc;
use super::report::Report;
use super::site::{Https, Site};
use crate::gateway::features::Feature;
use crate::kinds::if_served;
use crate::matching::{Action, PathChange};
use crate::names::is_host;
use crate::nginx::globals;
use crate::nginx::server::Location;
use crate::nginx::settings::SslRedirect;
use crate::nginx::target::Redirect;

/// nginx sets these where it checks clients' certificates, so a client must not.
const CLIENT_HEADERS: [&str; 4] =
    ["ssl-client-cert", "ssl-client-issuer-dn", "ssl-client-subject-dn", "ssl-client-verify"];

#[derive(Default)]
pub struct Answer {
    /// Over HTTP, this `requestRedirect` to HTTPS.
    pub upgrade: Option<Value>,
    /// A `requestRedirect` without its path.
    pub redirect: Option<Value>,
    pub filters: Vec<Value>,
    pub has_stand_ins: bool,
    pub upstream_host: Option<String>,
    pub timeouts: Option<Value>,
    pub backend: Option<Backend>,
    pub canary: Option<Backend>,
    pub needs_grpc_route: bool,
    /// The Gateway sees only its plain HTTP, which it redirects.
    is_passed_through: bool,
}

impl Answer {
    /// It has nowhere to send a request if nginx answers 404, or the Service lacks the port.
    pub fn can(&self, action: &Action) -> bool {
        match action {
            Action::Serve(_) => self.backend.is_some() || self.redirect.is_some() || self.is_passed_through,
            Action::Root => true,
            Action::Close => false,
        }
    }
}

struct Builder<'a> {
    site: &'a Site,
    location: &'a Location,
    class: &'a Class<'a>,
    report: &'a mut Report,
    answer: Answer,
    is_closed: bool,
}

/// None if the location is closed.
pub fn of(place: usize, site: &Site, class: &Class, report: &mut Report) -> Result<Option<Answer>> {
    let location = &site.server.locations[place];
    if location.is_not_found() {
        if site.table.rules.iter().any(|rule| rule.location == place && matches!(rule.action, Action::Close)) {
            report.remark(format!(
                "some paths that {:?} lacks answer 500, not 404, so that no other rule takes them",
                site.host
            ));
        }
        // A snippet on a host with no paths is usually a redirect.
        let has_paths = site.server.locations.iter().filter(|it| class.is_own(&it.owner)).count() > 1;
        if let Some((_, restriction)) =
            location.restrictions.first().filter(|_| !has_paths && !location.owner.is_outside())
        {
            report.close(format!(
                "{:?} has no path for which a route could do what {} does",
                site.host, restriction.title
            ));
        }
        return Ok((!location.owner.is_outside()).then(Answer::default));
    }
    if location.owner.is_outside() {
        report.change(format!(
            "{}{:.200} answers 500, because its Ingress {} is outside the plugin's namespaces",
            site.host,
            location.path,
            location.owner.ingress.id()
        ));
        return Ok(None);
    }
    let mut builder = Builder { site, location, class, report, answer: Answer::default(), is_closed: false };
    builder.check_table(place)?;
    builder.add_tls()?;
    match location.redirect() {
        Some(redirect) => builder.answer.redirect = Some(builder.redirect(redirect)?),
        None => builder.add_proxy()?,
    }
    builder.add_stand_ins()?;
    Ok((!builder.is_closed).then_some(builder.answer))
}

impl Builder<'_> {
    fn close(&mut self, why: impl Into<String>) {
        self.is_closed = true;
        self.report.close(why);
    }

    fn require(&mut self, feature: Feature, purpose: &str) -> Result<()> {
        if let Some(lack) = self.class.features.lack(feature)? {
            self.close(format!("{purpose}: {lack}"));
        }
        Ok(())
    }

    fn check_table(&mut self, place: usize) -> Result<()> {
        let (table, settings) = (&self.site.table, &self.location.owner.settings);
        table.obstacles[place].iter().chain(&settings.obstacles).for_each(|why| self.close(why));
        table.differences[place].iter().chain(&settings.differences).for_each(|how| self.report.change(how));
        let path = &self.location.path;
        if path.len() > 1 && path.ends_with('/') && self.location.pattern.matches(path.trim_end_matches('/')) {
            self.report.remark("a path that ends in a slash is also served without it, where nginx redirects");
        }
        for rule in table.rules.iter().filter(|rule| rule.location == place) {
            match rule.action {
                Action::Root => self.require(Feature::PathRedirect, "app-root")?,
                Action::Close | Action::Serve(PathChange::None) => {}
                Action::Serve(_) if self.location.redirect().is_some() => {
                    self.require(Feature::PathRedirect, "the redirect")?;
                }
                Action::Serve(_) => self.require(Feature::PathRewrite, "rewrite-target")?,
            }
        }
        Ok(())
    }

    fn add_tls(&mut self) -> Result<()> {
        let (site, location, config) = (self.site, self.location, self.class.cx.config());
        let (settings, host) = (&location.owner.settings, &site.host);
        let is_challenge = globals::is_challenge(&location.path);
        let mut upgrades = match settings.ssl_redirect {
            _ if globals::skips_https(config, &location.path) || location.redirect().is_some() => false,
            SslRedirect::IfCertified => site.is_certified,
            wish => wish == SslRedirect::Always,
        };
        let has_no_http =
            matches!(site.https, Https::Verified) || (matches!(site.https, Https::Passthrough) && location.path == "/");
        match &site.https {
            _ if is_challenge && !upgrades => {}
            _ if has_no_http && !upgrades => {
                upgrades = true;
                self.report.change(format!("plain HTTP to {host:?} is redirected, because its TLS is what protects it"));
            }
            Https::Closed(why) => self.close(why),
            Https::None if upgrades => self.close(format!(
                "{host:?} is for HTTPS only, and has no certificate; name a Secret in spec.tls, or give the class a defaultCertificate"
            )),
            Https::None if site.is_certified => {
                self.report.is_waiting = true;
                self.report.change(format!("{host:?} has no HTTPS until spec.tls names a Secret, or the class has a defaultCertificate"));
            }
            Https::None => self.report.remark("only over HTTP, because the class has no defaultCertificate"),
            Https::Waiting(secret) => {
                self.report.is_waiting = true;
                let name = format!("{}/{}", secret.namespace, secret.name);
                self.report.change(format!("{host:?} has no HTTPS until the Secret {name} exists, where nginx shows a fake certificate"));
            }
            Https::Served | Https::Verified | Https::Passthrough => {}
        }
        if site.has_https() && globals::hsts(config).is_some() && !settings.protocol.is_grpc {
            self.require(Feature::ResponseHeaders, "HSTS, which `hsts: false` in nginxConfigMap turns off")?;
        }
        if upgrades {
            let port = Some(config.gateway.https_port).filter(|port| *port != 443);
            let redirect =
                Redirect { scheme: Some("https".into()), host: None, port, status: globals::redirect_status(config) };
            self.answer.upgrade = Some(self.redirect(&redirect)?);
        }
        Ok(())
    }

    fn redirect(&mut self, redirect: &Redirect) -> Result<Value> {
        let mut status = redirect.status;
        if ![301, 302].contains(&status)
            && let Some(lack) = self.class.features.lack(Feature::Status(status))?
        {
            status = if status == 308 { 301 } else { 302 };
            let note = format!("a redirect is {status}, not {}, because {lack}", redirect.status);
            if self.location.owner.settings.redirect.is_some() {
                self.report.change(note);
            } else {
                self.report.remark(note);
            }
        }
        let mut fields = json!({"statusCode": status});
        if let Some(scheme) = &redirect.scheme {
            self.require(Feature::SchemeRedirect, "the redirect")?;
            fields["scheme"] = json!(scheme);
        }
        if let Some(port) = redirect.port {
            self.require(Feature::PortRedirect, "the redirect")?;
            fields["port"] = json!(port);
        }
        if let Some(host) = &redirect.host {
            fields["hostname"] = json!(host);
        }
        Ok(fields)
    }

    fn add_proxy(&mut self) -> Result<()> {
        let (location, class) = (self.location, self.class);
        let settings = &location.owner.settings;
        self.answer.is_passed_through = matches!(self.site.https, Https::Passthrough) && self.answer.upgrade.is_some();
        if self.answer.is_passed_through {
            return Ok(());
        }
        let services = [location.service.as_ref(), location.canary.as_ref().map(|(_, service)| service)];
        let mut backends = [None, None];
        for (service, slot) in services.into_iter().zip(&mut backends) {
            match service
                .map(|service| backend::find(service, Some(settings.protocol), class, self.report))
                .transpose()?
            {
                Some(Found::Usable(backend)) => *slot = Some(backend),
                Some(Found::Closed(why)) => self.close(why),
                Some(Found::Missing) | None => {}
            }
        }
        if settings.protocol.is_grpc {
            let is_able =
                class.features.has(Feature::GrpcRoute)? && !(class.features.is_traefik && settings.protocol.is_tls);
            self.answer.needs_grpc_route = is_able && grpc::fits(self.site);
            if !self.answer.needs_grpc_route && backends.iter().flatten().any(|backend| !backend.has_http2) {
                let why = class.features.lack(Feature::GrpcRoute)?.unwrap_or_else(|| grpc::LIMITS.into());
                self.close(format!("backend-protocol: {why}; give the Service's port appProtocol: kubernetes.io/h2c"));
            }
        }
        [self.answer.backend, self.answer.canary] = backends;

        if let Some(cors) = &settings.cors {
            self.require(Feature::Cors, "enable-cors")?;
            self.answer.filters.push(json!({"type": "CORS", "cors": cors}));
            if cors.allow_origins.iter().any(|origin| origin.contains("*.")) {
                self.report.change("cors-allow-origin: a wildcard also matches names with more labels");
            }
        }
        if let Some(size) = &settings.lost_body_size {
            self.report.remark(format!("a request's body may be larger than nginx's limit of {size}"));
        }
        self.add_upstream_host()?;
        self.add_request_headers();
        if let Some(seconds) = settings.timeout_seconds {
            let lack = if self.answer.needs_grpc_route {
                Some("a GRPCRoute has none".into())
            } else {
                class.features.lack(Feature::Timeouts)?
            };
            self.answer.timeouts = lack.is_none().then(|| json!({"request": format!("{seconds}s")}));
            self.report.change(match lack {
                Some(lack) => format!("the Gateway's own timeouts hold, because {lack}"),
                None => format!("the timeout of {seconds} s bounds the whole request, where nginx's bounds a silence"),
            });
        }
        Ok(())
    }

    fn add_upstream_host(&mut self) -> Result<()> {
        let Location { owner, service, .. } = self.location;
        let Some((authority, service)) = owner.settings.upstream_host.as_ref().zip(service.as_ref()) else {
            return Ok(());
        };
        let host = authority.split(':').next().unwrap_or_default();
        let host = host
            .replace("$service_name", &service.name)
            .replace("$namespace", owner.ingress.namespace())
            .to_ascii_lowercase();
        if !is_host(&host) {
            self.close(
                "upstream-vhost: a route can set only a host name, with no variables but $service_name and $namespace",
            );
        } else if authority.contains(':') {
            self.report.change("upstream-vhost: the backend gets the host without the port");
        }
        self.answer.upstream_host = Some(host);
        self.require(Feature::HostRewrite, "upstream-vhost")
    }

    fn add_request_headers(&mut self) {
        let mut modifier = json!({});
        if let Some(prefix) = &self.location.owner.settings.forwarded_prefix {
            modifier["set"] = json!([{"name": "X-Forwarded-Prefix", "value": prefix}]);
        }
        // A stand-in may set them itself, and comes after this filter.
        if self.site.server.members.iter().any(|member| member.settings.has_client_headers) {
            modifier["remove"] = json!(CLIENT_HEADERS);
            self.report.change("the backend gets no ssl-client-* headers");
        }
        if modifier != json!({}) {
            self.answer.filters.push(json!({"type": "RequestHeaderModifier", "requestHeaderModifier": modifier}));
        }
    }

    fn add_stand_ins(&mut self) -> Result<()> {
        let (restrictions, class) = (&self.location.restrictions, self.class);
        let lacking = restrictions.iter().filter(|(_, restriction)| restriction.filter.is_none());
        let titles: Vec<String> = lacking
            .map(|(source, it)| {
                if class.is_own(source) {
                    it.title.clone()
                } else {
                    format!("{} of the Ingress {}", it.title, source.ingress.id())
                }
            })
            .collect();
        if !titles.is_empty() {
            self.close(format!(
                "no route can express {}, and the class's config has no stand-in or waiver for this value",
                titles.join(", ")
            ));
        }
        // In the config's order.
        for filter in class.cx.config().stand_ins.iter().filter_map(|stand_in| stand_in.filter.as_ref()) {
            let reference = json!({"type": "ExtensionRef", "extensionRef": {"group": filter.group(), "kind": filter.kind, "name": filter.name}});
            let titles: Vec<&str> = restrictions
                .iter()
                .filter(|(_, it)| it.filter.as_ref() == Some(filter))
                .map(|(_, it)| it.title.as_str())
                .collect();
            if titles.is_empty() || self.answer.filters.contains(&reference) {
                continue;
            }
            let role = format!("the {} {} stands in for {}", filter.kind, filter.name, titles.join(", "));
            let stored = class.cx.objects_of::<IgnoredAny>(filter.kind()).cached().fields([]).get(&filter.name);
            match if_served(stored)?.flatten() {
                Some(_) => self.report.remark(role),
                None => self.close(format!("{role}, but this namespace has none of that name")),
            }
            self.answer.filters.push(reference);
            self.answer.has_stand_ins = true;
        }
        Ok(())
    }
}

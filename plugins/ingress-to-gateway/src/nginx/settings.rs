//! What an Ingress's annotations ask of its paths. A value that nginx can't parse means nginx's default.

use super::annotations::{Annotations, is_among, quoted};
use super::body_size;
use super::canary::Canary;
use super::certificates::HostSettings;
use super::cors::Cors;
use super::restrictions::{self, Restriction};
use super::target::is_path;
use crate::config::Config;
use crate::ingress::Ingress;
use crate::names::{SecretName, is_host};

/// Those that are carried over or close a path, and those that mean nothing but beside one of these.
const HANDLED: &str = "ssl-redirect force-ssl-redirect app-root rewrite-target use-regex upstream-vhost x-forwarded-prefix \
    proxy-read-timeout proxy-send-timeout backend-protocol ssl-passthrough server-alias from-to-www-redirect enable-cors \
    enable-global-auth whitelist-source-range enable-modsecurity enable-owasp-core-rules affinity affinity-mode \
    proxy-redirect-from proxy-redirect-to proxy-cookie-domain proxy-cookie-path configuration-snippet server-snippet";
const HANDLED_FAMILIES: &str =
    "canary cors- auth- session-cookie- permanent-redirect temporal-redirect proxy-ssl- modsecurity-";
/// The most that a route's timeout can say.
const MAX_SECONDS: i64 = 99_999;

#[derive(Clone, Copy, PartialEq)]
pub enum SslRedirect {
    Never,
    IfCertified,
    Always,
}

/// How nginx speaks to the backend.
#[derive(Clone, Copy, Default)]
pub struct Protocol {
    pub is_grpc: bool,
    pub is_tls: bool,
}

#[allow(clippy::struct_excessive_bools)]
pub struct Settings {
    pub host: HostSettings,
    pub canary: Option<Canary>,
    pub restrictions: Vec<Restriction>,
    pub ssl_redirect: SslRedirect,
    /// A URL and a status.
    pub redirect: Option<(String, u16)>,
    pub app_root: Option<String>,
    pub uses_regex: bool,
    /// It makes the host's paths expressions even if a filter stands in for it.
    pub stated_rewrite: Option<String>,
    pub rewrite: Option<String>,
    pub forwarded_prefix: Option<String>,
    /// It may have a port and variables.
    pub upstream_host: Option<String>,
    pub timeout_seconds: Option<i64>,
    /// The limit that nginx puts on the bodies of the whole class, if nothing replaces it here.
    pub lost_body_size: Option<String>,
    pub protocol: Protocol,
    /// The platform team says that their Gateway finds the backend's protocol by itself.
    pub waives_protocol: bool,
    /// The Secret with the authority of the backend's certificate, and the name in that certificate.
    pub backend_secret: Option<SecretName>,
    pub backend_name: Option<String>,
    /// nginx sets the `ssl-client-*` headers on this host, so a backend may trust them.
    pub has_client_headers: bool,
    pub cors: Option<Cors>,
    /// Why its paths can't be served, whatever the Gateway.
    pub obstacles: Vec<String>,
    /// How they will differ from nginx, harmlessly.
    pub differences: Vec<String>,
}

impl Settings {
    pub fn of(ingress: &Ingress, config: &Config) -> Self {
        let annotations = Annotations::of(ingress, config);
        let mut obstacles = Vec::new();
        let ssl_redirect = match (annotations.is_set("force-ssl-redirect"), annotations.flag("ssl-redirect")) {
            (true, _) => SslRedirect::Always,
            (_, Some(false)) => SslRedirect::Never,
            _ => SslRedirect::IfCertified,
        };
        let seconds = |name| annotations.number(name).filter(|seconds| *seconds > 0);
        let text = |name| annotations.text(name).map(String::from);
        let mut keep = |problem| obstacles.push(problem);
        let mut settings = Self {
            host: HostSettings::of(ingress, &annotations),
            canary: Canary::of(&annotations),
            restrictions: restrictions::of(&annotations),
            ssl_redirect,
            redirect: redirect(&annotations),
            app_root: app_root(&annotations).map_err(&mut keep).unwrap_or_default(),
            uses_regex: annotations.is_set("use-regex"),
            stated_rewrite: annotations.stated("rewrite-target").map(Into::into),
            rewrite: text("rewrite-target"),
            forwarded_prefix: forwarded_prefix(&annotations).map_err(&mut keep).unwrap_or_default(),
            upstream_host: text("upstream-vhost").filter(|host| !is_among("$host $http_host $best_http_host", host)),
            timeout_seconds: seconds("proxy-read-timeout")
                .max(seconds("proxy-send-timeout"))
                .map(|it| it.min(MAX_SECONDS)),
            lost_body_size: body_size::lost_by(&annotations),
            protocol: protocol(&annotations).map_err(&mut keep).unwrap_or_default(),
            waives_protocol: annotations.stated("backend-protocol") != annotations.text("backend-protocol"),
            backend_secret: annotations.parsed("proxy-ssl-secret", |text| SecretName::parse(text, ingress.namespace())),
            backend_name: annotations
                .parsed("proxy-ssl-name", |text| Some(text.to_ascii_lowercase()).filter(|name| is_host(name))),
            has_client_headers: annotations.stated("auth-tls-secret").is_some(),
            cors: Cors::of(&annotations).map_err(&mut keep).unwrap_or_default(),
            obstacles,
            differences: Vec::new(),
        };
        let odd_alias = settings.host.odd_aliases.first();
        settings
            .obstacles
            .extend(odd_alias.map(|alias| format!("server-alias: {} is not a plain host name", quoted(alias))));
        settings.name_the_rest(annotations);
        settings
    }

    fn name_the_rest(&mut self, annotations: Annotations) {
        let (mut waived, mut lost) = (Vec::new(), Vec::new());
        for annotation in annotations.all.iter().filter(|annotation| !annotation.is_global) {
            let name = annotation.name;
            let is_handled = is_among(HANDLED, name)
                || body_size::is_unlimited(annotation)
                || HANDLED_FAMILIES.split_whitespace().any(|start| name.starts_with(start))
                || self.restrictions.iter().any(|restriction| restriction.title == name);
            match annotation.exemption {
                Some(exemption) if exemption.filter.is_none() => waived.push(name),
                None if !is_handled && !name.contains('/') => lost.push(name),
                _ => {}
            }
        }
        if !waived.is_empty() {
            self.differences.push(format!("the class's config waives {}", waived.join(", ")));
        }
        if !lost.is_empty() {
            self.differences.push(format!("a route has no setting for {}", lost.join(", ")));
        }
        self.differences.extend(annotations.into_ignored());
    }
}

fn redirect(annotations: &Annotations) -> Option<(String, u16)> {
    let of = |name: &str, usual: u16, most: u16| {
        let status = annotations
            .parsed(&format!("{name}-code"), |text| text.parse().ok().filter(|code| (300..=most).contains(code)));
        Some((annotations.text(name)?.to_owned(), status.unwrap_or(usual)))
    };
    of("temporal-redirect", 302, 307).or_else(|| of("permanent-redirect", 301, 308))
}

fn app_root(annotations: &Annotations) -> Result<Option<String>, String> {
    match annotations.parsed("app-root", |text| Some(text).filter(|text| text.starts_with('/'))) {
        Some(root) if !is_path(root) => {
            Err("app-root: a route can redirect to a path, with no query or fragment".into())
        }
        root => Ok(root.filter(|root| *root != "/").map(Into::into)),
    }
}

fn forwarded_prefix(annotations: &Annotations) -> Result<Option<String>, String> {
    match annotations.text("x-forwarded-prefix").filter(|_| annotations.stated("rewrite-target").is_some()) {
        Some(prefix) if !is_path(&format!("/{prefix}")) => {
            Err("x-forwarded-prefix: a route can set only a fixed text".into())
        }
        prefix => Ok(prefix.map(Into::into)),
    }
}

fn protocol(annotations: &Annotations) -> Result<Protocol, String> {
    let known = |text: &str| {
        Some(text.to_ascii_uppercase()).filter(|it| is_among("HTTP HTTPS GRPC GRPCS AUTO_HTTP FCGI AJP", it))
    };
    match annotations.parsed("backend-protocol", known).as_deref().unwrap_or("HTTP") {
        name @ ("AUTO_HTTP" | "FCGI" | "AJP") => Err(format!("backend-protocol: no route speaks {name}")),
        name => Ok(Protocol { is_grpc: name.starts_with("GRPC"), is_tls: name.ends_with('S') }),
    }
}

//! The annotations of ingress-nginx.

use annotations::{Annotations, malformed};
use oarlock_sdk::Result;
use regex_lite::Regex;
use serde_json::{Value, json};

use crate::ingress::Ingress;
use crate::names::is_host;

const PREFIX: &str = "nginx.ingress.kubernetes.io/";
const CARRIED: &str = "ssl-redirect force-ssl-redirect permanent-redirect permanent-redirect-code temporal-redirect \
    temporal-redirect-code app-root rewrite-target use-regex upstream-vhost proxy-read-timeout proxy-send-timeout canary \
    canary-weight canary-weight-total canary-by-header canary-by-header-value canary-by-header-pattern";
/// The ends of the domains of annotations that tell some ingress controller what to do.
const CONTROLLERS: &str = "ingress.kubernetes.io nginx.org nginx.com haproxy.org haproxy-ingress.github.io konghq.com \
    projectcontour.io apisix.apache.org ingress.cilium.io";
/// An annotation with one of these in its name keeps some requests out.
const RESTRICTING: &str = "auth snippet source-range whitelist blacklist allowlist denylist blocklist allow-list deny-list \
    cidrs jwt middlewares policies plugins modsecurity owasp ssl-passthrough client-ca tls.options";
/// As many as surely fit.
const NAMES_PER_EVENT: usize = 10;
const MOST_WEIGHT: u32 = 1_000_000;
const MOST_SECONDS: u32 = 99_999;

/// What an Ingress's annotations ask of its rules.
#[derive(Default)]
pub struct Settings {
    pub ssl_redirect: bool,
    pub forces_ssl: bool,
    /// As a route's `requestRedirect`.
    pub redirect: Option<Value>,
    pub app_root: Option<String>,
    pub rewrite: Option<String>,
    pub upstream_host: Option<String>,
    pub timeout_seconds: Option<u32>,
    /// What could not be carried over, each naming its annotation.
    pub losses: Vec<String>,
}

pub struct Canary {
    pub weight: u32,
    pub total: u32,
    /// Header matches, each with whether it leads to the canary.
    pub headers: Vec<(Value, bool)>,
}

fn key(name: &str) -> String {
    format!("{PREFIX}{name}")
}

fn directives(ingress: &Ingress) -> impl Iterator<Item = (&str, &str, &str)> {
    ingress.annotations().all().filter_map(|(key, value)| {
        let (domain, name) = key.split_once('/')?;
        (CONTROLLERS.split(' ').any(|end| domain.ends_with(end)) && !asks_nothing(name, value))
            .then_some((key, name, value))
    })
}

/// cert-manager's Ingresses for challenges allow every address by name.
fn asks_nothing(name: &str, value: &str) -> bool {
    let is_allowing = ["whitelist-source-range", "allowlist-source-range"].contains(&name);
    let ranges = || value.split(',').map(str::trim);
    let allows_all = is_allowing && ranges().any(|range| range == "0.0.0.0/0") && ranges().any(|range| range == "::/0");
    allows_all || value.is_empty() || (value == "false" && (name.starts_with("enable-") || name == "ssl-passthrough"))
}

/// The annotations that restrict access. None of them can be carried over.
pub fn restrictions(ingress: &Ingress) -> Vec<&str> {
    let restricts = |name: &str, value: &str| {
        !name.starts_with("limit-")
            && !["", "false"].contains(&value)
            && RESTRICTING.split(' ').any(|word| name.contains(word))
    };
    directives(ingress).filter(|(_, name, value)| restricts(name, value)).map(|(key, ..)| key).collect()
}

/// A malformed value counts, or a typing mistake would send a canary all the traffic. With a restriction it does
/// not, because a canary closes no paths.
pub fn is_canary(ingress: &Ingress) -> bool {
    ingress.annotations().is_set(&key("canary")).unwrap_or_else(|_| restrictions(ingress).is_empty())
}

/// Whether paths that leave their meaning to the controller are regular expressions.
pub fn uses_regex(ingress: &Ingress) -> bool {
    ingress.annotations().is_set(&key("use-regex")).unwrap_or(true)
}

pub fn rewrites(ingress: &Ingress) -> bool {
    ingress.annotations().text(&key("rewrite-target")).is_some()
}

/// Gateways paste these into their own configuration, where a backtick can end a string.
pub fn is_expression(text: &str) -> bool {
    text.len() <= 1000 && !text.contains('`') && Regex::new(text).is_ok()
}

fn is_path(text: &str) -> bool {
    text.starts_with('/') && text.len() <= 1024 && !text.contains(|c: char| c.is_whitespace() || c.is_control())
}

impl Settings {
    pub fn of(ingress: &Ingress) -> Result<Self> {
        let annotations = ingress.annotations();
        let is_carried =
            |key: &str| key.strip_prefix(PREFIX).is_some_and(|name| CARRIED.split(' ').any(|known| known == name));
        let unknown = directives(ingress).filter(|(key, ..)| !is_carried(key));
        let unknown: Vec<&str> = unknown.map(|(key, ..)| key).collect();
        let losses = unknown
            .chunks(NAMES_PER_EVENT)
            .map(|keys| format!("Gateway API has nothing like {}", keys.join(", ")))
            .collect();
        annotations.flag(&key("use-regex"))?;
        annotations.flag(&key("canary"))?;
        let forces_ssl = annotations.is_set(&key("force-ssl-redirect"))?;
        let ssl_redirect = annotations.flag(&key("ssl-redirect"))? != Some(false) || forces_ssl;
        let seconds = |name| {
            annotations.parsed(&key(name), "a number of seconds", |text| {
                text.parse::<u32>().ok().filter(|seconds| *seconds > 0)
            })
        };
        let timeout_seconds =
            seconds("proxy-read-timeout")?.max(seconds("proxy-send-timeout")?).map(|it| it.min(MOST_SECONDS));
        let mut settings = Self { ssl_redirect, forces_ssl, timeout_seconds, losses, ..Self::default() };
        settings.app_root = settings.plain_path(annotations, "app-root")?;
        settings.rewrite = settings.plain_path(annotations, "rewrite-target")?;
        match annotations.text(&key("upstream-vhost")).map(str::to_ascii_lowercase) {
            Some(host) if is_host(&host) => settings.upstream_host = Some(host),
            Some(host) if host.contains([':', '$']) => {
                settings.lose("upstream-vhost", "a route can set only a plain host name");
            }
            Some(host) => return Err(malformed(&key("upstream-vhost"), &host, "a host name")),
            None => {}
        }
        let permanent = settings.redirect(annotations, "permanent-redirect", 301)?;
        settings.redirect = settings.redirect(annotations, "temporal-redirect", 302)?.or(permanent);
        Ok(settings)
    }

    fn lose(&mut self, name: &str, why: &str) {
        self.losses.push(format!("{}: {why}", key(name)));
    }

    fn plain_path(&mut self, annotations: Annotations, name: &str) -> Result<Option<String>> {
        if annotations.text(&key(name)).is_some_and(|text| text.contains(['$', '?', '#']) || text.contains("://")) {
            self.lose(name, "a route can set only a fixed path, with no captures, variables or query");
            return Ok(None);
        }
        annotations.parsed(&key(name), "a path", |text| is_path(text).then(|| text.into()))
    }

    fn redirect(&mut self, annotations: Annotations, name: &str, usual_code: u16) -> Result<Option<Value>> {
        let Some(url) = annotations.text(&key(name)) else { return Ok(None) };
        let code_name = format!("{name}-code");
        let code = annotations.parsed(&key(&code_name), "a redirect's status", |text| {
            text.parse().ok().filter(|code| (300..=308).contains(code))
        })?;
        let status = match code.unwrap_or(usual_code) {
            code @ (301 | 302) => code,
            code => {
                self.lose(&code_name, "a route can answer only 301 or 302");
                if code == 308 { 301 } else { 302 }
            }
        };
        let (fixed, keeps_path) = url.strip_suffix("$request_uri").map_or((url, false), |start| (start, true));
        let plain = fixed.split(['?', '#']).next().unwrap_or_default();
        let (scheme, rest) = plain.split_once("://").unwrap_or(("", plain));
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (host, port) =
            authority.split_once(':').map_or((authority, None), |(host, port)| (host, Some(port.parse::<u16>())));
        let mut redirect = json!({"statusCode": status});
        let is_own_host = host == "$host" || (host.is_empty() && scheme.is_empty());
        let is_url =
            ["http", "https", "$scheme"].contains(&scheme) && (is_own_host || is_host(&host.to_ascii_lowercase()));
        if !(is_url || is_path(plain)) || matches!(port, Some(Err(_) | Ok(0))) || !(path.is_empty() || is_path(path)) {
            return Err(malformed(&key(name), url, "an http or https URL"));
        }
        if plain != fixed || path.contains('$') || (keeps_path && path.len() > 1) {
            self.lose(name, "a redirect has a fixed path or the request's own, and no query or variables of its own");
        }
        let path = (!keeps_path || path.len() > 1)
            .then(|| full_path(path.split('$').next().filter(|path| !path.is_empty()).unwrap_or("/")));
        let fields = [
            ("scheme", json!(scheme.starts_with("http").then_some(scheme))),
            ("hostname", json!((!is_own_host).then(|| host.to_ascii_lowercase()))),
            ("port", json!(port.and_then(std::result::Result::ok))),
            ("path", json!(path)),
        ];
        for (field, value) in fields.into_iter().filter(|(_, value)| !value.is_null()) {
            redirect[field] = value;
        }
        Ok(Some(redirect))
    }
}

pub fn full_path(path: &str) -> Value {
    json!({"type": "ReplaceFullPath", "replaceFullPath": path})
}

impl Canary {
    pub fn of(ingress: &Ingress) -> Result<Self> {
        let annotations = ingress.annotations();
        annotations.flag(&key("canary"))?;
        let number = |name, least: u32, most: u32| {
            let expected = format!("a whole number from {least} to {most}");
            annotations.parsed(&key(name), &expected, |text| {
                text.parse().ok().filter(|number| (least..=most).contains(number))
            })
        };
        let total = number("canary-weight-total", 1, MOST_WEIGHT)?.unwrap_or(100);
        let weight = number("canary-weight", 0, total)?.unwrap_or(0);
        let is_header =
            |text: &&str| text.len() <= 256 && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        let is_value = |text: &&str| text.len() <= 4096 && !text.contains(|c: char| c.is_control() || c == '`');
        let given = |text: Option<&'_ str>| text.filter(|text| !text.is_empty()).map(str::to_owned);
        let header = given(
            annotations.parsed(&key("canary-by-header"), "a header's name", |text| Some(text).filter(is_header))?,
        );
        let value = given(
            annotations
                .parsed(&key("canary-by-header-value"), "a header's value", |text| Some(text).filter(is_value))?,
        );
        let pattern = annotations.parsed(&key("canary-by-header-pattern"), "a regular expression", |text| {
            Some(text).filter(|text| is_expression(text))
        })?;
        let test = |how: &str, value: &str| json!({"type": how, "name": header, "value": value});
        let headers = match (&header, value, given(pattern)) {
            (None, ..) => Vec::new(),
            (_, Some(value), _) => vec![(test("Exact", &value), true)],
            // nginx looks for it anywhere in the value, and some Gateways match only the whole.
            (_, _, Some(pattern)) => vec![(test("RegularExpression", &format!(".*(?:{pattern}).*")), true)],
            _ => vec![(test("Exact", "always"), true), (test("Exact", "never"), false)],
        };
        Ok(Self { weight, total, headers })
    }

    /// nginx ignores a canary's other annotations too.
    pub fn losses(ingress: &Ingress) -> Option<String> {
        let name = key("canary-by-cookie");
        ingress.annotations().text(&name).map(|_| format!("{name}: a route can't match a cookie"))
    }
}

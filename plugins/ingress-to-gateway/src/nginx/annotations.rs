//! The annotations that hold for an Ingress: its own and those of nginx's ConfigMap, less what the class's config exempts.

use std::cell::RefCell;
use std::collections::BTreeSet;

use super::body_size;
use crate::config::{Config, Exemption};
use crate::ingress::Ingress;

pub const PREFIX: &str = "nginx.ingress.kubernetes.io/";
/// The keys of the ConfigMap that an annotation of the same name overrides. The other keys hold beside the annotations.
const DEFAULTS: &str = "whitelist-source-range denylist-source-range enable-modsecurity ssl-ciphers ssl-redirect \
    force-ssl-redirect app-root proxy-read-timeout proxy-send-timeout proxy-cookie-domain proxy-cookie-path \
    proxy-redirect-from proxy-redirect-to upstream-hash-by proxy-body-size";

pub struct Annotation<'a> {
    /// Without nginx's prefix. Any other annotation keeps its domain.
    pub name: &'a str,
    pub value: &'a str,
    /// It comes from the ConfigMap.
    pub is_global: bool,
    pub exemption: Option<&'a Exemption>,
}

pub struct Annotations<'a> {
    pub all: Vec<Annotation<'a>>,
    /// The values that nginx can't parse, and replaces with its defaults.
    ignored: RefCell<Vec<String>>,
}

pub fn is_among(names: &str, name: &str) -> bool {
    names.split_whitespace().any(|known| known == name)
}

/// The start of a tenant's text, for an Event.
pub fn quoted(text: &str) -> String {
    format!("{:?}", text.chars().take(100).collect::<String>())
}

/// Takes the spellings that Go takes.
pub fn parse_flag(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}

/// The name under which this module knows an annotation that the class's config names.
pub fn short_name(key: &str) -> &str {
    match key.strip_prefix(PREFIX).unwrap_or(key) {
        "allowlist-source-range" => "whitelist-source-range",
        name => name,
    }
}

impl Annotation<'_> {
    /// As a person finds it.
    pub fn title(&self) -> String {
        if self.is_global { format!("{} in nginx's ConfigMap", self.name) } else { self.name.into() }
    }

    pub fn is_named_by(&self, exemption: &Exemption) -> bool {
        if self.is_global {
            return exemption.config_map_keys.iter().any(|key| key == self.name);
        }
        exemption.annotations.iter().any(|(key, wanted)| self.is(key, &wanted.0))
    }

    fn is_readable(&self) -> bool {
        match self.name {
            "enable-modsecurity" | "ssl-redirect" | "force-ssl-redirect" => parse_flag(self.value).is_some(),
            "proxy-read-timeout" | "proxy-send-timeout" => self.value.parse::<i64>().is_ok(),
            body_size::KEY => body_size::is_size(self.value),
            _ => true,
        }
    }

    /// Indentation does not count, because YAML and Helm change it.
    fn is(&self, key: &str, wanted: &str) -> bool {
        let lines = |text| str::trim(text).lines().map(str::trim);
        !self.is_global && short_name(key) == self.name && (wanted == "*" || lines(wanted).eq(lines(self.value)))
    }
}

/// The fields to read for these annotations, and for those that decide whether they are exempt.
pub fn fields(names: &[&str], config: &Config) -> BTreeSet<String> {
    let exemptions = config.exemptions().filter(|it| it.annotations.keys().any(|key| names.contains(&short_name(key))));
    let keys = exemptions.flat_map(|it| it.annotations.keys().map(String::as_str)).chain(names.iter().copied());
    keys.map(|key| format!("metadata.annotations[{}{key}]", if key.contains('/') { "" } else { PREFIX })).collect()
}

/// The keys of the ConfigMap, and the one restriction that nginx has by default.
pub fn globals(config: &Config) -> impl Iterator<Item = Annotation<'_>> {
    let data = config.nginx_config_map.iter().flatten().map(|(name, value)| (name.as_str(), value.0.trim()));
    let limit = config.global(body_size::KEY).filter(|size| !size.is_empty()).unwrap_or(body_size::DEFAULT);
    let data = data.filter(|(name, _)| *name != body_size::KEY).chain([(body_size::KEY, limit)]);
    data.map(|(name, value)| Annotation { name, value, is_global: true, exemption: None })
}

impl<'a> Annotations<'a> {
    pub fn of(ingress: &'a Ingress, config: &'a Config) -> Self {
        let own = ingress.metadata.annotations.iter().filter(|(key, _)| key.contains('/')).map(|(key, value)| {
            Annotation { name: short_name(key), value: value.trim(), is_global: false, exemption: None }
        });
        let mut all: Vec<Annotation> = own.filter(|own| !own.value.is_empty()).collect();
        let overrides = |own: &Annotation, name: &str| own.name == name && own.is_readable();
        let is_overridden = |name| is_among(DEFAULTS, name) && all.iter().any(|own| overrides(own, name));
        let globals: Vec<_> = globals(config).filter(|it| !it.value.is_empty() && !is_overridden(it.name)).collect();
        // A default comes first, because nginx takes it in place of a value that it can't parse.
        all.splice(..0, globals);

        for exemption in config.exemptions().filter(|exemption| exemption.reaches(ingress)) {
            if exemption.annotations.iter().all(|(key, wanted)| all.iter().any(|it| it.is(key, &wanted.0))) {
                for annotation in all.iter_mut().filter(|annotation| annotation.is_named_by(exemption)) {
                    annotation.exemption.get_or_insert(exemption);
                }
            }
        }
        Self { all, ignored: RefCell::default() }
    }

    /// Also if it is exempt.
    pub fn stated(&self, name: &str) -> Option<&'a str> {
        self.all.iter().find(|annotation| annotation.name == name).map(|annotation| annotation.value)
    }

    pub fn text(&self, name: &str) -> Option<&'a str> {
        let is_it = |annotation: &&Annotation| annotation.name == name && annotation.exemption.is_none();
        self.all.iter().find(is_it).map(|annotation| annotation.value)
    }

    pub fn parsed<T>(&self, name: &str, parse: impl FnOnce(&'a str) -> Option<T>) -> Option<T> {
        let value = self.text(name)?;
        let parsed = parse(value);
        if parsed.is_none() {
            self.ignored.borrow_mut().push(format!("{name} is {}, which nginx ignores too", quoted(value)));
        }
        parsed
    }

    pub fn flag(&self, name: &str) -> Option<bool> {
        self.parsed(name, parse_flag)
    }

    pub fn is_set(&self, name: &str) -> bool {
        self.flag(name) == Some(true)
    }

    pub fn number(&self, name: &str) -> Option<i64> {
        self.parsed(name, |text| text.parse().ok())
    }

    pub fn into_ignored(self) -> Vec<String> {
        self.ignored.into_inner()
    }
}

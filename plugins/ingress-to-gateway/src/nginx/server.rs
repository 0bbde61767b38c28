//! A host as nginx builds it from all of its Ingresses: locations, in the order in which they are tried.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::annotations::quoted;
use super::certificates::ClientCheck;
use super::globals;
use super::pattern::{Pattern, Shape};
use super::restrictions::{Effect, Restriction};
use super::settings::Settings;
use super::target::{Redirect, Target};
use crate::config::Config;
use crate::ingress::{Ingress, PathType, Service};

/// One of a host's Ingresses.
pub struct Member {
    pub ingress: Ingress,
    pub settings: Settings,
    pub standing: Standing,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    Served,
    /// It is served, but only its paths and its settings for the whole host were read.
    Outline,
    /// It is of the class, but outside the plugin's namespaces, so it has no routes of its own.
    Outside,
}

pub struct Server {
    pub host: String,
    /// Oldest first.
    pub members: Vec<Rc<Member>>,
    /// The first that matches takes a request. The last matches every path.
    pub locations: Vec<Location>,
    /// One Ingress has a rewrite or `use-regex`, which makes every path of the host an expression.
    pub is_regex: bool,
}

pub struct Location {
    pub owner: Rc<Member>,
    pub path: String,
    pub path_type: PathType,
    pub pattern: Pattern,
    /// None where nginx answers 404, or always redirects.
    pub service: Option<Service>,
    /// An error says why no route can reach the target.
    pub target: Result<Target, String>,
    pub canary: Option<(Rc<Member>, Service)>,
    /// With the Ingress that each comes from, which may be another of the host.
    pub restrictions: Vec<(Rc<Member>, Restriction)>,
}

impl Member {
    pub fn new(ingress: Ingress, standing: Standing, config: &Config) -> Rc<Self> {
        Rc::new(Self { settings: Settings::of(&ingress, config), ingress, standing })
    }

    pub fn is_outside(&self) -> bool {
        self.standing == Standing::Outside
    }

    pub fn is_canary(&self) -> bool {
        self.settings.canary.is_some()
    }

    /// As in nginx, a target that equals the path rewrites nothing.
    fn makes_regex(&self, path: &str) -> bool {
        self.settings.uses_regex || self.settings.stated_rewrite.as_ref().is_some_and(|target| target != path)
    }
}

impl Location {
    fn new(owner: &Rc<Member>, path: &str, path_type: PathType, service: Option<&Service>) -> Self {
        let Settings { redirect, rewrite, .. } = &owner.settings;
        let target = match (redirect, rewrite) {
            _ if service.is_none() && redirect.is_none() => Ok(Target::default()),
            (Some((url, status)), _) => Target::redirect(url, *status).ok_or_else(|| {
                format!("a route can't redirect to {}; it can't add a query or use variables", quoted(url))
            }),
            (_, Some(target)) if target != path => Target::rewrite(path, target)
                .ok_or_else(|| format!("rewrite-target: a route can't rewrite {path:.200} to {}", quoted(target))),
            _ => Ok(Target::default()),
        };
        Self {
            owner: owner.clone(),
            path: path.into(),
            path_type,
            pattern: Pattern::literal(vec![Shape::literal("/", true)]),
            service: service.cloned(),
            target,
            canary: None,
            restrictions: Vec::new(),
        }
    }

    pub fn redirect(&self) -> Option<&Redirect> {
        self.target.as_ref().ok()?.redirect.as_ref()
    }

    pub fn is_not_found(&self) -> bool {
        self.service.is_none() && self.target.as_ref().is_ok_and(|target| target.redirect.is_none())
    }

    /// Its place among nginx's expressions, of which the longer text comes first.
    pub fn order(&self) -> Reverse<(usize, String)> {
        Reverse((self.path.len(), self.path.clone()))
    }

    /// Whether it keeps some requests out.
    pub fn is_restricted(&self) -> bool {
        !self.is_not_found() && self.restrictions.iter().any(|(_, restriction)| restriction.effect != Effect::Behaviour)
    }
}

impl Server {
    /// An outline has no locations here, but its settings for the whole host count.
    pub fn new(host: &str, mut members: Vec<Rc<Member>>, config: &Config) -> Self {
        members.sort_by_cached_key(|member| member.ingress.seniority());
        let mut server = Self { host: host.into(), members, locations: Vec::new(), is_regex: false };
        server.add_paths();

        server.add_patterns();
        server.add_default();
        server.add_canaries();
        server.add_restrictions(config);
        server.sort();
        server
    }

    /// The host of `from-to-www-redirect`.
    pub fn redirecting(host: &str, to: &str, owner: &Rc<Member>, config: &Config) -> Self {
        let redirect =
            Redirect { host: Some(to.into()), status: globals::redirect_status(config), ..Redirect::default() };
        let target = Ok(Target { redirect: Some(redirect), ..Target::default() });
        let location = Location { target, ..Location::new(owner, "/", PathType::Prefix, None) };
        Self { host: host.into(), members: vec![owner.clone()], locations: vec![location], is_regex: false }
    }

    /// All but the canaries.
    pub fn primaries(&self) -> impl Iterator<Item = &Rc<Member>> {
        self.members.iter().filter(|member| !member.is_canary())
    }

    /// The Ingress whose routes have this location's rules. The oldest that is served closes those of one outside.
    pub fn publisher<'a>(&'a self, location: &'a Location) -> Option<&'a Rc<Member>> {
        [&location.owner].into_iter().chain(self.primaries()).find(|member| !member.is_outside())
    }

    /// The place of the location that takes this path.
    pub fn winner(&self, path: &str) -> Option<usize> {
        self.locations.iter().position(|location| location.pattern.matches(path))
    }

    /// The location to which passthrough sends all of the host's TLS.
    pub fn root(&self) -> Option<&Location> {
        self.locations.iter().find(|location| location.path == "/" && location.service.is_some())
    }

    pub fn has_restrictions(&self) -> bool {
        self.locations.iter().any(Location::is_restricted)
    }

    pub fn passthrough(&self) -> Option<&Rc<Member>> {
        self.primaries().find(|member| member.settings.host.is_passthrough)
    }

    pub fn client_check(&self) -> Option<(&Rc<Member>, &ClientCheck)> {
        self.members.iter().find_map(|member| Some((member, member.settings.host.client_check.as_ref()?)))
    }

    /// The older Ingress keeps a path. nginx skips a backend that is not a Service.
    fn add_paths(&mut self) {
        let mut taken = BTreeSet::new();
        for member in self.members.iter().filter(|member| !member.is_canary()) {
            for path in member.ingress.paths(&self.host).filter(|path| path.backend.resource.is_none()) {
                let is_new = taken.insert((path.text(), path.path_type));
                self.is_regex |= is_new && member.makes_regex(path.text());
                if is_new && member.standing != Standing::Outline {
                    self.locations.push(Location::new(
                        member,
                        path.text(),
                        path.path_type,
                        path.backend.service.as_ref(),
                    ));
                }
            }
        }
    }

    fn add_patterns(&mut self) {
        let mut has_exact: BTreeMap<String, bool> = BTreeMap::new();
        for location in &self.locations {
            *has_exact.entry(location.path.clone()).or_default() |= location.path_type == PathType::Exact;
        }
        for Location { owner, path, path_type, pattern, .. } in &mut self.locations {
            let trimmed = path.trim_end_matches('/');
            let leaves_exact = *path_type == PathType::Prefix && has_exact[path] && !owner.makes_regex(path);
            *pattern = match path_type {
                _ if self.is_regex && leaves_exact => Pattern::expression(&format!("{trimmed}/")),
                _ if self.is_regex => Pattern::expression(path),
                PathType::Exact => Pattern::literal(vec![Shape::literal(path, false)]),
                PathType::ImplementationSpecific if trimmed == path => {
                    Pattern::literal(vec![Shape::literal(path, true)])
                }
                _ => {
                    // nginx redirects `/a` to `/a/`, unless another location has it.
                    let has_bare = !trimmed.is_empty() && (trimmed == path || !has_exact.contains_key(trimmed));
                    let bare = has_bare.then(|| Shape::literal(trimmed, false));
                    Pattern::literal([Shape::literal(&format!("{trimmed}/"), true)].into_iter().chain(bare).collect())
                }
            };
        }
    }

    /// A host's default backend is that of its oldest Ingress. The one for all other hosts needs an Ingress with no rules.
    fn add_default(&mut self) {
        let is_catch_all = |member: &&Rc<Member>| member.ingress.spec.rules.is_empty();
        let Some(owner) = self.primaries().find(is_catch_all).or(self.primaries().next()) else { return };
        let backend =
            owner.ingress.spec.default_backend.as_ref().filter(|_| !self.host.is_empty() || is_catch_all(&owner));
        let mut location =
            Location::new(owner, "/", PathType::Prefix, backend.and_then(|backend| backend.service.as_ref()));
        location.pattern.shapes[0].ignores_case = self.is_regex;
        if self.host.is_empty() {
            location.target = Ok(Target::default());
        }
        if !self.locations.iter().any(|location| location.pattern.is_everything()) {
            self.locations.push(location);
        }
    }

    /// Only within a namespace, so that no tenant takes a share of another's traffic.
    fn add_canaries(&mut self) {
        for canary in self.members.iter().filter(|member| member.is_canary() && member.standing != Standing::Outline) {
            let default = canary.ingress.spec.default_backend.iter().filter(|_| canary.ingress.spec.rules.is_empty());
            let paths = canary.ingress.paths(&self.host).map(|path| (path.text(), &path.backend));
            for (path, backend) in paths.chain(default.map(|backend| ("/", backend))) {
                let is_main = |location: &&mut Location| {
                    location.path == path
                        && location.service.is_some()
                        && location.owner.ingress.namespace() == canary.ingress.namespace()
                };
                for location in self.locations.iter_mut().filter(is_main).filter(|location| location.canary.is_none()) {
                    location.canary = backend.service.clone().map(|service| (canary.clone(), service));
                }
            }
        }
    }

    fn add_restrictions(&mut self, config: &Config) {
        let of = |member: &Rc<Member>, is_wanted: bool| {
            let is_shared = |it: &&Restriction| matches!(it.effect, Effect::Host | Effect::Handshake) == is_wanted;
            member
                .settings
                .restrictions
                .iter()
                .filter(is_shared)
                .map(|it| (member.clone(), it.clone()))
                .collect::<Vec<_>>()
        };
        let mut shared: Vec<_> = self.members.iter().flat_map(|member| of(member, true)).collect();
        shared.retain(|(member, restriction)| !member.is_canary() || restriction.effect == Effect::Handshake);
        for location in &mut self.locations {
            // nginx redirects before it asks anything of a client.
            let is_proxied = location.redirect().is_none() && location.service.is_some();
            let holds = |(_, restriction): &(_, Restriction)| match restriction.effect {
                Effect::Login => is_proxied && !globals::skips_login(config, &location.path),
                Effect::Access | Effect::Behaviour => is_proxied,
                Effect::Handshake => !globals::is_challenge(&location.path),
                Effect::Snippet | Effect::Host => true,
            };
            location.restrictions = shared.iter().cloned().chain(of(&location.owner, false)).filter(holds).collect();
        }
    }

    fn sort(&mut self) {
        if !self.is_regex {
            self.locations
                .sort_by_key(|it| (it.path_type != PathType::Exact, Reverse(it.pattern.shapes[0].pieces.len())));
            return;
        }
        // nginx tries the longer text first, so `/(.*)` would hide `/api`. An open catch-all goes last, as people mean it.
        self.locations.sort_by_cached_key(|location| {
            let is_last = location.pattern.is_everything() && (!location.is_restricted() || location.path == "/");
            (is_last, location.order())
        });
    }
}

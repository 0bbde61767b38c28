//! The Ingress that is being reconciled, and the others of its class that bear on it. Each is read and parsed once.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use oarlock_sdk::prelude::*;
use oarlock_sdk::{Objects, Reason};
use serde::de::IgnoredAny;

use super::rollout;
use crate::config::Config;
use crate::gateway::features::Features;
use crate::ingress::{CLASS_FIELDS, HOST_INDEX, Ingress, wider_hosts};
use crate::matching::{Matcher, Rule, Table};
use crate::nginx::annotations::PREFIX;
use crate::nginx::outline;
use crate::nginx::server::{Member, Server, Standing};
use crate::{kinds, names};

pub const ALIAS_INDEX: &str = "metadata.annotations[nginx.ingress.kubernetes.io/server-alias]";

/// With fewer other Ingresses on a host, reading all of each is the cheaper way.
const MIN_OUTLINED: usize = 4;

pub struct Class<'a> {
    pub cx: &'a Context<Config>,
    pub features: Features<'a>,
    pub own: Rc<Member>,
    members: RefCell<BTreeMap<String, Rc<Member>>>,
    servers: RefCell<BTreeMap<String, Rc<Server>>>,
    wide: RefCell<BTreeMap<String, Rc<Wide>>>,
}

/// The rules of a wildcard, or of the Ingresses that have no host.
struct Wide {
    wanted: Vec<Rule>,
    departing: Vec<Rule>,
    own_departing: Vec<Matcher>,
}

impl<'a> Class<'a> {
    pub fn new(ingress: &Ingress, cx: &'a Context<Config>) -> Result<Self> {
        let own = Member::new(ingress.clone(), Standing::Served, cx.config());
        let members = RefCell::new([(ingress.id(), own.clone())].into());
        Ok(Self {
            cx,
            features: Features::read(cx)?,
            own,
            members,
            servers: RefCell::default(),
            wide: RefCell::default(),
        })
    }

    pub fn is_own(&self, member: &Rc<Member>) -> bool {
        Rc::ptr_eq(member, &self.own)
    }

    /// With all of its Ingresses.
    pub fn server(&self, host: &str) -> Result<Rc<Server>> {
        if let Some(server) = self.servers.borrow().get(host) {
            return Ok(server.clone());
        }
        let others = self.others(host, [])?;
        self.whole_server(host, &others, &self.outsiders(host, &others)?)
    }

    fn whole_server(&self, host: &str, others: &[Ingress], outsiders: &[Ingress]) -> Result<Rc<Server>> {
        let mut members = vec![self.own.clone()];
        for other in others {
            members.extend(self.member(other, Standing::Served)?);
        }
        members.retain(|member| member.ingress.has_host(host));
        // Without an Ingress that is served, the host has no routes that could take an outsider's requests.
        if members.iter().any(|member| !member.is_canary()) {
            for outsider in outsiders {
                members.extend(self.member(outsider, Standing::Outside)?);
            }
        }
        let server = Rc::new(Server::new(host, members, self.cx.config()));
        self.servers.borrow_mut().insert(host.into(), server.clone());
        Ok(server)
    }

    /// One of this Ingress's hosts, with the locations that bear on its own. An edit of another does not run it again.
    pub fn own_server(&self, host: &str) -> Result<Rc<Server>> {
        let (config, others) = (self.cx.config(), self.others(host, [])?);
        let outsiders = self.outsiders(host, &others)?;
        // To outrank a wider host, `/` needs an expression, which depends on every other path.
        if others.len() < MIN_OUTLINED
            || !outsiders.is_empty()
            || !self.wider_rules(host)?.iter().all(|rule| rule.loses_to(host))
        {
            return self.whole_server(host, &others, &outsiders);
        }
        let fields = outline::fields(config);
        let outlines = self
            .others(host, fields.iter().map(String::as_str))?
            .into_iter()
            .map(|it| Member::new(it, Standing::Outline, config));
        let outlines: Vec<Rc<Member>> = [self.own.clone()].into_iter().chain(outlines).collect();
        let mut members = Vec::new();
        for (outline, is_needed) in outlines.iter().zip(outline::needed(&outlines, host)) {
            members.extend(if is_needed {
                self.member(&outline.ingress, Standing::Served)?
            } else {
                Some(outline.clone())
            });
        }
        Ok(Rc::new(Server::new(host, members, config)))
    }

    fn others<'f>(&self, host: &str, fields: impl IntoIterator<Item = &'f str>) -> Result<Vec<Ingress>> {
        let class = self.cx.objects::<Ingress>().in_all_namespaces().taken_by(crate::ROUTES).fields(fields);
        self.others_among(class, host)
    }

    /// The class's Ingresses for this host that the manifest lets the plugin read, but not serve.
    fn outsiders(&self, host: &str, served: &[Ingress]) -> Result<Vec<Ingress>> {
        let served: BTreeSet<String> = served.iter().map(Ingress::id).collect();
        let all = self.cx.objects::<Ingress>().in_all_namespaces().fields(CLASS_FIELDS);
        let mut outsiders = Vec::new();
        for other in self.others_among(all, host)?.into_iter().filter(|other| !served.contains(&other.id())) {
            // A module can't tell whether its class is the default, so one outside that names no class counts.
            if other.class().is_none_or(|class| Some(class) == self.cx.class()) && self.is_outside(&other)? {
                outsiders.push(other);
            }
        }
        Ok(outsiders)
    }

    fn is_outside(&self, other: &Ingress) -> Result<bool> {
        let routes = self.cx.objects_of::<IgnoredAny>(kinds::http_route()).in_namespace(other.namespace());
        match routes.fields([]).get("any") {
            Err(error) if error.reason() == Some(Reason::Forbidden) => Ok(true),
            probed => probed.map(|_| other.class().is_some()),
        }
    }

    fn others_among(&self, all: Objects<Ingress>, host: &str) -> Result<Vec<Ingress>> {
        let mut all = if host.is_empty() { all.lacking(HOST_INDEX) } else { all.by_index(HOST_INDEX, host) }.list()?;
        all.retain(|other| (other.namespace(), other.name()) != (self.cx.namespace(), self.cx.name()));
        Ok(all)
    }

    /// Without its status, so that a sibling's address runs nothing again.
    fn member(&self, named: &Ingress, standing: Standing) -> Result<Option<Rc<Member>>> {
        if let Some(member) = self.members.borrow().get(&named.id()) {
            return Ok(Some(member.clone()));
        }
        let ingresses = self.cx.objects::<Ingress>().in_namespace(named.namespace());
        let whole =
            ingresses.fields(["metadata.creationTimestamp", "metadata.annotations", "spec"]).get(named.name())?;
        let member = whole.map(|ingress| Member::new(ingress, standing, self.cx.config()));
        self.members.borrow_mut().extend(member.clone().map(|member| (named.id(), member)));
        Ok(member)
    }

    /// The host that has this name before `host`, whose alias it is: one with rules for it, or the first by name that has the
    /// same alias. The index holds whole lists, so it finds those that have just this alias or the same list.
    pub fn alias_holder(&self, alias: &str, host: &str, ingress: &Ingress) -> Result<Option<String>> {
        if !self.server(alias)?.members.is_empty() {
            return Ok(Some("its own Ingress".into()));
        }
        let mut rivals = Vec::new();
        for list in ingress
            .metadata
            .annotations
            .get(&format!("{PREFIX}server-alias"))
            .map(String::as_str)
            .into_iter()
            .chain([alias])
        {
            let class = self.cx.objects::<Ingress>().in_all_namespaces().taken_by(crate::ROUTES);
            rivals.extend(class.by_index(ALIAS_INDEX, list).fields([HOST_INDEX]).list()?);
        }
        Ok(rivals
            .iter()
            .flat_map(Ingress::hosts)
            .filter(|other| !other.is_empty() && *other < host)
            .min()
            .map(Into::into))
    }

    /// The rules of every wider host: those that it is to have, and those that it has yet to lose.
    pub fn wider_rules(&self, host: &str) -> Result<Vec<Rule>> {
        let mut rules = Vec::new();
        for wider in wider_hosts(host).into_iter().rev() {
            let wide = self.wide(&wider)?;
            rules.extend(wide.wanted.iter().chain(&wide.departing).cloned());
        }
        Ok(rules)
    }

    /// Of the rules that a wide host is to have. None if it has none.
    pub fn digest(&self, host: &str) -> Result<Option<String>> {
        let summaries: Vec<String> = self.wide(host)?.wanted.iter().map(Rule::summary).collect();
        Ok((!summaries.is_empty()).then(|| names::hashed(&[host, &summaries.join("\n")])))
    }

    /// This Ingress's own stored matches that its narrower hosts outrank, although they are no longer wanted.
    pub fn own_departing(&self) -> Vec<(String, Matcher)> {
        let wide = self.wide.borrow();
        wide.iter().flat_map(|(host, wide)| wide.own_departing.iter().map(|it| (host.clone(), it.clone()))).collect()
    }

    fn wide(&self, host: &str) -> Result<Rc<Wide>> {
        if let Some(wide) = self.wide.borrow().get(host) {
            return Ok(wide.clone());
        }
        let wanted = Table::new(&*self.server(host)?, host, &self.wider_rules(host)?).rules;
        let mut wide = Wide { wanted, departing: Vec::new(), own_departing: Vec::new() };
        for route in rollout::stored(&kinds::http_route(), host, self.cx)? {
            for matcher in route.matchers() {
                if wide.wanted.iter().all(|rule| *rule.matcher() != matcher)
                    && let Some(rule) = Rule::departing(matcher, host)
                {
                    wide.own_departing.extend(route.is_own.then(|| rule.matcher().clone()));
                    wide.departing.push(rule);
                }
            }
        }
        Ok(self.wide.borrow_mut().entry(host.into()).or_insert(wide.into()).clone())
    }
}

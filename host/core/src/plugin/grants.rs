//! Grants: RBAC rules that say what a plugin may do, and the needs that they must cover.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::text;
use crate::object::kind::qualified;
use crate::object::names::is_dns_label;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Verb {
    Get,
    List,
    Watch,
    Create,
    Update,
    Patch,
    Delete,
}

impl Verb {
    pub const ALL: [Self; 7] =
        [Self::Get, Self::List, Self::Watch, Self::Create, Self::Update, Self::Patch, Self::Delete];

    pub fn as_str(self) -> &'static str {
        ["get", "list", "watch", "create", "update", "patch", "delete"][self as usize]
    }

    pub fn writes(self) -> bool {
        self >= Self::Create
    }
}

impl fmt::Display for Verb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// One verb on one resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Need<'a> {
    pub group: &'a str,
    pub plural: &'a str,
    /// Empty for the object itself.
    pub subresource: &'a str,
    pub verb: Verb,
}

impl Need<'_> {
    /// As a rule names it: `ingresses` or `ingresses/status`.
    fn resource(&self) -> String {
        if self.subresource.is_empty() { self.plural.into() } else { format!("{}/{}", self.plural, self.subresource) }
    }
}

impl fmt::Display for Need<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.verb, qualified(self.plural, self.group))?;
        if self.subresource.is_empty() { Ok(()) } else { write!(f, "/{}", self.subresource) }
    }
}

/// An RBAC rule, which may name its own namespaces.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Rule {
    pub api_groups: Vec<String>,
    pub resources: Vec<String>,
    pub verbs: Vec<String>,
    /// Empty: any name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resource_names: Vec<String>,
    /// Left out: the plugin's namespaces. `*` stands for all but the host's own.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "crate::base::defaults::stated")]
    pub namespaces: Option<Vec<String>>,
}

pub(crate) fn names_or_star(list: &[String], name: &str) -> bool {
    list.iter().any(|item| item == "*" || text::eq(item, name))
}

impl Rule {
    pub(crate) fn everything() -> Self {
        let all = || vec!["*".to_owned()];
        Self { api_groups: all(), resources: all(), verbs: all(), ..Self::default() }
    }

    /// Whether the rule covers this group, resource and verb of another rule. Only `*` covers `*`.
    pub(crate) fn includes(&self, group: &str, resource: &str, verb: &str) -> bool {
        let any_kinds = resource.split_once('/').map(|(_, subresource)| format!("*/{subresource}"));
        names_or_star(&self.verbs, verb)
            && names_or_star(&self.api_groups, group)
            && (names_or_star(&self.resources, resource) || any_kinds.is_some_and(|it| self.resources.contains(&it)))
    }
    /// Whether the rule grants `need` on any object at all.
    pub fn covers(&self, need: Need) -> bool {
        let is_resource = |resource: &String| match resource.split_once('/') {
            None => resource == "*" || (resource == need.plural && need.subresource.is_empty()),
            Some((plural, subresource)) => {
                (plural == "*" || plural == need.plural) && !subresource.is_empty() && subresource == need.subresource
            }
        };
        names_or_star(&self.verbs, need.verb.as_str())
            && names_or_star(&self.api_groups, need.group)
            && self.resources.iter().any(is_resource)
    }

    /// An error starts with the field that it is about.
    pub(crate) fn check(&self) -> Result<(), String> {
        let lists = [("apiGroups", &self.api_groups), ("resources", &self.resources), ("verbs", &self.verbs)];
        let mut lists = lists.into_iter().chain(self.namespaces.as_ref().map(|list| ("namespaces", list)));
        if let Some((field, _)) = lists.find(|(_, list)| list.is_empty()) {
            let core = if field == "apiGroups" { " (the core group is \"\")" } else { "" };
            return Err(format!("{field}: the list is empty, so the rule grants nothing; fill it in{core}"));
        }
        if let Some(name) = self.resources.iter().find(|name| name.contains(char::is_uppercase)) {
            return Err(format!("resources: {name:?} is not a resource; use the plural in lower case, as in services"));
        }
        let is_verb = |verb: &str| verb == "*" || Verb::ALL.iter().any(|known| known.as_str() == verb);
        if let Some(verb) = self.verbs.iter().find(|verb| !is_verb(verb)) {
            return Err(format!(
                "verbs: {verb:?} is not a verb; use get, list, watch, create, update, patch, delete or *"
            ));
        }
        match self.namespaces.iter().flatten().find(|name| *name != "*" && !is_dns_label(name)) {
            Some(name) => Err(format!("namespaces: {name:?} is not a namespace; use whole names, or \"*\" for all")),
            None => Ok(()),
        }
    }
}

/// The rule as one line of YAML.
impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn list(items: &[String]) -> String {
            let is_plain = |item: &str| {
                item.len() > 2
                    && item.starts_with(|c: char| c.is_ascii_lowercase())
                    && item.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "-./".contains(c))
                    && !["true", "false", "null", "yes", "off"].contains(&item)
            };
            let quoted =
                |item: &String| if is_plain(item) { item.clone() } else { serde_json::json!(item).to_string() };
            format!("[{}]", items.iter().map(quoted).collect::<Vec<_>>().join(", "))
        }
        let Self { api_groups, resources, verbs, resource_names, namespaces } = self;
        write!(f, "{{apiGroups: {}, resources: {}, verbs: {}", list(api_groups), list(resources), list(verbs))?;
        if !resource_names.is_empty() {
            write!(f, ", resourceNames: {}", list(resource_names))?;
        }
        if let Some(namespaces) = namespaces {
            write!(f, ", namespaces: {}", list(namespaces))?;
        }
        f.write_str("}")
    }
}

/// Rules that grant exactly `needs`: one per resource.
pub fn rules_for<'a>(needs: impl IntoIterator<Item = Need<'a>>) -> Vec<Rule> {
    let mut verbs: BTreeMap<(&str, String), BTreeSet<Verb>> = BTreeMap::new();
    for need in needs {
        verbs.entry((need.group, need.resource())).or_default().insert(need.verb);
    }
    let rule = |((group, resource), verbs): ((&str, String), BTreeSet<Verb>)| Rule {
        api_groups: vec![group.into()],
        resources: vec![resource],
        verbs: verbs.iter().map(Verb::to_string).collect(),
        ..Rule::default()
    };
    verbs.into_iter().map(rule).collect()
}

/// The needs that no rule covers.
pub fn uncovered<'a>(rules: &[Rule], needs: &BTreeSet<Need<'a>>) -> Vec<Need<'a>> {
    needs.iter().copied().filter(|need| !rules.iter().any(|rule| rule.covers(*need))).collect()
}

/// Rules for just `needs` that keep the namespaces and names to which `old` was narrowed.
///
/// A new verb on a resource gets the limits of that resource's old rules.
pub fn regrant(old: &[Rule], needs: &BTreeSet<Need>) -> Vec<Rule> {
    let missing = uncovered(old, needs);
    let is_related = |rule: &Rule, need: Need| {
        let covers = |subresource| Verb::ALL.iter().any(|&verb| rule.covers(Need { subresource, verb, ..need }));
        covers("") || covers(need.subresource)
    };
    let mut rules = Vec::new();
    for rule in old {
        let kept = needs
            .iter()
            .copied()
            .filter(|&need| rule.covers(need) || (missing.contains(&need) && is_related(rule, need)));
        for narrowed in rules_for(kept) {
            let narrowed =
                Rule { resource_names: rule.resource_names.clone(), namespaces: rule.namespaces.clone(), ..narrowed };
            if !rules.contains(&narrowed) {
                rules.push(narrowed);
            }
        }
    }
    let unrelated = rules_for(uncovered(&rules, needs));
    rules.extend(unrelated);
    rules
}

/// Refuses a module that asks for more than `rules` grant, and says which rules would do.
pub fn check_covered(rules: &[Rule], needs: &BTreeSet<Need>) -> Result<(), String> {
    let missing = uncovered(rules, needs);
    if missing.is_empty() {
        return Ok(());
    }
    let asked: Vec<String> = missing.iter().map(Need::to_string).collect();
    let cure: Vec<String> = rules_for(missing).iter().map(Rule::to_string).collect();
    Err(format!(
        "spec.grants: the module asks to {}, which the manifest does not grant; run `oarlock add` on it, or add to spec.grants: {}",
        asked.join(", "),
        cure.join(", "),
    ))
}

pub(crate) const RBAC: &str = "rbac.authorization.k8s.io";

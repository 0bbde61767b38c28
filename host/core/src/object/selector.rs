//! Label selectors, in the syntax of `kubectl -l`.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value, json};

use crate::object::Object;
use crate::object::names::is_dns_name;

/// A label selector such as `app=shop,tier in (web,api),!canary`. An empty one matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(inline, with = "String"))]
#[serde(try_from = "String")]
pub struct Selector(BTreeSet<Requirement>);

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Requirement {
    key: String,
    /// None: any value.
    values: Option<BTreeSet<String>>,
    negated: bool,
}

impl Selector {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Matches what both match.
    pub fn and(&self, other: &Self) -> Self {
        Self(&self.0 | &other.0)
    }

    /// The labels that every match has, each with its value.
    pub(crate) fn equalities(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().filter(|requirement| !requirement.negated).filter_map(|Requirement { key, values, .. }| {
            Some((key.as_str(), values.as_ref().filter(|values| values.len() == 1)?.first()?.as_str()))
        })
    }

    /// As a `LabelSelector` of the Kubernetes API.
    pub fn label_selector(&self) -> Value {
        let expression = |Requirement { key, values, negated }: &Requirement| match values {
            Some(values) => json!({"key": key, "operator": if *negated { "NotIn" } else { "In" }, "values": values}),
            None => json!({"key": key, "operator": if *negated { "DoesNotExist" } else { "Exists" }}),
        };
        if self.is_empty() {
            json!({})
        } else {
            json!({"matchExpressions": self.0.iter().map(expression).collect::<Value>()})
        }
    }

    pub fn matches(&self, object: &Object) -> bool {
        self.matches_labels(|key| object.label(key))
    }

    pub fn matches_labels<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.0.iter().all(|Requirement { key, values, negated }| {
            label(key).is_some_and(|value| values.as_ref().is_none_or(|values| values.contains(value))) != *negated
        })
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut in_set = false;
        let parts = text.split(|c| {
            in_set = (in_set || c == '(') && c != ')';
            c == ',' && !in_set
        });
        let invalid = |part: &str| {
            format!("{:?} is not a label requirement such as app=shop, tier in (web,api) or !canary", part.trim())
        };
        parts.map(|part| requirement(part.trim()).ok_or_else(|| invalid(part))).collect::<Result<_, _>>().map(Self)
    }
}

fn requirement(text: &str) -> Option<Requirement> {
    let (key, values, negated) = if let Some((head, set)) = text.split_once('(') {
        let (key, operator) = head.trim_end().rsplit_once(char::is_whitespace)?;
        let negated = ["in", "notin"].iter().position(|known| *known == operator)? == 1;
        (key, Some(set.strip_suffix(')')?.split(',').collect()), negated)
    } else if let Some((key, value)) = text.split_once("!=") {
        (key, Some(vec![value]), true)
    } else if let Some((key, value)) = text.split_once("==").or_else(|| text.split_once('=')) {
        (key, Some(vec![value]), false)
    } else {
        (text.strip_prefix('!').unwrap_or(text), None, text.starts_with('!'))
    };
    let key = key.trim().to_owned();
    let values: Option<BTreeSet<String>> = values.map(|all| all.iter().map(|value| value.trim().to_owned()).collect());
    let valid = is_label_key(&key) && values.iter().flatten().all(|value| value.is_empty() || is_label_word(value));
    valid.then_some(Requirement { key, values, negated })
}

fn is_label_key(text: &str) -> bool {
    text.split_once('/').map_or(is_label_word(text), |(prefix, name)| is_dns_name(prefix) && is_label_word(name))
}

fn is_label_word(text: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric();
    text.len() <= 63
        && text.starts_with(plain)
        && text.ends_with(plain)
        && text.chars().all(|c| plain(c) || "-_.".contains(c))
}

impl TryFrom<String> for Selector {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl Serialize for Selector {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self.0.iter().map(|Requirement { key, values, negated }| {
            let not = if *negated { "!" } else { "" };
            match values.as_ref().map(|values| values.iter().map(String::as_str).collect::<Vec<_>>()).as_deref() {
                None => format!("{not}{key}"),
                Some([value]) => format!("{key}{not}={value}"),
                Some(values) => format!("{key} {} ({})", if *negated { "notin" } else { "in" }, values.join(",")),
            }
        });
        f.write_str(&parts.collect::<Vec<_>>().join(","))
    }
}

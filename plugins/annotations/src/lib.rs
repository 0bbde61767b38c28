//! Reads the annotations by which people drive the plugins in this folder.
//!
//! A malformed value is an error that names its annotation. Returned from a reconcile, it becomes an Event and
//! changes nothing.

use oarlock_sdk::{Error, Result};
use regex_lite::Regex;
use serde_json::Value;

#[derive(Clone, Copy)]
pub struct Annotations<'a>(&'a Value);

/// Names and regular expressions, each of which must match a whole name.
#[derive(Default)]
pub struct Patterns {
    pub names: Vec<String>,
    expressions: Vec<Regex>,
}

pub fn malformed(name: &str, value: &str, expected: &str) -> Error {
    let value: String = value.chars().take(200).collect();
    Error::stalled(format!("the annotation {name} is {value:?}, which is not {expected}"))
}

impl<'a> Annotations<'a> {
    /// Takes an object's `metadata`.
    pub fn of(metadata: &'a Value) -> Self {
        Self(&metadata["annotations"])
    }

    pub fn text(self, name: &str) -> Option<&'a str> {
        self.0[name].as_str().map(str::trim)
    }

    pub fn all(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.0
            .as_object()
            .into_iter()
            .flatten()
            .filter_map(|(name, value)| Some((name.as_str(), value.as_str()?.trim())))
    }

    /// Takes the spellings that the Go programs which defined these annotations take.
    pub fn flag(self, name: &str) -> Result<Option<bool>> {
        self.parsed(name, "true or false", |text| match text {
            "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
            "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
            _ => None,
        })
    }

    pub fn is_set(self, name: &str) -> Result<bool> {
        Ok(self.flag(name)? == Some(true))
    }

    pub fn parsed<T>(self, name: &str, expected: &str, parse: impl FnOnce(&'a str) -> Option<T>) -> Result<Option<T>> {
        self.text(name).map(|text| parse(text).ok_or_else(|| malformed(name, text, expected))).transpose()
    }

    /// A list with commas.
    pub fn patterns(self, name: &str) -> Result<Patterns> {
        Ok(self.parsed(name, "a list of names and regular expressions", Patterns::parse)?.unwrap_or_default())
    }
}

impl Patterns {
    fn parse(list: &str) -> Option<Self> {
        let mut patterns = Self::default();
        let mut depth = 0;
        // The comma in `a{1,3}` is no separator.
        let items = list.split(|c| {
            depth += i32::from(c == '{') - i32::from(c == '}');
            c == ',' && depth <= 0
        });
        for item in items.map(str::trim).filter(|item| !item.is_empty()) {
            if item.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c)) {
                patterns.names.push(item.into());
            } else if item.contains(char::is_whitespace) {
                return None;
            } else {
                // Alone first, or `a)|(b` would escape the anchors.
                patterns.expressions.push(Regex::new(item).and_then(|_| Regex::new(&format!("^(?:{item})$"))).ok()?);
            }
        }
        Some(patterns)
    }

    pub fn has_expressions(&self) -> bool {
        !self.expressions.is_empty()
    }

    pub fn matches(&self, name: &str) -> bool {
        self.names.iter().any(|own| own == name) || self.expressions.iter().any(|expression| expression.is_match(name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_whole_names_only() {
        let patterns = Patterns::parse(" prod , a|b, team-[0-9]{1,2},").unwrap();
        assert!(["prod", "a", "b", "team-12"].iter().all(|name| patterns.matches(name)));
        assert!(!["nonprod-1", "prod-1", "ab", "ax", "team-123", ""].iter().any(|name| patterns.matches(name)));
        assert!(["*", "a)|(b", "a b", "["].iter().all(|list| Patterns::parse(list).is_none()));
    }
}

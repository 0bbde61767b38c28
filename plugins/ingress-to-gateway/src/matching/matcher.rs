//! A route's path match, and how Gateways rank it.
//!
//! Gateway API does not rank expressions. Traefik ranks them with prefixes by length, and looks at the host only to break
//! a tie. Envoy Gateway and Contour put them before prefixes, the longest first. So an expression wins on all three if it
//! is the longer, and a prefix is never relied on to beat one.

use std::rc::Rc;

use crate::nginx::pattern::{Shape, overlap};

/// Traefik's priorities.
const EXACT: usize = 100_000;
const NOT_ROOT: usize = 10_000;
pub const PER_CHARACTER: usize = 100;
/// The longest path or expression that Gateway API takes.
const MAX_LENGTH: usize = 1024;

#[derive(Clone, PartialEq)]
pub enum Matcher {
    Exact(String),
    Prefix(String),
    Expression(String),
}

/// A matcher, with what is known of the paths that it matches.
#[derive(Clone)]
pub struct Match {
    pub matcher: Matcher,
    /// They match at least what it does.
    pub shapes: Rc<[Shape]>,
    /// It matches nothing under these prefixes.
    holes: Rc<[String]>,
}

/// Whether Gateway API takes it as an exact path or a prefix, and Gateways agree on what it means.
pub fn is_plain(path: &str) -> bool {
    path.starts_with('/')
        && path.len() <= MAX_LENGTH
        && path.chars().all(|c| c.is_ascii_alphanumeric() || "-/._~!$&'()*+,;=:@".contains(c))
        && !path.contains("//")
        && !path.split('/').any(|part| part == "." || part == "..")
}

/// The longest prefix or expression that a host may have. A wide host leaves narrower ones room to outrank it, and no
/// expression may outrank an exact path.
pub fn max_length(host: &str) -> usize {
    match host {
        "" => 500,
        _ if host.starts_with('*') => 600 + 10 * host.matches('.').count().min(10),
        _ => (EXACT - NOT_ROOT) / PER_CHARACTER - 5,
    }
}

/// The prefix with one slash at its end.
pub fn folder(prefix: &str) -> String {
    format!("{}/", prefix.trim_end_matches('/'))
}

impl Matcher {
    pub fn text(&self) -> &str {
        match self {
            Self::Exact(text) | Self::Prefix(text) | Self::Expression(text) => text,
        }
    }

    pub fn is_expression(&self) -> bool {
        matches!(self, Self::Expression(_))
    }

    pub fn is_root(&self) -> bool {
        matches!(self, Self::Prefix(prefix) if prefix == "/")
    }

    pub fn priority(&self) -> usize {
        match self {
            Self::Exact(_) => EXACT,
            _ if self.is_root() => 1,
            _ => NOT_ROOT + PER_CHARACTER * self.text().len(),
        }
    }
}

impl Match {
    pub fn exact(path: &str) -> Self {
        Self { matcher: Matcher::Exact(path.into()), shapes: [Shape::literal(path, false)].into(), holes: [].into() }
    }

    pub fn prefix(prefix: &str) -> Self {
        let shapes = [Shape::literal(prefix, false), Shape::literal(&folder(prefix), true)];
        Self { matcher: Matcher::Prefix(prefix.into()), shapes: shapes.into(), holes: [].into() }
    }

    pub fn expression(text: String, shapes: &[Shape], holes: &[String]) -> Self {
        Self { matcher: Matcher::Expression(text), shapes: shapes.into(), holes: holes.into() }
    }

    /// Errs towards true.
    pub fn overlaps(&self, other: &Self) -> bool {
        let is_in_hole = |plain: &Self, expression: &Self| {
            let path = plain.matcher.text();
            let is_under = |hole: &String| {
                hole == "/" || path.strip_prefix(hole).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
            };
            !plain.matcher.is_expression() && expression.holes.iter().any(is_under)
        };
        overlap(&self.shapes, &other.shapes) && !is_in_hole(self, other) && !is_in_hole(other, self)
    }

    /// Makes an expression long enough to have more than this priority, with a group that is repeated zero times.
    pub fn outrank(&mut self, priority: usize) {
        let missing = (priority + 1).saturating_sub(self.matcher.priority()).div_ceil(PER_CHARACTER);
        if let (Matcher::Expression(text), 1..) = (&mut self.matcher, missing) {
            let (start, end) = ("(?:", "){0}");
            *text += &[start, &"_".repeat(missing.saturating_sub(start.len() + end.len()).max(1)), end].concat();
        }
    }
}

//! One path match of a host, what it does, and how Traefik ranks it.

use super::matcher::{Match, Matcher, PER_CHARACTER, max_length};
use super::rewrite::PathChange;
use super::spelling::TRAVERSAL;
use crate::ingress::is_wide;
use crate::nginx::pattern::Shape;
use crate::nginx::server::Server;

/// Traefik adds a rule's place from the end of its route to its priority.
const MAX_PLACE: usize = 16;

#[derive(Clone)]
pub enum Action {
    /// What the location does, with this change to the path.
    Serve(PathChange),
    Close,
    /// The redirect of `app-root`.
    Root,
}

#[derive(Clone)]
pub struct Rule {
    pub(super) paths: Match,
    /// A place in the server's locations.
    pub location: usize,
    pub action: Action,
    pub(super) host: String,
    /// The one path that it matches, if it is an exact path or stands in for one.
    pub(super) exact: Option<String>,
    /// The highest priority that Traefik may give it.
    pub(super) priority: usize,
    /// It is a stored expression that is about to go, and is taken to match every path.
    pub(super) is_opaque: bool,
}

impl Rule {
    pub(super) fn new(server: &Server, host: &str, paths: Match, location: usize, action: Action) -> Self {
        let canary = server.locations[location].canary.as_ref().and_then(|(member, _)| member.settings.canary.as_ref());
        // A wide host's path has a route to itself, with at most its closed copy after it.
        let place = match canary {
            Some(canary) if !canary.tests.is_empty() => PER_CHARACTER + MAX_PLACE,
            _ if is_wide(host) && !paths.matcher.is_expression() => {
                1 + usize::from(!server.locations[location].restrictions.is_empty())
            }
            _ => MAX_PLACE,
        };
        let priority = paths.matcher.priority() + host.len() + place;
        let exact = matches!(paths.matcher, Matcher::Exact(_)).then(|| paths.matcher.text().into());
        Self { paths, location, action, host: host.into(), exact, priority, is_opaque: false }
    }

    /// A wide host's stored rule that no Ingress wants any more. None if narrower hosts need not, or can't, outrank it.
    pub fn departing(matcher: Matcher, host: &str) -> Option<Self> {
        if matcher.text().starts_with(TRAVERSAL) || matcher.text().len() > max_length(host) {
            return None;
        }
        let (paths, exact, place) = match matcher {
            Matcher::Exact(path) => (Match::exact(&path), Some(path), 1),
            Matcher::Prefix(prefix) => (Match::prefix(&prefix), None, 1),
            Matcher::Expression(text) => (Match::expression(text, &[Shape::literal("/", true)], &[]), None, MAX_PLACE),
        };
        let (priority, is_opaque) = (paths.matcher.priority() + host.len() + place, paths.matcher.is_expression());
        Some(Self { paths, location: 0, action: Action::Close, host: host.into(), exact, priority, is_opaque })
    }

    /// All that a narrower host's rules depend on.
    pub fn summary(&self) -> String {
        format!("{} {}", self.priority, self.matcher().text())
    }

    pub fn matcher(&self) -> &Matcher {
        &self.paths.matcher
    }

    /// Whether this rule of a wider host loses to every path of `host` as it is.
    pub fn loses_to(&self, host: &str) -> bool {
        self.priority < lowest_priority(&Matcher::Prefix("/".into()), host)
    }

    pub fn may_match_everything(&self) -> bool {
        !self.is_opaque && self.paths.shapes.iter().any(Shape::is_everything)
    }
}

/// Closed copies of the wider hosts' rules, for a host whose routes can't be made to outrank those.
pub fn shields(wider: &[Rule]) -> impl Iterator<Item = Matcher> {
    wider.iter().filter(|rule| !rule.matcher().is_root()).map(|rule| {
        let mut paths = rule.paths.clone();
        paths.outrank(rule.priority);
        paths.matcher
    })
}

pub(super) fn lowest_priority(matcher: &Matcher, host: &str) -> usize {
    matcher.priority() + host.len() + 1
}

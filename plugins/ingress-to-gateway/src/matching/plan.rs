//! What one location needs of the Gateway, and whether a route can do that.

use super::matcher;
use super::rewrite::{PathChange, sample_under};
use crate::nginx::pattern::{Form, Shape, overlap};
use crate::nginx::server::{Location, Server};

const MAX_PIECES: usize = 250;
/// How much of a path is closed if the whole can't be spelled.
const MAX_CLOSED_PIECES: usize = 24;

/// What a location needs of the Gateway, whatever the locations after it are.
#[derive(Default)]
pub struct Plan {
    /// Those that no earlier location takes whole.
    pub shapes: Vec<Shape>,
    pub prefixes: Vec<(String, PathChange)>,
    /// For what the prefixes leave. None if it replaces a prefix, which a route can do only for a prefix match.
    pub rest: Option<PathChange>,
    pub is_closed: bool,
    /// Why it is closed.
    pub obstacles: Vec<String>,
    /// How it differs from nginx, harmlessly.
    pub differences: Vec<String>,
}

impl Plan {
    pub fn new(server: &Server, place: usize) -> Self {
        let (location, earlier) = (&server.locations[place], &server.locations[..place]);
        let Location { path, pattern, .. } = location;
        let literal = || earlier.iter().filter(|other| other.pattern.is_literal());
        let taker =
            |shape: &Shape| literal().find(|other| other.pattern.shapes.iter().any(|theirs| theirs.contains(shape)));
        let shapes: Vec<Shape> = pattern.shapes.iter().filter(|shape| taker(shape).is_none()).cloned().collect();
        let mut plan = Self { shapes, is_closed: location.is_not_found(), ..Self::default() };
        if let Some(other) = pattern.shapes.first().and_then(taker).filter(|_| plan.shapes.is_empty()) {
            let note = format!("{path:.200} gets no request, because {} comes first, as in nginx", title(other));
            plan.differences.push(note);
            return plan;
        }
        let shapes = plan.shapes.clone();
        let overlaps = |other: &Location| overlap(&shapes, &other.pattern.shapes);
        if let Some(other) =
            earlier.iter().chain([location]).find(|other| may_misread(server, other) && overlaps(other))
        {
            let note =
                format!("a path with %2F is closed where {} might match it, beside a restricted path", title(other));
            plan.differences.push(note);
        }
        let hides = |other: &&Location| other.pattern.is_everything() && other.order() < location.order();
        if server.is_regex
            && let Some(other) = server.locations[place + 1..].iter().find(hides)
        {
            plan.differences.push(format!("{path:.200} is served, where nginx gives its requests to {}", title(other)));
        }
        if let Some(other) =
            earlier.iter().find(|other| matches!(other.pattern.form, Form::Unsupported) && overlaps(other))
        {
            plan.close(format!("{} may take its requests, and no Gateway can tell which", title(other)));
        }
        match (&pattern.form, &location.target) {
            (Form::Unsupported, _) => {
                plan.close(format!("{path:.200} is not an expression that RE2 takes"));
            }
            (_, Err(why)) => plan.close(why.clone()),
            (_, Ok(target)) => plan.rest = PathChange::for_all(&target.path, pattern),
        }
        if plan.is_closed {
            plan.rest = Some(PathChange::None);
        }

        if plan.shapes.iter().any(|shape| shape.pieces.len() > MAX_PIECES) {
            plan.close_start(path);
            return plan;
        }

        let mut is_whole = pattern.is_literal();
        for shape in plan.shapes.iter().filter(|_| pattern.is_literal()) {
            let prefix = prefix_of(shape);
            is_whole &= matcher::is_plain(&prefix);
            let is_taken = || literal().any(|other| other.pattern.matches(&sample_under(&prefix)));
            // Where the expression can do all, a prefix that takes too much is of no use.
            let is_useful = plan.rest.is_none() || !server.is_regex || pattern.matches(&prefix);
            if shape.is_open
                && matcher::is_plain(&prefix)
                && is_useful
                && !is_taken()
                && plan.prefixes.iter().all(|(own, _)| *own != prefix)
            {
                let change =
                    plan.rest.clone().or_else(|| PathChange::under(&location.target.as_ref().ok()?.path, &prefix));
                is_whole &= change.is_some();
                plan.prefixes.push((prefix, change.unwrap_or(PathChange::None)));
            }
        }
        if plan.rest.is_none() && !is_whole {
            plan.close(format!(
                "a route can replace a whole path or a prefix, and the rewrite of {path:.200} is neither"
            ));
        }
        plan
    }

    pub fn close(&mut self, why: String) {
        (self.is_closed, self.rest) = (true, Some(PathChange::None));
        self.obstacles.push(why);
    }

    /// Closes all that begins as the location's path does.
    pub fn close_start(&mut self, path: &str) {
        self.close(format!("{path:.200} is too long to match as nginx does"));
        self.prefixes.clear();
        self.shapes.iter_mut().for_each(widen_to_start);
    }
}

/// To an expression such as `[^/]+`, `%2F` is three letters, so it could take or miss a restricted location's requests.
pub fn may_misread(server: &Server, location: &Location) -> bool {
    let overlaps = |other: &Location| overlap(&location.pattern.shapes, &other.pattern.shapes);
    matches!(location.pattern.form, Form::Expression(..))
        && server.locations.iter().any(|other| other.is_restricted() && overlaps(other))
}

pub fn title(location: &Location) -> String {
    format!("{:.200} of the Ingress {}", location.path, location.owner.ingress.id())
}

/// The prefix or exact path that takes a shape's usual requests.
fn prefix_of(shape: &Shape) -> String {
    let mut path = shape.example();
    if shape.is_open && shape.pieces.last() == Some(&None) {
        path.pop();
    }
    if shape.is_open && path.len() > 1 && path.ends_with('/') {
        path.pop();
    }
    path
}

/// Makes it match every path that begins as it does.
pub fn widen_to_start(shape: &mut Shape) {
    shape.pieces.truncate(MAX_CLOSED_PIECES);
    shape.is_open = true;
}

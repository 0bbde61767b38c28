//! The rules of one host, from all of its Ingresses. Each Ingress works out the same table, and publishes its own rules.
//!
//! The table is built from the last location to the first, and each rule is made to outrank the rules before it that it
//! overlaps. It starts from the rules of wider hosts, which Traefik would otherwise rank with this host's own.

use std::collections::BTreeSet;

use super::matcher::{self, Match};
use super::plan::{Plan, may_misread, title, widen_to_start};
use super::rewrite::PathChange;
use super::rule::{Action, Rule, lowest_priority};
use super::spelling;
use crate::nginx::pattern::{Form, Shape};
use crate::nginx::server::{Location, Server};

/// The longest that an expression may be before it is made to outrank others.
const MAX_SPELLED: usize = 400;
#[derive(Default)]
pub struct Table {
    pub rules: Vec<Rule>,
    /// Closed rules for paths that only nginx would resolve. They outrank all others, and narrower hosts let them.
    pub guards: Vec<Rule>,
    /// By location: why it is closed.
    pub obstacles: Vec<Vec<String>>,
    /// By location: how it differs from nginx, harmlessly.
    pub differences: Vec<Vec<String>>,
}

struct Builder<'a> {
    server: &'a Server,
    host: &'a str,
    wider: &'a [Rule],
    table: Table,
    /// The paths that get a rule of their own, for the location to which nginx gives them.
    exact: BTreeSet<String>,
}

impl Table {
    /// `host` is the server's, or an alias of it.
    pub fn new(server: &Server, host: &str, wider: &[Rule]) -> Self {
        let table = Self::default();
        let mut builder = Builder { server, host, wider, table, exact: BTreeSet::new() };
        let mut plans: Vec<Plan> = (0..server.locations.len()).map(|place| Plan::new(server, place)).collect();
        for place in (0..plans.len()).rev() {
            let (earlier, own) = plans.split_at_mut(place);
            if !server.locations[place].is_not_found() || !wider.is_empty() {
                builder.add(place, &mut own[0], earlier);
            }
        }
        builder.add_guards(&plans);
        let is_too_long = |rule: &Rule| rule.matcher().text().len() > matcher::max_length(host);
        if builder.table.rules.iter().chain(&builder.table.guards).any(is_too_long) {
            builder.close_all(&mut plans);
        }
        builder.add_exact(&plans);
        let (obstacles, differences) = plans.into_iter().map(|plan| (plan.obstacles, plan.differences)).unzip();
        Self { obstacles, differences, ..builder.table }
    }
}

impl Builder<'_> {
    fn add(&mut self, place: usize, plan: &mut Plan, earlier: &[Plan]) {
        let location = &self.server.locations[place];
        let rival = plan.prefixes.iter().find_map(|(prefix, _)| self.rival(&Match::prefix(prefix), plan));
        let is_outranked = rival.is_some();
        if let Some(rival) = rival.filter(|_| plan.rest.is_none()) {
            let rival = match rival.host.as_str() {
                host if host == self.host => title(&self.server.locations[rival.location]),
                "" => "a path of an Ingress that has no host".into(),
                host => format!("a path of {host}"),
            };
            plan.close(format!(
                "the rewrite of {:.200} needs a prefix match, which would lose to {rival}",
                location.path
            ));
        }

        // The prefixes of rewrites can't be made to outrank anything, so no later expression may match under them.
        let mut holes: Vec<String> = earlier
            .iter()
            .filter(|plan| plan.rest.is_none())
            .flat_map(|plan| &plan.prefixes)
            .map(|(prefix, _)| prefix.clone())
            .collect();
        let whole = Match::expression(String::new(), &plan.shapes, &[]);
        holes.retain(|hole| whole.overlaps(&Match::prefix(hole)));
        if !is_outranked && (plan.rest.is_none() || !self.server.is_regex || location.pattern.is_everything()) {
            holes.extend(plan.prefixes.iter().map(|(prefix, _)| prefix.clone()));
        }
        let mut expressions = match &location.pattern.form {
            Form::Expression(hir, _) if !plan.shapes.is_empty() => {
                holes.clear();
                vec![spelling::of_expression(hir)]
            }
            _ => spelling::of_shapes(&widest(&plan.shapes), &holes),
        };
        if expressions.iter().any(|expression| expression.len() > MAX_SPELLED) {
            plan.close_start(&location.path);
            holes.clear();
            expressions = spelling::of_shapes(&widest(&plan.shapes), &holes);
        }

        let serve = |change: Option<&PathChange>| {
            change.filter(|_| !plan.is_closed).cloned().map_or(Action::Close, Action::Serve)
        };
        let mut rules = Vec::new();
        for (prefix, change) in &plan.prefixes {
            rules.push(self.rule(Match::prefix(prefix), place, serve(Some(change))));
            for path in [prefix.clone(), matcher::folder(prefix)] {
                let new = location.target.as_ref().ok().and_then(|target| target.path.of(&path));
                if self.server.winner(&path) != Some(place)
                    || (!plan.is_closed && new != Some(change.apply(prefix, &path)))
                {
                    self.exact.insert(path);
                }
            }
        }
        for expression in expressions {
            let paths = self.outranking(Match::expression(expression, &plan.shapes, &holes));
            rules.push(self.rule(paths, place, serve(plan.rest.as_ref())));
        }
        let paths =
            plan.shapes.iter().filter(|shape| !shape.is_open && location.pattern.is_literal()).map(Shape::example);
        self.exact.extend(
            paths.filter(|path| matcher::is_plain(path) && plan.prefixes.iter().all(|(prefix, _)| prefix != path)),
        );
        if plan.rest.is_none() && rules.iter().any(|rule| rule.matcher().is_expression()) {
            let note = format!(
                "{:.200} is served only in the case that it is written in and by whole segments, and otherwise answers 500",
                location.path
            );
            plan.differences.push(note);
        }
        self.table.rules.extend(rules);
        if may_misread(self.server, location) {
            self.close_encoded_slashes(place, plan);
        }
    }

    /// The rules so far that a new one overlaps. Exact paths are settled apart.
    fn overlapped<'a>(&'a self, paths: &'a Match) -> impl Iterator<Item = &'a Rule> {
        let rules = self.wider.iter().chain(&self.table.rules);
        rules.filter(|rule| rule.exact.is_none() && rule.paths.overlaps(paths))
    }

    /// A rule that this prefix would not surely beat. A rewrite, which a rival closes, has none by a mere guess.
    fn rival(&self, prefix: &Match, plan: &Plan) -> Option<Rule> {
        let wins = |rule: &&Rule| {
            rule.matcher().is_expression() || rule.priority >= lowest_priority(&prefix.matcher, self.host)
        };
        self.overlapped(prefix).filter(|rule| !rule.is_opaque || plan.rest.is_some()).find(wins).cloned()
    }

    fn outranking(&self, mut paths: Match) -> Match {
        let highest = self.overlapped(&paths).map(|rule| rule.priority).max();
        paths.outrank(highest.unwrap_or(0));
        paths
    }

    fn rule(&self, paths: Match, location: usize, action: Action) -> Rule {
        Rule::new(self.server, self.host, paths, location, action)
    }

    fn add_guards(&mut self, plans: &[Plan]) {
        let locations = &self.server.locations;
        let guard = self.outranking(Match::expression(spelling::TRAVERSAL.into(), &[Shape::literal("/", true)], &[]));
        let mut owners = BTreeSet::new();
        for (place, (location, plan)) in locations.iter().zip(plans).enumerate() {
            let is_needed = !plan.shapes.is_empty() && (!location.pattern.is_everything() || plan.rest.is_none());
            if is_needed && owners.insert(location.owner.ingress.id()) {
                self.table.guards.push(self.rule(guard.clone(), place, Action::Close));
            }
        }
    }

    fn close_encoded_slashes(&mut self, place: usize, plan: &Plan) {
        for mut start in widest(&plan.shapes) {
            widen_to_start(&mut start);
            let paths = self.outranking(Match::expression(spelling::with_encoded_slash(&start), &[start], &[]));
            self.table.rules.push(self.rule(paths, place, Action::Close));
        }
    }

    fn add_exact(&mut self, plans: &[Plan]) {
        let has_root = |location: &Location| location.owner.settings.app_root.is_some();
        let root = self.server.locations.iter().position(has_root);
        let mut paths = std::mem::take(&mut self.exact);
        paths.extend(self.wider.iter().filter_map(|rule| rule.exact.clone()).chain(root.map(|_| "/".into())));
        for path in paths {
            let Some(winner) = self.server.winner(&path) else { continue };
            let target = self.server.locations[winner].target.as_ref().ok().filter(|_| !plans[winner].is_closed);
            let change = target.and_then(|target| PathChange::for_path(&target.path, &path));
            let (place, action) = match root.filter(|_| path == "/") {
                Some(root) => (root, Action::Root),
                None => (winner, change.map_or(Action::Close, Action::Serve)),
            };
            let rivals = self.wider.iter().filter(|rule| rule.exact.as_ref() == Some(&path)).map(|rule| rule.priority);
            let exact = Match::exact(&path);
            if let Some(highest) = rivals.max().filter(|highest| *highest >= lowest_priority(&exact.matcher, self.host))
            {
                let shape = [Shape::literal(&path, false)];
                for expression in spelling::of_shapes(&shape, &[]) {
                    let mut paths = Match::expression(expression, &shape, &[]);
                    paths.outrank(highest);
                    self.table
                        .rules
                        .push(Rule { exact: Some(path.clone()), ..self.rule(paths, place, action.clone()) });
                }
            }
            self.table.rules.push(self.rule(exact, place, action));
        }
    }

    fn close_all(&mut self, plans: &mut [Plan]) {
        (self.table.rules, self.table.guards, self.exact) = (Vec::new(), Vec::new(), BTreeSet::new());
        let all = self.outranking(Match::expression("(?s)^.*".into(), &[Shape::literal("/", true)], &[]));
        let all = [Some(Match::prefix("/")), (!self.wider.is_empty()).then_some(all)];
        let mut owners = BTreeSet::new();
        for (place, location) in self.server.locations.iter().enumerate() {
            plans[place].close("the host has too many overlapping expressions to rank them".into());
            if owners.insert(location.owner.ingress.id()) {
                let rules: Vec<Rule> =
                    all.iter().flatten().map(|paths| self.rule(paths.clone(), place, Action::Close)).collect();
                self.table.rules.extend(rules);
            }
        }
    }
}

/// Without those that another contains.
fn widest(shapes: &[Shape]) -> Vec<Shape> {
    let mut widest: Vec<Shape> = Vec::new();
    for shape in shapes {
        if !widest.iter().any(|kept| kept.contains(shape)) {
            widest.retain(|kept| !shape.contains(kept));
            widest.push(shape.clone());
        }
    }
    widest
}

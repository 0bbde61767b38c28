//! The tables and the chart of docs/performance.md. A row is left out if its measurement was not run.

use std::fmt::Write as _;

use super::figures::{Figures, number};
use super::fleet::{HOST, NATIVES, RESTART};
use super::single::{FAILOVER, FLOOR};
use super::stage::Contender::{self, Host};
use super::{LARGE, USUAL, busy, shards};
use crate::harness::in_checkout;

const CHARTED: [&str; 6] = [RIGHT, FLOOR, "CPU for that, s", "peak memory, MiB", "edit to write, median, ms", "writes"];
const RIGHT: &str = "all objects right, s";
const IDLE_WRITES: [&str; 3] = ["writes after a swap", "writes after a restart", "writes after a failover"];
/// What still counts as constant.
const FLAT: f64 = 1.25;

pub fn report(figures: &Figures) {
    let [host, tuned, runtime, plain] = Contender::ALL.map(|contender| contender.at(USUAL));
    let (small, large) = (host.clone(), Host.at(LARGE));
    table(figures, &[&host, &tuned, &runtime, &plain]);
    table(figures, &[&large, &small]);
    table(figures, &[HOST, NATIVES]);
    table(figures, &busy::COLUMNS);
    table(figures, &[shards::WHO]);

    let against = |who: &str, peer: &str, what| Some(figures.median(who, what)? / figures.median(peer, what)?);
    let within = |what, base| Some(figures.median(&host, what)? / figures.median(&host, base)?);
    let [one, two] = busy::COLUMNS;
    let targets = [
        ("all objects right, to tuned", against(&host, &tuned, RIGHT), 1.02),
        ("all objects right, to controller-runtime", against(&host, &runtime, RIGHT), 0.9),
        ("CPU for that, to tuned", against(&host, &tuned, "CPU for that, s"), 1.2),
        ("CPU for that, to controller-runtime", against(&host, &runtime, "CPU for that, s"), 0.6),
        ("peak memory, to controller-runtime", against(&host, &runtime, "peak memory, MiB"), 0.5),
        ("the same after a restart", against(&host, &runtime, "peak memory after a restart, MiB"), 0.5),
        ("SIGTERM until the standby reconciles, to controller-runtime", against(&host, &runtime, FAILOVER), 0.2),
        ("two busy units, to one", against(two, one, busy::ROWS[0]), 1.1),
        ("the same behind a 100 ms webhook", against(two, one, busy::ROWS[1]), 1.1),
        ("a restart with 50 modules, s of CPU", figures.median(HOST, RESTART), 3.0),
        ("3 replicas and 6 shards: the busiest one's share", figures.median(shards::WHO, shards::SHARE), 0.4),
        ("edit to write, median, to plain", against(&host, &plain, "edit to write, median, ms"), 1.1),
        ("edit to write, 99th percentile, to plain", against(&host, &plain, "edit to write, 99th percentile, ms"), 1.5),
        (
            "edit to write during a rerun, to quiet",
            within("edit to write during a rerun, median, ms", "edit to write, median, ms"),
            3.0,
        ),
        ("writes per Ingress", figures.median(&host, "writes").map(|writes| writes / USUAL as f64), 2.0),
        (
            "writes after a swap, a restart and a failover",
            IDLE_WRITES.into_iter().map(|what| figures.median(&host, what)).sum(),
            0.0,
        ),
        ("one reconcile, to native", within("one reconcile that writes nothing, µs", "the same natively, µs"), 2.5),
        ("ten times the objects: all objects right", against(&large, &small, RIGHT), 11.0),
        ("ten times the objects: peak memory", against(&large, &small, "peak memory, MiB"), 11.0),
        (
            "ten times the objects: a change that every key has read",
            against(&large, &small, "CPU for a change that every key has read, s"),
            11.0,
        ),
        (
            "ten times the objects: a change that none has",
            against(&large, &small, "CPU for a change that no key has read, ms"),
            FLAT,
        ),
        (
            "ten times the objects: the same for lists",
            against(&large, &small, "finding that no list has a changed object, µs"),
            FLAT,
        ),
        ("ten times the objects: CPU per edit", against(&large, &small, "CPU per edit, ms"), FLAT),
        ("50 modules, proportional memory, to 50 processes", against(HOST, NATIVES, "proportional memory, MiB"), 0.125),
        ("50 modules, watches, to one module", against(HOST, &host, "watches"), 1.0),
        ("50 units idle, % of a core", figures.median(HOST, "idle, % of a core"), 2.0),
    ];
    let rows = targets.into_iter().filter_map(|(what, value, most)| {
        Some(format!("| {what} | {:.2} | {most} | {} |\n", value?, if value? <= most { "met" } else { "**missed**" }))
    });
    let rows: String = rows.collect();
    if !rows.is_empty() {
        println!("\n| | measured | at most | |\n| --- | --- | --- | --- |\n{rows}");
    }
    if let Some(chart) = chart(figures) {
        std::fs::write(in_checkout("target/performance.svg"), chart).unwrap();
        println!("The chart is in target/performance.svg.");
    }
}

fn table(figures: &Figures, columns: &[&str]) {
    let rows = figures.measures(columns[0]);
    if !rows.is_empty() {
        println!("\n| | {} |\n|{}", columns.join(" | "), " --- |".repeat(columns.len() + 1));
    }
    for what in rows {
        let cells: Vec<String> = columns.iter().map(|who| figures.show(who, what).unwrap_or_default()).collect();
        println!("| {what} | {} |", cells.join(" | "));
    }
}

/// For each measure, a bar per contender.
fn chart(figures: &Figures) -> Option<String> {
    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 {}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="white"/>
<text x="12" y="22" font-weight="bold">{USUAL} Ingresses: oarlock and three native operators. Shorter is better.</text>
"#,
        36 + 100 * CHARTED.len(),
    );
    for (group, what) in CHARTED.into_iter().enumerate() {
        let bars = Contender::ALL.map(|who| (who, if who == Host { "#0b6e99" } else { "#a3a8b0" }));
        let values = bars.iter().map(|(who, _)| figures.median(&who.at(USUAL), what)).collect::<Option<Vec<_>>>()?;
        let (top, longest) = (50 + 100 * group, values.iter().copied().fold(0.0, f64::max));
        _ = writeln!(svg, r#"<text x="12" y="{top}" font-weight="bold">{what}</text>"#);
        for (row, ((who, colour), value)) in bars.into_iter().zip(values).enumerate() {
            let (y, width) = (top + 7 + 18 * row, 440.0 * value / longest);
            _ = writeln!(
                svg,
                r#"<text x="12" y="{line}">{}</text><rect x="130" y="{y}" width="{width:.0}" height="14" fill="{colour}"/><text x="{:.0}" y="{line}">{}</text>"#,
                who.name(),
                136.0 + width,
                number(value),
                line = y + 12,
            );
        }
    }
    Some(svg + "</svg>\n")
}

//! Explains a call that did not return.

use oarlock_core::call::Outcome;
use wasmtime::{Trap, WasmBacktrace};

use super::sandbox::{MAX_CALL, Sandbox};

/// Every text in it may come from the module.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{summary}")]
pub struct Fault {
    pub summary: String,
    /// Function names, innermost first.
    pub backtrace: Vec<String>,
}

impl From<Fault> for Outcome {
    fn from(Fault { summary, backtrace }: Fault) -> Self {
        Self::Fault { message: summary, backtrace }
    }
}

impl Fault {
    pub(super) fn plain(summary: String) -> Self {
        Self { summary, backtrace: Vec::new() }
    }

    pub(super) fn trap(error: &wasmtime::Error, sandbox: &Sandbox) -> Self {
        let (stderr, cause) = (sandbox.stderr.text(), error.root_cause().to_string());
        if let (Some(report), false) = (split_go_panic(&stderr).1, sandbox.memory.was_hit) {
            return Self::of_go(report);
        }
        let summary = match split_panic(&stderr).1 {
            _ if sandbox.memory.was_hit => {
                format!("the module needed more memory than its limit of {} (spec.limits.memory)", sandbox.memory.limit)
            }
            _ if error.downcast_ref() == Some(&Trap::StackOverflow) => "the module overflowed its stack".into(),
            _ if is_call_too_large(&cause) => format!("the module passed the host more than {MAX_CALL} in one call"),
            Some(panic) => format!("the module panicked at {}", panic.replacen('\n', " ", 1)),
            None => format!("the module stopped: {cause}"),
        };
        Self { summary, backtrace: error.downcast_ref().map(function_names).unwrap_or_default() }
    }

    /// A report has the cause, and then a paragraph for each goroutine, with its files on the indented lines.
    fn of_go(report: &str) -> Self {
        let mut paragraphs = report.split("\n\n");
        let cause = paragraphs.next().unwrap_or_default().trim().replace('\n', " ");
        let places = paragraphs.flat_map(str::lines).filter_map(|line| line.strip_prefix('\t')?.split(' ').next());
        let backtrace: Vec<_> =
            places.filter(|place| !place.starts_with("runtime/")).take(16).map(Into::into).collect();
        let place = backtrace.first().map(|place| format!(", at {place}")).unwrap_or_default();
        Self { summary: format!("the module stopped with {cause}{place}"), backtrace }
    }
}

/// Whether a call used up its hostcall fuel, which is [`MAX_CALL`]. wasmtime's type for that error is private.
fn is_call_too_large(cause: &str) -> bool {
    cause.contains("fuel")
}

/// A guest's standard error, without the panic that ends it.
pub(super) fn own_output(stderr: &str) -> &str {
    split_panic(split_go_panic(stderr).0).0
}

/// A guest's standard error: what it printed itself, and the report with which Go's runtime ends it.
fn split_go_panic(stderr: &str) -> (&str, Option<&str>) {
    let starts_line = |place: &usize| *place == 0 || stderr[..*place].ends_with('\n');
    let places = ["panic: ", "fatal error: "].into_iter().flat_map(|word| stderr.match_indices(word)).map(|it| it.0);
    match places.filter(starts_line).max().filter(|place| stderr[*place..].contains("\ngoroutine ")) {
        Some(place) => (stderr[..place].trim(), Some(&stderr[place..])),
        None => (stderr, None),
    }
}

/// A guest's standard error: what it printed itself, and the place and message of the Rust panic that ends it.
fn split_panic(stderr: &str) -> (&str, Option<&str>) {
    let Some((before, panic)) = stderr.rsplit_once("panicked at ") else { return (stderr, None) };
    (before.rsplit_once("thread '").map_or(before, |(own, _)| own).trim(), panic.split("\nnote: run with").next())
}

fn function_names(backtrace: &WasmBacktrace) -> Vec<String> {
    let name = |frame: &wasmtime::FrameInfo| match frame.func_name() {
        Some(name) => format!("{:#}", rustc_demangle::demangle(name)),
        None => format!("function {}", frame.func_index()),
    };
    let mut names: Vec<String> = backtrace.frames().iter().map(name).collect();
    // Drop the frames of Rust's panic handling, which are the same for every panic.
    let machinery = names.iter().rposition(|name| name.starts_with("core::panicking::"));
    names.drain(..machinery.map_or(0, |place| place + 1));
    // Also drop the SDK's frames, which only lead to the module's own function.
    let glue = names.iter().position(|name| {
        ["controller", "webhook", "conversion", "entry"]
            .iter()
            .any(|file| name.contains(&format!("oarlock_sdk::{file}::")))
    });
    names.truncate(glue.filter(|place| *place > 0).unwrap_or(names.len()));
    names.dedup();
    names
}

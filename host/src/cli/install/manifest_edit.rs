//! Changes fields of a manifest's `spec` in its text, and leaves the rest as its author wrote it.

use std::path::Path;

use oarlock_core::plugin::manifest::{ClassSpec, Manifest};
use serde_json::{Value, json};

use crate::source::parse_manifest;

/// `text`, which holds `old`, changed to hold `new`. Only the module, config, classes, grants and webhooks may differ.
pub fn rewrite(text: &str, path: &Path, old: &Manifest, new: &Manifest) -> Result<String, String> {
    let (before, after) = (&old.spec, &new.spec);
    let mut changes = Vec::new();
    if before.config != after.config {
        changes.push(("config", json!(after.config), Vec::new()));
    }
    if before.classes != after.classes {
        let classes: Vec<Value> = after.classes.iter().map(class_value).collect();
        changes.push(("classes", json!(classes), after.classes.iter().map(class_line).collect()));
    }
    if before.grants != after.grants {
        changes.push(("grants", json!(after.grants), after.grants.iter().map(ToString::to_string).collect()));
    }
    if before.webhooks != after.webhooks {
        changes.push(("webhooks", json!(after.webhooks), after.webhooks.iter().map(ToString::to_string).collect()));
    }
    let mut text = match (&before.module.digest, &after.module.digest) {
        (Some(old), Some(new)) => text.replace(old.as_str(), new.as_str()),
        _ => text.to_owned(),
    };
    if let Ok(mut document) = serde_json::from_str::<Value>(text.trim_start_matches('\u{feff}')) {
        if !changes.is_empty() {
            for (field, value, _) in changes {
                document["spec"][field] = value;
            }
            text = format!("{document:#}\n");
        }
    } else {
        text = changes.iter().fold(text, |text, (field, value, items)| set_field(&text, field, value, items));
    }
    // Editing text is safe only because the result is read back.
    if parse_manifest(&text, path).as_ref() == Ok(new) {
        return Ok(text);
    }
    let grants: Vec<String> = after.grants.iter().map(ToString::to_string).collect();
    let webhooks: Vec<String> = after.webhooks.iter().map(ToString::to_string).collect();
    let more = if before.webhooks == after.webhooks {
        String::new()
    } else {
        format!(", and spec.webhooks to [{}]", webhooks.join(", "))
    };
    Err(format!(
        "its layout is not one that can be edited safely; set spec.grants by hand to [{}]{more}",
        grants.join(", ")
    ))
}

fn class_value(class: &ClassSpec) -> Value {
    json!({"name": class.name, "config": class.config, "default": class.default})
}

fn class_line(class: &ClassSpec) -> String {
    let config =
        if class.config.is_empty() { String::new() } else { format!(", config: {}", flow(&json!(class.config))) };
    format!("{{name: {}{config}{}}}", flow(&json!(class.name)), if class.default { ", default: true" } else { "" })
}

/// A value as one line of YAML.
pub fn flow(value: &Value) -> String {
    let is_plain = |text: &str| {
        text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c))
            && text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && serde_saphyr::from_str::<Value>(text).is_ok_and(|read| read == text)
    };
    match value {
        Value::String(text) if is_plain(text) => text.clone(),
        Value::Array(items) => format!("[{}]", items.iter().map(flow).collect::<Vec<_>>().join(", ")),
        Value::Object(fields) => {
            let fields: Vec<String> =
                fields.iter().map(|(key, value)| format!("{}: {}", flow(&json!(key)), flow(value))).collect();
            format!("{{{}}}", fields.join(", "))
        }
        _ => value.to_string(),
    }
}

fn indent(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

fn is_content(line: &str) -> bool {
    !line.trim().is_empty() && !line.trim_start().starts_with('#')
}

/// The comment on a line, if it has one outside quotes.
fn comment(line: &str) -> Option<&str> {
    let is_start = |before: &str| {
        (before.is_empty() || before.ends_with([' ', '\t']))
            && ['"', '\''].iter().all(|quote| before.matches(*quote).count() % 2 == 0)
    };
    line.match_indices('#').find(|(place, _)| is_start(&line[..*place])).map(|(place, _)| &line[place..])
}

/// Sets a field of the block `spec:` to a list of `items`, or else to `value`. Comments in the old field move above it.
fn set_field(text: &str, field: &str, value: &Value, items: &[String]) -> String {
    let mut lines: Vec<String> = text.lines().map(str::to_owned).collect();
    let content = || lines.iter().enumerate().filter(|(_, line)| is_content(line));
    let Some((spec, _)) = content().find(|(_, line)| line.trim_start_matches('\u{feff}').starts_with("spec:")) else {
        return text.into();
    };
    let inside: Vec<_> =
        content().filter(|(place, _)| *place > spec).take_while(|(_, line)| indent(line) > 0).collect();
    let (Some((_, first)), Some((last, _))) = (inside.first(), inside.last()) else { return text.into() };
    let depth = indent(first);
    let mut block =
        inside.iter().skip_while(|(_, line)| indent(line) != depth || !line[depth..].starts_with(&format!("{field}:")));
    let range = match block.next() {
        Some((start, _)) => {
            let rest =
                block.take_while(|(_, line)| indent(line) > depth || line.trim_start().starts_with(['-', ']', '}']));
            *start..rest.last().map_or(*start, |(place, _)| *place) + 1
        }
        None => last + 1..last + 1,
    };
    let head = if items.is_empty() { format!("{field}: {}", flow(value)) } else { format!("{field}:") };
    let comments = lines[range.clone()].iter().filter_map(|line| comment(line)).map(str::to_owned);
    let new = comments.chain([head]).chain(items.iter().map(|item| format!("  - {item}")));
    let new: Vec<String> = new.map(|line| " ".repeat(depth) + &line).collect();
    lines.splice(range, new);
    let line_end = if text.contains("\r\n") { "\r\n" } else { "\n" };
    lines.join(line_end) + line_end
}

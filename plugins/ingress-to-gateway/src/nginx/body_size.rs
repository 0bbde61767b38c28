//! nginx's limit on the size of a request's body, which no route can express.

use super::annotations::{self, Annotation, Annotations};
use crate::config::Config;

pub const KEY: &str = "proxy-body-size";
pub const DEFAULT: &str = "1m";

fn digits(size: &str) -> &str {
    size.strip_suffix(|c| "bkmgBKMG".contains(c)).unwrap_or(size)
}

pub fn is_size(text: &str) -> bool {
    digits(text).parse::<u64>().is_ok()
}

pub fn is_unlimited(annotation: &Annotation) -> bool {
    annotation.name == KEY && digits(annotation.value).parse() == Ok(0_u64)
}

fn is_global_limit(annotation: &Annotation) -> bool {
    annotation.is_global && annotation.name == KEY && !is_unlimited(annotation)
}

/// The class's limit, if it held for this Ingress and has no stand-in or waiver there.
pub fn lost_by(annotations: &Annotations) -> Option<String> {
    annotations.all.iter().find(|it| is_global_limit(it) && it.exemption.is_none()).map(|it| it.value.into())
}

/// The class's limit, unless its config says what becomes of it.
pub fn unanswered(config: &Config) -> Option<&str> {
    let limit = annotations::globals(config).find(is_global_limit)?;
    (!config.exemptions().any(|exemption| limit.is_named_by(exemption))).then_some(limit.value)
}

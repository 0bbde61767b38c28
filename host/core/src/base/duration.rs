//! Durations as a manifest has them.

use std::time::Duration;

use serde::de::Error as _;
use serde::{Deserializer, Serializer};

use crate::base::size::scalar_text;

/// Takes only what Kubernetes itself would read as a duration.
pub(crate) fn parse(text: &str) -> Option<Duration> {
    let is_usual = text.split(|c: char| c.is_ascii_digit()).all(|unit| ["", "ms", "s", "m", "h"].contains(&unit));
    humantime::parse_duration(text).ok().filter(|_| is_usual)
}

pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let text = scalar_text(deserializer)?;
    parse(&text)
        .ok_or_else(|| D::Error::custom(format!("{text:?} is not a duration; write a number and a unit, as in 30s")))
}

pub(crate) fn serialize<S: Serializer>(duration: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    // The library would write days, which `parse` does not take.
    let hours = duration.as_secs() / 3600;
    let rest = humantime::format_duration(duration.saturating_sub(Duration::from_hours(hours))).to_string();
    serializer.serialize_str(&match (hours, rest.replace(' ', "")) {
        (0, rest) => rest,
        (_, rest) if rest == "0s" => format!("{hours}h"),
        (_, rest) => format!("{hours}h{rest}"),
    })
}

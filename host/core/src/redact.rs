//! Keeps the values of Secrets that a reconcile has handled out of all that it reports.

use std::collections::BTreeSet;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

/// Shorter values, such as `1` or `yes`, would match all over ordinary text.
const SHORTEST: usize = 4;

/// The spellings in which a Secret's values are likely to be printed.
#[derive(Debug, Default)]
pub struct Redactor(BTreeSet<String>);

impl Redactor {
    /// Learns the values in a Secret, or in a patch of one.
    pub fn learn(&mut self, secret: &Value) {
        let texts = |field: &str| secret[field].as_object().into_iter().flatten().filter_map(|(_, text)| text.as_str());
        for text in texts("stringData") {
            self.learn_bytes(text.as_bytes());
        }
        let patched = secret.as_array().into_iter().flatten().map(|operation| &operation["value"]);
        let patched =
            patched.flat_map(|value| value.as_object().into_iter().flat_map(|all| all.values()).chain([value]));
        for text in texts("data").chain(patched.filter_map(Value::as_str)) {
            self.learn_bytes(text.as_bytes());
            self.learn_bytes(&BASE64_STANDARD.decode(text).unwrap_or_default());
        }
    }

    /// Learns one value.
    pub fn learn_bytes(&mut self, value: &[u8]) {
        if value.len() < SHORTEST {
            return;
        }
        let text = String::from_utf8_lossy(value);
        let unquoted = |quoted: String| quoted[1..quoted.len() - 1].to_owned();
        let spellings = [
            BASE64_STANDARD.encode(value),
            unquoted(format!("{value:?}")),
            unquoted(format!("{text:?}")),
            unquoted(Value::from(&*text).to_string()),
            text.trim().to_owned(),
        ];
        // A file's lines are often printed one by one. Short ones are mostly syntax.
        let lines = text.lines().map(str::trim).filter(|line| line.len() >= 4 * SHORTEST).map(str::to_owned);
        self.0.extend(spellings.into_iter().chain(lines).filter(|spelling| spelling.len() >= SHORTEST));
    }

    /// `text` with `[secret]` for each stretch that is part of a known value.
    pub fn redact(&self, text: &str) -> String {
        let mut stretches: Vec<(usize, usize)> = (self.0.iter())
            .flat_map(|value| text.match_indices(value).map(|(start, found)| (start, start + found.len())))
            .collect();
        stretches.sort_unstable();
        let (mut shown, mut done) = (String::new(), 0);
        for (start, end) in stretches {
            if start >= done {
                shown.push_str(&text[done..start]);
                shown.push_str("[secret]");
            }
            done = done.max(end);
        }
        shown + &text[done..]
    }
}

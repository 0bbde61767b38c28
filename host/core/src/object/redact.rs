//! Keeps the values of Secrets that a reconcile has handled out of all that it reports.

use std::collections::BTreeSet;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

/// Shorter values, such as `1` or `yes`, would match all over ordinary text.
const MIN_LENGTH: usize = 4;
/// A file's lines are often printed one by one. Shorter ones are mostly syntax.
const MIN_LINE_LENGTH: usize = 16;
const MAX_BYTES: usize = 16 << 20;
/// Bounds the time for one text: its length times the number of spellings.
const MAX_WORK: usize = 64 << 20;
const WITHHELD: &str = "[withheld: there is too much Secret data to check this text against]";

#[derive(Debug, Default)]
pub struct Redactor {
    values: BTreeSet<Vec<u8>>,
    /// The size of all values that were learned. Past `MAX_BYTES` no more are kept, and every text is withheld.
    bytes: usize,
}

impl Redactor {
    /// Learns the values in a Secret, or in a patch of one.
    pub fn learn(&mut self, secret: &Value) {
        let last_applied = secret["metadata"]["annotations"][crate::object::LAST_APPLIED].as_str();
        self.learn_fields(&last_applied.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default());
        self.learn_fields(secret);
    }

    fn learn_fields(&mut self, secret: &Value) {
        let texts = |field: &str| secret[field].as_object().into_iter().flatten().filter_map(|(_, text)| text.as_str());
        for text in texts("stringData") {
            self.learn_bytes(text.as_bytes());
        }
        let patched = secret.as_array().into_iter().flatten().map(|operation| &operation["value"]);
        let patched =
            patched.flat_map(|value| value.as_object().into_iter().flat_map(|all| all.values()).chain([value]));
        for text in patched.filter_map(Value::as_str) {
            self.learn_bytes(text.as_bytes());
            self.learn_bytes(&BASE64_STANDARD.decode(text).unwrap_or_default());
        }
        for text in texts("data") {
            self.learn_bytes(&BASE64_STANDARD.decode(text).unwrap_or_else(|_| text.into()));
        }
    }

    /// Learns one value.
    pub fn learn_bytes(&mut self, value: &[u8]) {
        if value.len() >= MIN_LENGTH && !self.values.contains(value) {
            self.bytes = self.bytes.saturating_add(value.len() + size_of::<Vec<u8>>());
            self.values.extend((self.bytes <= MAX_BYTES).then(|| value.to_vec()));
        }
    }

    /// `text` with `[secret]` for each stretch that spells a known value.
    pub fn redact(&self, text: &str) -> String {
        let max = MAX_WORK / text.len().max(1024);
        let spellings: Vec<String> =
            self.values.iter().flat_map(|value| spellings(value, text.len())).take(max + 1).collect();
        if self.bytes > MAX_BYTES || spellings.len() > max {
            return WITHHELD.into();
        }
        let mut hidden = vec![false; text.len()];
        for (start, found) in spellings.iter().flat_map(|spelling| text.match_indices(spelling)) {
            hidden[start..start + found.len()].fill(true);
        }
        // A list of bytes may be printed with any spacing, even one to a line.
        let mut start = 0;
        for run in text.split_inclusive(|c: char| !(c.is_ascii_digit() || c == ',' || c.is_ascii_whitespace())) {
            let list = run.trim_end_matches(|c: char| !c.is_ascii_digit());
            if list.matches(',').count() >= MIN_LENGTH - 1 {
                let packed: String = list.split_ascii_whitespace().collect();
                if spellings.iter().any(|spelling| packed.contains(spelling)) {
                    hidden[start..start + list.len()].fill(true);
                }
            }
            start += run.len();
        }
        let mut shown = String::new();
        for (place, c) in text.char_indices() {
            match (hidden[place], place > 0 && hidden[place - 1]) {
                (false, _) => shown.push(c),
                (true, false) => shown.push_str("[secret]"),
                (true, true) => {}
            }
        }
        shown
    }
}

/// The ways in which a value is likely to be printed, as far as they could fit in `room` bytes.
fn spellings(value: &[u8], room: usize) -> BTreeSet<String> {
    let text = String::from_utf8_lossy(value);
    let lines = text.lines().map(str::trim).filter(|line| line.len() >= MIN_LINE_LENGTH);
    let parts = lines.chain([text.trim()]).filter(|part| (MIN_LENGTH..=room).contains(&part.len()));
    let mut spellings: BTreeSet<String> = parts.map(str::to_owned).collect();
    if value.len() <= room {
        let quoted = [Value::from(value).to_string(), format!("{text:?}"), Value::from(&*text).to_string()];
        spellings.extend(quoted.map(|quoted| quoted[1..quoted.len() - 1].to_owned()));
        spellings.insert(BASE64_STANDARD.encode(value));
        // Go prints bytes as numbers with spaces between them.
        spellings.insert(value.iter().map(u8::to_string).collect::<Vec<_>>().join(" "));
    }
    spellings
}

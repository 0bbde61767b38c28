//! Makes text from plugins and users safe to show.

use std::borrow::Cow;

/// `text` in at most `max` bytes, cut between characters and ending in an ellipsis if it was cut.
pub fn shorten(text: &str, max: usize) -> Cow<'_, str> {
    if text.len() <= max {
        return text.into();
    }
    format!("{}…", &text[..text.floor_char_boundary(max.saturating_sub('…'.len_utf8()))]).into()
}

/// `text` in at most `max` bytes, with an ellipsis for its middle. An error's cause is often at its end.
pub fn abridge(text: &str, max: usize) -> Cow<'_, str> {
    if text.len() <= max {
        return text.into();
    }
    let half = max.saturating_sub('…'.len_utf8()) / 2;
    format!("{}…{}", &text[..text.floor_char_boundary(half)], &text[text.ceil_char_boundary(text.len() - half)..])
        .into()
}

/// `text` on one line, with escapes for all that a terminal or a log reader would act on.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// `text` as one printable line of at most `max` bytes.
pub fn line(text: &str, max: usize) -> String {
    abridge(&printable(&abridge(text, max)), max).into_owned()
}

/// Like `==`, which on some processors is very slow if both texts are empty, as a core group or a subresource often is.
pub fn eq(a: &str, b: &str) -> bool {
    a.len() == b.len() && (a.is_empty() || a == b)
}

//! Names the field at which a decoding failed.
//!
//! It goes by the error's position in the text. Tracking the path while decoding would put a second copy of every
//! type's decoder into the module, which the host would have to compile.

use std::fmt::Write as _;

/// How far the text has come within an object or a list.
enum Level<'a> {
    /// The name of its current field.
    Object(Option<&'a str>),
    /// The number of its current item.
    List(Option<usize>),
}

/// The error after the path to its field, as `spec.ports[0].port: invalid type`.
pub fn explain(json: &str, error: &serde_json::Error) -> String {
    let lines: usize = json.split_inclusive('\n').take(error.line().saturating_sub(1)).map(str::len).sum();
    let (path, text) = (path_at_end(&json[..json.floor_char_boundary(lines + error.column())]), error.to_string());
    // The position is in a text that nobody sees.
    let message = text.rsplit_once(" at line ").map_or(text.as_str(), |(message, _)| message);
    if path.is_empty() { message.into() } else { format!("{path}: {message}") }
}

fn path_at_end(json: &str) -> String {
    let (mut levels, mut bytes) = (Vec::new(), json.bytes().enumerate());
    while let Some((start, byte)) = bytes.next() {
        if let Some(Level::List(item)) = levels.last_mut().filter(|_| !byte.is_ascii_whitespace()) {
            *item = Some(item.unwrap_or(0) + usize::from(byte == b','));
        }
        match (byte, levels.last_mut()) {
            (b'{', _) => levels.push(Level::Object(None)),
            (b'[', _) => levels.push(Level::List(None)),
            (b'}' | b']', _) => _ = levels.pop(),
            (b',', Some(Level::Object(field))) => *field = None,
            (b'"', level) => {
                let mut is_escaped = false;
                let end = bytes.find(|(_, byte)| {
                    let is_end = *byte == b'"' && !is_escaped;
                    is_escaped = *byte == b'\\' && !is_escaped;
                    is_end
                });
                if let (Some(Level::Object(field @ None)), Some((end, _))) = (level, end) {
                    *field = Some(&json[start + 1..end]);
                }
            }
            _ => {}
        }
    }
    let mut path = String::new();
    for level in levels {
        _ = match level {
            Level::Object(Some(field)) => write!(path, "{}{field}", if path.is_empty() { "" } else { "." }),
            Level::List(Some(item)) => write!(path, "[{item}]"),
            _ => Ok(()),
        };
    }
    path
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Service;
    use serde_json::json;

    use crate::kind::decode;

    #[test]
    fn an_error_names_its_field_whatever_comes_before_it() {
        let metadata = json!({"name": "a\\", "annotations": {"{[\",é": "]}\","}, "finalizers": []});
        let good = json!({"port": 1});
        for (spec, path) in [
            (json!({"ports": [good, {"name": "x", "port": "80"}]}), "spec.ports[1].port"),
            (json!({"ports": [good, good, {"port": {"a": 1}}]}), "spec.ports[2].port"),
            (json!({"ports": [{"port": [1]}, good]}), "spec.ports[0].port"),
            (json!({"ports": [true]}), "spec.ports[0]"),
            (json!({"ports": [good, 7]}), "spec.ports[1]"),
            (json!({"clusterIP": 7, "type": "x"}), "spec.clusterIP"),
            (json!(7), "spec"),
        ] {
            let service = json!({"metadata": metadata, "spec": spec});
            for text in [service.to_string(), format!("{service:#}")] {
                let error = decode::<Service>(&text).unwrap_err();
                assert!(error.starts_with(&format!("{path}: invalid type")) && !error.contains("line"), "{error}");
            }
        }
    }

    #[test]
    fn a_missing_field_is_blamed_on_its_object_and_an_unknown_one_on_itself() {
        #[derive(Debug, serde::Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Config {
            #[serde(rename = "next")]
            _next: Vec<Config>,
        }
        let error = |json| decode::<Config>(json).unwrap_err();
        assert_eq!(error("{}"), "missing field `next`");
        assert_eq!(error(r#"{"next":[{"next":[]},{}]}"#), "next[1]: missing field `next`");
        assert_eq!(error(r#"{"next":[{"nxt":1}]}"#), "next[0].nxt: unknown field `nxt`, expected `next`");
    }
}

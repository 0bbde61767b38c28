//! Shows the parts of the dev host's JSON log that an author wants to see.

use serde_json::Value;

use crate::cli::show;
use crate::dev::host::DevHost;

/// Shows the host's lines as they come. Returns only if the host dies.
pub async fn relay(dev_host: &mut DevHost) -> anyhow::Error {
    loop {
        show_new(dev_host);
        if let Err(error) = dev_host.host.check_running() {
            return error;
        }
        tokio::time::sleep(std::time::Duration::from_millis(25)).await;
    }
}

pub fn show_new(dev_host: &mut DevHost) {
    dev_host.new_lines().iter().filter_map(summarize).for_each(|line| show(&line));
}

fn summarize(line: &Value) -> Option<String> {
    let field = |name: &str| line["fields"][name].as_str().unwrap_or_default();
    let span = |name: &str| {
        line["spans"].as_array()?.iter().find_map(|span| span[name].as_str()).filter(|text| !text.is_empty())
    };
    let (level, message) = (line["level"].as_str()?.to_lowercase(), field("message"));
    let text = match (span("key"), message) {
        (Some(key), "reconciled") if !field("took").is_empty() => {
            format!(
                "{key}  {} ({}): {}, wrote {}, {}",
                field("phase"),
                field("why"),
                field("result"),
                field("wrote"),
                field("took")
            )
        }
        (Some(key), "reviewed") if !field("took").is_empty() => {
            format!("{key}  {}, {}", field("result"), field("took"))
        }
        (Some(key), _) => format!("{key}  {level}: {message}"),
        (None, "loaded" | "swapped in") => format!("{message} {:.19}", field("digest")),
        (None, _) if level == "warn" || level == "error" => format!("{level}: {message}"),
        (None, _) => return None,
    };
    let time = line["timestamp"].as_str().and_then(|time| time.parse().ok()).unwrap_or_else(jiff::Timestamp::now);
    let class = span("class").map(|class| format!("[{class}] ")).unwrap_or_default();
    Some(format!("{} {class}{text}", time.to_zoned(jiff::tz::TimeZone::system()).strftime("%H:%M:%S")))
}

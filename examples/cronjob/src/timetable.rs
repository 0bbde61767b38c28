//! The times at which a schedule is due in a time zone.

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds};
use jiff::Timestamp;
use jiff::tz::TimeZone;

/// A conversion may copy the text into an annotation, and those have a limit.
const MAX_SCHEDULE_BYTES: usize = 1000;

pub fn parse_schedule(text: &str) -> Result<Cron, String> {
    if text.len() > MAX_SCHEDULE_BYTES {
        return Err(format!("must have at most {MAX_SCHEDULE_BYTES} bytes"));
    }
    let parser = CronParser::builder()
        .seconds(Seconds::Disallowed)
        // Takes `5/15`, as Kubernetes does.
        .sloppy_ranges(true)
        // When the clocks change, `30 2,14 * * *` still runs twice that day.
        .fixed_time_rule(FixedTimeRule::NoWildcard);
    parser.build().parse(text).map_err(|error| error.to_string())
}

pub fn parse_zone(name: Option<&str>) -> Result<TimeZone, String> {
    name.map_or(Ok(TimeZone::UTC), TimeZone::get).map_err(|_| "must name a time zone, such as Europe/Paris".into())
}

pub struct Timetable {
    pub cron: Cron,
    pub zone: TimeZone,
}

impl Timetable {
    /// The first time after `time`. A schedule for 30 February has none.
    pub fn next(&self, time: Timestamp) -> Option<Timestamp> {
        let next = self.cron.find_next_occurrence(&time.to_zoned_datetime(self.zone.clone()), false);
        next.ok().map(|next| next.timestamp())
    }

    /// The last time up to `now`. It searches backwards, so a long outage costs no more than a short one.
    pub fn latest(&self, now: Timestamp) -> Option<Timestamp> {
        let latest = self.cron.find_previous_occurrence(&now.to_zoned_datetime(self.zone.clone()), true);
        latest.ok().map(|latest| latest.timestamp())
    }
}

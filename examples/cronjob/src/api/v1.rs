//! The version that is stored. Its schedule is a cron text, such as `30 6 * * MON-FRI` or `@hourly`.

oarlock_sdk::kind!(pub Kind, "examples.oarlock.dev/v1", "CronJob");

pub type CronJob = super::CronJob<Kind, String>;

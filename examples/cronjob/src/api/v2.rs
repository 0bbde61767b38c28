//! The version whose schedule has a field for each part of the cron text.

use serde::{Deserialize, Serialize};

oarlock_sdk::kind!(pub Kind, "examples.oarlock.dev/v2", "CronJob");

pub type CronJob = super::CronJob<Kind, Fields>;

/// A field that is left out means `*`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Fields {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub minute: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hour: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub day_of_month: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub month: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub day_of_week: Option<String>,
}

//! Asks a running host.

use std::time::Duration;

use anyhow::{Context as _, ensure};
use serde::de::DeserializeOwned;
use serde_json::Value;

const PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct AdminPort {
    /// The host's admin port
    #[arg(long, value_name = "HOST:PORT", default_value = super::ADMIN_ADDRESS)]
    admin_address: String,
}

impl AdminPort {
    /// The answer as it came, and as a `T`.
    pub fn ask<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<(Value, T)> {
        let address = &self.admin_address;
        let no_host = || {
            format!("no host answers at {address}; name its --admin-address, or for a pod, run this by `kubectl exec`")
        };
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        let agent = config.timeout_global(Some(PATIENCE)).build().new_agent();
        let mut reply = agent.get(format!("http://{address}{path}")).call().with_context(no_host)?;
        let text = reply.body_mut().read_to_string().with_context(no_host)?;
        ensure!(![403, 422].contains(&reply.status().as_u16()), oarlock_core::text::line(&text, 4096));
        serde_json::from_str(&text).and_then(|value| Ok((value, serde_json::from_str(&text)?))).with_context(no_host)
    }
}

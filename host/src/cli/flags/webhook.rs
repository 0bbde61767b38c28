//! The flags that say where a host serves webhooks.

use std::net::TcpListener;
use std::time::Duration;

use anyhow::{Context as _, ensure};
use humantime::parse_duration;
use oarlock_core::network::origin::Origin;
use oarlock_core::object::names::Namespace;
use oarlock_core::webhook::endpoint::Endpoint;

use crate::cluster::Cluster;
use crate::webhook::Options;

const HEADING: &str = "Webhooks";

#[derive(clap::Args)]
#[allow(clippy::struct_field_names, clippy::doc_markdown)]
pub struct WebhookFlags {
    /// Where to serve the plugins' webhooks, with TLS. Without it, a plugin that has any is refused
    #[arg(long, value_name = "HOST:PORT", help_heading = HEADING)]
    webhook_address: Option<String>,
    /// The https://HOST:PORT at which the API server reaches that; port 0 stands for the one that it listens on
    /// [default: port 9443 of the Service oarlock-webhooks in the host's namespace]
    #[arg(long, value_name = "URL", value_parser = webhook_url, requires = "webhook_address", help_heading = HEADING)]
    webhook_url: Option<Origin>,
    /// How long a new certificate authority is valid. It is replaced after two thirds of that
    #[arg(long, value_name = "TIME", default_value = "365days", value_parser = parse_duration, help_heading = HEADING)]
    webhook_certificate_lifetime: Duration,
    /// How long a stopping host goes on answering after the last request
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = parse_duration, help_heading = HEADING)]
    webhook_drain: Duration,
}

pub fn webhook_url(text: &str) -> Result<Origin, String> {
    let origin = text.parse().ok().filter(Origin::is_secure);
    origin.ok_or_else(|| "write https://HOST or https://HOST:PORT, with no path".into())
}

impl WebhookFlags {
    /// The open port and how the API server reaches it. None if the host serves no webhooks.
    pub fn listen(&self, namespace: &Namespace) -> anyhow::Result<Option<(TcpListener, Endpoint)>> {
        let Some(address) = &self.webhook_address else { return Ok(None) };
        let lifetimes = Duration::from_secs(30)..=Duration::from_hours(10 * 366 * 24);
        ensure!(
            lifetimes.contains(&self.webhook_certificate_lifetime),
            "--webhook-certificate-lifetime must be from 30s to 10 years"
        );
        ensure!(self.webhook_drain <= Duration::from_mins(10), "--webhook-drain must be at most 10m");
        let listener = TcpListener::bind(address)
            .with_context(|| format!("can't listen on {address}; choose another --webhook-address"))?;
        listener.set_nonblocking(true)?;
        let port = listener.local_addr()?.port();
        let url = self.webhook_url.as_ref().map(|url| match url.to_string().strip_suffix(":0") {
            Some(start) => format!("{start}:{port}").parse(),
            None => Ok(url.clone()),
        });
        Ok(Some((listener, Endpoint::new(namespace, url.transpose().map_err(anyhow::Error::msg)?))))
    }

    pub fn options(
        &self,
        listener: TcpListener,
        cluster: Cluster,
        watch_timeout: Duration,
        replica_timeout: Duration,
    ) -> Options {
        let (certificate_lifetime, drain) = (self.webhook_certificate_lifetime, self.webhook_drain);
        Options { listener, cluster, watch_timeout, replica_timeout, certificate_lifetime, drain }
    }
}

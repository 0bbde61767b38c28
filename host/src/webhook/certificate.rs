//! The certificate that this replica serves, and when it changes to one of a newer authority.

use std::sync::Arc;

use oarlock_core::Moment;
use oarlock_core::webhook::endpoint::Endpoint;
use parking_lot::Mutex;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use super::authority::Authority;
use super::served::PROPAGATION;
use crate::base::clock;

/// Until it has a certificate, every handshake fails.
#[derive(Debug, Default)]
pub struct ServingCertificate(Mutex<Option<Arc<CertifiedKey>>>);

impl ResolvesServerCert for ServingCertificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.lock().clone()
    }
}

pub struct Rotation {
    serving: Arc<ServingCertificate>,
    server_name: String,
    /// The authority of the certificate that is served.
    pub current: Option<Authority>,
    /// The hash of a newer authority, and since when the API server has been told to trust it everywhere.
    published: Option<(String, Moment)>,
}

impl Rotation {
    pub fn new(serving: Arc<ServingCertificate>, endpoint: &Endpoint) -> Self {
        Self { serving, server_name: endpoint.server_name(), current: None, published: None }
    }

    /// Changes to `newest` once the API server trusts it, or if there is no valid certificate to lose.
    pub fn advance(&mut self, newest: &Authority, is_published: bool) -> anyhow::Result<()> {
        if self.current.as_ref() == Some(newest) {
            return Ok(());
        }
        let earlier = self.published.take().filter(|(hash, _)| *hash == newest.hash());
        self.published = is_published.then(|| earlier.unwrap_or_else(|| (newest.hash(), clock::now())));
        let is_trusted = self.published.as_ref().is_some_and(|(_, since)| clock::now() >= *since + PROPAGATION);
        if is_trusted || self.current.as_ref().is_none_or(Authority::has_expired) {
            *self.serving.0.lock() = Some(Arc::new(newest.issue(self.server_name.clone())?));
            if self.current.replace(newest.clone()).is_some() {
                tracing::info!("the webhooks now serve a certificate of the new authority");
            }
        }
        Ok(())
    }
}

//! The certificate authority that a host's replicas share, as their Secret holds it.

use std::time::{Duration, SystemTime};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use oarlock_core::webhook::replicas::short_hash;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::sign::CertifiedKey;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::base::tls;

const SECRET_KEY: &str = "authority.json";
/// A certificate is valid from this long before it is made, for an API server whose clock is behind.
const CLOCK_SKEW: Duration = Duration::from_hours(24);

/// Clusters store this. Its times are seconds since 1970.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Authority {
    /// As PEM.
    pub certificate: String,
    key: String,
    created: u64,
    pub expires: u64,
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

fn params(
    name: &str,
    server_names: Vec<String>,
    created: u64,
    expires: u64,
) -> Result<CertificateParams, rcgen::Error> {
    let mut params = CertificateParams::new(server_names)?;
    let time = |seconds| rcgen::date_time_ymd(1970, 1, 1) + Duration::from_secs(seconds);
    (params.not_before, params.not_after) = (time(created) - CLOCK_SKEW, time(expires));
    params.distinguished_name.push(DnType::CommonName, name);
    Ok(params)
}

fn authority_params(created: u64, expires: u64) -> Result<CertificateParams, rcgen::Error> {
    let mut params = params(&format!("oarlock webhooks {created}"), Vec::new(), created, expires)?;
    (params.is_ca, params.key_usages) =
        (IsCa::Ca(BasicConstraints::Constrained(0)), vec![KeyUsagePurpose::KeyCertSign]);
    Ok(params)
}

impl Authority {
    pub fn generate(lifetime: Duration) -> Result<Self, rcgen::Error> {
        let (key, created) = (KeyPair::generate()?, now());
        let expires = created + lifetime.as_secs();
        let certificate = authority_params(created, expires)?.self_signed(&key)?.pem();
        Ok(Self { certificate, key: key.serialize_pem(), created, expires })
    }

    /// None if the Secret holds no usable authority.
    pub fn read(secret: &Value) -> Option<Self> {
        let stored: Self =
            serde_json::from_slice(&BASE64_STANDARD.decode(secret["data"][SECRET_KEY].as_str()?).ok()?).ok()?;
        (KeyPair::from_pem(&stored.key).is_ok() && stored.created < stored.expires && stored.expires < u32::MAX.into())
            .then_some(stored)
    }

    /// The fields of the Secret that holds it.
    pub fn secret(&self) -> Value {
        json!({"data": {SECRET_KEY: BASE64_STANDARD.encode(json!(self).to_string())}})
    }

    pub fn hash(&self) -> String {
        short_hash(&self.certificate)
    }

    /// The last third of its life is left for the next one to be published.
    pub fn is_due(&self) -> bool {
        now() >= self.expires - (self.expires - self.created) / 3
    }

    pub fn has_expired(&self) -> bool {
        now() >= self.expires
    }

    /// A certificate for one replica, whose key never leaves that process.
    pub fn issue(&self, server_name: String) -> anyhow::Result<CertifiedKey> {
        let issuer = Issuer::new(authority_params(self.created, self.expires)?, KeyPair::from_pem(&self.key)?);
        let (key, mut params) =
            (KeyPair::generate()?, params("oarlock", vec![server_name], self.created, self.expires)?);
        (params.extended_key_usages, params.use_authority_key_identifier_extension) =
            (vec![ExtendedKeyUsagePurpose::ServerAuth], true);
        let chain = vec![params.signed_by(&key, &issuer)?.der().clone()];
        Ok(CertifiedKey::from_der(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into(), &tls::provider())?)
    }
}

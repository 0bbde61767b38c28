//! The options of the calls that reach beyond the API server's objects.

use serde::Deserialize;

/// The options of `send-http`.
#[derive(Debug, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct HttpOptions {
    /// For the whole exchange. The reconcile's own timeout ends it in any case.
    pub timeout_ms: Option<u64>,
    /// Trust only the authorities in this Secret, under `ca.crt` unless it names a key.
    pub authority: Option<SecretReference>,
    /// Show the certificate in this Secret, from its `tls.crt` and `tls.key`.
    pub client_certificate: Option<SecretReference>,
    /// The name that the server's certificate must have. Left out: the URL's host.
    pub server_name: Option<String>,
}

/// A Secret, which the module must be allowed to get.
#[derive(Debug, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct SecretReference {
    /// Left out: the key's namespace.
    pub namespace: Option<String>,
    pub name: String,
    /// Only for an authority.
    pub key: Option<String>,
}

/// The options of `exec`.
#[derive(Debug, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct ExecOptions {
    /// It may be left out for a pod that has only one.
    pub container: Option<String>,
    /// The reconcile's own timeout ends the call in any case.
    pub timeout_ms: Option<u64>,
}

/// The options of `log`.
#[derive(Debug, Default, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct LogOptions {
    /// It may be left out for a pod that has only one.
    pub container: Option<String>,
    /// The log of the container's last run.
    pub previous: bool,
    /// Only this many lines from the end.
    pub tail_lines: Option<u32>,
    /// Only the lines that are at most this old.
    pub since_seconds: Option<u32>,
    /// The reconcile's own timeout ends the call in any case.
    pub timeout_ms: Option<u64>,
}

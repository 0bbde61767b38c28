//! Headers and bodies, in the form in which they cross between the host and a module.

use bytes::Bytes;
use oarlock_core::call::exchange::{Headers, NetworkError};
use oarlock_core::call::payload::Blob;

pub fn plain_headers(headers: &http::HeaderMap) -> Headers {
    headers.iter().map(|(name, value)| (name.to_string(), Blob(value.as_bytes().into()))).collect()
}

/// Fails past `max` bytes. Each frame is copied, because keeping many tiny frames would keep all their buffers.
pub async fn read_body<B>(mut body: B, max: usize) -> Result<Vec<u8>, NetworkError>
where
    B: http_body_util::BodyExt<Data = Bytes, Error: std::error::Error> + Unpin,
{
    let mut bytes = Vec::new();
    while let Some(frame) = body.frame().await {
        bytes.extend_from_slice(&frame.map_err(|error| failed(&error))?.into_data().unwrap_or_default());
        if bytes.len() > max {
            return Err(NetworkError::TooLarge);
        }
    }
    Ok(bytes)
}

/// The innermost error, which is the one that says what happened to a connection.
pub fn root_cause(error: &dyn std::error::Error) -> &dyn std::error::Error {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error)
}

pub fn failed(error: &dyn std::error::Error) -> NetworkError {
    NetworkError::Failed(root_cause(error).to_string())
}

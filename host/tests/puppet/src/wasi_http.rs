//! Sends one request through `wasi:http`, as other clients than the SDK's do.

use wasip2::http::outgoing_handler;
use wasip2::http::types::{ErrorCode, Fields, IncomingResponse, Method, OutgoingBody, OutgoingRequest, Scheme};
use wasip2::io::streams::StreamError;

use oarlock_sdk::http::{Request, Response};

/// The most that one blocking write takes.
const CHUNK: usize = 4096;
const BROKEN: &str = "the host broke the exchange off";

pub fn send_http(request: &Request) -> Result<Response, String> {
    let outgoing = head(request).ok_or("the method, the URL or a header is not valid")?;
    let body = outgoing.body().map_err(|()| BROKEN)?;
    let pending = outgoing_handler::handle(outgoing, None).map_err(explain)?;
    // If the body is refused, the response says why.
    if let Ok(stream) = body.write() {
        _ = request.body.chunks(CHUNK).try_for_each(|chunk| stream.blocking_write_and_flush(chunk));
    }
    _ = OutgoingBody::finish(body, None);
    pending.subscribe().block();
    read(&pending.get().and_then(Result::ok).ok_or(BROKEN)?.map_err(explain)?)
}

fn head(request: &Request) -> Option<OutgoingRequest> {
    let (scheme, rest) = request.url.split('#').next()?.split_once("://")?;
    let (authority, path) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
    let headers: Vec<_> =
        request.headers.iter().map(|(name, value)| (name.clone(), value.clone().into_bytes())).collect();
    let outgoing = OutgoingRequest::new(Fields::from_list(&headers).ok()?);
    outgoing.set_method(&Method::Other(request.method.clone())).ok()?;
    let scheme = [("https", Scheme::Https), ("http", Scheme::Http)]
        .into_iter()
        .find(|(name, _)| scheme.eq_ignore_ascii_case(name))?;
    outgoing.set_scheme(Some(&scheme.1)).ok()?;
    outgoing.set_authority(Some(authority)).ok()?;
    outgoing.set_path_with_query(Some(&format!("/{}", path.strip_prefix('/').unwrap_or(path)))).ok()?;
    Some(outgoing)
}

fn read(incoming: &IncomingResponse) -> Result<Response, String> {
    let headers = incoming
        .headers()
        .entries()
        .into_iter()
        .map(|(name, value)| (name, String::from_utf8_lossy(&value).into_owned()));
    let mut response = Response::new(incoming.status(), []);
    response.headers = headers.collect();
    let body = incoming.consume().map_err(|()| BROKEN)?;
    let stream = body.stream().map_err(|()| BROKEN)?;
    loop {
        match stream.blocking_read(1 << 16) {
            Ok(bytes) => response.body.extend(bytes),
            Err(StreamError::Closed) => return Ok(response),
            Err(StreamError::LastOperationFailed(error)) => return Err(error.to_debug_string()),
        }
    }
}

fn explain(code: ErrorCode) -> String {
    match code {
        ErrorCode::HttpRequestDenied => "its origin is not in the manifest's spec.network".into(),
        ErrorCode::HttpRequestBodySize(_) => "the request is too large".into(),
        ErrorCode::HttpResponseBodySize(_) => "the response is too large".into(),
        ErrorCode::InternalError(Some(why)) => why,
        other => format!("{other:?}"),
    }
}

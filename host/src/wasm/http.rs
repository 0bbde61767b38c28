//! `wasi:http`, reduced to whole requests and responses.

use std::sync::Arc;

use http_body_util::{BodyExt as _, Full};
use oarlock_core::call::exchange::{Answer, Call, NetworkError};
use oarlock_core::call::payload::Blob;
use tokio::sync::Semaphore;
use wasmtime::component::{Linker, Resource};
use wasmtime_wasi_http::p2::bindings::http::types::{HostOutgoingRequest as _, Method, OutgoingRequest};
use wasmtime_wasi_http::{Error, RequestOptions, WasiBody, WasiHttpHooks, WasiHttpView as _};

use super::Imports;
use super::sandbox::{MAX_CALL, Sandbox};
use crate::base::http::{plain_headers, read_body};

/// Per instance. The host holds each request and response in memory.
const MAX_CONCURRENT_REQUESTS: usize = 4;

type Completion = Box<dyn Future<Output = Result<(), Error>> + Send>;

/// The library keeps a request's method and authority at any length, outside the guest's memory, so this bounds them.
pub fn link(linker: &mut Linker<Sandbox>) -> wasmtime::Result<()> {
    type Request = Resource<OutgoingRequest>;
    wasmtime_wasi_http::p2::add_only_http_to_linker_async(linker)?;
    let mut types = linker.allow_shadowing(true).instance("wasi:http/types@0.2.12")?;
    types.func_wrap("[method]outgoing-request.set-method", |mut store, (request, method): (Request, Method)| {
        let is_long = matches!(&method, Method::Other(name) if name.len() > 32);
        Ok((if is_long { Err(()) } else { store.data_mut().http().set_method(request, method)? },))
    })?;
    types.func_wrap(
        "[method]outgoing-request.set-authority",
        |mut store, (request, authority): (Request, Option<String>)| {
            let is_long = authority.as_ref().is_some_and(|authority| authority.len() > 300);
            Ok((if is_long { Err(()) } else { store.data_mut().http().set_authority(request, authority)? },))
        },
    )?;
    linker.allow_shadowing(false);
    Ok(())
}

pub struct Http {
    imports: Arc<dyn Imports>,
    permits: Arc<Semaphore>,
}

impl Http {
    pub fn new(imports: Arc<dyn Imports>) -> Self {
        Self { imports, permits: Arc::new(Semaphore::new(MAX_CONCURRENT_REQUESTS)) }
    }
}

impl WasiHttpHooks for Http {
    /// The future belongs to the instance, so the end of the reconcile cancels it.
    fn send_request(
        &mut self,
        request: http::Request<WasiBody>,
        options: Option<RequestOptions>,
        _: Completion,
    ) -> Box<dyn Future<Output = Result<(http::Response<WasiBody>, Completion), Error>> + Send> {
        let (imports, permits) = (self.imports.clone(), self.permits.clone());
        let timeout = options.and_then(|options| options.first_byte_timeout).unwrap_or(std::time::Duration::MAX);
        let exchange = async move {
            let _permit = permits.acquire().await;
            let (head, body) = request.into_parts();
            let body = read_body(body, MAX_CALL.as_usize()).await.map_err(|error| match error {
                NetworkError::TooLarge => Error::HttpRequestBodySize(None),
                _ => Error::HttpProtocolError,
            })?;
            let (method, url, headers) = (head.method.to_string(), head.uri.to_string(), plain_headers(&head.headers));
            let sent = tokio::time::timeout(
                timeout,
                imports.answer(Call::Http { method, url, headers, body: Blob(body), options: None }),
            );
            let response = match sent.await.map_err(|_| Error::HttpResponseTimeout)? {
                Answer::Response(response) => response,
                other => {
                    return Err(match other.network_failure() {
                        NetworkError::Denied(_) => Error::HttpRequestDenied,
                        NetworkError::TooLarge => Error::HttpResponseBodySize(None),
                        NetworkError::Failed(why) => Error::InternalError(Some(why)),
                    });
                }
            };
            let body = Full::from(response.body.0).map_err(|never| match never {}).boxed_unsync();
            let head = http::Response::builder().status(response.status);
            let head = response.headers.into_iter().fold(head, |head, (name, value)| head.header(name, value.0));
            let response = head.body(body).map_err(|_| Error::HttpProtocolError)?;
            Ok((response, Box::new(async { Ok(()) }) as Completion))
        };
        Box::new(tracing::Instrument::in_current_span(exchange))
    }

    fn p2_outgoing_body_chunk_size(&mut self) -> usize {
        16 << 10
    }
}

//! What a test puts in the place of web services and pods.

use std::collections::HashMap;
use std::future::ready;
use std::time::Duration;

use oarlock_core::call::exchange::{self, NetworkError};
use oarlock_core::call::payload::Blob;
use oarlock_core::network::origin::Origin;
use oarlock_core::network::tls::Tls;
use oarlock_core::object::Id;
use oarlock_core::object::error::{CallError, Reason};
use oarlock_core::reconcile::OutsideBackend;

use super::Cluster;
use super::backend::InMemory;
use crate::Output;
use crate::http::{Request, Response};
use crate::pod::pod_kind;

/// A command that the module runs.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Exec {
    /// As `NAMESPACE/NAME`.
    pub pod: String,
    pub command: Vec<String>,
    pub stdin: Vec<u8>,
}

#[derive(Default)]
#[allow(clippy::type_complexity)]
pub struct Outside {
    http: Option<Box<dyn FnMut(&Request) -> Response>>,
    http_failures: u32,
    exec: Option<Box<dyn FnMut(&Exec) -> Output>>,
    logs: HashMap<Id, String>,
}

impl Cluster {
    /// Answers the module's HTTP requests. Without this, they are denied. `answer` must not use this `Cluster`.
    pub fn on_http(&self, answer: impl FnMut(&Request) -> Response + 'static) {
        self.shared.borrow_mut().outside.http = Some(Box::new(answer));
    }

    /// Makes the next HTTP request get no response, as when a connection breaks. `on_http` does not see it.
    pub fn fail_next_http(&self) {
        self.shared.borrow_mut().outside.http_failures += 1;
    }

    /// Answers the module's commands in pods. Without this, they fail. `answer` must not use this `Cluster`.
    pub fn on_exec(&self, answer: impl FnMut(&Exec) -> Output + 'static) {
        self.shared.borrow_mut().outside.exec = Some(Box::new(answer));
    }

    /// Gives a pod a log, which the module gets whole whatever it asks for.
    pub fn set_pod_log(&self, pod: &str, log: &str) {
        let id = self.id(&pod_kind(), pod);
        self.shared.borrow_mut().outside.logs.insert(id, log.into());
    }
}

impl InMemory {
    fn exchange(&self, request: http::Request<Vec<u8>>) -> Result<exchange::Response, NetworkError> {
        let (head, body) = request.into_parts();
        let mut request = Request::new(head.method.as_str(), &head.uri.to_string()).body(body);
        let text = |value: &http::HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
        request.headers = head.headers.iter().map(|(name, value)| (name.to_string(), text(value))).collect();
        self.run.borrow_mut().requests.push(format!("{} {}", request.method, request.url));
        let outside = &mut self.shared.borrow_mut().outside;
        if let Some(left) = outside.http_failures.checked_sub(1) {
            outside.http_failures = left;
            return Err(NetworkError::Failed("the test broke the connection".into()));
        }
        let answer = outside.http.as_mut().ok_or_else(|| NetworkError::Denied("the test answers no HTTP".into()))?;
        let Response { status, headers, body } = answer(&request);
        let headers = headers.into_iter().map(|(name, value)| (name, Blob(value.into()))).collect();
        Ok(exchange::Response { status, headers, body: Blob(body) })
    }
}

impl OutsideBackend for InMemory {
    fn http(
        &self,
        _: &Origin,
        request: http::Request<Vec<u8>>,
        _: Tls,
        _: Duration,
    ) -> Result<impl Future<Output = Result<exchange::Response, NetworkError>> + Send, NetworkError> {
        Ok(ready(self.exchange(request)))
    }

    fn exec(
        &self,
        pod: &Id,
        _: String,
        (command, stdin): (&[String], Vec<u8>),
        _: Duration,
    ) -> impl Future<Output = Result<exchange::Output, CallError>> + Send {
        self.run.borrow_mut().requests.push(format!("exec {pod} {}", command.join(" ")));
        let exec = Exec { pod: pod.to_string(), command: command.into(), stdin };
        let output = self.shared.borrow_mut().outside.exec.as_mut().map(|answer| answer(&exec));
        let output = output.map(|it| exchange::Output {
            exit_code: it.exit_code,
            stdout: Blob(it.stdout),
            stderr: Blob(it.stderr),
        });
        ready(output.ok_or_else(|| Reason::Unavailable.error("the test answers no commands")))
    }

    fn pod_log(&self, pod: &Id, _: String, _: Duration) -> impl Future<Output = Result<Vec<u8>, CallError>> + Send {
        let log = self.shared.borrow().outside.logs.get(pod).cloned().map(String::into_bytes);
        ready(log.ok_or_else(|| Reason::NotFound.error(format!("the test has given the pod {pod} no log"))))
    }
}

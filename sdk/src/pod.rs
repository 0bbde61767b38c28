//! Commands in pods, and their logs.

use std::time::Duration;

use serde_json::{Map, Value, json};

use crate::context::Context;
use crate::error::{Error, Result};
use crate::host::{cluster, pods};
use crate::kind::Kind;

/// One pod, to run a command in or to read the log of. Set options, then make a call:
///
/// ```no_run
/// # use oarlock_sdk::prelude::*;
/// # fn reconcile(cx: &Context) -> Result<Outcome> {
/// let output = cx.pod("db-0").container("postgres").stdin("select 1").exec(["psql", "-At"])?.success()?;
/// let log = cx.pod("db-0").tail_lines(100).log()?;
/// # Ok(Outcome::Done) }
/// ```
///
/// They need [`Module::execs_in_pods`](crate::Module::execs_in_pods) and
/// [`Module::reads_pod_logs`](crate::Module::reads_pod_logs). Neither is watched, and each may return 8 MiB.
#[must_use]
pub struct PodStreams {
    target: cluster::Target,
    stdin: Vec<u8>,
    options: Map<String, Value>,
}

/// What a command has left.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Output {
    pub exit_code: i32,
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

impl<C> Context<C> {
    /// The pod of that name in the primary's namespace.
    pub fn pod(&self, name: &str) -> PodStreams {
        let target = cluster::Target { kind: pod_kind().to_host(), namespace: None, name: name.into() };
        PodStreams { target, stdin: Vec::new(), options: Map::new() }
    }
}

pub(crate) fn pod_kind() -> Kind {
    Kind::new("v1", "Pod")
}

impl PodStreams {
    fn with(mut self, option: &str, value: impl Into<Value>) -> Self {
        self.options.insert(option.into(), value.into());
        self
    }

    pub fn in_namespace(mut self, namespace: &str) -> Self {
        self.target.namespace = Some(namespace.into());
        self
    }

    /// It may be left out for a pod that has only one.
    pub fn container(self, name: &str) -> Self {
        self.with("container", name)
    }

    /// The host stops waiting after this long. A command may run on.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.with("timeoutMs", u64::try_from(timeout.as_millis()).unwrap_or(u64::MAX))
    }

    /// For a command. Pass a password this way, because the API server's audit log shows the command itself.
    pub fn stdin(self, input: impl Into<Vec<u8>>) -> Self {
        Self { stdin: input.into(), ..self }
    }

    /// For a log: only this many lines from its end.
    pub fn tail_lines(self, lines: u32) -> Self {
        self.with("tailLines", lines)
    }

    /// For a log: only the lines that are at most this old.
    pub fn since(self, age: Duration) -> Self {
        self.with("sinceSeconds", age.as_secs().max(1))
    }

    /// For a log: that of the container's last run.
    pub fn previous(self) -> Self {
        self.with("previous", true)
    }

    /// Runs a program with its arguments, and no shell. Any exit code is an output.
    pub fn exec(self, command: impl IntoIterator<Item = impl Into<String>>) -> Result<Output> {
        let command: Vec<String> = command.into_iter().map(Into::into).collect();
        let output = pods::exec(&self.target, &command, &self.stdin, &json!(self.options).to_string());
        let pods::Output { exit_code, stdout, stderr } = output.map_err(Error::from_host)?;
        Ok(Output { exit_code, stdout, stderr })
    }

    pub fn log(self) -> Result<String> {
        let log = pods::log(&self.target, &json!(self.options).to_string()).map_err(Error::from_host)?;
        Ok(String::from_utf8_lossy(&log).into_owned())
    }
}

impl Output {
    /// With nothing on standard error; for tests.
    pub fn new(exit_code: i32, stdout: impl Into<Vec<u8>>) -> Self {
        Self { exit_code, stdout: stdout.into(), stderr: Vec::new() }
    }

    /// Fails, to be retried, unless the exit code is 0. The error becomes an Event, so it holds none of the output.
    pub fn success(self) -> Result<Self> {
        if self.exit_code == 0 {
            Ok(self)
        } else {
            Err(Error::retry(format!("the command exited with {}", self.exit_code)))
        }
    }
}

//! The module's commands in pods, and its reads of their logs.

use super::Backend;
use super::context::{Context, Subject};
use super::permit::Authorizer;
use super::trace::{Action, StepResult};
use super::traffic::{MAX_RESPONSE, Traffic};
use crate::call::exchange::Output;
use crate::call::{ExecOptions, LogOptions, Target};
use crate::object::error::{CallError, Reason};
use crate::object::kind::encode;
use crate::plugin::grants::Verb;

/// The command is part of a URL.
const MAX_COMMAND: usize = 16 << 10;

pub(super) struct Pods<'a, B> {
    pub cx: &'a Context<B>,
    pub auth: Authorizer<'a, B>,
    pub traffic: &'a Traffic,
}

impl<'a, B: Backend> Pods<'a, B> {
    pub async fn exec(
        &self,
        target: &Target,
        command: &[String],
        stdin: Vec<u8>,
        options: &ExecOptions,
    ) -> Result<Output, CallError> {
        let pod = self.pod(target, Verb::Create, "exec")?;
        if command.is_empty() || command.iter().map(|word| word.len() + 1).sum::<usize>() > MAX_COMMAND {
            return Err(
                Reason::Invalid.error(format!("a command must have 1 to {MAX_COMMAND} bytes; pass more as its input"))
            );
        }
        let streams = ["stdout", "stderr"].into_iter().chain((!stdin.is_empty()).then_some("stdin"));
        let parameters = (streams.map(|stream| (stream, "true".to_owned())))
            .chain(options.container.clone().map(|name| ("container", name)))
            .chain(command.iter().map(|word| ("command", word.clone())));
        let (path, time_left) =
            (path(&pod, "exec", parameters), self.traffic.time_left(self.cx.backend.now(), options.timeout_ms));
        let output = self.cx.backend.exec(&pod.id, path, (command, stdin), time_left).await?;
        self.cx.note(pod.step(Action::Create, "exec", StepResult::Sent));
        self.count(output.stdout.0.len() + output.stderr.0.len())?;
        Ok(output)
    }

    pub async fn log(&self, target: &Target, options: &LogOptions) -> Result<Vec<u8>, CallError> {
        let pod = self.pod(target, Verb::Get, "log")?;
        let parameters = [
            ("container", options.container.clone()),
            ("previous", options.previous.then(|| "true".into())),
            ("tailLines", options.tail_lines.map(|lines| lines.to_string())),
            ("sinceSeconds", options.since_seconds.map(|seconds| seconds.to_string())),
        ];
        let path = path(&pod, "log", parameters.into_iter().filter_map(|(name, value)| Some((name, value?))));
        let time_left = self.traffic.time_left(self.cx.backend.now(), options.timeout_ms);
        let log = self.cx.backend.pod_log(&pod.id, path, time_left).await?;
        self.cx.note(pod.step(Action::Get, "log", StepResult::Found(1)));
        self.count(log.len())?;
        Ok(log)
    }

    /// A command in the host's own pod could read its token, and so use the rights of every plugin.
    fn pod(&self, target: &Target, verb: Verb, subresource: &str) -> Result<Subject<'a>, CallError> {
        let pod = self.auth.stream(target, verb, subresource)?;
        if self.cx.backend.access().is_host_namespace(&pod.id.namespace) {
            return Err(
                Reason::Forbidden.error(format!("no plugin may use pods/{subresource} in the host's own namespace"))
            );
        }
        self.cx.backend.admit(pod.kind(), verb)?;
        self.traffic.add_exchange().map_err(|why| Reason::Invalid.error(why))?;
        Ok(pod)
    }

    fn count(&self, bytes: usize) -> Result<(), CallError> {
        if self.traffic.add_received(bytes) && bytes <= MAX_RESPONSE.as_usize() {
            return Ok(());
        }
        Err(Reason::Invalid.error(format!(
            "the output is over {MAX_RESPONSE}, or all outputs and responses together are over limits.memory; ask for less"
        )))
    }
}

fn path<'a>(pod: &Subject, subresource: &str, parameters: impl Iterator<Item = (&'a str, String)>) -> String {
    let query: Vec<String> = parameters.map(|(name, value)| format!("{name}={}", encode(&value))).collect();
    format!("{}?{}", pod.resource.object_path(&pod.id, subresource), query.join("&"))
}

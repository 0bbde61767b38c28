//! The streams of a pod: a command in it, and its log. Each is sent once, and cut off when it has more than `max` bytes.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use futures::{SinkExt as _, Stream, StreamExt as _};
use http::header::{CONNECTION, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_PROTOCOL, SEC_WEBSOCKET_VERSION, UPGRADE};
use http_body_util::BodyExt as _;
use hyper_util::rt::TokioIo;
use oarlock_core::call::exchange::Output;
use oarlock_core::object::error::{CallError, Reason};
use oarlock_core::write::Request;
use serde_json::Value;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::{Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message};

use super::login::Transport;
use super::{Cluster, unreachable};

/// The first in which a client can end the input. The first byte of each message is its channel.
const PROTOCOL: &str = "v5.channel.k8s.io";
const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const STATUS: u8 = 3;
const CLOSE: u8 = 255;
const MAX_CHUNK: usize = 32 << 10;

impl Cluster {
    pub async fn exec(&self, path: String, stdin: Vec<u8>, max: usize) -> Result<Output, CallError> {
        let head = (http::Request::get(path).header(CONNECTION, "Upgrade").header(UPGRADE, "websocket"))
            .header(SEC_WEBSOCKET_VERSION, "13")
            .header(SEC_WEBSOCKET_KEY, BASE64_STANDARD.encode(fastrand::u128(..).to_le_bytes()))
            .header(SEC_WEBSOCKET_PROTOCOL, PROTOCOL);
        let upgraded = hyper::upgrade::on(self.open_with(head, String::new()).await?)
            .await
            .map_err(|error| unreachable(&error))?;
        let limits = WebSocketConfig::default().max_message_size(Some(max)).max_frame_size(Some(max));
        let (mut sink, messages) =
            WebSocketStream::from_raw_socket(TokioIo::new(upgraded), Role::Client, Some(limits)).await.split();
        let input = stdin.chunks(MAX_CHUNK).map(|chunk| [&[STDIN], chunk].concat());
        let input: Vec<_> = input.chain((!stdin.is_empty()).then(|| vec![CLOSE, STDIN])).collect();
        // A command may end without reading its input, or write before it has read all of it.
        let write = async {
            _ = sink.send_all(&mut futures::stream::iter(input).map(|bytes| Ok(Message::binary(bytes)))).await;
            std::future::pending().await
        };
        tokio::select! {
            output = read_output(messages, max) => output,
            never = write => never,
        }
    }

    pub async fn pod_log(&self, path: String, max: usize) -> Result<Vec<u8>, CallError> {
        let (mut body, mut log) =
            (self.open(Request::get(path), "*/*", Transport::Exclusive).await?.into_body(), Vec::new());
        while log.len() <= max
            && let Some(frame) = body.frame().await
        {
            log.extend_from_slice(&frame.map_err(|error| unreachable(&*error))?.into_data().unwrap_or_default());
        }
        Ok(log)
    }
}

async fn read_output(
    mut messages: impl Stream<Item = Result<Message, Error>> + Unpin,
    max: usize,
) -> Result<Output, CallError> {
    let (mut output, mut status) = (Output::default(), Vec::new());
    while let Some(Ok(message)) = messages.next().await {
        let Message::Binary(bytes) = message else { continue };
        match bytes.split_first() {
            Some((&STDOUT, rest)) => output.stdout.0.extend(rest),
            Some((&STDERR, rest)) => output.stderr.0.extend(rest),
            Some((&STATUS, rest)) if status.len() < max => status.extend(rest),
            _ => {}
        }
        if output.stdout.0.len() + output.stderr.0.len() > max {
            return Ok(output);
        }
    }
    let status: Value = serde_json::from_slice(&status)
        .map_err(|_| Reason::Unavailable.error("the connection ended before the command did, so it may have run"))?;
    let mut causes = status["details"]["causes"].as_array().into_iter().flatten();
    let exit_code =
        causes.find(|cause| cause["reason"] == "ExitCode").and_then(|it| it["message"].as_str()?.parse().ok());
    match exit_code.or((status["status"] == "Success").then_some(0)) {
        Some(exit_code) => Ok(Output { exit_code, ..output }),
        None => Err(Reason::Other.error(status["message"].as_str().unwrap_or("the command could not be run"))),
    }
}

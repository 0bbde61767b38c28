//! The two streams of a TCP connection, as calls to the host.

use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt as _;
use oarlock_core::call::exchange::{Answer, Call};
use oarlock_core::call::payload::Blob;
use tracing::Instrument as _;
use wasmtime_wasi::p2::{InputStream, OutputStream, Pollable, StreamError, StreamResult};
use wasmtime_wasi::runtime::{AbortOnDropJoinHandle, spawn};

use super::Imports;

const MAX_WRITE: usize = 64 << 10;

/// A call that goes on while the module does something else. It ends with the instance.
#[derive(Default)]
pub enum Pending {
    #[default]
    Idle,
    Running(AbortOnDropJoinHandle<Answer>),
    Done(Answer),
}

impl Pending {
    /// The call begins before this returns, so calls keep their order.
    pub fn start(imports: &Arc<dyn Imports>, call: Call) -> Self {
        let imports = imports.clone();
        let mut answer = Box::pin(async move { imports.answer(call).await }.in_current_span());
        (&mut answer).now_or_never().map_or_else(|| Self::Running(spawn(answer)), Self::Done)
    }

    pub fn is_idle(&self) -> bool {
        matches!(self, Self::Idle)
    }

    pub async fn wait(&mut self) {
        if let Self::Running(task) = self {
            *self = Self::Done(task.await);
        }
    }

    /// The answer, if it has come.
    pub fn take(&mut self) -> Option<Answer> {
        self.wait().now_or_never()?;
        if let Self::Done(answer) = std::mem::take(self) { Some(answer) } else { None }
    }
}

/// One direction of a connection.
struct Half {
    imports: Arc<dyn Imports>,
    connection: u32,
    pending: Pending,
    is_closed: bool,
}

impl Half {
    fn fail(&mut self, answer: Answer) -> StreamError {
        self.is_closed = true;
        StreamError::LastOperationFailed(answer.network_failure().into())
    }
}

pub fn streams(imports: &Arc<dyn Imports>, connection: u32) -> (Box<dyn InputStream>, Box<dyn OutputStream>) {
    let half = || Half { imports: imports.clone(), connection, pending: Pending::Idle, is_closed: false };
    (Box::new(Receiver { half: half(), unread: Bytes::new() }), Box::new(Sender(half())))
}

struct Receiver {
    half: Half,
    unread: Bytes,
}

impl Receiver {
    /// Nothing is received until the module asks, so the host holds one chunk at most.
    fn ask(&mut self) {
        let Half { imports, connection, pending, is_closed } = &mut self.half;
        if self.unread.is_empty() && pending.is_idle() && !*is_closed {
            *pending = Pending::start(imports, Call::Receive { connection: *connection });
        }
    }
}

#[async_trait::async_trait]
impl Pollable for Receiver {
    async fn ready(&mut self) {
        self.ask();
        self.half.pending.wait().await;
    }
}

impl InputStream for Receiver {
    fn read(&mut self, size: usize) -> StreamResult<Bytes> {
        self.ask();
        match self.half.pending.take() {
            Some(Answer::Bytes(Blob(bytes))) => (self.half.is_closed, self.unread) = (bytes.is_empty(), bytes.into()),
            Some(failure) => return Err(self.half.fail(failure)),
            None => {}
        }
        if self.half.is_closed {
            Err(StreamError::Closed)
        } else {
            Ok(self.unread.split_to(size.min(self.unread.len())))
        }
    }
}

struct Sender(Half);

#[async_trait::async_trait]
impl Pollable for Sender {
    async fn ready(&mut self) {
        self.0.pending.wait().await;
    }
}

#[async_trait::async_trait]
impl OutputStream for Sender {
    fn check_write(&mut self) -> StreamResult<usize> {
        match self.0.pending.take() {
            Some(Answer::Nothing) | None if self.0.is_closed => Err(StreamError::Closed),
            Some(Answer::Nothing) | None => Ok(if self.0.pending.is_idle() { MAX_WRITE } else { 0 }),
            Some(failure) => Err(self.0.fail(failure)),
        }
    }

    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        if bytes.len() > self.check_write()? {
            return Err(StreamError::trap("the module wrote more than check-write allowed"));
        }
        if !bytes.is_empty() {
            let call = Call::Send { connection: self.0.connection, bytes: Blob(bytes.into()) };
            self.0.pending = Pending::start(&self.0.imports, call);
        }
        Ok(())
    }

    /// Nothing is buffered, and the stream is not ready before its last write has been sent.
    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    /// What a module has written goes out even if it closes the socket at once.
    async fn cancel(&mut self) {
        self.ready().await;
    }
}

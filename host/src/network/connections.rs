//! The open TCP connections of one reconcile. Dropping them closes them.

use std::collections::HashMap;
use std::sync::Arc;

use oarlock_core::call::exchange::NetworkError;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt as _, AsyncWriteExt as _};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::base::http::failed;

/// Of all of a unit's reconciles together.
pub const MAX_UNIT_CONNECTIONS: usize = 512;
const MAX_CHUNK: usize = 64 << 10;

type Shared<T> = Arc<tokio::sync::Mutex<T>>;

#[derive(Default)]
pub struct Connections(Mutex<HashMap<u32, Connection>>);

struct Connection {
    reader: Shared<OwnedReadHalf>,
    /// The peer sees the end of the stream once this and the last send are gone.
    writer: Option<Shared<OwnedWriteHalf>>,
    /// Ends a receive that is under way, which would keep the socket open.
    closed: DropGuard,
    permit: Arc<OwnedSemaphorePermit>,
}

impl Connections {
    pub fn add(&self, connection: u32, stream: TcpStream, permit: OwnedSemaphorePermit) {
        let (reader, writer) = stream.into_split();
        let (reader, writer) = (Arc::new(reader.into()), Some(Arc::new(writer.into())));
        self.0.lock().insert(
            connection,
            Connection { reader, writer, closed: CancellationToken::new().drop_guard(), permit: permit.into() },
        );
    }

    /// The bytes go out even if the connection is closed before the future runs.
    pub fn send(&self, connection: u32, bytes: Vec<u8>) -> impl Future<Output = Result<(), NetworkError>> + use<> {
        let found = self.0.lock().get(&connection).and_then(|it| Some((it.writer.clone()?, it.permit.clone())));
        async move {
            let (writer, _permit) = found.ok_or_else(NetworkError::closed)?;
            writer.lock().await.write_all(&bytes).await.map_err(|error| failed(&error))
        }
    }

    pub async fn receive(&self, connection: u32) -> Result<Vec<u8>, NetworkError> {
        let found = self.0.lock().get(&connection).map(|it| (it.reader.clone(), it.closed.token().clone()));
        let mut bytes = Vec::with_capacity(MAX_CHUNK);
        if let Some((reader, closed)) = found {
            let read = closed.run_until_cancelled(async { reader.lock().await.read_buf(&mut bytes).await }).await;
            read.transpose().map_err(|error| failed(&error))?;
        }
        Ok(bytes)
    }

    pub fn close(&self, connection: u32, only_sending: bool) {
        let mut all = self.0.lock();
        if only_sending {
            all.get_mut(&connection).map(|it| it.writer.take());
        } else {
            all.remove(&connection);
        }
    }
}

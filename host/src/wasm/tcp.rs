//! The interface `tcp`.

use std::collections::HashMap;
use std::time::Duration;

use oarlock_core::call::exchange::{Answer, Call};
use oarlock_core::call::payload::Blob;
use oarlock_core::object::error::{CallError, Reason};
use tokio::time::timeout;

use super::bindings::oarlock::reconcile::{cluster, tcp};
use super::sandbox::Sandbox;
use super::socket_streams::Pending;

/// What is under way on each open connection.
pub type Transfers = HashMap<u32, Transfer>;

#[derive(Default)]
pub struct Transfer {
    sending: Pending,
    receiving: Pending,
}

type Reply<T> = Result<T, cluster::Error>;

fn failure(answer: Answer) -> cluster::Error {
    CallError::from(answer.network_failure()).into()
}

fn open(transfers: &mut Transfers, connection: u32) -> Reply<&mut Transfer> {
    Ok(transfers.get_mut(&connection).ok_or_else(|| Reason::Invalid.error("the connection is closed"))?)
}

async fn finish(pending: &mut Pending, millis: u32) -> Option<Answer> {
    _ = timeout(Duration::from_millis(millis.into()), pending.wait()).await;
    pending.take()
}

impl tcp::Host for Sandbox {
    async fn resolve(&mut self, name: String) -> Reply<Vec<String>> {
        match self.imports.answer(Call::Resolve { name }).await {
            Answer::Addresses(found) => Ok(found.iter().map(ToString::to_string).collect()),
            other => Err(failure(other)),
        }
    }

    async fn connect(&mut self, address: String, millis: u32) -> Reply<u32> {
        let address = address.parse().map_err(|_| Reason::Invalid.error("an address needs an IP and a port"))?;
        match timeout(Duration::from_millis(millis.into()), self.imports.answer(Call::Connect { address })).await {
            Ok(Answer::Connected(connection)) => {
                self.transfers.insert(connection, Transfer::default());
                Ok(connection)
            }
            Ok(other) => Err(failure(other)),
            Err(_) => Err(Reason::Unavailable.error("the connection timed out").into()),
        }
    }

    async fn send(&mut self, connection: u32, bytes: Vec<u8>, millis: u32) -> Reply<bool> {
        let sending = &mut open(&mut self.transfers, connection)?.sending;
        if let Some(answer) = finish(sending, millis).await.filter(|answer| *answer != Answer::Nothing) {
            return Err(failure(answer));
        }
        let is_idle = sending.is_idle();
        if is_idle && !bytes.is_empty() {
            *sending = Pending::start(&self.imports, Call::Send { connection, bytes: Blob(bytes) });
        }
        Ok(is_idle)
    }

    async fn receive(&mut self, connection: u32, millis: u32) -> Reply<Option<Vec<u8>>> {
        let receiving = &mut open(&mut self.transfers, connection)?.receiving;
        if receiving.is_idle() {
            *receiving = Pending::start(&self.imports, Call::Receive { connection });
        }
        Ok(finish(receiving, millis).await.map(Answer::bytes).transpose()?)
    }

    async fn close(&mut self, connection: u32, only_sending: bool) {
        if !only_sending {
            self.transfers.remove(&connection);
        }
        self.imports.answer(Call::Close { connection, only_sending }).await;
    }
}

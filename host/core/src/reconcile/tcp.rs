//! The module's TCP connections, and their limits.

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};

use super::Backend;
use super::context::Context;
use super::report::Reporter;
use super::trace::{Action, Step, StepResult};
use super::traffic::Traffic;
use crate::base::guarded::Guarded;
use crate::base::size::Size;
use crate::call::exchange::{Level, NetworkError};
use crate::object::Id;
use crate::object::error::Reason;
use crate::object::kind::Kind;

const MAX_OPEN: usize = 32;
/// Sent and received together, on all connections of a reconcile.
const MAX_BYTES: Size = Size::mebibytes(256);
const MAX_NAME: usize = 254;

#[derive(Default)]
pub(super) struct Connections(Guarded<State>);

#[derive(Default)]
struct State {
    open: HashSet<u32>,
    last: u32,
    bytes: usize,
}

/// A connection that counts as open unless the attempt fails, or the module gives it up.
struct Attempt<'a>(&'a Connections, Option<u32>);

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        self.1.map(|connection| self.0.0.lock().open.remove(&connection));
    }
}

pub(super) struct Tcp<'a, B> {
    pub cx: &'a Context<B>,
    pub traffic: &'a Traffic,
    pub connections: &'a Connections,
}

impl<B: Backend> Tcp<'_, B> {
    pub fn resolve(&self, name: &str) -> Result<Vec<IpAddr>, NetworkError> {
        if let Ok(address) = name.trim_matches(['[', ']']).parse() {
            return Ok(vec![address]);
        }
        let peers = if name.len() <= MAX_NAME { self.cx.backend.peers(name, None) } else { Vec::new() };
        if peers.is_empty() {
            return Err(
                self.refuse(name, format!("{name} is not the name of a pod or Service that spec.network grants"))
            );
        }
        Ok(peers.iter().map(|peer| peer.address).collect())
    }

    pub async fn connect(&self, address: SocketAddr) -> Result<u32, NetworkError> {
        let (backend, part) = (&self.cx.backend, address.to_string());
        let Some(peer) = backend.peers(&address.ip().to_string(), Some(address.port())).pop() else {
            return Err(
                self.refuse(&part, format!("{address} is not a port of a pod or Service that spec.network grants"))
            );
        };
        self.traffic.add_exchange().map_err(|why| self.refuse(&part, why))?;
        let connection = self.reserve().map_err(|why| self.refuse(&part, why))?;
        let mut attempt = Attempt(self.connections, Some(connection));
        let connected = backend.connect(connection, (peer.address, address.port()).into()).await;
        let result = connected.as_ref().map_or(StepResult::Failed(Reason::Unavailable), |()| StepResult::Sent);
        self.cx.note(Step::new(Action::Tcp, &peer.kind.kind(), &peer.object.id, &part, result));
        if let Err(NetworkError::Denied(why)) = &connected {
            Reporter(self.cx).log_line(Level::Warn, why);
        }
        connected?;
        attempt.1 = None;
        Ok(connection)
    }

    pub async fn send(&self, connection: u32, bytes: Vec<u8>) -> Result<(), NetworkError> {
        self.count(bytes.len())?;
        self.cx.backend.send_bytes(connection, bytes).await
    }

    pub async fn receive(&self, connection: u32) -> Result<Vec<u8>, NetworkError> {
        let bytes = self.cx.backend.receive_bytes(connection).await?;
        self.count(bytes.len())?;
        Ok(bytes)
    }

    pub fn close(&self, connection: u32, only_sending: bool) {
        if !only_sending {
            self.connections.0.lock().open.remove(&connection);
        }
        self.cx.backend.close(connection, only_sending);
    }

    fn reserve(&self) -> Result<u32, String> {
        let state = &mut *self.connections.0.lock();
        if state.open.len() >= MAX_OPEN {
            return Err(format!("one reconcile may have at most {MAX_OPEN} connections open"));
        }
        state.last += 1;
        state.open.insert(state.last);
        Ok(state.last)
    }

    fn count(&self, bytes: usize) -> Result<(), NetworkError> {
        let total = {
            let mut state = self.connections.0.lock();
            state.bytes += bytes;
            state.bytes
        };
        if total > MAX_BYTES.as_usize() {
            return Err(self.refuse("", format!("one reconcile may send and receive at most {MAX_BYTES} over TCP")));
        }
        Ok(())
    }

    /// A socket can only tell the module "denied", so the log says why.
    fn refuse(&self, part: &str, why: String) -> NetworkError {
        let refused = StepResult::Failed(Reason::Forbidden);
        self.cx.note(Step::new(Action::Tcp, &Kind::new("", ""), &Id::default(), part, refused));
        Reporter(self.cx).log_line(Level::Warn, &why);
        NetworkError::Denied(why)
    }
}

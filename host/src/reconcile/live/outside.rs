//! A leader's HTTP, TCP, commands and logs. All that is sent passes the write gate.

use std::net::SocketAddr;
use std::time::Duration;

use oarlock_core::call::exchange::{NetworkError, Output, Response};
use oarlock_core::network::origin::Origin;
use oarlock_core::network::tls::Tls;
use oarlock_core::object::Id;
use oarlock_core::object::error::{CallError, Reason};
use oarlock_core::plugin::peers::Peer;
use oarlock_core::reconcile::{MAX_RESPONSE, OutsideBackend};
use tokio::time::error::Elapsed;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::backend::LiveBackend;
use crate::network::{self, MAX_UNIT_CONNECTIONS};
use crate::reconcile::job::Job;

const TOO_SLOW: &str = "no answer in time";

fn too_slow(_: Elapsed) -> NetworkError {
    NetworkError::Failed(TOO_SLOW.into())
}

fn stopped(error: CallError) -> NetworkError {
    NetworkError::Failed(error.message)
}

impl LiveBackend {
    /// The gate would let `work` run on when nobody waits for it, and so past the end of the reconcile or the term.
    async fn while_awaited<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Result<T, CallError> {
        let abandoned = CancellationToken::new();
        let _guard = abandoned.clone().drop_guard();
        let done = self.gate.pass(abandoned.run_until_cancelled_owned(work), Option::is_none).await?;
        done.ok_or_else(|| NetworkError::closed().into())
    }

    async fn stream<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T, CallError>> + Send + 'static,
        time_left: Duration,
    ) -> Result<T, CallError> {
        let reply =
            timeout(time_left, self.while_awaited(work)).await.map_err(|_| Reason::Unavailable.error(TOO_SLOW))??;
        if reply.as_ref().is_err_and(|error| error.code == 403) {
            self.job.unit.may_lack_rights.notify_one();
        }
        reply
    }
}

impl OutsideBackend for LiveBackend {
    fn http(
        &self,
        origin: &Origin,
        request: http::Request<Vec<u8>>,
        tls: Tls,
        time_left: Duration,
    ) -> Result<impl Future<Output = Result<Response, NetworkError>> + Send, NetworkError> {
        let (Job { services, unit, .. }, route) = (&self.job, self.job.route(origin)?);
        let deadline = Instant::now() + time_left;
        let send = async move {
            let sender =
                unit.outbound.client(&route, &tls, &services.cluster, &services.namespace, &services.place).await?;
            let exchange = async move { timeout_at(deadline, sender.send(request.map(Into::into))).await };
            self.gate.pass(exchange, |reply| !matches!(reply, Ok(Ok(_)))).await.map_err(stopped)
        };
        Ok(async move { timeout_at(deadline, send).await.map_err(too_slow)??.map_err(too_slow)? })
    }

    fn peers(&self, host: &str, port: Option<u16>) -> Vec<Peer<'_>> {
        self.job.peers(host, port)
    }

    async fn connect(&self, connection: u32, address: SocketAddr) -> Result<(), NetworkError> {
        let permit = self.job.unit.connections.clone().try_acquire_owned().map_err(|_| {
            NetworkError::Denied(format!("a unit may have at most {MAX_UNIT_CONNECTIONS} connections open"))
        })?;
        let place = self.job.services.place.clone();
        let stream =
            self.while_awaited(async move { network::connect(address, &place).await }).await.map_err(stopped)??;
        self.connections.add(connection, stream, permit);
        Ok(())
    }

    async fn send_bytes(&self, connection: u32, bytes: Vec<u8>) -> Result<(), NetworkError> {
        self.while_awaited(self.connections.send(connection, bytes)).await.map_err(stopped)?
    }

    async fn receive_bytes(&self, connection: u32) -> Result<Vec<u8>, NetworkError> {
        self.connections.receive(connection).await
    }

    fn close(&self, connection: u32, only_sending: bool) {
        self.connections.close(connection, only_sending);
    }

    async fn exec(
        &self,
        _: &Id,
        path: String,
        (_, stdin): (&[String], Vec<u8>),
        time_left: Duration,
    ) -> Result<Output, CallError> {
        let cluster = self.job.services.cluster.clone();
        self.stream(async move { cluster.exec(path, stdin, MAX_RESPONSE.as_usize()).await }, time_left).await
    }

    async fn pod_log(&self, _: &Id, path: String, time_left: Duration) -> Result<Vec<u8>, CallError> {
        let cluster = self.job.services.cluster.clone();
        self.stream(async move { cluster.pod_log(path, MAX_RESPONSE.as_usize()).await }, time_left).await
    }
}

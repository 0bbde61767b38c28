//! Plays kube-proxy and the kubelet's readiness probes for one Service, whose cluster IP is on loopback.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use super::Host;

const PROBE_INTERVAL: Duration = Duration::from_millis(100);
/// A pod stays among the endpoints for this long after it has stopped being ready.
const ENDPOINT_LAG: Duration = Duration::from_secs(1);

/// Sends each new connection to a ready pod, and leaves it there. With no ready pod, it closes the connection.
pub struct KubeProxy {
    pub address: String,
    endpoints: Arc<Mutex<Vec<String>>>,
    tasks: Mutex<Vec<AbortOnDropHandle<()>>>,
}

impl KubeProxy {
    pub fn start(address: &str) -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_reuseaddr(true).unwrap();
        socket.bind(address.parse().unwrap()).unwrap();
        let (listener, endpoints) = (socket.listen(1024).unwrap(), Arc::<Mutex<Vec<String>>>::default());
        let address = listener.local_addr().unwrap().to_string();
        let accepting = AbortOnDropHandle::new(tokio::spawn(accept(listener, endpoints.clone())));
        Self { address, endpoints, tasks: Mutex::new(vec![accepting]) }
    }

    pub fn add(&self, pod: &Host) {
        let (admin, target, endpoints) = (pod.admin.clone(), pod.webhook_address(), self.endpoints.clone());
        let probe = async move {
            loop {
                let url = format!("http://{admin}/readyz");
                let ask = move || ureq::Agent::config_builder().proxy(None).build().new_agent().get(url).call().is_ok();
                let (is_ready, was_ready) =
                    (tokio::task::spawn_blocking(ask).await.unwrap(), endpoints.lock().contains(&target));
                if is_ready && !was_ready {
                    endpoints.lock().push(target.clone());
                } else if was_ready && !is_ready {
                    tokio::time::sleep(ENDPOINT_LAG).await;
                    endpoints.lock().retain(|other| *other != target);
                }
                tokio::time::sleep(PROBE_INTERVAL).await;
            }
        };
        self.tasks.lock().push(AbortOnDropHandle::new(tokio::spawn(probe)));
    }

    pub fn ready_pods(&self) -> usize {
        self.endpoints.lock().len()
    }
}

async fn accept(listener: TcpListener, endpoints: Arc<Mutex<Vec<String>>>) {
    for turn in 0.. {
        let (mut client, _) = listener.accept().await.unwrap();
        let ready = endpoints.lock().clone();
        let Some(target) = ready.get(turn % ready.len().max(1)).cloned() else { continue };
        tokio::spawn(async move {
            if let Ok(mut pod) = TcpStream::connect(target).await {
                _ = (client.set_nodelay(true), pod.set_nodelay(true));
                _ = tokio::io::copy_bidirectional(&mut client, &mut pod).await;
            }
        });
    }
}

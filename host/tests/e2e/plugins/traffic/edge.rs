//! A host that runs `ingress-to-gateway`, and Traefik, on a control plane of their own.

use super::*;

const PLUGIN_NAME: &str = "ingress-to-gateway";

/// Dereferences to its Traefik.
pub struct Edge {
    pub host: Host,
    pub traefik: Traefik,
    pub world: World,
}

impl std::ops::Deref for Edge {
    type Target = Traefik;

    fn deref(&self) -> &Traefik {
        &self.traefik
    }
}

impl std::ops::DerefMut for Edge {
    fn deref_mut(&mut self) -> &mut Traefik {
        &mut self.traefik
    }
}

impl Edge {
    pub async fn start() -> Option<Self> {
        Self::with_config(json!({})).await
    }

    /// `extra` is a merge patch for the config of the class `nginx`.
    pub async fn with_config(extra: Value) -> Option<Self> {
        let world = World::with_crds(&Traefik::crds()?).await;
        let traefik = Traefik::run(&world, &[HTTP, HTTPS, INNER_HTTP]).await;
        crate::plugins::create_usual_namespace(&world).await;
        world.deployed(PLUGIN_NAME, spec(&extra));
        Some(Self { host: world.host().await, traefik, world })
    }

    /// Replaces the earlier `extra`, and waits until the host has loaded this one, which must differ.
    pub async fn configure(&self, extra: Value) {
        let loads = self.host.said("loaded").len();
        self.world.deployed(PLUGIN_NAME, spec(&extra));
        eventually!(self.host.said("loaded").len() > loads);
    }

    /// Serves only the test's namespace. The grant that names the host's namespace names this host's.
    pub async fn confine(&self) {
        let text =
            spec(&json!({})).to_string().replace(crate::plugins::DEFAULT_NAMESPACE, &self.world.system().namespace);
        let (mut spec, loads): (Value, _) = (text.parse().unwrap(), self.host.said("loaded").len());
        spec["namespaces"] = json!([self.world.namespace]);
        self.world.deployed(PLUGIN_NAME, spec);
        eventually!(self.host.said("loaded").len() > loads);
    }

    /// Waits until the host is idle, Traefik serves all that it wrote, and it has written nothing in answer.
    pub async fn settle(&self) {
        let is_idle =
            async || self.host.metric("queue_depth", "").await + self.host.metric("reconciles_running", "").await == 0;
        eventually!({
            eventually!(is_idle().await);
            let writes = self.world.writes().len();
            self.sync().await;
            is_idle().await && self.world.writes().len() == writes
        });
    }
}

fn spec(extra: &Value) -> Value {
    let mut nginx = json!({"gateway": {"httpPort": HTTP, "httpsPort": HTTPS}});
    json_patch::merge(&mut nginx, extra);
    let classes = json!([
        {"name": "nginx", "default": true, "config": nginx},
        {"name": "inner", "config": {"gateway": {"httpPort": INNER_HTTP}}},
    ]);
    let mut grants = World::example_spec(PLUGIN_NAME)["grants"].take();
    grants.as_array_mut().unwrap().push(rule(MIDDLEWARE, "get list watch"));
    json!({"grants": grants, "classes": classes, "config": {"gateway": {"className": "traefik", "namespace": "gateways"}}})
}

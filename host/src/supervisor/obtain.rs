//! Gets a manifest's module from wherever it is, and compiles it.

use std::time::Duration;

use oarlock_core::module_source::{ModuleSource, OciSource, Place};
use oarlock_core::names::Digest;
use oarlock_core::plugin_status::Obstacle;

use crate::loader::{self, Refusal};
use crate::source::registry::Artifact;
use crate::source::{Origin, config_map};
use crate::unit::Services;
use crate::wasm::LoadedModule;

const MOST_REGISTRY_TIME: Duration = Duration::from_mins(5);

/// `digest` is one that an earlier [`resolve`] or run gave, and stands for the source's own.
pub async fn module(
    services: &Services,
    source: &ModuleSource,
    origin: &Origin,
    digest: Option<&Digest>,
) -> Result<LoadedModule, Refusal> {
    let (engine, pinned) = (&services.engine, digest.or(source.digest.as_ref()));
    let place = source.place().map_err(|problem| Refusal::lasting(Obstacle::InvalidSpec, problem))?;
    let bytes = match (place, origin) {
        (Place::Path(relative), Origin::File { path, .. }) => {
            let opened = loader::open(engine, &path.with_file_name("").join(relative), pinned).await;
            return opened.map_err(|refusal| refusal.of("spec.module"));
        }
        (Place::Path(_), Origin::Resource { .. }) => {
            let problem = "spec.module.path: that works only in a plugin folder; use oci or configMap";
            return Err(Refusal::lasting(Obstacle::InvalidSpec, problem.into()));
        }
        (Place::ConfigMap(source), _) => match config_map::read(&services.cluster, &services.namespace, source).await {
            Ok(stored) => config_map::unzip(stored).await.map_err(|why| Refusal::lasting(Obstacle::InvalidModule, why)),
            Err(why) => Err(unavailable(why)),
        },
        (Place::Oci(oci), _) => {
            let digest = match digest {
                Some(digest) => digest.clone(),
                None => resolve(services, oci, pinned).await?,
            };
            if let Some(module) = engine.loaded(&digest) {
                return Ok(module);
            }
            let pull = async {
                loader::compile(engine, ask(services, oci, async |it| it.pull(&digest).await).await?, Some(&digest))
                    .await
            };
            return pull.await.map_err(|refusal| refusal.of(place).of("spec.module"));
        }
    };
    let compile = async { loader::compile(engine, bytes?, pinned).await };
    compile.await.map_err(|refusal| refusal.of(place).of("spec.module"))
}

/// The digest of the module that a reference leads to now, if that is the `pinned` one.
pub async fn resolve(services: &Services, oci: &OciSource, pinned: Option<&Digest>) -> Result<Digest, Refusal> {
    let resolve = async {
        let digest = ask(services, oci, async |artifact| artifact.resolve().await).await?;
        // The tag may be about to move.
        loader::check_digest(&digest, pinned).map_err(|Refusal { obstacle, message, .. }| {
            Refusal::passing(obstacle, format!("{message}, which is that of the .wasm file and not of the artifact"))
        })?;
        Ok(digest)
    };
    resolve.await.map_err(|refusal: Refusal| refusal.of(&oci.reference).of("spec.module"))
}

async fn ask<T>(
    services: &Services,
    oci: &OciSource,
    request: impl AsyncFnOnce(Artifact) -> Result<T, String>,
) -> Result<T, Refusal> {
    let address = oci.reference.parse().map_err(|problem| Refusal::lasting(Obstacle::InvalidSpec, problem))?;
    let exchange = async { request(Artifact::of(address, oci, &services.cluster, &services.namespace).await?).await };
    let timely = tokio::time::timeout(MOST_REGISTRY_TIME, exchange).await;
    timely.unwrap_or_else(|_| Err(format!("the registry took over {MOST_REGISTRY_TIME:?}"))).map_err(unavailable)
}

fn unavailable(problem: String) -> Refusal {
    Refusal::passing(Obstacle::ModuleUnavailable, problem)
}

//! `oarlock diff`

mod admission;
mod events;
pub(super) mod preview;
mod summary;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context as _, anyhow};
use oarlock_core::object::names::{Namespace, ObjectName};
use oarlock_core::plugin::manifest::Manifest;
use serde_json::Value;

use self::preview::Preview;
use super::flags::RecordingFlags;
use super::note;
use crate::cluster::Settings;
use crate::loader;
use crate::loader::obtain;
use crate::reconcile::Services;
use crate::reconcile::recordings::Keep;
use crate::source::{Origin, config_map, only_plugin, read_listed_objects};
use crate::wasm::LoadedModule;

/// Show what a plugin would create, change and delete in the cluster now.
///
/// Runs each key once with your own rights, sends its writes as server-side dry runs, and lists the Events that it
/// would record. It also lists the stored objects that its webhooks would refuse. It needs no host,
/// takes no Lease, and sends no Event and nothing to pods or outside the cluster. Exits with 0 for no change, 1 for changes or refusals,
/// and 2 for an error.
#[derive(clap::Args)]
pub struct Diff {
    /// A file with one Plugin, under any name, or - for standard input
    manifest: PathBuf,
    /// Run this .wasm file in place of the manifest's module
    #[arg(long, value_name = "FILE")]
    module: Option<PathBuf>,
    /// The host's namespace, which holds modules and which "all namespaces" leaves out [default: the pod's, else oarlock-system]
    #[arg(long, value_name = "NS")]
    namespace: Option<Namespace>,
    /// The kubeconfig's context to use [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// Show values that may have come from a Secret, except in the data of Secrets themselves
    #[arg(long)]
    show_values: bool,
    #[command(flatten)]
    recording: RecordingFlags,
}

impl Diff {
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let in_file = |problem: String| anyhow!("{}: {problem}", self.manifest.display());
        let objects = read_listed_objects(&self.manifest).map_err(in_file)?;
        let manifest = only_plugin(&objects).map_err(in_file)?;
        let (recordings, settings) =
            (self.recording.open(Keep::EachKey)?, Settings::find(self.context.as_deref()).await?);
        let namespace = super::host_namespace(self.namespace.clone(), &settings)?;
        let services = preview::connect(&settings, namespace, recordings).await?;
        let bar = preview::spinner();
        let module = self.module(&services, &manifest, &objects).await.map_err(in_file)?;
        let preview =
            Preview { services: &services, manifest: &manifest, module: &module, show_values: self.show_values };
        let summary =
            preview.run(bar, summary::show_changes).await.with_context(|| self.manifest.display().to_string())?;
        if let Some(namespace) = &self.namespace {
            note(&format!(
                "{namespace} was taken as the host's own namespace; to narrow a plugin, set spec.namespaces"
            ));
        }
        Ok(summary.show())
    }

    /// The named file, else the ConfigMap that `add --print` puts beside a manifest, else what the host would fetch.
    async fn module(
        &self,
        services: &Services,
        manifest: &Manifest,
        objects: &[Value],
    ) -> Result<LoadedModule, String> {
        let source = &manifest.spec.module;
        let beside = source.config_map.as_ref().and_then(|named| {
            let part = |name: &ObjectName| {
                let is_named =
                    |object: &&Value| object["kind"] == "ConfigMap" && object["metadata"]["name"] == name.as_str();
                Some(config_map::stored(objects.iter().find(is_named)?, &named.key))
            };
            Some(named.names().map(part).collect::<Option<Result<Vec<_>, _>>>()?.map(|parts| parts.concat()))
        });
        let origin = Origin::File { path: self.manifest.clone(), module: None };
        let module = match (&self.module, beside) {
            (Some(file), _) => loader::open(&services.engine, file, None).await,
            (None, Some(stored)) => {
                loader::compile(&services.engine, config_map::unzip(stored?).await?, source.digest.as_ref()).await
            }
            (None, None) => obtain::module(services.loader(), source, &origin, None).await,
        };
        module.map_err(|refusal| refusal.message)
    }
}

//! Puts a project's newest module, manifest, CRDs and samples onto the dev host.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{anyhow, ensure};
use oarlock_core::plugin::grants::{check_covered, regrant};
use oarlock_core::plugin::manifest::API_VERSION;
use oarlock_core::plugin::webhook::{Webhook, check_granted, regrant_webhooks};
use oarlock_core::webhook::storage::add_conversion;
use serde_json::{Value, json};

use crate::base::tasks::Tasks;
use crate::cli::show;
use crate::dev::host::DevHost;
use crate::dev::project::Project;
use crate::loader;
use crate::source::{manifest_paths, parse_manifest, read_manifest_text, read_module, read_objects};
use crate::wasm::{Compiler, Engine, EngineOptions, LoadedModule};

pub struct Deployer {
    engine: Engine,
    /// Held so that an unchanged module is not compiled again.
    module: Option<LoadedModule>,
    /// Only what has changed is applied, so that a save does not undo edits made with kubectl.
    applied: HashMap<[Value; 3], Value>,
}

impl Deployer {
    pub fn new(compiler: Compiler) -> anyhow::Result<Self> {
        Ok(Self {
            engine: Engine::new(EngineOptions { compiler, ..EngineOptions::default() }, &Tasks::default())?,
            module: None,
            applied: HashMap::new(),
        })
    }

    pub fn has_deployed(&self) -> bool {
        self.module.is_some()
    }

    pub async fn deploy(
        &mut self,
        project: &Project,
        module_path: &Path,
        dev_host: &mut DevHost,
    ) -> anyhow::Result<()> {
        let name = &project.name;
        let [usual, ..] = manifest_paths(Path::new(""), name);
        let path = manifest_paths(&project.folder, name).into_iter().find(|path| path.exists());
        let in_manifest = |problem: String| anyhow!("{}: {problem}", path.as_ref().unwrap_or(&usual).display());
        let bare = json!({"apiVersion": API_VERSION, "kind": "Plugin", "metadata": {"name": name}, "spec": {"module": {"path": ""}}});
        let text = path.as_deref().map_or(Ok(bare.to_string()), read_manifest_text).map_err(in_manifest)?;
        let manifest = parse_manifest(&text, &usual).map_err(in_manifest)?;

        let module = loader::open(&self.engine, module_path, None).await?;
        let units = loader::unit_specs(&self.engine, &module, &manifest).await;
        let units = units.map_err(|error| in_manifest(error.to_string()))?;
        let needs = loader::needs(&units);
        let mut granted = read_objects(&text).map_err(in_manifest)?.pop().unwrap_or_default();
        granted["spec"]["module"] = json!({"path": format!("{name}.wasm")});
        granted["spec"]["grants"] = json!(regrant(&manifest.spec.grants, &needs));
        granted["spec"]["rollout"] = json!({"enabled": false});
        let webhooks: Vec<Webhook> = loader::webhooks(&units).cloned().collect();
        granted["spec"]["webhooks"] = json!(regrant_webhooks(&manifest.spec.webhooks, &webhooks));
        ensure!(
            webhooks.is_empty() || dev_host.endpoint.is_some(),
            "the module has webhooks, so this cluster's API server must reach this machine; add --webhook-address and --webhook-url"
        );
        let is_granted =
            check_covered(&manifest.spec.grants, &needs).and(check_granted(&manifest.spec.webhooks, webhooks.iter()));
        if path.is_some() && is_granted.is_err() {
            let command = "oarlock add \"$(oarlock build)\" --plugins .";
            show(&format!(
                "note: the module asks for more than {name}.yaml grants. It has that here; to update the file: {command}"
            ));
        }

        for mut crd in loader::inspect(&self.engine, &module).await?.crds {
            dev_host.endpoint.iter().for_each(|endpoint| add_conversion(&mut crd, &webhooks, endpoint, None));
            self.apply(crd, dev_host).await?;
        }
        dev_host.install(&format!("{name}.wasm"), &read_module(module_path)?)?;
        dev_host.install(&format!("{name}.yaml"), granted.to_string().as_bytes())?;
        let digest = self.module.insert(module).digest.clone();
        if !webhooks.is_empty() {
            dev_host.until_registered(name, &digest).await?;
        }

        for file in project.samples() {
            // The module is in place by now, and one bad sample is no reason to hold back the others.
            if let Err(error) = self.apply_file(&file, dev_host).await {
                show(&format!("error: {}: {error:#}", file.display()));
            }
        }
        Ok(())
    }

    async fn apply_file(&mut self, file: &Path, dev_host: &mut DevHost) -> anyhow::Result<()> {
        for object in read_manifest_text(file).and_then(|text| read_objects(&text)).map_err(anyhow::Error::msg)? {
            self.apply(object, dev_host).await?;
        }
        Ok(())
    }

    async fn apply(&mut self, object: Value, dev_host: &mut DevHost) -> anyhow::Result<()> {
        let place = [&object["kind"], &object["metadata"]["namespace"], &object["metadata"]["name"]].map(Clone::clone);
        if self.applied.get(&place) != Some(&object) {
            let [kind, _, name] = place.each_ref().map(|part| part.as_str().unwrap_or_default());
            let was_applied = dev_host.apply(&object).await?;
            show(&if was_applied {
                format!("applied {kind} {name}")
            } else {
                format!("note: this cluster already has {kind} {name}, so it is left as it is")
            });
            self.applied.insert(place, object);
        }
        Ok(())
    }
}

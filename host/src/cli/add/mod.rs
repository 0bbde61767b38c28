//! `oarlock add`. `folder` adds a module to a plugin folder, and `cluster` installs a `bundle` of objects in a cluster.

mod bundle;
mod cluster;
mod consent;
mod crds;
mod folder;

use std::path::PathBuf;

use anyhow::{Context as _, anyhow, bail};
use oarlock_core::object::names::{Class, PluginName};
use oarlock_core::plugin::grants::regrant;
use oarlock_core::plugin::manifest::{ClassSpec, Config, Manifest, Spec};
use oarlock_core::plugin::unit_spec::ClassError;
use oarlock_core::plugin::webhook::regrant_webhooks;
use serde_json::Value;

use super::flags::Account;
use crate::base::tasks::Tasks;
use crate::loader::{self, DescribeError, UnitSpecError};
use crate::source::{manifest_paths, plugin_of, suggested_name};
use crate::wasm::{Engine, EngineOptions, LoadedModule};

const NETWORK_IMPORTS: [&str; 3] = ["oarlock:reconcile/network@", "wasi:http/outgoing-handler@", "wasi:sockets/tcp@"];

/// Add a module to a plugin folder or a cluster with just the grants that it asks for, or update one that is there.
///
/// Namespaces and names to which grants were narrowed by hand are kept. Only --cluster without --print needs a cluster.
#[derive(clap::Args)]
#[command(mut_args(for_cluster))]
#[allow(clippy::struct_excessive_bools)]
pub struct Add {
    /// A .wasm module. A signature beside it in FILE.sigstore.json goes along
    file: PathBuf,
    /// The plugin folder; the module is copied into it. With --cluster, the folder of a manifest to start from
    /// [default: the module's own folder]
    #[arg(long, value_name = "DIR")]
    plugins: Option<PathBuf>,
    /// The plugin's name [default: that of the manifest which uses the module, else the module's]
    #[arg(long)]
    name: Option<PluginName>,
    /// A class to run for; repeat it for several
    #[arg(long, value_name = "CLASS")]
    class: Vec<Class>,
    /// KEY=VALUE for each class that lacks its own, CLASS:KEY=VALUE for one, or a whole map as {KEY: VALUE}; may be repeated.
    /// A value that reads as JSON is JSON, and any other is text
    #[arg(long, value_name = "SETTING")]
    config: Vec<String>,

    /// Create the module's CRDs, a config map that holds it, the host's RBAC for it and the Plugin, with your rights
    #[arg(long, help_heading = CLUSTER)]
    cluster: bool,
    /// Print those objects as YAML instead
    #[arg(long, requires = "cluster", help_heading = CLUSTER)]
    print: bool,
    /// Leave out the module's CRDs, so that the cluster's stay as they are
    #[arg(long, requires = "cluster", help_heading = CLUSTER)]
    skip_crds: bool,
    /// Change a CRD even if stored objects would lose a field or a version, or no longer be valid
    #[arg(long, requires = "cluster", conflicts_with_all = ["print", "skip_crds"], help_heading = CLUSTER)]
    force_crds: bool,
    /// Ship a version that would delete objects without asking. The host still holds back a deletion of many
    #[arg(long, requires = "cluster", conflicts_with = "print", help_heading = CLUSTER)]
    yes: bool,
    /// Do not try the new version out first, and so do not ask either
    #[arg(long, requires = "cluster", conflicts_with = "print", help_heading = CLUSTER)]
    skip_diff: bool,
    /// The kubeconfig's context to use [default: the current one]
    #[arg(long, value_name = "NAME", requires = "cluster", conflicts_with = "print", help_heading = CLUSTER)]
    context: Option<String>,
    #[command(flatten)]
    account: Account,
}

const CLUSTER: &str = "In a cluster";

fn for_cluster(argument: clap::Arg) -> clap::Arg {
    let is_the_accounts = ["namespace", "service_account", "cluster_scoped"].contains(&argument.get_id().as_str());
    if is_the_accounts { argument.requires("cluster").help_heading(CLUSTER) } else { argument }
}

/// The module that is being added, and the plugin that it is for.
struct Addition {
    engine: Engine,
    module: LoadedModule,
    /// The Sigstore bundle beside the module.
    signature: Option<String>,
    name: PluginName,
    folder: PathBuf,
    /// The plugin's manifest in that folder, whether or not it exists.
    path: PathBuf,
}

impl Add {
    pub async fn run(self) -> anyhow::Result<()> {
        let zipped = self.cluster.then(|| bundle::zip(&self.file)).transpose()?;
        let engine = Engine::new(EngineOptions::default(), &Tasks::default())?;
        let module = loader::open(&engine, &self.file, None).await?;
        let signature = super::signature::beside(&self.file)?;
        let folder = self.plugins.clone().unwrap_or_else(|| self.file.with_file_name(""));
        let name = self.name.clone().or_else(|| plugin_of(&folder, &self.file)).or_else(|| suggested_name(&self.file));
        let name = name.context("no plugin can be named after this file; give it a --name")?;
        let [usual, others @ ..] = manifest_paths(&folder, &name);
        let path = others.into_iter().find(|other| other.exists() && !usual.exists()).unwrap_or(usual);
        let addition = Addition { engine, module, signature, name, folder, path };
        match zipped {
            Some(zipped) => cluster::add(&self, &addition, &zipped).await,
            None => folder::add(&self, &addition).await,
        }
    }

    /// `old` with this command's classes and config, and with the grants that the module then asks for.
    async fn revise(&self, addition: &Addition, old: &Manifest, is_new: bool) -> anyhow::Result<Manifest> {
        let mut new = old.clone();
        self.configure(&mut new.spec)?;
        let units = loader::unit_specs(&addition.engine, &addition.module, &new).await.map_err(|error| {
            let intent = if is_new { "can't add the new plugin" } else { "can't update the plugin" };
            with_option_hint(error).context(format!("{intent} \"{}\"", addition.name))
        })?;
        new.spec.grants = regrant(&old.spec.grants, &loader::needs(&units));
        new.spec.webhooks = regrant_webhooks(&old.spec.webhooks, loader::webhooks(&units));
        let is_network = |import: &String| NETWORK_IMPORTS.iter().any(|name| import.starts_with(name));
        if is_new && new.spec.network.is_empty() && addition.module.imports.iter().any(is_network) {
            super::note("the module can use the network, and reaches nothing until you add entries to spec.network");
        }
        Ok(new)
    }

    fn configure(&self, spec: &mut Spec) -> anyhow::Result<()> {
        for name in &self.class {
            if !spec.classes.iter().any(|class| class.name == *name) {
                spec.classes.push(ClassSpec {
                    name: name.clone(),
                    config: Config::new(),
                    default: false,
                    shards: None,
                });
            }
        }
        for setting in &self.config {
            let (class, values) = parse_setting(setting).with_context(|| format!("--config {setting}"))?;
            let config = match class {
                None => &mut spec.config,
                Some(name) => match spec.classes.iter_mut().find(|class| class.name.as_str() == name) {
                    Some(class) => &mut class.config,
                    None => bail!("--config {setting}: the plugin has no class {name:?}; add --class {name}"),
                },
            };
            let keys: Vec<String> = values.keys().filter(|_| class.is_none()).cloned().collect();
            config.extend(values);
            for (class, key) in spec.classes.iter().flat_map(|class| keys.iter().map(move |key| (class, key))) {
                if class.config.contains_key(key) {
                    super::note(&format!(
                        "class {0} keeps its own {key}; change that with --config {0}:{key}=VALUE",
                        class.name
                    ));
                }
            }
        }
        Ok(())
    }
}

fn parse_setting(setting: &str) -> anyhow::Result<(Option<&str>, Config)> {
    if setting.trim_start().starts_with('{') {
        return Ok((None, serde_saphyr::from_str(setting).map_err(|error| anyhow!("{}", error.without_snippet()))?));
    }
    let (key, text) = setting.split_once('=').context("write KEY=VALUE, CLASS:KEY=VALUE or {KEY: VALUE}")?;
    let (class, key) = key.rsplit_once(':').map_or((None, key), |(class, key)| (Some(class), key));
    let value = serde_json::from_str(text).unwrap_or_else(|_| Value::from(text));
    Ok((class, Config::from_iter([(key.to_owned(), value)])))
}

/// Rewords an error that advises an edit of the manifest, so that it advises this command's options instead.
fn with_option_hint(error: UnitSpecError) -> anyhow::Error {
    match error {
        UnitSpecError::Classes(ClassError::Missing) => {
            anyhow!("the module runs per class; name each class with --class NAME")
        }
        UnitSpecError::Classes(ClassError::Unexpected) => {
            anyhow!(
                "the module has no controller that runs per class; leave out --class, and any classes in its manifest"
            )
        }
        UnitSpecError::Config { error: DescribeError::RejectsConfig(_), .. } => {
            anyhow!("{error}; set it with --config KEY=VALUE, or CLASS:KEY=VALUE for one class")
        }
        _ => error.into(),
    }
}

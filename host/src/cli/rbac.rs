//! `oarlock rbac`

use std::path::{Path, PathBuf};

use anyhow::{anyhow, ensure};
use oarlock_core::plugin::manifest::API_VERSION;
use oarlock_core::plugin::rights::ClusterScoped;

use super::flags::{Account, add_rules};
use crate::source::{plugins_among, read_listed_objects};

/// Print the roles and bindings that plugins add to the host's own, for `kubectl apply -f -`. Needs no cluster.
///
/// They follow from the grants alone, so they hold for any module that the manifest admits. Name an old and a new
/// manifest of one plugin to get the roles for the time of its rollout.
#[derive(clap::Args)]
pub struct Rbac {
    /// Files with Plugins, or - for standard input. CRDs among them tell which kinds are cluster-scoped
    #[arg(required = true, value_name = "MANIFEST")]
    manifests: Vec<PathBuf>,
    #[command(flatten)]
    account: Account,
}

impl Rbac {
    pub fn run(self) -> anyhow::Result<()> {
        let files = self
            .manifests
            .iter()
            .map(|path| Ok((path, read_listed_objects(path).map_err(|problem| in_file(path, &problem))?)));
        let files = files.collect::<anyhow::Result<Vec<_>>>()?;
        let cluster_scoped = ClusterScoped::known(files.iter().flat_map(|(_, objects)| objects));
        let mut roles = Vec::new();
        for (path, objects) in &files {
            let plugins = plugins_among(objects).map_err(|problem| in_file(path, &problem))?;
            for manifest in &plugins {
                let own = self.account.roles(manifest, cluster_scoped.clone());
                for role in own.map_err(|problem| in_file(path, &problem))? {
                    if !roles.iter_mut().any(|earlier| add_rules(earlier, &role)) {
                        roles.push(role);
                    }
                }
            }
            let has_crds = objects.iter().any(|object| object["kind"] == "CustomResourceDefinition");
            ensure!(has_crds || !plugins.is_empty(), in_file(path, &format!("it holds no Plugin of {API_VERSION}")));
        }
        ensure!(!roles.is_empty(), "those files hold no Plugin");
        super::show_objects(&roles)
    }
}

fn in_file(path: &Path, problem: &str) -> anyhow::Error {
    anyhow!("{}: {problem}", path.display())
}

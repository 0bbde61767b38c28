//! Has kubebuilder start a project.

use std::io::Write as _;
use std::path::Path;

use oarlock_core::object::names::PluginName;

use super::{go, output};

const KUBEBUILDER: &str = "sigs.k8s.io/kubebuilder/v4@v4.16.0";
const CONTROLLER_GEN: &str = "sigs.k8s.io/controller-tools/cmd/controller-gen@v0.22.0";

pub async fn create(folder: &Path, name: &PluginName) -> anyhow::Result<()> {
    std::fs::create_dir_all(folder)?;
    let steps = [
        format!("{KUBEBUILDER} init --domain example.com --repo example.com/{name}"),
        format!(
            "{KUBEBUILDER} create api --group demo --version v1 --kind Widget --resource --controller --make=false"
        ),
        // What `make generate manifests` runs.
        format!(
            "{CONTROLLER_GEN} object rbac:roleName=manager-role crd paths=./... output:crd:artifacts:config=config/crd/bases"
        ),
    ];
    for step in steps {
        output(go(folder).arg("run").args(step.split(' '))).await?;
    }
    // The API server refuses the sample while its spec is empty.
    let mut sample = std::fs::File::options().append(true).open(folder.join("config/samples/demo_v1_widget.yaml"))?;
    Ok(writeln!(sample, "  foo: bar")?)
}

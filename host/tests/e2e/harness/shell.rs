//! A user's terminal: the binary, kubectl and the other tools, in a folder and on a cluster of the test's own.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::World;

pub struct Shell {
    folder: PathBuf,
    kubeconfig: PathBuf,
    path: String,
}

impl Shell {
    /// None, after a word about it, if the machine lacks one of `tools`.
    pub fn new(world: &World, tools: &[&str]) -> Option<Self> {
        let folder_of = |program: &Path| program.parent().unwrap().display().to_string();
        let kubectl = world.plane().programs.kubectl.as_deref().map(folder_of).unwrap_or_default();
        let path =
            [folder_of(env!("CARGO_BIN_EXE_oarlock").as_ref()), kubectl, std::env::var("PATH").unwrap()].join(":");
        let has = |tool: &&str| {
            World::can(which::which_in(tool, Some(&path), "/").is_ok(), &format!("{tool}; see .ci/tools"))
        };
        tools.iter().all(has).then(|| Self {
            folder: world.folder.path().into(),
            kubeconfig: world.plane().kubeconfig(),
            path,
        })
    }

    /// Whether the script succeeded, and both of its outputs. `$CHECKOUT` is the top of the checkout.
    pub async fn try_run(&self, script: &str) -> (bool, String) {
        let mut command = Command::new("bash");
        command.args(["-c", &format!("set -eo pipefail; exec 2>&1\n{script}")]).current_dir(&self.folder);
        command.env("PATH", &self.path).env("KUBECONFIG", &self.kubeconfig).env("CHECKOUT", super::in_checkout(""));
        command.env("HOME", &self.folder).env(super::CACHE_DIR, super::shared_cache()).env_remove("DOCKER_CONFIG");
        let output = tokio::process::Command::from(command).output().await.unwrap();
        (output.status.success(), String::from_utf8(output.stdout).unwrap())
    }

    pub async fn run(&self, script: &str) -> String {
        let (succeeded, output) = self.try_run(script).await;
        assert!(succeeded, "{script} failed:\n{output}");
        output
    }

    /// The output of a script that must fail.
    pub async fn fail(&self, script: &str) -> String {
        let (succeeded, output) = self.try_run(script).await;
        assert!(!succeeded, "{script} succeeded:\n{output}");
        output
    }

    pub fn write(&self, file: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.folder.join(file), contents).unwrap();
    }

    pub fn read(&self, file: &str) -> Vec<u8> {
        std::fs::read(self.folder.join(file)).unwrap()
    }
}

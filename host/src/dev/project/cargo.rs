//! A plugin's Cargo package.

use std::io::{BufRead as _, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context as _, bail, ensure};
use oarlock_core::object::names::{PluginName, slug};
use serde_json::Value;
use tokio::io::AsyncBufReadExt as _;

use super::rustflags;

pub(super) const TARGET: &str = "wasm32-wasip2";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Incremental {
    AsConfigured,
    /// Incremental code differs from the rest, and CI usually turns it off.
    Never,
}

pub struct Package {
    folder: PathBuf,
    pub name: PluginName,
    id: Value,
    metadata: Value,
}

impl Package {
    pub fn open(folder: &Path) -> anyhow::Result<Self> {
        let cargo_toml = folder.join("Cargo.toml");
        let output = Command::new("cargo")
            .args(["metadata", "--no-deps", "--format-version", "1"])
            .stderr(Stdio::inherit())
            .output();
        let output = output.context("can't run cargo; install Rust from https://rustup.rs")?;
        ensure!(output.status.success(), "cargo can't read {}", cargo_toml.display());
        let metadata: Value = serde_json::from_slice(&output.stdout)?;
        let packages = metadata["packages"].as_array().into_iter().flatten();
        let package =
            packages.into_iter().find(|package| package["manifest_path"].as_str().map(Path::new) == Some(&cargo_toml));
        let package = package.context("this is a workspace; go to one plugin's folder")?;
        ensure!(
            package["targets"].as_array().into_iter().flatten().any(is_module),
            "a plugin's Cargo.toml needs crate-type = [\"cdylib\"] under [lib]"
        );
        let name = slug(package["name"].as_str().unwrap_or_default(), 63).parse().map_err(anyhow::Error::msg)?;
        Ok(Self { folder: folder.into(), name, id: package["id"].clone(), metadata })
    }

    /// Builds the module, with the compiler's messages on standard error. Dropping the future stops the build.
    pub async fn build(&self, incremental: Incremental) -> anyhow::Result<PathBuf> {
        self.check_target()?;
        let mut cargo = tokio::process::Command::new("cargo")
            .args(["build", "--lib", "--release", "--target", TARGET, "--message-format", "json-render-diagnostics"])
            .env(rustflags::VARIABLE, rustflags::for_package(&self.folder, &self.metadata).await?)
            .envs((incremental == Incremental::Never).then_some(("CARGO_INCREMENTAL", "0")))
            .current_dir(&self.folder)
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let mut messages = tokio::io::BufReader::new(cargo.stdout.take().context("cargo has no output")?).lines();
        let mut module = None;
        while let Some(line) = messages.next_line().await? {
            let message: Value = serde_json::from_str(&line).unwrap_or_default();
            if message["package_id"] == self.id && is_module(&message["target"]) {
                let files =
                    message["filenames"].as_array().into_iter().flatten().filter_map(Value::as_str).map(PathBuf::from);
                module = files.into_iter().find(|file| file.extension().is_some_and(|extension| extension == "wasm"));
            }
        }
        ensure!(cargo.wait().await?.success(), "the build failed");
        module.context("cargo built no .wasm file")
    }

    pub fn check_target(&self) -> anyhow::Result<()> {
        let output = Command::new("rustc")
            .args(["--print", "target-libdir", "--target", TARGET])
            .current_dir(&self.folder)
            .output()?;
        match BufReader::new(&output.stdout[..]).lines().next().transpose()? {
            Some(folder) if Path::new(&folder).is_dir() => Ok(()),
            _ => bail!("Rust's {TARGET} target is not installed; run: rustup target add {TARGET}"),
        }
    }
}

fn is_module(target: &Value) -> bool {
    target["crate_types"].as_array().is_some_and(|types| types.contains(&"cdylib".into()))
}

//! An operator's Go project, as kubebuilder or operator-sdk lay it out: adding a module to it, and building that.

mod component;
pub mod config;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context as _, ensure};
use oarlock_core::object::names::{PluginName, slug};
use serde_json::json;

use super::FILES;

const CONTROLLER_RUNTIME: &str = "sigs.k8s.io/controller-runtime";
/// The minor releases that the SDK is written for. It reads fields that are not part of their API.
const SUPPORTED: [&str; 2] = ["v0.24", "v0.25"];
pub const ENTRY_POINT: &str = "cmd/oarlock/main.go";
pub const SDK: &str = "cmd/oarlock/sdk";

pub struct GoProject {
    pub folder: PathBuf,
    pub name: PluginName,
    module: String,
}

impl GoProject {
    /// The Go module that the current folder is in, unless a Cargo package is nearer.
    pub fn find() -> anyhow::Result<Option<Self>> {
        let here = std::env::current_dir()?;
        let nearest =
            here.ancestors().find(|folder| ["go.mod", "Cargo.toml"].iter().any(|it| folder.join(it).exists()));
        let Some(folder) = nearest.filter(|folder| !folder.join("Cargo.toml").exists()) else { return Ok(None) };
        let module = output(go(folder).args(["list", "-m"]).env("GOWORK", "off"))?.trim().to_owned();
        let release = output(go(folder).args(["list", "-m", "-f", "{{.Version}}", CONTROLLER_RUNTIME]))
            .context("this Go module does not use controller-runtime")?;
        ensure!(
            SUPPORTED.iter().any(|minor| release.starts_with(&format!("{minor}."))),
            "the project uses controller-runtime {}, and oarlock supports {}; run `go get {CONTROLLER_RUNTIME}@{}`",
            release.trim(),
            SUPPORTED.join(" and "),
            SUPPORTED[1],
        );
        let is_version = |step: &&str| step.strip_prefix('v').is_some_and(|number| number.parse::<u32>().is_ok());
        let name = slug(module.rsplit('/').find(|step| !is_version(step)).unwrap_or_default(), 63);
        Ok(Some(Self { folder: folder.into(), name: name.parse().map_err(anyhow::Error::msg)?, module }))
    }

    /// Replaces the project's copy of the SDK with this binary's.
    pub fn write_sdk(&self) -> std::io::Result<()> {
        write_embedded("sdk/go/oarlock/", &self.folder.join(SDK))
    }

    /// Makes the text of the entry point from the native manager's.
    pub fn entry_point(&self, main: &Path) -> anyhow::Result<String> {
        let scratch = tempfile::tempdir()?;
        write_embedded("sdk/go/entrypoint/", scratch.path())?;
        let program = scratch.path().join("entrypoint");
        output(go(&self.folder).args(["build", "-o"]).args([&program, &scratch.path().join("main.go")]))?;
        output(Command::new(program).arg(main).arg(format!("{}/{SDK}", self.module)))
            .with_context(|| format!("can't make an entry point from {}", main.display()))
    }

    pub fn module_path(&self) -> PathBuf {
        self.folder.join(format!("{}.wasm", self.name))
    }

    /// Builds the module, with the compiler's messages on standard error.
    pub fn build(&self) -> anyhow::Result<PathBuf> {
        ensure!(
            self.folder.join(ENTRY_POINT).exists(),
            "this Go project has no {ENTRY_POINT}; run `oarlock init` first"
        );
        let scratch = tempfile::tempdir()?;
        let [config, overlay, core] = ["config.go", "overlay.json", "core.wasm"].map(|name| scratch.path().join(name));
        std::fs::write(&config, config::source(&self.folder)?)?;
        let added = self.folder.join(SDK).join("config.go");
        std::fs::write(&overlay, json!({"Replace": {added.to_string_lossy(): config}}).to_string())?;
        let mut build = go(&self.folder);
        build
            .args(["build", "-buildmode=c-shared", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-overlay"])
            .arg(overlay);
        output(build.arg("-o").arg(&core).arg("./cmd/oarlock").envs([("GOOS", "wasip1"), ("GOARCH", "wasm")]))?;

        // A host that watches the folder sees the old module or the new one.
        let staged = self.folder.join(format!(".{}.wasm", self.name));
        std::fs::write(&staged, component::encode(std::fs::read(core)?)?)?;
        std::fs::rename(staged, self.module_path())?;
        Ok(self.module_path())
    }
}

fn go(folder: &Path) -> Command {
    let mut command = Command::new("go");
    command.current_dir(folder);
    command
}

fn output(command: &mut Command) -> anyhow::Result<String> {
    let program = Path::new(command.get_program()).file_name().unwrap_or_default().display().to_string();
    let output = command.stderr(Stdio::inherit()).output().with_context(|| format!("can't run {program}"))?;
    ensure!(output.status.success(), "{program} failed");
    Ok(String::from_utf8(output.stdout)?)
}

fn write_embedded(prefix: &str, folder: &Path) -> std::io::Result<()> {
    std::fs::create_dir_all(folder)?;
    let mut files = FILES.iter().filter_map(|(path, text)| Some((path.strip_prefix(prefix)?, text)));
    files.try_for_each(|(name, text)| std::fs::write(folder.join(name), text))
}

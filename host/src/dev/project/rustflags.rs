//! The compiler's flags for a module: those that keep this machine's folders out of it, and then the user's own.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, ensure};
use serde_json::Value;
use tokio::process::Command;

use super::cargo::TARGET;

/// Cargo takes its flags from the first of four places that has any, and this variable is the first.
pub const VARIABLE: &str = "CARGO_ENCODED_RUSTFLAGS";
const SEPARATOR: &str = "\x1f";

/// A package whose build script reports the flags that cargo has found. No stable command prints them.
const PROBE: [(&str, &str); 3] = [
    ("Cargo.toml", "lib.path = 'lib.rs'\n[package]\nname = 'oarlock-rustflags'\nedition = '2021'\n[workspace]\n"),
    ("lib.rs", "//! Shows `oarlock build` which flags cargo passes.\n"),
    (
        "build.rs",
        r#"fn main() {
    println!("cargo:rerun-if-changed=build.rs");
    println!("cargo:rustc-env=FLAGS=<{}>", std::env::var("CARGO_ENCODED_RUSTFLAGS").unwrap_or_default());
}
"#,
    ),
];

/// The value of [`VARIABLE`] for the package in `folder`, of which `metadata` is what `cargo metadata` says.
pub async fn for_package(folder: &Path, metadata: &Value) -> anyhow::Result<String> {
    let mut renamed = local_folders(folder, metadata).await?;
    // The last rule that matches applies: so a folder comes after its parents, and the user's rules after these.
    renamed.sort_by_key(|(local, _)| local.components().count());
    let rules = renamed.iter().map(|(local, name)| format!("--remap-path-prefix={}={name}", local.display()));
    let target = Path::new(metadata["target_directory"].as_str().context("cargo names no target folder")?);
    let own = users_own(folder, &target.join("oarlock-rustflags")).await.context("can't read cargo's rustflags")?;
    Ok(rules.chain((!own.is_empty()).then_some(own)).collect::<Vec<_>>().join(SEPARATOR))
}

/// Each folder that source files come from, with the name that it has in a module.
async fn local_folders(folder: &Path, metadata: &Value) -> anyhow::Result<Vec<(PathBuf, String)>> {
    let rustc = async |arguments: &[&str]| output(Command::new("rustc").args(arguments).current_dir(folder)).await;
    let (sysroot, version) = (rustc(&["--print", "sysroot"]).await?, rustc(&["--version", "--verbose"]).await?);
    let commit = version.lines().find_map(|line| line.strip_prefix("commit-hash: ")).unwrap_or("unknown");
    let home = std::env::home_dir().filter(|home| home.parent().is_some());
    let cargo_home = std::env::var_os("CARGO_HOME").filter(|path| !path.is_empty()).map(|path| folder.join(path));
    let of_cargo = |field: &str| metadata[field].as_str().map(PathBuf::from);
    let folders = [
        (home, "~".into()),
        (cargo_home.or_else(|| Some(std::env::home_dir()?.join(".cargo"))), "/cargo".into()),
        // That is the standard library's name where its source is not installed.
        (Some(Path::new(sysroot.trim_end()).join("lib/rustlib/src/rust")), format!("/rustc/{commit}")),
        (of_cargo("workspace_root"), ".".into()),
        (of_cargo("target_directory"), "target".into()),
        (of_cargo("build_directory"), "target".into()),
    ];
    Ok(folders.into_iter().filter_map(|(local, name)| Some((local?, name))).collect())
}

/// Cargo reads its configuration from where it runs, so the probe gets the flags that the package would.
async fn users_own(folder: &Path, probe: &Path) -> anyhow::Result<String> {
    std::fs::create_dir_all(probe)?;
    for (file, text) in PROBE.map(|(name, text)| (probe.join(name), text)) {
        if std::fs::read_to_string(&file).ok().as_deref() != Some(text) {
            std::fs::write(file, text)?;
        }
    }
    let mut cargo = Command::new("cargo");
    cargo.args(["check", "--quiet", "--target", TARGET, "--message-format", "json-render-diagnostics"]);
    cargo.arg("--manifest-path").arg(probe.join("Cargo.toml")).arg("--target-dir").arg(probe.join("target"));
    let reported = |line: &str| {
        let message: Value = serde_json::from_str(line).ok()?;
        Some(message["env"][0][1].as_str()?.strip_prefix('<')?.strip_suffix('>')?.to_owned())
    };
    output(cargo.current_dir(folder)).await?.lines().find_map(reported).context("cargo ran no build script")
}

async fn output(command: &mut Command) -> anyhow::Result<String> {
    let output = command.kill_on_drop(true).output().await?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim_end());
    Ok(String::from_utf8(output.stdout)?)
}

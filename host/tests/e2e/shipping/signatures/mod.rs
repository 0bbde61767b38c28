//! Hosts that run only signed modules, with cosign as the signer. It is never given a reason to leave the machine.

mod config_maps;
mod flags;
mod folders;
mod public_bundles;
mod registries;

use std::path::{Path, PathBuf};

use super::*;

/// For `sign-blob` and `attest`: no log, and no list of services to fetch.
const OFFLINE: &str = "--yes --use-signing-config=false --tlog-upload=false";
const NOT_SIGNED: &str = "it is not signed";
const OTHER_BYTES: &str = "the signature is for other bytes";
const OTHER_KEY: &str = "the signature is not by any --trusted-key";
const ATTESTATION: &str = "is an attestation of the type";

/// A shell in a folder with the key pairs `ours` and `theirs`, and the modules `first.wasm` and `second.wasm`.
pub struct Signer {
    shell: Shell,
    folder: PathBuf,
}

impl std::ops::Deref for Signer {
    type Target = Shell;

    fn deref(&self) -> &Shell {
        &self.shell
    }
}

impl Signer {
    pub async fn new(world: &World, tools: &[&str]) -> Option<Self> {
        let signer =
            Self { shell: Shell::new(world, &[&["cosign"], tools].concat())?, folder: world.folder.path().into() };
        signer.write("first.wasm", first());
        signer.write("second.wasm", second());
        for name in ["ours", "theirs"] {
            signer.cosign(&format!("generate-key-pair --output-key-prefix {name}")).await;
        }
        Some(signer)
    }

    async fn cosign(&self, arguments: &str) {
        self.run(&format!("COSIGN_PASSWORD= cosign {arguments}")).await;
    }

    /// Puts the bundle beside the file, and returns it.
    pub async fn sign_file(&self, key: &str, file: &str) -> Vec<u8> {
        self.cosign(&format!("sign-blob {OFFLINE} --key {key}.key --bundle {file}.sigstore.json {file}")).await;
        self.read(&format!("{file}.sigstore.json"))
    }

    /// The flag with which a host trusts this key.
    fn trusting(&self, key: &str) -> String {
        format!("--trusted-key {}/{key}.pub", self.folder.display())
    }
}

fn first() -> Vec<u8> {
    module("ingress-routes")
}

fn second() -> Vec<u8> {
    module("ingress-routes-count")
}

/// Adds the manifest of `routes` to the plugin folder.
#[allow(clippy::needless_pass_by_value)]
fn configure(world: &World, module: Value) {
    let mut spec = World::example_spec("ingress-routes");
    spec["module"] = module;
    world.configure("routes", spec);
}

async fn refusal_becomes(host: &Host, plugin: &str, part: &str) -> String {
    let mut patience = Patience::new();
    loop {
        let error = host.error(plugin).await;
        if error.contains(part) {
            return error;
        }
        patience.wait(&format!("the refusal of {plugin} with {part:?}"), &error).await;
    }
}

async fn runs(host: &Host, module: &[u8]) {
    let state = |plugin: Value| (plugin["digest"].clone(), text(&plugin["error"]).to_owned());
    becomes!(state(host.plugin("routes").await), (digest(module), String::new()));
}

fn has_compiled(cache: &Path, module: &[u8]) -> bool {
    let hex = text(&digest(module))["sha256:".len()..].to_owned();
    let mut names = cache.read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.any(|name| name.starts_with(&hex) && name.contains(".code"))
}

/// A cache of the test's own that has the code of these modules and nothing else, so that no test compiles them again.
async fn cache_with_code(signer: &Signer, files: &[&str]) -> PathBuf {
    signer.run("mkdir -m 700 cache").await;
    for file in files {
        let hex = text(&digest(&signer.read(file)))["sha256:".len()..].to_owned();
        signer.run(&format!("oarlock inspect {file}; cp -p $OARLOCK_CACHE_DIR/{hex}.*.code cache")).await;
    }
    signer.folder.join("cache")
}

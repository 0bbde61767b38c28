//! `oarlock build` gives one digest, whoever builds and wherever.

use std::path::{Path, PathBuf};
use std::process::Command;

use oarlock::dev::control_plane::Folder;

use crate::harness::*;

/// Each panic names a file: in the package, in a path dependency, in generated code, or in a crate of the registry.
const PACKAGE: [(&str, &str); 5] = [
    (
        "Cargo.toml",
        r#"package = { name = "small", edition = "2024" }
        lib.crate-type = ["cdylib"]
        dependencies = { base64 = "0.23", near.path = "vendor/near" }
        workspace.exclude = ["vendor"]
        profile.release = { incremental = true, strip = "debuginfo" }"#,
    ),
    (
        "build.rs",
        r#"fn main() {
            let code = "fn generated(n: usize) { assert!(n != 2) }";
            std::fs::write(std::env::var("OUT_DIR").unwrap() + "/generated.rs", code).unwrap();
        }"#,
    ),
    (
        "src/lib.rs",
        r#"#![allow(unexpected_cfgs)]
        use base64::prelude::*;
        include!(concat!(env!("OUT_DIR"), "/generated.rs"));
        #[unsafe(no_mangle)]
        pub extern "C" fn run(n: usize) -> usize {
            assert!(n != 1, "{}", if cfg!(own_flag) { "with the user's flag" } else { "without" });
            generated(n);
            near::check(n);
            BASE64_STANDARD.decode(n.to_string()).unwrap().len()
        }"#,
    ),
    ("vendor/near/Cargo.toml", r#"package = { name = "near", edition = "2024" }"#),
    ("vendor/near/src/lib.rs", "#[inline(never)] pub fn check(n: usize) { assert!(n != 3) }"),
];

fn write(path: &Path, text: &str) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, text).unwrap();
}

fn package_in(folder: PathBuf) -> PathBuf {
    for (name, text) in PACKAGE {
        write(&folder.join(name), text);
    }
    folder
}

fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim_end().into()
}

fn builder(folder: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_oarlock"));
    for variable in ["CARGO_TARGET_DIR", "CARGO_INCREMENTAL", "RUSTFLAGS", "CARGO_ENCODED_RUSTFLAGS"] {
        command.env_remove(variable);
    }
    // The host depends on the same crate, so cargo has it.
    command.arg("build").current_dir(folder).env("CARGO_NET_OFFLINE", "true");
    command
}

fn built(builder: &mut Command) -> Vec<u8> {
    std::fs::read(succeed(builder).lines().last().unwrap()).unwrap()
}

fn holds(module: &[u8], part: impl AsRef<Path>) -> bool {
    String::from_utf8_lossy(module).contains(part.as_ref().to_str().unwrap())
}

fn home_of(variable: &str, usual: &str) -> PathBuf {
    std::env::var_os(variable).map_or_else(|| std::env::home_dir().unwrap().join(usual), Into::into)
}

#[test]
fn a_rust_project_gives_one_digest_in_two_folders_and_homes_and_its_panics_name_their_files() {
    let scratch = Folder::new("oarlock-build-").unwrap();
    let (cargo_home, other_home) = (home_of("CARGO_HOME", ".cargo"), scratch.path().join("other home"));
    let first = built(&mut builder(&package_in(scratch.path().join("first"))));

    let other_cargo = other_home.join("cargo");
    std::fs::create_dir_all(&other_cargo).unwrap();
    for shared in ["registry", "config.toml"].into_iter().filter(|name| cargo_home.join(name).exists()) {
        std::os::unix::fs::symlink(cargo_home.join(shared), other_cargo.join(shared)).unwrap();
    }
    let mut other = builder(&package_in(other_home.join("deeper/second")));
    other.env("RUSTUP_HOME", home_of("RUSTUP_HOME", ".rustup")).env("HOME", &other_home).env("CARGO_HOME", other_cargo);
    let second = built(other.env("CARGO_TARGET_DIR", scratch.path().join("out")).env("CARGO_INCREMENTAL", "0"));

    assert_eq!(digest(&first), digest(&second));
    assert!(!holds(&first, scratch.path()) && !holds(&first, cargo_home.join("registry")));
    for name in ["vendor/near/src/lib.rs", "/out/generated.rs", "/cargo/registry/src/", "/base64-0.23", "4near5check"] {
        assert!(holds(&first, name), "{name}");
    }
}

#[test]
fn the_users_own_rustflags_apply_wherever_cargo_finds_them() {
    let scratch = Folder::new("oarlock-build-").unwrap();
    let folder = package_in(scratch.path().join("package"));
    let has_flag = |config: &str, variables: &[(&str, &str)]| {
        write(&scratch.path().join(".cargo/config.toml"), config);
        let module = built(builder(&folder).envs(variables.iter().copied()));
        assert!(!holds(&module, scratch.path()), "{config} {variables:?}");
        holds(&module, "with the user's flag")
    };
    assert!(!has_flag("", &[]));
    assert!(has_flag("", &[("RUSTFLAGS", "--cfg own_flag")]));
    assert!(has_flag("", &[("CARGO_ENCODED_RUSTFLAGS", "--cfg\x1fown_flag")]));
    assert!(has_flag("build.rustflags = '--cfg own_flag'", &[]));
    assert!(has_flag("target.wasm32-wasip2.rustflags = ['--cfg', 'own_flag']", &[]));
    assert!(has_flag(r#"target.'cfg(target_os = "wasi")'.rustflags = ['--cfg', 'own_flag']"#, &[]));
    assert!(!has_flag("target.'cfg(unix)'.rustflags = ['--cfg', 'own_flag']", &[]));
}

#[test]
fn a_go_project_gives_one_digest_in_two_folders_and_homes() {
    let generated = in_checkout("target/go-projects");
    if !World::can(generated.join("generated").exists(), "Go, with which `make test` generates projects") {
        return;
    }
    let scratch = Folder::new("oarlock-build-").unwrap();
    let (first, home) = (scratch.path().join("first"), scratch.path().join("home"));
    succeed(Command::new("cp").arg("-R").args([&generated.join("older"), &first]));
    assert!(oarlock(&first, None, &["init"]).0);
    std::fs::create_dir(&home).unwrap();
    succeed(Command::new("cp").arg("-R").args([&first, &home.join("second")]));

    // Go's caches are shared, because a build without them takes minutes.
    let setting = |name: &str| succeed(Command::new("go").args(["env", name]));
    let shared = ["GOCACHE", "GOMODCACHE", "GOENV"].map(|name| (name, setting(name)));
    let module = built(&mut builder(&first));
    assert_eq!(digest(&module), digest(&built(builder(&home.join("second")).env("HOME", &home).envs(shared))));
    for local in
        [scratch.path().into(), PathBuf::from(setting("GOMODCACHE")), Path::new(&setting("GOROOT")).join("src")]
    {
        assert!(!holds(&module, &local), "{}", local.display());
    }
    assert!(holds(&module, "example.com/older/cmd/oarlock/main.go"));
}

#[test]
fn the_modules_that_make_builds_name_no_folder_of_this_machine() {
    let module = module("ingress-routes");
    assert!(!holds(&module, home_of("CARGO_HOME", ".cargo").join("registry")) && !holds(&module, in_checkout("sdk")));
    assert!(holds(&module, "/cargo/registry/src/"));
}

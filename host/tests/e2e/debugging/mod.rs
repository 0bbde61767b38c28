//! `oarlock why`, `diff` and `replay`.

mod diff;
mod replay;
mod why;

use crate::harness::*;

/// Runs a command in the test's folder, as a user of its own in the audit log. Returns its exit code and its outputs.
async fn command(world: &World, arguments: &str) -> (i32, String) {
    let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_oarlock"));
    command.env(CACHE_DIR, shared_cache());
    command.args(arguments.split(' ')).current_dir(world.folder.path()).env("KUBECONFIG", world.launch().kubeconfig());
    let output = command.env_remove("CLICOLOR_FORCE").output().await.unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in:\n{text}");
    }
}

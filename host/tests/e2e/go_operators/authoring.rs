//! `oarlock new --lang go` and `oarlock dev`.

use std::time::{Duration, Instant};

use super::*;

/// A first build takes minutes.
async fn says(dev: &mut Process, part: &str) {
    let began = Instant::now();
    while !dev.log().contains(part) {
        dev.check_running().unwrap();
        assert!(began.elapsed() < Duration::from_mins(20) && !dev.log().contains("error:"), "{part}: {}", dev.log());
        tokio::time::sleep(A_WHILE).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_go_project_reconciles_its_sample_under_dev_and_again_after_a_save() {
    let Some(world) = world().await else { return };
    let parent = world.folder.path().to_owned();
    let folder = parent.join("widgets");
    tokio::task::spawn_blocking(move || succeed(&parent, &["new", "widgets", "--lang", "go"])).await.unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_oarlock"));
    command.args(["dev", "--context", "oarlock"]).current_dir(&folder).env("KUBECONFIG", world.plane().kubeconfig());
    let mut dev =
        Process::start(command.env(CACHE_DIR, world.folder.path().join("cache")), &folder.join("dev.log")).unwrap();
    says(&mut dev, "default/widget-sample").await;

    let file = folder.join("internal/controller/widget_controller.go");
    let source = std::fs::read_to_string(&file).unwrap();
    std::fs::write(
        file,
        source.replace("_ = logf.FromContext(ctx)", r#"logf.FromContext(ctx).Info("after the save")"#),
    )
    .unwrap();
    says(&mut dev, "after the save").await;
    dev.signal(rustix::process::Signal::INT);
    eventually!(dev.exit_status().is_some_and(|status| status.success()));
}

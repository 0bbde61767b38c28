//! A webhook that traps, spins or fails.

use super::*;

#[tokio::test]
async fn a_failure_on_anothers_kind_lets_the_request_pass_with_a_warning_unless_the_manifest_says_fail() {
    let world = World::new().await;
    world.plugin("puppet", "puppet", validating(CONFIG_MAP));
    let host = world.launch().serving().leading().await;
    let panics = || try_out(&world, CONFIG_MAP, steps(&json!([{"do": "panic", "text": "boom"}])));
    let warning = panics().await.unwrap().remove(0);
    assert!(
        warning.starts_with("a webhook was skipped: the plugin puppet failed: the module panicked at")
            && warning.ends_with("boom"),
        "{warning}"
    );
    assert!(host.said("the webhook failed")[0].contains("in puppet::mischief::give_up"));

    world.configure("puppet", strict(CONFIG_MAP, &json!([])));
    eventually!(panics().await.is_err_and(|error| error.code == 500 && error.message.ends_with("boom")));
    let error = try_out(&world, CONFIG_MAP, steps(&json!([{"do": "fail", "text": "no idea"}]))).await.unwrap_err();
    assert!(error.message.ends_with("the plugin puppet failed: no idea"), "{error}");
    assert_eq!(warnings(&world).await, [""; 0]);
    assert_eq!(host.metric("webhook_requests_total", r#"result="allowed""#).await, 1);
}

#[tokio::test]
async fn a_module_that_spins_fails_only_that_request_and_before_the_api_server_gives_up() {
    let world = World::new().await;
    world.plugin("puppet", "puppet", strict(CONFIG_MAP, &warn("fine")));
    let _host = world.launch().serving().leading().await;
    let mut spinning = std::pin::pin!(try_out(&world, CONFIG_MAP, steps(&json!([{"do": "spin"}]))));
    let mut answered = 0;
    let error = loop {
        tokio::select! {
            result = &mut spinning => break result.unwrap_err(),
            found = async { tokio::time::sleep(std::time::Duration::from_millis(200)).await; warnings(&world).await } => {
                assert_eq!(found, ["fine"]);
                answered += 1;
            }
        }
    };
    assert!(
        answered > 0 && error.message.contains("the plugin puppet failed: the module ran past its limit"),
        "{error}"
    );
}

#[tokio::test]
async fn webhooks_answer_while_reconciles_hold_all_of_their_memory() {
    let world = World::new().await;
    let mut spec = strict(CONFIG_MAP, &warn("fine"));
    (spec["config"]["noController"], spec["limits"]) = (false.into(), json!({"timeout": "10m"}));
    world.plugin("puppet", "puppet", spec);
    for number in 0..4 {
        world.script(&format!("s{number}"), json!([{"do": "sleep"}])).await;
    }
    let host = world.launch().serving().with("--guest-memory 128Mi").leading().await;
    eventually!(text(&host.units().await[0]["problem"]).contains("wait for their share"));
    assert_eq!(warnings(&world).await, ["fine"]);
}

#[tokio::test]
async fn a_failing_call_is_recorded_and_replays_with_no_cluster() {
    let world = World::new().await;
    world.set("known", "1").await;
    let mut spec = validating(CONFIG_MAP);
    spec["config"]["uses"] = json!([uses(CONFIG_MAP, "read")]);
    world.plugin("puppet", "puppet", spec);
    let folder = world.folder.path().join("recordings");
    let mut host = world.launch().serving().with(&format!("--record {}", folder.display())).leading().await;
    try_out(&world, CONFIG_MAP, steps(&json!([{"do": "deny", "text": "a refusal is no failure"}]))).await.unwrap_err();
    try_out(&world, CONFIG_MAP, steps(&json!([get("known"), {"do": "fail", "text": "no idea"}]))).await.unwrap();
    host.stop().await;
    let [file] = &recordings(&folder)[..] else { panic!("not one recording") };

    let (succeeded, said) = oarlock(&folder, None, &["replay", file.to_str().unwrap()]);
    let expected = [
        "puppet validating create configmaps",
        "1  get ConfigMap known",
        "replayed: retry: no idea",
        "same as the recording",
    ];
    assert!(!succeeded && expected.iter().all(|part| said.contains(part)), "{said}");
    let replay = oarlock_sdk::testing::replay(puppet::describe, file);
    assert_eq!(
        (replay.outcome, replay.divergence),
        (Err(oarlock_sdk::testing::Failure::Retry("no idea".into())), None)
    );
}

#[tokio::test]
async fn a_secrets_values_stay_out_of_the_log_the_reply_and_the_recording() {
    let world = World::new().await;
    world.plugin("puppet", "puppet", strict(SECRET, &json!([{"do": "leak"}])));
    let folder = world.folder.path().join("recordings");
    let host = world.launch().serving().with(&format!("--record {}", folder.display())).leading().await;
    let error = try_out(&world, SECRET, json!({"stringData": {"password": "hunter2-hunter2"}})).await.unwrap_err();
    let recording = std::fs::read_to_string(&recordings(&folder)[0]).unwrap();
    for told in [error.message, host.process.log(), recording] {
        assert!(told.contains("[secret]") && !told.contains("hunter2") && !told.contains("aHVudGVyMi"), "{told}");
    }
}

fn recordings(folder: &std::path::Path) -> Vec<std::path::PathBuf> {
    let files = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    files.filter(|file| file.extension().unwrap() == "json").collect()
}

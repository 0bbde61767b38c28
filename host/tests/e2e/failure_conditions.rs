//! A failed reconcile in the conditions of its primary.

use oarlock_core::write::Request;

use crate::harness::*;

#[tokio::test]
async fn a_failure_shows_in_the_condition_until_a_run_succeeds_and_other_conditions_stay() {
    let world = World::new().await;
    world.puppet(json!({"failureCondition": "Ready", "uses": [uses(SECRET, "read")]}));
    world.create(SECRET, "s", json!({"stringData": {"v": "hunter2"}})).await;
    world.script("s", json!([step("get", SECRET, "s", json!({})), {"do": "stall", "text": "hunter2 is wrong"}])).await;
    let theirs = json!({"status": {"conditions": [{"type": "Theirs", "reason": "Kept", "message": ""}]}});
    world.send(Request::merge_patch(format!("{}/status", world.path(SCRIPT, "s")), &theirs)).await.unwrap();
    let _host = world.host().await;
    let conditions = async || {
        let all = world.get(SCRIPT, "s").await["status"]["conditions"].take();
        items(&all).iter().map(|it| format!("{} {}", text(&it["reason"]), text(&it["message"]))).collect::<Vec<_>>()
    };
    let run = async |steps: Value| world.patch(SCRIPT, "s", json!({"spec": {"apply": steps}})).await;
    settles!(world, conditions().await, ["Kept ", "ReconcileFailed [secret] is wrong"]);
    assert_eq!(world.writes().iter().filter(|write| write.contains("status")).count(), 1);

    run(json!([{"do": "panic", "text": "boom"}])).await;
    eventually!(conditions().await[1].ends_with("boom"));
    run(json!([])).await;
    becomes!(conditions().await, ["Kept "]);

    run(json!([{"do": "fail", "text": "again"}])).await;
    becomes!(conditions().await, ["Kept ", "ReconcileFailed again"]);
    run(json!([{"do": "ready", "body": true, "text": "well"}])).await;
    settles!(world, conditions().await.pop().unwrap(), "Told well");
}

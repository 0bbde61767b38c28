//! The controller of examples/cronjob. Its native tests cover all that needs a clock.

use crate::harness::*;

const JOB: Kind = kind("batch/v1", "Job", "jobs");

#[tokio::test(flavor = "multi_thread")]
async fn a_due_time_gets_one_job_although_the_reply_is_lost_and_the_cache_is_behind() {
    let world = World::alone().await;
    crate::webhooks::install_cronjob(&world).await;
    let proxy = world.proxy().await;
    let mut host = world.launch().serving().through(&proxy).leading().await;

    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "busybox"}]});
    let spec =
        json!({"schedule": "@yearly", "timeZone": "Asia/Tokyo", "jobTemplate": {"spec": {"template": {"spec": pod}}}});
    let name = "n".repeat(57);
    world.create(CRONJOB, &name, json!({"spec": spec})).await;
    becomes!(world.get(CRONJOB, &name).await["status"].clone(), json!({"active": []}));

    let paused = proxy.pause_events("/jobs");
    let lost = proxy.times(1, Requests::Writes("/jobs"), Fault::LoseReply);
    let long_ago = json!({"status": {"lastScheduleTime": "2000-01-01T00:00:00Z"}});
    let path = format!("{}/status", world.path(CRONJOB, &name));
    world.send(oarlock_core::write::Request::merge_patch(path, &long_ago)).await.unwrap();
    lost.hit().await;
    eventually!(text(&world.get(CRONJOB, &name).await["status"]["lastScheduleTime"]).ends_with("-12-31T15:00:00Z"));
    drop(paused);
    let jobs = world.names(JOB).await;
    assert_eq!((jobs.len(), world.get(CRONJOB, &name).await["status"]["active"].take()), (1, json!(jobs)));

    host.stop().await;
    world.delete(JOB, &jobs[0]).await;
    let _restarted = world.launch().serving().leading().await;
    settles!(world, world.get(CRONJOB, &name).await["status"]["active"].clone(), json!([]));
    assert_eq!(world.writes().iter().filter(|write| write.contains(" jobs/")).count(), 1);
}

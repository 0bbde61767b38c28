//! Leaders that stop, die, freeze or lose touch. How long a change of leader takes is measured by `make bench`.

use rustix::process::Signal;

use crate::harness::*;

#[tokio::test]
async fn sigterm_waits_for_the_reply_to_a_write_and_cancels_guests_before_it_releases() {
    let world = World::new().await;
    world.plugin(
        "puppet",
        "puppet",
        json!({"config": {"uses": [uses(CONFIG_MAP, "children")]}, "limits": {"timeout": "1h"}}),
    );
    let (mut host, proxy) = world.proxied_host().await;
    let slow_write = proxy.rule(Requests::Writes("configmaps/first"), Fault::Hold);
    world.script("spinner", json!([{"do": "spin"}])).await;
    world.script("writer", json!([put("child", "first", "x"), put("child", "second", "x")])).await;
    slow_write.hit().await;
    becomes!(host.metric("reconciles_running", "").await, 2);

    host.signal(Signal::TERM);
    eventually!(!host.said("stopping").is_empty());
    tokio::time::sleep(A_WHILE).await;
    assert!(world.holds().await[0][1].is_string(), "released while a write could still land");
    drop(slow_write);
    host.stop().await;
    assert_eq!(
        (world.holds().await[0][1].clone(), world.names(CONFIG_MAP).await),
        (Value::Null, vec!["first".to_owned()])
    );
}

#[tokio::test]
async fn a_write_that_gets_no_reply_leaves_the_lease_to_run_out() {
    let world = World::new().await;
    world.ingress_routes();
    let (mut host, proxy) = world.proxied_host().await;
    let hung = proxy.rule(Requests::Work, Fault::Hang);
    world.ingress("a", Some("public")).await;
    hung.hit().await;
    host.stop().await;
    let held: Vec<_> =
        world.holds().await.into_iter().filter(|[_, holder, _]| holder.is_string()).map(|[class, ..]| class).collect();
    assert_eq!(held, ["public"]);
}

#[tokio::test]
async fn a_warm_standby_takes_over_from_a_leader_that_was_killed() {
    let world = World::new().await;
    world.ingress_routes();
    let mut leader = world.launch().brisk().leading().await;
    let proxy = world.proxy().await;
    let standby = world.launch().through(&proxy).brisk().ready().await;
    for kind in ["ingresses", "services", "configmaps", "%2Fplugin"] {
        eventually!(proxy.seen(Requests::Watches(kind)).len() == 1);
    }
    stays_a_while!(proxy.seen(Requests::Work).len() + proxy.seen(Requests::Writes("leases/ingress-routes")).len(), 0);
    leader.signal(Signal::KILL);
    world.ingress("a", None).await;
    becomes!((world.address("a").await, standby.leads().await.len()), (json!("192.0.2.10"), 2));
}

#[tokio::test]
async fn a_leader_that_thaws_after_another_took_over_writes_nothing() {
    let world = World::new().await;
    world.ingress_routes();
    let mut frozen = world.launch().brisk().leading().await;
    let standby = world.launch().brisk().ready().await;
    frozen.signal(Signal::STOP);
    // These events wait in its sockets.
    for n in 0..10 {
        world.ingress(&format!("i{n}"), None).await;
    }
    becomes!((world.writes().len(), standby.leads().await.len()), (20, 2));
    frozen.signal(Signal::CONT);
    settles!(world, (frozen.said("stopped leading").len(), world.writes().len()), (2, 20));
}

#[tokio::test]
async fn losing_one_lease_stops_that_unit_alone_and_it_stands_again() {
    let world = World::new().await;
    world.ingress_routes();
    let proxy = world.proxy().await;
    let host = world.launch().through(&proxy).brisk().leading().await;
    let blocked = proxy.rule(Requests::Writes("leases/ingress-routes-internal"), Fault::Drop);
    becomes!(host.leads().await, ["public"]);
    world.ingress("internal", Some("internal")).await;
    world.ingress("public", Some("public")).await;
    stays_a_while!(
        (world.address("public").await, world.address("internal").await),
        (json!("192.0.2.10"), Value::Null)
    );
    assert!(text(&host.units().await[0]["problem"]).contains("can't write the Lease"));
    drop(blocked);
    becomes!(world.address("internal").await, "192.0.2.20");
    assert_eq!(host.said("stopped leading").len(), 1);
}

#[tokio::test]
async fn one_renewal_that_hangs_or_loses_its_reply_does_not_end_a_term() {
    let world = World::new().await;
    world.puppet(json!({}));
    let (host, proxy) = world.proxied_host().await;
    for fault in [Fault::Hang, Fault::LoseReply] {
        let rule = proxy.times(1, Requests::Writes("leases"), fault);
        rule.hit().await;
        // Enough renewals to pass the deadline that the failed one would have moved.
        let renewals = proxy.seen(Requests::Writes("leases")).len();
        eventually!(proxy.seen(Requests::Writes("leases")).len() >= renewals + 5);
    }
    assert_eq!((host.leads().await.len(), host.said("stopped leading").len()), (1, 0));
}

#[tokio::test]
async fn a_lease_that_someone_deletes_is_made_again_by_one_leader() {
    let world = World::new().await;
    world.puppet(json!({}));
    let hosts = [world.host().await, world.launch().ready().await];
    world.system().delete(LEASE, text(&hosts[0].units().await[0]["lease"])).await;
    becomes!(world.holds().await.len(), 1);
    stays_a_while!([hosts[0].leads().await.len(), hosts[1].leads().await.len()], [1, 0]);
}

#[tokio::test]
async fn a_leader_that_cant_work_leaves_the_lease_to_a_replica_that_can() {
    let world = World::new().await;
    world.puppet(json!({}));
    let proxy = world.proxy().await;
    let hindered = world.launch().through(&proxy).brisk().leading().await;
    let healthy = world.launch().brisk().ready().await;
    let _forbidden = proxy.rule(Requests::All("scripts"), Fault::Status(403));
    proxy.cut("scripts");
    world.script("s", json!([])).await;
    healthy.first("s").await;
    assert_eq!((hindered.leads().await.len(), hindered.said("released the Lease").len()), (0, 1));
}

#[tokio::test]
async fn a_lease_that_a_policy_refuses_shows_in_status() {
    let world = World::new().await;
    world.puppet(json!({}));
    let proxy = world.proxy().await;
    let _refused = proxy.rule(Requests::Writes("leases"), Fault::Status(422));
    let host = world.launch().through(&proxy).ready().await;
    eventually!(text(&host.units().await[0]["problem"]).contains("the proxy answered 422"));
}

#[tokio::test]
async fn a_new_leader_that_cant_catch_up_gives_the_lease_back() {
    let world = World::new().await;
    world.puppet(json!({}));
    let mut first = world.launch().brisk().leading().await;
    let proxy = world.proxy().await;
    let unlucky = world.launch().through(&proxy).brisk().ready().await;
    let _overloaded = proxy.rule(Requests::Reads("scripts"), Fault::Status(503));
    first.signal(Signal::KILL);
    becomes!(unlucky.said("released the Lease").len(), 1);
    world.script("s", json!([])).await;
    world.host().await.first("s").await;
}

#[tokio::test]
async fn removing_a_class_is_no_loss_of_leadership() {
    let world = World::new().await;
    let classes = |round: usize| (0..20).map(|n| json!({"name": format!("c{round}-{n}")})).collect::<Vec<_>>();
    world.plugin("puppet", "puppet-classes", json!({"classes": classes(0)}));
    let host = world.host().await;
    for round in 1..8 {
        world.configure("puppet", json!({"classes": classes(round)}));
        becomes!(host.said("leading").iter().filter(|line| *line == "leading").count() >= 20 * (round + 1), true);
    }
    becomes!(host.said("released the Lease").len(), 20 * 7);
    assert_eq!((host.said("leading").len(), host.complaints()), (20 * 8, vec![]));
}

#[tokio::test]
async fn sigterm_leaves_the_lease_to_run_out_while_an_http_request_has_no_answer() {
    let world = World::new().await;
    let service = Service::start("http", |_| answer(200, "")).await;
    world.plugin("puppet", "puppet", json!({"network": [{"origin": service.origin}], "limits": {"timeout": "1h"}}));
    let mut host = world.host().await;
    let steps =
        ["/hang", "/next"].map(|path| json!({"do": "http", "url": format!("{}{path}", service.origin), "try": true}));
    world.script("s", json!(steps)).await;
    becomes!(service.requests(), ["GET /hang"]);
    host.stop().await;
    assert!(world.holds().await[0][1].is_string());
    assert_eq!(service.requests(), ["GET /hang"]);
}

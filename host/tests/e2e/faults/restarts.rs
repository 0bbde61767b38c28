//! A control plane that restarts or goes back in time.

use std::process::Command;

use crate::harness::*;

#[tokio::test]
async fn the_host_outlasts_restarts_of_the_api_server_and_of_etcd() {
    let mut world = World::alone().await;
    world.ingress_routes();
    let host = world.launch().brisk().leading().await;
    for server in ["api-server", "etcd"] {
        // A write whose reply is lost with the server would rightly be sent again.
        world.idle().await;
        let plane = world.own_plane.as_mut().unwrap();
        if server == "etcd" {
            plane.stop_etcd();
        } else {
            plane.stop_api_server();
        }
        becomes!(host.leads().await.len(), 0);
        assert_eq!((host.ask("/healthz").await.0, host.ask("/readyz").await.0), (200, 200));
        plane.start_servers().await.unwrap();
        world.ingress(server, None).await;
        becomes!(world.address(server).await, "192.0.2.10");
    }
    becomes!(host.leads().await.len(), 2);
    // A server that has just started may refuse a write.
    let stored = || world.writes().into_iter().filter(|it| it.contains(" 20")).collect::<Vec<_>>();
    let writes = |name| [format!("patch configmaps/{name}-routes 201"), format!("patch ingresses/{name}/status 200")];
    settles!(world, stored(), ["api-server", "etcd"].map(writes).concat());
}

#[tokio::test]
async fn after_etcd_is_restored_from_a_backup_the_caches_follow_it_back() {
    let mut world = World::alone().await;
    world.puppet(json!({"uses": [uses(CONFIG_MAP, "read")]}));
    world.script("s", json!([get("changed"), get("added")])).await;
    world.set("changed", "old").await;
    let (backup, live) = (world.folder.path().join("backup"), world.plane().etcd_data());
    let plane = world.own_plane.as_mut().unwrap();
    plane.stop_servers();
    assert!(Command::new("cp").arg("-R").args([&live, &backup]).status().unwrap().success());
    plane.start_servers().await.unwrap();

    // The proxy hides the outage from one host: to it, the watches merely end, and only the versions tell.
    let (told, proxy) =
        (world.launch().with("--lease-duration 10m --renew-deadline 9m").leading().await, world.proxy().await);
    let untold =
        world.launch().through(&proxy).with("--lease-duration 10m --renew-deadline 9m").apart().leading().await;
    for n in 0..200 {
        world.set("changed", &format!("new{n}")).await;
    }
    world.set("added", "new").await;
    let seen = |host: &Host| [0, 1].map(|place| host.last("s")[place]["v"].clone());
    becomes!([seen(&told), seen(&untold)], [["new199", "new"]; 2]);

    let outage = proxy.rule(Requests::All(""), Fault::Hold);
    let plane = world.own_plane.as_mut().unwrap();
    plane.stop_servers();
    std::fs::remove_dir_all(&live).unwrap();
    std::fs::rename(&backup, &live).unwrap();
    plane.start_servers().await.unwrap();
    drop(outage);
    becomes!([seen(&told), seen(&untold)], [0, 1].map(|_| [json!("old"), Value::Null]));
    world.set("changed", "newest").await;
    becomes!([seen(&told)[0].clone(), seen(&untold)[0].clone()], ["newest"; 2]);
}

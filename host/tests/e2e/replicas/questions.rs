//! `why` and `status` on a replica that does not lead what is asked about.

use rustix::process::Signal;

use super::*;

/// Asks until every replica has answered, which on a busy machine can take longer than the command waits.
async fn ask_all(world: &World, host: &Host, line: &str) -> String {
    let mut patience = Patience::new();
    loop {
        let answer = ask(world, host, line).await;
        if !answer.contains("has not answered") {
            return answer;
        }
        patience.wait("all replicas to answer", &answer).await;
    }
}

#[tokio::test]
async fn any_replica_tells_what_the_others_have_done_and_names_one_that_does_not_answer() {
    let world = World::new().await;
    let config =
        json!({"uses": [uses(CONFIG_MAP, "read")], "apply": [get("absent"), {"do": "stall", "text": "no luck"}]});
    world.plugin("puppet", "puppet", json!({"config": config, "shards": 2}));
    create_scripts(&world, 30).await;
    let mut hosts = [eager(&world).leading().await, eager(&world).ready().await];
    settles!(world, loads(&hosts).await, [1, 1]);
    let (far, namespace) = (runs([&hosts[1]]).pop_first().unwrap().0, &world.namespace);

    let why = ask_all(&world, &hosts[0], &format!("why script/{far} -n {namespace}")).await;
    for part in [&format!(", led by {}", hosts[1].identity()), "has stalled", "waits for ConfigMap", "no luck"] {
        assert!(why.contains(part), "{why}");
    }
    for host in &hosts {
        let readers = ask_all(&world, host, &format!("why cm/absent -n {namespace} --json")).await;
        assert_eq!(serde_json::from_str::<Value>(&readers).unwrap()["dependentCount"], 30);
        let status = ask_all(&world, host, "status").await;
        assert_eq!(status.matches("leading").count(), 2, "{status}");
        assert_eq!(status.matches("keys are failing").count(), 2, "{status}");
        assert!(hosts.iter().all(|host| status.contains(&host.identity())), "{status}");
    }
    let is_clean = |lease: &Value| !lease.to_string().contains("no luck") && !lease.to_string().contains("question");
    eventually!(world.system().list(LEASE).await.iter().all(is_clean));

    hosts[1].signal(Signal::STOP);
    let status = ask(&world, &hosts[0], "status").await;
    assert!(status.contains(&format!("{} has not answered", hosts[1].identity())), "{status}");
}

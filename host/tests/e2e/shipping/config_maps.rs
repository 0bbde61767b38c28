//! Modules in ConfigMaps.

use std::io::Write as _;

use super::*;

fn zipped(bytes: &[u8]) -> Vec<u8> {
    let mut zip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    zip.write_all(bytes).unwrap();
    zip.finish().unwrap()
}

#[tokio::test]
async fn a_config_map_may_come_late_be_plain_or_zipped_and_swaps_when_it_is_edited() {
    let world = World::new().await;
    let mut spec = World::example_spec("ingress-routes");
    spec["module"] = json!({"configMap": {"name": "routes", "key": "module"}});
    world.configure("routes", spec);
    world.create(NAMESPACE, &world.system().namespace, json!({})).await;
    let host = world.host().await;
    let refusal_becomes = async |part: &str| eventually!(host.error("routes").await.contains(part));
    refusal_becomes("ConfigMap routes: there is none in the host's namespace").await;
    world.system().create(CONFIG_MAP, "routes", json!({"binaryData": {"other": ""}})).await;
    refusal_becomes(r#"has no key "module", but has ["other"]"#).await;

    let (first, second) = (module("ingress-routes"), module("ingress-routes-count"));
    store(&world, "routes", &first).await;
    assert_serves(&world, "192.0.2.10").await;
    store(&world, "routes", &zipped(&second)).await;
    becomes!(host.plugin("routes").await["digest"].clone(), digest(&second));

    store(&world, "routes", &zipped(&first)[..5000]).await;
    refusal_becomes("can't unzip it").await;
    store(&world, "routes", &zipped(&vec![0; 1 << 20]).repeat(129)).await;
    refusal_becomes("unzips to more than the limit of 128Mi").await;
    world.system().delete(CONFIG_MAP, "routes").await;
    refusal_becomes("there is none").await;
    assert_serves(&world, "192.0.2.10").await;
    assert_eq!(host.plugin("routes").await["digest"], digest(&second));
}

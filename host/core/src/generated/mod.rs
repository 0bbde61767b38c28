//! Tests that keep the checkout's generated files equal to the types that they are made from.

mod crd;
mod schemas;

fn check(path: &str, text: &str) {
    let file = format!("{}/../../{path}", env!("CARGO_MANIFEST_DIR"));
    if std::env::var_os("UPDATE_GENERATED").is_some() {
        std::fs::write(&file, text).unwrap();
    }
    let stored = std::fs::read_to_string(&file).unwrap();
    assert!(stored == text, "{path} is stale; run the test with UPDATE_GENERATED=1");
}

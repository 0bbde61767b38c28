//! Makes a component of what the Go compiler builds, which is a core module for WASI preview 1.

use anyhow::Context as _;
use wasi_preview1_component_adapter_provider::{
    WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER,
};
use wit_component::{ComponentEncoder, StringEncoding, embed_component_metadata};
use wit_parser::Resolve;

use crate::dev::FILES;

const WIT: &str = "wit/reconcile.wit";
const WORLD: &str = "package oarlock:go; world operator {
    include oarlock:reconcile/module-with-events@0.1.0;
    export oarlock:reconcile/webhooks@0.1.0;
}";

pub fn encode(mut module: Vec<u8>) -> anyhow::Result<Vec<u8>> {
    let (_, text) = FILES.iter().find(|(path, _)| *path == WIT).context("this binary lacks the WIT file")?;
    let mut resolve = Resolve::new();
    resolve.push_str(WIT, text)?;
    let package = resolve.push_str("go.wit", WORLD)?;
    let world = resolve.select_world(&[package], None)?;
    embed_component_metadata(&mut module, &resolve, world, StringEncoding::UTF8)?;
    let mut encoder = ComponentEncoder::default();
    encoder.module(&module).context("the entry point must import the project's copy of the SDK")?;
    encoder.adapter(WASI_SNAPSHOT_PREVIEW1_ADAPTER_NAME, WASI_SNAPSHOT_PREVIEW1_REACTOR_ADAPTER)?.encode()
}

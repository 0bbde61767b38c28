//! The `oarlock` binary with real modules, against a real etcd and kube-apiserver. Run these with `make test`,
//! which builds the modules first.

mod bad_input;
mod calls;
mod commands;
mod examples;
#[allow(dead_code)]
mod harness;
mod noop;
mod promises;

//! The `oarlock` binary with real modules, against a real etcd and kube-apiserver. Run these with `make test`,
//! which builds the modules first.

mod bad_input;
mod calls;
mod chaos;
mod children;
mod commands;
mod conformance;
mod counts;
mod debugging;
mod deploy;
mod dev;
mod examples;
mod faults;
mod harness;
mod network;
mod noop;
mod plugins;
mod promises;
mod released;
mod shipping;
mod tutorial;

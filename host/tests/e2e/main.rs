//! The `oarlock` binary with real modules, against a real etcd and kube-apiserver. Run these with `make test`,
//! which builds the modules first.

mod bad_input;
mod borrowing;
mod calls;
mod chaos;
mod children;
mod commands;
mod conformance;
mod control_plane;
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
mod server_answers;
mod shipping;
mod tutorial;

const HOSTS_SHARE_A_CACHE: bool = true;

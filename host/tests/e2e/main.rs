//! The `oarlock` binary with real modules, against a real etcd and kube-apiserver. Run these with `make test`,
//! which builds the modules first.

mod authoring;
mod bad_input;
mod borrowing;
mod calls;
mod chaos;
mod children;
mod commands;
mod conformance;
mod control_plane;
mod counts;
mod cronjob_controller;
mod debugging;
mod deploy;
mod event_limits;
mod examples;
mod failure_conditions;
mod faults;
mod field_reads;
mod go_operators;
mod harness;
mod network;
mod noop;
mod plugin_metrics;
mod plugins;
mod promises;
mod reaching;
mod released;
mod replicas;
mod rollouts;
mod server_answers;
mod shipping;
mod webhooks;

const HOSTS_SHARE_A_CACHE: bool = true;
const SERVERS_SAVE_CPU: bool = true;

//! The promises of `docs/promises.md`. Each module starts with the test that is named after its promise.

mod p01_classes;
mod p02_one_class;
mod p03_reads_wake;
mod p04_no_echo;
mod p05_own_writes;
mod p06_no_op;
mod p07_conflicts;
mod p08_kinds;
mod p09_partial_cache;
mod p10_versions;
mod p11_swap;
mod p12_leader;
mod p13_grants;
mod p14_takeover;

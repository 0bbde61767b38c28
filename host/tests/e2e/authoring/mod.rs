//! What an author runs: `oarlock build` and `dev`, and the tutorial.
//! Tests start in the order of their names, and these are long.

mod dev;
mod reproducible;
mod tutorial;

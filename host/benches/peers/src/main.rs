//! `kube-peers plain|tuned CLASS ADDRESS` does the job of `examples/ingress-routes` for one class.
//!
//! Neither elects a leader or lets go of an Ingress that leaves its class, which only saves them work.

mod job;
mod plain;
mod tuned;

use anyhow::bail;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [style, class, address] = &arguments[..] else { bail!("usage: kube-peers plain|tuned CLASS ADDRESS") };
    let job = job::Job::start(class, address).await?;
    match style.as_str() {
        "plain" => plain::run(job).await,
        "tuned" => tuned::run(job).await,
        _ => bail!("{style} is neither plain nor tuned"),
    }
    Ok(())
}

//! The flags that `run` and `diff` share for recording.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context as _;

use crate::reconcile::recordings::{Keep, Recordings};

#[derive(clap::Args)]
#[command(next_help_heading = "Recording")]
pub struct RecordingFlags {
    /// Keep reconciles in this folder, for `oarlock replay`: of `run` those that fail, of `diff` all
    #[arg(long, value_name = "DIR")]
    record: Option<PathBuf>,
    /// Go on recording payloads after a reconcile has handled a Secret, the stash, HTTP, TCP, or a pod's command or log
    #[arg(long, requires = "record")]
    record_secrets: bool,
}

impl RecordingFlags {
    pub fn open(&self, keep: Keep) -> anyhow::Result<Option<Arc<Recordings>>> {
        let open = |folder: &PathBuf| {
            Recordings::open(folder.clone(), keep, self.record_secrets)
                .with_context(|| format!("can't record in {}; name a folder that may be written", folder.display()))
        };
        Ok(self.record.as_ref().map(open).transpose()?.map(Arc::new))
    }
}

//! What a process uses, as Linux tells it.

use std::time::Duration;

#[derive(Clone, Copy)]
pub struct Usage(pub u32);

fn field(text: &str, name: &str) -> Option<u32> {
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
}

impl Usage {
    fn read(self, file: &str) -> String {
        std::fs::read_to_string(format!("/proc/{}/{file}", self.0)).unwrap()
    }

    fn field(self, file: &str, name: &str) -> u32 {
        field(&self.read(file), name).unwrap()
    }

    pub fn resident_kib(self) -> u32 {
        self.field("status", "VmRSS:")
    }

    pub fn peak_mib(self) -> f64 {
        f64::from(self.field("status", "VmHWM:")) / 1024.0
    }

    /// Pages that processes share count in equal parts for each.
    pub fn proportional_mib(self) -> f64 {
        f64::from(self.field("smaps_rollup", "Pss:")) / 1024.0
    }

    /// What no file backs, so that the kernel can't take it back.
    pub fn anonymous_kib(self) -> u32 {
        self.field("smaps_rollup", "Anonymous:")
    }

    pub fn anonymous_mib(self) -> f64 {
        f64::from(self.anonymous_kib()) / 1024.0
    }

    /// Waits for a child to come and go, and returns its peak memory as last seen.
    pub async fn child_peak_mib(self) -> f64 {
        let mut peak = None;
        loop {
            let threads = std::fs::read_dir(format!("/proc/{}/task", self.0)).unwrap().flatten();
            let children: String =
                threads.filter_map(|it| std::fs::read_to_string(it.path().join("children")).ok()).collect();
            let status = |child| std::fs::read_to_string(format!("/proc/{child}/status")).ok();
            match (children.split_whitespace().find_map(|child| field(&status(child)?, "VmHWM:")), peak) {
                (None, Some(peak)) => return f64::from(peak) / 1024.0,
                (now, _) => peak = now,
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    pub fn threads(self) -> u32 {
        self.field("status", "Threads:")
    }

    pub fn descriptors(self) -> u32 {
        std::fs::read_dir(format!("/proc/{}/fd", self.0)).unwrap().count().try_into().unwrap()
    }

    pub fn mappings(self) -> u32 {
        self.read("maps").lines().count().try_into().unwrap()
    }

    /// The processor time of the process and of its children that have ended, in steps of 10 ms.
    pub fn whole_cpu(self) -> Duration {
        let stat = self.read("stat");
        let ticks = stat.rsplit(") ").next().unwrap().split(' ').skip(11).take(4);
        Duration::from_millis(10 * ticks.map(|ticks| ticks.parse::<u64>().unwrap()).sum::<u64>())
    }

    /// The exact processor time of its living threads.
    pub fn cpu(self) -> Duration {
        let threads = std::fs::read_dir(format!("/proc/{}/task", self.0)).unwrap();
        let nanos = threads.filter_map(|thread| {
            std::fs::read_to_string(thread.ok()?.path().join("schedstat")).ok()?.split(' ').next()?.parse().ok()
        });
        nanos.map(Duration::from_nanos).sum()
    }

    /// Waits until the process has been all but idle for half a second.
    pub async fn until_idle(self) {
        loop {
            let before = self.cpu();
            tokio::time::sleep(Duration::from_millis(500)).await;
            if self.cpu().abs_diff(before) < Duration::from_millis(15) {
                return;
            }
        }
    }
}

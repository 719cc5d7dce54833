//! Keeps the page cache full, as it is on any server that has run for a while.
//!
//! Some hypervisors supply a page only at its first use, and take it back seconds after it is
//! freed. Kafka writes to the page cache, so it would pay for that with every page. A full cache
//! gives it pages that were in use a moment ago.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use anyhow::Context;

use crate::Timing;
use crate::cpu_time::numbers;

/// The kernel keeps some memory free whatever is read.
const FREE_BYTES_LEFT: u64 = 256 << 20;
const STEP_BYTES: u64 = 64 << 20;

/// A sparse file without a name. Reading it takes memory and no disk; dropping it frees the memory.
pub(super) struct PageCacheFiller(File);

impl PageCacheFiller {
    pub(super) fn new(dir: &Path) -> io::Result<Self> {
        tempfile::tempfile_in(dir).map(Self)
    }

    /// Takes the memory that is free, up to four times what a run may write.
    pub(super) async fn fill(&self, timing: Timing) -> anyhow::Result<()> {
        let meminfo = fs::read_to_string("/proc/meminfo")?;
        let (_, free_kib) = meminfo.split_once("MemFree:").context("no MemFree in meminfo")?;
        let bytes = (numbers(free_kib, 0, 1)?[0] << 10).saturating_sub(FREE_BYTES_LEFT);
        let steps = bytes.min(4 * (u64::from(timing.max_mib) << 20)).div_ceil(STEP_BYTES);
        self.0.set_len(self.0.metadata()?.len() + steps * STEP_BYTES)?;
        let mut buffer = vec![0; 256 << 10];
        for _ in 0..steps {
            let mut step = (&self.0).take(STEP_BYTES);
            while step.read(&mut buffer)? > 0 {}
            tokio::task::yield_now().await;
        }
        Ok(())
    }
}

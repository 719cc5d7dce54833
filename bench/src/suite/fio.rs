//! The disk's own limits, as fio finds them with O_DIRECT. It may use every CPU.

use std::process::Command;
use std::time::Duration;

use anyhow::Context;
use flushline_launcher::cpus;
use serde_json::Value;

use super::figures::{Figures, Quantity};
use crate::Timing;
use crate::process::{Process, ScratchDir};
use crate::summary::MIB;

const SWEEP_WRITE_MIB: [u32; 4] = [1, 2, 4, 8];
const SWEEP_IN_FLIGHT: [u32; 2] = [1, 4];
const SWEEP_FILE_MIB: u32 = 1024;
/// Room for the largest write of each writer.
const SWEEP_FILE_STEP_MIB: u32 = 32;

/// The best of a sweep of sequential writes over written blocks, each followed by fdatasync. With
/// several in flight, each writer has a part of the file.
pub(super) async fn sweep(scratch: &ScratchDir, timing: Timing) -> anyhow::Result<Figures> {
    let file_mib = SWEEP_FILE_MIB.min(timing.max_mib).next_multiple_of(SWEEP_FILE_STEP_MIB);
    let patterns =
        SWEEP_WRITE_MIB.map(|mib| SWEEP_IN_FLIGHT.map(|writers| (mib, writers))).concat();
    let mut jobs = format!("--name=layout --rw=write --bs=8m --size={file_mib}m --end_fsync=1");
    for &(mib, writers) in &patterns {
        let (part_mib, runtime) = (file_mib / writers, runtime(timing.duration / 3));
        jobs += &format!(
            " --name=sweep --stonewall --rw=write --bs={mib}m --fdatasync=1 --numjobs={writers} \
             --size={part_mib}m --offset_increment={part_mib}m --time_based {runtime}"
        );
    }
    let report = Report::of(scratch, &jobs).await?;
    let mut best = (0.0, patterns[0]);
    for (job, &pattern) in (1..).zip(&patterns) {
        let speed = report.number(job, "write/bw_bytes")? / MIB;
        if speed > best.0 {
            best = (speed, pattern);
        }
    }
    let (speed, (mib, writers)) = best;
    Ok(Figures::from([
        (Quantity::MibPerSecond, speed),
        (Quantity::SweepWriteMib, mib.into()),
        (Quantity::SweepInFlight, writers.into()),
    ]))
}

/// 4 KiB synced writes over blocks that are already written, which is the fastest kind. With
/// O_DSYNC fio times a write and its sync as one; percentiles of the two apart would not add up.
pub(super) async fn small_write(scratch: &ScratchDir, timing: Timing) -> anyhow::Result<Figures> {
    let (mib, runtime) = (timing.max_mib.min(64), runtime(timing.duration));
    let job = format!(
        "--name=small --rw=write --bs=4k --sync=dsync --overwrite=1 --time_based --size={mib}m {runtime}"
    );
    let report = Report::of(scratch, &job).await?;
    Ok(Figures::from([
        (Quantity::P50Ms, report.number(0, "write/clat_ns/percentile/50.000000")? / 1e6),
        (Quantity::P99Ms, report.number(0, "write/clat_ns/percentile/99.000000")? / 1e6),
    ]))
}

/// 1 MiB reads, one at a time, once through a file that fio writes first.
pub(super) async fn read(scratch: &ScratchDir, mib: u32) -> anyhow::Result<Figures> {
    let report =
        Report::of(scratch, &format!("--name=read --rw=read --bs=1m --size={mib}m")).await?;
    Ok([(Quantity::MibPerSecond, report.number(0, "read/bw_bytes")? / MIB)].into())
}

fn runtime(time: Duration) -> String {
    format!("--runtime={}ms", time.as_millis().max(1))
}

struct Report(Value);

impl Report {
    async fn of(scratch: &ScratchDir, jobs: &str) -> anyhow::Result<Self> {
        let arguments = format!(
            "--output-format=json --output=fio.json --name=global --filename=data --thread \
             --direct=1 --ioengine=psync --group_reporting {jobs}"
        );
        let mut command = Command::new("fio");
        command.args(arguments.split(' '));
        Process::spawn_on(0..cpus::count(), &mut command, scratch)?.finish().await?;
        let report = std::fs::read_to_string(scratch.path().join("fio.json"))?;
        // fio puts its notices before the JSON.
        Ok(Self(serde_json::from_str(&report[report.find('{').unwrap_or(0)..])?))
    }

    fn number(&self, job: usize, path: &str) -> anyhow::Result<f64> {
        let number = self.0.pointer(&format!("/jobs/{job}/{path}")).and_then(Value::as_f64);
        number.with_context(|| format!("fio's report has no {path}"))
    }
}

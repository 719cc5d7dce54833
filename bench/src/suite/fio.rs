//! The disk's own limits, as fio finds them: one job, O_DIRECT, one operation at a time.

use anyhow::Context;
use serde_json::Value;

use super::trials::{Figures, Quantity};
use crate::Timing;
use crate::process::{Process, Scratch};
use crate::summary::MIB;

/// 1 MiB writes, each followed by fdatasync, once through a fallocated file.
pub(super) async fn write(scratch: &Scratch, timing: Timing) -> anyhow::Result<Figures> {
    run(scratch, "write", &format!("--bs=1m --fdatasync=1 --fallocate=native {}", span(timing)))
        .await
}

/// 4 KiB synced writes over blocks that are already written, which is the fastest kind. With
/// O_DSYNC fio times a write and its sync as one; percentiles of the two apart would not add up.
pub(super) async fn small_write(scratch: &Scratch, timing: Timing) -> anyhow::Result<Figures> {
    let span = span(Timing { max_mib: timing.max_mib.min(64), ..timing });
    run(scratch, "write", &format!("--bs=4k --sync=dsync --overwrite=1 --time_based {span}")).await
}

/// 1 MiB synced writes into a fallocated file, at a fixed rate.
pub(super) async fn paced_write(
    scratch: &Scratch,
    timing: Timing,
    mib_per_second: f64,
) -> anyhow::Result<Figures> {
    let (rate, span) = ((mib_per_second * MIB) as u64, span(timing));
    run(scratch, "write", &format!("--bs=1m --sync=dsync --fallocate=native --rate={rate} {span}"))
        .await
}

/// 1 MiB reads, once through a file that fio writes first.
pub(super) async fn read(scratch: &Scratch, mib: u32) -> anyhow::Result<Figures> {
    run(scratch, "read", &format!("--bs=1m --size={mib}m")).await
}

fn span(timing: Timing) -> String {
    let runtime_ms = (timing.warm_up + timing.duration).as_millis().max(1);
    format!("--size={}m --runtime={runtime_ms}ms", timing.max_mib)
}

async fn run(scratch: &Scratch, direction: &str, options: &str) -> anyhow::Result<Figures> {
    let arguments = format!(
        "--output-format=json --output=fio.json --name=baseline --thread --direct=1 \
         --ioengine=psync --rw={direction} {options}"
    );
    Process::spawn("fio", arguments.split(' '), scratch)?.finish().await?;
    let report = std::fs::read_to_string(scratch.path().join("fio.json"))?;
    // fio puts its notices before the JSON.
    let report: Value = serde_json::from_str(&report[report.find('{').unwrap_or(0)..])?;
    let number = |path: &str| {
        let number = report.pointer(&format!("/jobs/0/{direction}/{path}")).and_then(Value::as_f64);
        number.with_context(|| format!("fio's report has no {path}"))
    };
    Ok(Figures::from([
        (Quantity::MibPerSecond, number("bw_bytes")? / MIB),
        (Quantity::P50Ms, number("clat_ns/percentile/50.000000")? / 1e6),
        (Quantity::P99Ms, number("clat_ns/percentile/99.000000")? / 1e6),
    ]))
}

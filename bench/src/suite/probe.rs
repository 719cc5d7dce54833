//! What the disk alone makes of a fixed rate, to tell a broker's latency from the machine's.
//!
//! It is the least that a broker which syncs could do: whatever is due goes in one synced write,
//! over blocks that are already written. As for a broker, latency counts from when a request was
//! due. fio would count from when it was issued, and so charge a stall to one write only.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use aligned_vec::{AVec, ConstAlign};
use anyhow::Context;
use flushline_launcher::cpus::with_affinity;
use rustix::fs::{Mode, OFlags};

use super::figures::{Figures, Quantity};
use crate::load::Latencies;
use crate::load::payload::Payload;
use crate::process::ScratchDir;
use crate::{Latency, Timing, Workload};

const BLOCK_BYTES: usize = 4096;
const WRITE_BYTES_MAX: usize = 4 << 20;
const FILE_BYTES: usize = 64 << 20;

/// The requests of `workload`, which has a rate, from a thread on `cpus`.
pub(super) async fn run(
    scratch: &ScratchDir,
    workload: &Workload,
    timing: Timing,
    cpus: Range<usize>,
) -> anyhow::Result<Figures> {
    let records = workload.records_per_batch() * workload.batches_per_request();
    let rate = workload.rate.context("the load has no fixed rate")?;
    let period = Duration::from_secs_f64(f64::from(records) / f64::from(rate));
    let request_bytes = ((records * workload.record_size) as usize).next_multiple_of(BLOCK_BYTES);
    let flags = OFlags::CREATE | OFlags::WRONLY | OFlags::DIRECT | OFlags::DSYNC | OFlags::CLOEXEC;
    let file = rustix::fs::open(scratch.path().join("probe"), flags, Mode::RUSR | Mode::WUSR)?;

    let is_wanted = Arc::new(());
    let wanted = Arc::downgrade(&is_wanted);
    let probing = tokio::task::spawn_blocking(move || {
        let is_wanted = || wanted.strong_count() > 0;
        with_affinity(cpus, || write(&file.into(), request_bytes, period, timing, is_wanted))
    });
    let latency = probing.await???;
    Ok(Figures::from([
        (Quantity::P99Ms, latency.p99_ms),
        (Quantity::EndToEndP50Ms, latency.p50_ms),
        (Quantity::EndToEndP99Ms, latency.p99_ms),
        (Quantity::RatePerSecond, rate.into()),
    ]))
}

fn write(
    file: &File,
    request_bytes: usize,
    period: Duration,
    timing: Timing,
    is_wanted: impl Fn() -> bool,
) -> anyhow::Result<Latency> {
    let mut payload = Payload::new(WRITE_BYTES_MAX as u32);
    let buffer = AVec::<u8, ConstAlign<BLOCK_BYTES>>::from_slice(BLOCK_BYTES, payload.next_value());
    for position in (0..FILE_BYTES).step_by(WRITE_BYTES_MAX) {
        file.write_all_at(&buffer, position as u64)?;
    }

    let (latencies, mut due, mut position) = (Latencies::default(), Instant::now(), 0);
    let measured = due + timing.warm_up;
    let mut is_timed = false;
    while is_wanted() && !(is_timed && Instant::now() >= measured + timing.duration) {
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        let waiting = 1 + due.elapsed().div_duration_f64(period) as usize;
        let requests = waiting.min(WRITE_BYTES_MAX / request_bytes);
        let bytes = requests * request_bytes;
        if position + bytes > FILE_BYTES {
            position = 0;
        }
        file.write_all_at(&buffer[..bytes], position as u64)?;
        position += bytes;
        let synced = Instant::now();
        is_timed = synced >= measured;
        for _ in 0..requests {
            if is_timed {
                latencies.record(synced - due);
            }
            due += period;
        }
    }
    latencies.summary().context("no write was timed")
}

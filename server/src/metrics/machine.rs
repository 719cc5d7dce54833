//! Process and disk metrics, read from the kernel without involving any core.
//!
//! A value that cannot be read is omitted, never reported as zero.

use std::path::Path;

use flushline_engine::DiskSpace;
use procfs::process::{LimitValue, Process, Stat};
use procfs::{ProcResult, WithCurrentSystemInfo};

use super::Page;

/// A core's thread is named with this prefix and the core's index.
pub(crate) const CORE_THREAD_PREFIX: &str = "core-";

pub(crate) fn describe_machine(page: &mut Page, data_dir: &Path) {
    let _ = describe_process(page);
    if let Ok(space) = DiskSpace::at(data_dir) {
        page.gauge("flushline_disk_size_bytes", "Size of the data directory's filesystem.")
            .add(&[], space.capacity_bytes);
        page.gauge("flushline_disk_free_bytes", "Space left on that filesystem.")
            .add(&[], space.free_bytes);
    }
}

/// The `process_` names are those that every Prometheus client uses.
fn describe_process(page: &mut Page) -> ProcResult<()> {
    let seconds = |ticks: u64| ticks as f64 / procfs::ticks_per_second() as f64;
    let cpu_seconds = |stat: &Stat| seconds(stat.utime + stat.stime);
    let process = Process::myself()?;
    let stat = process.stat()?;
    page.counter("process_cpu_seconds_total", "User and system time of all threads.")
        .add(&[], cpu_seconds(&stat));
    page.gauge("process_resident_memory_bytes", "Memory that the process holds.")
        .add(&[], stat.rss_bytes().get());
    let open = process.fd_count()?;
    page.gauge("process_open_fds", "Open files and sockets.").add(&[], open);
    if let LimitValue::Value(limit) = process.limits()?.max_open_files.soft_limit {
        page.gauge("process_max_fds", "The limit on open files and sockets.").add(&[], limit);
    }

    let mut cores =
        page.counter("flushline_core_cpu_seconds_total", "User and system time of a core.");
    for thread in process.tasks()?.flatten().flat_map(|task| task.stat()) {
        if let Some(core) = thread.comm.strip_prefix(CORE_THREAD_PREFIX) {
            cores.add(&[("core", &core)], cpu_seconds(&thread));
        }
    }
    let started = procfs::boot_time_secs()? as f64 + seconds(stat.starttime);
    page.gauge("process_start_time_seconds", "When the process started, as Unix time.")
        .add(&[], started);
    Ok(())
}

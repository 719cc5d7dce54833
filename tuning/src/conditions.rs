//! When and where figures were measured. What the system does not tell is called unknown.

use std::path::Path;

use flushline_bench::summary::MIB;
use procfs::process::Process;
use procfs::{CpuInfo, Current, Meminfo};
use serde::Serialize;

/// The machine and the disk of a sweep's brokers.
#[derive(Debug, Serialize)]
pub(crate) struct Conditions {
    machine: String,
    disk: String,
    dir: String,
}

impl Conditions {
    pub(crate) fn of(dir: &Path) -> Self {
        let dir = dir.canonicalize().unwrap_or_else(|_| dir.to_owned());
        let disk = disk(&dir).unwrap_or_else(|| "unknown".into());
        Self { machine: machine(), disk, dir: dir.display().to_string() }
    }

    pub(crate) fn facts(&self) -> [(&'static str, String); 2] {
        [("Machine", self.machine.clone()), ("Disk", format!("{}, at {}", self.disk, self.dir))]
    }
}

pub(crate) fn date() -> String {
    jiff::Timestamp::now().strftime("%Y-%m-%d %H:%M UTC").to_string()
}

fn machine() -> String {
    let kernel_value = |name: &str| {
        let value = std::fs::read_to_string(Path::new("/proc/sys/kernel").join(name));
        value.map_or_else(|_| "unknown".to_owned(), |value| value.trim().to_owned())
    };
    let (host, kernel) = (kernel_value("hostname"), kernel_value("osrelease"));
    let count = std::thread::available_parallelism().map_or(1, usize::from);
    let cpus = CpuInfo::current().ok();
    let model = cpus.as_ref().and_then(|cpus| cpus.model_name(0)).unwrap_or("unknown model");
    let gib = Meminfo::current().map(|memory| memory.mem_total as f64 / MIB / 1024.0);
    let memory = gib.map_or_else(|_| "unknown".to_owned(), |gib| format!("{gib:.0} GiB of"));
    let build = if cfg!(debug_assertions) { " (debug build)" } else { "" };
    let version = env!("CARGO_PKG_VERSION");
    format!(
        "{host}: {count} CPU(s) ({model}), {memory} memory, Linux {kernel}, Flushline {version}{build}"
    )
}

fn disk(dir: &Path) -> Option<String> {
    let mounts = Process::myself().ok()?.mountinfo().ok()?.into_iter();
    let above = mounts.filter(|mount| dir.starts_with(&mount.mount_point));
    let mount = above.max_by_key(|mount| mount.mount_point.components().count())?;
    let device = mount.mount_source.as_deref().unwrap_or("an unknown device");
    Some(format!("{} on {device}", mount.fs_type))
}

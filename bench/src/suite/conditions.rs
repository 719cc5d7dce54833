//! What a result's figures depend on, as a few sentences: the machine, and the options.

use std::fs;

use flushline_launcher::cpus;

use super::runner::SuiteOptions;
use crate::summary::figure;

pub(super) fn describe(suite: SuiteOptions<'_>, repeats: u32) -> String {
    let field = |path: &str, name: &str| {
        let text = fs::read_to_string(path).ok()?;
        let line = text.lines().find(|line| line.starts_with(name))?;
        Some(line.split_once(':')?.1.trim().to_owned())
    };
    let model = field("/proc/cpuinfo", "model name").unwrap_or("unknown model".into());
    let memory_kib = field("/proc/meminfo", "MemTotal")
        .and_then(|size| size.trim_end_matches(" kB").parse::<f64>().ok());
    let memory =
        memory_kib.map_or("unknown".into(), |kib| format!("{:.0} GiB of", kib / 1048576.0));
    let kernel = rustix::system::uname().release().to_string_lossy().into_owned();

    let build = if cfg!(debug_assertions) { " (debug build)" } else { "" };
    let mut brokers = format!("Flushline {}{build}", env!("CARGO_PKG_VERSION"));
    if !suite.broker.overrides.is_empty() {
        brokers += &format!(" with {}", suite.broker.overrides.join(", "));
    }
    if let Some(jars) = suite.jars {
        let seconds = suite.jit_warm_up.as_secs_f64();
        brokers += &format!(" and Kafka {} (warmed up for {seconds} s)", jars.version);
    }
    format!(
        "{brokers}, on {} of {} CPU(s) ({model}), {memory} memory, Linux {kernel}. {repeats} \
         repeat(s) of {} s after {} s of warm-up; the fixed rate is {} records/s.",
        suite.broker.cpus(0, 1).len(),
        cpus::count(),
        suite.timing.duration.as_secs_f64(),
        suite.timing.warm_up.as_secs_f64(),
        figure(suite.rate.into()),
    )
}

//! Divides the memory budget among its users, and among the cores. The default shares never add up
//! to more than the budget.

use std::fs;
use std::path::Path;

use flushline_engine::Config;
use procfs::process::Process;
use procfs::{Current, Meminfo};

use super::{SettingsError, Sources};

const MIB: usize = 1 << 20;
const BUDGET_BYTES_BASE: usize = 1536 * MIB;
const BUDGET_BYTES_PER_CPU: usize = 256 * MIB;
const BUDGET_BYTES_PER_CORE_MIN: usize = 16 * MIB;
const JOURNAL_BYTES_MIN: usize = 4 * MIB;
const JOURNAL_BYTES_DEFAULT_MAX: usize = 256 * MIB;
const PULL_BYTES_MAX: usize = 4 * MIB;
const BUFFER_BYTES_MIN: usize = 4 * MIB;

/// The CPUs and memory that the process may use.
#[derive(Clone, Copy, Debug)]
pub struct Machine {
    pub(super) cpus: usize,
    pub(crate) memory_bytes: Option<usize>,
}

impl Machine {
    /// Looks at the CPU affinity, the installed memory and the limits of the process's cgroups.
    pub fn detect() -> Self {
        let cpus = std::thread::available_parallelism().map_or(1, usize::from);
        let installed = Meminfo::current().ok().map(|memory| memory.mem_total as usize);
        Self { cpus, memory_bytes: installed.into_iter().chain(cgroup_memory_bytes()).min() }
    }
}

fn cgroup_memory_bytes() -> Option<usize> {
    let groups = Process::myself().ok()?.cgroups().ok()?;
    let limits = groups.0.iter().filter_map(|cgroup| {
        let group = cgroup.pathname.trim_start_matches('/');
        let (root, file) = match &cgroup.controllers[..] {
            [] => ("/sys/fs/cgroup", "memory.max"),
            [only] if only == "memory" => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            _ => return None,
        };
        let limit = |group| fs::read_to_string(Path::new(root).join(group).join(file)).ok();
        Path::new(group).ancestors().filter_map(|group| limit(group)?.trim().parse().ok()).min()
    });
    limits.min()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Budget {
    pub(crate) cores: usize,
    pub(crate) total_bytes: usize,
    /// For each core.
    pub(crate) journal_bytes: usize,
    /// The size to which the journal may shrink on a small disk. If `journal.bytes` is set, it does
    /// not shrink.
    journal_bytes_min: usize,
    /// For each core.
    pub(crate) cache_bytes: usize,
    pub(super) fetch_session_bytes: usize,
    /// For the responses to consumers at the tail, when the others hold all that is for responses.
    pub(crate) tail_fetch_bytes: usize,
    /// For the one compaction that runs at a time.
    pub(crate) key_map_bytes: usize,
    /// The defaults for the coordinators' state.
    pub(super) group_bytes: usize,
    pub(super) transaction_bytes: usize,
    /// For the requests and responses of all cores.
    pub(crate) buffer_bytes: usize,
}

impl Budget {
    pub(super) fn divide(sources: &Sources, machine: Machine) -> Result<Self, SettingsError> {
        let allowed = machine.memory_bytes.map_or(usize::MAX, |limit| limit / 2);
        let given_cores = sources.given("num.cores")?;
        let wanted = BUDGET_BYTES_BASE + BUDGET_BYTES_PER_CPU * given_cores.unwrap_or(machine.cpus);
        let total_bytes = sources.given("memory.budget.bytes")?.unwrap_or(wanted.min(allowed));
        let affordable = (total_bytes / BUDGET_BYTES_PER_CORE_MIN).max(1);
        let cores = given_cores.unwrap_or(machine.cpus.min(affordable));

        // The journals, the caches and the state of fetches have a quarter between them.
        let given = sources.given("journal.bytes")?;
        let fitting = (JOURNAL_BYTES_MIN..JOURNAL_BYTES_DEFAULT_MAX + MIB)
            .step_by(MIB)
            .rfind(|&bytes| journal_memory_bytes(bytes) * cores <= total_bytes / 8);
        let journal_bytes = given.or(fitting).unwrap_or(JOURNAL_BYTES_MIN);
        let journals = journal_memory_bytes(journal_bytes) * cores;
        let (fetch_session_bytes, tail_fetch_bytes) = (total_bytes / 64, total_bytes / 256);
        let fetches = fetch_session_bytes + tail_fetch_bytes;
        let for_reads = (total_bytes / 4).saturating_sub(journals).max(total_bytes / 8);
        let cache_bytes = (for_reads - fetches) / cores;

        let key_map_bytes =
            sources.given("log.cleaner.dedupe.buffer.size")?.unwrap_or(total_bytes / 32);
        let (group_bytes, transaction_bytes, process_bytes) =
            (total_bytes / 8, total_bytes / 4, total_bytes / 32);
        let stores = journals + cache_bytes * cores + fetches + key_map_bytes;
        let left = total_bytes.saturating_sub(stores);
        if left < BUFFER_BYTES_MIN {
            let enough = (journals + key_map_bytes + BUFFER_BYTES_MIN).next_multiple_of(MIB) * 3;
            return Err(SettingsError(format!(
                "a memory budget of {total_bytes} bytes cannot hold {journals} bytes for the journals \
                 of {cores} core(s) and {key_map_bytes} for compaction; set \
                 memory.budget.bytes={enough}, or lower num.cores, journal.bytes or \
                 log.cleaner.dedupe.buffer.size"
            )));
        }
        // Only settings above their default shares leave the buffers less than 5/16. The
        // coordinators' state may then exceed the budget, instead of stopping the start.
        let others = group_bytes + transaction_bytes + process_bytes;
        let buffer_bytes_min = (total_bytes / 16 * 5).max(BUFFER_BYTES_MIN);
        Ok(Self {
            cores,
            total_bytes,
            journal_bytes,
            journal_bytes_min: given.unwrap_or(JOURNAL_BYTES_MIN),
            cache_bytes,
            fetch_session_bytes,
            tail_fetch_bytes,
            key_map_bytes,
            group_bytes,
            transaction_bytes,
            buffer_bytes: left.saturating_sub(others).max(buffer_bytes_min.min(left)),
        })
    }

    /// The computed default of a memory or core setting, for DescribeConfigs.
    pub(super) fn derived(&self, name: &str) -> Option<usize> {
        match name {
            "num.cores" => Some(self.cores),
            "memory.budget.bytes" => Some(self.total_bytes),
            "journal.bytes" => Some(self.journal_bytes),
            "log.cleaner.dedupe.buffer.size" => Some(self.key_map_bytes),
            _ => None,
        }
    }

    /// Limits journals of the default size to a sixteenth of the disk, because their files, the
    /// reserves and the floor of free space all grow with it.
    pub(crate) fn fit_disk(&mut self, capacity_bytes: u64) {
        let share = capacity_bytes as usize / 16 / self.cores / MIB * MIB;
        self.journal_bytes = self.journal_bytes.min(share).max(self.journal_bytes_min);
    }

    /// The largest batch that the buffers can take, whatever `max.message.bytes` allows.
    pub(crate) fn batch_bytes_max(&self) -> usize {
        Config::BATCH_BYTES_MAX.min(self.buffer_bytes / 4)
    }

    /// The most record bytes in one response to a follower's core, unless a single batch is larger.
    pub(crate) fn replica_fetch_bytes(&self) -> usize {
        (self.buffer_bytes / 16 / self.cores).min(PULL_BYTES_MAX)
    }

    pub(crate) fn engine(&self, open_files: usize) -> Config {
        Config::new(self.cores)
            .journal_bytes(self.journal_bytes as u64)
            .cache_bytes(self.cache_bytes)
            .open_files(open_files)
    }
}

fn journal_memory_bytes(journal_bytes: usize) -> usize {
    Config::new(1).journal_bytes(journal_bytes as u64).journal_memory_bytes()
}

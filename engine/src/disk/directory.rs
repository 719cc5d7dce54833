//! Takes a data directory: one process at a time, never Kafka's, and only where O_DIRECT works.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, FallocateFlags, StatxFlags};
use rustix::process::Pid;

use super::BLOCK;
use crate::OpenError;

const LOCK_FILE: &str = "lock";
const KAFKA_FILES: [&str; 4] = [
    "meta.properties",
    "__cluster_metadata-0",
    "recovery-point-offset-checkpoint",
    "replication-offset-checkpoint",
];

/// How long to wait for the kernel to close the files of a holder that has died.
const DEAD_HOLDER_WAIT: Duration = Duration::from_secs(5);

/// A locked data directory. The lock lasts until this is dropped.
pub struct DataDir {
    path: PathBuf,
    lock: File,
    cpus: libc::cpu_set_t,
}

impl DataDir {
    /// Creates the directory if it is missing, and locks it.
    ///
    /// # Errors
    /// If another process has it, it holds Kafka's data, or its filesystem lacks O_DIRECT.
    pub fn lock(path: &Path) -> Result<Self, OpenError> {
        let unusable = |source| OpenError::Directory { path: path.to_owned(), source };
        if let Some(found) = KAFKA_FILES.into_iter().find(|name| path.join(name).exists()) {
            return Err(OpenError::KafkaData { path: path.to_owned(), found });
        }
        create_durably(&std::path::absolute(path).map_err(unusable)?).map_err(unusable)?;
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(true).truncate(false).mode(0o600);
        let lock = options.open(path.join(LOCK_FILE)).map_err(unusable)?;
        let directory = Self { path: path.to_owned(), lock, cpus: super::ring::allowed_cpus() };
        directory.acquire()?;
        directory.check_filesystem(options)?;
        Ok(directory)
    }

    /// Locks a directory that a broker has used before, and creates nothing.
    ///
    /// # Errors
    /// As [`Self::lock`], and if it is no data directory.
    pub fn lock_existing(path: &Path) -> Result<Self, OpenError> {
        if ![crate::names::MANIFEST, crate::names::JOURNALS]
            .iter()
            .any(|name| path.join(name).exists())
        {
            return Err(OpenError::NotADataDirectory { path: path.to_owned() });
        }
        Self::lock(path)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The size of the filesystem, used or not.
    pub fn capacity_bytes(&self) -> u64 {
        let space = rustix::fs::fstatvfs(&self.lock);
        space.map_or(u64::MAX, |space| space.f_blocks.saturating_mul(space.f_frsize))
    }

    /// The CPUs that the process had before any thread was pinned.
    pub(super) fn cpus(&self) -> &libc::cpu_set_t {
        &self.cpus
    }

    pub(super) fn lock_fd(&self) -> RawFd {
        self.lock.as_raw_fd()
    }

    pub(super) fn handle(&self) -> Result<OwnedFd, OpenError> {
        File::open(&self.path).map(OwnedFd::from).map_err(|source| self.unusable(source))
    }

    fn unusable(&self, source: io::Error) -> OpenError {
        OpenError::Directory { path: self.path.clone(), source }
    }

    fn acquire(&self) -> Result<(), OpenError> {
        let started = Instant::now();
        loop {
            match self.lock.try_lock() {
                Ok(()) => break,
                Err(TryLockError::Error(source)) => return Err(self.unusable(source)),
                Err(TryLockError::WouldBlock) => {}
            }
            let holder = fs::read_to_string(self.path.join(LOCK_FILE)).unwrap_or_default();
            let pid = holder.trim().parse().ok().and_then(Pid::from_raw);
            let gone = pid.is_some_and(|pid| {
                rustix::process::test_kill_process(pid) == Err(rustix::io::Errno::SRCH)
            });
            // A process that was killed a moment ago still looks alive while it exits.
            if started.elapsed() > if gone { DEAD_HOLDER_WAIT } else { DEAD_HOLDER_WAIT / 10 } {
                let holder = pid.map_or("another process".into(), |pid| {
                    format!("process {}", pid.as_raw_nonzero())
                });
                return Err(OpenError::Locked { path: self.path.clone(), holder });
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        // Only a courtesy to the next process, so a full disk must not stop the start.
        let _ = (&self.lock).write_all(format!("{:<10}\n", std::process::id()).as_bytes());
        Ok(())
    }

    fn check_filesystem(&self, mut options: OpenOptions) -> Result<(), OpenError> {
        let refused = |cause: String| OpenError::NoDirectIo { path: self.path.clone(), cause };
        let probe = options.custom_flags(libc::O_DIRECT).open(self.path.join(LOCK_FILE));
        let probe = probe.map_err(|error| refused(error.to_string()))?;
        if let Ok(needs) = rustix::fs::statx(&probe, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN)
        {
            let alignment = needs.stx_dio_offset_align.max(needs.stx_dio_mem_align);
            if u64::from(alignment) > BLOCK {
                return Err(refused(format!(
                    "it needs {alignment}-byte blocks, and the format has {BLOCK}"
                )));
            }
        }
        if rustix::fs::fallocate(&probe, FallocateFlags::KEEP_SIZE, 0, 1)
            == Err(rustix::io::Errno::OPNOTSUPP)
        {
            return Err(refused("it cannot allocate space ahead (fallocate)".into()));
        }
        if rustix::fs::fstatfs(&probe)
            .is_ok_and(|filesystem| filesystem.f_type == libc::TMPFS_MAGIC)
        {
            tracing::warn!(
                "{} is on tmpfs: a restart of the machine loses every record; set log.dirs to a disk",
                self.path.display()
            );
        }
        Ok(())
    }
}

/// Creates `path` and its missing parents, and syncs the directory above each.
fn create_durably(path: &Path) -> io::Result<()> {
    let missing = path.ancestors().take_while(|ancestor| !ancestor.exists()).count();
    fs::DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    path.ancestors().skip(1).take(missing).try_for_each(|parent| File::open(parent)?.sync_all())
}

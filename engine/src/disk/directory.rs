//! Locks a data directory for one process. It refuses one that holds Kafka's data or lacks
//! O_DIRECT.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, FallocateFlags, OFlags, StatxFlags};
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity};

use super::{BLOCK, DIRECTORY_MODE, FILE_MODE};
use crate::error::OpenError;

const LOCK_FILE: &str = "lock";
const KAFKA_FILES: [&str; 4] = [
    "meta.properties",
    "__cluster_metadata-0",
    "recovery-point-offset-checkpoint",
    "replication-offset-checkpoint",
];

/// How long to wait for the kernel to close the files of a holder that has died.
const DEAD_HOLDER_WAIT: Duration = Duration::from_secs(5);

/// A locked data directory. The lock lasts until this is dropped and the last write has ended.
pub struct DataDir {
    path: PathBuf,
    lock: File,
    cpus: CpuSet,
}

impl DataDir {
    /// Creates the directory if it is missing, and locks it.
    ///
    /// # Errors
    /// If another process has it, it holds Kafka's data, or its filesystem lacks O_DIRECT.
    pub fn lock(path: &Path) -> Result<Self, OpenError> {
        let unusable = |source| OpenError::Directory { path: path.to_owned(), source };
        refuse_kafka_data(path)?;
        create_durably(&std::path::absolute(path).map_err(unusable)?).map_err(unusable)?;
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(true).truncate(false).mode(FILE_MODE.bits());
        let lock = options.open(path.join(LOCK_FILE)).map_err(unusable)?;
        let cpus = sched_getaffinity(None).unwrap_or_default();
        let directory = Self { path: path.to_owned(), lock, cpus };
        directory.acquire()?;
        check_filesystem(path, &options.open(path.join(LOCK_FILE)).map_err(unusable)?)?;
        Ok(directory)
    }

    /// Makes the checks of [`Self::lock`], but takes no lock and leaves nothing behind. Gives a
    /// nameless O_DIRECT file on the filesystem where the directory is, or would be created.
    ///
    /// # Errors
    /// If the directory cannot be written, holds Kafka's data, or its filesystem lacks O_DIRECT.
    pub fn try_out(path: &Path) -> Result<File, OpenError> {
        let unusable = |source| OpenError::Directory { path: path.to_owned(), source };
        refuse_kafka_data(path)?;
        let absolute = std::path::absolute(path).map_err(unusable)?;
        let nearest = absolute.ancestors().find(|it| it.exists()).unwrap_or(&absolute);
        if path.join(LOCK_FILE).exists() {
            OpenOptions::new()
                .read(true)
                .write(true)
                .open(path.join(LOCK_FILE))
                .map_err(unusable)?;
        }
        let probe = tempfile::tempfile_in(nearest).map_err(unusable)?;
        check_filesystem(path, &probe)?;
        Ok(probe)
    }

    /// Locks a directory that a broker has used before, and creates nothing.
    ///
    /// # Errors
    /// As [`Self::lock`], and if it is no data directory.
    pub fn lock_existing(path: &Path) -> Result<Self, OpenError> {
        if !Self::exists(path) {
            return Err(OpenError::NotADataDirectory { path: path.to_owned() });
        }
        Self::lock(path)
    }

    /// Whether a broker has used the directory before.
    pub fn exists(path: &Path) -> bool {
        [crate::paths::MANIFEST, crate::paths::JOURNALS].iter().any(|name| path.join(name).exists())
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// The size of the filesystem, used or not.
    pub fn capacity_bytes(&self) -> u64 {
        super::DiskSpace::under(&self.lock).map_or(u64::MAX, |space| space.capacity_bytes)
    }

    /// The CPUs that the process had before any thread was pinned.
    pub(super) fn cpus(&self) -> CpuSet {
        self.cpus
    }

    /// A descriptor of the directory, and a duplicate of the lock file's, which keeps the lock
    /// held.
    pub(super) fn handles(&self) -> Result<(OwnedFd, OwnedFd), OpenError> {
        let handles = || Ok((File::open(&self.path)?.into(), self.lock.try_clone()?.into()));
        handles().map_err(|source| self.unusable(source))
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
        // The process id is only for the next process's error message, so a full disk must not stop
        // the start.
        let _ = (&self.lock).write_all(format!("{:<10}\n", std::process::id()).as_bytes());
        Ok(())
    }
}

fn refuse_kafka_data(path: &Path) -> Result<(), OpenError> {
    let found = KAFKA_FILES.into_iter().find(|name| path.join(name).exists());
    found.map_or(Ok(()), |found| Err(OpenError::KafkaData { path: path.to_owned(), found }))
}

/// Switches `probe`, a file on the filesystem of `path`, to O_DIRECT.
fn check_filesystem(path: &Path, probe: &File) -> Result<(), OpenError> {
    let refused = |cause: String| OpenError::NoDirectIo { path: path.to_owned(), cause };
    rustix::fs::fcntl_setfl(probe, OFlags::DIRECT).map_err(|error| refused(error.to_string()))?;
    if let Ok(needs) = rustix::fs::statx(probe, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN) {
        let alignment = needs.stx_dio_offset_align.max(needs.stx_dio_mem_align);
        if u64::from(alignment) > BLOCK {
            return Err(refused(format!(
                "it needs {alignment}-byte blocks, and the format has {BLOCK}"
            )));
        }
    }
    if rustix::fs::fallocate(probe, FallocateFlags::KEEP_SIZE, 0, 1)
        == Err(rustix::io::Errno::OPNOTSUPP)
    {
        return Err(refused("it cannot allocate space ahead (fallocate)".into()));
    }
    Ok(())
}

/// Creates `path` and its missing parents, and syncs the directory above each.
fn create_durably(path: &Path) -> io::Result<()> {
    let missing = path.ancestors().take_while(|ancestor| !ancestor.exists()).count();
    fs::DirBuilder::new().recursive(true).mode(DIRECTORY_MODE.bits()).create(path)?;
    path.ancestors().skip(1).take(missing).try_for_each(|parent| File::open(parent)?.sync_all())
}

//! How large a filesystem is, and how much of it is left.

use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use rustix::fs::StatVfs;

#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct DiskSpace {
    pub capacity_bytes: u64,
    /// What a user other than root may still write.
    pub free_bytes: u64,
    /// How many more files and directories fit; `u64::MAX` if the filesystem has no such limit.
    pub free_files: u64,
}

impl DiskSpace {
    /// # Errors
    /// If `path` cannot be reached.
    pub fn at(path: &Path) -> io::Result<Self> {
        Ok(Self::from_blocks(&rustix::fs::statvfs(path)?))
    }

    /// # Errors
    /// If the filesystem does not say.
    pub fn under(file: impl AsFd) -> io::Result<Self> {
        Ok(Self::from_blocks(&rustix::fs::fstatvfs(file)?))
    }

    fn from_blocks(stats: &StatVfs) -> Self {
        let bytes = |blocks: u64| blocks.saturating_mul(stats.f_frsize);
        Self {
            capacity_bytes: bytes(stats.f_blocks),
            free_bytes: bytes(stats.f_bavail),
            free_files: if stats.f_files == 0 { u64::MAX } else { stats.f_favail },
        }
    }
}

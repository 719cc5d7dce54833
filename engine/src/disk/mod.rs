//! The one way to the disk: chains of operations that are submitted together and own their buffers.
//!
//! Nothing else in the engine touches a file, so the simulation can put a faulty disk behind it.

mod backend;
mod background;
mod buffer;
mod directory;
mod io;
mod pool;
mod real;
mod ring;
#[cfg(any(test, feature = "fuzzing", feature = "simulation"))]
pub(crate) mod simulated;
mod space;
mod unreadable;

use std::any::Any;
use std::io::{Error, ErrorKind, Result};
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;

pub use backend::Backend;
pub(crate) use buffer::{Aligned, BLOCK, align_down, align_up};
use bytes::Bytes;
pub use directory::DataDir;
use futures::future::LocalBoxFuture;
pub(crate) use io::Io;
pub use real::RealDisk;
use rustix::fs::{Mode, OFlags};
pub use space::DiskSpace;
pub(crate) use unreadable::PartialRead;

/// Data is private to its owner.
const FILE_MODE: Mode = Mode::RUSR.union(Mode::WUSR);
const DIRECTORY_MODE: Mode = Mode::RWXU;

/// A data directory's files. Paths are relative to it. Only the engine implements or calls it.
pub trait Disk {
    /// Starts all `chains` now, side by side, and resolves when the last has ended.
    ///
    /// A chain runs in order and stops at its first fault. Its outcome is that of the last
    /// operation that ran. A sync may only come last, since io_uring does not cancel the linked
    /// operations after a failed sync. Dropping the future cancels nothing.
    #[doc(hidden)]
    fn submit(&self, chains: Vec<Vec<Op>>) -> LocalBoxFuture<'static, Vec<Outcome>>;

    #[doc(hidden)]
    fn list(&self, directory: &str) -> Result<Vec<String>>;

    #[doc(hidden)]
    fn len(&self, file: &File) -> Result<u64>;

    /// The space that a file holds, which is less than its length if it has holes.
    #[doc(hidden)]
    fn allocated(&self, file: &File) -> Result<u64> {
        self.len(file)
    }

    #[doc(hidden)]
    fn set_len(&self, file: &File, len: u64) -> Result<()>;

    /// Writes to a file that was opened with [`Access::Cached`]. It does not wait for the disk.
    #[doc(hidden)]
    fn write_cached(&self, file: &File, position: u64, bytes: &[u8]) -> Result<()>;

    /// Identifies this file in this mount of its filesystem, during this boot of the machine. It is
    /// `None` unless the page cache has the file's first page.
    #[doc(hidden)]
    fn cache_id(&self, file: &File) -> Option<u128>;

    #[doc(hidden)]
    fn free_bytes(&self) -> Result<u64>;

    /// How many more files and directories fit.
    #[doc(hidden)]
    fn free_files(&self) -> Result<u64> {
        Ok(u64::MAX)
    }

    /// The path as a user would type it.
    #[doc(hidden)]
    fn locate(&self, path: &str) -> String;
}

/// An open file. It closes with its last clone.
#[derive(Clone)]
pub struct File(pub(crate) Rc<dyn Any>);

impl File {
    fn real(descriptor: OwnedFd) -> Self {
        Self(Rc::new(Arc::new(descriptor)))
    }

    /// Fails for a file of the simulated disk, which has no descriptor.
    fn descriptor(&self) -> rustix::io::Result<&Arc<OwnedFd>> {
        self.0.downcast_ref().ok_or(rustix::io::Errno::BADF)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Existing,
    /// Creates the file if it is missing, and keeps its bytes if not.
    Create,
    /// Creates the file, or empties it.
    Replace,
    /// As `Create`, and through the page cache.
    Cached,
    Directory,
}

impl Access {
    fn flags(self) -> OFlags {
        let direct = OFlags::RDWR | OFlags::DIRECT;
        OFlags::CLOEXEC
            | match self {
                Self::Existing => direct,
                Self::Create => direct | OFlags::CREATE,
                Self::Replace => direct | OFlags::CREATE | OFlags::TRUNC,
                Self::Cached => OFlags::RDWR | OFlags::CREATE,
                Self::Directory => OFlags::RDONLY | OFlags::DIRECTORY,
            }
    }
}

/// Positions, lengths and buffers of reads and writes are multiples of [`BLOCK`].
pub enum Op {
    Open {
        path: String,
        access: Access,
    },
    CreateDirectory {
        path: String,
    },
    Rename {
        from: String,
        to: String,
    },
    /// Removes a file, or an empty directory.
    Remove {
        path: String,
        is_directory: bool,
    },
    /// Gives fewer bytes only at the end of the file.
    Read {
        file: File,
        position: u64,
        len: usize,
    },
    /// A short write is a fault of kind [`ErrorKind::WriteZero`].
    Write {
        file: File,
        position: u64,
        bytes: Bytes,
    },
    /// A write that is durable when it ends (`RWF_DSYNC`). Any failure but a short write counts as
    /// a failed sync.
    WriteSynced {
        file: File,
        position: u64,
        bytes: Bytes,
    },
    Allocate {
        file: File,
        position: u64,
        len: u64,
    },
    /// Frees a range's blocks, and leaves the file's length as it is.
    Deallocate {
        file: File,
        position: u64,
        len: u64,
    },
    Sync {
        file: File,
    },
    SyncDirectory {
        file: File,
    },
}

impl Op {
    pub(crate) fn is_sync(&self) -> bool {
        matches!(self, Self::WriteSynced { .. } | Self::Sync { .. } | Self::SyncDirectory { .. })
    }
}

pub enum Output {
    Nothing,
    File(File),
    Bytes(Bytes),
}

pub(crate) type Outcome = std::result::Result<Output, Fault>;

fn short_write() -> Error {
    Error::new(ErrorKind::WriteZero, "the disk took only part of a write")
}

/// The outcomes of chains that a stopping core left unfinished.
fn closed(chains: usize) -> Vec<Outcome> {
    (0..chains).map(|_| Err(Error::other("the core has stopped").into())).collect()
}

/// Why a chain stopped.
#[derive(Debug, thiserror::Error)]
#[error("{}{error}", if *in_sync { "sync failed: " } else { "" })]
pub struct Fault {
    pub(crate) error: Error,
    pub(crate) in_sync: bool,
}

impl Fault {
    /// Whether doing the same again may work. A failed sync never qualifies: the drive may have
    /// dropped the bytes, and would report success the second time.
    pub(crate) fn is_retriable(&self) -> bool {
        let out_of_files = matches!(self.error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE));
        let is_transient =
            matches!(self.error.kind(), ErrorKind::WriteZero | ErrorKind::OutOfMemory);
        !self.in_sync && (is_transient || out_of_files || self.is_out_of_space())
    }

    pub(crate) fn is_out_of_space(&self) -> bool {
        matches!(self.error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
    }

    /// The same fault, for another operation that depended on the one that failed.
    pub(crate) fn duplicate(&self) -> Self {
        let error = self
            .error
            .raw_os_error()
            .map_or_else(|| self.error.kind().into(), Error::from_raw_os_error);
        Self { error, in_sync: self.in_sync }
    }

    /// Whether the drive or the filesystem says that it has lost the bytes.
    pub(crate) fn is_unreadable(&self) -> bool {
        let codes = [libc::EIO, libc::ENODATA, libc::EILSEQ, libc::EBADMSG, libc::EUCLEAN];
        self.error.raw_os_error().is_some_and(|code| codes.contains(&code))
    }

    pub(crate) fn is_missing(&self) -> bool {
        self.error.kind() == ErrorKind::NotFound
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self { error, in_sync: false }
    }
}

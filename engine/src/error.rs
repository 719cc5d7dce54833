//! What can go wrong, in words for the operator.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use flushline_records::Offset;

/// Why a store refused or failed a call.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("this core has no such log")]
    UnknownLog,
    /// A write or sync failed, or the journal is damaged. Only a restart brings the log back.
    #[error("the log is offline: {0}")]
    Offline(Arc<str>),
    #[error("the disk is full; writes resume when space is freed")]
    DiskFull,
    #[error(transparent)]
    Damaged(Arc<Damage>),
    #[error("the offset is outside the log")]
    OffsetOutOfRange,
    #[error("the batch is larger than 1 GiB")]
    BatchTooLarge,
    #[error("the batch does not continue its producer's sequence")]
    OutOfOrderSequence,
    #[error(
        "the partition cannot tell whether the producer has earlier batches; send the oldest again"
    )]
    UnconfirmedSequence,
    #[error(
        "the broker takes no new idempotent producer now; reuse producers, or raise its producer.id.max.count"
    )]
    TooManyProducers,
    #[error("the producer has written with a newer epoch")]
    StaleProducerEpoch,
    #[error("the batch belongs to no open transaction")]
    NotInTransaction,
    #[error(
        "the partition holds a million aborted transactions; shorten its retention, or delete records"
    )]
    TooManyAborted,
    /// A failure that leaves the log as it was, so the call may be tried again.
    #[error("{0}")]
    Io(Arc<str>),
    #[error("the store is shutting down")]
    Closed,
}

impl From<flushline_records::batch::BatchError> for Error {
    fn from(error: flushline_records::batch::BatchError) -> Self {
        Self::Io(format!("a stored batch cannot be decoded: {error}").into())
    }
}

/// Bytes that were durable and are now wrong.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{file} is damaged at byte {position}: {cause}{}", self.affected())]
pub struct Damage {
    pub(crate) file: String,
    pub(crate) position: u64,
    pub(crate) cause: String,
    pub(crate) offsets: Option<std::ops::Range<Offset>>,
}

impl Damage {
    pub(crate) fn new(file: String, position: u64, cause: impl ToString) -> Self {
        Self { file, position, cause: cause.to_string(), offsets: None }
    }

    pub(crate) fn affecting(self, offsets: std::ops::Range<Offset>) -> Self {
        Self { offsets: Some(offsets), ..self }
    }

    fn affected(&self) -> String {
        let name = |offsets: &std::ops::Range<Offset>| {
            format!(" (offsets {} to {})", offsets.start, offsets.end + -1)
        };
        self.offsets.as_ref().filter(|offsets| !offsets.is_empty()).map(name).unwrap_or_default()
    }
}

/// Why a data directory cannot be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OpenError {
    #[error("cannot use {} as the data directory; set log.dirs to one that this user may write", path.display())]
    Directory { path: PathBuf, source: io::Error },
    #[error("cannot lock {}: {holder} is using it; stop it first, or give a second broker another log.dirs", path.display())]
    Locked { path: PathBuf, holder: String },
    #[error("{} holds Kafka's own data ({found}), which is left untouched; set log.dirs to an empty directory", path.display())]
    KafkaData { path: PathBuf, found: &'static str },
    #[error("{} is not a Flushline data directory; name the directory that log.dirs names", path.display())]
    NotADataDirectory { path: PathBuf },
    #[error("cannot use O_DIRECT in {}: {cause}; set log.dirs to a directory on ext4 or xfs", path.display())]
    NoDirectIo { path: PathBuf, cause: String },
    #[error(
        "cannot use io_uring: {0}; set io.backend=threads, which gives the same guarantees, or \
         allow io_uring: it takes Linux 5.19 or later, the sysctl kernel.io_uring_disabled=0, and \
         in a container a seccomp profile such as packaging/seccomp.json"
    )]
    NoIoUring(io::Error),
    #[error("cannot start a core's runtime: {0}; lower num.cores or raise the process's limits")]
    NoRuntime(io::Error),
    #[error(
        "{file} has {format} format version {found}, and this build reads up to version {known}; use a newer Flushline"
    )]
    NewerFormat { file: String, format: &'static str, found: u32, known: u32 },
    #[error("{0}; see `flushline verify` and `flushline repair`")]
    Damaged(Damage),
    #[error("no space left to write {file}; free some")]
    NoSpace { file: String },
    #[error("cannot use {file}: {cause}")]
    Io { file: String, cause: String },
}

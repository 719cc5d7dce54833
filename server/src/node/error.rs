//! Why a broker could not start, or stopped other than cleanly.

use std::io;

use flushline_engine::OpenError;

use crate::cluster::quorum::{BootError, Halt};
use crate::config::Endpoint;
use crate::security::StoreError;

/// Its message gives the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct ServeError(#[from] NodeError);

#[derive(Debug, thiserror::Error)]
pub(crate) enum NodeError {
    #[error(transparent)]
    Open(#[from] OpenError),
    #[error(
        "cannot keep records in {}: {cause}; or, if they may be lost, set \
         log.dirs.allow.volatile=true", path.display()
    )]
    Volatile { path: std::path::PathBuf, cause: &'static str },
    #[error(transparent)]
    Boot(#[from] BootError),
    #[error(transparent)]
    Halt(#[from] Halt),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("cannot listen on {endpoint}: {error}; {} set {setting} to another address",
        if error.kind() == io::ErrorKind::AddrInUse { "stop the process that has it, or" } else { "check it, or" })]
    Listen { setting: &'static str, endpoint: Endpoint, error: io::Error },
    #[error(
        "{limit} open files are too few; raise the limit (ulimit -n) to {needed} or lower num.cores"
    )]
    OpenFiles { limit: usize, needed: usize },
    #[error(
        "cannot start a thread and its runtime: {0}; lower num.cores or raise the process's limits"
    )]
    Thread(io::Error),
    #[error(
        "core {0} stopped on an internal error; restart the broker, which recovers as after a crash"
    )]
    CoreFailed(usize),
    #[error("core {0} could not close its logs: {1}")]
    Close(usize, flushline_engine::Error),
    #[error("stopped at once on a second signal; the next start recovers as after a crash")]
    Interrupted,
}

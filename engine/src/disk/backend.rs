//! The two ways to reach the real disk, and the runtime around them.

use std::io;
use std::time::Duration;

use rustix::thread::{CpuSet, sched_setaffinity};
use tokio::runtime::{Builder, LocalOptions};

use super::pool;
use super::ring::Ring;
use crate::error::OpenError;

/// Both read and write the same files with O_DIRECT, and give the same guarantees.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    IoUring,
    /// Blocking system calls on a pool of threads, for where io_uring is not to be had.
    Threads,
}

impl Backend {
    /// Checks that this process may use it.
    ///
    /// # Errors
    /// [`OpenError::NoIoUring`], with the remedies.
    pub fn probe(self) -> Result<(), OpenError> {
        match self {
            Self::IoUring => Ring::create().map(drop).map_err(OpenError::NoIoUring),
            Self::Threads => Ok(()),
        }
    }
}

/// Runs `future` on the calling thread, in a runtime that takes local tasks, timers and sockets.
/// Threads of a pool run on `cpus`, wherever the calling thread is pinned.
pub(super) fn block_on<F: Future>(cpus: CpuSet, future: F) -> io::Result<F::Output> {
    let runtime = Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(pool::THREADS_MAX)
        // Idle threads are kept, so that the pool still works if the process reaches its thread
        // limit.
        .thread_keep_alive(Duration::from_secs(u32::MAX.into()))
        .thread_name("disk")
        .on_thread_start(move || {
            let _ = sched_setaffinity(None, &cpus);
        })
        .build_local(LocalOptions::default())?;
    let output = runtime.block_on(future);
    // A system call that hangs must not hold up the stop. Its thread keeps the directory locked.
    runtime.shutdown_background();
    Ok(output)
}

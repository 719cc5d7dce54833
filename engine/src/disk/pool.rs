//! A core's chains as blocking system calls, each chain on a thread of the runtime's pool.
//!
//! A chain owns its buffers and files until it ends, whatever becomes of the future that asked.

use std::io::{self, IoSlice};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{LocalBoxFuture, join_all};
use rustix::fs::{self, AtFlags, FallocateFlags};
use rustix::io::{ReadWriteFlags, pwritev2, retry_on_intr};
use tokio::sync::Semaphore;
use tokio::task::{JoinError, spawn_blocking, spawn_local};

use super::{Aligned, DIRECTORY_MODE, FILE_MODE, Fault, File, Op, Outcome, Output};

/// The limit for each core. It is more than a round, a move and the reads can have in flight
/// together, so a commit never queues for a thread. A thread is started only when all others are
/// busy.
pub(super) const THREADS_MAX: usize = 256;
const READS_MAX: usize = 32;
const PAUSE_MAX: Duration = Duration::from_micros(100);

pub(super) struct Pool {
    root: Arc<Root>,
    reads: Arc<Semaphore>,
}

struct Root {
    directory: OwnedFd,
    /// Keeps the directory locked against the next process until the last chain has ended.
    _lock: OwnedFd,
}

/// An [`Op`] that can cross to another thread.
struct Step {
    syncs: bool,
    call: Call,
}

type Call = Box<dyn FnOnce(&Root) -> io::Result<Done> + Send>;

type Ended = Result<Done, Fault>;

enum Done {
    Nothing,
    Opened(OwnedFd),
    Read(Bytes),
}

impl Pool {
    pub(super) fn new(directory: OwnedFd, lock: OwnedFd) -> Self {
        Self {
            root: Arc::new(Root { directory, _lock: lock }),
            reads: Arc::new(Semaphore::new(READS_MAX)),
        }
    }

    pub(super) fn submit(&self, chains: Vec<Vec<Op>>) -> LocalBoxFuture<'static, Vec<Outcome>> {
        let count = chains.len();
        let running = join_all(chains.into_iter().map(|chain| self.start(chain)));
        // A task, so that reads start even if nobody waits for them yet.
        let outcomes = spawn_local(running.map(|ended| {
            let outcomes =
                ended.into_iter().map(|ended| match ended.map_err(io::Error::from)?? {
                    Done::Nothing => Ok(Output::Nothing),
                    Done::Opened(descriptor) => Ok(Output::File(File::real(descriptor))),
                    Done::Read(bytes) => Ok(Output::Bytes(bytes)),
                });
            outcomes.collect()
        }));
        outcomes
            .map(move |outcomes| outcomes.unwrap_or_else(|_| super::closed(count)))
            .boxed_local()
    }

    /// A read waits for one of [`READS_MAX`] permits. Every other chain starts at once.
    fn start(&self, chain: Vec<Op>) -> impl Future<Output = Result<Ended, JoinError>> + use<> {
        let is_read = matches!(chain[..], [Op::Read { .. }]);
        let (root, steps) = (self.root.clone(), Vec::from_iter(chain.into_iter().map(step)));
        let work = move || run(&root, steps);
        if !is_read {
            return spawn_blocking(work).left_future();
        }
        let permit = self.reads.clone().acquire_owned();
        async {
            let _permit = permit.await;
            spawn_blocking(work).await
        }
        .right_future()
    }
}

fn run(root: &Root, steps: Vec<Step>) -> Ended {
    steps.into_iter().try_fold(Done::Nothing, |_, Step { syncs, call }| {
        call(root).map_err(|error| {
            let in_sync = syncs && error.kind() != io::ErrorKind::WriteZero;
            Fault { error, in_sync }
        })
    })
}

fn step(op: Op) -> Step {
    let syncs = op.is_sync();
    let call: Call = match op {
        Op::Open { path, access } => Box::new(move |root| {
            let open = || fs::openat(&root.directory, &path, access.flags(), FILE_MODE);
            Ok(Done::Opened(retry_on_intr(open)?))
        }),
        Op::CreateDirectory { path } => {
            Box::new(move |root| done(fs::mkdirat(&root.directory, &path, DIRECTORY_MODE)))
        }
        Op::Rename { from, to } => {
            Box::new(move |root| done(fs::renameat(&root.directory, &from, &root.directory, &to)))
        }
        Op::Remove { path, is_directory } => {
            let flags = if is_directory { AtFlags::REMOVEDIR } else { AtFlags::empty() };
            Box::new(move |root| done(fs::unlinkat(&root.directory, &path, flags)))
        }
        Op::Read { file, position, len } => {
            let buffer = Aligned::with_capacity(len);
            on_file(&file, move |file| Ok(Done::Read(buffer.read(file, position, len)?)))
        }
        Op::Write { file, position, bytes } | Op::WriteSynced { file, position, bytes } => {
            let flags = if syncs { ReadWriteFlags::DSYNC } else { ReadWriteFlags::empty() };
            on_file(&file, move |file| {
                match pwritev2(file, &[IoSlice::new(&bytes)], position, flags)? {
                    written if written == bytes.len() => Ok(Done::Nothing),
                    _ => Err(super::short_write()),
                }
            })
        }
        Op::Allocate { file, position, len } => {
            allocate(&file, FallocateFlags::empty(), position, len)
        }
        Op::Deallocate { file, position, len } => {
            allocate(&file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, position, len)
        }
        Op::Sync { file } => on_file(&file, |file| done(fs::fdatasync(file))),
        Op::SyncDirectory { file } => on_file(&file, |file| done(fs::fsync(file))),
    };
    Step { syncs, call }
}

fn allocate(file: &File, flags: FallocateFlags, position: u64, len: u64) -> Call {
    on_file(file, move |file| done(retry_on_intr(|| fs::fallocate(file, flags, position, len))))
}

fn on_file(file: &File, call: impl FnOnce(&OwnedFd) -> io::Result<Done> + Send + 'static) -> Call {
    let descriptor = file.descriptor().cloned();
    Box::new(move |_| call(descriptor.as_ref().map_err(|&errno| errno)?))
}

fn done(result: rustix::io::Result<()>) -> io::Result<Done> {
    Ok(result.map(|()| Done::Nothing)?)
}

/// Tokio's timers tick in milliseconds, which is too coarse for a pause between two slices of work.
/// A short pause yields to the runtime instead, which then polls its sockets.
pub(super) async fn sleep(duration: Duration) {
    if duration > PAUSE_MAX {
        return tokio::time::sleep(duration).await;
    }
    let began = Instant::now();
    loop {
        tokio::task::yield_now().await;
        if began.elapsed() >= duration {
            return;
        }
    }
}

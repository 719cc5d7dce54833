//! The thread for background file work: it frees the blocks of files that are about to be removed.
//!
//! On a filesystem that discards, that can take long. The thread has a tokio-uring runtime, so the
//! work occupies none of the kernel workers on which the cores' syncs run. One thread serves the
//! whole process. It starts at its first job, and ends with the last core that has used it.

use std::cell::RefCell;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, PoisonError};

use futures::channel::oneshot;
use rustix::thread::{CpuSet, sched_setaffinity};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender, WeakUnboundedSender};

use super::{File, Outcome, Output};

/// The queue needs no limit of its own: a core waits for each step of a file's removal.
static QUEUE: Mutex<Option<WeakUnboundedSender<Job>>> = Mutex::new(None);

/// One core's way to the thread.
pub(super) struct Background {
    queue: RefCell<Option<UnboundedSender<Job>>>,
    lock: Arc<OwnedFd>,
    cpus: CpuSet,
}

struct Job {
    file: OwnedFd,
    position: u64,
    len: u64,
    /// Keeps the directory locked against the next process until the job has ended.
    lock: Arc<OwnedFd>,
    done: oneshot::Sender<io::Result<()>>,
}

impl Background {
    /// The thread will run on `cpus`, wherever the calling thread is pinned.
    pub(super) fn new(lock: OwnedFd, cpus: CpuSet) -> Self {
        Self { queue: RefCell::default(), lock: Arc::new(lock), cpus }
    }

    /// Starts [`super::Op::Deallocate`] now.
    pub(super) fn deallocate(
        &self,
        file: &File,
        position: u64,
        len: u64,
    ) -> impl Future<Output = Outcome> + use<> {
        let (done, outcome) = oneshot::channel();
        let send = || {
            let (file, lock) = (file.descriptor()?.try_clone()?, self.lock.clone());
            self.queue()?.send(Job { file, position, len, lock, done }).map_err(|_| stopped())
        };
        let sent = send();
        async move {
            sent?;
            outcome.await.map_err(|_| stopped())??;
            Ok(Output::Nothing)
        }
    }

    /// The running thread's queue. A thread that could not start is tried again.
    fn queue(&self) -> io::Result<UnboundedSender<Job>> {
        let mut shared = QUEUE.lock().unwrap_or_else(PoisonError::into_inner);
        let queue = match shared.as_ref().and_then(WeakUnboundedSender::upgrade) {
            Some(queue) if !queue.is_closed() => queue,
            _ => {
                let ((queue, jobs), cpus) = (mpsc::unbounded_channel(), self.cpus);
                std::thread::Builder::new().name("files".into()).spawn(move || run(jobs, &cpus))?;
                *shared = Some(queue.downgrade());
                queue
            }
        };
        self.queue.replace(Some(queue.clone()));
        Ok(queue)
    }
}

fn run(mut jobs: UnboundedReceiver<Job>, cpus: &CpuSet) {
    let _ = sched_setaffinity(None, cpus);
    match tokio_uring::Runtime::new(&tokio_uring::builder()) {
        Ok(runtime) => runtime.block_on(async {
            while let Some(job) = jobs.recv().await {
                tokio_uring::spawn(job.run());
            }
        }),
        Err(error) => tracing::debug!("files are removed at once, and not in steps: {error}"),
    }
}

impl Job {
    async fn run(self) {
        let Self { file, position, len, lock, done } = self;
        let file = tokio_uring::fs::File::from_std(file.into());
        let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
        let outcome = file.fallocate(position, len, mode).await;
        // An open descriptor would keep the file's last blocks after its removal.
        let closed = file.close().await;
        drop(lock);
        let _ = done.send(outcome.and(closed));
    }
}

fn stopped() -> io::Error {
    io::Error::other("the thread for background file work has stopped")
}

#[test]
fn freed_range_takes_no_space_and_the_file_keeps_its_length() {
    use std::os::unix::fs::{FileExt, MetadataExt};

    let file = tempfile::tempfile().unwrap();
    file.write_all_at(&[7; 1 << 20], 0).unwrap();
    let duplicate = || OwnedFd::from(file.try_clone().unwrap());
    let background = Background::new(duplicate(), rustix::thread::sched_getaffinity(None).unwrap());
    let freeing = background.deallocate(&File::real(duplicate()), 4096, (1 << 20) - 4096);
    assert!(futures::executor::block_on(freeing).is_ok());

    let (after, mut edge) = (file.metadata().unwrap(), [1; 2]);
    file.read_exact_at(&mut edge, 4095).unwrap();
    assert_eq!((after.len(), edge), (1 << 20, [7, 0]));
    assert!(after.blocks() * 512 < 1 << 19);
}

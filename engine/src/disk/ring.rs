//! A core's own io_uring, for commits, reads and short timers.
//!
//! The ring owns every buffer, path and file from submission to completion, whatever becomes of
//! the future that asked. Unlike tokio-uring's, it submits at once and links operations.

#![expect(unsafe_code)]

use std::cell::RefCell;
use std::ffi::CString;
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures::channel::oneshot;
use io_uring::types::{Fd, FsyncFlags, TimeoutFlags, Timespec};
use io_uring::{IoUring, opcode, squeue};
use rustix::thread::CpuSet;
use slab::Slab;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::{Aligned, DIRECTORY_MODE, FILE_MODE, Fault, File, Op, Outcome, Output};

/// Holds a whole round: the journal's write and sync, and three operations for each direct write.
const SUBMISSION_ENTRIES: u32 = 256;
const COMPLETION_ENTRIES: u32 = 1024;

/// Tags a request whose completion nobody awaits.
const UNAWAITED: u64 = u64::MAX;

pub(super) struct Ring {
    root: OwnedFd,
    state: RefCell<State>,
}

struct State {
    uring: IoUring,
    steps: Slab<Step>,
    groups: Slab<Group>,
}

/// One operation that the kernel has, with what it must keep alive.
struct Step {
    group: usize,
    chain: usize,
    held: Held,
    syncs: bool,
    _file: Option<File>,
}

enum Held {
    Nothing,
    Opening { _path: CString },
    Paths { _paths: Vec<CString> },
    Reading(Aligned),
    Writing(Bytes),
    Timer { _deadline: Box<Timespec> },
}

/// The chains of one submission.
struct Group {
    outcomes: Vec<Outcome>,
    steps_left: usize,
    done: oneshot::Sender<Vec<Outcome>>,
}

impl Ring {
    pub(super) fn create() -> io::Result<IoUring> {
        IoUring::builder()
            .setup_cqsize(COMPLETION_ENTRIES)
            .setup_submit_all()
            .build(SUBMISSION_ENTRIES)
    }

    /// Gives the calling thread a ring for the directory `root`, with its workers on `cpus`.
    pub(super) fn start(root: OwnedFd, lock: &OwnedFd, cpus: &CpuSet) -> io::Result<Rc<Self>> {
        let uring = Self::create()?;
        // Syncs run on kernel workers, which would otherwise queue behind this thread on its CPU.
        if let Err(error) = uring.submitter().register_iowq_aff(&worker_cpus(cpus)) {
            tracing::debug!("io_uring workers keep their default CPUs: {error}");
        }
        // The kernel finishes a killed process's writes after its exit. The ring holds a reference
        // to the lock file, so the next process cannot start before the last of those writes has
        // ended.
        uring.submitter().register_files(&[lock.as_raw_fd()])?;
        let state = RefCell::new(State { uring, steps: Slab::new(), groups: Slab::new() });
        let ring = Rc::new(Self { root, state });
        tokio::task::spawn_local(Rc::clone(&ring).reaper()?);
        Ok(ring)
    }

    /// The task that hands out completions whenever the runtime sees the ring become readable.
    fn reaper(self: Rc<Self>) -> io::Result<impl Future<Output = ()>> {
        // SAFETY: `self` keeps the ring's descriptor open during this statement.
        let fd = unsafe { BorrowedFd::borrow_raw(self.state.borrow().uring.as_raw_fd()) }
            .try_clone_to_owned()?;
        // SAFETY: the registration owns its descriptor, so that stays open and unchanged.
        let arrivals = unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }?;
        Ok(async move {
            while let Ok(mut ready) = arrivals.readable().await {
                ready.clear_ready();
                self.reap();
            }
        })
    }

    pub(super) fn submit(&self, chains: Vec<Vec<Op>>) -> oneshot::Receiver<Vec<Outcome>> {
        let state = &mut *self.state.borrow_mut();
        let (group, receiver) = state.begin(chains.len(), chains.iter().map(Vec::len).sum());
        let mut entries = Vec::new();
        for (chain, ops) in chains.into_iter().enumerate() {
            let last = ops.len().saturating_sub(1);
            for (at, op) in ops.into_iter().enumerate() {
                let syncs = op.is_sync();
                let (entry, held, _file) = self.translate(op);
                let key = state.steps.insert(Step { group, chain, held, syncs, _file });
                let link = if at < last { squeue::Flags::IO_LINK } else { squeue::Flags::empty() };
                entries.push(entry.flags(link).user_data(key as u64));
            }
            state.push(&entries);
            entries.clear();
        }
        state.enter();
        state.end_if_done(group);
        receiver
    }

    /// Starts a timer on the monotonic clock. The key cancels it, until it has fired.
    pub(super) fn start_timer(&self, at: Duration) -> (u64, oneshot::Receiver<Vec<Outcome>>) {
        let state = &mut *self.state.borrow_mut();
        let (group, receiver) = state.begin(1, 1);
        let _deadline = Box::new(Timespec::from(at.min(Duration::from_secs(u32::MAX.into()))));
        let entry = opcode::Timeout::new(&*_deadline).flags(TimeoutFlags::ABS).build();
        let step =
            Step { group, chain: 0, held: Held::Timer { _deadline }, syncs: false, _file: None };
        let key = state.steps.insert(step) as u64;
        state.push(&[entry.user_data(key)]);
        state.enter();
        (key, receiver)
    }

    /// The request goes to the kernel with the next submission, ahead of any reuse of the key.
    pub(super) fn cancel_timer(&self, key: u64) {
        self.state
            .borrow_mut()
            .push(&[opcode::TimeoutRemove::new(key).build().user_data(UNAWAITED)]);
    }

    fn reap(&self) {
        let state = &mut *self.state.borrow_mut();
        loop {
            let next = state.uring.completion().next();
            match next {
                Some(done) if done.user_data() == UNAWAITED => {}
                Some(done) => state.complete(done.user_data() as usize, done.result()),
                None if state.uring.submission().cq_overflow() => state.enter(),
                None => return,
            }
        }
    }

    fn translate(&self, op: Op) -> (squeue::Entry, Held, Option<File>) {
        let (root, syncs) = (Fd(self.root.as_raw_fd()), op.is_sync());
        // A path with a NUL in it becomes the empty path, which the kernel refuses.
        let c_path = |path: String| CString::new(path).unwrap_or_default();
        match op {
            Op::Open { path, access } => {
                let _path = c_path(path);
                let open = opcode::OpenAt::new(root, _path.as_ptr());
                let entry =
                    open.flags(access.flags().bits().cast_signed()).mode(FILE_MODE.bits()).build();
                (entry, Held::Opening { _path }, None)
            }
            Op::CreateDirectory { path } => {
                let path = c_path(path);
                let entry =
                    opcode::MkDirAt::new(root, path.as_ptr()).mode(DIRECTORY_MODE.bits()).build();
                (entry, Held::Paths { _paths: vec![path] }, None)
            }
            Op::Rename { from, to } => {
                let (from, to) = (c_path(from), c_path(to));
                let entry = opcode::RenameAt::new(root, from.as_ptr(), root, to.as_ptr()).build();
                (entry, Held::Paths { _paths: vec![from, to] }, None)
            }
            Op::Remove { path, is_directory } => {
                let (path, flags) =
                    (c_path(path), if is_directory { libc::AT_REMOVEDIR } else { 0 });
                let entry = opcode::UnlinkAt::new(root, path.as_ptr()).flags(flags).build();
                (entry, Held::Paths { _paths: vec![path] }, None)
            }
            Op::Read { file, position, len } => {
                let mut buffer = Aligned::with_capacity(len);
                let read = opcode::Read::new(descriptor(&file), buffer.spare(), len as u32);
                (read.offset(position).build(), Held::Reading(buffer), Some(file))
            }
            Op::Write { file, position, bytes } | Op::WriteSynced { file, position, bytes } => {
                let write =
                    opcode::Write::new(descriptor(&file), bytes.as_ptr(), bytes.len() as u32);
                (
                    write
                        .offset(position)
                        .rw_flags(if syncs { libc::RWF_DSYNC } else { 0 })
                        .build(),
                    Held::Writing(bytes),
                    Some(file),
                )
            }
            Op::Allocate { file, position, len } => {
                let entry = opcode::Fallocate::new(descriptor(&file), len).offset(position).build();
                (entry, Held::Nothing, Some(file))
            }
            Op::Deallocate { file, position, len } => {
                let punch = opcode::Fallocate::new(descriptor(&file), len).offset(position);
                let mode = libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_KEEP_SIZE;
                (punch.mode(mode).build(), Held::Nothing, Some(file))
            }
            Op::Sync { file } => {
                let sync = opcode::Fsync::new(descriptor(&file)).flags(FsyncFlags::DATASYNC);
                (sync.build(), Held::Nothing, Some(file))
            }
            Op::SyncDirectory { file } => {
                (opcode::Fsync::new(descriptor(&file)).build(), Held::Nothing, Some(file))
            }
        }
    }
}

/// A file of another disk gets a descriptor that the kernel refuses.
fn descriptor(file: &File) -> Fd {
    Fd(file.descriptor().map_or(-1, AsRawFd::as_raw_fd))
}

impl State {
    fn begin(
        &mut self,
        chains: usize,
        steps_left: usize,
    ) -> (usize, oneshot::Receiver<Vec<Outcome>>) {
        let (done, receiver) = oneshot::channel();
        let outcomes = (0..chains).map(|_| Ok(Output::Nothing)).collect();
        (self.groups.insert(Group { outcomes, steps_left, done }), receiver)
    }

    /// Queues one chain whole: a link does not reach across two submissions.
    fn push(&mut self, chain: &[squeue::Entry]) {
        // SAFETY: whatever an entry points to is on the heap and owned by its `Step`, which stays
        // in `steps` until the entry's completion, or for ever if the ring is dropped first.
        while unsafe { self.uring.submission().push_multiple(chain) }.is_err() {
            self.enter();
        }
    }

    fn enter(&mut self) {
        loop {
            match self.uring.submit() {
                Ok(_) if self.uring.submission().is_empty() => return,
                Ok(_) => {}
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => {
                    // The kernel is short of memory. The entries are queued and cannot be taken
                    // back.
                    tracing::warn!("io_uring refused a submission, trying again: {error}");
                    std::thread::sleep(Duration::from_millis(10));
                }
            }
        }
    }

    fn complete(&mut self, key: usize, result: i32) {
        let Some(Step { group, chain, held, syncs, .. }) = self.steps.try_remove(key) else {
            return;
        };
        let outcome = match held {
            _ if result < 0 => {
                Err(Fault { error: io::Error::from_raw_os_error(-result), in_sync: syncs })
            }
            Held::Writing(bytes) if result as usize != bytes.len() => {
                Err(super::short_write().into())
            }
            Held::Opening { .. } => {
                // SAFETY: a successful open returns a new descriptor that nothing else owns.
                Ok(Output::File(File::real(unsafe { OwnedFd::from_raw_fd(result) })))
            }
            Held::Reading(buffer) => {
                // SAFETY: the kernel wrote `result` bytes, at most the capacity that it was given.
                Ok(Output::Bytes(unsafe { buffer.filled(result as usize) }))
            }
            _ => Ok(Output::Nothing),
        };
        let waiting = &mut self.groups[group];
        // The steps after a fault end as cancelled, which says nothing new.
        let known = &mut waiting.outcomes[chain];
        if known
            .as_ref()
            .err()
            .is_none_or(|fault| fault.error.raw_os_error() == Some(libc::ECANCELED))
        {
            *known = outcome;
        }
        waiting.steps_left -= 1;
        self.end_if_done(group);
    }

    fn end_if_done(&mut self, group: usize) {
        if self.groups[group].steps_left == 0 {
            let Group { outcomes, done, .. } = self.groups.remove(group);
            let _ = done.send(outcomes);
        }
    }
}

impl Drop for State {
    fn drop(&mut self) {
        // The kernel may still be using these buffers.
        self.steps.drain().for_each(std::mem::forget);
    }
}

/// `cpus`, in the form that a ring takes for its workers.
fn worker_cpus(cpus: &CpuSet) -> libc::cpu_set_t {
    // SAFETY: all zeros is the empty set, and both kinds of set hold the same range of CPUs.
    unsafe {
        let mut set = std::mem::zeroed();
        let chosen = (0..CpuSet::MAX_CPU).filter(|&cpu| cpus.is_set(cpu));
        chosen.for_each(|cpu| libc::CPU_SET(cpu, &mut set));
        set
    }
}
